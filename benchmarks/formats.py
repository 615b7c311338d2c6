"""A 5 GB robomimic file with two cameras: its first picture, and converting it."""

from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np

import dynexplore as dx
from benchmarks.measure import in_fresh_process, megabytes, within

DEMOS, STEPS, SIDE = 42, 400, 224


def run(folder: Path) -> Iterator[str]:
    frames = np.random.default_rng(0).integers(256, size=(STEPS, SIDE, SIDE, 3), dtype=np.uint8)
    path, store = folder / "demo.hdf5", folder / "store"
    with h5py.File(path, "w") as file:
        for number in range(DEMOS):
            demo = file.create_group(f"data/demo_{number}")
            demo["actions"], demo["states"] = frames[:, 0, :7, 0] / 255, frames[:, 1, :32, 0] / 255
            demo["obs/agentview_image"], demo["obs/wrist_image"] = frames, frames + np.uint8(number)
    assert path.stat().st_size > 5e9
    job = f"explorer = explore({str(path)!r}); assert explorer.tab.cameras.images[1].value and not explorer.errors"
    looked = in_fresh_process("from dynexplore import explore, TrajectoriesTab", job)
    yield within("5 GB with cameras, first picture", looked["seconds"], 2)
    yield within("5 GB with cameras, peak memory to the first picture", looked["peak"], 300e6, megabytes)
    converted = in_fresh_process(
        "from dynexplore import convert", f"convert({str(path)!r}, {str(store)!r}, progress=False)"
    )
    assert np.array_equal(dx.open_dataset(store).read("demo_41", "obs.wrist_image"), frames + np.uint8(41))
    yield within("5 GB with cameras, peak memory of `convert`", converted["peak"], 500e6, megabytes)
