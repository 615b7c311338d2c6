"""The trajectories that share a fault: what they have in common, and whether to leave them out."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from dynexplore._base.wording import count, shorten, some
from dynexplore.analysis.audits.charts import Series
from dynexplore.analysis.audits.report import Finding
from dynexplore.analysis.examination.columns import Mask, Rows
from dynexplore.data.slots import Indices
from dynexplore.data.trajectories import TrajectorySet

MIN_TRAJECTORIES = 5  # Fewer cannot be divided into two groups.
DATASET_ORDER = "trajectory, in the dataset's order"


def group_finding(
    data: TrajectorySet,
    code: str,
    positions: Indices,
    message: str,
    *,
    size: float,
    example: int | None = None,
    **evidence: Any,
) -> Finding:
    """One finding for all the trajectories that have a fault. Their names are added to the end of ``message``.

    They are its offenders unless a shift mends them, or excluding them would leave less than half of the dataset.
    """
    ids = tuple(data.ids[position] for position in positions.tolist())
    is_excludable = 2 * len(ids) <= len(data) and "shifts" not in evidence
    charts = [
        replace(chart, ids=data.ids) if chart.x_label == DATASET_ORDER else chart
        for chart in evidence.pop("charts", ())
    ]
    return Finding(
        code,
        f"{message}, in {_name_group(data, positions)}.",
        ids[0] if example is None else data.ids[example],
        offenders=ids if is_excludable else (),
        affected=ids,
        size=np.asarray(size).item(),  # JSON takes none of NumPy's numbers.
        charts=tuple(charts),
        **evidence,
    )


def affected_and_others(values: NDArray[Any], positions: Indices) -> tuple[Series, Series]:
    """A dot, or with ``[3, N]`` values a range, for each trajectory, with the affected ones marked."""
    others = np.setdiff1d(np.arange(values.shape[-1]), positions)
    form: Literal["dots", "ranges"] = "dots" if values.ndim == 1 else "ranges"
    return (
        Series("the others", others, values[..., others], form),
        Series("affected", positions, values[..., positions], form, is_faulty=True),
    )


def smaller_group(side: Mask) -> Mask:
    """Of two groups, the one that is taken to be wrong: the smaller, or of two equal ones that which began later."""
    inside, outside = side.sum(), (~side).sum()
    return ~side if inside > outside or (inside == outside and side[0]) else side


def differ_in_task(tasks: Sequence[str] | None, first: Indices, second: Indices) -> bool:
    """Whether no task is in both groups. False if most trajectories have a text of their own, as wording varies."""
    if not tasks:
        return False
    ones, others = (Counter(tasks[position] for position in group.tolist()) for group in (first, second))
    return not ones.keys() & others.keys() and 2 * len(ones + others) <= len(first) + len(second)


def _name_group(data: TrajectorySet, positions: Indices) -> str:
    ids = [repr(data.ids[position]) for position in positions.tolist()]
    if len(ids) == 1:
        return ids[0]
    if len(ids) == len(data):
        return f"all {len(ids):,} trajectories"
    if len(ids) > 2 and positions[-1] - positions[0] == len(ids) - 1:
        which = f"from {ids[0]} on" if positions[-1] == len(data) - 1 else f"{ids[0]} to {ids[-1]}"
    else:
        which = some(ids, 3)
    return f"{len(ids):,} of {count(len(data), 'trajectory')} ({which}{_shared_metadata(data, positions)})"


def _shared_metadata(data: TrajectorySet, positions: Indices) -> str:
    """A value that these trajectories have and no others, such as their rig's name."""
    table = data.table().drop(columns=["id", "length"]).astype(str)
    for key, column in table.items() if len(positions) > 2 else ():
        if np.array_equal(np.flatnonzero(column == (value := column.iloc[positions[0]])), positions):
            return f": those with {key} = {shorten(value, 40)!r}"
    return ""


def outlying_group(values: Rows, least_spread: float, strictness: float) -> Mask | None:
    """The smaller of two groups, if the values fall into two with a wide gap between them.

    Args:
        least_spread: The spread within a group counts as at least this.
        strictness: A factor on how many spreads apart the two means must be.
    """
    ordered = np.sort(values[np.isfinite(values)])
    if (total := len(ordered)) < max(MIN_TRAJECTORIES, 0.9 * len(values)):
        return None
    ordered = ordered.clip(ordered[1], ordered[-2])  # One outlier must not make or hide a group.
    sizes = np.arange(2, total - 1)
    sums = np.cumsum(ordered - ordered.mean())[1:-2]
    cut = sizes[(sums**2 / sizes / (total - sizes)).argmax()]  # It leaves the least variance within the two.
    low, high = ordered[:cut], ordered[cut:]
    spread = max(least_spread, np.sqrt((low.var() * len(low) + high.var() * len(high)) / (total - 2)))
    # A few values fall into groups by chance more easily than many.
    if high.mean() - low.mean() < strictness * (4 + 90 / total) * spread or high[0] - low[-1] < spread:
        return None
    return smaller_group(values > (low[-1] + high[0]) / 2) & np.isfinite(values)


def is_one_stretch(places: Indices) -> bool:
    """Whether three or more were recorded one after the other, as after a change to the rig."""
    return bool(len(places) > 2 and np.ptp(places) < len(places))
