"""WindowSampler: which windows make each batch, as a pure function of the seed, epoch and step."""

import hashlib
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from torch.utils.data import Sampler

from dynexplore._base import arguments
from dynexplore.data.catalog import Indices
from dynexplore.sampling.ranks import placement

ROUNDS = 8
INDICES_AT_ONCE = 1 << 15


class WindowSampler(Sampler[Indices]):
    """Yields this rank's share of each global batch of an epoch over ``count`` windows.

    Each window is in exactly one global batch. The last may be short, and is then divided as evenly as it
    can be, so that every rank takes the same number of steps; ``drop_last`` leaves it out.

    Attributes:
        epoch: The epoch that the next iteration yields.
        start: The batch that it starts from.
    """

    def __init__(
        self,
        count: int,
        batch_size: int,
        *,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        self.count = arguments.integer("count", count, 0)
        self.batch_size = arguments.integer("batch_size", batch_size, 1)
        self.seed = arguments.integer("seed", seed)
        self.shuffle, self.drop_last = bool(shuffle), bool(drop_last)
        self.rank, self.world_size = placement(rank, world_size)
        if self.batch_size % self.world_size:
            raise ValueError(
                f"batch_size is the global one, and {self.world_size} ranks do not divide {self.batch_size}."
            )
        self.epoch = self.start = 0

    def __len__(self) -> int:
        return (self.count + (0 if self.drop_last else self.batch_size - 1)) // self.batch_size

    def __iter__(self) -> Iterator[Indices]:
        return self._batches(self.epoch, self.start)

    def _batches(self, epoch: int, start: int) -> Iterator[Indices]:
        size = self.batch_size
        stride, end = max(1, INDICES_AT_ONCE // size) * size, min(len(self) * size, self.count)
        key = hashlib.sha512(f"{self.seed}:{epoch}".encode()).digest()
        for first in range(start * size, end, stride):
            order = np.arange(first, min(first + stride, end))
            if self.shuffle:
                order = _permute(order, self.count, np.frombuffer(key, "<u4", ROUNDS))
            for offset in range(0, len(order), size):
                batch = order[offset : offset + size]
                low, high = (-(-len(batch) * rank // self.world_size) for rank in (self.rank, self.rank + 1))
                yield batch[low:high]


def _permute(positions: Indices, count: int, keys: NDArray[np.uint32]) -> Indices:
    """The images of ``positions`` under a keyed permutation of ``range(count)``.

    A Feistel network permutes the next power of two, and values that land past ``count`` go through it
    again. Unlike a stored shuffle it takes no memory per window, and no library's version can change it.
    """
    bits = max(6, (count - 1).bit_length())
    values, todo = positions.copy(), np.arange(len(positions))
    while len(todo):
        low_bits, high_bits = bits // 2, bits - bits // 2
        high = (values[todo] >> low_bits).astype(np.uint32)
        low = (values[todo] & ((1 << low_bits) - 1)).astype(np.uint32)
        for key in keys:
            mixed = (low + key) * np.uint32(0x9E3779B1)
            mixed = (mixed ^ (mixed >> 15)) * np.uint32(0x85EBCA6B)
            high, low = low, high ^ (mixed >> (32 - high_bits))
            high_bits, low_bits = low_bits, high_bits
        values[todo] = image = high.astype(np.int64) << low_bits | low
        todo = todo[image >= count]
    return values
