"""Which message each step holds, and which steps are stale."""

import statistics
import tempfile
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dynexplore as dx
from tests.support import bags
from tests.support.bags import (
    SECOND,
    START,
    TOPICS,
    frame,
    joints,
    number,
    problems,
    teleoperation,
    ticks,
    write_mcap,
)

NAMES = ["pan", "shoulder_lift", "wrist_3"]


def random_times(random, rate):
    """About 1.5 s at this rate, with jitter, single drops and perhaps a dropout."""
    count = int(1.5 * rate)
    times = (np.arange(count) + random.uniform(-0.3, 0.3, count)) / rate + random.uniform(0, 0.2)
    is_kept = random.random(count) > random.choice([0, 0.1])
    is_kept[count // 2 :][: random.choice([0, count // 6])] = False
    return [START + int(time * SECOND) for time in times[is_kept]]


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    seed=st.integers(0, 10**6),
    rates=st.tuples(st.integers(15, 90), st.integers(15, 90), st.integers(10, 30)),
    dt=st.sampled_from([None, 1 / 30, 0.1, 0.013]),
    clock=st.sampled_from(["header", "log"]),
    writer=st.sampled_from(sorted(bags.WRITERS)),
)
def test_alignment_equals_a_slow_loop_and_no_step_holds_its_future(seed, rates, dt, clock, writer):
    random, messages, times, values = np.random.default_rng(seed), [], {}, {}
    for topic, rate in zip(("/a", "/b", "/camera"), rates, strict=True):
        stamps = random_times(random, rate)
        # By the stamps' clock, a slow message is overtaken by the next ones.
        logged = [
            stamp + int(random.uniform(0, (2 if clock == "header" else 0.2) / rate) * SECOND)
            for stamp in stamps
        ]
        times[topic] = stamps if clock == "header" else logged
        if topic == "/camera":
            values[topic] = [frame(n, (4, 6)) for n in range(len(stamps))]
            messages += [
                bags.compressed(topic, stamp, pixels, logged=time)
                for stamp, pixels, time in zip(stamps, values[topic], logged, strict=True)
            ]
            continue
        values[topic] = [[(time - START) / SECOND, *random.normal(size=2).tolist()] for time in times[topic]]
        for stamp, row, time in zip(stamps, values[topic], logged, strict=True):
            messages.append(
                joints(topic, stamp, {NAMES[n]: row[n] for n in random.permutation(3)}, logged=time)
            )
    start, end = max(map(min, times.values())), min(map(max, times.values()))
    every = times["/camera"] if dt is None else [start + round(n * (dt * SECOND)) for n in range(200)]
    steps = [time for time in every if start <= time <= end]

    with tempfile.TemporaryDirectory() as folder:
        path = bags.WRITERS[writer](Path(folder) / "run", messages)
        topics = {"a": "/a.position", "b": f"/b.position[{', '.join(NAMES)}]", "camera": "/camera"}
        data = dx.open_dataset(path, dt=dt, clock=clock, topics=topics)
        assert not data.losses and data.fields["transitions/b"].names == tuple(NAMES)
        seconds = [(step - steps[0]) / SECOND for step in steps]
        np.testing.assert_array_equal(data.read("run", "timestamp"), seconds)
        for name in topics:
            own, found = times[f"/{name}"], data.read("run", name)
            if name != "camera":
                found = found[:, [data.fields[f"transitions/{name}"].names.index(joint) for joint in NAMES]]
                assert (found[:, 0] <= [(step - START) / SECOND for step in steps]).all()
            taken = [bags.latest(own, step) for step in steps]
            np.testing.assert_array_equal(found, [values[f"/{name}"][n] for n in taken])
            limit = 2.5 * statistics.median(after - before for before, after in pairwise(own))
            fresh = [
                t for t, (step, n) in enumerate(zip(steps, taken, strict=True)) if step - own[n] <= limit
            ]
            assert dx.Samples(data, {name: 0}, cache=None).anchors.steps.tolist() == fresh


@pytest.fixture
def dropout(tmp_path):
    """At 10 Hz, the camera has nothing between steps 7 and 14. Steps 10 to 13 are stale."""
    path = write_mcap(tmp_path / "run", teleoperation(dropout=range(8, 14)))
    return dx.open_dataset(path, dt=0.1, topics=TOPICS)


FRESH = [*range(10), *range(14, 20)]


