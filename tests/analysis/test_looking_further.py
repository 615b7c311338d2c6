"""``suspicion``, ``similar``, ``compare`` on datasets, and the report that leads with the first."""

import re

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import ks_2samp

import dynexplore as dx
from benchmarks import planting
from data_samples import make_troubled as sample
from dynexplore.app.report import write_report
from tests.support.data import ARM, REPOSITORY

TROUBLED = REPOSITORY / "data_samples/troubled"


def walks(seed, episodes=8, steps=50):
    random = np.random.default_rng(seed)
    return [
        random.normal(size=(steps + number, 3)).cumsum(axis=0) * [1, 10, 0.3] for number in range(episodes)
    ]


def test_the_samples_poor_demonstrations_stand_out_with_their_reasons():
    table = dx.quality(TROUBLED, progress=False)
    flagged = table[table["suspicion"] >= 0.5]
    assert ((table["why"] != "") == (table["suspicion"] >= 0.5)).all()
    by_degree = flagged[flagged["faults"].map(len) == 0]
    assert {id: columns[0] for id, columns in by_degree["stands_out"].items()} == {
        "1": "jitter",
        "15": "pause",
        str(sample.DARK): "brightness",
        str(sample.MISLABELLED): "unusual_actions",
        "40": "end_state",
    }
    assert (
        len(flagged) - len(by_degree) == 22
        and flagged["suspicion"].nsmallest(5).index.isin(by_degree.index).all()
    )
    assert "looks like another task" in table["why"][str(sample.MISLABELLED)]
    assert table["brightness"][str(sample.DARK)] == pytest.approx(0.5, abs=0.02)
    assert table["pause"]["15"] == pytest.approx(30, abs=3) and table["smoothness"].idxmin() in ("1", "15")


def test_trajectories_are_compared_within_their_task():
    def episode(seed, steps, task):
        path = np.sin(np.linspace(0, 3, steps)[:, None] + np.random.default_rng(seed).normal(0, 0.2, 3))
        return {"state": path[:-1], "action": path[1:], "task": task}

    episodes = [episode(n, 41, "wave") for n in range(20)] + [episode(n, 121, "stir") for n in range(20, 28)]
    table = dx.quality(dx.from_episodes([*episodes, episode(28, 121, "wave")]), progress=False)
    assert table["duration"].tolist() == [1] * 28 + [3]
    assert (
        table.query("suspicion >= 0.5").index.tolist() == ["28"] and "3 times the usual" in table["why"]["28"]
    )


def test_a_fault_of_the_whole_dataset_singles_out_none():
    table = dx.quality(dx.from_episodes([{"state": rows, "task": ""} for rows in walks(0)]), progress=False)
    assert set(table["faults"]) == {("missing_task",)} and not table["why"].str.contains("task").any()


def test_faults_of_equal_length_rise_to_the_top_of_real_demonstrations(outside_data):
    data, planted = planting.plant(planting.push_t(outside_data)[:100], seed=0)
    assert set(planted) <= set(dx.quality(data, progress=False)["suspicion"].nlargest(15).index)


@pytest.mark.parametrize("every", [1, 3])
def test_similar_equals_a_slow_loop_and_obeys_later_exclusions(every):
    states = walks(1)
    states[2][5] = np.nan
    data = dx.from_episodes([{"state": np.c_[rows, np.arange(len(rows)) / 10]} for rows in states])
    scale = np.nanstd(np.concatenate([rows[::every] for rows in states]), axis=0)

    def slow(excluded):
        moments = [
            min(
                (np.linalg.norm((row - states[4][20]) / scale), str(number), step)
                for step, row in enumerate(rows)
                if step % every == 0 and np.isfinite(row).all() and (str(number), step) != excluded
            )
            for number, rows in enumerate(states)
            if number != 4
        ]
        return sorted(moments)[:5]

    excluded = None
    for _ in range(2):
        hits, (distances, ids, steps) = (
            dx.similar(data, "4", 20, count=5, every=every),
            zip(*slow(excluded), strict=True),
        )
        assert (tuple(hits["trajectory"]), tuple(hits["step"])) == (ids, steps)
        assert hits["distance"].tolist() == pytest.approx(distances, rel=1e-4)
        data, excluded = data.exclude(steps={ids[0]: [(steps[0], steps[0] + 1)]}), (ids[0], steps[0])


def test_joints_in_another_order_are_a_difference_and_are_searched_by_name():
    def named(order):
        table = pd.concat(
            pd.DataFrame(rows, columns=list("xyz")).assign(run=n) for n, rows in enumerate(walks(2))
        )
        return dx.from_dataframe(table, episode="run", fields={"state": list(order)})

    training, rollouts = named("xyz"), named("xzy")
    assert dx.similar(rollouts, "3", 20, among=training).iloc[0].tolist() == ["3", 20, 0]
    differences = dx.compare(training, rollouts).query("difference > 0")
    assert differences[["what", "a", "b"]].to_numpy().tolist() == [["state, channels", "y, z", "z, y"]]


def test_without_a_state_similar_goes_by_the_only_camera():
    pictures = np.random.default_rng(0).integers(256, size=(9, 16, 16, 3), dtype=np.uint8)
    data = dx.from_episodes([{"image": pictures}, {"image": pictures[::-1]}])
    assert dx.similar(data, "0", 2).iloc[0].tolist() == ["1", 6, 0]


