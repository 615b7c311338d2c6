"""Step flags: which steps are usable and where time breaks, without the data itself."""

from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from dynexplore._base import arguments
from dynexplore.data.catalog import extra_rows
from dynexplore.data.slots import Indices
from dynexplore.data.staleness import read_stale
from dynexplore.data.step_columns import find_gaps, read_excluded, read_final_rows, read_flag, read_ticks
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.sampling.plan.runs import TIME_GAP, Runs

BREAKS = ("valid", "continuity_id", "timestamp")  # The fields that can end a run.
KEPT_RUNS = 16


class RunRule(Protocol):
    """What else ends a run, for EmbodiChain's contexts."""

    @property
    def sampling_mode(self) -> str: ...

    @property
    def generations(self) -> tuple[int, ...] | None: ...


class StepFlags:
    """The flags of the steps of N trajectories, which lie back to back. They never change.

    Attributes:
        lengths: int64 ``[N]``.
        starts: int64 ``[N + 1]``: step t of trajectory n is at ``starts[n] + t`` in each column.
        columns: The flags and IDs that the data has, such as ``valid`` and ``continuity_id``, and ``TIME_GAP``.
        final_rows: bool ``[N]``, whether a state's final row follows the last step without a break.
        fields: The fields whose staleness the column ``stale`` holds, or None for all.
        is_padded: Whether the trajectories are rows of one length, filled up with invalid steps.
    """

    is_padded = False

    def __init__(
        self,
        lengths: Indices,
        columns: Mapping[str, NDArray[Any]],
        final_rows: NDArray[np.bool_] | None = None,
        fields: Collection[str] | None = None,
    ) -> None:
        self.lengths, self.columns, self.fields = lengths, columns, fields
        self.starts: Indices = np.cumsum(np.append(0, lengths))
        self.final_rows = np.ones(len(lengths), bool) if final_rows is None else final_rows
        self._runs: dict[object, Runs] = {}

    def __len__(self) -> int:
        return len(self.lengths)

    def column(self, name: str, position: int) -> NDArray[Any]:
        """``[T]``: one trajectory's part of a column."""
        return self.columns[name][self.starts[position] : self.starts[position + 1]]

    def runs(self, rule: RunRule | None = None) -> Runs:
        """The runs, found once for each mode and filter."""
        key = ("episode", None) if rule is None else (rule.sampling_mode, rule.generations)
        if (runs := self._runs.get(key)) is None:
            runs = Runs(self.starts, self.ends, self.final_rows, self.columns, *key)
            self._runs = {**dict(list(self._runs.items())[-KEPT_RUNS:]), key: runs}
        return runs

    @cached_property
    def ends(self) -> Indices:
        """``[N]``: one past each trajectory's last valid step, or 0 if it has none."""
        if "valid" not in self.columns:
            return self.lengths
        valid, edges = self.columns["valid"], self.starts[1:]
        last = valid & ~np.append(valid[1:], False)
        last[edges - 1] = valid[edges - 1]
        stops = np.append(0, np.flatnonzero(last) + 1)
        ends: Indices = np.maximum(
            stops[np.searchsorted(stops, edges, side="right") - 1] - self.starts[:-1], 0
        )
        return ends

    def with_breaks(self, before: NDArray[np.bool_]) -> "StepFlags":
        """These flags, with time also broken before the given steps."""
        continuity = with_new_ids(self.columns.get("continuity_id"), before, self.lengths)
        return StepFlags(
            self.lengths, {**self.columns, "continuity_id": continuity}, self.final_rows, self.fields
        )

    def usable_rows(self, field: str) -> NDArray[np.bool_]:
        """For every row of a field, back to back, whether it is in a run."""
        runs, extra = self.runs(), extra_rows(field)
        starts = (self.starts + extra * np.arange(len(self.starts)))[runs.positions]
        size = int(self.starts[-1]) + extra * len(self)
        edges = np.zeros(size + 1, np.int8)
        edges[starts + runs.first] += 1
        edges[starts + (runs.last_state if extra else runs.last) + 1] -= 1
        return edges[:-1].cumsum(dtype=np.int8).view(bool)


def read_step_flags(
    data: TrajectorySet,
    breaks: Collection[str] = BREAKS,
    dt: float | None = None,
    fields: Collection[str] | None = None,
) -> StepFlags:
    """The flags of a dataset, from those of the fields named in ``breaks`` that it has, and its exclusions.

    Args:
        dt: Stands in for the dataset's own.
        fields: The full names of those that are used, by default all. Only they can make a step stale.
    """
    for name in breaks:
        arguments.one_of("Each of breaks", name, BREAKS)
    columns: dict[str, NDArray[Any]] = {}
    final_rows, last_steps = np.ones(len(data), bool), np.cumsum(data.lengths) - 1
    if (excluded := read_excluded(data)) is not None:
        columns["excluded"] = excluded
    if (stale := read_stale(data, fields)) is not None:
        columns["stale"] = stale
    if "valid" in breaks and (valid := read_flag(data, "valid")) is not None:
        columns["valid"] = valid != 0
        if (final := read_final_rows(data, "valid")) is not None:
            final_rows &= final != 0
    if "continuity_id" in breaks and (continuity := read_flag(data, "continuity_id")) is not None:
        columns["continuity_id"] = np.nan_to_num(continuity, nan=-1)
        if (final := read_final_rows(data, "continuity_id")) is not None:
            final_rows &= final == continuity[last_steps]
    if "timestamp" in breaks and (gaps := find_gaps(data, dt or data.dt)) is not None:
        before_steps, before_final_rows = gaps
        final_rows &= ~before_final_rows
        columns |= time_gaps(data, before_steps, columns.get("continuity_id"))
    return StepFlags(data.lengths, columns, final_rows, fields)


def time_gaps(
    data: TrajectorySet, before_steps: NDArray[np.bool_], continuity: NDArray[Any] | None
) -> dict[str, NDArray[Any]]:
    """The column ``TIME_GAP``, if the timestamp jumps anywhere that the data declares no break."""
    is_gap = before_steps.copy()
    is_gap[np.cumsum(data.lengths) - data.lengths] = False
    if continuity is not None:
        is_gap[1:] &= continuity[1:] == continuity[:-1]
    ticks = read_ticks(data) if is_gap.any() else None
    return {} if ticks is None else {TIME_GAP: np.where(is_gap, ticks, 0)}


def with_new_ids(continuity: NDArray[Any] | None, gaps: NDArray[np.bool_], lengths: Indices) -> NDArray[Any]:
    """The continuity IDs, with new ones after each gap. A trajectory without a gap keeps its own."""
    firsts = np.cumsum(lengths) - lengths
    if continuity is None and np.count_nonzero(gaps) == np.count_nonzero(gaps[firsts]):
        return np.zeros(len(gaps), np.int64)
    passed = np.cumsum(gaps, dtype=np.int64)
    passed -= np.repeat(passed[firsts], lengths)
    if continuity is None or not len(lengths):
        return passed
    continuity = continuity.astype(np.result_type(continuity, np.int64))
    unused = np.repeat(np.maximum.reduceat(continuity, firsts) + 1, lengths)
    return np.where(continuity < 0, continuity, continuity + passed * unused)
