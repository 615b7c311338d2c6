"""Where a dataset's clock jumps, or runs at another rate than the declared one."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from dynexplore._base.wording import count, rounded, some
from dynexplore.analysis.audits.charts import Chart, Series
from dynexplore.analysis.audits.recording.groups import DATASET_ORDER, affected_and_others
from dynexplore.analysis.audits.report import Finding
from dynexplore.data.catalog import bare_name, extra_rows
from dynexplore.data.slots import Indices
from dynexplore.data.staleness import arrivals_of, has_arrivals
from dynexplore.data.step_columns import (
    GAP_PERIODS,
    off_rate,
    periods_of,
    read_excluded,
    read_flag,
    read_usable,
    steps_of_rows,
    ticks_of,
    usual_ticks,
)
from dynexplore.data.trajectories import TrajectorySet


def time_gaps(data: TrajectorySet, notes: list[str]) -> list[Finding]:
    """A finding for each trajectory whose timestamps jump, repeat or run backwards, and one for a wrong rate."""
    clocks = [name for name in data.fields_of("clock") if data.fields[name].channels == 1]
    field = min(clocks, key=lambda name: bare_name(name) != "timestamp", default=None)
    if field is None or not len(data):
        notes.append("It has no timestamps, so gaps in time could not be decided.")
        return []
    sizes, steps = data.lengths + extra_rows(field), steps_of_rows(data, field)
    starts = np.cumsum(sizes) - sizes
    ticks = ticks_of(np.concatenate([block.reshape(-1) for _, block in data.stream([field])]), sizes)
    findings = _wrong_rate(data, field, ticks, sizes)
    periods = periods_of(ticks, sizes, data.dt)
    if (valid := read_usable(data)) is not None:
        ticks[1:][(valid[steps[1:]] == 0) | (valid[steps[:-1]] == 0)] = np.nan
    if (continuity := read_flag(data, "continuity_id")) is not None:
        ticks[1:][np.diff(continuity[steps]) != 0] = np.nan  # A declared break is masked in training.
    if periods is None:
        periods = np.full(len(data), np.inf)
        notes.append("It has no rate and too few timestamps, so jumps in time could not be decided.")
    elif not findings and (periods != data.dt).any():
        usual = rounded(float(np.median(periods)), 6)
        notes.append(f"Each trajectory's timestamps were judged by its own period, usually {usual}.")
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


def dropouts(data: TrajectorySet) -> Iterator[Finding]:
    """Where a recording's topic fell silent. There are no offenders, since the other steps are sound."""
    for id in data.ids if has_arrivals(data) else ():
        excluded = read_excluded(data.select([id]))
        for own in arrivals_of(data, id):
            is_stale = own.is_stale & np.isfinite(own.ages)
            if len(steps := np.flatnonzero(is_stale if excluded is None else is_stale & ~excluded)):
                age = float(own.ages[steps].max())
                message = (
                    f"{own.topic} drops out in {id!r}: {count(len(steps), 'step')} from step {steps[0]} on hold a "
                    f"message that is up to {rounded(age)} s old. Samples and exports leave them out."
                )
                ages = Series(
                    "age", np.arange(len(own.ages)), np.where(np.isfinite(own.ages), own.ages, np.nan)
                )
                chart = Chart(
                    f"The age of the latest message of {own.topic} in {id}", "step", "seconds", (ages,)
                )
                place = int(steps[0]), int(steps[-1])
                yield Finding("stale", message, id, place, own.fields[0], size=age, charts=(chart,))


def _wrong_rate(data: TrajectorySet, field: str, ticks: NDArray[np.float64], sizes: Indices) -> list[Finding]:
    """One finding for all trajectories whose timestamps do not run at the declared rate, if there are any."""
    if not data.dt:
        return []
    positions, rate = off_rate(ticks, sizes, data.dt)
    if not (ids := [data.ids[position] for position in positions]):
        return []
    message = (
        f"The timestamps of {len(ids):,} of {count(len(data), 'trajectory')} ({some(ids, 3)}) run at {rate}, but the "
        f"dataset declares {rounded(1 / data.dt)} Hz. Offsets in seconds go by the declared rate, so give them in "
        "steps."
    )
    # If most are off, the declared rate is what is wrong, and excluding them would not help.
    offenders = tuple(ids) if 2 * len(ids) <= len(data) else ()
    rates = 1 / usual_ticks(ticks, sizes)
    chart = Chart(
        "The rate that each trajectory's timestamps give",
        DATASET_ORDER,
        "Hz",
        affected_and_others(rates, positions),
    )
    finding = Finding(
        "wrong_rate",
        message,
        ids[0],
        field=field,
        offenders=offenders,
        affected=tuple(ids),
        size=float(np.median(rates[positions])),
        charts=(chart,),
    )
    return [finding]


def _misstep(tick: float, period: float) -> str:
    if tick > 0:
        return f"jumps by {rounded(tick / period)} periods"
    return "repeats" if tick == 0 else "runs backwards"
