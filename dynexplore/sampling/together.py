"""Steps that fail on every rank if they fail on one, so that none is left waiting in a collective."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
import torch.distributed as dist

from dynexplore.errors import RankError
from dynexplore.sampling.ranks import placement


def gathered(value: Any, device: str | torch.device = "cpu") -> list[Any]:
    """Every rank's ``value``, in rank order. NCCL sends them by way of ``device``."""
    world_size = placement(None, None)[1]
    values = [value] * world_size
    if world_size > 1:
        with torch.cuda.device(device) if torch.device(device).type == "cuda" else nullcontext():
            dist.all_gather_object(values, value)
    return values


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
        others = f" ({len(causes) - 1} more ranks failed too.)" * (len(causes) > 1)
        raise RankError(f"{operation} failed {causes[0]}{others}") from failure
