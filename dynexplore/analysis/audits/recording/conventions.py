"""Channels that have another zero, sign, scale or place in some trajectories.

A channel's trajectories must fall into two groups that are far apart, and one simple change must turn the values
of one group into those of the other. Another task or starting place seldom does both.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dynexplore._base.wording import count, rounded, some
from dynexplore.analysis.audits.charts import Chart
from dynexplore.analysis.audits.recording.groups import (
    DATASET_ORDER,
    MIN_TRAJECTORIES,
    affected_and_others,
    differ_in_task,
    group_finding,
    is_one_stretch,
    outlying_group,
)
from dynexplore.analysis.audits.recording.units import ADVICE, other_units
from dynexplore.analysis.audits.report import Finding
from dynexplore.analysis.examination.columns import Mask, Rows, median, quantile, robust_deviation
from dynexplore.analysis.examination.examine import Examination
from dynexplore.data.slots import Indices

MIN_STEPS = 8
MAX_ROBOT_CHANNELS = 16  # A wider state without names is likely to hold the scene too.
LARGE_FACTOR = 8  # A smaller factor may come from a slower operator, or from a smaller motion.
# How far a group may be from the other once its change is undone, as a share of the channel's range.
MAX_MISFIT = 0.3
# The five landmarks by which a channel is compared between trajectories. They lead a ``Summary``.
START, LOW, MEAN, HIGH, END = range(5)


class Change(NamedTuple):
    """A column has another convention in the trajectories at ``positions``.

    Attributes:
        kind: ``"zero"``, ``"sign"``, ``"scale"``, or ``"place"`` if it has changed places with another column.
        size: The offset, -1, the factor, or that other column.
    """

    column: int
    kind: str
    size: float
    positions: Indices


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
    tasks = exam.task_groups(2 * MIN_TRAJECTORIES)
    settled = {change.column for change in changes}
    is_known = np.isin(np.arange(len(exam.data)), known)
    merged: dict[tuple[int, str], Change] = {}
    for task in tasks if len(tasks) > 1 else ():
        for change in _changes(exam, task[is_known[task]])[0]:
            if change.column not in settled:
                before = merged.get((change.column, change.kind), change)
                merged[change.column, change.kind] = before._replace(
                    positions=np.union1d(before.positions, change.positions)
                )
    for group in _by_group([*changes, *merged.values()]):
        yield _finding(exam, group)
    for group in _by_group([change for change in doubts if (change.column, change.kind) not in merged]):
        labels = some([exam.motion.labels[change.column] for change in group], 3)
        notes.append(
            f"The values of {labels} lie far from the rest in {count(len(group[0].positions), 'trajectory')}, the "
            f"first of them {exam.data.ids[group[0].positions[0]]!r}. It may be another task, place or calibration."
        )


def describe(exam: Examination, change: Change) -> str:
    labels = exam.motion.labels
    if change.kind == "place":
        return f"{labels[change.column]} has changed places with {labels[int(change.size)]}"
    label = labels[change.column]
    if change.kind == "zero":
        return f"{label} has its zero moved by {'+' if change.size > 0 else ''}{rounded(change.size)}"
    if change.kind == "sign":
        return f"{label} has the other sign"
    return f"{label} is {rounded(change.size)} times as large"


def _by_group(changes: list[Change]) -> list[list[Change]]:
    """The changes that affect the same trajectories, together."""
    groups = defaultdict(list)
    for change in changes:
        groups[change.positions.tobytes()].append(change)
    return list(groups.values())


def _finding(exam: Examination, changes: list[Change]) -> Finding:
    summary, places, first = exam.summary, exam.motion.places, changes[0]
    # Two columns that have changed places are one change, which is described once.
    reported = [
        change for change in changes if change.kind != "place" or change.column < change.size
    ] or changes
    message = "; ".join(describe(exam, change) for change in reported[:3])
    ranges = np.array([summary.low, summary.mean, summary.high])
    charts = tuple(
        Chart(
            f"{exam.motion.labels[change.column]}: each trajectory's mean and range",
            DATASET_ORDER,
            "value",
            affected_and_others(ranges[..., change.column], change.positions),
        )
        for change in changes[:2]
    )
    field = places[first.column][0]
    return group_finding(
        exam.data,
        "convention_change",
        first.positions,
        message
        if len(reported) <= 3
        else f"{message}; and {count(len(reported) - 3, 'more channel')} changed",
        field=field,
        channels=tuple(places[change.column][1] for change in changes if places[change.column][0] == field),
        size=2 if first.kind == "place" else first.size,
        advice=f"{ADVICE} If it only works in another place, label it with a task of its own.",
        charts=charts,
    )


def _changes(exam: Examination, positions: Indices) -> tuple[list[Change], list[Change]]:
    """Among these trajectories, the changes that are faults, and those that may have another cause."""
    if len(positions) < MIN_TRAJECTORIES:
        return [], []
    marks = np.array([mark[positions] for mark in exam.summary[: END + 1]])  # [landmark, trajectory, column]
    moving = _moving_columns(exam, positions, marks)
    found = [change for column in moving if (change := _change_of(exam, positions, marks, column, moving))]
    faults, doubts = list[Change](), list[Change]()
    for group in _by_group(found):
        (faults if _is_fault(exam, group, positions, moving) else doubts).extend(group)
    return faults, doubts


def _moving_columns(exam: Examination, positions: Indices, marks: Rows) -> list[int]:
    """The columns that show the robot's motion. One that lies still describes the scene, and may well differ."""
    ranges, largest = marks[HIGH] - marks[LOW], exam.summary.largest[positions]
    # What grows by the same amount at every step is a clock that was not reset.
    is_clock = median(ranges / (exam.data.lengths[positions, None] - 1) / largest) > 0.99
    # A parked joint only flickers, by far less than the distance between the places where it is parked.
    between_places = np.fmax.reduce(marks[MEAN]) - np.fmin.reduce(marks[MEAN])
    is_parked = (median(ranges / largest) < 3) & (10 * np.fmax.reduce(ranges) < between_places)
    is_still = exam.motion.is_negligible | is_parked
    return list(np.flatnonzero((quantile(ranges, 0.1) > 0) & ~is_still & ~is_clock).tolist())


