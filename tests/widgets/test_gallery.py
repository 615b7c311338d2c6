"""Moments, findings and two datasets side by side."""

import re

import h5py
import numpy as np
import pytest

import dynexplore as dx
from data_samples import make_troubled
from tests.support.data import ARM, HOPPER
from tests.support.page import click, displayed, markup_of, measured, text_of

TROUBLED = ARM.with_name("troubled")


def tiles(view):
    return [
        (id, int(step))
        for id, step in re.findall(r'dx-moment[^>]* title="(\S+) at step (\d+)', markup_of(view))
    ]


def test_any_list_of_moments_is_shown_in_its_order_and_a_click_opens_one():
    data = dx.open_dataset(ARM).select(["1", "2", "3", "4"])
    hits = dx.similar(data, "1", 20, progress=False)
    scores = (
        dx.Samples(data, {"action": 0}, split=None).score(lambda batch: batch["action"][:, 1]).nlargest(30)
    )
    for given, expected in (
        (hits, list(zip(hits["trajectory"], hits["step"], strict=True))),
        (scores, scores.index.tolist()[:24]),
        ([("4", 7), ("2", 0)], [("4", 7), ("2", 0)]),
    ):
        explorer = dx.explore(data, moments=given)
        assert tiles(explorer) == expected
    click(explorer, "4 step 7")
    assert (explorer.trajectory, explorer.step, explorer.tab.title) == ("4", 7, "Trajectories")
    explorer.trajectory, explorer.step = "1", 20
    click(explorer, "Find like moments")
    assert tiles(explorer) == [("1", 20), *zip(hits["trajectory"], hits["step"], strict=True)]
    assert eval(explorer.code).equals(hits) and not explorer.errors


def test_without_a_camera_a_moment_is_a_sketch_of_its_signal():
    explorer = dx.explore(HOPPER, moments=[("seed_4", 3)])
    assert "dx-sketch" in markup_of(explorer) and not explorer.errors


@pytest.mark.parametrize(
    ("moments", "said"),
    [([("9", 0)], "no trajectory '9'"), ([("e0", 6)], "has 5 steps"), (["e0"], "pairs of an ID and a step")],
)
def test_moments_that_are_none_are_refused(store, moments, said):
    with pytest.raises((KeyError, TypeError, ValueError), match=said):
        dx.explore(store, moments=moments)


def test_the_most_suspicious_lead_the_overview_and_the_review():
    explorer = dx.explore(ARM)
    table = measured(explorer)
    worst = table.sort_values("suspicion", ascending=False, kind="stable")
    assert "id suspicion why length" in text_of(explorer) and tiles(explorer)[0][0] == worst.index[0]
    assert f'dx-odd" title="{table["why"]["14"]}' in markup_of(explorer)
    click(explorer, "Review the most suspicious")
    rows = displayed(explorer)["order"]["rows"]
    assert [(row["id"], row["why"]) for row in rows] == list(worst["why"][: len(rows)].items())
    assert len(rows) >= 4 and (explorer.trajectory, explorer.tab.title) == (worst.index[0], "Trajectories")
    explorer.close()


@pytest.mark.parametrize("earlier", [0, -2])
def test_a_delay_has_its_picture_and_one_click_mends_it(earlier):
    data = dx.open_dataset(TROUBLED).shift({make_troubled.TOP: earlier}, ids=map(str, make_troubled.LATE))
    explorer = dx.explore(data)
    tab = explorer.open_tab("Audit")
    tab.finding.value = [finding.code for finding in tab.report.findings].index("camera_delay")
    finding = tab.report.findings[tab.finding.value]
    assert "picture/Audit/evidence" in explorer.parts and [id for id, _ in tiles(tab)] == [
        id for id, _ in finding.moments
    ]
    click(tab, "Shift")
    assert explorer.cleaned.decisions.shifts == finding.mend(data).decisions.shifts
    assert "camera_delay" not in text_of(tab) and not explorer.errors


