"""Parquet and Arrow files with a row per step, read a column and a few row groups at a time."""

import bisect
import itertools
import threading
from collections import OrderedDict
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from dynexplore._base import extras
from dynexplore.data.catalog import MAX_READ_BYTES, Field
from dynexplore.errors import DatasetError
from dynexplore.formats._shared.arrow_columns import (
    Column,
    Columns,
    as_numbers,
    form_of,
    is_bytes,
    member_of,
    shaped,
)
from dynexplore.formats._shared.locations import Blank, Encoded, Lost, decode_image
from dynexplore.formats.listing import Array
from dynexplore.io import files

CACHE_BYTES = 256 << 20
AHEAD_BYTES = 16 << 20  # Row groups are read together up to this size, counting all of their columns.
KEPT_FOOTERS = 64
BLOBS = Field((), np.dtype(object))  # The form of a column that is read as Python's own values.


class TableFile:
    """One file's row groups and columns.

    Args:
        like: The columns of another file of the dataset. They are taken over if this one's footer agrees.

    Attributes:
        starts: The first row of each row group, and then the number of rows.
        index: Those of the ``index_columns`` that hold one number per row.
    """

    def __init__(
        self, file: files.WatchedFile, like: Columns | None = None, index_columns: Collection[str] = ()
    ) -> None:
        self.file = file
        self._is_parquet = file.path.suffix == ".parquet"
        with self._open() as table:
            if self._is_parquet:
                groups = list(map(table.metadata.row_group, range(table.num_row_groups)))
                sizes = [group.num_rows for group in groups]
                self._bytes = [group.total_byte_size for group in groups]
            else:
                sizes = [table.get_batch(n).num_rows for n in range(table.num_record_batches)]
            self.starts, self.rows = [0, *itertools.accumulate(sizes)], sum(sizes)
            self.columns = like if like and like.fit(table) else Columns(table, self.rows)
            forms = self.columns.forms
            present = [name for name in index_columns if (form := forms.get((name,))) and form.channels == 1]
            read = table.read(present, use_threads=False) if present else {}
            self.index = {name: as_numbers(read[name].combine_chunks()).reshape(-1) for name in present}

    @property
    def identity(self) -> object:
        return self.file.identity

    def checked(self, column: Column) -> "TableFile":
        """As a TableSource. Its columns came from the file itself, so there is nothing to check."""
        return self

    def groups(self, column: Column, first: int, most: int) -> tuple[Any, range]:
        """A column of up to ``most`` row groups from ``first`` on, as one Arrow array, and their numbers."""
        with self._open((footer := _footer_of(self)).metadata) as table:
            if not self._is_parquet:
                return member_of(table.get_batch(first).column(column[0]), column), range(first, first + 1)
            footer.metadata = table.metadata
            if (size := self._bytes[first]) > MAX_READ_BYTES:
                raise DatasetError(
                    f"{self.file.path} has a row group of {size:,} bytes, over {MAX_READ_BYTES:,}."
                )
            totals = list(itertools.accumulate(self._bytes[first : first + most]))
            numbers = range(first, first + max(1, bisect.bisect_right(totals, AHEAD_BYTES)))
            chunks = table.read_row_groups(numbers, [column[0]], use_threads=False).column(column[0])
            cells = chunks.chunk(0) if chunks.num_chunks == 1 else chunks.combine_chunks()
            return member_of(cells, column), numbers

    def records(self) -> list[dict[str, Any]]:
        """A small table's rows, without statistics and without bytes."""
        wanted = {
            column[0]
            for column, kind in self.columns.types.items()
            if not column[0].startswith("stats") and "binary" not in str(kind)
        }
        with self._open() as table:
            names = [name for name in table.schema_arrow.names if name in wanted]
            return list(table.read(names, use_threads=False).to_pylist())

    @contextmanager
    def _open(self, footer: Any = None) -> Iterator[Any]:
        arrow = extras.require("pyarrow", "formats")
        opener = (
            extras.require("pyarrow.parquet", "formats").ParquetFile
            if self._is_parquet
            else arrow.ipc.open_file
        )
        path = self.file.path
        with (
            self.file.open() as stream,
            nullcontext(stream) if files.is_remote(path) else arrow.OSFile(str(path)) as native,
        ):
            try:
                # Buffering hands each read to another thread, which costs more than a small row group does.
                options = {"page_checksum_verification": True, "metadata": footer, "pre_buffer": False}
                yield opener(native, **(options if self._is_parquet else {}))
            except (arrow.ArrowException, OSError) as error:
                stream.seek(max(0, self.file.size - 4))
                if self._is_parquet and stream.read(4) != b"PAR1":
                    raise DatasetError(
                        f"{self.file.path} has no Parquet footer: it was never finalised, or is truncated."
                    ) from error
                raise DatasetError(f"{self.file.path} is damaged. Arrow says: {error}") from error


