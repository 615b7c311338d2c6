"""Clocks in a dataset: telling them from signals, and finding where they jump."""

import re
from typing import Any

import numpy as np

from dynexplore.analysis.audits.report import Finding
from dynexplore.data.catalog import bare_name, extra_rows
from dynexplore.data.step_columns import (
    GAP_PERIODS,
    period_in_ticks,
    read_flag,
    read_usable,
    steps_of_rows,
    ticks_of,
)
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.errors import DatasetError

CLOCK_SAMPLE = 16
_CLOCK = re.compile(r"(.*\.)?(time|time_?stamps?)")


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
    clocks = [
        name for name, form in data.fields.items() if form.channels == 1 and _CLOCK.fullmatch(bare_name(name))
    ]
    field = min(clocks, key=lambda name: bare_name(name) != "timestamp", default=None)
    if field is None or not len(data):
        notes.append("It has no timestamps, so gaps in time could not be decided.")
        return []
    sizes, steps = data.lengths + extra_rows(field), steps_of_rows(data, field)
    starts = np.cumsum(sizes) - sizes
    ticks = ticks_of(np.concatenate([block.reshape(-1) for _, block in data.stream([field])]), sizes)
    if (valid := read_usable(data)) is not None:
        ticks[1:][(valid[steps[1:]] == 0) | (valid[steps[:-1]] == 0)] = np.nan
    if (continuity := read_flag(data, "continuity_id")) is not None:
        ticks[1:][np.diff(continuity[steps]) != 0] = np.nan  # A declared break is masked in training.
    period = period_in_ticks(ticks, data.dt) or np.inf
    if period == np.inf:
        notes.append("It has no rate and too few timestamps, so jumps in time could not be decided.")
    elif period != data.dt:
        notes.append(f"The timestamps were judged against their median period, {period:.6g}.")
    bad = np.flatnonzero((ticks <= 0) | (ticks > GAP_PERIODS * period))
    positions, firsts, totals = np.unique(
        starts.searchsorted(bad, side="right") - 1, return_index=True, return_counts=True
    )
    findings = []
    for position, row, total in zip(positions, bad[firsts], totals.tolist(), strict=True):
        id, step, tick = data.ids[position], int(row - starts[position]), ticks[row]
        message = f"The timestamp of {id!r} {_misstep(tick, period)} from step {step - 1} to {step}"
        if total > 1:
            message += f", the first of {total:,} such places"
        findings.append(Finding("time_gap", f"{message}.", id, (step - 1, step), field, offenders=(id,)))
    return findings


def _misstep(tick: float, period: float) -> str:
    if tick > 0:
        return f"jumps by {tick / period:.3g} periods"
    return "repeats" if tick == 0 else "runs backwards"
