"""Which samples make each batch, as a pure function of the seed, the epoch and the batch's number."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch.utils.data import BatchSampler, DistributedSampler

from dynexplore._base import arguments
from dynexplore._base.jsontext import Json
from dynexplore.data.slots import Indices
from dynexplore.sampling.loading.blocks import Blocks, Lanes, default_pool_size, round_edges, shuffle_within
from dynexplore.sampling.loading.permutation import permute
from dynexplore.sampling.loading.ranks import placement
from dynexplore.sampling.loading.weights import Weights

INDICES_AT_ONCE = 1 << 15


class Order(DistributedSampler[Any]):
    """Yields what a dataset's ``get_batch`` takes, for each of this rank's batches of one epoch.

    Its base class tells Lightning that the data is divided among the ranks already.

    Attributes:
        epoch: The epoch that the next iteration yields.
        start: The batch that it starts from.
        asked_epoch: What ``set_epoch`` was given, until a loader has taken it up.
    """

    seed: int
    shuffle: Any = True
    epoch = start = 0
    asked_epoch: int | None = None

    def __init__(self, rank: int | None = None, world_size: int | None = None) -> None:
        placement(rank, world_size)
        self._placement = rank, world_size

    @property
    def rank(self) -> int:  # type: ignore[override]
        """Looked up when it is needed, since a trainer may start the process group after the loader is made."""
        return placement(*self._placement)[0]

    @property
    def world_size(self) -> int:
        return placement(*self._placement)[1]

    @property
    def num_replicas(self) -> int:  # type: ignore[override]
        return self.world_size

    @property
    def batches(self) -> int | None:
        """How many an epoch has, or None if it has no end."""
        raise NotImplementedError

    @property
    def own_batch_size(self) -> int:
        """The samples in a full batch of this rank."""
        raise NotImplementedError

    @property
    def times(self) -> NDArray[np.float64] | None:
        """How often each sample is expected in an epoch, or None if the samples have no weights."""
        return None

    def begins_round(self, batch: int) -> bool:
        """Whether a loader may decode this batch apart from the one before it."""
        return True

    def random_keys(self) -> Iterator[str]:
        """For each batch from ``start`` on, what its transform's random numbers follow from."""
        prefix = f"{self.seed} {self.epoch} {self.rank}"
        return (f"{prefix} {batch}" for batch in itertools.count(self.start))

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