@dataclass
class _Footer:
    metadata: Any = None


@lru_cache(KEPT_FOOTERS)
def _footer_of(table: TableFile) -> _Footer:
    """Where a file's footer is kept, since parsing it again would take longer than reading a row group."""
    return _Footer()


class TableSource(Protocol):
    """A TableFile, or what stands for one until it is first read."""

    file: files.WatchedFile
    columns: Columns
    rows: int

    def checked(self, column: Column) -> TableFile:
        """The file from which to read a column, or a DatasetError if that is not as ``columns`` has it."""


class Segment(NamedTuple):
    """Rows ``start:stop`` of one file."""

    table: TableSource
    start: int
    stop: int


class _Block:
    """One column of some row groups, which hold rows ``start:stop`` of their file."""

    def __init__(self, cells: Any, start: int, groups: int) -> None:
        self._cells, self._start, self.stop = cells, start, start + len(cells)
        self.group_bytes = cells.nbytes // groups
        self._numbers = None
        with suppress(DatasetError):  # If its lists differ in length, those of one episode may still agree.
            self._numbers = as_numbers(cells)

    def cells(self, start: int, stop: int) -> Any:
        return self._cells.slice(start - self._start, stop - start)

    def rows(self, start: int, stop: int, field: Field) -> NDArray[Any]:
        """Rows ``start:stop`` of the file, which may share the block's memory."""
        if field.dtype == object:
            return np.array(self.cells(start, stop).to_pylist(), object)
        if self._numbers is not None and self._numbers.shape[1:] == field.shape:
            return self._numbers[start - self._start : stop - self._start]
        return shaped(self.cells(start, stop), field)


class Tables:
    """The tables of one dataset. The latest row groups are kept, since a small read decodes a whole one."""

    def __init__(self) -> None:
        self._kept: OrderedDict[tuple[TableFile, Column, int], _Block] = OrderedDict()
        self._bytes = 0
        self._lock = threading.Lock()
        self._last_read: dict[Column, tuple[TableFile, range]] = {}
        self._single_shapes: dict[Column, tuple[int, ...]] = {}
        self._pictures: dict[Column, Field | None] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Tables, ()

    def open(self) -> AbstractContextManager[set[TableFile]]:
        """The handle collects the files that this read has seen to be unchanged."""
        return nullcontext(set())

    def release(self) -> None:
        self._kept, self._bytes, self._last_read = OrderedDict(), 0, {}
        _footer_of.cache_clear()

    def cells(self, segments: Sequence[Segment], name: str, rows: int) -> list[Any]:
        """An episode's first ``rows`` of a column, as Python's own values."""
        return [
            cell
            for part in TableLocation(self, (name,), tuple(segments)).parts(0, rows)
            for cell in part.to_pylist()
        ]

    def arrays(
        self, segments: Sequence[Segment], pictures: Collection[str] | None = None
    ) -> dict[str, Array]:
        """The columns of an episode. Bytes are decoded only if they are among ``pictures``; None tries all."""
        segments, arrays = tuple(segments), {}
        rows = sum(stop - start for _, start, stop in segments)
        for name, column, form, is_uneven, is_binary in _common_columns(
            *(part.table.columns for part in segments)
        ):
            location = TableLocation(self, column, segments)
            if is_uneven:
                if not isinstance(found := _own_form(location, rows), Field):
                    arrays[name] = Array(
                        (rows,), np.dtype(np.float32 if isinstance(found, Blank) else object), found
                    )
                    continue
                form = found
            if pictures and column[0] in pictures and column[1:] == ("path",):
                continue  # The name that an embedded picture had.
            if (
                is_binary
                and (pictures is None or column[0] in pictures)
                and (picture := self._picture(location))
            ):
                arrays[name.removesuffix("/bytes")] = Array(
                    (rows, *picture.shape), picture.dtype, Encoded(location, BLOBS)
                )
                continue
            shape = form.shape
            # One file may store a number, and the next a list of one. Both get the shape that came first.
            if form is not BLOBS and form.channels == 1:
                shape = self._single_shapes.setdefault(column, shape)
            arrays[name] = Array((rows, *shape), form.dtype, location)
        return arrays

    def block(self, unchanged: set[TableFile], table: TableFile, column: Column, row: int) -> _Block:
        """The part of a column that has this row."""
        number = bisect.bisect_right(table.starts, row) - 1
        if (kept := self._kept.get((table, column, number))) is None:
            return self._read_block(table, column, number)
        if table not in unchanged:
            with table.file.open():
                unchanged.add(table)
        return kept

    def _read_block(self, table: TableFile, column: Column, number: int) -> _Block:
        """LeRobot gives each episode a row group. While they are asked for in order, each read takes twice as many."""
        last_table, last = self._last_read.get(column, (None, range(0)))
        most = 2 * len(last) if last_table is table and last.stop <= number <= last.stop + len(last) else 1
        try:
            cells, numbers = table.groups(column, number, most)
        except DatasetError:
            if most == 1:
                raise
            cells, numbers = table.groups(column, number, 1)  # The damage may lie further on.
        if len(cells) != (rows := table.starts[numbers.stop] - table.starts[number]):
            raise DatasetError(
                f"{table.file.path} is damaged: {column[0]} has {len(cells):,} of {rows:,} rows."
            )
        self._last_read[column] = table, numbers
        block = _Block(cells, table.starts[number], len(numbers))
        if self._lock.acquire(blocking=False):  # A fork may inherit the lock held, so nobody waits for it.
            for key in ((table, column, number) for number in numbers):
                self._bytes += block.group_bytes if key not in self._kept else 0
                self._kept.setdefault(key, block)
            while self._bytes > CACHE_BYTES and len(self._kept) > len(numbers):
                self._bytes -= self._kept.popitem(last=False)[1].group_bytes
            self._lock.release()
        return block

    def _picture(self, location: "TableLocation") -> Field | None:
        """The form of a column's pictures, from the first episode whose first row decodes as one."""
        if self._pictures.get(location.column) is None:
            self._pictures[location.column] = None
            with suppress(DatasetError):
                picture = decode_image(location.read(set(), 0, 1, BLOBS)[0])
                self._pictures[location.column] = Field(picture.shape, picture.dtype)
        return self._pictures[location.column]


