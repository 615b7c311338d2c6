"""Decisions, as the page sends them: they equal the same calls in Python, and none is lost."""

import json
import shutil
import warnings
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dynexplore as dx
from tests.support.data import ARM, REPOSITORY, contents, write_store
from tests.support.page import click, decide, displayed, measured, send, text_of


@pytest.fixture
def tab(store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before, tab = contents(store), dx.TrajectoriesTab(store)
    yield tab
    assert not tab.errors and contents(store) == before
    tab.close()


def decided(data):
    own = data.decisions
    return (
        data.ids,
        data.splits,
        dict(own.dropped),
        dict(own.cuts),
        dict(own.labels),
        dict(own.spans),
        own.new,
    )


def saving(view):
    return view.window.page.parts["common"]["saving"]


def listed(view):
    return [row["id"] for row in view.window.page.parts["order"]["rows"]]


@pytest.mark.parametrize(
    ("typed", "label"),
    [
        ("good", {"good": True}),
        (" q = 2.5 ", {"q": 2.5}),
        ("version=1.10", {"version": "1.10"}),
        ("room=007", {"room": "007"}),
        ("steps=3", {"steps": 3}),
        ("ok=False", {"ok": False}),
        ("task=a = b", {"task": "a = b"}),
        ("x=NaN", {"x": "NaN"}),
        ("x=", {}),
    ],
)
def test_a_label_is_read_as_it_is_typed(tab, typed, label):
    decide(tab, "label", id="e0", text=typed)
    assert json.dumps(tab.cleaned.decisions.labels.get("e0", {})) == json.dumps(label)


IDS = st.sampled_from(["e0", "e2", "e4"])
STEPS = st.tuples(st.integers(0, 2), st.integers(3, 5))
COMMANDS = st.lists(
    st.one_of(
        st.fixed_dictionaries(
            {"do": st.just("exclude"), "id": IDS, "reason": st.sampled_from("ab")}, optional={"steps": STEPS}
        ),
        st.fixed_dictionaries({"do": st.just("include"), "id": IDS}, optional={"steps": STEPS}),
        st.fixed_dictionaries(
            {"do": st.just("label"), "id": IDS, "text": st.sampled_from(["q=x", "q=y"])},
            optional={"steps": STEPS},
        ),
        st.fixed_dictionaries(
            {"do": st.just("unlabel"), "id": IDS, "name": st.just("q")}, optional={"steps": STEPS}
        ),
        st.fixed_dictionaries({"do": st.sampled_from(["undo", "undo", "save"])}),
    ),
    max_size=12,
)


def in_python(data, command):
    """A trajectory that is excluded can still be decided on in the explorer, so it is taken back for that long."""
    id, steps = command["id"], command.get("steps")
    reason, data = data.decisions.dropped.get(id), data.include([id])
    match command["do"], steps:
        case "exclude", None:
            reason = command["reason"] if reason is None else reason
        case "include", None:
            reason = None
        case "exclude", _:
            data = data.exclude(steps={id: [steps]}, reason=command["reason"])
        case "include", _:
            data = data.include(steps={id: [steps]})
        case "label", _:
            data = data.label(id, steps=steps, q=command["text"][2:])
        case "unlabel", _:
            with suppress(KeyError):
                data = data.unlabel(id, "q", steps=steps)
    return data if reason is None else data.exclude([id], reason=reason)


@settings(max_examples=25)
@given(COMMANDS)
def test_any_decisions_equal_the_same_calls_and_come_back_from_the_draft(tmp_path_factory, commands):
    folder = tmp_path_factory.mktemp("decisions")
    store = write_store(folder / "store", [5, 1, 9, 3, 12])
    tab, sets, opened = dx.TrajectoriesTab(store), [dx.open_dataset(store)], store
    for command in commands:
        if command["do"] == "save":
            send(tab, "save", path=str(opened := folder / "clean.json"))
            continue
        decide(tab, **command)
        sets = (sets[:-1] or sets) if command["do"] == "undo" else [*sets, in_python(sets[-1], command)]
    assert decided(tab.cleaned) == decided(sets[-1]) and not tab.errors
    again = dx.TrajectoriesTab(opened)
    assert ("An earlier explorer left" in text_of(again)) == bool(saving(tab)["unsaved"])
    if saving(tab)["unsaved"]:
        click(again, "Restore")
    assert decided(again.cleaned) == decided(sets[-1]) and "earlier explorer" not in text_of(again)
    tab.close()
    again.close()


def test_drafts_add_up_and_only_discarding_or_saving_ends_one(tab, store):
    decide(tab, "exclude", id="e0", reason="first")
    second = dx.TrajectoriesTab(store)
    decide(second, "label", id="e2", text="good")  # The offer is still open, and must not be overwritten.
    third = dx.TrajectoriesTab(store)
    assert text_of(third).count("left 1 unsaved decision") == 2
    click(third, "Restore")
    click(third, "Restore")
    assert decided(third.cleaned) == decided(
        dx.open_dataset(store).exclude(["e0"], reason="first").label("e2", good=True)
    )
    fourth = dx.TrajectoriesTab(store)
    assert text_of(fourth).count("An earlier explorer left 2 unsaved decisions") == 1
    click(fourth, "Discard")
    assert "earlier explorer" not in text_of(fourth) + text_of(dx.TrajectoriesTab(store))


@pytest.mark.parametrize("later", [0, 1])
def test_running_the_cell_again_after_a_save_goes_on_in_that_file(tab, store, later):
    decide(tab, "exclude", id="e0", reason="saved")
    decide(tab, "resplit", options={"seed": 3, "validation": 0.4})
    send(tab, "save", path="mine.json")
    for _ in range(later):
        decide(tab, "label", id="e2", text="good")
    again = dx.TrajectoriesTab(store)
    assert "saved its decisions in mine.json" + " and then left 1 unsaved decision" * later + "," in text_of(
        again
    )
    decide(again, "label", id="e3", text="meanwhile")
    click(again, "Restore")
    send(again, "save", path=saving(again)["path"])
    assert decided(dx.open_dataset("mine.json")) == decided(tab.cleaned.label("e3", meanwhile=True))
    assert text_of(dx.TrajectoriesTab(store)).count("earlier explorer") == 1 and not again.errors
    assert "earlier explorer" not in text_of(dx.TrajectoriesTab("mine.json"))


@pytest.mark.parametrize("from_file", [False, True])
def test_a_draft_brings_back_the_undoing_of_a_saved_split(tab, store, tmp_path, from_file):
    decide(tab, "exclude", id="e0", reason="")
    decide(tab, "resplit", options={"seed": 1, "validation": 0.25, "exact": True})
    decide(tab, "resplit", options={"seed": 3, "validation": 0.5, "exact": True})
    send(tab, "save", path="mine.json")
    decide(tab, "undo")
    again = dx.TrajectoriesTab("mine.json" if from_file else store)
    click(again, "Restore")
    send(again, "save", path="mine.json")
    expected = dx.open_dataset(store).exclude(["e0"]).resplit(1, validation=0.25, exact=True)
    saved = dx.open_dataset("mine.json")
    assert decided(saved) == decided(expected) and saved.split_seed == 1 and not again.errors
    assert saved.decisions.split_rule == expected.decisions.split_rule


def test_a_file_of_other_trajectories_is_not_gone_on_from(tab, store):
    send(tab, "save", path="mine.json")
    decide(tab, "exclude", id="e0", reason="")
    part = dx.TrajectoriesTab(dx.open_dataset(store).select(["e0", "e2"]))
    click(part, "Restore")
    assert "Explore that file, and restore there" in text_of(part) and part.cleaned.ids == ("e0", "e2")


def test_decisions_whose_absent_trajectories_have_no_split_still_open():
    with warnings.catch_warnings(action="ignore"):
        data = dx.open_dataset(REPOSITORY / "tests/released/0.2.0/collecting/grouped.json")
    explorer = dx.explore(data)
    decide(explorer, "label", id=data.ids[0], text="good")
    assert "cannot be listed" in text_of(explorer) and not explorer.errors
    assert decided(explorer.cleaned) == decided(data.label(data.ids[0], good=True))


@pytest.mark.parametrize("first", [0, 1])
def test_the_latest_decision_stands_in_whichever_order_drafts_are_restored(tab, store, first):
    for older, text in ((tab, "q=1"), (dx.TrajectoriesTab(store), "q=2")):
        for id in ("e0", "e2"):
            decide(older, "label", id=id, text=text)
    again = dx.TrajectoriesTab(store)
    decide(again, "label", id="e0", text="q=3")
    names = [offer.draft.name for offer in again.state.history.offers]
    for name in (names[first], names[1 - first]):
        send(again, "control", tab="", name="restore", value=name)
    assert again.cleaned.decisions.labels == {"e0": {"q": 3}, "e2": {"q": 2}}


def test_what_a_page_kept_completes_a_torn_draft_once(tab, store):
    commands = [{"do": "exclude", "id": id, "reason": "", "key": id} for id in ("e0", "e1", "e2")]
    send(tab, "decide", command=commands[0])
    draft = tab.state.history.draft
    draft.path.write_text(draft.path.read_text() + '\n{"do": "exclude", "i')
    again = dx.TrajectoriesTab(store)
    for _ in range(2):
        send(again, "leftovers", name=draft.name, commands=[*commands, {"do": "undo", "key": "u"}])
    click(again, "Restore")
    assert again.cleaned.ids == ("e2", "e3", "e4")
    send(again, "leftovers", name="../../elsewhere", commands=commands)
    assert "is not the name of a draft" in text_of(again)


def test_a_draft_is_not_laid_on_another_trajectory_of_the_same_name(tmp_path):
    tab = dx.TrajectoriesTab(write_store(tmp_path / "store", [5, 6]))
    for id in ("e0", "e1"):
        decide(tab, "exclude", id=id, reason="")
    tab.close()
    shutil.rmtree(tmp_path / "store")
    again = dx.TrajectoriesTab(write_store(tmp_path / "store", [5, 7]))
    click(again, "Restore")
    assert again.cleaned.ids == ("e1",) and "1 decision did not fit this dataset" in saving(again)["last"]


def test_a_draft_that_cannot_be_written_is_reported_and_catches_up(store, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(home := tmp_path / "home"))
    home.write_text("a file in the folder's place")
    tab = dx.TrajectoriesTab(store)
    decide(tab, "exclude", id="e0", reason="")
    assert "No draft can be kept" in text_of(tab) and len(tab.cleaned) == 4
    home.unlink()
    decide(tab, "exclude", id="e1", reason="")
    assert "No draft" not in text_of(tab) and "left 2 unsaved" in text_of(dx.TrajectoriesTab(store))


def test_saving_keeps_what_a_filter_hides_and_replaces_only_its_own_file(tab, store, tmp_path):
    dx.open_dataset(store).exclude(["e3"], reason="last week's work").save("other.json")
    earlier = (tmp_path / "other.json").read_text()
    decide(tab, "exclude", id="e0", reason="")
    tab.browser.shortest.value = 9
    for name, why in (
        ("other.json", "would be lost. Open it and decide there, or choose another name."),
        ("absent/mine.json", "There is no folder"),
    ):
        send(tab, "save", path=name)
        assert why in text_of(tab) and "Nothing was written" in text_of(tab)
    assert (tmp_path / "other.json").read_text() == earlier and saving(tab)["unsaved"] == 1
    send(tab, "save", path="mine")
    assert dx.open_dataset("mine.json").ids == ("e1", "e2", "e3", "e4") and saving(tab)["unsaved"] == 0
    assert saving(tab)["last"] == "Saved 4 trajectories (4 train, 0 validation, 0 test) to mine.json."
    decide(tab, "undo")
    assert saving(tab)["unsaved"] == 1
    send(tab, "save", path="mine.json")
    assert len(dx.open_dataset("mine.json")) == 5


def test_two_explorers_of_one_file_do_not_overwrite_each_other(store, tmp_path):
    dx.open_dataset(store).save(path := tmp_path / "clean.json")
    tabs = dx.TrajectoriesTab(path), dx.TrajectoriesTab(path)
    for tab, id in zip(tabs, ("e1", "e2"), strict=True):
        decide(tab, "exclude", id=id, reason="")
        send(tab, "save", path=saving(tab)["path"])
    assert "has changed since" in text_of(tabs[1]) and list(dx.open_dataset(path).decisions.dropped) == ["e1"]


def test_saved_decisions_can_be_taken_back_and_what_is_taken_back_is_not_unsaved(store, tmp_path):
    plain = dx.open_dataset(store).resplit(validation=["e1"])
    plain.exclude(["e1"], steps={"e2": [(1, 4)]}, reason="r").label("e4", q=1).save(
        path := tmp_path / "c.json"
    )
    explorer = dx.explore(path)
    assert listed(explorer) == list(plain.ids) and explorer.cleaned.ids == ("e0", "e2", "e3", "e4")
    for do in ("exclude", "include"):
        decide(explorer, do, id="e0", reason="")
    assert saving(explorer)["unsaved"] == 0
    explorer.open_tab("Rejections")
    click(explorer, "Take back")
    click(explorer, "Take back")
    decide(explorer, "unlabel", id="e4", name="q")
    assert saving(explorer)["unsaved"] == 3
    send(explorer, "save", path=str(path))
    assert decided(dx.open_dataset(path)) == decided(plain)


def test_new_trajectories_are_listed_and_stay_new_until_they_are_decided_on(tmp_path):
    dx.open_dataset(root := write_store(tmp_path / "store", [5, 6])).save(path := tmp_path / "clean.json")
    with dx.DynamicsShardWriter(root, dx.load_manifest(root)["metadata"], resume=True) as writer:
        old = dx.open_dataset(root)
        for id in ("n0", "n1", "n2"):
            groups = [
                {name.partition("/")[2]: old.read("e0", name) for name in old.fields if name.startswith(kind)}
                for kind in ("states", "transitions")
            ]
            writer.add_trajectory(id, *groups)
    with pytest.warns(UserWarning, match="gained 3"):
        tab = dx.TrajectoriesTab(path)
    tab.browser.kind.value = "new"
    assert listed(tab) == ["n0", "n1", "n2"] and tab.cleaned.ids == ("e0", "e1")
    decide(tab, "label", id="n1", text="verdict=good")
    send(tab, "save", path=str(path))
    with pytest.warns(UserWarning, match="gained 2"):
        saved = dx.open_dataset(path)
    assert (saved.ids, saved.new) == (("e0", "e1", "n1"), ("n0", "n2"))
    click(tab, "Take them all in")
    assert decided(tab.cleaned) == decided(saved.with_new()) and not tab.errors
    send(tab, "save", path=str(path))
    decide(tab, "undo")
    again = dx.TrajectoriesTab(path)
    click(again, "Restore")
    assert decided(again.cleaned) == decided(saved)


def test_an_explorer_of_one_split_says_what_a_saved_file_will_hold(store):
    explorer = dx.explore(dx.open_dataset(store).resplit(test=["e2"]).select(split="test"))
    assert "A saved file will hold only 1 trajectory (0 train, 0 validation, 1 test)" in text_of(explorer)
    assert "only about the 1 of 5 trajectories" in text_of(explorer.open_tab("Audit"))


def test_an_attached_field_that_was_excluded_is_not_saved(store, tmp_path):
    data = dx.open_dataset(store)
    data = data.with_fields({"score": lambda id: np.zeros(data.length_of(id))}).exclude(
        fields=["score", "gear"]
    )
    send(dx.explore(data), "save", path=str(tmp_path / "clean.json"))
    assert list(dx.open_dataset(tmp_path / "clean.json").decisions.dropped_fields) == ["transitions/gear"]


def test_trimming_counts_past_steps_that_are_already_excluded():
    explorer = dx.explore(dx.open_dataset(ARM).exclude(steps={"11": [(0, 10)]}))
    measured(explorer)
    decide(explorer, "trim", id="11", steps=displayed(explorer)["order"]["rows"][11]["moving"])
    assert explorer.cleaned.decisions.kept("11", 92) == [(43, 92)]
    explorer.close()


@pytest.mark.parametrize("control", ["condition", "sort", "kind"])
def test_relabelling_moves_nothing_in_the_list_until_it_is_updated(tab, control):
    for id in ("e0", "e2", "e3"):
        decide(tab, "label", id=id, text="q=bad")
    tab.browser.key.value = "q"
    getattr(tab.browser, control).value = {"condition": "bad", "sort": "q", "kind": "unreviewed"}[control]
    before = listed(tab)
    for text in ("q=good", "verdict=good"):
        decide(tab, "label", id="e0", text=text)
    assert listed(tab) == before and before[0] == "e0" and ("e0" in tab.selection) == (control == "sort")
    click(tab, "Update the list")
    assert listed(tab)[0] != "e0"
    for _ in range(5):
        decide(tab, "undo")
    assert tab.cleaned.decisions.labels == {} and len(tab.selection) == 5


def test_an_undo_after_a_refused_decision_undoes_no_other(tab):
    decide(tab, "exclude", id="e0", reason="")
    decide(tab, "exclude", id="e1", steps=[5, 99], reason="")
    assert "no stretch of it. Nothing was decided" in text_of(tab)
    decide(tab, "undo")
    assert list(tab.cleaned.decisions.dropped) == ["e0"]


def test_a_late_decision_goes_to_the_dataset_that_was_on_show(store):
    explorer = dx.explore({"a": store, "b": dx.open_dataset(store).select(["e0", "e2"])})
    explorer.part = "b"
    send(explorer, "decide", part="a", command={"do": "exclude", "id": "e0", "reason": ""})
    assert explorer.cleaned.ids == ("e0", "e2")
    explorer.part = "a"
    assert "e0" not in explorer.cleaned


@pytest.mark.parametrize("labels", ["good", {"verdict": ["good"]}, ["a="], ["a"] * 10])
def test_labels_for_the_keys_are_checked(store, labels):
    with pytest.raises(ValueError, match="keys 1 to 9|is written as"):
        dx.explore(store, labels=labels)
