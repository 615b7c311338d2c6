"""One rule cuts the user's buffers into episodes, whichever way they come in."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import dynexplore as dx
from tests.support.data import assert_same, everything, problems, write_robomimic
from tests.support.formats import minari, noise

WRITTEN_BY_PEERS = Path(__file__).with_name("written_by_peers")
MARKERS = {
    "done": "ends",
    "next.done": "ends",
    "is_last": "ends",
    "episode_ends": "ends",
    "is_first": "starts",
    "episode_starts": "starts",
    "episode_index": "episode",
}


def buffer(lengths, *markers):
    """Each action is its row's number."""
    stops, rows = np.cumsum(lengths), np.arange(sum(lengths))
    marks = {
        "ends": np.isin(rows, stops - 1),
        "starts": np.isin(rows, stops - lengths) * np.float32(1),
        "episode": np.arange(len(lengths)).repeat(lengths),
    }
    return {"action": rows * 1.0} | {n: stops if n == "episode_ends" else marks[MARKERS[n]] for n in markers}


def as_file(arrays, folder, **named):
    np.savez_compressed(folder / "buffer.npz", **arrays)
    return dx.open_dataset(folder / "buffer.npz", **named)


WAYS = {
    "dict": lambda arrays, _, **named: dx.from_episodes(arrays, **named),
    "list": lambda arrays, _, **named: dx.from_episodes([arrays], **named),
    "table": lambda arrays, _, **named: dx.from_dataframe(pd.DataFrame(arrays), **named),
    "file": as_file,
}
every_way = pytest.mark.parametrize("open_it", WAYS.values(), ids=WAYS)


def actions(data):
    return [data.read(id, "action").tolist() for id in data.ids]


def rows_of(lengths):
    return [part.tolist() for part in np.split(np.arange(sum(lengths)), np.cumsum(lengths)[:-1])]


@every_way
@given(
    st.lists(st.integers(1, 5), min_size=1, max_size=6), st.sets(st.sampled_from(list(MARKERS)), min_size=1)
)
def test_any_markers_that_agree_give_the_episodes_usual_or_named(open_it, tmp_path, lengths, markers):
    if open_it is WAYS["table"]:
        markers = markers - {"episode_ends"} or {"done"}
    arrays, name = buffer(lengths, *markers), min(markers)
    data = open_it(arrays, tmp_path)
    assert actions(data) == rows_of(lengths) and not data.losses
    assert ("were cut into" in str(data.problems)) == (len(lengths) > 1)
    arrays["mine"] = arrays.pop(name)
    named = open_it(arrays | {"timeouts": np.ones(sum(lengths))}, tmp_path, **{MARKERS[name]: "mine"})
    assert actions(named) == rows_of(lengths) and "were cut" not in str(named.problems)
    assert len(open_it(arrays, tmp_path, ends=False)) == 1


def test_several_buffers_are_each_cut_and_their_ids_do_not_depend_on_one_another(tmp_path):
    buffers = {"a": buffer([4, 1, 3], "done"), "b": buffer([5], "done"), "c": buffer([2, 6], "done")}
    np.savez(tmp_path / "a.npz", **buffers["a"])
    assert dx.open_dataset(tmp_path).ids == ("a/0", "a/1", "a/2")
    for name, arrays in buffers.items():
        np.savez(tmp_path / name, **arrays)
    for data in (dx.open_dataset(tmp_path), dx.from_episodes(buffers)):
        assert data.ids == ("a/0", "a/1", "a/2", "b", "c/0", "c/1")
        assert actions(data) == [*rows_of([4, 1, 3]), *rows_of([5]), *rows_of([2, 6])]
        assert dx.Samples(data, {"action": range(3)})[2]["mask"]["action"].tolist() == [True, True, False]
    assert dx.from_episodes(iter(buffers.values())).ids == ("0/0", "0/1", "0/2", "1", "2/0", "2/1")


def test_decisions_on_files_open_with_the_markers_that_were_named(tmp_path):
    data = as_file({"action": np.arange(5.0), "over": [0, 1, 0, 0, 1]}, tmp_path, ends="over")
    data.exclude(["0"]).save(tmp_path / "clean.json")
    assert actions(dx.open_dataset(tmp_path / "clean.json")) == [[2, 3, 4]]