def _change_of(
    exam: Examination, positions: Indices, marks: Rows, column: int, moving: list[int]
) -> Change | None:
    """How one column differs in a group of the trajectories, if it does."""
    own = marks[..., column]
    ranges = own[HIGH] - own[LOW]
    side = outlying_group(np.log(ranges), 0.1, 1)
    if (
        side is not None
        and is_one_stretch(np.flatnonzero(side))
        and (factor := _factor(own, exam.summary.change[positions, column], side))
    ):
        return Change(column, "scale", factor, positions[side])
    least_spread = median(ranges) / 50
    # The means of a long task vary, while the robot may always start from one pose.
    for values in (own[MEAN], own[START]):
        side = outlying_group(values, least_spread, 1)
        if side is not None and side.sum() < 4:
            # So small a group must be twice as far from the rest. If it has only two, they must be neighbours.
            is_plausible = side.sum() > 2 or np.ptp(np.flatnonzero(side)) == 1
            side = outlying_group(values, least_spread, 2) if is_plausible else None
        if side is not None and (change := _best_change(marks, column, side, moving)):
            return Change(column, *change, positions[side])
    return None


def _factor(marks: Rows, roughness: Rows, side: Mask) -> float | None:
    """By how much a group is larger, if it has the same shape. An idle arm is not a small copy of a busy one."""
    ranges = marks[HIGH] - marks[LOW]
    factor = median(ranges[side]) / median(ranges[~side])
    shapes = np.c_[marks[MEAN] / ranges, np.log(roughness / ranges)]
    here, there = median(shapes[side]), median(shapes[~side])
    is_alike = abs(here[0] - there[0]) < 0.3 + 0.6 * abs(there[0]) and abs(here[1] - there[1]) < 0.7
    return float(factor) if is_alike and max(factor, 1 / factor) >= LARGE_FACTOR else None


