"""Pinning a release: writing down what its manual promises, and some of what it stores, in ``tests/released``."""

import inspect
import itertools
import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
import torch

import dynexplore as dx
from tests.support.data import REPOSITORY, counting
from tests.support.manual import examples

LENGTHS = {"e0": 6, "e1": 3, "e2": 5, "e3": 4, "e4": 3}


def pin(release, normalizer, loaders):
    """Write the examples, signatures and saved states into a release's folder."""
    write_examples(release)
    write_signatures(release)
    write_states(release, normalizer, loaders)


def trajectory(id):
    """Values that count, and pictures that are of one colour each, so that any resizing gives the same bytes."""
    states, transitions = counting(int(id[1:]), LENGTHS[id])
    colours = (transitions["gear"][:, None] + np.arange(3)).astype(np.uint8)
    camera = np.tile(colours[:, None, None], (1, 4, 4, 1))
    return states, transitions | {"reward": transitions["gear"] / 8, "camera": camera}


def leaves(batch, path=""):
    """``{path: [type, values]}`` for each tensor or list in a batch."""
    if hasattr(batch, "keys"):
        return {at: leaf for key, part in batch.items() for at, leaf in leaves(part, f"{path}/{key}").items()}
    return {path: [str(batch.dtype), batch.tolist()] if torch.is_tensor(batch) else ["list", batch]}


def write_store(release):
    """Copied while its writer is open, so that the last commit is only in the journal."""
    metadata = {"dt": 0.1, "channel_names": {"q": ["x", "y"]}}
    with tempfile.TemporaryDirectory() as folder:
        for ids, resume in [(["e0", "e1", "e2"], False), (["e3", "e4"], True)]:
            with dx.DynamicsShardWriter(folder, metadata, 2, resume=resume) as writer:
                for id in ids:
                    writer.add_trajectory(id, *trajectory(id), split="train", metadata={"task": f"do {id}"})
                if resume:
                    writer.commit()
                    shutil.copytree(folder, release / "store", ignore=shutil.ignore_patterns(".*"))


def write_examples(release):
    text = (
        f"# The examples in the manual of {release.name}\n\nEach section is one page's examples, in order. "
    )
    text += "They must keep running as they are.\n"
    for path in (REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").rglob("*.md"))):
        if blocks := [f"\n```python\n{code}```\n" for code, _ in examples(path.read_text())]:
            text += f"\n## {path.relative_to(REPOSITORY)}\n{''.join(blocks)}"
    (release / "examples.md").write_text(text)


def signature(thing):
    """Without annotations and ``self``. None for what is not called, or has no signature in Python."""
    try:
        found = inspect.signature(thing).parameters.values()
    except (TypeError, ValueError):
        return None
    return str(inspect.Signature([p.replace(annotation=p.empty) for p in found if p.name != "self"]))


def write_signatures(release):
    """Of the names and members in the reference."""
    from docs.reference_hook import listed_names, resolved

    signatures = {}
    for page in (REPOSITORY / "docs/reference").glob("*.md"):
        for name, members in listed_names(page.read_text()).items():
            owner = resolved(name)
            signatures[name] = signature(owner)
            signatures |= {f"{name}.{member}": signature(getattr(owner, member)) for member in members}
    (release / "signatures.json").write_text(json.dumps(signatures, indent=1, sort_keys=True) + "\n")


def write_states(release, normalizer, loaders):
    """Each loader is saved one batch into its second epoch. The rest of that and the whole third one follow."""
    states = {"normalizer": normalizer.state_dict()}
    with tempfile.TemporaryDirectory() as folder:
        for name, loader in loaders(Path(folder)).items():
            list(loader)
            epoch = iter(loader)
            next(epoch)
            state = loader.state_dict()
            assert (state["epoch"], state["batch"]) == (1, 1)
            states[name] = {"state": state, "rest": list(map(leaves, itertools.chain(epoch, loader)))}
    lines = [f" {json.dumps(name)}: {json.dumps(saved)}" for name, saved in states.items()]
    (release / "states.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
