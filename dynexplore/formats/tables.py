"""Parquet and Arrow files with a row per frame, read a column and a row group at a time."""

import bisect
import itertools
import re
import threading
from collections import OrderedDict
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dynexplore._base import extras
from dynexplore.data.catalog import MAX_READ_BYTES, Field
from dynexplore.errors import DatasetError
from dynexplore.formats.listing import Array
from dynexplore.formats.places import Blank, Encoded, Lost, decode_image
from dynexplore.io import files

CACHE_BYTES = 256 << 20
PROBED_ROWS = 64  # To find one that is not null.
BLOBS = Field((), np.dtype(object))

Column = tuple[str, ...]  # A column's name, then the members to take where it is a struct.


class TableFile:
    """One file's row groups, and the form that each column has in its first row.

    Attributes:
        labels: The metadata of the columns that have any.
        uneven: The columns whose rows are not all of that form, as far as the first rows and a Parquet
            footer give that away. Each episode's part of them has to be looked at.
    """

    def __init__(self, path: Path) -> None:
        self.file = files.open_whole(path)
        with self._open() as table:
            if self._is_parquet:
                sizes = [table.metadata.row_group(n).num_rows for n in range(table.num_row_groups)]
                schema = table.schema_arrow
            else:
                sizes = [table.get_batch(n).num_rows for n in range(table.num_record_batches)]
                schema = table.schema
            self.starts, self.rows = [0, *itertools.accumulate(sizes)], sum(sizes)
            leaves = dict(_leaves((), schema))
            self.types = {column: leaf.type for column, leaf in leaves.items()}
            self.labels = {column: leaf.metadata for column, leaf in leaves.items() if leaf.metadata}
            numeric = {column[0] for column, kind in self.types.items() if not _is_bytes(kind)}
            first = self._first_row(table, sorted(numeric)) if self.rows and numeric else {}
            self.forms = {column: _form(_member(first.get(column[0]), column)) for column in self.types}
            suspects = list(self._uneven(table.metadata)) if self._is_parquet else []
        empty = {name for name, row in first.items() if not len(row)}
        self.uneven = {column for column, _ in suspects} | {
            column for column in self.types if column[0] in empty
        }

    def group(self, column: Column, number: int) -> Any:
        """One row group of one column, as an Arrow array."""
        with self._open() as table:
            if not self._is_parquet:
                return _member(table.get_batch(number).column(column[0]), column)
            if (size := table.metadata.row_group(number).total_byte_size) > MAX_READ_BYTES:
                raise DatasetError(
                    f"{self.file.path} has a row group of {size:,} bytes, over {MAX_READ_BYTES:,}."
                )
            chunks = table.read_row_group(number, [column[0]], use_threads=False).column(column[0])
            return _member(chunks.combine_chunks(), column)

    def whole(self, names: Collection[str]) -> dict[str, NDArray[Any]]:
        """Those of the named columns that hold one number per row."""
        present = [name for name in names if (form := self.forms.get((name,))) and form.channels == 1]
        with self._open() as table:
            columns = table.read(present, use_threads=False)
            return {name: _numbers(columns[name].combine_chunks()).reshape(-1) for name in present}

    def records(self) -> list[dict[str, Any]]:
        """A small table's rows, without statistics and without bytes."""
        names = {
            c[0]
            for c, kind in self.types.items()
            if not c[0].startswith("stats") and "binary" not in str(kind)
        }
        with self._open() as table:
            return list(
                table.read([n for n in table.schema_arrow.names if n in names], use_threads=False).to_pylist()
            )

    @property
    def _is_parquet(self) -> bool:
        return self.file.path.suffix == ".parquet"

    def _uneven(self, footer: Any) -> Iterator[tuple[Column, int]]:
        """The columns and row groups whose counts of values and nulls do not fit their form."""
        formed = {".".join(column): (column, form) for column, form in self.forms.items() if form}
        for leaf in range(footer.num_columns):
            name = re.sub(r"(\.list\.(element|item))+$", "", footer.schema.column(leaf).path)
            for number in range(footer.num_row_groups) if name in formed else ():
                (column, form), group = formed[name], footer.row_group(number)
                chunk = group.column(leaf)
                has_gaps = form.dtype.kind != "f" and chunk.is_stats_set and chunk.statistics.null_count
                if has_gaps or chunk.num_values != group.num_rows * max(1, form.channels):
                    yield column, number

    def _first_row(self, table: Any, names: list[str]) -> dict[str, Any]:
        batches = (
            table.iter_batches(PROBED_ROWS, columns=names, use_threads=False)
            if self._is_parquet
            else map(table.get_batch, itertools.count())
        )
        batch = next(batch for batch in batches if batch.num_rows)
        return {name: batch.column(name).drop_null()[:1] for name in names}

    @contextmanager
    def _open(self) -> Iterator[Any]:
        arrow = extras.require("pyarrow", "formats")
        opener = (
            extras.require("pyarrow.parquet", "formats").ParquetFile
            if self._is_parquet
            else arrow.ipc.open_file
        )
        with self.file.open() as stream, arrow.OSFile(str(self.file.path)) as native:
            try:
                yield opener(native, **({"page_checksum_verification": True} if self._is_parquet else {}))
            except (arrow.ArrowException, OSError) as error:
                stream.seek(max(0, self.file.size - 4))
                if self._is_parquet and stream.read(4) != b"PAR1":
                    raise DatasetError(
                        f"{self.file.path} has no Parquet footer: it was never finalised, or is truncated."
                    ) from error
                raise DatasetError(f"{self.file.path} is damaged. Arrow says: {error}") from error


