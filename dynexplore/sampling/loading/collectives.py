"""Steps that fail on every rank if they fail on one, so that none is left waiting in a collective."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
import torch.distributed as dist

from dynexplore.errors import RankError
from dynexplore.sampling.loading.ranks import placement


def own_device(device: str | torch.device) -> torch.device:
    """``device``. Under NCCL, a bare ``"cuda"`` is this rank's GPU, which need not have been made the current one."""
    device = torch.device(device)
    if device.type != "cuda" or device.index is not None or not _uses_nccl():
        return device
    if (bound := getattr(dist.group.WORLD, "bound_device_id", None)) is not None:
        return torch.device(bound)
    local_rank = int(os.environ.get("LOCAL_RANK") or os.environ.get("SLURM_LOCALID") or dist.get_rank())
    return torch.device("cuda", torch.cuda.current_device() or local_rank % torch.cuda.device_count())


def gathered(value: Any, device: str | torch.device = "cpu") -> list[Any]:
    """Every rank's ``value``, in rank order. NCCL sends them by way of ``device``, or else of this rank's GPU."""
    world_size = placement(None, None)[1]
    values = [value] * world_size
    if world_size > 1:
        gpu = device if torch.device(device).type == "cuda" else "cuda"
        with torch.cuda.device(own_device(gpu)) if _uses_nccl() else nullcontext(), torch.device("cpu"):
            dist.all_gather_object(values, value)
    return values


def _uses_nccl() -> bool:
    return placement(None, None)[1] > 1 and "nccl" in str(dist.get_backend_config())


@contextmanager
def failing_together(operation: str, device: str | torch.device = "cpu") -> Iterator[None]:
    """A block that every rank enters, with no collective inside. An exception on one is a RankError on all.

    Without a process group, the exception passes as it is.
    """
    failure = None
    try:
        yield
    except Exception as error:
        if placement(None, None)[1] == 1:
            raise
        failure = error
    outcomes = gathered(failure and f"{type(failure).__name__}: {failure}", device)
    if causes := [f"on rank {rank}: {cause}" for rank, cause in enumerate(outcomes) if cause]:
        others = f" ({len(causes) - 1} more ranks failed too.)" if len(causes) > 1 else ""
        raise RankError(f"{operation} failed {causes[0]}{others}") from failure
