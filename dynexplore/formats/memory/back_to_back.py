"""One set of arrays that holds many episodes back to back, as a home-made replay buffer does."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore._base.wording import count, some
from dynexplore.data.catalog import Field, Problem
from dynexplore.data.meaning import TERMINATED, TRUNCATED
from dynexplore.errors import DatasetError
from dynexplore.formats.assembly import cut_episodes, is_numeric
from dynexplore.formats.listing import Array, Episode

END_FLAGS = (*TERMINATED, *TRUNCATED, "is_last")
ENDS = "episode_ends"


def separated(episodes: list[Episode], problems: list[Problem], *, by_flags: bool) -> list[Episode]:
    """Cut each at its ``episode_ends`` or, if it has none and ``by_flags``, after its flags."""
    return [part for whole in episodes for part in _parts(whole, problems, by_flags, len(episodes) == 1)]


def ends_of_flags(columns: Iterable[NDArray[Any]], rows: int) -> NDArray[np.int64]:
    """The row after each episode. A flag may stay set for an episode's last few steps."""
    ends = [np.flatnonzero((flags[:-1] != 0) & (flags[1:] == 0)) + 1 for flags in columns]
    return np.unique(np.concatenate([*ends, [rows]]))


def _parts(whole: Episode, problems: list[Problem], by_flags: bool, is_alone: bool) -> list[Episode]:
    arrays, rows = dict(whole.arrays), whole.length
    if ENDS in arrays:
        names, ends = [ENDS], _checked_ends(arrays.pop(ENDS), rows)
    else:
        names = [name for name in END_FLAGS if by_flags and name in arrays and _is_flag(arrays[name], rows)]
        ends = ends_of_flags((_values(arrays[name]) for name in names), rows)
    if len(ends) < 2:
        return [dataclasses.replace(whole, arrays=arrays)]
    problems.append(Problem(some(names), f"{count(rows, 'row')} were cut into {len(ends):,} episodes by it"))
    for name, array in arrays.items():
        if array.shape[:1] == (rows + 1,):  # Only the last episode has a final state, so none keeps one.
            arrays[name] = dataclasses.replace(array, shape=(rows, *array.shape[1:]))
    parts = cut_episodes(arrays, np.append(0, ends[:-1]), ends, rows, problems)
    prefix = "" if is_alone else f"{whole.id}/"
    return [dataclasses.replace(part, id=prefix + part.id, metadata=dict(whole.metadata)) for part in parts]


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
