"""The explorer, driven from Python."""

import shutil

import ipywidgets
import pytest
import torch

import dynexplore as dx
from tests.support.data import assert_same, contents, write_robomimic, write_store
from tests.support.page import click, grid_row, markup_of, open_widgets, send, text_of


@pytest.fixture
def explorer(store):
    before = contents(store)
    explorer = dx.explore(store)
    explorer.open_tab("Trajectories")
    yield explorer
    assert explorer.errors == [] and contents(store) == before
    explorer.close()


def test_tabs_share_one_selection_that_python_can_set_and_observe(explorer):
    first, seen = explorer.tab, []
    explorer.observe(lambda change: seen.append(change["new"]), "step")
    explorer.trajectory, explorer.step = "e4", 11
    first.exact.value = True
    assert "[0] 411.0 [1] -411.0" in text_of(explorer)
    windows = explorer.open_tab("Windows")
    send(explorer, "go", id="e4", step=7, zoom=None, tab="Windows")
    explorer.trajectory = "e3"
    assert (first.trajectory, first.step, windows.step, seen) == ("e3", 3, 3, [11, 7, 3])
    explorer.step = 99
    assert explorer.step == 3
    with pytest.raises(KeyError, match="no trajectory 'e9'"):
        explorer.trajectory = "e9"


def test_a_step_from_before_a_move_of_the_kernels_does_not_undo_that_move(explorer):
    move = explorer.parts["place"]["moveId"]
    send(explorer, "step", id="e0", step=2, zoom=None, moveId=move)
    assert explorer.step == 2
    explorer.trajectory = "e4"
    send(explorer, "step", id="e0", step=3, zoom=None, moveId=move)
    assert (explorer.trajectory, explorer.step) == ("e4", 2) and explorer.parts["place"]["moveId"] != move


def test_a_comparison_ends_with_its_trajectory(explorer):
    explorer.tab.versus.value = "e2"
    assert "dashed: trajectory e2" in explorer.parts["scene/e0"]["panels"][0]["title"]
    explorer.trajectory = "e4"
    assert explorer.tab.versus.value is None and explorer.parts["scene/e4"]["panels"][0]["against"] is None


def test_the_audit_and_the_splits_are_of_the_whole_dataset_whatever_the_filter(store):
    data = dx.open_dataset(store).resplit(validation=["e0"], test=["e2"])
    explorer = dx.explore(data)
    explorer.tab.browser.split.value = "test"
    assert explorer.open_tab("Audit").report.findings == dx.audit_dataset(data, progress=False).findings
    for title in ("Audit", "Splits"):
        text = text_of(explorer.open_tab(title))
        assert "whatever the filters" in text and "No trajectory is in" not in text
    explorer.open_tab("Overview")
    click(explorer, "Clear filters")
    assert explorer.selection.ids == data.ids


@pytest.mark.parametrize(
    ("controls", "ids"),
    [
        ({"search": " E3"}, "3"),
        ({"search": ".*"}, ""),
        ({"split": "test"}, ""),
        ({"shortest": 3, "longest": 9}, "023"),
        ({"key": "episode", "condition": ">= 3"}, "34"),
        ({"key": "episode", "condition": " 2 "}, "2"),
        ({"key": "episode", "condition": "!=2"}, "0134"),
        ({"key": "operator", "condition": "B"}, "13"),
        ({"key": "operator", "condition": "!= b"}, "024"),
    ],
)
def test_filters_make_the_selection(explorer, controls, ids):
    for name, value in controls.items():
        getattr(explorer.tab.browser, name).value = value
    assert explorer.selection.ids == tuple(f"e{digit}" for digit in ids)
    assert explorer.trajectory in explorer.selection if ids else "No trajectory passes" in text_of(explorer)
    for title in explorer.titles:
        explorer.open_tab(title)


def test_a_condition_that_makes_no_sense_is_explained(explorer):
    explorer.tab.browser.key.value = "episode"
    explorer.tab.browser.condition.value = "> 1,5"
    assert "episode holds numbers" in text_of(explorer) and len(explorer.selection) == 5


def test_the_list_is_sorted_and_paged(tmp_path):
    explorer = dx.explore(write_store(tmp_path, [2] * 120, per_shard=64))
    browser = explorer.open_tab("Trajectories").browser
    explorer.open_tab("Overview").pager.next.click()
    assert explorer.trajectory == "e16" and "17–32 of 120" in text_of(explorer)
    browser.sort.value, browser.descending.value = "id", True
    assert [row["id"] for row in explorer.parts["order"]["rows"][:3]] == ["e119", "e118", "e117"]
    assert explorer.trajectory == "e119" and not explorer.errors


