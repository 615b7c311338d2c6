"""How a dataset's actions and states usually move, and how one trajectory departs from that."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore.analysis.audits.clocks import without_clocks
from dynexplore.data.catalog import bare_name
from dynexplore.data.step_columns import read_usable
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.errors import DatasetChangedError, DatasetError

Rows = NDArray[np.float64]

LIVE_RANGE = 12  # In deviations of its noise. A channel that covers less is only noise.
JUMP = 10  # Times the usual largest change.
MAX_LAG = 30
MAX_PAIRED_STEPS = 2000
UNEXPLAINED = 0.1  # Of an action's variance, at most, for a state to count as following it.
SUMMARY = ("low", "high", "mean", "std", "noise", "change", "largest")


class Motion:
    """Reads each trajectory once for what is usual, and keeps only a few numbers per channel.

    Attributes:
        labels: Each channel's field and name. The first ``actions`` are the actions', and clocks are left out.
        each: For each of ``SUMMARY``, ``[trajectory, channel]``. NaN where it cannot be read.
        scale, noise: Each channel's usual range within a trajectory, and the deviation of its noise.
    """

    def __init__(
        self,
        data: TrajectorySet,
        action: Sequence[str],
        state: Sequence[str],
        tick: Callable[[], object] = int,
    ) -> None:
        self._data, self._usual_length = data, np.median(data.lengths) if len(data) else 0
        self.channels = {
            name: np.arange(data.fields[name].channels)[signals]
            for name in (*action, *state)
            if (signals := without_clocks(data, name)) is not None
        }
        self.labels = [
            f"{bare_name(name)} {data.fields[name].label(c)}"
            for name, numbers in self.channels.items()
            for c in numbers.tolist()
        ]
        self.actions = sum(len(self.channels.get(name, ())) for name in action)
        table = np.full((len(SUMMARY), len(data), len(self.labels)), np.nan)
        with quietly():
            for position in range(len(data)):
                if (rows := self.rows(position)) is not None and len(rows) > 2:
                    table[:, position] = _summary(rows)
                tick()
            self.each = dict(zip(SUMMARY, table, strict=True))
            self.ranges = self.each["high"] - self.each["low"]
            self.scale, self.noise, change, largest = (
                _by_column(np.nanmedian, summary)
                for summary in (self.ranges, *(self.each[key] for key in SUMMARY[4:]))
            )
            self._always_moves = (_by_column(np.nanquantile, self.ranges, 0.25) > self.scale / 4) & (
                len(data) > 3
            )
            self._centre = _by_column(np.nanmedian, self.each["mean"])
        self.is_live = self.scale > LIVE_RANGE * self.noise
        usual = np.maximum(change, largest) if len(data) > 2 else change
        self._jump = np.where(change > 0, np.maximum(JUMP * usual, self.scale / 4), np.inf)

    def rows(self, position: int) -> Rows | None:
        """``[T, channel]``, with NaN at a step that is excluded or not valid. None if it cannot be read."""
        id, length = self._data.ids[position], int(self._data.lengths[position])
        try:
            parts = [
                self._data.read(id, name, 0, length).reshape(length, -1)[:, numbers]
                for name, numbers in self.channels.items()
            ]
            usable = read_usable(self._data.select([id]))
        except DatasetChangedError:
            raise
        except DatasetError:
            return None
        rows: Rows = np.concatenate([np.empty((length, 0)), *parts], axis=1)
        rows[~np.isfinite(rows) if usable is None else ~np.isfinite(rows) | ~usable[:, None]] = np.nan
        return rows

    def idle(self, rows: Rows) -> tuple[int, int]:
        """The steps before the one that starts the first motion, and likewise from the end."""
        rows = rows[~np.isnan(rows).all(axis=1)]
        return max(self._at_rest(rows), self._settling(rows)), self._at_rest(rows[::-1])

    def _settling(self, rows: Rows) -> int:
        """A simulated arm settles after a reset, while its relative actions are zero and its gripper's is held."""
        actions = rows[:, : self.actions]
        if self.actions < 4 or actions[0, :-1].any():
            return 0
        steps = int((actions != actions[0]).any(axis=1).argmax())
        if steps < 2 or self.travels(rows[:steps]):
            return 0
        changes = np.abs(np.diff(rows[:steps, self.is_live], axis=0)) / self.scale[self.is_live]
        speeds = np.fmax.reduce(changes, axis=1, initial=0)
        return steps if speeds[-1] <= speeds.max() / 10 else 0

    def _at_rest(self, rows: Rows) -> int:
        live = self.is_live if self.is_live.any() else np.ones(len(self.labels), bool)
        noise = self.noise[live] * self.is_live[live]
        away = np.abs(rows[:, live] - rows[:1, live])
        is_far = away > np.maximum(8 * noise, self.scale[live] / 50 * self.is_live[live])
        if not is_far.any():
            return len(rows)
        first = int(is_far.any(axis=1).argmax())
        is_near = ~(away[:first] > np.maximum(5 * noise, self.scale[live] / 1000))[:, is_far[first]].any(
            axis=1
        )
        # A motion starts slowly, so go back to where it left the noise.
        return int(np.flatnonzero(is_near)[-1])

    def lag(self, rows: Rows) -> int | None:
        """Each action is paired with the state that is nearest to it at any lag, if one is near."""
        rows = rows[~np.isnan(rows).all(axis=1)][:MAX_PAIRED_STEPS]
        rows = np.where(np.isnan(rows), _by_column(np.nanmean, rows), rows)
        actions, states = rows[:, : self.actions], np.nan_to_num(rows[:, self.actions :])
        actions = actions[
            :, actions.std(axis=0) > np.maximum(3 * self.noise, self.scale / 50)[: self.actions]
        ]
        if not actions.size or not states.size or len(rows) < 8:
            return None
        errors = []
        for lag in range(min(MAX_LAG, len(rows) // 3) + 1):
            asked, reached = actions[: len(rows) - lag], states[lag:]
            squares = (
                np.square(asked).sum(axis=0)[:, None] + np.square(reached).sum(axis=0) - 2 * asked.T @ reached
            )
            errors.append(squares / len(asked) / actions.var(axis=0)[:, None])
        nearest = np.min(errors, axis=0)
        paired = np.flatnonzero(nearest.min(axis=1) < UNEXPLAINED)
        errors_of_pairs = np.array(errors)[:, paired, nearest.argmin(axis=1)[paired]]
        return int(errors_of_pairs.sum(axis=1).argmin()) if len(paired) else None

    def stuck(self, position: int) -> tuple[str, ...]:
        if self._data.lengths[position] < self._usual_length / 2:  # Too short for much to move.
            return ()
        ranges, expected = self.ranges[position], self._always_moves & self.is_live
        # A state in the action's own terms is commanded by it.
        if len(self.labels) == 2 * (size := self.actions):
            is_alike = np.abs(self._centre[:size] - self._centre[size:]) < self.scale[:size] / 2
            is_commanded = is_alike & self.is_live[:size] & (ranges[:size] > self.scale[:size] / 4)
            expected = expected | np.append(np.zeros(size, bool), is_commanded)
        is_still = ranges <= np.maximum(self.scale / 200, np.minimum(8 * self.noise, self.scale / 40))
        return tuple(self.labels[channel] for channel in np.flatnonzero(expected & is_still))

    def jumps(self, rows: Rows) -> int:
        """An angle that wraps makes none, and neither does a motion that is fast for several steps."""
        changes = np.abs(np.diff(rows, axis=0))
        is_angle = np.fmax.reduce(rows) - np.fmin.reduce(rows) <= 2.001 * np.pi
        changes = np.where(is_angle & (changes > 1.8 * np.pi), 2 * np.pi - changes, changes)
        return sum(
            bool(
                (
                    changes[step]
                    > np.fmax(
                        self._jump, JUMP * _by_column(np.nanmedian, changes[max(0, step - 3) : step + 4])
                    )
                ).any()
            )
            for step in np.flatnonzero((changes > self._jump).any(axis=1))
        )

    def travels(self, rows: Rows) -> bool:
        """Whether half of the robot's live channels cover a good part of their usual range."""
        live = self.is_live & (np.arange(len(self.labels)) >= self.actions)
        live = live if live.any() else self.scale > 0
        ranges = np.fmax.reduce(rows) - np.fmin.reduce(rows)
        return bool(live.any() and (ranges[live] > 0.3 * self.scale[live]).mean() >= 0.5)

    def outliers(self) -> Rows:
        """``[N]``: how far each one's means and deviations are from the median's, in robust deviations."""
        if len(self._data) < 3 or not self.labels:
            return np.full(len(self._data), np.nan)
        features = np.concatenate([self.each["mean"], self.each["std"]], axis=1)
        distances = np.abs(features - _by_column(np.nanmedian, features))
        widest = np.tile(np.where(self.scale > 0, self.scale / 20, _by_column(np.nanmax, self.ranges) / 4), 2)
        spread = np.maximum(1.4826 * _by_column(np.nanmedian, distances), widest)
        return np.asarray(
            np.sqrt(_by_column(np.nanmean, np.square(distances / np.where(spread > 0, spread, np.nan)).T))
        )


def quietly() -> np.errstate:
    """A result that is NaN or infinite is an ordinary one here: it means that nothing could be measured."""
    return np.errstate(all="ignore")


def _by_column(reduce: Callable[..., Any], values: Rows, *arguments: float) -> Rows:
    """One of NumPy's ``nan`` functions down each column. A column that is all NaN gives NaN, with no warning."""
    is_known, result = ~np.isnan(values).all(axis=0), np.full(values.shape[1], np.nan)
    if is_known.any():
        result[is_known] = reduce(values[:, is_known], *arguments, axis=0)
    return result


def _summary(rows: Rows) -> list[Any]:
    changes, bends = np.abs(np.diff(rows, axis=0)), np.abs(np.diff(rows, 2, axis=0))
    quantile = np.nanquantile if np.isnan(rows).any() else np.quantile  # The second is many times as fast.
    # A smooth path hardly bends within a step.
    noise = 1.4826 * _by_column(quantile, bends, 0.5) / np.sqrt(6)
    moments = _by_column(np.nanmean, rows), _by_column(np.nanstd, rows)
    largest = _by_column(quantile, changes, 0.95), np.fmax.reduce(changes)
    return [np.fmin.reduce(rows), np.fmax.reduce(rows), *moments, noise, *largest]