def test_a_damaged_marker_costs_only_its_file(tmp_path):
    for name in "ab":
        np.savez(tmp_path / name, **buffer([3000, 4000], "done"))
    content = (tmp_path / "b.npz").read_bytes()
    (tmp_path / "b.npz").write_bytes(content[:-1000] + b"\1" + content[-999:])
    data = dx.open_dataset(tmp_path)
    assert data.ids == ("a/0", "a/1") and [loss.place for loss in data.losses] == ["b"]


@every_way
def test_flags_add_up_and_an_episode_may_stop_without_one(open_it, tmp_path):
    rows = np.arange(9.0)
    flags = {"terminals": rows == 1, "timeouts": np.where(rows == 4, 1, np.nan)}
    assert open_it({"action": rows} | flags, tmp_path).lengths.tolist() == [2, 3, 4]
    assert open_it({"action": rows} | flags, tmp_path, ends=["timeouts"]).lengths.tolist() == [5, 4]
    assert open_it(buffer([2, 1, 2, 4], "is_first") | flags, tmp_path).lengths.tolist() == [2, 1, 2, 4]


@every_way
@pytest.mark.parametrize(
    ("more", "named", "said"),
    [
        (
            {"is_first": [1, 0, 0, 1, 0], "done": [0, 1, 0, 0, 1]},
            {},
            r"by done an .* row 1.*starts='is_first'\)",
        ),
        ({"is_first": [1, 0, 0, 1, 0], "episode_index": [0] * 5}, {}, r"\.\.\., episode='episode_index'\)"),
        ({"done": [0, 0, 1, 1, 2]}, {}, r"flag or an ID.*ends='done'.*episode='done'"),
        ({"mine": [0, 1, 0, 0, 1]}, {"episode": "mine"}, r"flag or an ID.*ends='mine'"),
        ({"episode_index": [4, 4, 5, 4, 4]}, {}, "the ID 4 in episode_index comes back in row 3"),
        (
            {"episode_index": [4, 4, 5, 4, 4], "timestamp": [0, 1, 0, 0, 1]},
            {},
            "covers the same timestamp twice",
        ),
        ({"episode_index": [4, 4, np.nan, 5, 5]}, {}, "no value in row 2"),
        ({"mine": list("aabbb")}, {"ends": "mine"}, r"holds no flags.*episode='mine'"),
    ],
)
def test_what_can_be_read_in_two_ways_is_refused_with_the_call_to_make(open_it, tmp_path, more, named, said):
    with pytest.raises(dx.DatasetError, match=said):
        open_it({"action": np.arange(5.0)} | more, tmp_path, **named)


def test_markers_that_do_not_fit_the_buffer_are_refused():
    arrays = buffer([4, 6, 3])
    with pytest.raises(dx.DatasetError, match="rising to the 13 rows"):
        dx.from_episodes(arrays | {"episode_ends": np.array([3, 9, 12])})
    with pytest.raises(dx.DatasetError, match="done has 12 rows for 13 steps"):
        dx.from_episodes(arrays | {"done": np.arange(12) == 3})
    with pytest.raises(KeyError, match="no array 'next.over'. It has action"):
        dx.from_episodes(arrays, ends=("next", "over"))
    with pytest.raises(TypeError, match="ends= must name a field"):
        dx.from_episodes(arrays, ends=np.ones(13))
    assert dx.from_episodes(arrays | {"first": [0, 4, 10]}, starts="first").lengths.tolist() == [4, 6, 3]


def test_flags_that_stay_set_at_the_end_of_each_episode_are_not_taken_for_episodes_unasked():
    demos = [buffer([length, 1, 1], "done") for length in (5, 7, 6)]
    with pytest.raises(dx.DatasetError, match=r"last few steps.*sticky=True"):
        dx.from_episodes(demos)
    assert dx.from_episodes(demos, sticky=True).lengths.tolist() == [7, 9, 8]
    assert dx.from_episodes(demos, ends="done").lengths.tolist() == [5, 1, 1, 7, 1, 1, 6, 1, 1]


