"""A process's place among its peers."""

import torch
import torch.distributed as dist

from dynexplore._base import arguments, machine


def placement(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """The given rank and world size, checked. By default those of the process group, or 0 and 1."""
    if (rank is None) != (world_size is None):
        raise ValueError("Give both rank and world_size, or neither.")
    if rank is None:
        grouped = dist.is_available() and dist.is_initialized()
        return (dist.get_rank(), dist.get_world_size()) if grouped else (0, 1)
    rank, world_size = arguments.integer("rank", rank, 0), arguments.integer("world_size", world_size, 1)
    if rank >= world_size:
        raise ValueError(f"rank must be below world_size, which is {world_size}; got {rank}.")
    return rank, world_size


def local_ranks() -> int:
    """How many ranks divide this machine. If the launcher does not say, there is at most one for each GPU."""
    world_size = placement(None, None)[1]
    return machine.declared_ranks() or (
        min(world_size, torch.cuda.device_count() or world_size) if world_size > 1 else 1
    )


class OwnRank:
    """This process's rank. A DataLoader's spawned worker is in no group, so it keeps the rank of its parent."""

    def __init__(self, inherited: int = 0) -> None:
        self._inherited = inherited

    def __call__(self) -> int:
        return placement(None, None)[0] or self._inherited

    def __reduce__(self) -> tuple[type["OwnRank"], tuple[int]]:
        return OwnRank, (self(),)
