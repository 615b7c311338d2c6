"""How the splits compare."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dynexplore._base import arguments
from dynexplore.analysis.reading import skipping_damage, usable_rows, usable_steps
from dynexplore.data.splits import SPLITS
from dynexplore.datasets.opening import DatasetLike, open_dataset
from dynexplore.sampling.plan.flags import StepFlags, read_step_flags
from dynexplore.sampling.presets.windows import number_windows

SAMPLED_TRAJECTORIES = 300
SAMPLED_VALUES = 1_000_000


def split_summary(
    data: DatasetLike, history_length: int = 1, *, include_prefix: bool = False
) -> pd.DataFrame:
    """A row per split: its ``trajectories``, ``steps`` and ``windows``, and how many are ``too_short``."""
    data = open_dataset(data)
    history_length = arguments.integer("history_length", history_length, 1)
    step_flags = StepFlags(data.lengths, {})
    with skipping_damage():  # Damaged flags must not hide the sizes of the splits.
        step_flags = read_step_flags(data)
    counts = number_windows(data, step_flags.runs(), history_length, include_prefix).counts
    splits = np.array(data.splits, str)
    rows = []
    for split in SPLITS:
        lengths, windows = data.lengths[splits == split], counts[splits == split]
        rows.append((len(lengths), int(lengths.sum()), int(windows.sum()), int((windows == 0).sum())))
    columns = ["trajectories", "steps", "windows", "too_short"]
    return pd.DataFrame(rows, index=pd.Index(SPLITS, name="split"), columns=columns)


def channel_values(data: DatasetLike, field: str, channel: int = 0) -> dict[str, NDArray[Any]]:
    """Each split's finite values of one channel, at the usable steps. A large split is thinned evenly."""
    data = open_dataset(data)
    values = {}
    for split in SPLITS:
        part = data.select(
            id for id, its_split in zip(data.ids, data.splits, strict=True) if its_split == split
        )
        part = part.select(part.ids[:: max(1, -(-len(part) // SAMPLED_TRAJECTORIES))])
        stride = max(1, int(part.lengths.sum()) // SAMPLED_VALUES)
        blocks = []
        for piece, block in part.stream([field]):
            column = block.reshape(len(block), -1)[:, channel].astype(float)
            usable = usable_steps(data, data.reader.catalog.ids[piece.trajectory])
            column[~usable_rows(usable, piece.start, piece.stop)] = np.nan
            blocks.append(column[::stride].copy())
        joined = np.concatenate([np.empty(0), *blocks])
        values[split] = joined[np.isfinite(joined)]
    return values
