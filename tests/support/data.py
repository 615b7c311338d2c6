"""Datasets whose values count (100 * episode + step), so that a wrong index shows in the value."""

import hashlib
import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch

import dynexplore as dx

REPOSITORY = Path(__file__).parents[2]
HOPPER = REPOSITORY / "data_samples" / "hopper"
FAULTY = REPOSITORY / "data_samples/faulty"
ARM = REPOSITORY / "data_samples/arm"


def repeats(quick, full):
    """How often to try a fault: a few times, or with ``make faults`` many."""
    return full if os.environ.get("DYNEXPLORE_FULL") else quick


def marked(names, *, torch_files):
    """The names as a test's parameters, with a mark on those that read ``.pt`` files."""
    return [
        pytest.param(name, marks=[pytest.mark.torch_files] if name in torch_files else []) for name in names
    ]


def counting(episode, length):
    """The states and transitions of one trajectory."""
    rows = 100 * episode + np.arange(length + 1)
    states = {"q": np.stack([rows, -rows], axis=1).astype(np.float32)}
    return states, {"action": rows[:-1, None] + 0.5, "gear": rows[:-1].astype(np.int16)}


def write_store(root, lengths, *, per_shard=2, first=0, split="train", metadata=None, **options):
    with dx.DynamicsShardWriter(root, metadata or {}, per_shard, **options) as writer:
        for episode, length in enumerate(lengths, first):
            info = {"episode": episode, "operator": "ab"[episode % 2]}
            writer.add_trajectory(f"e{episode}", *counting(episode, length), split=split, metadata=info)
    return root


def write_robomimic(path, lengths, **attributes):
    with h5py.File(path, "w") as file:
        file.create_group("data").attrs.update(attributes)
        for episode, length in enumerate(lengths):
            states, transitions = counting(episode, length)
            demo = file.create_group(f"data/demo_{episode}")
            demo["actions"], demo["obs/joint_pos"] = transitions["action"], states["q"][:-1]
            demo.attrs["num_samples"] = length
    return path


def damage_array(path, name):
    """Leave an HDF5 array listed as it was, but with bytes that cannot be decompressed."""
    with h5py.File(path, "r+") as file:
        rows = file.pop(name)[()]
        array = file.create_dataset(name, rows.shape, rows.dtype, chunks=rows.shape, compression="gzip")
        array.id.write_direct_chunk((0,) * rows.ndim, b"not deflate")


def edit_manifest(root, change):
    """As if another program had written the store, so that no seal shows the edit."""
    (root / "manifest.journal").unlink(missing_ok=True)
    manifest = json.loads((root / "manifest.json").read_text())
    change(manifest)
    (root / "manifest.json").write_text(json.dumps(manifest))


def slow_windows(trajectories, history, prefix):
    """Every window of ``{id: (states, transitions)}``, by the most obvious loop."""
    for id, (states, transitions) in trajectories.items():
        steps = len(next(iter(transitions.values())))
        for last in range(0 if prefix else history - 1, steps):
            first = max(0, last + 1 - history)

            def padded(rows, slots):
                return np.stack([rows[min(slot, len(rows) - 1)] for slot in range(slots)])

            yield {
                "trajectory_id": id,
                "start": first,
                "length": last + 1 - first,
                "valid_mask": np.array([first + slot <= last for slot in range(history)]),
                "states": {name: padded(a[first : last + 2], history + 1) for name, a in states.items()},
                "transitions": {
                    name: padded(a[first : last + 1], history) for name, a in transitions.items()
                },
            }


def assert_same(found, expected, device=None):
    """Equal in structure, shapes, dtypes and values. Each tensor found is on ``device``, or else where the other is."""
    if hasattr(expected, "keys"):
        assert set(found.keys()) == set(expected.keys())
        for key, value in expected.items():
            assert_same(found[key], value, device)
    elif isinstance(expected, np.ndarray | torch.Tensor):
        if torch.is_tensor(found):
            assert found.device.type == (
                device or (expected.device.type if torch.is_tensor(expected) else "cpu")
            )
        found, expected = (a.cpu().numpy() if torch.is_tensor(a) else a for a in (found, expected))
        np.testing.assert_array_equal(found, expected.astype(expected.dtype.newbyteorder("=")), strict=True)
    elif isinstance(expected, list | tuple):
        assert type(found) is type(expected)
        for own, value in zip(found, expected, strict=True):
            assert_same(own, value, device)
    else:
        assert found == expected


def contents(path):
    """The checksum of every file at or under ``path``."""
    found = [path] if path.is_file() else sorted(p for p in path.rglob("*") if p.is_file())
    return {str(p.relative_to(path)): hashlib.sha256(p.read_bytes()).hexdigest() for p in found}


def python(source, *arguments, **options):
    """Start a real process that can import these helpers."""
    command = [sys.executable, "-c", textwrap.dedent(source), *map(str, arguments)]
    return subprocess.Popen(command, cwd=REPOSITORY, stdout=subprocess.PIPE, text=True, **options)


def run_python(source, *arguments):
    with python(source, *arguments) as process:
        output = process.stdout.read()
    assert process.returncode == 0, output
    return output.strip()


def problems(data):
    return {problem.place: problem.reason for problem in data.problems}


def everything(data):
    return {id: {name: data.read(id, name) for name in data.fields} for id in data.ids}


class Payload:
    """Creates ``path`` if it is ever unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)
