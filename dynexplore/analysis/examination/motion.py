"""How a dataset's actions and states usually move."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from dynexplore.analysis.examination.columns import (
    MAD_TO_DEVIATION,
    Mask,
    Rows,
    by_column,
    complete,
    evenly,
    median,
    quantile,
)
from dynexplore.data.catalog import bare_name
from dynexplore.data.step_columns import read_usable
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.errors import DatasetChangedError, DatasetError

LIVE_RANGE = 12  # In deviations of its noise. A channel that covers less is only noise.
USUAL_TRAJECTORIES = 200  # So many, from all over the dataset, tell what is usual.
CLOCK_SAMPLE = 16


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
        """From each trajectory's ``summarise``."""
        return cls(*np.reshape(summaries, (len(summaries), len(cls._fields), channels)).swapaxes(0, 1))


class Motion:
    """The actions' and states' channels side by side, and what is usual for each.

    Attributes:
        channels: The numbers of each field's channels, without its clocks.
        places, fields, labels: Each column's field and channel, its field alone, and both in words. The first
            ``actions`` are the actions'.
        sampled: The summaries of the trajectories that tell what is usual.
        scale, noise: Each column's usual range within a trajectory, and the deviation of its noise.
        extent: The range that it covers in all trajectories together, less the wildest.
        trifle, is_trifling: What is next to nothing beside its field's other channels, and whether its extent is.
        is_live: Whether it usually moves by much more than its noise.
    """

    def __init__(self, data: TrajectorySet, action: Sequence[str], state: Sequence[str]) -> None:
        self.data = data
        self.channels = {
            name: np.arange(data.fields[name].channels)[signals]
            for name in (*action, *state)
            if (signals := without_clocks(data, name)) is not None
        }
        self.places = [(name, c) for name, numbers in self.channels.items() for c in numbers.tolist()]
        self.labels = [channel_label(data, *place) for place in self.places]
        self.actions = sum(len(self.channels.get(name, ())) for name in action)
        self.sampled = Summary.stacked([summarise(rows) for rows in self.sample()], len(self.places))
        self.scale: Rows = median(self.sampled.range)
        self.noise: Rows = median(self.sampled.noise)
        self.is_live: Mask = self.scale > LIVE_RANGE * self.noise
        self.extent: Rows = quantile(self.sampled.high, 0.9) - quantile(self.sampled.low, 0.1)
        self.fields = np.array([name for name, _ in self.places], object)
        widest = {name: quantile(self.extent[self.fields == name], 0.9) for name in self.channels}
        self.trifle: Rows = np.array([widest[name] for name in self.fields]) / 200
        self.is_trifling: Mask = self.extent < self.trifle
        self.is_state: Mask = np.arange(len(self.places)) >= self.actions

    def sample(self, limit: int = USUAL_TRAJECTORIES) -> Iterator[Rows]:
        """The rows of trajectories from all over the dataset, less those that cannot be read."""
        for position in evenly(len(self.data), limit).tolist():
            try:
                yield self.rows(position)
            except DatasetChangedError:
                raise
            except DatasetError:
                continue

    def usable(self, position: int) -> Mask:
        """Which steps are valid and not excluded."""
        usable = read_usable(self.data.select([self.data.ids[position]]))
        return np.ones(self.data.lengths[position], bool) if usable is None else usable

    def rows(self, position: int, usable: Mask | None = None) -> Rows:
        """``[T, column]``, with NaN for a value that is not finite, and at a step that is not usable."""
        usable = self.usable(position) if usable is None else usable
        id = self.data.ids[position]
        parts = [read_rows(self.data, id, name, usable)[:, own] for name, own in self.channels.items()]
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
        is_wrap = (np.abs(changes) > 1.8 * np.pi) & (
            np.fmax.reduce(np.abs(states), initial=0) <= 2.001 * np.pi
        )
        return np.asarray(
            (states - 2 * np.pi * np.cumsum(np.where(is_wrap, np.sign(changes), 0), 0)) / self.scale[chosen]
        )


def channel_label(data: TrajectorySet, name: str, channel: int) -> str:
    return f"{bare_name(name)} {data.fields[name].label(channel)}"


def read_rows(data: TrajectorySet, id: str, name: str, usable: Mask) -> Rows:
    rows = data.read(id, name, 0, len(usable)).reshape(len(usable), -1).astype(np.float64)
    rows[~np.isfinite(rows) | ~usable[:, None]] = np.nan
    return rows


def summarise(rows: Rows) -> Rows:
    """``[statistic, channel]``, in the order of ``Summary``. NaN if there are too few rows."""
    if len(rows) < 3:
        return np.full((len(Summary._fields), rows.shape[1]), np.nan)
    known, changes = complete(rows), np.diff(rows, axis=0)
    if len(known) == len(rows):
        mean, std = rows.mean(axis=0), rows.std(axis=0)
    else:
        mean, std = by_column(np.nanmean, rows), by_column(np.nanstd, rows)
    start, end = (known if len(known) else rows)[[0, -1]]
    # A smooth path hardly bends within a step.
    noise = MAD_TO_DEVIATION * median(np.abs(np.diff(changes, axis=0))) / np.sqrt(6)
    fastest = quantile(np.abs(changes), 0.95), np.fmax.reduce(np.abs(changes))
    return np.array([start, np.fmin.reduce(rows), mean, np.fmax.reduce(rows), end, std, noise, *fastest])


def without_clocks(data: TrajectorySet, name: str) -> Any:
    """The field's channels, less any that ticks evenly like a counter or a simulator's time. None if all do."""
    if data.fields[name].is_image:
        return slice(None)
    votes = []
    for position in np.flatnonzero(data.lengths >= 4)[:CLOCK_SAMPLE]:
        try:
            rows = data.read(data.ids[position], name, 0, 32)
        except DatasetError:
            continue  # The scan reports it.
        values = np.nan_to_num(rows.reshape(len(rows), -1).astype(np.float64), posinf=0, neginf=0)
        ticks = np.diff(values, axis=0)
        votes.append(
            (ticks[0] > 0)
            & (np.ptp(ticks, axis=0) <= 1e-3 * ticks[0])
            & ((np.abs(values[0]) <= 1.5 * ticks[0]) | (rows.dtype.kind != "f" and rows.ndim == 1))
        )
    clocks = np.mean(votes, axis=0) > 0.6 if len(votes) > 1 else np.zeros(1, bool)
    return None if clocks.all() else np.flatnonzero(~clocks) if clocks.any() else slice(None)
