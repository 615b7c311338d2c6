"""A dataset's step flags, from its fields that are named like a source's keys."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore.data.step_columns import find_gaps, read_column
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.sampling.plan.flags import read_step_flags, time_gaps, with_new_ids
from dynexplore.sources.flags import FLAG_KEYS, MASK_KEYS, SourceFlags, identities_from, row_shape_of


def dataset_flags(
    data: TrajectorySet,
    dt: float | None,
    run: int = 0,
    keys: Iterable[str] = MASK_KEYS,
    fields: Sequence[str] | None = None,
) -> SourceFlags:
    """The flags of a dataset's steps. It reads only the fields named in ``keys``, and the timestamps.

    Args:
        run: The run ID of data without ``frame_ids``. An episode's ID is then its place in the whole dataset.
        fields: The full names of those that are used, by default all. Only they can make a step stale.
    """
    columns = {
        key: _typed(data, key, values) for key in keys if (values := read_column(data, key)) is not None
    }
    columns.setdefault("valid", np.ones(int(data.lengths.sum()), bool))
    if (gaps := find_gaps(data, dt or data.dt)) is not None:
        columns |= time_gaps(data, gaps[0], columns.get("continuity_id"))
        # EmbodiChain's contexts show a gap in time as a change of continuity_id.
        columns["continuity_id"] = with_new_ids(columns.get("continuity_id"), gaps[0], data.lengths)
    columns |= read_step_flags(data, breaks=(), fields=fields).columns  # The excluded and the stale steps.
    identities = np.stack([np.full(len(data), run), data.rows], axis=1)
    if "frame_ids" in columns:
        identities = identities_from(data.lengths, columns, lambda row: f"trajectory {data.ids[row]!r}")
    return SourceFlags(data.lengths, columns, identities, fields=fields)


def _typed(data: TrajectorySet, key: str, values: NDArray[Any]) -> NDArray[Any]:
    if values.shape[1:] != (wanted := row_shape_of(key)):
        raise ValueError(f"{key} needs rows of shape {wanted}; the dataset's are {values.shape[1:]}.")
    with np.errstate(invalid="ignore"):
        typed = values.astype(bool if key in FLAG_KEYS else np.int64)
    if len(bad := np.nonzero(typed != values)[0]):
        ends = np.cumsum(data.lengths)
        row = int(ends.searchsorted(bad[0], side="right"))
        raise ValueError(
            f"trajectory {data.ids[row]!r}: {key} is {values[bad[0]]} at step "
            f"{bad[0] - ends[row] + data.lengths[row]}, but must be {'0 or 1' if key in FLAG_KEYS else 'whole'}."
        )
    return typed
