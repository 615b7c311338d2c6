"""Arrow's columns as arrays of numbers, with the form of a row in each."""

import itertools
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore.data.catalog import Field
from dynexplore.errors import DatasetError

PROBED_ROWS = 64  # So many rows are read to find one that is not null.

Column = tuple[str, ...]  # A column's name, then the members to take where it is a struct.


class Columns:
    """The columns of an open Parquet or Arrow file.

    Attributes:
        forms: Each column's form in its first row, or None if that is no array of numbers.
        labels: The metadata of the columns that have any.
        uneven: The columns whose rows are not all of that form, as far as the first rows and a Parquet
            footer give that away. Each episode's part of them has to be looked at.
    """

    def __init__(self, table: Any, rows: int) -> None:
        is_parquet = hasattr(table, "schema_arrow")
        self._schema = table.schema_arrow if is_parquet else table.schema
        leaves = dict(_leaves((), self._schema))
        self.types = {column: str(leaf.type) for column, leaf in leaves.items()}
        self.labels = {column: leaf.metadata for column, leaf in leaves.items() if leaf.metadata}
        numeric = sorted({column[0] for column, kind in self.types.items() if not is_bytes(kind)})
        first = {}
        if rows and numeric:
            batches = (
                table.iter_batches(PROBED_ROWS, columns=numeric, use_threads=False)
                if is_parquet
                else map(table.get_batch, itertools.count())
            )
            batch = next(batch for batch in batches if batch.num_rows)
            first = {name: batch.column(name).drop_null()[:1] for name in numeric}
        self.forms = {column: form_of(member_of(first.get(column[0]), column)) for column in self.types}
        formed = {".".join(column): (column, form) for column, form in self.forms.items() if form}
        paths = [table.schema.column(n).path for n in range(len(table.schema))] if is_parquet else []
        names = [re.sub(r"(\.list\.(element|item))+$", "", path) for path in paths]
        self._in_footer = [(leaf, *formed[name]) for leaf, name in enumerate(names) if name in formed]
        self.uneven = {column for column in self.types if column[0] in first and not len(first[column[0]])}
        self.uneven.update(self._misfits(table))
        # A footer has only counts of values, which cannot tell 2 x 3 from 3 x 2.
        is_flat = all(len(form.shape) < 2 for _, form in formed.values())
        self._can_be_shared = is_parquet and rows > 0 and is_flat and not self.uneven

    def fit(self, table: Any) -> bool:
        """Whether another Parquet file has just these columns, going by its footer."""
        return self._can_be_shared and table.schema_arrow == self._schema and not any(self._misfits(table))

    def describe(self, column: Column) -> str:
        """Such as ``"float32 [14]"``. A number and a list of one are alike."""
        if (form := self.forms.get(column)) is None:
            return self.types.get(column, "absent")
        return f"{form.dtype.name} {list(form.shape) if form.channels != 1 else [1]}"

    def _misfits(self, table: Any) -> Iterator[Column]:
        """The columns whose counts of values and nulls do not fit their form."""
        groups = list(map(table.metadata.row_group, range(table.num_row_groups))) if self._in_footer else []
        for leaf, column, form in self._in_footer:
            width, can_be_nan = max(1, form.channels), form.dtype.kind == "f"
            for group in groups:
                chunk = group.column(leaf)
                has_gaps = not can_be_nan and (statistics := chunk.statistics) and statistics.null_count
                if has_gaps or chunk.num_values != group.num_rows * width:
                    yield column
                    break


def is_bytes(kind: Any) -> bool:
    return "binary" in str(kind) or "string" in str(kind)


def _leaves(parent: Column, members: Any) -> Iterator[tuple[Column, Any]]:
    for member in members:
        if str(member.type).startswith("struct"):
            yield from _leaves((*parent, member.name), member.type)
        else:
            yield (*parent, member.name), member


def member_of(array: Any, column: Column) -> Any:
    for name in column[1:] if array is not None else ():
        array = array.field(name)
    return array


def as_numbers(array: Any) -> NDArray[Any]:
    """Nested lists of equal lengths as one array. A missing float is NaN; any other gap is an error."""
    shape = [len(array)]
    array = getattr(array, "storage", array)
    while hasattr(array, "value_lengths"):
        if array.null_count or (size := _list_size(array)) is None:
            raise DatasetError("its lists are missing or of different lengths")
        shape.append(size)
        array = array.flatten()
    kind = str(array.type)
    if not kind.startswith(("int", "uint", "bool", "float", "double", "halffloat")):
        raise DatasetError(f"it holds {kind}")
    if array.null_count and kind.startswith(("int", "uint", "bool")):
        raise DatasetError("some of its values are missing")
    return np.asarray(array.to_numpy(zero_copy_only=False)).reshape(shape)


def _list_size(lists: Any) -> int | None:
    """The length that all of the lists have."""
    if hasattr(lists.type, "list_size"):
        return int(lists.type.list_size)
    sizes = lists.value_lengths().to_numpy(zero_copy_only=False)
    size = int(sizes.max(initial=0))
    return size if (sizes == size).all() else None


def form_of(first_row: Any) -> Field | None:
    with suppress(DatasetError):
        if first_row is not None and len(first_row):
            row = as_numbers(first_row)
            return Field(row.shape[1:], row.dtype)
    return None


def shaped(rows: Any, field: Field) -> NDArray[Any]:
    """The rows in the field's shape. A missing row of floats is NaN."""
    if rows.null_count and field.dtype.kind == "f":
        values = np.full((len(rows), *field.shape), np.nan, field.dtype)
        if rows.null_count < len(rows):
            values[rows.is_valid().to_numpy(zero_copy_only=False)] = shaped(rows.drop_null(), field)
        return values
    values = as_numbers(rows)
    if values.size != len(rows) * field.channels:
        raise DatasetError("its lists are of different lengths")
    return values.reshape(len(rows), *field.shape)
