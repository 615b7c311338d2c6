"""The one arithmetic of masks: which frames are eligible, where a context ends, and why it ends there.

A run is a longest stretch of eligible frames that a context may cross. A context is its anchor's run, cut
to the spec's reach. The samplers, the explanations and the figures all ask here.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore.data.catalog import Indices
from dynexplore.sampling.spans import Spans
from dynexplore.sources.spec import SequenceSpecCfg


class Reason(IntEnum):
    """What a slot is. Of the reasons to be masked, the first that applies counts."""

    history = 0
    target = 1
    before_start = 2
    after_end = 3
    invalid_frame = 4
    generation_filtered = 5
    continuity_break = 6
    segment_boundary = 7
    segment_rejected = 8


@dataclass(frozen=True)
class Anchors:
    """Eligible frames: each one's ``rows``, its ``frames`` within that row, and the ``runs`` that hold them."""

    rows: Indices
    frames: Indices
    runs: Indices


class Runs:
    """The runs of a layout under one mode and filter.

    Attributes:
        rows, first, last: int64 ``[R]``, each run's episode and its first and last frame there.
        counts: int64 ``[E]``, the eligible frames of each episode.
    """

    def __init__(
        self,
        starts: Indices,
        ends: Indices,
        columns: Mapping[str, NDArray[Any]],
        mode: str,
        generations: tuple[int, ...] | None,
    ) -> None:
        needed = ["segment_id"] * (mode == "segment") + ["generations"] * (generations is not None)
        if absent := [key for key in needed if key not in columns]:
            raise ValueError(
                f"This spec's mode or filter needs {' and '.join(absent)}, which the data lacks."
            )
        used = ["valid", "continuity_id", *needed, *["segment_accepted"] * (mode == "segment")]
        self._columns = {key: columns[key] for key in used if key in columns}
        self._starts, self._ends, self._generations = starts, ends, generations

        everything, before, after = slice(None), slice(None, -1), slice(1, None)
        eligible = ~np.logical_or.reduce(list(self._faults(everything, everything).values()))
        joined = eligible[before] & ~np.logical_or.reduce(list(self._faults(after, before).values()))
        joined[starts[1:-1] - 1] = False
        opens = np.flatnonzero(eligible & ~np.append(False, joined)[: len(eligible)])
        closes = np.flatnonzero(eligible & ~np.append(joined, False)[: len(eligible)])
        self.rows = np.searchsorted(starts, opens, side="right") - 1
        self.first, self.last = opens - starts[self.rows], closes - starts[self.rows]
        self._opens = opens
        self._before_run = np.cumsum(np.append(0, closes - opens + 1))  # Eligible frames, that is.
        self._before_row = self._before_run[np.searchsorted(opens, starts)]
        self.counts: Indices = np.diff(self._before_row)

    @cached_property
    def episodes(self) -> Indices:
        """The rows that have an eligible frame."""
        return np.flatnonzero(self.counts)

    @cached_property
    def cumulative_counts(self) -> Indices:
        return np.cumsum(self.counts[self.episodes])

    def nth(self, rows: Indices, numbers: Indices) -> Anchors:
        """Eligible frame ``numbers[i]``, counted from 0, of episode ``rows[i]``."""
        places = self._before_row[rows] + numbers
        runs = self._before_run.searchsorted(places, side="right") - 1
        return Anchors(rows, self.first[runs] + places - self._before_run[runs], runs)

    def every(self) -> Anchors:
        """All eligible frames."""
        rows = np.repeat(np.arange(len(self.counts)), self.counts)
        return self.nth(rows, np.arange(len(rows)) - self._before_row[rows])

    def at(self, rows: Indices, frames: Indices) -> Anchors:
        """The given frames, which must be eligible."""
        return Anchors(rows, frames, self._opens.searchsorted(self._starts[rows] + frames, side="right") - 1)

    def spans(self, anchors: Anchors, spec: SequenceSpecCfg) -> Spans:
        """The frames in each context's slots."""
        origin = anchors.frames - (spec.history_length - 1)
        first = np.maximum(origin, self.first[anchors.runs])
        last = np.minimum(origin + (spec.slots - 1), self.last[anchors.runs])
        return Spans(origin, first, last, spec.slots)

    def why(self, rows: Indices, frames: Indices, anchors: Indices) -> NDArray[np.int8]:
        """Why each frame cannot join the context of its anchor, or ``Reason.target`` if it can.

        With the frames as their own anchors, this says why they are not eligible.
        """
        starts, limit = self._starts[rows], self._starts[rows + 1] - 1
        faults = self._faults(
            np.clip(starts + frames, starts, limit), np.clip(starts + anchors, starts, limit)
        )
        faults = {Reason.before_start: frames < 0, Reason.after_end: frames >= self._ends[rows], **faults}
        return np.select(list(faults.values()), list(map(int, faults)), int(Reason.target)).astype(np.int8)

    @cached_property
    def endings(self) -> tuple[NDArray[np.int8], NDArray[np.int8]]:
        """``[R]`` each: why every run goes no further back, and no further on."""
        return self.why(self.rows, self.first - 1, self.first), self.why(self.rows, self.last + 1, self.last)

    def reasons(self, anchors: Anchors, spec: SequenceSpecCfg) -> NDArray[np.int8]:
        """``[B, slots]``: the Reason of each slot of each context."""
        early = np.array(spec.offsets) < 0
        masked = np.where(early, *(ending[anchors.runs, None] for ending in self.endings))
        real = np.where(early, Reason.history, Reason.target)
        return np.where(self.spans(anchors, spec).real, real, masked).astype(np.int8)

    def _faults(self, frames: Any, anchors: Any) -> dict[Reason, NDArray[np.bool_]]:
        """Each test that the frames at these flat places fail against their anchors, in order of precedence."""
        columns = self._columns
        faults = {Reason.invalid_frame: ~columns["valid"][frames]}
        if self._generations is not None:
            faults[Reason.generation_filtered] = ~np.isin(columns["generations"][frames], self._generations)
        for reason, key in (
            (Reason.continuity_break, "continuity_id"),
            (Reason.segment_boundary, "segment_id"),
        ):
            if key in columns:
                faults[reason] = (columns[key][frames] < 0) | (columns[key][frames] != columns[key][anchors])
        if "segment_accepted" in columns:
            faults[Reason.segment_rejected] = ~columns["segment_accepted"][frames]
        return faults