def test_a_stale_step_ends_a_run_and_is_explained_by_topic_and_age(dropout):
    samples = dx.Samples(dropout, {"observation.images.top": [-1, 0], "action": range(4)})
    assert samples.anchors.steps.tolist() == FRESH
    before, after = (samples.explain(samples.index_of("run", step)) for step in (8, 14))
    assert before["reason"].tolist() == ["real"] * 4 + ["stale"] * 2
    assert before["topic"].dropna().tolist() == ["/top/image"] * 2
    np.testing.assert_allclose([before["age"].iloc[-1], after["age"].iloc[0]], [0.3, 0.6])
    assert samples[8]["mask"]["action"].tolist() == [True, True, False, False]
    assert dropout.table()["stale_steps"].tolist() == [4]


def test_only_the_fields_that_are_taken_make_a_step_stale(dropout):
    signals = ["action", "observation.state"]
    samples = dx.Samples(dropout, {"action": dx.Take("action", range(4), normalize="mean_std")})
    assert (
        len(samples)
        == len(dx.DynamicsWindowDataset(dropout, "train", history_length=1, fields=signals))
        == 20
    )
    assert dx.statistics(samples)["action"].count.tolist() == [20, 20]
    assert dx.statistics(dropout, fields=signals)["action"].count.tolist() == [20, 20]
    assert len(dx.DynamicsWindowDataset(dropout, "train", history_length=1)) == len(FRESH)
    assert len(dx.Samples(dropout.exclude(fields="observation.images.top"), {"action": 0})) == 20


def test_staleness_moves_with_a_shifted_field(dropout):
    samples = dx.Samples(dropout.shift({"observation.images.top": -3}), {"observation.images.top": 0})
    assert samples.anchors.steps.tolist() == [step - 3 for step in FRESH[3:]]


def test_without_dt_the_steps_are_the_slowest_cameras_messages(tmp_path):
    messages = teleoperation(dropout=[5, 6]) + [number("/battery", time, 1.0) for time in ticks(4, 2.5)]
    messages += [bags.compressed("/wrist", time, frame(0)) for time in ticks(30, 2)]
    data = dx.open_dataset(write_mcap(tmp_path / "run", messages))
    assert data.metadata["steps"] == "the messages of /top/image, at about 10 Hz" and data.dt == 0.1
    assert sorted(name.partition("/")[2] for name in data.fields) == [
        *("battery", "follower.position", "leader.position", "timestamp", "top.image", "wrist")
    ]
    assert dx.Samples(data, {"leader.position": range(2)}).explain(4)["reason"].tolist() == [
        "real",
        "time_gap",
    ]
    signals = {"battery": "/battery", "action": "/leader"}
    assert dx.open_dataset(data.path, topics=signals).dt == 0.25
    assert dx.open_dataset(data.path, topics=signals, steps_from="wrist").lengths.tolist() == [60]


def test_a_topic_that_publishes_on_change_can_be_declared(tmp_path):
    changes = {0: 0.0, 0.05: 1.0, 0.1: 2.0, 0.2: 3.0, 1.2: 4.0}
    messages = teleoperation() + [
        number("/grip", START + time * SECOND, value) for time, value in changes.items()
    ]
    path, topics = write_mcap(tmp_path / "run", messages), {"action": "/leader", "grip": "/grip"}
    undeclared = dx.open_dataset(path, dt=0.1, topics=topics)
    assert dx.Samples(undeclared, {"grip": 0}).anchors.steps.tolist() == [0, 1, 2, 3, 12]
    assert "name it in on_change=" in problems(undeclared)
    data = dx.open_dataset(path, dt=0.1, topics=topics, on_change="/grip")
    assert data.read("run", "grip").tolist() == [0, 2] + [3] * 10 + [4] * 8
    assert len(dx.Samples(data, {"grip": 0})) == 20 and not data.problems


def test_an_event_that_was_not_chosen_by_name_costs_the_other_fields_nothing(tmp_path):
    data = dx.open_dataset(
        write_mcap(tmp_path / "run", [*teleoperation(), number("/bump", START + SECOND, 1.0)])
    )
    assert data.lengths.tolist() == [20] and "/bump: it keeps no rate" in problems(data)
    np.testing.assert_array_equal(data.read("run", "bump"), [np.nan] * 10 + [1] * 10)
    assert dx.Samples(data, {"bump": 0}).anchors.steps.tolist() == list(range(10, 20))


