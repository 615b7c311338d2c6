"""A dataset's layout, from its fields that are named like a source's keys."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore.data.step_columns import GAP_PERIODS, period_in_ticks, read_column, read_ticks
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.sources.layout import FLAG_KEYS, MASK_KEYS, Layout, identities_from


def dataset_layout(
    data: TrajectorySet, dt: float | None, run: int = 0, keys: Iterable[str] = MASK_KEYS
) -> Layout:
    """Reads only ``keys`` and the timestamps. An episode's number is its place in the whole dataset."""
    columns = {
        key: _typed(data, key, values) for key in keys if (values := read_column(data, key)) is not None
    }
    columns.setdefault("valid", np.ones(int(data.lengths.sum()), bool))
    if dt and (ticks := read_ticks(data)) is not None:
        gaps = ~(np.abs(ticks) <= GAP_PERIODS * (period_in_ticks(ticks, dt) or dt))
        columns["continuity_id"] = _parted(columns.get("continuity_id"), gaps, data.lengths)
    identities = np.stack([np.full(len(data), run), data.rows], axis=1)
    if "frame_ids" in columns:
        identities = identities_from(data.lengths, columns, lambda row: f"trajectory {data.ids[row]!r}")
    return Layout(data.lengths, columns, identities)


def _typed(data: TrajectorySet, key: str, values: NDArray[Any]) -> NDArray[Any]:
    if values.shape[1:] != (wanted := (3,) * (key == "frame_ids")):
        raise ValueError(f"{key} needs rows of shape {wanted}; the dataset's are {values.shape[1:]}.")
    with np.errstate(invalid="ignore"):
        typed = values.astype(bool if key in FLAG_KEYS else np.int64)
    if len(bad := np.nonzero(typed != values)[0]):
        ends = np.cumsum(data.lengths)
        row = int(ends.searchsorted(bad[0], side="right"))
        raise ValueError(
            f"trajectory {data.ids[row]!r}: {key} is {values[bad[0]]} at frame "
            f"{bad[0] - ends[row] + data.lengths[row]}, but must be {'0 or 1' if key in FLAG_KEYS else 'whole'}."
        )
    return typed


def _parted(
    continuity: NDArray[Any] | None, gaps: NDArray[np.bool_], lengths: NDArray[np.int64]
) -> NDArray[Any]:
    """The continuity IDs, with new ones after each gap. A row without a gap keeps its own."""
    firsts = np.cumsum(lengths) - lengths
    passed = np.cumsum(gaps, dtype=np.int64)
    passed -= np.repeat(passed[firsts], lengths)
    if continuity is None or not len(lengths):
        return passed
    unused = np.repeat(np.maximum.reduceat(continuity, firsts) + 1, lengths)
    return np.where(continuity < 0, continuity, continuity + passed * unused)