def test_the_windows_tab_shows_the_sample_that_its_line_of_python_gives(explorer):
    tab = explorer.open_tab("Windows")
    tab.history_length.value, tab.include_prefix.value, tab.sample.value = 4, True, 7
    assert (explorer.trajectory, explorer.step) == ("e2", 1)
    assert grid_row(tab, "transitions") == ["0", "1", "1", "1", ""]
    assert grid_row(tab, "reason") == ["real", "repeated", ""]
    assert grid_row(tab, "q [0]") == ["200.0", "201.0", "202.0", "202.0", "202.0"]
    assert eval(explorer.code)["transitions"]["gear"].tolist() == [200, 201, 201, 201]

    explorer.open_tab("Trajectories").browser.shortest.value = 9
    explorer.open_tab("Windows")
    assert tab.sample.value == 1 and "dx.recall" in explorer.code
    assert eval(explorer.code)["transitions"]["gear"].tolist() == [200, 201, 201, 201]


def test_a_trajectory_that_is_too_short_says_so(explorer):
    explorer.open_tab("Windows").history_length.value = 6
    assert "e0 has 5 steps, too few" in text_of(explorer) and "Too short for a window: e0, e1, e3" in text_of(
        explorer
    )


def test_where_there_is_no_sample_the_line_of_python_gives_none(explorer):
    explorer.open_tab("Windows").history_length.value = 6
    assert isinstance(eval(explorer.code), dx.DynamicsWindowDataset)
    explorer.trajectory, explorer.step = "e2", 5
    assert eval(explorer.code)["trajectory_id"] == "e2"


def test_the_line_of_python_runs_when_the_filters_leave_nothing(store):
    explorer = dx.explore(dx.open_dataset(store).resplit(4))
    explorer.tab.browser.shortest.value = 99
    assert all(explorer.open_tab(title) and eval(explorer.code) is not None for title in explorer.titles)


def test_a_previewed_split_becomes_the_selection_only_when_adopted(explorer):
    tab, data = explorer.open_tab("Splits"), explorer.selection
    assert "No trajectory is in validation or test" in text_of(tab)
    tab.preview.value, tab.seed.value, tab.group_by.value = True, 4, "operator"
    expected = data.resplit(4, "operator").splits
    assert "would move" in text_of(tab) and tab.compared.splits == expected != explorer.selection.splits
    click(explorer, "Use this split")
    assert explorer.selection.splits == expected and "assigned with seed 4" in text_of(explorer)


@pytest.mark.parametrize("fields", [None, ["gear"]])
def test_a_window_dataset_opens_at_its_own_settings(store, fields):
    windows = dx.DynamicsWindowDataset(store, "train", 4, include_prefix=True, fields=fields)
    explorer = dx.explore(windows)
    explorer.tab.sample.value = 20
    assert_same(eval(explorer.code), windows[20])


def test_a_failure_is_shown_and_kept_and_the_controls_stay(store):
    tab = dx.WindowsTab(store)
    shutil.rmtree(store)
    tab.chooser.value = "e2"
    assert [type(error) for error in tab.errors] == [dx.DatasetChangedError]
    assert (
        "was deleted or moved" in text_of(tab)
        and "dx-chooser" in markup_of(tab)
        and "dx-grid" not in markup_of(tab)
    )


def test_an_empty_dataset_says_so_in_every_tab(tmp_path):
    explorer = dx.explore(write_robomimic(tmp_path / "empty.hdf5", []))
    for title in explorer.titles:
        assert {
            "Gallery": "Find like",
            "Audit": "No trajectory is in",
            "Rejections": "Nothing is excluded",
        }.get(title, "dx-warning") in markup_of(explorer.open_tab(title))
        assert eval(explorer.code) is not None
    assert not explorer.errors


def test_widgets_level_off_and_close_frees_them(store):
    before = open_widgets()
    explorer = dx.explore(store)
    counts = []
    for id in ("e0", "e2", "e4"):
        for title in explorer.titles:
            explorer.open_tab(title)
            explorer.trajectory = id
        counts.append(open_widgets())
    explorer.close()
    assert counts[0] == counts[-1] > before == open_widgets()


@pytest.mark.parametrize("tab", ["OverviewTab", "TrajectoriesTab", "WindowsTab", "MasksTab", "SplitsTab"])
def test_each_tab_is_a_widget_of_its_own(store, tab):
    widget = getattr(dx, tab)(store)
    widget.trajectory = "e2"
    assert {"SplitsTab": "train", "TrajectoriesTab": "Compare with"}.get(tab, "e2") in text_of(widget)
    assert widget.parts["place"]["id"] == "e2" and not widget.errors
    assert ipywidgets.VBox([widget]).get_state()["children"] == [f"IPY_MODEL_{widget.model_id}"]


def test_a_loader_of_contexts_is_explored_as_its_source(store):
    source = dx.TrajectorySource(store, obs="q", actions="action", step_dt=0.1)
    contexts = dx.SequenceDataset(source, dx.SequenceSpecCfg(2, 3), batch_size=4)
    for loader in (contexts.loader(), torch.utils.data.DataLoader(contexts, batch_size=None)):
        explorer = dx.explore(loader)
        assert explorer.tab.spec == contexts.spec and explorer.source is source and not explorer.errors
