"""The order for data that no cache can hold: neighbouring samples stay near in time, so that they are decoded once.

1. Each trajectory's samples are cut into *blocks* of neighbours, and the blocks are shuffled.
2. That line of samples is cut into *lanes* of equal length. Each position of the global batch reads its own lanes,
   so a batch has one sample of a block, and a rank decodes only its own.
3. The epoch is cut into *rounds* of ``pool_size`` samples. Within a round, each block's samples are shuffled
   among their places. A loader decodes a round at once, and holds two.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dynexplore.data.slots import Indices
from dynexplore.sampling.loading.permutation import permute
from dynexplore.sampling.loading.weights import Weights

POOL_BYTES = 1 << 30
MAX_POOL_SIZE = 1 << 16
MIN_POOL_BATCHES = 4
BLOCK_PER_LEAD_IN = 8  # So that what is decoded only to reach a block's first sample adds an eighth at most.
MIN_BLOCK_SIZE, MAX_BLOCK_SIZE = 16, 2048


@dataclass(frozen=True, eq=False)
class Blocks:
    """One dataset's samples in blocks. Nothing here depends on the machine.

    Attributes:
        size: The most samples in a block.
        starts: int64 ``[K + 1]``, the first sample of each.
        step_bytes: What the rows of one step take.
    """

    size: int
    starts: Indices
    step_bytes: int

    @classmethod
    def of(cls, counts: Indices, lead_in: int, step_bytes: int) -> "Blocks":
        """For trajectories of ``counts`` samples, where a read may begin ``lead_in`` steps before its first anchor."""
        size = min(max(BLOCK_PER_LEAD_IN * lead_in, MIN_BLOCK_SIZE), MAX_BLOCK_SIZE)
        pieces = -(-counts // size)
        owners = np.repeat(np.arange(len(counts)), pieces)
        numbers = np.arange(len(owners)) - (np.cumsum(pieces) - pieces)[owners]
        starts = (np.cumsum(counts) - counts)[owners] + counts[owners] * numbers // pieces[owners]
        return cls(size, np.append(starts, counts.sum()), step_bytes)

    @property
    def count(self) -> int:
        return int(self.starts[-1])


def default_pool_size(step_bytes: int, batch_size: int) -> int:
    return max(min(POOL_BYTES // max(1, step_bytes), MAX_POOL_SIZE), MIN_POOL_BATCHES * batch_size)


class Lanes:
    """Shuffles the blocks and deals them into lanes, for batches of ``batch_size``. These are steps 1 and 2 above."""

    def __init__(self, blocks: Blocks, batch_size: int, pool_size: int) -> None:
        self.blocks = blocks
        # There are as many lanes as can each have a whole block in the pool. Every lane costs a seek, so a small
        # dataset gets fewer lanes than a batch has positions, and neighbouring positions then share one.
        per_position = max(1, min(pool_size, blocks.count // 2) // (batch_size * blocks.size))
        lanes = max(1, min(batch_size * per_position, blocks.count // blocks.size))
        # The pattern of lanes repeats after so many places.
        self._period = max(lanes, batch_size)
        self._lane_at = np.arange(self._period) * lanes // self._period
        self._widths = np.bincount(self._lane_at)
        periods, rest = divmod(blocks.count, self._period)
        lengths = periods * self._widths + np.bincount(self._lane_at[:rest], minlength=lanes)
        self._firsts = np.cumsum(lengths) - lengths - (np.cumsum(self._widths) - self._widths)
        self._line: tuple[str, Indices, Indices] | None = None

    def samples(self, places: Indices, key: str, weights: Weights | None) -> Indices:
        """The sample at each place of the pass that ``key`` stands for. With weights, its place for ``Weights``."""
        if (line := self._line) is None or line[0] != key:
            edges = weights.first_places(self.blocks.starts, key) if weights else self.blocks.starts
            sizes = np.diff(edges)
            shuffled = permute(np.arange(len(sizes)), len(sizes), key)
            line = self._line = key, edges[shuffled], np.cumsum(sizes[shuffled]) - sizes[shuffled]
        _, starts, starts_in_line = line
        periods, within = np.divmod(places, self._period)
        lanes = self._lane_at[within]
        in_line = self._firsts[lanes] + periods * self._widths[lanes] + within
        blocks = starts_in_line.searchsorted(in_line, side="right") - 1
        return np.asarray(starts[blocks] + in_line - starts_in_line[blocks])


def round_edges(count: int, batch_size: int, pool_size: int) -> Iterator[int]:
    """Where each round begins, and the last ends. The first are smaller, so that training starts soon."""
    most = max(1, pool_size // batch_size)
    place, batches = 0, max(1, most // 8)
    while place < count:
        yield place
        place, batches = place + batches * batch_size, min(2 * batches, most)
    yield count


def shuffle_within(samples: Indices, groups: Indices, key: str) -> Indices:
    """Step 3: the samples, with those of each group shuffled among that group's places."""
    chances, shuffled = permute(np.arange(len(samples)), len(samples), key), np.empty_like(samples)
    shuffled[np.argsort(groups, kind="stable")] = samples[np.lexsort((chances, groups))]
    return shuffled
