"""Release 0.2.0 wrote the files beside this one with ``python tests/released/0.2.0/make.py``. Do not run it again.

The tests call ``samples`` and ``loaders`` to make the objects that take up the saved states.
"""

import inspect
import itertools
import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
import torch

import dynexplore as dx
from tests.support.data import ARM, REPOSITORY, counting, write_robomimic
from tests.support.manual import examples

HERE = Path(__file__).parent
LENGTHS = {"e0": 6, "e1": 3, "e2": 5, "e3": 4, "e4": 3}


def trajectory(id):
    """Values that count, and pictures that are of one colour each, so that any resizing gives the same bytes."""
    states, transitions = counting(int(id[1:]), LENGTHS[id])
    colours = (transitions["gear"][:, None] + np.arange(3)).astype(np.uint8)
    camera = np.tile(colours[:, None, None], (1, 4, 4, 1))
    return states, transitions | {"reward": transitions["gear"] / 8, "camera": camera}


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


def leaves(batch, path=""):
    """``{path: [type, values]}`` for each tensor or list in a batch."""
    if hasattr(batch, "keys"):
        return {at: leaf for key, part in batch.items() for at, leaf in leaves(part, f"{path}/{key}").items()}
    return {path: [str(batch.dtype), batch.tolist()] if torch.is_tensor(batch) else ["list", batch]}


def write_store():
    """Copied while its writer is open, so that the last commit is only in the journal."""
    metadata = {"dt": 0.1, "channel_names": {"q": ["x", "y"]}}
    with tempfile.TemporaryDirectory() as folder:
        for ids, resume in [(["e0", "e1", "e2"], False), (["e3", "e4"], True)]:
            with dx.DynamicsShardWriter(folder, metadata, 2, resume=resume) as writer:
                for id in ids:
                    writer.add_trajectory(id, *trajectory(id), split="train", metadata={"task": f"do {id}"})
                if resume:
                    writer.commit()
                    shutil.copytree(folder, HERE / "store", ignore=shutil.ignore_patterns(".*"))


def write_decisions():
    data = dx.open_dataset(HERE / "store").resplit(validation=["e4"], test=[])
    data = data.exclude(["e1"], steps={"e0": [(2, 3)]}, reason="slipped").trim(
        {"e2": (1, None)}, reason="idle"
    )
    data.label("e3", grade=2, task="stack").save(HERE / "decisions.json")


def write_examples():
    text = "# The examples in the manual of 0.2.0\n\nEach section is one page's examples, in order. "
    text += "They must keep running as they are.\n"
    for path in (REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").rglob("*.md"))):
        if blocks := [f"\n```python\n{code}```\n" for code, _ in examples(path.read_text())]:
            text += f"\n## {path.relative_to(REPOSITORY)}\n{''.join(blocks)}"
    (HERE / "examples.md").write_text(text)


def signature(thing):
    """Without annotations and ``self``. None for what is not called, or has no signature in Python."""
    try:
        found = inspect.signature(thing).parameters.values()
    except (TypeError, ValueError):
        return None
    return str(inspect.Signature([p.replace(annotation=p.empty) for p in found if p.name != "self"]))


def write_signatures():
    """Of the names and members in the reference."""
    from docs.reference_hook import listed_names, resolved

    signatures = {}
    for page in (REPOSITORY / "docs/reference").glob("*.md"):
        for name, members in listed_names(page.read_text()).items():
            owner = resolved(name)
            signatures[name] = signature(owner)
            signatures |= {f"{name}.{member}": signature(getattr(owner, member)) for member in members}
    (HERE / "signatures.json").write_text(json.dumps(signatures, indent=1, sort_keys=True) + "\n")


def write_states():
    """Each loader is saved one batch into its second epoch. The rest of that and the whole third one follow."""
    states = {"normalizer": samples().normalizer.state_dict()}
    with tempfile.TemporaryDirectory() as folder:
        for name, loader in loaders(Path(folder)).items():
            list(loader)
            epoch = iter(loader)
            next(epoch)
            state = loader.state_dict()
            assert (state["epoch"], state["batch"]) == (1, 1)
            states[name] = {"state": state, "rest": list(map(leaves, itertools.chain(epoch, loader)))}
    lines = [f" {json.dumps(name)}: {json.dumps(saved)}" for name, saved in states.items()]
    (HERE / "states.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    for write in (write_store, write_decisions, write_examples, write_signatures, write_states):
        write()
