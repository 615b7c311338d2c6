"""A file of 5 GB.

It is a robomimic file of 42 demos, each with 400 steps of two 224 × 224 cameras.
"""

from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np

import dynexplore as dx
from benchmarks.measure import Row, in_fresh_process, megabytes, within

DEMOS, STEPS, SIDE = 42, 400, 224


def run(folder: Path) -> Iterator[Row]:
    frames = np.random.default_rng(0).integers(256, size=(STEPS, SIDE, SIDE, 3), dtype=np.uint8)
    path, store = folder / "demo.hdf5", folder / "store"
    with h5py.File(path, "w") as file:
        for number in range(DEMOS):
            demo = file.create_group(f"data/demo_{number}")
            demo["actions"], demo["states"] = frames[:, 0, :7, 0] / 255, frames[:, 1, :32, 0] / 255
            demo["obs/agentview_image"], demo["obs/wrist_image"] = frames, frames + np.uint8(number)
    assert path.stat().st_size > 5e9
    job = f"""
        tab = TrajectoriesTab({str(path)!r})
        import time
        with tab.window.acting():
            tab.window.is_displayed = True
        while "clip/1" not in tab.parts and not tab.window.sender.failure:
            time.sleep(0.005)
        assert tab.parts["clip/1"]["stills"] and not tab.errors
        tab.close()"""
    looked = in_fresh_process("from dynexplore import TrajectoriesTab", job)
    yield within("Opening it in the explorer, up to the first picture", looked["seconds"], 2)
    yield within("Peak memory up to that picture", looked["peak"], 300e6, megabytes)
    converted = in_fresh_process(
        "from dynexplore import convert", f"convert({str(path)!r}, {str(store)!r}, progress=False)"
    )
    assert np.array_equal(dx.open_dataset(store).read("demo_41", "obs.wrist_image"), frames + np.uint8(41))
    yield within("Peak memory of `convert`", converted["peak"], 500e6, megabytes)