def test_joints_from_two_publishers_on_one_topic_each_have_their_own_age(tmp_path):
    messages = [joints("/joints", time, {"pan": n, "lift": -n}) for n, time in enumerate(ticks(100, 2))]
    messages += [
        joints("/joints", t, {"grip": n}) for n, t in enumerate(ticks(10, 2, 0.001)) if not 5 <= n < 10
    ]
    path = write_mcap(tmp_path / "run", messages)
    data = dx.open_dataset(path, dt=0.1, topics={"all": "/joints", "arm": "/joints.position[lift, pan]"})
    assert data.fields["transitions/all"].names == ("pan", "lift", "grip")
    assert data.read("run", "all")[[3, 8]].tolist() == [[30, -30, 3], [80, -80, 4]]
    assert len(dx.Samples(data, {"arm": 0})) == 20
    assert dx.Samples(data, {"all": range(2)}).explain(6)["topic"].iloc[1] == "/joints[grip]"
    assert dx.open_dataset(path).dt == 0.1


def test_recordings_agree_on_the_order_of_joints_and_one_that_lacks_some_is_named(tmp_path):
    for name, order in {"a": "xyz", "b": "zxy", "c": "xy", "d": "wxyz"}.items():
        write_mcap(tmp_path / name, [joints("/j", t, {own: ord(own) for own in order}) for t in ticks(10, 1)])
    data = dx.open_dataset(tmp_path, topics={"q": "/j", "x": "/j[x]"})
    assert [data.read(id, "q")[0].tolist() for id in "abd"] == [[120, 121, 122]] * 3
    assert [loss.ids for loss in data.losses] == [("c",)] and "the joints w are left out" in problems(data)
    with pytest.raises(dx.DatasetError, match="/j.position lacks z. It has x, y"):
        data.read("c", "q")


def test_frames_that_jitter_around_the_steps_are_reported_with_the_way_out(tmp_path):
    messages = [
        bags.compressed("/c", time + n % 2 * 10**6, frame(n)) for n, time in enumerate(ticks(10, 2.1))
    ]
    data = dx.open_dataset(path := write_mcap(tmp_path / "run", messages), dt=0.1)
    assert "48% are skipped" in problems(data) and "steps_from='/c'" in problems(data)
    np.testing.assert_array_equal(
        dx.open_dataset(path, steps_from="/c").read("run", "c"), list(map(frame, range(21)))
    )


def test_bursts_are_not_taken_for_dropouts(tmp_path):
    times = [time + n * 10**5 for time in ticks(20, 2) for n in range(5)]
    data = dx.open_dataset(write_mcap(tmp_path / "run", [number("/x", t, 0.0) for t in times]), dt=0.01)
    assert data.table()["stale_steps"].tolist() == [0] and not data.problems


def stamped_apart(tmp_path, offset):
    messages = [joints("/arm", time, {"x": n}) for n, time in enumerate(ticks(10, 3))]
    messages += [
        joints("/far", time + offset * SECOND, {"x": n}, logged=time) for n, time in enumerate(ticks(10, 3))
    ]
    return write_mcap(tmp_path / "run", messages)


def test_clocks_that_disagree_are_reported_and_the_log_can_be_chosen(tmp_path):
    data = dx.open_dataset(path := stamped_apart(tmp_path, 1))
    [finding] = [own for own in dx.audit_dataset(data).findings if own.code == "clocks_disagree"]
    assert "disagree by 1.000 s" in finding.message and 'clock="log"' in finding.message
    by_log = dx.open_dataset(path, clock="log")
    assert by_log.read("run", "far.position")[:, 0].tolist() == list(range(30)) and not by_log.problems


def test_clocks_that_are_too_far_apart_for_any_step_are_an_error(tmp_path):
    with pytest.raises(
        dx.DatasetError, match=r'/far ends .* before /arm begins.*by 3,600.000 s.*clock="log"'
    ):
        dx.open_dataset(stamped_apart(tmp_path, -3600))