# As a BatchSampler, it lets Accelerate's skip_first_batches get as far as the error that names the way out.
class WindowSampler(Order, BatchSampler):
    """Yields this rank's share of each global batch of an epoch over ``count`` samples or windows.

    Each is in exactly one global batch. The last may be short, and is then divided as evenly as it can be;
    ``drop_last`` leaves it out. One that is too short to reach every rank joins the batch before it. So all
    ranks take the same number of steps, and none gets an empty batch.

    Args:
        blocks, pool_size: For ``shuffle="blocks"``. A dataset's ``loader`` supplies the blocks of each of its parts.
        weights: Those of each part, if there are any, which ``loader`` also supplies.
    """

    def __init__(
        self,
        count: int,
        batch_size: int,
        *,
        shuffle: bool | str = True,
        seed: int = 0,
        drop_last: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
        blocks: Sequence[Blocks] = (),
        pool_size: int | None = None,
        weights: Sequence[Weights] = (),
    ) -> None:
        super().__init__(rank, world_size)
        self._weights = weights
        self.count = arguments.integer("count", count, 0)
        self.batch_size = arguments.integer("batch_size", batch_size, 1)
        self.seed = arguments.integer("seed", seed)
        if isinstance(shuffle, str):
            arguments.one_of("shuffle", shuffle, (True, False, "blocks"))
            if self.count and not blocks:
                raise ValueError(
                    'shuffle="blocks" needs the trajectories. Pass it to the samples\' loader().'
                )
        elif pool_size is not None:
            raise ValueError('pool_size is for shuffle="blocks". Pass that too, or leave it out.')
        self.shuffle, self.drop_last = shuffle if isinstance(shuffle, str) else bool(shuffle), bool(drop_last)
        self.delivered = self.count - (self.count % self.batch_size if drop_last else 0)  # In one epoch.
        self._check_ranks()
        self._lanes: list[Lanes] = []
        if blocks:
            self._plan_blocks(blocks, pool_size)

    @property
    def batches(self) -> int:
        whole, rest = divmod(self.delivered, self.batch_size)
        return whole + (rest >= self.world_size)

    @property
    def own_batch_size(self) -> int:
        return self.batch_size // self.world_size

    @property
    def times(self) -> NDArray[np.float64] | None:
        if not self._weights:
            return None
        parts = zip(self._weights, self._shares(), strict=True)
        return np.concatenate([own.times * (share * self.count / len(own.times)) for own, share in parts])

    def begins_round(self, batch: int) -> bool:
        return not self._lanes or batch * self.batch_size in self._round_starts

    def __iter__(self) -> Iterator[Indices]:  # type: ignore[override]
        self._check_ranks()
        return self._batches(self.epoch, self.start, self.rank, self.world_size)

    def state_dict(self) -> Json:
        state = {key: getattr(self, key) for key in ("batch_size", "shuffle", "seed", "drop_last")}
        if self._lanes:
            state |= {
                "pool_size": self.pool_size,
                "block_sizes": [lanes.blocks.size for lanes in self._lanes],
            }
        return state | {"sample_weights": [own.digest() for own in self._weights] or None}

    def load_state_dict(self, state: Mapping[str, Any], settings: Json) -> None:
        arguments.same_settings("This loader", state, settings | self.state_dict())
        if state["batch"] * self.batch_size >= self.delivered:
            raise ValueError(f"The state is at batch {state['batch']:,}, but an epoch has {len(self):,}.")

    # A mixture overrides these two.

    def _shares(self) -> Sequence[float]:
        """Each part's share of the stream."""
        return [1]

    def _stream(self, epoch: int, edges: Sequence[int]) -> Iterator[tuple[Indices, Indices | int]]:
        """For each two neighbouring edges, the samples at the places between them, and their laps.

        A sample's lap is the number of complete passes through its part that came before it.
        """
        for first, stop in itertools.pairwise(edges):
            yield self._shuffled(0, np.arange(first, stop), self.count, f"{self.seed}:{epoch}"), 0

    def _shuffled(self, part: int, places: Indices, count: int, key: str) -> Indices:
        """The samples at some places of one pass through a part."""
        weights = self._weights[part] if self._weights else None
        if self._lanes:
            places = self._lanes[part].samples(places, key, weights)
        elif self.shuffle:
            places = permute(places, count, key)
        return weights.samples(places, key) if weights else places

    def _plan_blocks(self, parts: Sequence[Blocks], pool_size: int | None) -> None:
        size = self.batch_size
        usual = default_pool_size(max(part.step_bytes for part in parts), size)
        self.pool_size = usual if pool_size is None else arguments.integer("pool_size", pool_size, size)
        for part, share in zip(parts, self._shares(), strict=True):
            in_batch = min(size, math.ceil(share * size) + 1)  # A part is never a whole sample off its share.
            self._lanes.append(Lanes(part, in_batch, int(share * self.pool_size)))
        firsts = np.cumsum([0, *(part.count for part in parts)])
        self._block_starts = np.concatenate([part.starts[:-1] + firsts[n] for n, part in enumerate(parts)])
        self._round_edges = list(round_edges(self.count, size, self.pool_size))
        self._round_starts = set(self._round_edges)

    def _check_ranks(self) -> None:
        if self.batch_size % self.world_size:
            raise ValueError(
                f"batch_size is the global one, and {self.world_size} ranks do not divide {self.batch_size}."
            )
        if 0 < self.count < self.world_size:
            raise ValueError(
                f"{self.world_size} ranks need a sample each, and there are only {self.count}. To give every "
                "rank all of them, pass rank=0, world_size=1."
            )

    def _stretches(self, epoch: int, first: int) -> Iterator[Indices]:
        """The epoch's order from place ``first`` on, in pieces."""
        if not self._lanes:
            stream = self._stream(epoch, [*range(first, self.delivered, INDICES_AT_ONCE), self.delivered])
            yield from (samples for samples, _ in stream)
            return
        edges = self._round_edges[int(np.searchsorted(self._round_edges, first, side="right")) - 1 :]
        for edge, (samples, laps) in zip(edges, self._stream(epoch, edges), strict=False):
            blocks = self._block_starts.searchsorted(samples, side="right") + laps * len(self._block_starts)
            yield shuffle_within(samples, blocks, f"{self.seed}:{epoch}:{edge}")[max(0, first - edge) :]

    def _batches(self, epoch: int, start: int, rank: int, world_size: int) -> Iterator[Indices]:
        # A state that fewer ranks saved may have fewer samples left than there now are ranks. A few then come twice.
        first = min(start * self.batch_size, self.delivered - world_size) if start else 0
        stretches, left, ready = self._stretches(epoch, first), self.delivered - first, np.empty(0, np.int64)
        while left >= world_size:
            size = left if left < self.batch_size + world_size else self.batch_size
            while len(ready) < size:
                ready = np.concatenate([ready, next(stretches)])
            yield ready[math.ceil(size * rank / world_size) : math.ceil(size * (rank + 1) / world_size)]
            ready, left = ready[size:], left - size
