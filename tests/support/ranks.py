"""What each real rank does under torchrun: ``python -m tests.support.ranks FOLDER``. The jobs are in ``jobs.json``."""

import datetime
import itertools
import json
import os
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

import torch
import torch.distributed as dist
import torch.distributed.nn  # Imported later, it would keep the group, whose threads can then abort the exit.

import dynexplore as dx
from tests.support.data import REPOSITORY


def torchrun(folder, world_size, **jobs):
    """Each job's result on each rank."""
    (folder / "jobs.json").write_text(json.dumps(jobs, default=str))
    results = run_ranks("tests.support.ranks", folder, world_size)
    return {key: [own[key] for own in results] for key in jobs}


def run_ranks(module, folder, world_size):
    """What each rank of a module writes to its file in ``folder``."""
    options = [
        f"--nproc-per-node={world_size}",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
    ]
    command = [sys.executable, "-m", "torch.distributed.run", *options, "-m", module, folder]
    subprocess.run(
        command, cwd=REPOSITORY, check=True, timeout=200, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    )
    return [json.loads((folder / f"rank-{rank}.json").read_text()) for rank in range(world_size)]


def index(rank, patterns, indices=None):
    library = dx.MotionLibrary(patterns[rank % len(patterns)], indices and indices[rank % len(indices)])
    built = dx.MotionIndex.build(library)
    return {"state": built.state_dict(), "offset": built.offset_for(library), "names": library.motion_files}


def train(rank, store, steps, state=None, workers=0):
    loader = dx.DynamicsWindowDataset(store, "train", 3).loader(8, seed=4, num_workers=workers)
    if state:
        loader.load_state_dict(state)
    batches = itertools.islice(itertools.chain.from_iterable(itertools.repeat(loader)), steps)
    return {
        "seen": [batch["transitions"]["gear"][:, 0].tolist() for batch in batches],
        "state": loader.state_dict(),
    }


def quota(rank, store):
    dx.TrajectorySource(store, obs="q", actions="action", step_dt=1).configure_sampling_budget(1, 1)


def contexts(rank, store):
    """Each way to draw, after seeding as every other rank does."""
    source, spec = dx.TrajectorySource(store, obs="q", actions="action", step_dt=1), dx.SequenceSpecCfg(1, 1)
    stream = dx.SequenceDataset(source, spec, batch_size=16, max_batches=1)
    ways = {
        "direct": lambda: [source.sample_context(16, spec)],
        "stream": lambda: stream,
        "loader": stream.loader,
        "spawned": lambda: stream.loader(num_workers=1, multiprocessing_context="spawn"),
    }
    drawn = {}
    for name, way in ways.items():
        torch.manual_seed(0)
        drawn[name] = [batch["obs"][:, 0, 0].tolist() for batch in way()]
    return drawn


def spend(rank, store):
    """How many batches a rank gets before the stream stops. The ranks have unequal credit."""
    source = dx.TrajectorySource(store, obs="q", actions="action", step_dt=1, rank=rank, world_size=2)
    source.configure_sampling_budget(6, 6)
    steps = 0
    try:
        for _ in dx.SequenceDataset(source, dx.SequenceSpecCfg(1, 1), batch_size=4).loader():
            dist.barrier()
            steps += 1
    except dx.DataBudgetExhaustedError as error:
        return steps, source.get_sampling_budget_snapshot()["remaining_chunks"], str(error)


def as_if_nccl(rank, pattern):
    """The GPUs that a rank would use, on a machine with two and a script that never chose one."""
    used = []
    with (
        mock.patch("torch.distributed.get_backend_config", return_value="cuda:nccl"),
        mock.patch("torch.cuda.device", lambda device: nullcontext(used.append(str(device)))),
        mock.patch("torch.cuda.current_device", return_value=0),
        mock.patch("torch.cuda.device_count", return_value=2),
    ):
        with dx.failing_together("A step"):
            pass
        library = dx.MotionLibrary(pattern, device="cuda")
    return {"collectives": sorted(set(used)), "library": str(library.device)}


def state_without_files(rank, path):
    """A loader's first state needs no file, so the rank that saves it keeps nobody waiting."""
    loader = dx.Samples(path, {"actions": 0}).loader(2)
    dist.barrier()
    if rank == 0:
        Path(path).unlink()
    dist.barrier()
    return loader.state_dict()["samples"]


def outcome(rank, name, options):
    try:
        return globals()[name](rank, **options)
    except (ValueError, RuntimeError) as error:
        return {"error": f"{type(error).__name__}: {error}"}


if __name__ == "__main__":
    dist.init_process_group("gloo", timeout=datetime.timedelta(seconds=60))
    folder, rank = Path(sys.argv[1]), dist.get_rank()
    results = {
        key: outcome(rank, *job) for key, job in json.loads((folder / "jobs.json").read_text()).items()
    }
    (folder / f"rank-{rank}.json").write_text(json.dumps(results))
    # PyTorch 2.7 ends gloo's threads with the GIL held, and hangs if one still has a collective's tensors to free.
    dist.barrier()
    dist.destroy_process_group()
