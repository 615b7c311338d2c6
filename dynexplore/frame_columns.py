"""Fields whose names give them a meaning, such as ``valid`` and ``timestamp``."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore.catalog import bare_name
from dynexplore.trajectories import TrajectorySet

GAP_PERIODS = 1.5  # A longer step between two timestamps is a gap.


def read_column(data: TrajectorySet, key: str) -> NDArray[Any] | None:
    """The field called ``key`` at every step, back to back, or None if there is none."""
    name = max((name for name in data.fields if bare_name(name) == key), default=None)  # A transition first.
    if name is None:
        return None
    field, lengths = data.fields[name], data.reader.catalog.lengths
    blocks = [block[: lengths[piece.row] - piece.start] for piece, block in data.stream([name])]
    values = np.concatenate([np.empty((0, *field.shape), field.dtype), *blocks])
    return values.reshape(-1) if field.channels == 1 else values
