"""The explorer's measured columns: they equal ``quality``'s, stay current, and share one pass with the audit."""

from contextlib import closing

import pytest

import dynexplore as dx
from dynexplore.io.video import Decoder
from tests.support.data import ARM
from tests.support.page import decide, displayed, measured, send


@pytest.fixture
def data():
    return dx.open_dataset(ARM).select(["3", "5", "6", "7"])


def columns(table):
    return table[["suspicion", "why", "lag", "idle_start", "camera_misfit"]].sort_index().to_csv()


@pytest.mark.parametrize("tabs", [("Overview", "Audit"), ("Splits", "Overview")])
def test_the_audit_and_the_overview_decode_each_picture_once(data, tabs, monkeypatch):
    table, report = dx.quality(data, progress=False), dx.audit_dataset(data, progress=False)
    decoded, frame = [], Decoder.frame
    monkeypatch.setattr(Decoder, "frame", lambda *given: decoded.append(1) or frame(*given))
    with closing(dx.explore(data)) as explorer:
        for title in tabs:
            explorer.open_tab(title)
            explorer.state.measuring.start()  # The first order opens the audit while this runs.
        assert columns(measured(explorer)) == columns(table)
        assert str(explorer.open_tab("Audit").report) == str(report) and not explorer.errors
    pictures = data.lengths.sum() * len(data.fields_of("picture"))
    assert pictures <= len(decoded) < 1.5 * pictures  # Thumbnails are decoded too.


def test_a_shift_and_its_undoing_are_measured_again_and_move_no_row(data):
    def listed():
        return [(row["id"], row["why"]) for row in displayed(explorer)["order"]["rows"]]

    with closing(dx.explore(data)) as explorer:
        before = measured(explorer)
        explorer.open_tab("Trajectories").browser.sort.value = "lag"
        order = [id for id, _ in listed()]
        decide(explorer, "shift", id="7", field="transitions/action", by=int(before["lag"]["7"]) + 1)
        after = dx.quality(explorer.cleaned, progress=False)
        assert after["lag"].idxmax() != before["lag"].idxmax() == "7"
        assert listed() == [(id, after["why"][id]) for id in order]
        assert columns(measured(explorer)) == columns(after)
        decide(explorer, "undo")
        assert columns(measured(explorer)) == columns(before) and not explorer.errors


def test_excluded_steps_are_measured_again_when_the_overview_is_opened(data):
    with closing(dx.explore(data.exclude(fields=data.fields_of("picture")))) as explorer:
        idle = measured(explorer)["idle_start"]["3"]
        send(explorer, "go", id="3", step=0, zoom=None, tab="Trajectories")
        decide(explorer, "exclude", id="3", steps=[0, 5], reason="")
        assert explorer.state.measuring.share == 1
        assert measured(explorer)["idle_start"]["3"] == idle - 5
        assert columns(measured(explorer)) == columns(dx.quality(explorer.cleaned, progress=False))


def test_idle_steps_that_are_taken_back_can_be_trimmed_again(data):
    def moving():
        explorer.state.measuring.wait()
        return displayed(explorer)["order"]["rows"][0]["moving"]

    with closing(dx.explore(data.exclude(fields=data.fields_of("picture")))) as explorer:
        measured(explorer)
        send(explorer, "go", id="3", step=0, zoom=None, tab="Trajectories")
        decide(explorer, "trim", id="3", steps=(before := moving()))
        measured(explorer)
        send(explorer, "go", id="3", step=0, zoom=None, tab="Trajectories")
        decide(explorer, "undo")
        assert moving() == before and before[0] > 0