@dataclass(frozen=True, slots=True)
class TableLocation:
    file: Tables
    column: Column
    segments: tuple[Segment, ...]

    @property
    def group(self) -> object:
        """The row group of its first row. For a file's first row that is known without opening the file."""
        table, first, _ = self.segments[0]
        return table, bisect.bisect_right(table.checked(self.column).starts, first) if first else 1

    def read(self, handle: set[TableFile], start: int, stop: int, field: Field) -> NDArray[Any]:
        spans = self._spans(handle, start, stop)
        try:
            parts = [block.rows(low, high, field) for block, low, high in spans]
        except DatasetError as error:
            raise DatasetError(f"{self.segments[0].table.file.path}: {error}.") from None
        return parts[0].copy() if len(parts) == 1 else np.concatenate(parts)

    def parts(self, start: int, stop: int) -> list[Any]:
        """Rows ``start:stop`` as Arrow arrays."""
        return [block.cells(low, high) for block, low, high in self._spans(set(), start, stop)]

    def _spans(self, unchanged: set[TableFile], start: int, stop: int) -> list[tuple[_Block, int, int]]:
        """The blocks that hold rows ``start:stop``, and which rows of its file each gives."""
        spans = []
        for table, first, last in self.segments:
            low, high = first + max(start, 0), min(first + stop, last)
            while low < high:
                block = self.file.block(unchanged, table.checked(self.column), self.column, low)
                spans.append((block, low, min(high, block.stop)))
                low = block.stop
            start, stop = start - (last - first), stop - (last - first)
        return spans


@lru_cache(1)
def _common_columns(first: Columns, *others: Columns) -> list[tuple[str, Column, Field, bool, bool]]:
    """Each column's name and form in these files, whether it is uneven in any, and whether it is binary."""
    shared = []
    for column, kind in first.types.items():
        form = first.forms[column]
        if form is None or any(other.forms.get(column) != form for other in others):
            form = BLOBS
        is_uneven = not is_bytes(kind) and any(column in columns.uneven for columns in (first, *others))
        shared.append(("/".join(column), column, form, is_uneven, "binary" in kind))
    return shared


def _own_form(location: TableLocation, rows: int) -> Field | Lost | Blank:
    """The form of one episode's part of an uneven column, or why it has none."""
    parts = location.parts(0, rows)
    first = next((part.drop_null()[:1] for part in parts if part.null_count < len(part)), None)
    if first is None:
        return Blank()
    if (form := form_of(first)) is None:
        return Lost("it is not numeric.", is_damage=False)
    try:
        for part in parts:
            shaped(part, form)
    except DatasetError as error:
        return Lost(
            f"{error} in {location.segments[0].table.file.path.name}.", is_damage="missing" in str(error)
        )
    return form
