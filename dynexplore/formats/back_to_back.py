"""One set of arrays that holds many episodes back to back, as a home-made replay buffer does."""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore._base.wording import count, some
from dynexplore.data.catalog import TERMINATED, TRUNCATED, Field, Problem
from dynexplore.errors import DatasetError
from dynexplore.formats.assembly import cut_episodes, is_numeric
from dynexplore.formats.listing import Array, Episode

END_FLAGS = (*TERMINATED, *TRUNCATED, "is_last")
ENDS = ("episode_ends", "meta/episode_ends")


def separated(episodes: list[Episode], problems: list[Problem]) -> list[Episode]:
    """Cut a dataset's only episode where its arrays say that episodes end. Several are taken as they are."""
    if len(episodes) != 1:
        return episodes
    [whole] = episodes
    arrays, rows = dict(whole.arrays), whole.length
    if names := [name for name in ENDS if name in arrays][:1]:
        ends = _checked_ends(arrays.pop(names[0]), rows)
    else:
        names = [name for name in END_FLAGS if name in arrays and _is_flag(arrays[name], rows)]
        ends = ends_of_flags(np.any([np.zeros(rows), *(_values(arrays[name]) for name in names)], axis=0))
    if len(ends) < 2:
        return episodes
    problems.append(
        Problem(some(names), f"the {count(rows, 'row')} were cut into {len(ends):,} episodes by it")
    )
    # Only the last episode has a state after its last action, so none can keep one.
    arrays |= {
        n: dataclasses.replace(a, shape=(rows, *a.shape[1:]))
        for n, a in arrays.items()
        if a.shape[:1] == (rows + 1,)
    }
    parts = cut_episodes(arrays, np.append(0, ends[:-1]), ends, rows, problems)
    return [dataclasses.replace(part, metadata=dict(whole.metadata)) for part in parts]


def ends_of_flags(flags: NDArray[np.bool_]) -> NDArray[np.int64]:
    """The row after each episode. A flag may stay set for an episode's last few steps."""
    return np.append(np.flatnonzero(flags[:-1] & ~flags[1:]) + 1, len(flags))


def _is_flag(array: Array, rows: int) -> bool:
    return rows > 0 and is_numeric(array.dtype) and array.shape in ((rows,), (rows, 1))


def _values(array: Array) -> NDArray[Any]:
    with array.where.file.open() as handle:
        return np.ravel(array.where.read(handle, 0, array.shape[0], Field(array.shape[1:], array.dtype)))


def _checked_ends(array: Array, rows: int) -> NDArray[np.int64]:
    is_list = array.dtype.kind in "iu" and len(array.shape) == 1 and 0 < array.shape[0] <= rows
    ends = _values(array).astype(np.int64) if is_list else np.zeros(1, np.int64)
    if ends[-1] != rows or (np.diff(ends, prepend=0) < 1).any():
        raise DatasetError(
            f"episode_ends must give the row after each episode, rising to the {rows:,} rows in all."
        )
    return ends
