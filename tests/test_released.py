"""What a release documented keeps working, and what it saved still loads. Nothing in ``released/`` is rewritten."""

import functools
import inspect
import itertools
import json
import re

import pytest

import dynexplore as dx
from tests.support.contexts import episodes, seeded, source_of
from tests.support.data import REPOSITORY, marked, write_robomimic
from tests.support.manual import examples, run_examples

RELEASE = REPOSITORY / "tests/released/0.1.0"
PAGES = dict(re.findall(r"^## (\w+)\n(.*?)(?=^## |\Z)", (RELEASE / "examples.md").read_text(), re.S | re.M))
SIGNATURES = json.loads((RELEASE / "signatures.json").read_text())
# Calls that the release's manual did not describe, and that have changed since.
UNDOCUMENTED = ("WindowCoverage", "TensorDataSource.frames", "TrajectorySource.frames")
STATES = json.loads((RELEASE / "states.json").read_text())


@pytest.mark.parametrize("page", marked(PAGES, torch_files=["distributed"]))
def test_the_examples_of_a_released_page_run_unchanged(page, tmp_path):
    assert len(run_examples(PAGES[page], tmp_path)) == len(examples(PAGES[page])) > 0


def parameters(function):
    return [p for p in inspect.signature(function).parameters.values() if p.name != "self"]


def test_every_released_call_is_still_accepted_with_the_same_defaults():
    for name, written in SIGNATURES.items():
        if name in UNDOCUMENTED:
            continue
        found = functools.reduce(getattr, name.split("."), dx)
        if written is None:
            continue
        now = {parameter.name: parameter for parameter in parameters(found)}
        released = parameters(eval(f"lambda {written[1:-1]}: None", {"inf": float("inf")}))
        for place, old in enumerate(released):
            if old.kind in (old.VAR_KEYWORD, old.VAR_POSITIONAL):
                assert old.kind in [parameter.kind for parameter in now.values()], name
                continue
            assert old.name in now, name
            assert old.kind == old.KEYWORD_ONLY or list(now)[place] == old.name, name
            assert old.default in (old.empty, now[old.name].default), name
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
    saved = STATES[f"loader on {name}"]
    loader = dx.DynamicsWindowDataset(datasets[name], "train", 2, include_prefix=True).loader(3, seed=7)
    loader.load_state_dict(saved["state"])
    batches = itertools.chain(loader, loader)
    assert [[b["trajectory_id"], b["start"].tolist(), b["length"].tolist()] for b in batches] == saved["rest"]


@pytest.mark.parametrize("name", ["store", "robomimic", "tensors"])
def test_a_saved_quota_has_exactly_the_credit_that_was_left(datasets, name):
    saved = STATES[f"quota on {name}"]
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
