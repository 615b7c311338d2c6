"""The order of a mixture: which part supplies each place of an endless stream, in exact shares."""

import heapq
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from dynexplore.data.slots import Indices
from dynexplore.sampling.loading.order import WindowSampler

SMALLEST_SHARE = 1e-6


class ShareSchedule:
    """Says which part supplies each place of the stream, from ``place`` on.

    A part may take a turn while it is below its share, and of those the one whose next turn is due soonest
    does. No part is then ever a whole turn ahead or behind.

    Attributes:
        taken: How many turns each part has had.
    """

    def __init__(self, shares: Sequence[Fraction], place: int) -> None:
        self._total = math.lcm(*(share.denominator for share in shares))
        self._weights = [int(share * self._total) for share in shares]
        # Resuming need not replay the whole stream. Two schedules that start from different counts, each within
        # one turn of the shares, agree once every part has had a turn. So this starts from such counts a little
        # before `place`, by two turns of the rarest part, and plays on from there.
        self._place = max(0, place - 2 * math.ceil(1 / min(shares)))
        self.taken = [self._place * weight // self._total for weight in self._weights]
        behind = [part for part, weight in enumerate(self._weights) if self._place * weight % self._total]
        for part in behind[: self._place - sum(self.taken)]:
            self.taken[part] += 1
        self.next(place - self._place)

    def next(self, places: int) -> Indices:
        """The part that takes each of the next ``places`` turns."""
        total, weights, taken = self._total, self._weights, self.taken
        waiting = sorted((taken[part] * total // weight, part) for part, weight in enumerate(weights))
        ready: list[tuple[float, int]] = []
        turns = []
        for place in range(self._place, self._place + places):
            while waiting and waiting[0][0] <= place:
                part = heapq.heappop(waiting)[1]
                heapq.heappush(ready, ((taken[part] + 1) * total / weights[part], part))
            turns.append(part := heapq.heappop(ready)[1])
            taken[part] += 1
            heapq.heappush(waiting, (taken[part] * total // weights[part], part))
        self._place += places
        return np.array(turns, np.int64)


class MixedOrder(WindowSampler):
    """Indices into parts of ``sizes`` that lie back to back. The stream runs on from one epoch to the next."""

    def __init__(
        self, sizes: Mapping[str, int], shares: Sequence[Fraction], batch_size: int, **options: Any
    ) -> None:
        self._sizes, self._exact_shares = sizes, shares
        super().__init__(sum(sizes.values()), batch_size, **options)

    def _shares(self) -> list[float]:
        return list(map(float, self._exact_shares))

    def _stream(self, epoch: int, edges: Sequence[int]) -> Iterator[tuple[Indices, Indices]]:
        schedule = ShareSchedule(self._exact_shares, epoch * self.delivered + edges[0])
        for first, stop in itertools.pairwise(edges):
            before, start = list(schedule.taken), 0
            parts = schedule.next(stop - first)
            samples, laps = np.empty((2, stop - first), np.int64)
            for part, (name, count) in enumerate(self._sizes.items()):
                own_laps, places = np.divmod(np.arange(before[part], schedule.taken[part]), count)
                for lap in np.unique(own_laps).tolist():  # Each lap through a part has its own order.
                    in_lap = slice(*own_laps.searchsorted([lap, lap + 1]))
                    places[in_lap] = self._shuffled(part, places[in_lap], count, f"{self.seed}:{name}:{lap}")
                samples[parts == part], laps[parts == part] = start + places, own_laps
                start += count
            yield samples, laps