@every_way
@pytest.mark.parametrize("ids", [[0, 1], ["left", "right"]])
def test_a_clock_orders_episodes_that_were_logged_side_by_side(open_it, tmp_path, ids):
    arrays = {"action": np.arange(6.0), "episode_id": np.tile(ids, 3), "timestamp": [0, 0, 2, 1, 1, 2]}
    data = open_it(arrays, tmp_path)
    assert data.ids == tuple(map(str, ids)) and actions(data) == [[0, 4, 2], [1, 3, 5]]


def test_a_tables_clock_sorts_its_rows_but_never_merges_two_logs():
    log = pd.DataFrame(
        {"run": np.repeat([3, 4], 30), "t": np.tile(np.arange(30.0), 2), "action": np.arange(60.0)}
    )
    for order in (np.random.default_rng(0).permutation(60), np.r_[0:7, 8, 7, 9:60]):
        data = dx.from_dataframe(log.iloc[order], episode="run", time="t")
        assert sorted(actions(data)) == rows_of([30, 30])
    for joined in (pd.concat([log, log.assign(t=log["t"] + 0.01)]), pd.concat([log[:30], log[:30]])):
        with pytest.raises(dx.DatasetError, match="ID 3 covers the same timestamp twice"):
            dx.from_dataframe(joined, episode="run", time="t")
    flagged = log.assign(done=log["t"] == 29)
    assert actions(dx.from_dataframe(flagged, episode="done", time="t")) == rows_of([30, 30])
    with pytest.raises(dx.DatasetError, match="Sort the rows"):
        dx.from_dataframe(flagged[::-1], time="t")
    with pytest.raises(TypeError, match="read_csv"):
        dx.from_dataframe("log.csv", episode="run")


@pytest.mark.parametrize("acts", ["action", "u"])
def test_constant_arrays_are_metadata_and_do_not_set_the_length(tmp_path, acts):
    episodes = [
        {
            acts: noise(n, steps, 2),
            "obs": noise(n, steps + 1, 2),
            "K": np.eye(3) * n,
            "goal": [n, 0, 0, 0, 0, 1],
        }
        | {"joints": np.array(list("abcdefgh")), "goal_image": np.zeros((32, 32, 3), "u1")}
        for n, steps in enumerate([50, 60, 20, 3 if acts == "action" else 70])
    ]
    for n, episode in enumerate(episodes):
        np.savez(tmp_path / str(n), **episode)
    for data in (dx.from_episodes(episodes), dx.open_dataset(tmp_path)):
        assert data.lengths.tolist() == [len(episode[acts]) for episode in episodes]
        assert list(data.fields) == ["states/obs", f"transitions/{acts}"] and list(problems(data)) == [
            "goal_image"
        ]
        assert data.metadata_of("3") == {
            name: np.array(episodes[3][name]).tolist() for name in ("K", "goal", "joints")
        }


def test_all_that_a_cut_buffer_holds_is_kept_or_named():
    arrays = buffer([4, 6, 3], "episode_ends") | {
        "obs": np.arange(16),
        "q": np.arange(14),
        "force": noise(0, 999, 3),
    }
    meta = {"episode_ends": arrays.pop("episode_ends"), "goals": [[1, 2], [3, 4], [5, 6]], "gain": [7, 8]}
    data = dx.from_episodes({"data": arrays, "meta": meta})
    assert data.read("1", "states/obs").tolist() == list(range(5, 12))
    assert data.read("2", "transitions/q").tolist() == [10, 11, 12]
    assert data.metadata_of("1") == {"goals": [3, 4], "gain": [7, 8]}
    assert problems(data).keys() == {"episode_ends", "goals", "q", "force"}


