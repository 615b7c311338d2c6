"""Which samples make each batch, as a pure function of the seed, the epoch and the batch's number."""

import hashlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from torch.utils.data import Sampler

from dynexplore._base import arguments
from dynexplore._base.jsontext import Json
from dynexplore.data.slots import Indices
from dynexplore.sampling.ranks import placement

ROUNDS = 8
INDICES_AT_ONCE = 1 << 15


class Order(Sampler[Any]):
    """Yields what a dataset's ``get_batch`` takes, for each batch of one epoch.

    Attributes:
        epoch: The epoch that the next iteration yields.
        start: The batch that it starts from.
        batches: How many an epoch has, or None if it has no end.
    """

    seed: int
    rank: int
    batches: int | None
    epoch = start = 0
    asked_epoch: int | None = None

    def set_epoch(self, epoch: int) -> None:
        """Make the loader's next iteration this epoch. Scripts call it by habit; the loader also counts by itself."""
        self.epoch = self.asked_epoch = arguments.integer("epoch", epoch, 0)

    def __len__(self) -> int:
        if self.batches is None:
            raise TypeError("This stream has no end, so it has no length.")
        return self.batches

    def state_dict(self) -> Json:
        """What a loader saves of this order, beside its own place in it."""
        raise NotImplementedError

    def load_state_dict(self, state: Mapping[str, Any], settings: Json) -> None:
        """Take up a loader's state, or refuse it. ``settings`` are the dataset's, which it must have too."""
        raise NotImplementedError


class WindowSampler(Order):
    """Yields this rank's share of each global batch of an epoch over ``count`` samples or windows.

    Each is in exactly one global batch. The last may be short, and is then divided as evenly as it can be;
    ``drop_last`` leaves it out. One that is too short to reach every rank joins the batch before it. So all
    ranks take the same number of steps, and none gets an empty batch.
    """

    batches: int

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
        if 0 < self.count < self.world_size:
            raise ValueError(
                f"{self.world_size} ranks need a sample each, and there are only {self.count}. To give every "
                "rank all of them, pass rank=0, world_size=1."
            )
        whole, rest = divmod(self.count, self.batch_size)
        self.delivered = self.count - rest if self.drop_last else self.count  # In one epoch.
        self.batches = whole + 1 if rest >= self.world_size and not self.drop_last else whole

    def __iter__(self) -> Iterator[Indices]:
        return self._batches(self.epoch, self.start)

    def state_dict(self) -> Json:
        return {key: getattr(self, key) for key in ("batch_size", "shuffle", "seed", "drop_last")}

    def load_state_dict(self, state: Mapping[str, Any], settings: Json) -> None:
        arguments.same_settings("This loader", state, settings | self.state_dict())
        if state["batch"] * self.batch_size >= self.delivered:
            raise ValueError(f"The state is at batch {state['batch']:,}, but an epoch has {len(self):,}.")

    def indices(self, epoch: int, first: int, sizes: list[int]) -> Iterator[Indices]:
        """The epoch's order from place ``first`` on, in stretches of the given sizes."""
        for size in sizes:
            places = np.arange(first, first + size)
            yield permute(places, self.count, f"{self.seed}:{epoch}") if self.shuffle else places
            first += size

    def _batches(self, epoch: int, start: int) -> Iterator[Indices]:
        size, end = self.batch_size, self.delivered
        # Fewer ranks may have saved a state with less left than these ranks need. A few then come twice.
        first = min(start * size, end - self.world_size) if start else 0
        stride = max(1, INDICES_AT_ONCE // size) * size
        edges = [*range(first, end - self.world_size + 1, stride), end]
        for stretch in self.indices(epoch, first, np.diff(edges).tolist()):
            for batch in np.split(stretch, range(size, len(stretch) - self.world_size + 1, size)):
                low, high = (-(-len(batch) * rank // self.world_size) for rank in (self.rank, self.rank + 1))
                yield batch[low:high]


def permute(places: Indices, count: int, key: str) -> Indices:
    """The images of ``places`` under the permutation of ``range(count)`` that ``key`` stands for.

    A Feistel network permutes the next power of two, and values that land past ``count`` go through it
    again. Unlike a stored shuffle it takes no memory per sample, and no library's version can change it.
    """
    round_keys = np.frombuffer(hashlib.sha512(key.encode()).digest(), "<u4", ROUNDS)
    bits = max(6, (count - 1).bit_length())
    values, todo = places.copy(), np.arange(len(places))
    while len(todo):
        low_bits, high_bits = bits // 2, bits - bits // 2
        high = (values[todo] >> low_bits).astype(np.uint32)
        low = (values[todo] & ((1 << low_bits) - 1)).astype(np.uint32)
        for round_key in round_keys:
            mixed = (low + round_key) * np.uint32(0x9E3779B1)
            mixed = (mixed ^ (mixed >> 15)) * np.uint32(0x85EBCA6B)
            high, low = low, high ^ (mixed >> (32 - high_bits))
            high_bits, low_bits = low_bits, high_bits
        values[todo] = image = high.astype(np.int64) << low_bits | low
        todo = todo[image >= count]
    return values
