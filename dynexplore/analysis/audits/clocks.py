"""Clocks in a dataset: telling them from signals, and finding where they jump or run at another rate."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore._base.wording import count, some
from dynexplore.analysis.audits.report import Finding
from dynexplore.data.catalog import bare_name, extra_rows
from dynexplore.data.slots import Indices
from dynexplore.data.step_columns import (
    GAP_PERIODS,
    off_rate,
    periods_of,
    read_flag,
    read_usable,
    steps_of_rows,
    ticks_of,
)
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.errors import DatasetError

CLOCK_SAMPLE = 16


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


def time_gaps(data: TrajectorySet, notes: list[str]) -> list[Finding]:
    clocks = [name for name in data.fields_of("clock") if data.fields[name].channels == 1]
    field = min(clocks, key=lambda name: bare_name(name) != "timestamp", default=None)
    if field is None or not len(data):
        notes.append("It has no timestamps, so gaps in time could not be decided.")
        return []
    sizes, steps = data.lengths + extra_rows(field), steps_of_rows(data, field)
    starts = np.cumsum(sizes) - sizes
    ticks = ticks_of(np.concatenate([block.reshape(-1) for _, block in data.stream([field])]), sizes)
    findings, periods = _wrong_rate(data, field, ticks, sizes), periods_of(ticks, sizes, data.dt)
    if (valid := read_usable(data)) is not None:
        ticks[1:][(valid[steps[1:]] == 0) | (valid[steps[:-1]] == 0)] = np.nan
    if (continuity := read_flag(data, "continuity_id")) is not None:
        ticks[1:][np.diff(continuity[steps]) != 0] = np.nan  # A declared break is masked in training.
    if periods is None:
        periods = np.full(len(data), np.inf)
        notes.append("It has no rate and too few timestamps, so jumps in time could not be decided.")
    elif not findings and (periods != data.dt).any():
        notes.append(
            f"Each trajectory's timestamps were judged by its own period, usually {np.median(periods):.6g}."
        )
    bad = np.flatnonzero((ticks <= 0) | (ticks > GAP_PERIODS * periods.repeat(sizes)))
    positions, firsts, totals = np.unique(
        starts.searchsorted(bad, side="right") - 1, return_index=True, return_counts=True
    )
    for position, row, total in zip(positions, bad[firsts], totals.tolist(), strict=True):
        id, step, tick = data.ids[position], int(row - starts[position]), ticks[row]
        message = (
            f"The timestamp of {id!r} {_misstep(tick, periods[position])} from step {step - 1} to {step}"
        )
        if total > 1:
            message += f", the first of {total:,} such places"
        findings.append(Finding("time_gap", f"{message}.", id, (step - 1, step), field, offenders=(id,)))
    return findings


def _wrong_rate(data: TrajectorySet, field: str, ticks: NDArray[np.float64], sizes: Indices) -> list[Finding]:
    """If it is most trajectories, the declared rate is what is wrong, and excluding them would not help."""
    if not data.dt:
        return []
    positions, rate = off_rate(ticks, sizes, data.dt)
    if not (ids := [data.ids[position] for position in positions]):
        return []
    message = (
        f"The timestamps of {len(ids):,} of {count(len(data), 'trajectory')} ({some(ids, 3)}) run at {rate}, but the "
        f"dataset declares {1 / data.dt:.3g} Hz. Offsets in seconds go by the declared rate, so give them in steps."
    )
    offenders = tuple(ids) if 2 * len(ids) <= len(data) else ()
    return [Finding("wrong_rate", message, ids[0], field=field, offenders=offenders)]


def _misstep(tick: float, period: float) -> str:
    if tick > 0:
        return f"jumps by {tick / period:.3g} periods"
    return "repeats" if tick == 0 else "runs backwards"