@every_way
@pytest.mark.parametrize("name", ["task", "language_instruction"])
def test_a_text_per_step_is_kept_per_step(open_it, tmp_path, name):
    texts, phases = ["pick", "pick", "place", "wipe", "wipe"], list("ababb")
    data = open_it(buffer([3, 2], "done") | {name: texts, "phase": phases, "scene": list("xxxyy")}, tmp_path)
    for own in (data, dx.open_dataset(dx.convert(data, tmp_path / "store"))):
        assert dx.Samples(own, {"action": 0}, split=None).get_batch(range(5))["task"] == texts
    assert data.fields_of("text") == ["transitions/phase_index", "transitions/task_index"]
    numbers = np.concatenate([data.read(id, "phase_index") for id in data.ids])
    assert [data.metadata["language"]["phase"][str(number)] for number in numbers] == phases
    assert data.metadata_of("1") == {name: "wipe", "task": "wipe", "phase": "b", "scene": "y"}


def test_a_task_may_be_one_text_in_one_episode_and_change_or_be_missing_in_another():
    steps = [{"action": [0.0], "task": text} for text in ("pick", "place")]
    others = [{"action": [[0.0]] * 2} | more for more in ({"task": "wipe"}, {"task": [None, "stir"]}, {})]
    tasks = dx.Samples(dx.from_episodes([steps, *others]), {"action": 0}).get_batch(range(8))["task"]
    assert tasks == ["pick", "place", "wipe", "wipe", "", "stir", "", ""]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("side_by_side", [False, True])
def test_a_torchrl_rollout_is_cut_where_its_environments_were_reset(side_by_side):
    envs = pytest.importorskip("torchrl.envs")
    env = (
        envs.SerialEnv(2, lambda: envs.GymEnv("CartPole-v1")) if side_by_side else envs.GymEnv("CartPole-v1")
    )
    env = envs.TransformedEnv(env, envs.Compose(envs.StepCounter(18), envs.InitTracker()))
    env.set_seed(0)
    torch.manual_seed(0)
    rollout = env.rollout(70, break_when_any_done=False)
    for named in ({}, {"ends": ("next", "done")}, {"ends": "next.done"}, {"starts": "is_init"}):
        data = dx.from_episodes(rollout, **named)
        counted = [data.read(id, "step_count")[:, 0].tolist() for id in data.ids]
        assert len(data) > 3 and counted == [list(range(length)) for length in data.lengths]
        found = np.concatenate([data.read(id, "next.observation") for id in data.ids])
        assert_same(found, rollout["next", "observation"].reshape(-1, 4).numpy())


def test_stable_baselines3_buffers_have_the_episodes_that_their_environments_counted():
    lengths = json.loads((WRITTEN_BY_PEERS / "lengths.json").read_text())
    [played] = lengths["sb3_rollout"]
    assert dx.open_dataset(WRITTEN_BY_PEERS / "sb3_rollout.npz").lengths.tolist() == [
        *played,
        64 - sum(played),
    ]
    with np.load(WRITTEN_BY_PEERS / "sb3_replay.npz") as replay:
        with pytest.raises(dx.DatasetError, match=r"environments side by side.*array\[:, env\]"):
            dx.from_episodes(replay)
        data = dx.from_episodes([{name: array[:, env] for name, array in replay.items()} for env in range(2)])
    assert data.lengths.tolist() == [n for own in lengths["sb3_replay"] for n in (*own, 64 - sum(own))]
    for id in data.ids:
        assert_same(data.read(id, "observations")[1:], data.read(id, "next_observations")[:-1])


def test_dreamers_episode_files_open_whole_and_their_order_of_actions_is_noted():
    paths = sorted((WRITTEN_BY_PEERS / "dreamer").iterdir())
    data, episodes = dx.open_dataset(paths[0].parent), [dict(np.load(path)) for path in paths]
    joined = dx.from_episodes({name: np.concatenate([own[name] for own in episodes]) for name in episodes[0]})
    for own in (data, joined):
        assert sorted(own.lengths - 1) == sorted(int(path.stem.rpartition("-")[2]) for path in paths)
        assert "Take the action at offset 1" in problems(own)["action"]
    assert_same(data.read(paths[1].stem, "state"), episodes[1]["state"])


