"""Reading one trajectory of a dataset that may have excluded steps, or damage."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray

from dynexplore.data.step_columns import read_usable
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.errors import DatasetChangedError, DatasetError


def usable_steps(data: TrajectorySet, id: str) -> NDArray[np.bool_]:
    """``[T]``: which of a trajectory's steps are valid, and neither excluded nor stale."""
    usable = read_usable(data.select([id]))
    return np.ones(data.length_of(id), bool) if usable is None else usable


def usable_rows(usable: NDArray[np.bool_], start: int, stop: int) -> NDArray[np.bool_]:
    """Which of a field's rows ``start:stop`` are usable. A state's final row is usable if the last step is."""
    return usable.take(np.arange(start, stop), mode="clip")


@contextmanager
def skipping_damage() -> Iterator[None]:
    """Leave the block if it reads damaged data, which is for the audit to report. A changed file still raises."""
    try:
        yield
    except DatasetChangedError:
        raise
    except DatasetError:
        pass
