"""Fields whose names give them a meaning, such as ``valid`` and ``timestamp``."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore.data.catalog import Indices, bare_name, extra_rows
from dynexplore.data.trajectories import TrajectorySet

GAP_PERIODS = 1.5  # A longer step between two timestamps is a gap.


def read_column(data: TrajectorySet, key: str) -> NDArray[Any] | None:
    """The field called ``key`` at every step, back to back, or None if there is none."""
    name = max((name for name in data.fields if bare_name(name) == key), default=None)  # A transition first.
    if name is None:
        return None
    field, lengths = data.fields[name], data.reader.catalog.lengths
    blocks = [block[: lengths[piece.row] - piece.start] for piece, block in data.stream([name])]
    values = np.concatenate([np.empty((0, *field.shape), field.dtype), *blocks])
    return values.reshape(-1) if field.channels == 1 else values


def read_flag(data: TrajectorySet, key: str) -> NDArray[Any] | None:
    """Like ``read_column``, but None also for a field that is not one number per step."""
    values = read_column(data, key)
    return values if values is not None and values.ndim == 1 else None


def steps_of_rows(data: TrajectorySet, field: str) -> Indices:
    """For every row of a field, back to back, its step's place in a column. A last state takes the last step's."""
    steps, ends = np.arange(data.lengths.sum()), np.cumsum(data.lengths)
    return np.insert(steps, ends, ends - 1) if extra_rows(field) else steps


def read_ticks(data: TrajectorySet) -> NDArray[np.float64] | None:
    """The ticks of the ``timestamp`` at every step, or None if there is none."""
    times = read_flag(data, "timestamp")
    return None if times is None else ticks_of(times, data.lengths)


def ticks_of(times: NDArray[Any], sizes: Indices) -> NDArray[np.float64]:
    """Each time less the one before, for trajectories of ``sizes`` rows. NaN at the first row of each."""
    exact = np.diff(times.astype(np.float64 if times.dtype.kind == "f" else np.int64), prepend=0)
    ticks = exact.astype(np.float64)  # Only now, since a float cannot tell nanoseconds since 1970 apart.
    ticks[np.cumsum(sizes) - sizes] = np.nan
    return ticks


def usual_tick(ticks: NDArray[np.float64]) -> float | None:
    """The median step forward, where there are enough to tell."""
    forward = ticks[ticks > 0]
    return float(np.median(forward)) if len(forward) >= 8 else None


def period_in_ticks(ticks: NDArray[np.float64], dt: float | None) -> float | None:
    """``dt``, unless it is unknown or the timestamps are plainly not in seconds. Then, their usual tick."""
    usual = usual_tick(ticks)
    return usual if usual and not (dt and usual < 100 * dt) else dt