def test_minaris_own_episodes_open_as_its_files_do(tmp_path):
    from minari.dataset.minari_dataset import MinariDataset

    minari(tmp_path / "set")
    about = tmp_path / "set/data/metadata.json"
    about.write_text(
        json.dumps(json.loads(about.read_text()) | {"dataset_id": "set-v0", "minari_version": "0.5.3"})
    )
    data, from_files = (
        dx.from_episodes(MinariDataset(tmp_path / "set/data")),
        dx.open_dataset(tmp_path / "set"),
    )
    assert data.fields == from_files.fields and not data.problems
    assert_same(list(everything(data).values()), list(everything(from_files).values()))


def test_a_tables_cells_may_be_arrays_or_be_empty():
    rows = [{"action": np.full(2, n), "count": n or None, "when": pd.Timestamp(2020, 1, 1)} for n in range(5)]
    rows[1] |= {"done": True, "note": "slipped"}
    data = dx.from_dataframe(pd.DataFrame(rows).astype({"count": "Int64"}))
    assert actions(data) == [[[0, 0], [1, 1]], [[2, 2], [3, 3], [4, 4]]]
    assert_same(data.read("0", "count"), np.array([np.nan, 1]))
    assert data.metadata["language"] == {"note": {"0": "", "1": "slipped"}}
    assert problems(data).keys() == {"done", "when"} and not data.losses


def test_a_sticky_flag_ends_an_episode_at_its_last_step():
    buffer = {"action": np.zeros(9), "done": np.array([0, 1, 1, 0, 0, 1, 1, 1, 0])}
    assert dx.from_episodes(buffer, sticky=True).lengths.tolist() == [3, 5, 1]
    assert dx.from_dataframe(pd.DataFrame(buffer), ends="done", sticky=True).lengths.tolist() == [3, 5, 1]


def test_a_table_s_index_may_mark_its_episodes_and_a_buffer_without_markers_says_so():
    frame = pd.DataFrame({"episode": [4, 4, 7], "step": [0, 1, 0], "action": 0.0})
    assert dx.from_dataframe(frame.set_index(["episode", "step"])).ids == ("4", "7")
    [problem] = dx.from_episodes({"action": np.zeros(4), "goes_on": np.array([1, 0, 1, 0])}).problems
    assert "this is one episode" in problem.reason


def td3_buffer(capacity):
    """TD3's replay buffer after four episodes, of which the second ran out of time. An action is its step's number."""
    names = ("state", "action", "next_state", "reward", "not_done")
    replay, step = {name: np.zeros((capacity, 1)) for name in names}, 0
    for episode, length in enumerate([5, 8, 4, 3]):
        for t in range(length):
            has_fallen = t == length - 1 and episode in (0, 2)
            row = 100 * episode + t, step, 100 * episode + t + 1, 1, 1 - has_fallen
            for name, value in zip(names, row, strict=True):
                replay[name][step % capacity] = value
            step += 1
    return replay | {"max_size": capacity, "ptr": step % capacity, "size": min(step, capacity)}


def flat_actions(data):
    return [data.read(id, "action")[:, 0].tolist() for id in data.ids]


@pytest.mark.parametrize("open_it", [WAYS["dict"], WAYS["file"]])
@pytest.mark.parametrize("without", [None, "size", "ptr"])
def test_a_td3_buffer_gives_the_episodes_that_were_played_and_no_unused_row(open_it, tmp_path, without):
    replay = td3_buffer(50)
    replay.pop(without, None)
    data = open_it(replay, tmp_path)
    assert flat_actions(data) == rows_of([5, 8, 4, 3]) and not data.losses
    assert problems(data).keys() >= {"not_done", "next_state", "size" if without == "ptr" else "ptr"}
    batch = dx.presets.transitions(data, obs="state", gamma=0.5).get_batch(range(20))
    assert batch["discount"].tolist() == [0 if step in (4, 16) else 0.5 for step in range(20)]
    assert open_it(replay, tmp_path, ends=False).lengths.tolist() == [50]


def test_a_buffer_that_has_wrapped_around_does_not_join_its_newest_row_to_its_oldest():
    replay = td3_buffer(18)
    del replay["next_state"]
    assert flat_actions(dx.from_episodes(replay)) == [[18, 19], [2, 3, 4], list(range(5, 17)), [17]]
    del replay["size"]
    with pytest.raises(dx.DatasetError, match="ptr is 2, .* not all zeros.* Set size to 18"):
        dx.from_episodes(replay)
    replay["over"] = replay.pop("not_done") == 0
    assert dx.from_episodes(replay, ends="over").lengths.tolist() == [2, 3, 12, 1]


