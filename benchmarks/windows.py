"""Windows from a store.

The store has 4,000 trajectories of 100 steps of random float32, 64 to a shard. Its states are 15, 14 and 7 wide, and
its transitions 14, 3, 75, 25 and 75. A batch is 1,024 random windows of 10 steps, or 9.5 MB. TorchRL is a
`ReplayBuffer` on `LazyMemmapStorage` with `SliceSampler(cache_values=True, truncated_key=None)`. Plain h5py has one
LZF dataset for each trajectory and field, in files that are already open. The compressed store has half the
trajectories, rounded so that LZF shrinks them, and is read through the default cache. The jobs take turns in one
process, and each result is a median. Writing and opening are timed once.
"""

import itertools
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

import h5py
import numpy as np
import torch
from tensordict import TensorDict
from torchrl.data import LazyMemmapStorage, ReplayBuffer, SliceSampler

import dynexplore as dx
from benchmarks.measure import Row, costs, faster, in_fresh_process, medians, megabytes, seconds, within
from benchmarks.workloads import BATCH, HISTORY, PER_SHARD, STEPS, Arrays, window_arrays, write_store

PER_TRAJECTORY = STEPS - HISTORY + 1
random = np.random.default_rng(1)
logging.getLogger("torchrl").setLevel(logging.WARNING)


def write_plain(root: Path, w: dict[str, Arrays]) -> None:
    """The obvious h5py code: one LZF dataset per trajectory and field."""
    root.mkdir()
    count = len(w["states"]["s0"])
    for first in range(0, count, PER_SHARD):
        with h5py.File(root / f"{first // PER_SHARD}.h5", "w") as file:
            for number in range(first, min(first + PER_SHARD, count)):
                for kind, arrays in w.items():
                    for name, array in arrays.items():
                        file.create_dataset(f"{number}/{kind}/{name}", data=array[number], compression="lzf")


def read_plain(shards: list[h5py.File], w: dict[str, Arrays], indices: np.ndarray) -> dict[str, Arrays]:
    """One slice per window and field, from files that are open already."""
    windows = [divmod(int(index), PER_TRAJECTORY) for index in indices]
    return {
        kind: {
            name: np.stack(
                [
                    shards[n // PER_SHARD][f"{n}/{kind}/{name}"][k : k + HISTORY + (kind == "states")]
                    for n, k in windows
                ]
            )
            for name in arrays
        }
        for kind, arrays in w.items()
    }


def torchrl_sampler(w: dict[str, Arrays], storage: Callable[[int], object]) -> Callable[[], TensorDict]:
    fields = {
        name: torch.from_numpy(a[:, :STEPS]).flatten(0, 1) for kind in w.values() for name, a in kind.items()
    }
    rows = len(fields["s0"])
    sampler = SliceSampler(slice_len=HISTORY, traj_key="episode", cache_values=True, truncated_key=None)
    buffer = ReplayBuffer(storage=storage(rows), sampler=sampler, batch_size=BATCH * HISTORY)
    buffer.extend(TensorDict({**fields, "episode": torch.arange(rows) // STEPS}, [rows]))
    return buffer.sample


def checked(windows: dx.DynamicsWindowDataset, w: dict[str, Arrays]) -> Callable[[], object]:
    """A job that draws a batch, once a batch has been seen to equal slices of the arrays written."""
    indices = random.integers(len(windows), size=BATCH)
    batch, (numbers, starts) = windows.get_batch(indices), np.divmod(indices, PER_TRAJECTORY)
    for kind, arrays in w.items():
        for name, array in arrays.items():
            rows = starts[:, None] + np.arange(HISTORY + (kind == "states"))
            assert np.array_equal(batch[kind][name].cpu(), array[numbers[:, None] % len(array), rows])
    return lambda: windows.get_batch(random.integers(len(windows), size=BATCH))


def open_windows(root: Path) -> dx.DynamicsWindowDataset:
    return dx.DynamicsWindowDataset(root, "train", HISTORY)


def run(folder: Path) -> Iterator[Row]:
    w = window_arrays()
    writing = seconds(lambda: write_store(folder / "w", w))
    plain_writing = seconds(lambda: write_plain(folder / "plain", w))
    windows, cached = open_windows(folder / "w"), open_windows(folder / "w")
    cached.enable_device_cache("cpu", 2**30)
    torchrl = torchrl_sampler(w, lambda rows: LazyMemmapStorage(rows, scratch_dir=folder / "torchrl"))
    size = sum(t.nbytes for kind in w for t in windows.get_batch(range(BATCH))[kind].values())
    source, target = np.ones(size, np.uint8), np.ones(size, np.uint8)
    batches = itertools.chain.from_iterable(itertools.repeat(windows.loader(BATCH)))
    os.sync()

    jobs = (
        batches.__next__,
        torchrl,
        lambda: np.copyto(target, source),
        checked(windows, w),
        checked(cached, w),
    )
    loader, theirs, limit, ours, cache = medians(*jobs, calls=5, together=12)
    yield faster("Windows from disk, through `loader()`", loader, "TorchRL", theirs, 3)
    yield costs("The same", loader, "one copy of as many bytes", limit, 3)
    yield faster("Through `get_batch`", ours, "TorchRL", theirs, 2)
    rounded = {
        kind: {name: array[:2000].round(1) for name, array in arrays.items()} for kind, arrays in w.items()
    }
    write_plain(folder / "plain-rounded", rounded)
    decoding = checked(open_windows(write_store(folder / "lzf-rounded", rounded, compression="lzf")), rounded)
    plain, compressed = against_plain(folder / "plain-rounded", rounded, decoding)
    yield faster("Windows from a compressed store", compressed, "plain h5py", plain, 3)
    yield faster('Windows from `enable_device_cache("cpu")`', cache, "from disk", ours, 1)
    yield faster("Writing the store, with fsync and checksums", writing, "plain h5py", plain_writing, 3)
    yield from at_ten_times(folder / "w10", w, checked(windows, w), writing)


def against_plain(root: Path, w: dict[str, Arrays], ours: Callable[[], object]) -> list[float]:
    for _ in range(16):  # So that nearly every array has been met once.
        ours()
    with ExitStack() as stack:
        shards = [
            stack.enter_context(h5py.File(path)) for path in sorted(root.iterdir(), key=lambda p: int(p.stem))
        ]
        count = len(w["states"]["s0"]) * PER_TRAJECTORY
        return medians(
            lambda: read_plain(shards, w, random.integers(count, size=BATCH)), ours, rounds=2, calls=3
        )


def at_ten_times(
    root: Path, w: dict[str, Arrays], small: Callable[[], object], writing: float
) -> Iterator[Row]:
    yield costs(
        "Writing a store of ten times the size",
        seconds(lambda: write_store(root, w, 10)),
        "the first",
        writing,
        12,
    )
    large, base = medians(checked(open_windows(root), w), small)
    yield costs("Windows from that store", large, "from the first", base, 2.5)
    imports = "from dynexplore import DynamicsWindowDataset"
    job = f"batches = iter(DynamicsWindowDataset({str(root)!r}, 'train', {HISTORY}).loader({BATCH}))\n"
    yield within(
        "Opening it, up to the first batch", in_fresh_process(imports, job + "next(batches)")["seconds"], 2
    )
    epoch = in_fresh_process(imports, job + "for batch in batches: pass")
    yield within("Private memory after an epoch of it", epoch["private"], 200e6, megabytes)
