"""The explorer, driven from Python."""

import shutil
from unittest import mock

import pytest

import dynexplore as dx
from tests.support.data import assert_same, contents, write_robomimic, write_store
from tests.support.page import grid_row, markup_of, open_widgets, text_of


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
    assert first.cursor.value == 11 and "[0] 411.0 [1] -411.0" in text_of(explorer)
    windows = explorer.open_tab("Windows")
    windows.cursor.value = 7
    explorer.trajectory = "e3"
    assert (first.trajectory, first.step, windows.step, seen) == ("e3", 3, 3, [11, 7, 3])
    explorer.step = 99
    assert explorer.step == 3
    with pytest.raises(KeyError, match="no trajectory 'e9'"):
        explorer.trajectory = "e9"


def test_the_picture_is_drawn_again_only_for_another_trajectory_field_or_zoom(explorer):
    tab, pictures = explorer.tab, []
    tab.cursor.observe(pictures.append, "scene")
    explorer.step = 3
    assert len(pictures) == 0
    tab.zoom.value = (1, 4)
    tab.fields.value = ("states/q",)
    tab.channels.value = (("states/q", 1),)
    explorer.trajectory = "e2"
    assert len(pictures) == 4 and tab.zoom.value == (0, 9)
    explorer.open_tab("Splits")
    explorer.trajectory = "e0"
    assert len(pictures) == 4  # A hidden tab waits until it is shown.


def test_a_new_title_is_not_sent_while_the_old_picture_is_on_show(explorer):
    image, under_the_title = explorer.tab.cursor, []

    def send(_, data, **__):
        if "<b>e2</b>" in str(data):
            under_the_title.append(image.scene["id"])

    with mock.patch.object(type(image.comm), "send", send):
        explorer.trajectory = "e2"
    assert under_the_title == ["e2"]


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
    browser.next.click()
    assert explorer.trajectory == "e14" and "15–28 of 120" in text_of(explorer)
    browser.sort.value, browser.descending.value = "id", True
    assert [id for _, id in browser.list.options][:3] == ["e119", "e118", "e117"] and not explorer.errors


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
    assert eval(explorer.code).splits == expected != explorer.selection.splits
    tab.apply.click()
    assert explorer.selection.splits == expected and "assigned here with seed 4" in text_of(explorer)


@pytest.mark.parametrize("fields", [None, ["gear"]])
def test_a_window_dataset_opens_at_its_own_settings(store, fields):
    windows = dx.DynamicsWindowDataset(store, "train", 4, include_prefix=True, fields=fields)
    explorer = dx.explore(windows)
    explorer.tab.sample.value = 20
    assert_same(eval(explorer.code), windows[20])


def test_a_failed_callback_is_shown_and_kept_and_the_old_picture_goes(store):
    explorer = dx.TrajectoriesTab(store)
    shutil.rmtree(store)
    explorer.browser.list.value = "e2"
    assert [type(error) for error in explorer.errors] == [dx.DatasetChangedError]
    assert "was deleted or moved" in text_of(explorer) and explorer.cursor.layout.display == "none"


def test_an_empty_dataset_says_so_in_every_tab(tmp_path):
    explorer = dx.explore(write_robomimic(tmp_path / "empty.hdf5", []))
    for title in explorer.titles:
        assert {"Audit": "No trajectory is in", "Rejections": "Nothing is excluded"}.get(
            title, "dx-warning"
        ) in markup_of(explorer.open_tab(title))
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
    assert ("train" if tab == "SplitsTab" else "e2") in text_of(widget) and not widget.errors