def test_a_size_that_is_the_capacity_or_a_pictures_side_says_nothing_of_the_rows_in_use():
    assert dx.from_episodes(td3_buffer(50) | {"size": 50}).lengths.sum() == 20
    pictures = {"image": np.ones((40, 16, 16, 3), np.uint8), "reward": np.zeros(40), "size": 16}
    assert dx.from_episodes(pictures).lengths.tolist() == [40]


def test_a_time_limit_in_a_drq_buffer_bootstraps():
    steps = np.arange(6.0)
    replay = {"obs": steps, "next_obs": steps + 1, "action": steps, "reward": steps}
    data = dx.from_episodes(replay | {"not_dones": steps % 3 != 2, "not_dones_no_max": steps != 5})
    assert data.lengths.tolist() == [3, 3]
    assert dx.presets.transitions(data, gamma=0.5).get_batch(range(6))["discount"].tolist() == [0.5] * 5 + [0]


def test_markers_that_are_known_to_be_complete_get_no_further_ends():
    replay = {name: rows[:20] for name, rows in td3_buffer(50).items() if np.ndim(rows)}
    replay["not_done"][-1], goals = 0, np.arange(6).reshape(3, 2)
    assert dx.from_episodes(replay | {"goal": goals}).metadata_of("1") == {"goal": [2, 3]}
    assert dx.from_episodes(replay | {"episode_id": np.arange(20) // 10}).lengths.tolist() == [10, 10]


def test_a_compressed_buffer_is_unpacked_once_to_find_its_jumps(tmp_path, monkeypatch):
    states = np.arange(4001.0)[:, None] + np.zeros(8)
    np.savez_compressed(tmp_path / "a", state=states[:-1] % 1000, next_state=states[:-1] % 1000 + 1)
    opened, open_member = [], zipfile.ZipFile.open
    monkeypatch.setattr("dynexplore.data.catalog.BLOCK_BYTES", 6400)
    monkeypatch.setattr(zipfile.ZipFile, "open", lambda *given: opened.append(given) or open_member(*given))
    assert dx.open_dataset(tmp_path / "a.npz").lengths.tolist() == [1000] * 4
    assert len(opened) == 4  # The header and the rows of each array.


def test_unused_rows_may_hold_anything_if_size_and_ptr_agree_and_another_size_is_only_metadata():
    assert dx.from_episodes({"action": np.ones(9), "size": 4, "ptr": 4}).lengths.tolist() == [4]
    assert dx.from_episodes({"action": np.ones(9), "size": 4}).lengths.tolist() == [9]


@pytest.mark.parametrize("pointer", ["pos", "idx"])
@pytest.mark.parametrize(("full", "lengths"), [(False, [4]), (True, [4, 5])])
def test_a_pointer_beside_the_flag_full_gives_the_rows_in_use_or_where_they_wrap(pointer, full, lengths):
    assert dx.from_episodes({"action": np.ones(9), pointer: 4, "full": full}).lengths.tolist() == lengths
    assert dx.from_episodes({"action": np.ones(9), pointer: 4}).lengths.tolist() == [9]


def test_not_done_is_refused_as_a_flag_of_ends():
    with pytest.raises(ValueError, match="not_done is set everywhere else"):
        dx.from_episodes(td3_buffer(50), ends="not_done")


def test_a_buffer_that_is_passed_over_for_another_dataset_in_its_folder_is_named(tmp_path):
    write_robomimic(tmp_path / "demo.hdf5", [4, 2])
    np.savez(tmp_path / "more.npz", action=np.ones(9))
    data = dx.open_dataset(tmp_path)
    assert len(data) == 2 and "left out: more.npz" in problems(data)[tmp_path.name]


def test_next_states_that_are_not_in_order_cut_nothing():
    shuffled = {"action": np.zeros(30), "obs": noise(0, 30, 2), "next_obs": noise(1, 30, 2)}
    assert dx.from_episodes(shuffled).lengths.tolist() == [30]
