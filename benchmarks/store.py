"""A million trajectories.

Each has 8 steps of 4 floats. Each is timed once.
"""

import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import psutil

import dynexplore as dx
from benchmarks.measure import Row, costs, in_fresh_process, megabytes, within


def write(root: Path, count: int) -> tuple[float, int]:
    """The seconds that it took, and the bytes that were written."""
    actions, process = np.random.default_rng(0).random((1000, 8, 4), "f4"), psutil.Process()
    start, before = time.perf_counter(), process.io_counters().write_chars
    with dx.DynamicsShardWriter(root, {}) as writer:
        for number in range(count):
            writer.add_trajectory(f"e{number}", None, {"action": actions[number % 1000]})
    return time.perf_counter() - start, process.io_counters().write_chars - before


def run(folder: Path) -> Iterator[Row]:
    (small, small_bytes), (large, large_bytes) = (
        write(folder / "small", 10**5),
        write(folder / "large", 10**6),
    )
    size = sum(path.stat().st_size for path in (folder / "large").iterdir())
    yield costs("Writing them", large, "100,000", small, 12)
    yield costs("Bytes written", large_bytes, "100,000", small_bytes, 12, megabytes)
    yield costs("Bytes written", large_bytes, "the store's size", size, 3, megabytes)
    job = f"next(iter(DynamicsWindowDataset({str(folder / 'large')!r}, 'train', 4).loader(256)))"
    opened = in_fresh_process("from dynexplore import DynamicsWindowDataset", job)
    yield within("Opening, up to a first batch of 256", opened["seconds"], 3)
    yield within("Peak memory up to that batch", opened["peak"], 400e6, megabytes)
