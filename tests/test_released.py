"""What a release documented keeps working, and what it saved still loads. Nothing in ``released/`` is rewritten."""

import functools
import inspect
import itertools
import json
import re
import runpy
import shutil
from types import SimpleNamespace
from unittest.mock import ANY

import numpy as np
import pytest

import dynexplore as dx
from tests.support.contexts import episodes, seeded, source_of
from tests.support.data import REPOSITORY, assert_same, contents, everything, write_robomimic
from tests.support.manual import examples
from tests.support.page import click, decide
from tests.support.releases import LENGTHS, leaves, trajectory

FIRST, SECOND, THIRD = RELEASES = [
    REPOSITORY / "tests/released" / name for name in ("0.1.0", "0.2.0", "0.3.0")
]
# Calls that a release's manual did not describe, and that have changed since.
UNDOCUMENTED = {
    FIRST: ("TensorDataSource.frames", "TrajectorySource.frames", "Statistics"),
    SECOND: ("Loader", "Normalizer", "Statistics"),
}
# Names that are gone, each with an upgrade step in the changelog.
REMOVED = ("SampleCoverage", "WindowCoverage", "ContextCoverage")
# The names in signatures' defaults. What a Cache or a Theme holds is no part of a signature.
DEFAULTS = {"inf": float("inf"), "Cache": lambda *_, **__: ANY, "Theme": lambda **_: ANY}
STATES = {release: json.loads((release / "states.json").read_text()) for release in RELEASES}
MADE = {release: SimpleNamespace(**runpy.run_path(release / "make.py")) for release in (SECOND, THIRD)}
LOADERS = [
    pytest.param(release, name, id=f"{release.name}-{name}")
    for release in MADE
    for name in STATES[release]
    if name != "normalizer"
]


def code_of(text):
    return [code for code, _ in examples(text)]


def changed_pages():
    """The released pages, but for those whose examples still begin today's page, which test_docs runs."""
    for release in RELEASES:
        sections = re.findall(
            r"^## (\S+)\n(.*?)(?=^## |\Z)", (release / "examples.md").read_text(), re.S | re.M
        )
        for name, text in sections:
            today = REPOSITORY / name
            if not today.is_file() or code_of(today.read_text())[: len(code_of(text))] != code_of(text):
                marks = [pytest.mark.torch_files] if "MotionLibrary" in text else []
                yield pytest.param(text, id=f"{release.name}-{name}", marks=marks)


@pytest.mark.parametrize("page", list(changed_pages()))
def test_the_examples_of_a_released_page_run_unchanged(page, run_examples, tmp_path):
    assert len(run_examples(page, tmp_path)) == len(examples(page)) > 0


def parameters(function):
    return [p for p in inspect.signature(function).parameters.values() if p.name != "self"]


@pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)
def test_every_released_call_is_still_accepted_with_the_same_defaults(release):
    for name, written in json.loads((release / "signatures.json").read_text()).items():
        if name in UNDOCUMENTED.get(release, ()) or name.partition(".")[0] in REMOVED:
            continue
        found = functools.reduce(getattr, name.split("."), dx)
        if written is None:
            continue
        now = {parameter.name: parameter for parameter in parameters(found)}
        released = parameters(eval(f"lambda {written[1:-1]}: None", dict(DEFAULTS)))
        for place, old in enumerate(released):
            if old.kind in (old.VAR_KEYWORD, old.VAR_POSITIONAL):
                assert old.kind in [parameter.kind for parameter in now.values()], name
                continue
            assert old.name in now, name
            assert old.kind == old.KEYWORD_ONLY or list(now)[place] == old.name, name
            if old.default is not old.empty:
                assert now[old.name].default is not old.empty and old.default == now[old.name].default, name
        added = [now[key] for key in now.keys() - {old.name for old in released}]
        assert all(new.default is not new.empty or new.kind == new.VAR_KEYWORD for new in added), name


@pytest.fixture
def datasets(tmp_path):
    return {
        "store": dx.open_dataset(REPOSITORY / "tests/released/format-1"),
        "robomimic": dx.open_dataset(write_robomimic(tmp_path / "demo.hdf5", [9, 4, 7, 12, 5, 8])).resplit(),
    }


