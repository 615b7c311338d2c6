"""Release 0.3.0 wrote the files beside this one with ``python tests/released/0.3.0/make.py``. Do not run it again.

The tests call ``samples`` and ``loaders`` to make the objects that take up the saved states.
"""

import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import dynexplore as dx
from tests.support import bags
from tests.support.data import write_robomimic
from tests.support.page import decide
from tests.support.releases import pin, write_store

HERE = Path(__file__).parent


def samples(**options):
    takes = {
        "q": dx.Take("q", [-1, 0], normalize="mean_std"),
        "move": dx.Take(
            "q", [1, 2], ops=[dx.ops.Relative("q", keep="y")], normalize="min_max", per_slot=True
        ),
        "action": dx.Take(
            "action", range(3), ops=[dx.ops.Affine(2, 1), dx.ops.Clip(0, 700)], normalize="quantile"
        ),
        "image": dx.Take("camera", 0, size=(2, 4), fit="pad"),
    }
    return dx.Samples(HERE / "decisions.json", takes, **options)


def loaders(folder):
    """New loaders by name. One of their datasets is written into ``folder``."""
    cleaned = dx.open_dataset(HERE / "decisions.json")
    demos = dx.open_dataset(write_robomimic(folder / "demo.hdf5", [4, 2, 5]))
    parts = {
        "store": dx.Samples(cleaned, {"x": dx.Take("q", [0, 1], normalize="min_max"), "reward": 0}),
        "demos": dx.Samples(demos, {"x": dx.Take("actions", range(3), normalize="min_max")}, split=None),
    }
    history = {"q": dx.Take("q", [-1, 0])}
    datasets = {
        "samples": samples(),
        "samples of a bag": dx.Samples(HERE / "bag.json", {"state": 0, "action": range(2)}, split=None),
        "transitions": dx.presets.transitions(HERE / "store", obs=history, action="action", n_step=2),
        "mixture": dx.mix(parts, {"store": 1, "demos": 2}),
        "windows": dx.DynamicsWindowDataset(
            cleaned.exclude(fields=["camera"]), "train", 2, include_prefix=True
        ),
    }
    made = {name: dataset.loader(4, seed=7) for name, dataset in datasets.items()}
    made["samples by weight"] = samples().loader(4, seed=7, weights=np.arange(len(samples())), balance="task")
    made["samples in blocks"] = samples(cache=None).loader(2, seed=7, shuffle="blocks")
    source = dx.TrajectorySource(cleaned, obs="q", actions="action")
    source.configure_sampling_budget(10, 10)
    generator = torch.Generator().manual_seed(7)
    stream = dx.SequenceDataset(
        source, dx.SequenceSpecCfg(2, 2), batch_size=2, generator=generator, max_batches=3
    )
    return made | {"contexts under a quota": stream.loader()}


def write_decisions():
    data = dx.open_dataset(HERE / "store").resplit(validation=["e4"])
    data = data.exclude(["e1"], steps={"e0": [(2, 3)]}, fields=["gear"], reason="slipped")
    data = data.label("e3", grade=2, task="stack").label("e2", steps=(1, 3), task="reach")
    loss = pd.Series([0.5, 1.5], pd.MultiIndex.from_tuples([("e0", 1), ("e3", 2)]))
    data.shift({"action": -1}, ["e2"]).with_scores(loss=loss).save(HERE / "decisions.json")


def write_bag():
    """Its decisions hold the topics and the rate that it was opened with."""
    bag = bags.write_mcap(HERE / "bag", bags.teleoperation(seconds=1))
    topics = {"state": "/follower.position", "action": "/leader.position[lift]"}
    dx.open_dataset(bag, dt=0.1, topics=topics).save(HERE / "bag.json")


def write_draft():
    """What an explorer of the store leaves behind if nobody saves."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_DATA_HOME"] = folder
        tab = dx.TrajectoriesTab(HERE / "store")
        decide(tab, "exclude", id="e1", reason="slipped")
        decide(tab, "trim", id="e0", steps=[1, 5])
        decide(tab, "label", id="e2", text="task=reach", steps=[1, 3])
        decide(tab, "shift", id="e3", field="transitions/action", by=1)
        decide(tab, "label", id="e4", text="grade=1")
        decide(tab, "undo")
        decide(tab, "resplit", options={"seed": 3, "validation": 0.4})
        [draft] = Path(folder).rglob("*.jsonl")
        shutil.copy(draft, HERE / "draft.jsonl")
        tab.close()


if __name__ == "__main__":
    write_store(HERE)
    write_decisions()
    write_bag()
    write_draft()
    pin(HERE, samples().normalizer, loaders)
