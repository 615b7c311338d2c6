"""Finding where the slots of someone else's batch came from, by their content."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore.analysis.audits.hashing import Hashes, hash_rows
from dynexplore.data.catalog import extra_rows
from dynexplore.data.slots import Indices
from dynexplore.data.step_columns import read_flag, read_usable, steps_of_rows
from dynexplore.data.trajectories import TrajectorySet

MAX_STRIDE = 64
PADDING, UNKNOWN = -1, -2


@dataclass(frozen=True)
class Origins:
    """Where one sample came from.

    Attributes:
        rows: For each slot, its row in the index, or ``PADDING`` or ``UNKNOWN``.
        ambiguous: Whether another place fits as well.
        stride: The steps from one slot to the next, if the sample shows it.
    """

    rows: Indices
    ambiguous: bool = False
    stride: int | None = None


class RowIndex:
    """A hash of every row of one field, with the trajectories back to back."""

    def __init__(self, data: TrajectorySet, field: str, split: str | None) -> None:
        parts = [hash_rows(block.reshape(len(block), -1)) for _, block in data.stream([field])]
        self._hashes = np.concatenate([np.empty(0, np.uint64), *parts])
        self._order = self._hashes.argsort(kind="stable")
        self._sorted = self._hashes[self._order]
        sizes = data.lengths + extra_rows(field)
        self.starts = np.cumsum(sizes) - sizes
        self.episodes = np.repeat(np.arange(len(data)), sizes)
        self._ends = self.starts + sizes - 1
        self._first_hashes = set(self._hashes[self.starts].tolist())
        self._last_hashes = set(self._hashes[self._ends].tolist())
        self.wanted = np.array([split in (None, its_split) for its_split in data.splits], bool)
        steps = steps_of_rows(data, field)
        flags = read_usable(data), read_flag(data, "continuity_id")
        self._valid, self._continuity = (None if flag is None else flag[steps] for flag in flags)

    def explain(self, hashes: Hashes, marked: NDArray[np.bool_], usual_stride: int | None = None) -> Origins:
        """Where each slot came from. For a row that occurs more than once, the place that agrees with the mask."""
        first, last = _without_padding(hashes)
        # The real slots are first taken to be those of the mask, and then those that do not look like padding.
        choices = [slots for slots in (np.flatnonzero(marked), np.arange(first, last + 1)) if len(slots)]
        for slots in choices:
            if origins := self._as_one_stretch(hashes, marked, slots, usual_stride):
                return origins
        pieces = self._piece_by_piece(hashes, first, last)
        if (np.diff(pieces.rows[pieces.rows >= 0]) != 1).any() and not self._joins_two_episodes(hashes):
            for slots in choices:
                if origins := self._as_uneven_steps(hashes, slots):
                    return origins
        return pieces

    def may_be_masked(self, row: int, neighbour: int) -> bool:
        """Whether the dataset itself marks a row as not valid, or as cut off from a neighbour."""
        broken = self._continuity is not None and self._continuity[row] != self._continuity[neighbour]
        return bool(broken or (self._valid is not None and not self._valid[row]))

    def _candidates(self, hash: np.uint64) -> Indices:
        return self._order[self._sorted.searchsorted(hash) : self._sorted.searchsorted(hash, side="right")]

    def _holds(self, rows: Indices, hash: np.uint64 | Hashes, episodes: Indices) -> NDArray[np.bool_]:
        """Whether each of the rows exists, has this hash, and lies in its entry of ``episodes``."""
        clipped = np.clip(rows, 0, len(self._hashes) - 1)
        holds: NDArray[np.bool_] = (
            (clipped == rows) & (self._hashes[clipped] == hash) & (self.episodes[clipped] == episodes)
        )
        return holds

    def _as_one_stretch(
        self, hashes: Hashes, marked: NDArray[np.bool_], slots: Indices, usual_stride: int | None
    ) -> Origins | None:
        """``slots`` as rows of one episode at a constant stride, with whichever other slots continue them."""
        first, last = _without_padding(hashes)
        if not (match := self._with_one_stride(hashes, slots, usual_stride)):
            return None
        pivot, rows, stride = match
        # Of the places that fit, take the one that best explains the other slots, and then one in the right split.
        rest = np.setdiff1d(np.union1d(np.flatnonzero(marked), np.arange(first, last + 1)), slots)
        episodes, wished = self.episodes[rows], rows + (rest[:, None] - pivot) * stride  # [rest, candidate]
        continued = self._holds(wished, hashes[rest, None], episodes)
        nearest = wished.clip(self.starts[episodes], self._ends[episodes])
        past_the_edge = (
            ~marked[rest, None] & (nearest != wished) & (self._hashes[nearest] == hashes[rest, None])
        )
        merit = 2 * (continued + 2 * past_the_edge).sum(axis=0) + self.wanted[episodes]
        best = int(merit.argmax())
        origins, clamped = self._unplaced(hashes, rows[best])
        # Only the batch's stride can tell a masked step at an episode's edge from one clamped to it.
        is_padding = ~marked & ((hashes == 0) | (clamped & (stride != usual_stride)))
        found = np.append(slots, rest[continued[:, best] & ~is_padding[rest]])
        origins[clamped & ~marked] = PADDING
        origins[found] = rows[best] + (found - pivot) * stride
        for slot in (first, last):  # Of the repeats at an edge, any one may be the real slot.
            is_masked = 0 <= slot < len(hashes) and slot not in slots and not marked[slot]
            if is_masked and (hashes[slots] == hashes[slot]).any():
                origins[slot] = PADDING
        ambiguous = bool(np.count_nonzero(merit // 2 == merit[best] // 2) > 1)
        return Origins(origins, ambiguous, stride if len(slots) > 1 and not ambiguous else None)

    def _with_one_stride(
        self, hashes: Hashes, slots: Indices, usual_stride: int | None
    ) -> tuple[int, Indices, int] | None:
        """The slot whose row is rarest, the rows that it can be, and the first stride at which all ``slots`` fit."""
        wanted = hashes[slots]
        frequencies = self._sorted.searchsorted(wanted, side="right") - self._sorted.searchsorted(wanted)
        if not frequencies.min():
            return None
        pivot, *others = slots[frequencies.argsort(kind="stable")].tolist()
        for stride in dict.fromkeys([usual_stride or 1, *range(1, MAX_STRIDE + 1)]):
            rows = self._candidates(hashes[pivot])
            for slot in others:
                rows = rows[self._holds(rows + (slot - pivot) * stride, hashes[slot], self.episodes[rows])]
                if not len(rows):
                    break
            if len(rows):
                return pivot, rows, stride
        return None

    def _as_uneven_steps(self, hashes: Hashes, slots: Indices) -> Origins | None:
        """``slots`` as rising rows of one episode, as close together as they can be."""
        paths = self._candidates(hashes[slots[0]])[None]
        for slot in slots[1:]:
            later = np.append(self._candidates(hashes[slot]), len(self._hashes))
            following = later[later.searchsorted(paths[-1], side="right")]
            paths = np.vstack([paths, following])[:, following <= self._ends[self.episodes[paths[0]]]]
        if not paths.size:
            return None
        reach = paths[-1] - paths[0]
        best = np.lexsort((~self.wanted[self.episodes[paths[0]]], reach))[0]
        origins, clamped = self._unplaced(hashes, paths[0, best])
        origins[clamped], origins[slots] = PADDING, paths[:, best]
        return Origins(origins, bool(np.count_nonzero(reach == reach[best]) > 1))

    def _unplaced(self, hashes: Hashes, row: int) -> tuple[Indices, NDArray[np.bool_]]:
        """Each slot as ``PADDING`` or ``UNKNOWN``, and whether it equals an edge of the episode of ``row``."""
        (first, last), slots, episode = _without_padding(hashes), np.arange(len(hashes)), self.episodes[row]
        origins = np.where((slots < first) | (slots > last) | (hashes == 0), PADDING, UNKNOWN)
        return origins, np.isin(hashes, self._hashes[[self.starts[episode], self._ends[episode]]])

    def _joins_two_episodes(self, hashes: Hashes) -> bool:
        """Whether some episode's last row is followed by some episode's first."""
        return any(a in self._last_hashes and b in self._first_hashes for a, b in pairwise(hashes.tolist()))

    def _piece_by_piece(self, hashes: Hashes, first: int, last: int) -> Origins:
        """The longest stretches from left to right, each as near after the one before as its content allows."""
        origins = np.full(len(hashes), PADDING)
        slot = first
        previous = -1
        ambiguous = False
        while slot <= last:
            rows, size = self._candidates(hashes[slot]), 1
            while slot + size <= last:
                longer = rows[self._holds(rows + size, hashes[slot + size], self.episodes[rows])]
                if not len(longer):
                    break
                rows, size = longer, size + 1
            if len(rows):
                cost: Any = ~self.wanted[self.episodes[rows]] if previous < 0 else np.abs(rows - previous - 1)
                origins[slot : slot + size] = rows[cost.argmin()] + np.arange(size)
                previous = int(origins[slot + size - 1])
                ambiguous = ambiguous or len(rows) > 1
            elif hashes[slot]:
                origins[slot] = UNKNOWN
            slot += size
        return Origins(origins, ambiguous)


def _without_padding(hashes: Hashes) -> tuple[int, int]:
    """The first and last slot that are neither zeros nor repeats at an edge. The first is past the last if none is."""
    filled = np.flatnonzero(hashes)
    if not len(filled):
        return 0, -1
    first, last = int(filled[0]), int(filled[-1])
    while last > first and hashes[last] == hashes[last - 1]:
        last -= 1
    while first < last and hashes[first] == hashes[first + 1]:
        first += 1
    return first, last
