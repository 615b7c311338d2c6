"""On a GPU.

The windows and transitions are as above, through their loaders, and each peer holds them on the same GPU. The camera
batches are 64 samples of two 224 × 224 pictures. The recorder has 1,024 rows.
"""

import itertools
from collections.abc import Iterator
from pathlib import Path

import torch
from torchrl.data import LazyTensorStorage

import dynexplore as dx
from benchmarks import transitions
from benchmarks.measure import Row, costs, faster, medians, per_batch
from benchmarks.windows import checked, open_windows, torchrl_sampler
from benchmarks.workloads import BATCH, window_arrays, write_store

ARM = Path(__file__).parent.parent / "data_samples/arm"


def run(folder: Path) -> Iterator[Row]:
    if not torch.cuda.is_available():
        return
    w = window_arrays()
    windows = open_windows(write_store(folder / "w", w))
    windows.enable_device_cache("cuda", 2**30)
    checked(windows, w)
    batches = itertools.chain.from_iterable(itertools.repeat(windows.loader(BATCH)))
    jobs = batches.__next__, torchrl_sampler(w, lambda rows: LazyTensorStorage(rows, device="cuda"))
    hundreds = (lambda job=job: ([job() for _ in range(100)], torch.cuda.synchronize()) for job in jobs)
    ours, theirs = (taken / 100 for taken in medians(*hundreds, calls=3))
    yield faster("Windows from a GPU cache", ours, "TorchRL on the GPU", theirs, 3)
    yield transitions.compared("cuda")

    takes = {"image": dx.Take("observation.images.top", [-1, 0], size=(224, 224)), "action": range(16)}
    samples = dx.Samples(ARM, takes)
    on_cpu, on_gpu = (per_batch(samples.loader(64, device=device), 100, 25) for device in ("cpu", "cuda"))
    yield costs("Cached camera batches, delivered to the GPU", on_gpu, "left on the CPU", on_cpu, 2)

    context, fields = (
        dx.EpisodeContext(1024, "cuda"),
        {f"x{n}": torch.rand(1024, 8, device="cuda") for n in range(12)},
    )
    with dx.EpisodeRecorder(context, dx.DynamicsShardWriter(folder / "recorded", {})) as recorder:
        with context.reset():
            recorder.start()
        step, copies = medians(
            lambda: recorder.step(fields), lambda: [own.cpu() for own in fields.values()], calls=20
        )
    yield costs("Recording a step of 12 fields from the GPU", step, "only copying each", copies, 2)
