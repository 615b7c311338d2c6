"""Channels that have another zero, sign, scale or place in some trajectories.

A channel's trajectories must fall into two groups that are far apart, and one simple change must turn the values
of one group into those of the other. Another task or starting place seldom does both.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dynexplore._base.wording import count, some
from dynexplore.analysis.audits.charts import Chart
from dynexplore.analysis.audits.recording.groups import (
    MIN_TRAJECTORIES,
    ORDER,
    Positions,
    differ_in_task,
    group_finding,
    is_one_stretch,
    two_apart,
    two_groups,
)
from dynexplore.analysis.audits.recording.units import ADVICE, other_units
from dynexplore.analysis.audits.report import Finding
from dynexplore.analysis.examination.columns import Mask, Rows, deviation, median, quantile
from dynexplore.analysis.examination.examine import Examination

MIN_STEPS = 8
MAX_ROBOT_CHANNELS = 16  # A wider state without names is likely to hold the scene too.
LARGE_FACTOR = 8  # Less may be a slower operator, or a smaller motion.
MAX_MISFIT = 0.3  # Of the channel's range, between one group and the other once it is changed back.


class Change(NamedTuple):
    """In ``positions``, a column has another zero, sign, scale or place. A place's ``size`` is the other column."""

    column: int
    kind: str
    size: float
    positions: Positions


def changed_channels(exam: Examination, notes: list[str]) -> Iterator[Finding]:
    if not exam.motion.places:
        return
    known = np.flatnonzero(~np.isnan(exam.summary.mean).all(axis=1) & (exam.data.lengths >= MIN_STEPS))
    if len(known) < MIN_TRAJECTORIES:
        notes.append("It has too few trajectories, so a change of convention could not be decided.")
        return
    for finding in other_units(exam, known):
        yield finding
        known = np.setdiff1d(known, [exam.data.index(id) for id in finding.affected])
    changes, doubts = _changes(exam, known)
    # Where tasks differ widely, a change may stand out only within each.
    tasks, settled = exam.task_groups(2 * MIN_TRAJECTORIES), {change.column for change in changes}
    is_known = np.isin(np.arange(len(exam.data)), known)
    merged: dict[tuple[int, str], Change] = {}
    for task in tasks if len(tasks) > 1 else ():
        for change in _changes(exam, task[is_known[task]])[0]:
            if change.column not in settled:
                before = merged.get(change[:2], change)
                merged[change[:2]] = before._replace(positions=np.union1d(before.positions, change.positions))
    for group in _by_group([*changes, *merged.values()]):
        yield _finding(exam, group)
    for group in _by_group([change for change in doubts if change[:2] not in merged]):
        labels = some([exam.motion.labels[change.column] for change in group], 3)
        notes.append(
            f"The values of {labels} lie far from the rest in {count(len(group[0].positions), 'trajectory')}, the "
            f"first of them {exam.data.ids[group[0].positions[0]]!r}. It may be another task, place or calibration."
        )


def describe(exam: Examination, change: Change) -> str:
    labels = exam.motion.labels
    if change.kind == "place":
        return f"{labels[change.column]} has changed places with {labels[int(change.size)]}"
    words = {"zero": f"has its zero moved by {change.size:+.3g}", "sign": "has the other sign"}
    return f"{labels[change.column]} {words.get(change.kind, f'is {change.size:.3g} times as large')}"


def _by_group(changes: list[Change]) -> list[list[Change]]:
    groups = defaultdict(list)
    for change in changes:
        groups[change.positions.tobytes()].append(change)
    return list(groups.values())


