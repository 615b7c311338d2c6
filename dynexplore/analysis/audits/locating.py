"""Finding where the slots of someone else's batch came from, by their content."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore.analysis.audits.hashing import Hashes, hash_rows
from dynexplore.catalog import Indices, extra_rows
from dynexplore.frame_columns import read_flag, steps_of_rows
from dynexplore.trajectories import TrajectorySet

MAX_STRIDE = 64
PADDING, UNKNOWN = -1, -2


@dataclass(frozen=True)
class Origins:
    """For each slot of a sample, its row in the index, ``PADDING`` or ``UNKNOWN``. A ``stride`` if it shows one."""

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
        self.starts, self.episodes = np.cumsum(sizes) - sizes, np.repeat(np.arange(len(data)), sizes)
        self._ends = self.starts + sizes - 1
        self.wanted = np.array([split in (None, own) for own in data.splits], bool)
        frames = steps_of_rows(data, field)
        flags = [read_flag(data, key) for key in ("valid", "continuity_id")]
        self._valid, self._continuity = (None if flag is None else flag[frames] for flag in flags)

    def explain(self, hashes: Hashes, marked: NDArray[np.bool_], usual_stride: int = 1) -> Origins:
        """The reading of a sample that is kindest to its mask, so that repeated rows raise no false alarm."""
        first, last = _without_padding(hashes)
        for slots in (np.flatnonzero(marked), np.arange(first, last + 1)):
            if len(slots) and (origins := self._as_one_run(hashes, marked, slots, usual_stride)):
                return origins
        return self._piece_by_piece(hashes, first, last)

    def is_excused(self, row: int, neighbour: int) -> bool:
        """Whether the dataset itself marks a row as not valid, or as cut off from a neighbour."""
        broken = self._continuity is not None and self._continuity[row] != self._continuity[neighbour]
        return bool(broken or (self._valid is not None and not self._valid[row]))

    def _candidates(self, hash: np.uint64) -> Indices:
        return self._order[self._sorted.searchsorted(hash) : self._sorted.searchsorted(hash, side="right")]

    def _holds(self, rows: Indices, hash: np.uint64, episodes: Indices) -> NDArray[np.bool_]:
        clipped = np.clip(rows, 0, len(self._hashes) - 1)
        holds: NDArray[np.bool_] = (
            (clipped == rows) & (self._hashes[clipped] == hash) & (self.episodes[clipped] == episodes)
        )
        return holds

    def _as_one_run(
        self, hashes: Hashes, marked: NDArray[np.bool_], slots: Indices, usual_stride: int
    ) -> Origins | None:
        """``slots`` as rows of one episode at a constant stride, with whichever other slots continue them."""
        first, last = _without_padding(hashes)
        frequencies = self._sorted.searchsorted(hashes[slots], side="right") - self._sorted.searchsorted(
            hashes[slots]
        )
        pivot, *others = slots[frequencies.argsort(kind="stable")].tolist()
        for stride in dict.fromkeys([usual_stride, *range(1, MAX_STRIDE + 1)]) if frequencies.min() else ():
            rows = self._candidates(hashes[pivot])
            for slot in others:
                rows = rows[self._holds(rows + (slot - pivot) * stride, hashes[slot], self.episodes[rows])]
                if not len(rows):
                    break
            if len(rows):
                break
        else:
            return None
        rest = [
            slot
            for slot in range(len(hashes))
            if slot not in slots and (marked[slot] or first <= slot <= last)
        ]
        continued = np.array(
            [self._holds(rows + (s - pivot) * stride, hashes[s], self.episodes[rows]) for s in rest]
        ).reshape(len(rest), len(rows))
        merit = 2 * continued.sum(axis=0) + self.wanted[self.episodes[rows]]
        best = int(merit.argmax())
        found = [
            *slots.tolist(),
            *(
                slot
                for slot, holds in zip(rest, continued[:, best], strict=True)
                if holds and (marked[slot] or hashes[slot])
            ),
        ]
        origins = np.where(
            (np.arange(len(hashes)) < first) | (np.arange(len(hashes)) > last) | (hashes == 0),
            PADDING,
            UNKNOWN,
        )
        episode = self.episodes[rows[best]]
        edges = self._hashes[[self.starts[episode], self._ends[episode]]]
        origins[np.isin(hashes, edges) & ~marked] = PADDING  # A step past the episode, clamped to its edge.
        origins[found] = rows[best] + (np.array(found) - pivot) * stride
        for slot in (first, last):  # Of the repeats at an edge, any one may be the real slot.
            if (
                0 <= slot < len(hashes)
                and slot not in slots
                and (hashes[slots] == hashes[slot]).any()
                and not marked[slot]
            ):
                origins[slot] = PADDING
        ambiguous = bool(np.count_nonzero(merit // 2 == merit[best] // 2) > 1)
        return Origins(origins, ambiguous, stride if others and not ambiguous else None)

    def _piece_by_piece(self, hashes: Hashes, first: int, last: int) -> Origins:
        """The longest runs from left to right, each as near after the one before as its content allows."""
        origins, slot, previous, ambiguous = np.full(len(hashes), PADDING), first, -1, False
        while slot <= last:
            rows, size = self._candidates(hashes[slot]), 1
            while slot + size <= last and len(
                longer := rows[self._holds(rows + size, hashes[slot + size], self.episodes[rows])]
            ):
                rows, size = longer, size + 1
            if len(rows):
                cost: Any = ~self.wanted[self.episodes[rows]] if previous < 0 else np.abs(rows - previous - 1)
                origins[slot : slot + size] = rows[cost.argmin()] + np.arange(size)
                previous, ambiguous = int(origins[slot + size - 1]), ambiguous or len(rows) > 1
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
