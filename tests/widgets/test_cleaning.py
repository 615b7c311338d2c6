"""Surveying, overlays and decisions, driven from Python."""

import threading
from contextlib import closing

import numpy as np
import pytest

import dynexplore as dx
from tests.support.data import ARM, contents
from tests.support.page import measured, text_of


@pytest.fixture
def tab(store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before, tab = contents(store), dx.TrajectoriesTab(store)
    yield tab
    assert not tab.errors and contents(store) == before
    tab.close()


def test_the_overview_has_qualitys_columns_and_can_filter_by_them():
    explorer = dx.explore(ARM)
    table, expected = measured(explorer), dx.quality(ARM)
    assert table["idle_start"].tolist() == expected["idle_start"].tolist()
    explorer.tab.browser.key.value, explorer.tab.browser.condition.value = "idle_start", "> 10"
    assert explorer.selection.ids == ("3", "11") and "idle_start" not in explorer.selection.table()
    assert explorer.open_tab("Trajectories").browser.condition.value == "> 10" and not explorer.errors
    explorer.close()


def test_closing_stops_the_measuring():
    before, explorer = threading.active_count(), dx.explore(ARM)
    explorer.tab.measure.click()
    explorer.close()
    assert threading.active_count() <= before and not explorer.errors


@pytest.mark.parametrize(
    ("typed", "label"),
    [
        ("good", {"good": True}),
        (" q = 2.5 ", {"q": 2.5}),
        ("ok=False", {"ok": False}),
        ("task=a = b", {"task": "a = b"}),
        ("x=NaN", {"x": "NaN"}),
        ("x=", {}),
    ],
)
def test_a_label_is_read_as_it_is_typed(tab, typed, label):
    tab.cleaning.text.value = typed
    tab.cleaning.label.click()
    assert tab.cleaned.decisions.labels.get("e0", {}) == label


def test_saving_keeps_what_a_filter_hides_and_replaces_only_its_own_file(tab, store, tmp_path):
    dx.open_dataset(store).exclude(["e3"], reason="last week's work").save("store-clean.json")
    earlier = (tmp_path / "store-clean.json").read_text()
    tab.cleaning.exclude.click()
    tab.browser.shortest.value = 9
    assert tab.saving.path.value == "store-clean-2.json"
    tab.saving.path.value = "store-clean.json"
    tab.saving.save.click()
    assert "Nothing was written" in text_of(tab) and (tmp_path / "store-clean.json").read_text() == earlier
    tab.saving.path.value = "mine.json"
    tab.saving.save.click()
    assert dx.open_dataset("mine.json").ids == ("e1", "e2", "e3", "e4")
    tab.saving.undo.click()
    assert "1 unsaved decision" in text_of(tab)
    tab.saving.save.click()
    assert len(dx.open_dataset("mine.json")) == 5

    again = dx.TrajectoriesTab("store-clean.json")
    again.cleaning.exclude.click()
    again.saving.save.click()
    assert dx.open_dataset("store-clean.json").decisions.dropped == {"e0": "", "e3": "last week's work"}


def test_trimming_counts_past_steps_that_are_already_excluded():
    explorer = dx.explore(dx.open_dataset(ARM).exclude(steps={"11": [(0, 10)]}))
    measured(explorer)
    explorer.trajectory = "11"
    explorer.open_tab("Trajectories").cleaning.trim.click()
    assert explorer.cleaned.decisions.kept("11", 92) == [(43, 92)]
    explorer.close()


def test_an_overlays_error_is_drawn_tabled_and_does_not_stop_saving(store, tmp_path):
    data = dx.open_dataset(store)
    guesses = {id: data.read(id, "gear").astype(float) for id in data.ids}
    guesses["e2"][[3, 7]] += 3, -4
    guesses["e4"][0] = np.nan
    data = data.with_fields({"guess": guesses})
    errors = dx.prediction_errors(data, {"gear": "guess"})
    assert errors.loc["e2"].tolist() == pytest.approx([5 / 3, 4, 7]) and errors["error"]["e4"] == 0
    assert (
        dx.prediction_errors(data.exclude(steps={"e2": [(7, 8)]}), {"gear": "guess"})["worst_step"]["e2"] == 3
    )
    both, difference = dx.plots.trajectory(data, "e2", overlay={"gear": "guess"}).axes
    assert both.lines[1].get_ydata().tolist() == guesses["e2"].tolist()
    assert difference.lines[0].get_ydata().tolist() == [0, 0, 0, 3, 0, 0, 0, -4, 0]

    explorer = dx.explore(data, overlay={"gear": "guess"})
    explorer.tab.cleaning.exclude.click()
    explorer.saving.path.value = str(tmp_path / "clean.json")
    explorer.saving.save.click()
    assert len(dx.open_dataset(tmp_path / "clean.json")) == 4 and measured(explorer)["worst_step"]["e2"] == 7
    explorer.trajectory = "e2"
    explorer.open_tab("Trajectories").cursor.marked = [7, 8]
    explorer.tab.cleaning.exclude.click()
    assert measured(explorer)["worst_step"]["e2"] == 3
    with pytest.raises(ValueError, match=r"same channels.*\(2,\)"):
        dx.explore(data, overlay={"q": "guess"})


def test_an_attached_field_that_was_excluded_is_not_saved(store, tmp_path):
    data = dx.open_dataset(store)
    data = data.with_fields({"score": lambda id: np.zeros(data.length_of(id))}).exclude(
        fields=["score", "gear"]
    )
    with closing(dx.explore(data)) as explorer:
        explorer.state.history.save(str(tmp_path / "clean.json"))
    assert list(dx.open_dataset(tmp_path / "clean.json").decisions.dropped_fields) == ["transitions/gear"]


def test_a_shorter_trajectory_is_compared_as_far_as_it_goes(store):
    _, difference = dx.plots.trajectory(store, "e0", "gear", versus="e3").axes
    assert difference.lines[0].get_ydata().tolist() == [300] * 3


def test_the_band_names_the_outlier_and_leaves_out_excluded_steps():
    lines = {str(n): {"u": np.full((20, 3), n / 100)} for n in range(30)}
    lines["7"]["u"][10], lines["9"]["u"][5] = 5, -9
    data = dx.from_episodes(list(lines.values())).exclude(steps={"9": [(5, 6)]})
    [ax] = dx.plots.episodes(data, "u").axes
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["median", "10 to 90%", "7"]
    assert ax.lines[0].get_ydata()[0] == pytest.approx(0.145) and ax.get_ylim()[0] > -1
    paths = dx.plots.paths(data.select(["7"]), "u", (0, 2)).axes[0].collections[0].get_segments()
    assert paths[0].tolist() == lines["7"]["u"][:, :2].tolist()
    assert len(dx.plots.paths(data, "u", (0, 1, 2)).axes[0].collections[0].get_paths()) == 30


def test_a_contact_sheet_has_each_trajectorys_own_frame():
    data = dx.open_dataset(ARM).select(["4", "9"])
    tiles = [
        ax for ax in dx.plots.contact_sheet(data, "observation.images.wrist", progress=1).axes if ax.images
    ]
    for id, ax in zip(data.ids, tiles, strict=True):
        assert ax.get_title() == id
        assert np.array_equal(ax.images[0].get_array(), data.read(id, "observation.images.wrist")[-1])


def test_excluded_steps_are_shaded_and_a_rejections_bound_is_drawn(store):
    [ax] = dx.plots.trajectory(dx.open_dataset(store).trim({"e4": (3, None)}), "e4", "gear").axes
    assert [(patch.get_x(), patch.get_width()) for patch in ax.patches] == [(-0.5, 3)]
    ax = dx.plots.rejected_episode(ARM.with_name("hopper"), "seed_6").axes[0]
    assert [line.get_ydata()[0] for line in ax.lines if line.get_gid() == "bound"] == [-3.9]
    assert [line.get_linewidth() for line in ax.lines[:6]] == [1] * 5 + [2]


def test_two_explorers_of_one_file_do_not_overwrite_each_other(store, tmp_path):
    dx.open_dataset(store).save(path := tmp_path / "clean.json")
    tabs = dx.TrajectoriesTab(path), dx.TrajectoriesTab(path)
    for tab, id in zip(tabs, ("e1", "e2"), strict=True):
        tab.trajectory = id
        tab.cleaning.exclude.click()
        tab.saving.save.click()
    assert "has changed since" in text_of(tabs[1]) and list(dx.open_dataset(path).decisions.dropped) == ["e1"]


def test_a_label_that_changes_a_filtered_column_can_be_undone_and_leads_to_the_next(tab):
    for id, text in (("e0", "q=1"), ("e2", "q=bad"), ("e3", "q=bad"), ("e4", "q=bad")):
        tab.trajectory, tab.cleaning.text.value = id, text
        tab.cleaning.label.click()
    tab.browser.key.value, tab.browser.condition.value = "q", "bad"
    tab.trajectory, tab.cleaning.text.value = "e3", "q=good"
    tab.cleaning.label.click()
    assert tab.trajectory == "e4"
    for _ in range(4):
        tab.saving.undo.click()
    assert tab.cleaned.decisions.labels == {"e0": {"q": 1}}


def test_a_hidden_tabs_button_acts_on_the_current_trajectory(store):
    explorer = dx.explore(store)
    tab = explorer.open_tab("Trajectories")
    tab.cursor.marked = [1, 3]
    explorer.open_tab("Overview")
    explorer.trajectory = "e2"
    tab.cleaning.exclude.click()
    assert (list(explorer.cleaned.decisions.dropped), explorer.cleaned.decisions.cuts) == (["e2"], {})