def _finding(exam: Examination, changes: list[Change]) -> Finding:
    summary, places, first = exam.summary, exam.motion.places, changes[0]
    told = [change for change in changes if change.kind != "place" or change.column < change.size] or changes
    said = "; ".join(describe(exam, change) for change in told[:3])
    ranges = np.array([summary.low, summary.mean, summary.high])
    charts = tuple(
        Chart(
            f"{exam.motion.labels[change.column]}: each trajectory's mean and range",
            ORDER,
            "value",
            two_groups(ranges[..., change.column], change.positions),
        )
        for change in changes[:2]
    )
    field = places[first.column][0]
    return group_finding(
        exam.data,
        "convention_change",
        first.positions,
        said if len(told) <= 3 else f"{said}; and {count(len(told) - 3, 'more channel')} changed",
        field=field,
        channels=tuple(places[change.column][1] for change in changes if places[change.column][0] == field),
        size=2 if first.kind == "place" else first.size,
        advice=f"{ADVICE} If it only works in another place, label it with a task of its own.",
        charts=charts,
    )


def _changes(exam: Examination, positions: Positions) -> tuple[list[Change], list[Change]]:
    """Among these trajectories, the changes that are faults, and those that may have another cause."""
    if len(positions) < MIN_TRAJECTORIES:
        return [], []
    # Each channel's start, low, mean, high and end: [5, trajectory, column].
    marks, roughness = (
        np.array([mark[positions] for mark in exam.summary[:5]]),
        exam.summary.change[positions],
    )
    ranges = marks[3] - marks[1]
    # What lies still tells of the scene, and what grows evenly is a clock that was not reset.
    is_clock = (
        median(ranges / (exam.data.lengths[positions, None] - 1) / exam.summary.largest[positions]) > 0.99
    )
    # A joint that is parked here or there only flickers, by next to nothing beside the distance between the places.
    is_parked = (median(ranges / exam.summary.largest[positions]) < 3) & (
        10 * np.fmax.reduce(ranges) < np.fmax.reduce(marks[2]) - np.fmin.reduce(marks[2])
    )
    is_still = exam.motion.is_trifling | is_parked
    moving = np.flatnonzero((quantile(ranges, 0.1) > 0) & ~is_still & ~is_clock).tolist()
    found = []
    for column in moving:
        own = marks[..., column]
        side = two_apart(np.log(ranges[:, column]), 0.1, 1)
        if (
            side is not None
            and is_one_stretch(np.flatnonzero(side))
            and (factor := _factor(own, roughness[:, column], side))
        ):
            found.append(Change(column, "scale", factor, positions[side]))
            continue
        # The means of a long task vary, while the robot may always start from one pose.
        for values in (own[2], own[0]):
            side = two_apart(values, least := median(ranges[:, column]) / 50, 1)
            if (
                side is not None and side.sum() < 4
            ):  # So few must be twice as far from the rest, and two be neighbours.
                side = (
                    two_apart(values, least, 2)
                    if side.sum() > 2 or np.ptp(np.flatnonzero(side)) == 1
                    else None
                )
            if side is not None and (change := _best_change(marks, column, side, moving)):
                found.append(Change(column, *change, positions[side]))
                break
    faults, doubts = list[Change](), list[Change]()
    for group in _by_group(found):
        (faults if _is_fault(exam, group, positions, moving) else doubts).extend(group)
    return faults, doubts


def _factor(marks: Rows, roughness: Rows, side: Mask) -> float | None:
    """By how much a group is larger, if it has the same shape. An idle arm is not a small copy of a busy one."""
    ranges = marks[3] - marks[1]
    factor = median(ranges[side]) / median(ranges[~side])
    shapes = np.c_[marks[2] / ranges, np.log(roughness / ranges)]
    here, there = median(shapes[side]), median(shapes[~side])
    is_alike = abs(here[0] - there[0]) < 0.3 + 0.6 * abs(there[0]) and abs(here[1] - there[1]) < 0.7
    return float(factor) if is_alike and max(factor, 1 / factor) >= LARGE_FACTOR else None


