"""Release 0.2.0 wrote the files beside this one with ``python tests/released/0.2.0/make.py``. Do not run it again.

The tests call ``samples`` and ``loaders`` to make the objects that take up the saved states.
"""

from pathlib import Path

import torch

import dynexplore as dx
from tests.support.data import ARM, write_robomimic
from tests.support.releases import pin, write_store

HERE = Path(__file__).parent


def samples(**options):
    takes = {
        "q": dx.Take("q", [-1, 0], normalize="mean_std"),
        "action": dx.Take("action", range(3), normalize="quantile"),
        "gear": dx.Take("gear", [0, 2], pad=-1),
        "reward": dx.Take("reward", 0, normalize="min_max"),
        "image": dx.Take("camera", 0, size=(2, 2)),
    }
    return dx.Samples(HERE / "decisions.json", takes, **options)


def loaders(folder):
    """New loaders by name. One of their datasets is written into ``folder``."""
    store, cleaned = dx.open_dataset(HERE / "store"), dx.open_dataset(HERE / "decisions.json")
    demos = dx.open_dataset(write_robomimic(folder / "demo.hdf5", [4, 2, 5]))
    arm = dx.open_dataset(ARM).select(["3"]).trim({"3": (30, 42)}, reason="idle")
    parts = {
        "store": dx.Samples(cleaned, {"x": dx.Take("q", [0, 1], normalize="min_max")}),
        "demos": dx.Samples(demos, {"x": dx.Take("actions", [0, 1], normalize="min_max")}, split=None),
    }
    times = {"action": [0, arm.dt]}
    datasets = {
        "samples": samples(),
        "samples of LeRobot": dx.Samples(arm, {"observation.state": 0, "action": range(2)}, split=None),
        "preset lerobot": dx.presets.lerobot(arm.exclude(fields=cameras_of(arm)), times, split=None),
        "preset robomimic": dx.presets.robomimic(demos, ["joint_pos"], ["actions"], seq_length=2, split=None),
        "preset transitions": dx.presets.transitions(store, obs="q", action="action", n_step=2),
        "mixture": dx.mix(parts, {"store": 1, "demos": 2}),
        "windows": dx.DynamicsWindowDataset(
            cleaned.exclude(fields=["camera"]), "train", 2, include_prefix=True
        ),
    }
    made = {name: dataset.loader(4, seed=7) for name, dataset in datasets.items()}
    made["samples in order"] = samples().loader(4, shuffle=False, drop_last=True)
    for name in ("contexts", "contexts under a quota"):
        source = dx.TrajectorySource(cleaned, obs="q", actions="action")
        if name.endswith("quota"):
            source.configure_sampling_budget(10, 10)
        generator = torch.Generator().manual_seed(7)
        spec = dx.SequenceSpecCfg(2, 2)
        made[name] = dx.SequenceDataset(
            source, spec, batch_size=2, generator=generator, max_batches=3
        ).loader()
    return made


def cameras_of(data):
    return [name for name, field in data.fields.items() if field.is_image]


def write_decisions():
    data = dx.open_dataset(HERE / "store").resplit(validation=["e4"], test=[])
    data = data.exclude(["e1"], steps={"e0": [(2, 3)]}, reason="slipped").trim(
        {"e2": (1, None)}, reason="idle"
    )
    data.label("e3", grade=2, task="stack").save(HERE / "decisions.json")


if __name__ == "__main__":
    write_store(HERE)
    write_decisions()
    pin(HERE, samples().normalizer, loaders)
