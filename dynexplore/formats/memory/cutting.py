"""Where the episodes of one buffer end, by the values of its markers."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dynexplore._base.wording import count
from dynexplore.data.meaning import ROW_LISTS
from dynexplore.data.slots import Indices
from dynexplore.errors import DatasetError
from dynexplore.formats.listing import Episode
from dynexplore.formats.memory.markers import Markers, place_of

Columns = Mapping[str, NDArray[Any]]
_StopsByMarker = dict[tuple[str, str], Indices]  # By the argument that names a marker, and the marker's name.

# Sorting a few late rows into place breaks a stretch in two or three places. Merging two logs breaks it everywhere.
BREAKS_PER_STRETCH = 4


class Boundaries(NamedTuple):
    """The episodes of one buffer.

    Attributes:
        stops: The row after each episode, once the rows are in ``order``.
        order: The rows by episode and time, or None if they are so already.
        ids: Each episode's ID, if a marker gives it.
        redundant: The markers that say nothing more than the episodes' lengths and IDs do.
        is_complete: Whether a marker shows every episode. End flags do not, since one may stop without a flag.
    """

    stops: Indices
    order: Indices | None = None
    ids: list[str] | None = None
    redundant: Sequence[str] = ()
    is_complete: bool = True


def find_boundaries(buffer: Episode, markers: Markers, columns: Columns, *, always_sorts: bool) -> Boundaries:
    """The episodes that the markers give.

    IDs, starts and a list of ends each mark every episode, so they must be equal. An episode may stop without an
    end flag, so such flags disagree with them only if one is set inside an episode.

    Args:
        columns: The values of the markers and of the clock.
        always_sorts: Sort each episode's rows by the clock even if no ID comes back.
    """
    if not buffer.length:
        return Boundaries(np.zeros(1, np.int64))
    return _Cutter(buffer, markers, columns).boundaries(always_sorts)


@dataclass
class _Cutter:
    buffer: Episode
    markers: Markers
    columns: Columns
    order: Indices | None = None

    def boundaries(self, always_sorts: bool) -> Boundaries:
        markers, rows = self.markers, self.buffer.length
        if markers.ids:
            self.order = self._order_by_id(markers.ids[0], always_sorts)
        complete = {("episode", name): stops_of_stretches(self._column(name)) for name in markers.ids}
        flagged: _StopsByMarker = {}
        redundant = list(markers.ids if markers.are_named else ())
        for argument, names in (("starts", markers.starts), ("ends", markers.ends)):
            for name in names:
                if self._lists_rows(name):
                    complete[argument, name] = self._listed_stops(argument, name)
                    redundant.append(name)
                else:
                    stops = self._flagged_rows(argument, name) + (argument == "ends")
                    stops = np.append(stops[(stops > 0) & (stops < rows)], rows)
                    (complete if argument == "starts" else flagged)[argument, name] = stops
        if complete:
            stops = self._agreed(complete, flagged)
        else:
            stops = functools.reduce(np.union1d, flagged.values()) if flagged else np.array([rows])
        ids = None
        if markers.ids:
            ids = list(map(str, self._column(markers.ids[0])[stops - 1].tolist()))
        elif markers.clock:
            self._order_within(stops)
        return Boundaries(stops, self.order, ids, redundant, bool(complete))

    def _agreed(self, complete: _StopsByMarker, flagged: _StopsByMarker) -> Indices:
        """The stops that all ``complete`` markers give, and of which the ``flagged`` ones give some."""
        first, stops = next(iter(complete.items()))
        for other, its_stops in (complete | flagged).items():
            difference = np.setxor1d if other in complete else np.setdiff1d
            if not np.array_equal(its_stops, stops) and len(disputed := difference(its_stops, stops)):
                yes, no = (other, first) if disputed[0] in its_stops else (first, other)
                raise self._error(
                    f"by {yes[1]} an episode ends after row {disputed[0] - 1:,}, and by {no[1]} it goes on. "
                    f"Say which is right, with {self.markers.call_with(*first)} or with {other[0]}={other[1]!r}."
                )
        return stops

    def _column(self, name: str) -> NDArray[Any]:
        values, rows = self.columns[name], self.buffer.length
        if len(values) != rows:
            raise self._error(
                f"{name} has {count(len(values), 'row')} for {count(rows, 'step')}, so it cannot mark episodes. "
                f"Name a field that does, or take the buffer whole with {self.markers.call_with('ends', False)}."
            )
        if values.size != rows:
            raise self._error(
                f"{name} is {values.shape}, which is more than one mark a step. If these are environments side "
                "by side, pass a buffer for each, as in [{name: array[:, env] for name, array in buffer.items()} "
                f"for env in range(n_envs)]. If it is one episode, use {self.markers.call_with('ends', False)}."
            )
        return values.reshape(rows) if self.order is None else values.reshape(rows)[self.order]

    def _lists_rows(self, name: str) -> bool:
        values = self.columns[name]
        may_list = self.markers.are_named or name in ROW_LISTS
        return may_list and values.dtype.kind != "b" and len(values) != self.buffer.length

    def _listed_stops(self, argument: str, name: str) -> Indices:
        values, rows = self.columns[name], self.buffer.length
        if values.dtype.kind in "iu" and values.ndim == 1:
            listed = values.astype(np.int64)
            bounds = np.append(0, listed) if argument == "ends" else np.append(listed, rows)
            if (bounds[0], bounds[-1]) == (0, rows) and (np.diff(bounds) > 0).all():
                return bounds[1:]
        meant = (
            "the row after each episode, rising to" if argument == "ends" else "each first row, from 0, of"
        )
        raise self._error(f"{name} must have a flag for each step, or give {meant} the {rows:,} rows in all.")

    def _flagged_rows(self, argument: str, name: str) -> Indices:
        values = self.columns[name]
        if values.dtype.kind not in "biuf":
            raise self._error(
                f"{name} holds no flags. If it holds IDs, use {self.markers.call_with('episode', name)}."
            )
        inner = values[:-1] if argument == "ends" else values[1:]
        if not self.markers.are_named and not _is_set(inner).any():  # It cuts nothing, whatever its shape.
            return np.empty(0, np.int64)
        column = self._column(name)
        rows = np.flatnonzero(_is_set(column))
        if not self.markers.are_named and name not in ROW_LISTS and (column[rows] != 1).any():
            raise self._error(
                f"{name} has values other than 0 and 1, so it could be a flag or an ID. "
                f"Say which, with {self.markers.call_with(argument, name)} or with episode={name!r}."
            )
        return rows[np.diff(rows, append=-1) != 1] if self.markers.sticky and argument == "ends" else rows

    def _order_by_id(self, name: str, always_sorts: bool) -> Indices | None:
        """The order that brings the rows of each ID together, or None if no row has to move."""
        ids, clock = self._column(name), self.markers.clock
        if ids.dtype.kind in "fO" and (gaps := _is_missing(ids)).any():
            raise self._error(
                f"{name} has no value in row {gaps.argmax():,}, so that row has no episode. "
                "Fill it in, or name another marker with ends= or starts=."
            )
        stops = stops_of_stretches(ids)
        numbers: dict[object, int] = {}
        of_stretches = np.array([numbers.setdefault(id, len(numbers)) for id in ids[stops - 1].tolist()])
        comes_back = len(numbers) < len(stops)
        if not comes_back and not always_sorts:
            return None
        if comes_back and numbers.keys() == {0, 1} and not self._are_two_episodes(ids):
            raise self._error(
                f"{name} has only 0 and 1, so it could be a flag or an ID. For a flag, use "
                f"{self.markers.call_with('ends', name)} or starts={name!r}. Give IDs as texts, or sort by them."
            )
        if clock is None:
            row = stops[np.argmax(of_stretches != np.arange(len(stops))) - 1]
            raise self._error(
                f"the ID {ids[row]} in {name} comes back in row {row:,}, and no clock orders its rows. Give each "
                "episode an ID of its own, or name the clock: time= for a table, an array 'timestamp' otherwise."
            )
        return self._order_by_clock(of_stretches.repeat(np.diff(stops, prepend=0)), clock, ids)

    def _are_two_episodes(self, ids: NDArray[Any]) -> bool:
        """Whether 0 and 1 are IDs: by the clock, one follows the other or both run at the same times."""
        if ids.dtype.kind == "b" or self.markers.clock is None:
            return False
        times = self._column(self.markers.clock)
        in_time = ids[times.argsort(kind="stable")]
        return len(stops_of_stretches(in_time)) == 2 or len(np.unique(times)) < len(times)

    def _order_by_clock(self, numbers: Indices, clock: str, ids: NDArray[Any]) -> Indices | None:
        """The rows by their episode's number and their time, or None if they are so already.

        A stretch is neighbouring rows of one ID whose times do not go back. Two stretches of one ID that cover the
        same time are two logs, and are refused.
        """
        times = self._column(clock)
        stretches = np.cumsum(np.append(0, (numbers[1:] != numbers[:-1]) | (times[1:] < times[:-1])))
        order = np.lexsort((times, numbers))
        breaks = np.flatnonzero((np.diff(stretches[order]) != 0) & (np.diff(numbers[order]) == 0))
        clashes = breaks[times[order[breaks]] == times[order[breaks + 1]]]
        if len(clashes) or len(breaks) > BREAKS_PER_STRETCH * (stretches[-1] + 1):
            place = (clashes if len(clashes) else breaks)[0]
            one, other = sorted(order[place : place + 2].tolist())
            raise self._error(
                f"the ID {ids[one]} covers the same {clock} twice, around rows {one:,} and {other:,}, as when "
                "two logs that both count from 0 are joined. Give each episode an ID of its own."
            )
        return order if (np.diff(order) != 1).any() else None

    def _order_within(self, stops: Indices) -> None:
        """Sort a buffer without markers by its clock. One with flags must be in order, or they would mean nothing."""
        clock = str(self.markers.clock)
        times = self._column(clock)
        if not self.markers.names:
            zeros = np.zeros(len(times), np.int64)
            self.order = self._order_by_clock(zeros, clock, zeros)
        elif len(back := np.setdiff1d(np.flatnonzero(times[1:] < times[:-1]) + 1, stops)):
            raise self._error(
                f"{clock} goes back within an episode, in row {back[0]:,}. Sort the rows, so that the flags end each."
            )

    def _error(self, reason: str) -> DatasetError:
        return DatasetError(f"{place_of(self.buffer)}: {reason}")


def _is_set(flags: NDArray[Any]) -> NDArray[np.bool_]:
    """A NaN, which is an empty cell of a table, is not set."""
    return flags if flags.dtype.kind == "b" else (flags > 0) | (flags < 0)


def _is_missing(values: NDArray[Any]) -> NDArray[np.bool_]:
    return np.asarray(np.isnan(values) if values.dtype.kind == "f" else values == np.array(None))


def stops_of_stretches(values: NDArray[Any]) -> Indices:
    """The row after each stretch of equal values."""
    return np.append(np.flatnonzero(values[1:] != values[:-1]) + 1, len(values))