def test_a_leak_of_a_group_has_no_copies_to_open(store):
    explorer = dx.explore(dx.open_dataset(store).resplit(validation=["e0"], test=["e1"]))
    tab = explorer.open_tab("Audit")
    tab.group_by.value = "operator"
    tab.finding.value = [finding.code for finding in tab.report.findings].index("split_leak")
    click(tab, "Open this place")
    assert explorer.tab.versus.value is None


def test_two_datasets_open_on_what_differs_most():
    def episodes(offset):
        random = np.random.default_rng(offset)
        return dx.from_episodes(
            [{"action": random.normal(size=(30, 2)) + np.array([0, offset])} for _ in range(6)]
        )

    sim, real = episodes(0), episodes(9)
    explorer = dx.explore({"sim": sim, "real": real})
    assert (
        explorer.tab.table.equals(dx.compare(sim, real, progress=False))
        and explorer.tab.table["channel"][0] == 1
    )
    course = explorer.tab._canvas.figure.axes[0]
    assert [round(line.get_ydata().mean()) for line in course.lines] == [0, 9]
    click(explorer, "real")
    assert explorer.cleaned is real and all(explorer.open_tab(title) for title in explorer.titles)
    assert not explorer.errors


def test_a_previewed_split_shows_its_own_leaks(tmp_path):
    few = dx.convert(dx.open_dataset(HOPPER).select(["seed_0", "seed_1", "seed_2"]), tmp_path / "few")
    data = dx.open_dataset(dx.merge([few, few], tmp_path / "both", prefix_ids=["a/", "b/"]).path).resplit(
        validation=[]
    )
    tab = dx.SplitsTab(data)
    assert "leak" not in text_of(tab)
    tab.preview.value, tab.validation.value = True, 40
    leaks = [
        own for own in dx.audit_dataset(tab.compared, progress=False).findings if own.code == "split_leak"
    ]
    assert leaks[0].message in text_of(
        tab
    ) and "between the previewed splits. Once they are in use" in text_of(tab)


def test_a_field_with_another_name_in_the_other_dataset_is_drawn_with_it():
    wave = np.sin(np.arange(30.0))[:, None]
    sim, real = (
        dx.from_episodes([{"action": wave}] * 6),
        dx.from_episodes([{"actions": 200 * wave + 900}] * 6),
    )
    tab = dx.explore({"sim": sim, "real": real}).tab
    course = tab._canvas.figure.axes[0]
    assert [line.get_ydata().mean() for line in course.lines] == pytest.approx([0, 900], abs=15)
    assert "908 ± 139" in text_of(tab) and not tab.errors


def test_a_damaged_camera_leaves_the_comparison_and_the_other_frames(tmp_path):
    with h5py.File(tmp_path / "demos.hdf5", "w") as file:
        for number, brightness in enumerate([0, 0, 200, 200]):
            file[f"data/demo_{number}/actions"] = np.zeros((5, 1))
            frames = np.full((5, 16, 16, 3), brightness, np.uint8)
            stored = file.create_dataset(
                f"data/demo_{number}/obs/image", data=frames, chunks=frames.shape, compression="gzip"
            )
        stored.id.write_direct_chunk((0, 0, 0, 0), b"not gzip")
    data = dx.open_dataset(tmp_path / "demos.hdf5")
    tab = dx.explore({"dark": data.select(data.ids[:2]), "bright": data.select(data.ids[2:])}).tab
    assert "cannot be read bright demo_3" in text_of(tab) and markup_of(tab).count("<img") == 3
    assert "brightness 1.00" in text_of(tab) and not tab.errors


def test_a_dataset_does_not_differ_from_itself():
    text = text_of(dx.explore({"one": HOPPER, "same": HOPPER}))
    assert "Nothing differs by more than chance" in text and "What differs" not in text
