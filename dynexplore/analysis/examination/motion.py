"""How a dataset's actions and states usually move."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dynexplore.analysis.examination.columns import (
    MAD_TO_DEVIATION,
    Mask,
    Rows,
    by_column,
    complete_rows,
    evenly_spaced,
    median,
    quantile,
)
from dynexplore.analysis.reading import skipping_damage, usable_steps
from dynexplore.data.catalog import bare_name
from dynexplore.data.trajectories import TrajectorySet

LIVE_RANGE = 12  # In deviations of its noise. A channel that covers less is only noise.
USUAL_TRAJECTORIES = 200  # So many, from all over the dataset, are read to learn what is usual.
CLOCK_TRAJECTORIES, CLOCK_STEPS = 16, 32  # What is read to recognise a clock.


class Summary(NamedTuple):
    """A number for each channel, of one trajectory or, as ``[trajectory, channel]``, of many.

    Attributes:
        noise: The deviation of its noise.
        change, largest: The change in a step that 95% stay under, and the largest.
    """

    start: Rows
    low: Rows
    mean: Rows
    high: Rows
    end: Rows
    std: Rows
    noise: Rows
    change: Rows
    largest: Rows

    @property
    def range(self) -> Rows:
        return self.high - self.low

    @classmethod
    def stacked(cls, summaries: Sequence[Rows], channels: int) -> "Summary":
        """The summary of many trajectories, from what ``summarise`` gave for each."""
        return cls(*np.reshape(summaries, (len(summaries), len(cls._fields), channels)).swapaxes(0, 1))


class Motion:
    """The channels of all actions and states as the columns of one table, and what is usual for each column.

    Attributes:
        channels: By field, the numbers of the channels that have a column. Clocks have none.
        columns_of: By field, where those columns are.
        places, labels: For each column, its field and channel, and the same in words.
        action_columns: How many columns are actions. They come first, and ``is_state`` marks the rest.
        sampled: The summaries of the trajectories that were read to learn what is usual.
        scale, noise: Each column's usual range within a trajectory, and the deviation of its noise.
        is_live: Whether a column usually moves by much more than its noise.
        extent: The range that a column covers in all trajectories together, without the most extreme ones.
        negligible: An amount that is next to nothing beside the extents of the field's widest channels.
        is_negligible: Whether a column's whole extent is less than that.
    """

    def __init__(self, data: TrajectorySet, action: Sequence[str], state: Sequence[str]) -> None:
        self.data = data
        self.channels = {
            name: np.arange(data.fields[name].channels)[signals]
            for name in (*action, *state)
            if (signals := non_clock_channels(data, name)) is not None
        }
        self.places = [(name, c) for name, numbers in self.channels.items() for c in numbers.tolist()]
        self.columns_of: dict[str, slice] = {}
        first = 0
        for name, numbers in self.channels.items():
            self.columns_of[name] = slice(first, first + len(numbers))
            first += len(numbers)
        self.labels = [channel_label(data, *place) for place in self.places]
        self.action_columns = sum(len(self.channels.get(name, ())) for name in action)
        self.sampled = Summary.stacked([summarise(rows) for rows in self.sample()], len(self.places))
        self.scale: Rows = median(self.sampled.range)
        self.noise: Rows = median(self.sampled.noise)
        self.is_live: Mask = self.scale > LIVE_RANGE * self.noise
        self.extent: Rows = quantile(self.sampled.high, 0.9) - quantile(self.sampled.low, 0.1)
        widest = {name: quantile(self.extent[columns], 0.9) for name, columns in self.columns_of.items()}
        self.negligible: Rows = np.array([widest[name] for name, _ in self.places]) / 200
        self.is_negligible: Mask = self.extent < self.negligible
        self.is_state: Mask = np.arange(len(self.places)) >= self.action_columns

    def sample(self, limit: int = USUAL_TRAJECTORIES) -> Iterator[Rows]:
        """The rows of trajectories from all over the dataset, less those that cannot be read."""
        for position in evenly_spaced(len(self.data), limit).tolist():
            with skipping_damage():
                yield self.rows(position)

    def rows(self, position: int, usable: Mask | None = None) -> Rows:
        """``[T, column]``, with NaN for a value that is not finite, and at a step that is not usable."""
        id = self.data.ids[position]
        usable = usable_steps(self.data, id) if usable is None else usable
        parts = [read_rows(self.data, id, name, usable)[:, kept] for name, kept in self.channels.items()]
        return np.concatenate([np.empty((len(usable), 0)), *parts], axis=1)

    def travels(self, rows: Rows) -> bool:
        """Whether half of the robot's live channels cover a good part of their usual range."""
        live = self.is_live & self.is_state
        live = live if live.any() else self.scale > 0
        ranges = np.fmax.reduce(rows) - np.fmin.reduce(rows)
        return bool(live.any() and (ranges[live] > 0.3 * self.scale[live]).mean() >= 0.5)

    def posture(self, rows: Rows) -> Rows:
        """The states that move, each in units of its usual range. An angle that wraps is unwrapped."""
        chosen = self.is_live & self.is_state
        chosen = chosen if chosen.any() else self.is_state & (self.scale > 0)
        states = rows[:, chosen]
        changes = np.diff(states, axis=0, prepend=states[:1])
        is_angle = np.fmax.reduce(np.abs(states), initial=0) <= 2.001 * np.pi
        is_wrap = is_angle & (np.abs(changes) > 1.8 * np.pi)
        turns = np.cumsum(np.where(is_wrap, np.sign(changes), 0), axis=0)
        return np.asarray((states - 2 * np.pi * turns) / self.scale[chosen])