@pytest.mark.parametrize(
    ("stamp_of", "said"),
    [
        (lambda n, time: 0, ""),
        (lambda n, time: 0 if n == 7 else time, ""),
        (lambda n, time: START, "its stamps never change"),
        (lambda n, time: time - START, "The topics agree with one another"),
    ],
)
def test_stamps_that_are_unset_stuck_or_simulated_still_give_every_step(tmp_path, stamp_of, said):
    messages = [joints("/j", stamp_of(n, t), {"x": n}, logged=t) for n, t in enumerate(ticks(10, 2))]
    data = dx.open_dataset(write_mcap(tmp_path / "run", messages), dt=0.1)
    assert data.read("run", "j.position")[:, 0].tolist() == list(range(20))
    assert said in problems(data) and len(data.problems) == bool(said)


def test_a_clock_that_jumps_is_reported_or_refused(tmp_path):
    def jumping(name, seconds):
        times = enumerate(ticks(10, 3))
        return write_mcap(
            tmp_path / name,
            [joints("/j", t + (n > 20) * seconds * SECOND, {"x": n}, logged=t) for n, t in times],
        )

    assert "the stamps of /j jump back by 0.900 s" in problems(dx.open_dataset(jumping("back", -1)))
    with pytest.raises(dx.DatasetError, match=r"would make [\d,]+ steps; the limit.*a clock jumped"):
        dx.open_dataset(jumping("ahead", 10**8), dt=0.1)


def test_a_topic_that_ends_early_is_named(tmp_path):
    data = dx.open_dataset(write_mcap(tmp_path / "run", teleoperation(4, dropout=range(15, 40))))
    assert data.lengths.tolist() == [15] and "/top/image: in run, it ends 2.59 s early" in problems(data)


def test_the_table_of_topics_has_those_that_were_not_chosen_too(dropout):
    data = dx.open_dataset(dropout.path, dt=0.1, topics={"top": "/top/image", "action": "/leader"})
    table = dx.topic_table(data).set_index("topic")
    assert table["messages"].to_dict() == {"/top/image": 14, "/leader": 100, "/follower": 200}
    assert table["fields"].tolist() == ["top", "action", ""] and table["stale_steps"].tolist() == [4, 0, 0]
    assert table.loc["/top/image", "type"] == "sensor_msgs/CompressedImage"
    np.testing.assert_allclose(
        table.loc["/top/image", ["rate", "longest_gap", "delay"]].tolist(), [10, 0.7, 0.02]
    )
    np.testing.assert_allclose(table["rate"], [10, 50, 100])
    assert "on_change" not in problems(data)


def test_a_rare_command_that_ends_the_steps_comes_with_the_way_out(tmp_path):
    commands = [number("/grip", time, 1.0) for time in ticks(1, 2)]
    path = write_mcap(tmp_path / "run", teleoperation(4) + commands)
    data = dx.open_dataset(path, dt=0.1, topics={"action": ["/leader", "/grip"]})
    assert data.lengths.tolist() == [11] and "name it in on_change=" in problems(data)


def test_a_camera_that_most_recordings_lack_is_lost_in_the_name_of_one(tmp_path):
    for name in "abc":
        write_mcap(tmp_path / name, teleoperation(1, dropout=() if name == "a" else range(10)))
    assert "b has no message of /top/image" in problems(dx.open_dataset(tmp_path, dt=0.1, topics=TOPICS))


def test_a_topic_that_only_later_recordings_have_is_named(tmp_path):
    for n in range(10):
        topics = ["/arm", "/force"] if n >= 8 else ["/arm"]
        write_mcap(tmp_path / f"run_{n}", [number(name, t, 1.0) for name in topics for t in ticks(10, 1)])
    [problem] = dx.open_dataset(tmp_path).problems
    assert (problem.place, problem.ids) == ("/force", ("run_8", "run_9")) and "left out" in problem.reason
    assert not dx.open_dataset(tmp_path, topics={"arm": "/arm"}).problems


@pytest.mark.parametrize(("late", "steps"), [(0.1, 39), (0.5, 35)])
def test_steps_that_are_lost_to_a_late_task_are_reported(tmp_path, late, steps):
    task = bags.Message("/task", "std_msgs/msg/String", START + int(late * SECOND), {"data": "pick"})
    path = write_mcap(tmp_path / "run", [task, *(number("/arm", t, 1.0) for t in ticks(10, 4))])
    data = dx.open_dataset(path, topics={"arm": "/arm", "task": "/task"})
    assert data.lengths.tolist() == [steps] and ("it begins 0.5 s late" in problems(data)) == (steps == 35)
    assert len(data.problems) == (steps == 35)