def test_similar_by_a_camera_finds_the_copy_embeds_once_and_follows_a_shift():
    data, seen = dx.open_dataset(ARM).select(["5", "6", "22"]), []
    camera = "observation.images.top"

    def embed(pictures):
        seen.append(len(pictures))
        return torch.from_numpy(pictures[:, ::4, ::4].astype("f4")).flatten(1).requires_grad_()

    for options in ({}, {"embed": embed}, {"embed": embed}):
        hits = dx.similar(data, "5", 30, by=camera, progress=False, **options)
        assert hits[["trajectory", "step"]].to_numpy().tolist()[0] == ["22", 30] and len(hits) == 2
    assert sum(seen) == data.lengths.sum() + 2
    assert (
        dx.similar(data.shift({camera: -4}, ids=["22"]), "5", 30, by=camera, progress=False)["step"][0] == 26
    )


def test_similar_searches_another_dataset_with_all_its_trajectories():
    states = walks(2)
    training, rollouts = (
        dx.from_episodes([{"state": rows} for rows in own]) for own in (states, [states[0][9:]])
    )
    hits = dx.similar(rollouts, "0", 3, among=training)
    assert len(hits) == len(training) and hits.iloc[0].tolist() == ["0", 12, 0]
    with pytest.raises(ValueError, match="same shapes"):
        dx.similar(rollouts, "0", 3, among=dx.from_episodes([{"state": states[0][:, :2]}]))


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"step": 999}, IndexError, "has steps 0 to"),
        ({"id": "x"}, KeyError, "no trajectory"),
        ({"embed": len}, ValueError, "embed is for pictures"),
        ({"by": ["action", "observation.images.top"]}, ValueError, "not both"),
        ({"by": "observation.images.top", "embed": np.asarray}, ValueError, "a vector for each picture"),
    ],
)
def test_similar_names_what_is_wrong(options, error, words):
    with pytest.raises(error, match=words):
        dx.similar(dx.open_dataset(ARM).select(["0", "1"]), **{"id": "0", "step": 0} | options)


def test_compare_ranks_what_was_changed_above_all_else():
    arm = dx.open_dataset(ARM)
    names = {"state": "observation.state", "action": "action", "top": "observation.images.top"}
    episodes = [
        {key: arm.read(id, name) for key, name in names.items()} | {"task": "grasp"} for id in arm.ids
    ]
    assert (
        dx.compare(dx.from_episodes(episodes[:12]), dx.from_episodes(episodes[12:]))["difference"].max()
        < 0.15
    )
    changed = [
        own
        | {
            "state": own["state"] + [0, 3, 0],
            "top": own["top"] - own["top"] // 4,
            "task": "push",
            "force": own["action"],
        }
        for own in episodes[12:]
    ]
    table = dx.compare(
        dx.from_episodes(episodes[:12], dt=0.1), dx.from_episodes(changed, dt=0.09), progress=False
    )
    assert table["difference"].is_monotonic_decreasing
    assert set(table.query("difference > 0.5")["what"]) == {
        "rate",
        "state [1]",
        "top, brightness",
        "task 'grasp'",
        "force",
    }
    assert table.set_index("what").loc["state [1]", ["kind", "field", "channel"]].tolist() == [
        "channel",
        "transitions/state",
        1,
    ]


def test_compare_sees_a_moved_zero_that_stays_within_the_usual_range():
    rng = np.random.default_rng(0)
    actions = rng.uniform(0, 100, (40, 50, 2))
    states = actions + rng.normal(size=actions.shape)
    a, b, same = (
        dx.from_episodes([{"state": states[n] + [moved, 0], "action": actions[n]} for n in numbers])
        for numbers, moved in ((range(20), 0), (range(20, 40), 6), (range(20, 40), 0))
    )
    table = dx.compare(a, b)
    assert table["what"][0] == "state [0], less its action" and table["difference"][0] > 0.95
    assert table["difference"][1] < 0.05 and dx.compare(a, same)["difference"].max() < 0.05


def test_compare_matches_fields_by_role_and_measures_as_scipy_does():
    a, b = np.random.default_rng(0).normal([[[[0]]], [[[1]]]], size=(2, 200, 20, 1))
    table = dx.compare(
        dx.from_episodes([{"action": r} for r in a]), dx.from_episodes([{"actions": r} for r in b])
    )
    assert table["what"][0] == "action [0]"
    assert table["difference"][0] == pytest.approx(ks_2samp(a.ravel(), b.ravel()).statistic, abs=0.04)
    with pytest.raises(TypeError, match="two datasets or two Samples"):
        dx.compare(ARM, dx.Samples(ARM, {"action": 0}))


def test_the_report_leads_with_the_faulty_and_replaces_only_a_report(tmp_path):
    (page := tmp_path / "report.html").write_text("<h1>My results</h1>")
    with pytest.raises(FileExistsError, match="--overwrite"):
        write_report(str(ARM), page)
    assert page.read_text() == "<h1>My results</h1>"
    write_report(str(ARM), page, overwrite=True)
    first = page.read_text().partition("<tbody>")[2].partition("</tbody>")[0]
    assert (
        set(re.findall(r"<th>(.*?)</th>", first)) == {"3", "7", "11", "14", "22"} and "frozen camera" in first
    )
    with pytest.raises(FileNotFoundError):  # The dataset is opened only once the page may be replaced.
        write_report(str(tmp_path / "absent"), page)


def test_the_report_of_bags_has_their_topics_and_its_findings_before_its_notes(tmp_path):
    write_report(str(REPOSITORY / "data_samples/bags"), page := tmp_path / "report.html")
    text = page.read_text()
    assert re.search(r"<th>/leader/joint_states</th>\s*<td>sensor_msgs/JointState</td>\s*<td>800</td>", text)
    assert text.index("<th>time_gap</th>") < text.index("Episodes: 4 found")
