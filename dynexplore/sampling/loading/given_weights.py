"""From what a user gives as ``weights=`` and ``balance=`` to a number for each sample."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore._base.arrays import as_array
from dynexplore.data.catalog import bare_name
from dynexplore.data.step_columns import read_column
from dynexplore.data.texts import StepTexts
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.sampling.plan.runs import Anchors


def at_anchors(data: TrajectorySet, field: str, anchors: Anchors, argument: str) -> NDArray[Any]:
    """A field of one number a step, at each anchor. An anchor past the end takes the last step's."""
    name = data.full_name(field)
    if data.fields[name].channels != 1:
        raise ValueError(
            f"{argument} needs a field of one number a step, but a row of {field} is {data.fields[name].shape}."
        )
    column = read_column(data, bare_name(name))
    assert column is not None
    lengths = data.lengths[anchors.positions]
    starts = (np.cumsum(data.lengths) - data.lengths)[anchors.positions]
    return np.asarray(column[starts + np.minimum(anchors.steps, lengths - 1)])


def is_by_step(values: Any) -> bool:
    """Whether it is a Series that is indexed as ``score`` gives it, or such an index."""
    return getattr(getattr(values, "index", None), "nlevels", 0) > 1 or getattr(values, "nlevels", 0) > 1


def in_order_of(places: Any, scores: Any) -> Any:
    """The score at each of these places. They may have been sorted."""
    if places.nlevels != scores.index.nlevels:
        raise ValueError(f"weights must be indexed by {places.names}. Use the scores of these very samples.")
    if (is_lacking := scores.index.get_indexer(places) < 0).any():
        raise ValueError(
            f"weights has no score for {is_lacking.sum():,} of the {len(places):,} samples, such as "
            f"{places[is_lacking][0]}. Score them all, or load samples.select(scores)."
        )
    return scores.reindex(places)


def as_numbers(weights: Any, size: int) -> NDArray[np.float64]:
    if isinstance(weights, dict):
        raise TypeError(
            "weights must be a number for each sample. The shares of parts go to dx.mix(weights=)."
        )
    found = as_array(weights)
    if found.shape != (size,) or found.dtype.kind not in "biuf":
        raise ValueError(
            f"weights must be a number for each of the {size:,} samples, or a field's name; got {found.dtype} "
            f"{list(found.shape)}. To weigh whole trajectories by a metadata key, pass balance=."
        )
    return found.astype(np.float64)


def check_weights(weights: NDArray[np.float64], place_of: Callable[[int], str]) -> None:
    if (is_bad := ~(np.isfinite(weights) & (weights >= 0))).any():
        first = int(is_bad.argmax())
        way_out = (
            "Shift or clip them, as with weights.clip(0)."
            if weights[first] < 0
            else "Give every sample a number, as with fillna(0) on scores, or select the samples that have one."
        )
        raise ValueError(
            f"weights must be finite and not negative, but that of {place_of(first)} is {weights[first]}. {way_out}"
        )
    if not weights.any():
        raise ValueError(
            "All weights are 0, so no sample could be drawn. Give some a positive one, or leave weights out."
        )


def balanced(
    weights: NDArray[np.float64], data: TrajectorySet, anchors: Anchors, key: str
) -> NDArray[np.float64]:
    """The weights, scaled so that each value of a metadata key has the same total. A task is that of the anchor."""
    if not isinstance(key, str):
        raise TypeError(f"balance must be a metadata key, such as 'task'; got {key!r}.")
    if key == "task" and (tasks := StepTexts(data)).exist:
        numbers: dict[str, int] = {}
        groups = np.array(
            [numbers.setdefault(text, len(numbers)) for text in tasks.at(anchors.positions, anchors.steps)]
        )
    else:
        groups = np.unique(data.groups(key), return_inverse=True)[1][anchors.positions]
    totals = np.bincount(groups, weights / weights.max())[groups]
    return np.asarray(
        np.divide(weights / weights.max(), totals, out=np.zeros_like(weights), where=totals > 0)
    )
