"""Writes ``collecting/`` with release 0.2.0: decisions on folders whose IDs depended on their number of files."""

import json
from pathlib import Path

import h5py
import numpy as np

import dynexplore as dx

root = Path(__file__).with_name("collecting")
for name in ("hdf5", "one-buffer", "two-buffers", "sticky"):
    (root / name).mkdir(parents=True)
with h5py.File(root / "hdf5/monday.hdf5", "w") as file:
    for number in range(24):
        file[f"data/demo_{number}/actions"] = np.full((4, 1), number, "f4")
        file[f"data/demo_{number}"].attrs["scene"] = number % 4
for number, path in enumerate(["one-buffer/a", "two-buffers/a", "two-buffers/b"]):
    np.savez(root / path, action=np.arange(12, dtype="f4")[:, None] + number, done=np.arange(12) % 4 == 3)
np.savez(root / "sticky/a", action=np.arange(12, dtype="f4")[:, None], done=np.arange(12) % 4 >= 2)

demos = dx.open_dataset(root / "hdf5")
sets = {
    "one-file": demos.resplit(2, validation=0.2)
    .exclude(["demo_3"], reason="slipped")
    .trim({"demo_1": (2, None)}, "idle"),
    "grouped": demos.resplit(validation=0.4, group_by="scene").exclude(["demo_3"]),
    "one-buffer": dx.open_dataset(root / "one-buffer").resplit(test=["2"]).exclude(["0"], reason="slipped"),
    "sticky": dx.open_dataset(root / "sticky").exclude(["1"], reason="slipped"),
    "two-buffers": dx.open_dataset(root / "two-buffers").exclude(["a"], reason="slipped"),
}
for name, data in sets.items():
    data.save(root / f"{name}.json")
(root / "seen.json").write_text(json.dumps({name: [data.ids, data.splits] for name, data in sets.items()}))
