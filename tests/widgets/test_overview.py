"""Surveying a dataset, and a model's predictions over it."""

import re
import threading

import numpy as np
import pytest

import dynexplore as dx
from tests.support.data import ARM
from tests.support.page import click, decide, markup_of, measured, send, text_of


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
    decide(explorer, "exclude", id="e0", reason="")
    send(explorer, "save", path=str(tmp_path / "clean.json"))
    assert len(dx.open_dataset(tmp_path / "clean.json")) == 4 and measured(explorer)["worst_step"]["e2"] == 7
    decide(explorer, "exclude", id="e2", steps=[7, 8], reason="")
    assert measured(explorer)["worst_step"]["e2"] == 3
    decide(explorer, "undo")
    assert measured(explorer)["worst_step"]["e2"] == 7
    with pytest.raises(ValueError, match=r"same channels.*\(2,\)"):
        dx.explore(data, overlay={"q": "guess"})


def test_a_states_final_row_counts_and_a_click_opens_the_worst_step_and_channels():
    truth = np.sin(np.arange(11 * 20.0)).reshape(11, 20)
    guess = truth + 0.01
    guess[-1, 17] += 50
    data = dx.from_episodes([{"q": truth, "action": np.zeros(10)}]).with_fields({"guess": {"0": guess}})
    errors = dx.prediction_errors(data, {"q": "guess"}, progress=False).loc["0"]
    assert errors["worst_step"] == 10 and errors["worst_error"] == pytest.approx(50 / 20**0.5, rel=1e-3)
    cut = dx.prediction_errors(data.exclude(steps={"0": [(9, 10)]}), {"q": "guess"}, progress=False)
    assert cut["worst_error"]["0"] == pytest.approx(0.01)
    explorer = dx.explore(data, overlay={"q": "guess"})
    measured(explorer)
    click(explorer, "0 ", "tr")
    assert explorer.step == 10 and ("states/q", 17) in explorer.tab.picker.channels.value


def test_the_first_plots_are_of_channels_that_move_and_are_no_clocks():
    steps = np.arange(30.0)
    states = np.stack([steps * 0.05, 0 * steps + 3, np.sin(steps), np.cos(steps)], axis=1)
    explorer = dx.explore([{"states": states, "actions": 0 * states, "force": steps**2}])
    plots = explorer.tab.plots
    assert (plots.field.value, plots.channel.value) == ("transitions/states", 2)
    assert [control.value for control in plots.path] == [2, 3, -1]
    assert explorer.open_tab("Trajectories").picker.fields.value == (
        "transitions/states",
        "transitions/force",
    )


def test_a_cell_that_stands_out_is_marked_with_its_reason_and_a_time_keeps_its_digits():
    episodes = [{"u": np.zeros(20 + n % 3), "began": 1627330000.5 + n} for n in range(9)]
    explorer = dx.explore([*episodes, {"u": np.zeros(90), "began": 1627330009.5}])
    marked = re.findall(r'dx-odd" title="([^"]*)">([^<]*)<', markup_of(explorer))
    assert marked == [("Far above the median, 21.0", "90")] and "1,627,330,002" in text_of(explorer)


def test_the_topics_of_recordings_lead_to_their_longest_gap():
    topics = {"action": "/leader/joint_states.position", "top": "/top/image_raw/compressed"}
    explorer = dx.explore(dx.open_dataset(ARM.with_name("bags"), dt=1 / 30, topics=topics))
    click(explorer, "/top/image_raw/compressed")
    panels = explorer.window.page.parts["scene/pick_2"]["panels"]
    assert explorer.trajectory == "pick_2" and panels[-1]["title"] == "messages" and not explorer.errors