@pytest.mark.parametrize("name", ["store", "robomimic"])
def test_a_saved_loader_goes_on_with_the_batches_that_the_release_gave(datasets, name):
    saved = STATES[FIRST][f"loader on {name}"]
    loader = dx.DynamicsWindowDataset(datasets[name], "train", 2, include_prefix=True).loader(3, seed=7)
    loader.load_state_dict(saved["state"])
    batches = itertools.chain(loader, loader)
    assert [[b["trajectory_id"], b["start"].tolist(), b["length"].tolist()] for b in batches] == saved["rest"]


@pytest.mark.parametrize("name", ["store", "robomimic", "tensors"])
def test_a_saved_quota_has_exactly_the_credit_that_was_left(datasets, name):
    saved = STATES[FIRST][f"quota on {name}"]
    if name == "store":
        source = dx.TrajectorySource(datasets[name], obs="q", actions="action", split=None, step_dt=0.1)
    elif name == "robomimic":
        source = dx.TrajectorySource(datasets[name], obs="obs.joint_pos", actions="actions", step_dt=0.1)
    else:
        source = source_of(episodes([[1, 1, 0], [0, 0, 0], [1, 1, 1]], continuity_id=[[0, 1, 1]] * 3))
    source.load_state_dict(saved["state"])
    assert [row["remaining"] for row in source.get_sampling_budget_snapshot()["rows"]] == saved["remaining"]
    source.sample_context(sum(saved["remaining"]), dx.SequenceSpecCfg(2, 2), generator=seeded())
    with pytest.raises(dx.DataBudgetExhaustedError):
        source.sample_context(1, dx.SequenceSpecCfg(2, 2))


def assert_leaves(batch, saved):
    """A later release may add keys. Machines differ in the last digits of what is normalised."""
    found = leaves(batch)
    for path, (kind, values) in saved.items():
        assert found[path][0] == kind, path
        if "float" in kind:
            np.testing.assert_allclose(found[path][1], np.array(values), 1e-6, 1e-6, err_msg=path)
            assert np.shape(found[path][1]) == np.shape(values), path
        else:
            assert found[path][1] == values, path


@pytest.mark.parametrize(("release", "name"), LOADERS)
def test_a_loader_saved_in_mid_epoch_goes_on_with_the_values_that_the_release_gave(release, name, tmp_path):
    loader, saved = MADE[release].loaders(tmp_path)[name], STATES[release][name]
    loader.load_state_dict(saved["state"])
    for batch, expected in zip(itertools.chain(loader, loader), saved["rest"], strict=True):
        if release == SECOND and "/task_index" in expected:
            # That release ignored the label of e3, whose text now has a number of its own.
            kind, numbers = expected["/task_index"]
            expected = expected | {"/task_index": (kind, np.where(np.equal(numbers, 3), 5, numbers).tolist())}
        assert_leaves(batch, expected)


@pytest.mark.parametrize("release", MADE, ids=lambda release: release.name)
def test_a_saved_normalizer_gives_the_values_that_the_release_gave(release):
    normalizer = dx.Normalizer.from_state_dict(STATES[release]["normalizer"])
    loader, saved = MADE[release].samples(normalizer=normalizer).loader(4, seed=7), STATES[release]["samples"]
    loader.load_state_dict(saved["state"])
    assert_leaves(batch := next(iter(loader)), saved["rest"][0])
    if release == SECOND:
        assert normalizer.invert("reward", np.array([-1.0, 1.0])).tolist() == [0, 303 / 8]
    else:
        stored = dx.Samples(release / "decisions.json", {"action": range(3)}).get_batch(batch["sample"])
        np.testing.assert_allclose(normalizer.invert("action", batch["action"]), stored["action"], atol=1e-3)


@pytest.mark.parametrize("release", MADE, ids=lambda release: release.name)
def test_a_store_with_a_commit_in_its_journal_opens_whole_and_resumes(release, tmp_path):
    root = shutil.copytree(release / "store", tmp_path / "store")
    assert dx.dataset_fingerprint(dx.load_manifest(root, verify=True)) == (
        "154d4c1939218f9046ee89c2182816644c8ff5d4eb632b280d7c23f5daca521c"
    )
    expected = {}
    for id in LENGTHS:
        states, transitions = trajectory(id)
        expected[id] = {"states/q": states["q"]} | {
            f"transitions/{n}": rows for n, rows in transitions.items()
        }
    assert_same(everything(dx.open_dataset(root)), expected)
    assert contents(root) == contents(release / "store")

    with dx.DynamicsShardWriter(root, dx.load_manifest(root)["metadata"], resume=True) as writer:
        writer.add_trajectory("again", *trajectory("e4"))
    assert_same(everything(dx.open_dataset(root)), expected | {"again": expected["e4"]})


