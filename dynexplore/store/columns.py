"""From the arrays that people have in hand to the columns that a store can hold."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore._base.arrays import as_array, first_nonfinite
from dynexplore._base.wording import count, some
from dynexplore.data.catalog import Field, extra_rows
from dynexplore.errors import TrajectoryError
from dynexplore.store.manifest import MAX_AXES, is_plain_name


@dataclass(frozen=True)
class Column:
    """The rows of one field. ``blocks()`` yields them in order, which lets a column larger than memory be copied."""

    field: Field
    rows: int
    blocks: Callable[[], Iterable[NDArray[Any]]]


def as_columns(states: object, transitions: object) -> tuple[dict[str, Column], int]:
    """The columns by full name, in stored order, and the trajectory's length T."""
    columns: dict[str, Column] = {}
    for kind, arrays in (("states", {} if states is None else states), ("transitions", transitions)):
        if not isinstance(arrays, Mapping):
            raise TrajectoryError(f"{kind} must map names to arrays; got {type(arrays).__name__}.")
        for name in arrays.keys():  # noqa: SIM118 (iterating a TensorDict gives rows, not names)
            if not is_plain_name(name):
                raise TrajectoryError(
                    f"a field's name is a nonempty string, not '.', without '/'; got {name!r}."
                )
            columns[f"{kind}/{name}"] = _as_column(f"{kind}/{name}", arrays[name])
    columns = dict(sorted(columns.items()))
    return columns, _length(columns)


def check_alike(columns: Mapping[str, Column], fields: Mapping[str, Field]) -> None:
    """Refuse columns whose names, shapes or dtypes are not the store's."""
    if columns.keys() != fields.keys():
        raise TrajectoryError(
            f"its fields differ from the store's. Missing: {some(sorted(fields.keys() - columns.keys()))}. "
            f"Not in the store: {some(sorted(columns.keys() - fields.keys()))}."
        )
    for name, column in columns.items():
        found, wanted = column.field, fields[name]
        if found.shape != wanted.shape:
            raise TrajectoryError(f"{name} has rows of shape {found.shape}; the store's are {wanted.shape}.")
        if found.dtype != wanted.dtype.newbyteorder("<"):
            raise TrajectoryError(
                f"{name} has dtype {found.dtype.name}; the store's is {wanted.dtype.name}. Cast it first."
            )


def finite_blocks(columns: Mapping[str, Column], fields: Mapping[str, Field]) -> Iterator[NDArray[Any]]:
    """All rows as contiguous blocks in the store's byte order, up to the first non-finite value."""
    for name, column in columns.items():
        start = 0
        for rows in column.blocks():
            block = np.ascontiguousarray(rows, fields[name].dtype)
            if found := first_nonfinite(block):
                step, channel, value = found
                raise TrajectoryError(
                    f"{name} is non-finite ({value}) at step {start + step}, channel {channel}. "
                    "Repair the value or leave the trajectory out."
                )
            yield block
            start += len(block)


def _as_column(name: str, value: Any) -> Column:
    if isinstance(value, Column):
        return value
    if isinstance(value, Mapping):
        raise TrajectoryError(
            f"{name} is nested. Give each array a name of its own, such as {name}.position."
        )
    if np.ma.is_masked(value):
        raise TrajectoryError(
            f"{name} has masked values, and a store keeps no mask. Fill them, and add a valid field."
        )
    try:
        array = as_array(value)
    except ValueError as error:
        raise TrajectoryError(f"{name} has rows of different shapes.") from error
    if array.dtype.kind not in "biuf" or array.dtype.itemsize > 8:
        raise TrajectoryError(
            f"{name} must be numeric (bool, integer or float of up to 64 bits); it holds {array.dtype}."
        )
    if not 1 <= array.ndim <= MAX_AXES + 1:
        raise TrajectoryError(f"{name} needs a row per step; it has {array.ndim} axes.")
    field = Field(array.shape[1:], array.dtype.newbyteorder("<"))
    return Column(field, len(array), lambda: (array[start:stop] for start, stop in field.blocks(len(array))))


def _length(columns: Mapping[str, Column]) -> int:
    if all(extra_rows(name) for name in columns):
        raise TrajectoryError("it has no transitions. Give at least one field with a row per step.")
    first, leader = next(iter(columns.items()))
    length = leader.rows - extra_rows(first)
    if length < 1:
        raise TrajectoryError(f"it needs at least one step, but {first} has {count(leader.rows, 'row')}.")
    for name, column in columns.items():
        wanted = length + extra_rows(name)
        if column.rows != wanted:
            advice = ""
            if column.rows == wanted + 1 and not extra_rows(name):
                advice = " Drop its last row or move it to states."
            raise TrajectoryError(
                f"{first} has {count(leader.rows, 'row')}, so {name} needs {wanted:,}; "
                f"it has {column.rows:,}.{advice}"
            )
    return length