class Segment(NamedTuple):
    """Rows ``start:stop`` of one file."""

    table: TableFile
    start: int
    stop: int


class Tables:
    """The tables of one dataset. The latest row groups are kept, since a small read decodes a whole one."""

    def __init__(self) -> None:
        self._kept: OrderedDict[tuple[TableFile, Column, int], tuple[Any, int]] = OrderedDict()
        self._bytes = 0
        self._lock = threading.Lock()
        self._single_shapes: dict[Column, tuple[int, ...]] = {}
        self._pictures: dict[Column, Field | None] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Tables, ()

    def open(self) -> AbstractContextManager[None]:
        return nullcontext()

    def release(self) -> None:
        self._kept, self._bytes = OrderedDict(), 0

    def cells(self, segments: Sequence[Segment], name: str, rows: int) -> list[Any]:
        """An episode's first ``rows`` of a column, as Python's own values."""
        return [
            cell
            for part in TablePlace(self, (name,), tuple(segments)).parts(0, rows)
            for cell in part.to_pylist()
        ]

    def arrays(
        self, segments: Sequence[Segment], pictures: Collection[str] | None = None
    ) -> dict[str, Array]:
        """The columns of an episode. Bytes are decoded only if they are among ``pictures``; None tries all."""
        rows, table, arrays = sum(stop - start for _, start, stop in segments), segments[0].table, {}
        for column, kind in table.types.items():
            name, place = "/".join(column), TablePlace(self, column, tuple(segments))
            forms = {segment.table.forms.get(column) for segment in segments}
            form = forms.pop() if len(forms) == 1 else None
            if not _is_bytes(kind) and any(column in segment.table.uneven for segment in segments):
                if not isinstance(own := _own_form(place, rows), Field):
                    arrays[name] = Array(
                        (rows,), np.dtype(np.float32 if isinstance(own, Blank) else object), own
                    )
                    continue
                form = own
            if form and form.channels == 1:  # One file may store a number, and the next a list of one.
                form = Field(self._single_shapes.setdefault(column, form.shape), form.dtype)
            if pictures and column[0] in pictures and column[1:] == ("path",):
                continue  # The name that an embedded picture had.
            if (
                "binary" in str(kind)
                and (pictures is None or column[0] in pictures)
                and (picture := self._picture(place))
            ):
                arrays[name.removesuffix("/bytes")] = Array(
                    (rows, *picture.shape), picture.dtype, Encoded(place, BLOBS)
                )
            else:
                form = form or BLOBS
                arrays[name] = Array((rows, *form.shape), form.dtype, place)
        return arrays

    def group(self, table: TableFile, column: Column, number: int) -> Any:
        key = table, column, number
        if (kept := self._kept.get(key)) is not None:
            with table.file.open():  # Only to see that it has not changed.
                return kept[0]
        array = table.group(column, number)
        if self._lock.acquire(blocking=False):  # A thread, or a fork's copy of one, is never waited for.
            self._bytes += array.nbytes - self._kept.pop(key, (None, 0))[1]
            self._kept[key] = array, array.nbytes
            while self._bytes > CACHE_BYTES and len(self._kept) > 1:
                self._bytes -= self._kept.popitem(last=False)[1][1]
            self._lock.release()
        return array

    def _picture(self, place: "TablePlace") -> Field | None:
        if self._pictures.get(place.column) is None:
            self._pictures[place.column] = None
            with suppress(DatasetError):
                picture = decode_image(place.read(None, 0, 1, BLOBS)[0])
                self._pictures[place.column] = Field(picture.shape, picture.dtype)
        return self._pictures[place.column]