def test_released_checksums_confine_damage_to_its_array(tmp_path):
    shard = shutil.copytree(SECOND / "store", tmp_path / "store") / "shard-000002.h5"
    rows = trajectory("e3")[0]["q"]
    shard.write_bytes(shard.read_bytes().replace(rows.tobytes(), (rows + 1).tobytes()))
    data = dx.open_dataset(shard.parent)
    with pytest.raises(dx.DatasetError, match="'e3', states/q: .* checksum mismatch"):
        data.read("e3", "q")
    assert_same(data.read("e4", "q"), trajectory("e4")[0]["q"])


def test_decisions_of_version_1_open_whole():
    data = dx.open_dataset(SECOND / "decisions.json")
    assert dict(zip(data.ids, data.splits, strict=True)) == {
        "e0": "train",
        "e2": "train",
        "e3": "train",
        "e4": "validation",
    }
    assert data.decisions.dropped == {"e1": "slipped"}
    assert data.decisions.cuts == {"e0": ((2, 3, "slipped"),), "e2": ((0, 1, "idle"),)}
    assert data.metadata_of("e3") == {"grade": 2, "task": "stack"}


def test_decisions_on_a_replay_buffer_keep_the_episodes_that_the_release_cut():
    data = dx.open_dataset(SECOND / "replay/decisions.json")
    assert (data.ids, data.lengths.tolist(), data.decisions.dropped) == (("0",), [8], {"1": "slipped"})
    assert dx.open_dataset(SECOND / "replay/buffer.npz").lengths.tolist() == [4, 4, 4]


def test_decisions_of_version_2_open_whole():
    data = dx.open_dataset(THIRD / "decisions.json")
    assert (data.ids, data.splits) == (("e0", "e2", "e3", "e4"), ("train", "train", "train", "validation"))
    assert data.decisions.dropped == {"e1": "slipped"} and not data.has_field("gear")
    assert {id: [cut[:2] for cut in cuts] for id, cuts in data.decisions.cuts.items()} == {
        "e0": [(2, 3)],
        "e2": [(4, 5)],
    }
    assert data.metadata_of("e3") == {"grade": 2, "task": "stack"}
    assert data.spans("e2") == ((1, 3, "task", "reach"),)
    assert_same(data.read("e2", "action")[:4], trajectory("e2")[1]["action"][1:])
    np.testing.assert_array_equal(data.read("e3", "loss"), [np.nan, np.nan, 1.5, np.nan])


def test_decisions_on_a_bag_open_it_with_the_topics_and_the_rate_that_were_chosen():
    data = dx.open_dataset(THIRD / "bag.json")
    assert data.dt == 0.1 and data.fields["transitions/action"].names == ("lift",)
    np.testing.assert_allclose(data.column("action"), -np.arange(10) / 10, atol=1e-6)


def test_a_draft_is_restored(cache_folder):
    """A first decision shows where this dataset's drafts go, and the released one takes that draft's place."""
    decide(first := dx.TrajectoriesTab(THIRD / "store"), "exclude", id="e0", reason="")
    first.close()
    [draft] = cache_folder.with_suffix(".data").rglob("*.jsonl")
    shutil.copy(THIRD / "draft.jsonl", draft)
    click(tab := dx.TrajectoriesTab(THIRD / "store"), "Restore")
    expected = dx.open_dataset(THIRD / "store").exclude(["e1"], reason="slipped").trim({"e0": (1, 5)}, "idle")
    expected = expected.label("e2", steps=(1, 3), task="reach").shift({"action": 1}, ["e3"])
    expected = expected.resplit(3, validation=0.4)
    assert (tab.cleaned.ids, tab.cleaned.splits) == (expected.ids, expected.splits)
    assert tab.cleaned.decisions == expected.decisions
    tab.close()