def _best_change(marks: Rows, column: int, side: Mask, moving: list[int]) -> tuple[str, float] | None:
    """The kind and size of the change that best turns the others' landmarks into those of ``side``, if any fits."""
    here, there = (median(marks[:, group].swapaxes(0, 1)) for group in (side, ~side))
    own, usual = here[:, column], there[:, column]
    moved = own - usual
    size = usual[HIGH] - usual[LOW]
    spread = robust_deviation(marks[:, ~side, column].T)
    noise = 2 * spread * np.sqrt(1 / side.sum() + 1 / (~side).sum())

    def misfit(values: Rows, wanted: Rows) -> float:
        return float(np.sqrt(np.square((values - wanted) / (MAX_MISFIT * size + noise)).mean()))

    if abs(moved[START]) > size / 2 and misfit(own, usual) > 1.5:
        for other in moving:
            if other != column and max(misfit(here[:, other], usual), misfit(own, there[:, other])) < 0.6:
                return "place", other
    # Trajectories that start or end where the others do, or stay where those pass, have only gone another way.
    if abs(moved[MEAN]) < size / 2 or spread[MEAN] > size or min(moved[[START, END]] / moved[MEAN]) < 0.5:
        return None
    if quantile(marks[LOW, ~side, column], 0.2) < own[MEAN] < quantile(marks[HIGH, ~side, column], 0.8):
        return None
    # Steady landmarks count most: a fixed starting pose gives the offset exactly.
    offset = np.average(moved, weights=(spread + size / 50) ** -2)
    changed_back = {("zero", offset): own - offset, ("sign", -1.0): -own[[START, HIGH, MEAN, LOW, END]]}
    if (factor := own[MEAN] / usual[MEAN]) > 0:
        changed_back["scale", factor] = own / factor
    # Undoing the change must give about the usual range. A joint that only rests elsewhere has not moved its zero.
    changed_back = {
        change: back for change, back in changed_back.items() if size / 2 < back[HIGH] - back[LOW] < 2 * size
    }
    if not changed_back:
        return None
    # A zero is fitted and a sign is not, so a sign that fits nearly as well is the better explanation.
    misfits = {
        change: misfit(back, usual) - 0.2 * (change[0] == "sign") for change, back in changed_back.items()
    }
    kind, amount = min(misfits, key=misfits.__getitem__)
    return (kind, float(amount)) if misfits[kind, amount] < 1 else None


def _is_fault(exam: Examination, changes: list[Change], positions: Indices, moving: list[int]) -> bool:
    """Whether the group does the same things as the rest, but for these channels."""
    group = changes[0].positions
    rest = np.setdiff1d(positions, changes[0].positions)
    changed = [change.column for change in changes]
    means, ranges = exam.summary.mean, exam.summary.range
    apart = np.abs(median(means[group]) - median(means[rest]))
    differs = apart > np.maximum(3 * robust_deviation(means[rest]), median(ranges[rest]) / 4)
    differs |= np.abs(np.log(median(ranges[group]) / median(ranges[rest]))) > np.log(4)
    differs[changed] = False
    if any(pair.state in changed and differs[pair.action] and not pair.is_speed for pair in exam.pairs):
        return False  # Its command differs too, so the robot really was elsewhere.
    zeros = sum(change.kind == "zero" for change in changes)
    is_elsewhere = 2 * zeros > len(moving) or 4 * differs[moving].sum() > len(moving) - len(changes)
    if zeros == len(changes) and exam.motion.is_state.any() and not exam.motion.is_state[changed].any():
        return False  # Only commands have moved. Comparing them with their states is a better test.
    if len(changes) == 1 and len(positions) < 2 * MIN_TRAJECTORIES:
        return False  # Among so few, one channel of many falls into two groups by chance.
    is_stretch = is_one_stretch(positions.searchsorted(group))
    if changes[0].kind == "place" and len(changes) < 4 and not is_stretch:
        return False  # One group may go along x, and the other along y.
    is_of_robot = any(_belongs_to_robot(exam, change.column, is_stretch) for change in changes)
    return is_of_robot and not is_elsewhere and not differ_in_task(exam.tasks, group, rest)


def _belongs_to_robot(exam: Examination, column: int, is_stretch: bool) -> bool:
    """Whether a column is the robot's own. A state that follows no command may be an object's, and lie anywhere."""
    if not exam.motion.is_state[column] or any(pair.state == column for pair in exam.pairs):
        return True
    field = exam.data.fields[exam.motion.places[column][0]]
    return is_stretch and (field.channels <= MAX_ROBOT_CHANNELS or bool(field.names))