def channel_label(data: TrajectorySet, name: str, channel: int) -> str:
    return f"{bare_name(name)} {data.fields[name].label(channel)}"


def read_rows(data: TrajectorySet, id: str, name: str, usable: Mask) -> Rows:
    """``[T, channel]`` of one field, with NaN for a value that is not finite, and at a step that is not usable."""
    rows = data.read(id, name, 0, len(usable)).reshape(len(usable), -1).astype(np.float64)
    rows[~np.isfinite(rows) | ~usable[:, None]] = np.nan
    return rows


def summarise(rows: Rows) -> Rows:
    """``[statistic, channel]``, in the order of ``Summary``. NaN if there are too few rows."""
    if len(rows) < 3:
        return np.full((len(Summary._fields), rows.shape[1]), np.nan)
    known, changes = complete_rows(rows), np.diff(rows, axis=0)
    if len(known) == len(rows):
        mean, std = rows.mean(axis=0), rows.std(axis=0)
    else:
        mean, std = by_column(np.nanmean, rows), by_column(np.nanstd, rows)
    start, end = (known if len(known) else rows)[[0, -1]]
    # A smooth path hardly bends within a step, so its second differences are noise, with six times its variance.
    noise = MAD_TO_DEVIATION * median(np.abs(np.diff(changes, axis=0))) / np.sqrt(6)
    fastest = quantile(np.abs(changes), 0.95), np.fmax.reduce(np.abs(changes))
    return np.array([start, np.fmin.reduce(rows), mean, np.fmax.reduce(rows), end, std, noise, *fastest])


def non_clock_channels(data: TrajectorySet, name: str) -> Any:
    """An index of the field's channels that are not clocks, such as a simulator's time. None if all are clocks."""
    if data.fields[name].is_image:
        return slice(None)
    votes = []
    for position in np.flatnonzero(data.lengths >= 4)[:CLOCK_TRAJECTORIES]:
        with skipping_damage():
            votes.append(_is_clock(data.read(data.ids[position], name, 0, CLOCK_STEPS)))
    clocks = np.mean(votes, axis=0) > 0.6 if len(votes) > 1 else np.zeros(1, bool)
    if clocks.all():
        return None
    return np.flatnonzero(~clocks) if clocks.any() else slice(None)


def _is_clock(rows: NDArray[Any]) -> Mask:
    """For each channel, whether it rises evenly from about 0. A lone whole number may start anywhere."""
    values = np.nan_to_num(rows.reshape(len(rows), -1).astype(np.float64), posinf=0, neginf=0)
    ticks = np.diff(values, axis=0)
    rises_evenly = (ticks[0] > 0) & (np.ptp(ticks, axis=0) <= 1e-3 * ticks[0])
    starts_at_zero = np.abs(values[0]) <= 1.5 * ticks[0]
    is_counter = rows.dtype.kind != "f" and rows.ndim == 1
    return np.asarray(rises_evenly & (starts_at_zero | is_counter))