def _best_change(marks: Rows, column: int, side: Mask, moving: list[int]) -> tuple[str, float] | None:
    here, there = (median(marks[:, group].swapaxes(0, 1)) for group in (side, ~side))
    own, usual = here[:, column], there[:, column]
    moved, size, spread = own - usual, usual[3] - usual[1], deviation(marks[:, ~side, column].T)
    noise = 2 * spread * np.sqrt(1 / side.sum() + 1 / (~side).sum())

    def misfit(values: Rows, wanted: Rows) -> float:
        return float(np.sqrt(np.square((values - wanted) / (MAX_MISFIT * size + noise)).mean()))

    for other in moving if abs(moved[0]) > size / 2 and misfit(own, usual) > 1.5 else ():
        if other != column and max(misfit(here[:, other], usual), misfit(own, there[:, other])) < 0.6:
            return "place", other
    # Trajectories that start or end where the others do, or stay where those pass, have only gone another way.
    if abs(moved[2]) < size / 2 or spread[2] > size or min(moved[[0, 4]] / moved[2]) < 0.5:
        return None
    if quantile(marks[1, ~side, column], 0.2) < own[2] < quantile(marks[3, ~side, column], 0.8):
        return None
    offset = np.average(moved, weights=(spread + size / 50) ** -2)  # A fixed starting pose tells it exactly.
    changed_back = {("zero", offset): own - offset, ("sign", -1.0): -own[[0, 3, 2, 1, 4]]}
    if (factor := own[2] / usual[2]) > 0:
        changed_back["scale", factor] = own / factor
    # A joint that rests somewhere else has not moved its zero.
    changed_back = {
        change: back for change, back in changed_back.items() if size / 2 < back[3] - back[1] < 2 * size
    }
    if not changed_back:
        return None
    # A zero is fitted and a sign is not, so a sign that fits nearly as well is the better explanation.
    misfits = {
        change: misfit(back, usual) - 0.2 * (change[0] == "sign") for change, back in changed_back.items()
    }
    kind, amount = min(misfits, key=misfits.__getitem__)
    return (kind, float(amount)) if misfits[kind, amount] < 1 else None


def _is_fault(exam: Examination, changes: list[Change], positions: Positions, moving: list[int]) -> bool:
    """Whether the group does the same things as the rest, but for these channels."""
    group, rest = changes[0].positions, np.setdiff1d(positions, changes[0].positions)
    changed = [change.column for change in changes]
    means, ranges = exam.summary.mean, exam.summary.range
    apart = np.abs(median(means[group]) - median(means[rest]))
    differs = apart > np.maximum(3 * deviation(means[rest]), median(ranges[rest]) / 4)
    differs |= np.abs(np.log(median(ranges[group]) / median(ranges[rest]))) > np.log(4)
    differs[changed] = False
    if any(pair.state in changed and differs[pair.action] and not pair.is_speed for pair in exam.pairs.pairs):
        return False  # It was told to be elsewhere.
    zeros = sum(change.kind == "zero" for change in changes)
    is_elsewhere = 2 * zeros > len(moving) or 4 * differs[moving].sum() > len(moving) - len(changes)
    if zeros == len(changes) and exam.motion.is_state.any() and not exam.motion.is_state[changed].any():
        return False  # Commands alone, which the pairs judge better.
    if len(changes) == 1 and len(positions) < 2 * MIN_TRAJECTORIES:
        return False  # Among so few, one channel of many falls into two groups by chance.
    is_stretch = is_one_stretch(positions.searchsorted(group))
    if changes[0].kind == "place" and len(changes) < 4 and not is_stretch:
        return False  # One group may go along x, and the other along y.
    is_robots = any(_is_robots(exam, change.column, is_stretch) for change in changes)
    return is_robots and not is_elsewhere and not differ_in_task(exam.tasks, group, rest)


def _is_robots(exam: Examination, column: int, is_stretch: bool) -> bool:
    """A state that answers no command may be an object's, which lay on the other side of the table."""
    if not exam.motion.is_state[column] or any(pair.state == column for pair in exam.pairs.pairs):
        return True
    field = exam.data.fields[exam.motion.places[column][0]]
    return is_stretch and (field.channels <= MAX_ROBOT_CHANNELS or bool(field.names))