@dataclass(frozen=True, slots=True)
class TablePlace:
    file: Tables
    column: Column
    segments: tuple[Segment, ...]

    def read(self, handle: None, start: int, stop: int, field: Field) -> NDArray[Any]:
        parts = list(self.parts(start, stop))
        try:
            return np.concatenate(
                [np.array(p.to_pylist(), object) if field == BLOBS else _shaped(p, field) for p in parts]
            )
        except DatasetError as error:
            raise DatasetError(f"{self.segments[0].table.file.path}: {error}.") from None

    def parts(self, start: int, stop: int) -> Iterator[Any]:
        """Rows ``start:stop`` as Arrow arrays, one from each row group."""
        for table, first, last in self.segments:
            low, high = first + max(start, 0), min(first + stop, last)
            while low < high:
                number = bisect.bisect_right(table.starts, low) - 1
                size = min(high, table.starts[number + 1]) - low
                yield self.file.group(table, self.column, number).slice(low - table.starts[number], size)
                low += size
            start, stop = start - (last - first), stop - (last - first)


def _own_form(place: TablePlace, rows: int) -> Field | Lost | Blank:
    """The form of one episode's part of an uneven column, or why it has none."""
    parts = list(place.parts(0, rows))
    first = next((part.drop_null()[:1] for part in parts if part.null_count < len(part)), None)
    if first is None:
        return Blank()
    if (form := _form(first)) is None:
        return Lost("it is not numeric.", is_damage=False)
    try:
        for part in parts:
            _shaped(part, form)
    except DatasetError as error:
        return Lost(
            f"{error} in {place.segments[0].table.file.path.name}.", is_damage="missing" in str(error)
        )
    return form


def _is_bytes(kind: Any) -> bool:
    return "binary" in str(kind) or "string" in str(kind)


def _leaves(parent: Column, members: Any) -> Iterator[tuple[Column, Any]]:
    for member in members:
        if str(member.type).startswith("struct"):
            yield from _leaves((*parent, member.name), member.type)
        else:
            yield (*parent, member.name), member


def _member(array: Any, column: Column) -> Any:
    for name in column[1:] if array is not None else ():
        array = array.field(name)
    return array


def _numbers(array: Any) -> NDArray[Any]:
    """Nested lists of equal lengths as one array. A missing float is NaN; any other gap is an error."""
    shape = [len(array)]
    array = getattr(array, "storage", array)
    while hasattr(array, "value_lengths"):
        sizes = np.unique(array.value_lengths().to_numpy(zero_copy_only=False))
        if array.null_count or len(sizes) > 1:
            raise DatasetError("its lists are missing or of different lengths")
        shape.append(int(sizes.max(initial=0)))
        array = array.flatten()
    kind = str(array.type)
    if not kind.startswith(("int", "uint", "bool", "float", "double", "halffloat")):
        raise DatasetError(f"it holds {kind}")
    if array.null_count and kind.startswith(("int", "uint", "bool")):
        raise DatasetError("some of its values are missing")
    return np.asarray(array.to_numpy(zero_copy_only=False)).reshape(shape)


def _form(first_row: Any) -> Field | None:
    with suppress(DatasetError):
        if first_row is not None and len(first_row):
            row = _numbers(first_row)
            return Field(row.shape[1:], row.dtype)
    return None


def _shaped(rows: Any, field: Field) -> NDArray[Any]:
    """The rows in the field's shape. A missing row of floats is NaN."""
    if rows.null_count and field.dtype.kind == "f":
        values = np.full((len(rows), *field.shape), np.nan, field.dtype)
        if rows.null_count < len(rows):
            values[rows.is_valid().to_numpy(zero_copy_only=False)] = _shaped(rows.drop_null(), field)
        return values
    values = _numbers(rows)
    if values.size != len(rows) * field.channels:
        raise DatasetError("its lists are of different lengths")
    return values.reshape(len(rows), *field.shape)
