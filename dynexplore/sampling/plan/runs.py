"""The one run finder: which steps are usable, where a run ends, and why it ends there.

A run is a longest stretch of usable steps in unbroken time. No slot of a sample, a window or a context
reaches past its anchor's run.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore.data.slots import Indices, Offsets, Slots
from dynexplore.sampling.plan.intervals import Intervals

TIME_GAP = "time_gap"  # The column that says how far the timestamp jumps before each step. 0 is no gap.


class Reason(IntEnum):
    """A real slot is ``history`` or, from the anchor on, ``target``. A masked one has the first other that applies."""

    history = 0
    target = 1
    before_start = 2
    after_end = 3
    invalid_frame = 4
    generation_filtered = 5
    time_gap = 6
    continuity_break = 7
    segment_boundary = 8
    segment_rejected = 9
    excluded = 10
    stale = 11


@dataclass(frozen=True)
class Anchors:
    """The steps that B samples are built around: each one's trajectory, its step there, and its run."""

    positions: Indices
    steps: Indices
    runs: Indices

    def __len__(self) -> int:
        return len(self.steps)


class Runs:
    """The runs of some trajectories under one mode and filter, in order of trajectory and step.

    Attributes:
        positions, first, last: int64 ``[R]``, each run's trajectory and its first and last step there.
        last_state: int64 ``[R]``, its last row of a state. That is the final row where the run ends with
            its trajectory. Elsewhere the row after the last step lies across the break.
        counts: int64 ``[N]``, the usable steps of each trajectory.
    """

    def __init__(
        self,
        starts: Indices,
        ends: Indices,
        final_rows: NDArray[np.bool_],
        columns: Mapping[str, NDArray[Any]],
        mode: str,
        generations: tuple[int, ...] | None,
    ) -> None:
        used = ["valid", "continuity_id", "excluded", "stale"]
        if mode == "segment":
            used += ["segment_id", "segment_accepted"]
        if generations is not None:
            used.append("generations")
        if absent := [key for key in ("segment_id", "generations") if key in used and key not in columns]:
            raise ValueError(
                f"This spec's mode or filter needs {' and '.join(absent)}, which the data lacks."
            )
        self._columns = {key: columns[key] for key in used if key in columns}
        if TIME_GAP in columns:
            self._columns["gaps_passed"] = np.cumsum(columns[TIME_GAP] != 0)
        self._starts, self._ends, self._generations = starts, ends, generations

        opens, closes = self._find() if self._columns else (starts[:-1], starts[1:] - 1)
        self.positions: Indices = np.searchsorted(starts, opens, side="right") - 1
        self.first, self.last = opens - starts[self.positions], closes - starts[self.positions]
        self.last_state = self.last + (
            (closes + 1 == starts[self.positions + 1]) & final_rows[self.positions]
        )
        self._opens = opens
        self._steps_before_run = np.cumsum(np.append(0, closes - opens + 1))
        self._run_of = Intervals(self._steps_before_run)
        self._steps_before_trajectory = self._steps_before_run[np.searchsorted(opens, starts)]
        self.counts: Indices = np.diff(self._steps_before_trajectory)

    def __len__(self) -> int:
        return len(self.first)

    @cached_property
    def usable(self) -> Indices:
        """The positions of the trajectories that have a usable step."""
        return np.flatnonzero(self.counts)

    @cached_property
    def cumulative_counts(self) -> Indices:
        return np.cumsum(self.counts[self.usable])

    def nth(self, positions: Indices, numbers: Indices) -> Anchors:
        """Usable step ``numbers[i]``, counted from 0, of trajectory ``positions[i]``."""
        places = self._steps_before_trajectory[positions] + numbers
        runs = self._run_of.find(places)
        return Anchors(positions, self.first[runs] + places - self._steps_before_run[runs], runs)

    def every(self) -> Anchors:
        """All usable steps."""
        positions = np.repeat(np.arange(len(self.counts)), self.counts)
        return self.nth(positions, np.arange(len(positions)) - self._steps_before_trajectory[positions])

    def at(self, positions: Indices, steps: Indices) -> Anchors:
        """The given steps, which must be usable."""
        runs = self._opens.searchsorted(self._starts[positions] + steps, side="right") - 1
        return Anchors(positions, steps, runs)

    def slots(self, anchors: Anchors, offsets: Offsets, *, of_state: bool = False) -> Slots:
        """The slots at ``offsets`` from each anchor, clipped to its run."""
        last = self.last_state if of_state else self.last
        return Slots(anchors.steps, self.first.take(anchors.runs), last.take(anchors.runs), offsets)

    def why(self, positions: Indices, steps: Indices, anchors: Indices) -> NDArray[np.int8]:
        """Why each step cannot join the run of its anchor, or ``Reason.target`` if it can.

        With the steps as their own anchors, this says why they are not usable.
        """
        starts, limit = self._starts[positions], self._starts[positions + 1] - 1
        faults = self._faults(
            np.clip(starts + steps, starts, limit), np.clip(starts + anchors, starts, limit)
        )
        faults = {Reason.before_start: steps < 0, Reason.after_end: steps >= self._ends[positions], **faults}
        return np.select(list(faults.values()), list(map(int, faults)), int(Reason.target)).astype(np.int8)

    @cached_property
    def endings(self) -> tuple[NDArray[np.int8], NDArray[np.int8]]:
        """``[R]`` each: why every run goes no further back, and no further on."""
        return (
            self.why(self.positions, self.first - 1, self.first),
            self.why(self.positions, self.last + 1, self.last),
        )

    def reasons(self, anchors: Anchors, slots: Slots) -> NDArray[np.int8]:
        """``[B, W]``: the Reason of each slot. A masked one has that of the end of the run that it passed."""
        early = slots.wanted < self.first[anchors.runs, None]
        masked = np.where(early, *(ending[anchors.runs, None] for ending in self.endings))
        real = np.where(slots.wanted < anchors.steps[:, None], Reason.history, Reason.target)
        return np.where(slots.real, real, masked).astype(np.int8)

    def _find(self) -> tuple[Indices, Indices]:
        """The flat places of each run's first and last step."""
        everything, before, after = slice(None), slice(None, -1), slice(1, None)
        usable = ~np.logical_or.reduce(list(self._faults(everything, everything).values()))
        joined = usable[before] & ~np.logical_or.reduce(list(self._faults(after, before).values()))
        joined[self._starts[1:-1] - 1] = False
        return (
            np.flatnonzero(usable & ~np.append(False, joined)[: len(usable)]),
            np.flatnonzero(usable & ~np.append(joined, False)[: len(usable)]),
        )

    def _faults(self, steps: Any, anchors: Any) -> dict[Reason, NDArray[np.bool_]]:
        """Each test that the steps at these flat places fail against their anchors, in order of precedence."""
        columns, faults = self._columns, {}
        if "valid" in columns:
            faults[Reason.invalid_frame] = ~columns["valid"][steps]
        if self._generations is not None:
            faults[Reason.generation_filtered] = ~np.isin(columns["generations"][steps], self._generations)
        for reason, key in (
            (Reason.time_gap, "gaps_passed"),
            (Reason.continuity_break, "continuity_id"),
            (Reason.segment_boundary, "segment_id"),
        ):
            if key in columns:
                faults[reason] = (columns[key][steps] < 0) | (columns[key][steps] != columns[key][anchors])
        if "segment_accepted" in columns:
            faults[Reason.segment_rejected] = ~columns["segment_accepted"][steps]
        for reason in (Reason.excluded, Reason.stale):
            if reason.name in columns:
                faults[reason] = columns[reason.name][steps]
        return faults
