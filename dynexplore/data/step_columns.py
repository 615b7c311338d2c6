"""Fields whose names give them a meaning, such as ``valid`` and ``timestamp``."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore._base.wording import rounded
from dynexplore.data.catalog import extra_rows
from dynexplore.data.reader import Piece
from dynexplore.data.selection import Selection
from dynexplore.data.slots import Indices
from dynexplore.data.staleness import read_stale

GAP_PERIODS = 1.5  # A longer step between two timestamps is a gap.
ENOUGH_TICKS = 8  # A tick is the time from one timestamp to the next. Fewer have no reliable median.
RATE_SLACK = 0.05  # A usual tick within this share of the declared step agrees with it.
OTHER_UNIT = 100  # Timestamps that are this many times off the declared step are not in seconds.


def column_name(data: Selection, key: str) -> str | None:
    """The full name of the field called ``key``. A transition is preferred to a state."""
    return next((name for name in (f"transitions/{key}", f"states/{key}") if name in data.fields), None)


def read_column(data: Selection, key: str) -> NDArray[Any] | None:
    """The field called ``key`` at every step, back to back, or None if there is none."""
    return None if (name := column_name(data, key)) is None else data.column(name)


def read_flag(data: Selection, key: str) -> NDArray[Any] | None:
    """Like ``read_column``, but None also for a field that is not one number per step."""
    name = column_name(data, key)
    return read_column(data, key) if name and data.fields[name].channels == 1 else None


def read_excluded(data: Selection) -> NDArray[np.bool_] | None:
    """Which steps are excluded, back to back, or None if none is. Everything that obeys exclusions asks here."""
    cuts = data.decisions.cuts
    if not (ids := [id for id in (data.ids if len(data) < len(cuts) else cuts) if id in cuts and id in data]):
        return None
    excluded, starts = np.zeros(data.lengths.sum(), bool), np.cumsum(data.lengths) - data.lengths
    for id in ids:
        for start, stop, _ in cuts[id]:
            excluded[starts[data.index(id)] :][start:stop] = True
    return excluded


def read_usable(data: Selection) -> NDArray[np.bool_] | None:
    """Which steps are valid and neither excluded nor stale, or None if nothing says otherwise."""
    valid, faults = read_flag(data, "valid"), (read_excluded(data), read_stale(data))
    marks = ([] if valid is None else [valid != 0]) + [~fault for fault in faults if fault is not None]
    return np.logical_and.reduce(marks) if marks else None


def read_final_rows(data: Selection, key: str) -> NDArray[Any] | None:
    """``[N]``: the final row of the flag called ``key``, or None unless it is a state."""
    if (name := column_name(data, key)) is None or not extra_rows(name):
        return None
    ends = zip(data.rows.tolist(), data.lengths.tolist(), strict=True)
    rows = data.read_pieces([Piece(index, name, length, length + 1) for index, length in ends])
    return np.array([row.item() for row in rows], data.fields[name].dtype)


def steps_of_rows(data: Selection, field: str) -> Indices:
    """For every row of a field, back to back, its step's place in a column. A last state takes the last step's."""
    steps, ends = np.arange(data.lengths.sum()), np.cumsum(data.lengths)
    return np.insert(steps, ends, ends - 1) if extra_rows(field) else steps


def read_ticks(data: Selection) -> NDArray[np.float64] | None:
    """The ticks of the ``timestamp`` at every step, or None if there is none."""
    times = read_flag(data, "timestamp")
    return None if times is None else ticks_of(times, data.lengths)


def ticks_of(times: NDArray[Any], sizes: Indices) -> NDArray[np.float64]:
    """Each time less the one before, for trajectories of ``sizes`` rows. NaN at the first row of each."""
    ticks = np.empty(len(times))
    # Whole numbers are subtracted as such, since a float cannot tell nanoseconds since 1970 apart.
    exact = np.float64 if times.dtype.kind == "f" else np.int64
    np.subtract(times[1:], times[:-1], out=ticks[1:], dtype=exact, casting="unsafe")
    ticks[np.cumsum(sizes) - sizes] = np.nan
    return ticks


def usual_tick(ticks: NDArray[np.float64]) -> float | None:
    """The median step forward, where there are enough to tell."""
    forward = ticks[ticks > 0]
    return float(np.median(forward, overwrite_input=True)) if len(forward) >= ENOUGH_TICKS else None


def usual_ticks(ticks: NDArray[np.float64], sizes: Indices) -> NDArray[np.float64]:
    """``[N]``: the ``usual_tick`` of each trajectory, or NaN. Those of one size are sorted together."""
    usual, starts = np.full(len(sizes), np.nan), np.cumsum(sizes) - sizes
    order = np.argsort(sizes, kind="stable")
    for alike in np.split(order, np.flatnonzero(np.diff(sizes[order])) + 1):
        if not len(alike) or (size := sizes[alike[0]]) < ENOUGH_TICKS:
            continue
        rows = np.lib.stride_tricks.sliding_window_view(ticks, size)[starts[alike]]
        is_forward = rows > 0
        rows[~is_forward] = np.inf
        rows.sort(axis=1)
        forward, each = is_forward.sum(axis=1), np.arange(len(alike))
        medians = (rows[each, (forward - 1) // 2] + rows[each, forward // 2]) / 2
        usual[alike] = np.where(forward >= ENOUGH_TICKS, medians, np.nan)
    return usual


def periods_of(ticks: NDArray[np.float64], sizes: Indices, dt: float | None) -> NDArray[np.float64] | None:
    """``[N]``: the step by which each trajectory's gaps are judged, or None if nothing tells.

    It is the trajectory's own usual tick, or ``dt`` if the two agree, since ``dt`` has no jitter. A trajectory that is
    too short to have a usual tick takes ``dt``. It takes the whole set's usual tick instead if ``dt`` is unknown, or
    is so short that this tick would count as a gap.
    """
    periods = usual_ticks(ticks, sizes)
    if (is_short := np.isnan(periods)).any():
        common = usual_tick(ticks)
        if (period := common if common and not (dt and common <= GAP_PERIODS * dt) else dt) is None:
            return None
        periods[is_short] = period
    return np.where(np.abs(periods - dt) <= RATE_SLACK * dt, dt, periods) if dt else periods


def find_gaps(data: Selection, dt: float | None) -> tuple[NDArray[np.bool_], NDArray[np.bool_]] | None:
    """Whether the ``timestamp`` jumps before each step, and before each trajectory's final row.

    None if there are no timestamps, or no rate and too few of them to tell one.
    """
    if (times := read_flag(data, "timestamp")) is None:
        return None
    ticks = ticks_of(times, data.lengths)
    if (periods := periods_of(ticks, data.lengths, dt)) is None:
        return None
    final_ticks, longest = np.zeros(len(data)), GAP_PERIODS * periods
    if (final := read_final_rows(data, "timestamp")) is not None:
        pairs = np.stack([times[np.cumsum(data.lengths) - 1], final], axis=1)
        final_ticks = ticks_of(pairs.reshape(-1), np.full(len(data), 2))[1::2]
    return ~(np.abs(ticks, out=ticks) <= longest.repeat(data.lengths)), ~(np.abs(final_ticks) <= longest)


def off_rate(ticks: NDArray[np.float64], sizes: Indices, dt: float) -> tuple[Indices, str]:
    """The trajectories whose usual tick is not ``dt``, and their rate in words, such as ``"18.9 Hz"``.

    Timestamps that are plainly not in seconds tell no rate.
    """
    usual = usual_ticks(ticks, sizes)
    is_off = (np.abs(usual - dt) > RATE_SLACK * dt) & (usual < OTHER_UNIT * dt) & (usual > dt / OTHER_UNIT)
    if not is_off.any():
        return np.flatnonzero(is_off), ""
    ends = dict.fromkeys(rounded(1 / tick) for tick in (usual[is_off].max(), usual[is_off].min()))
    return np.flatnonzero(is_off), f"{' to '.join(ends)} Hz"
