"""Parquet and Arrow files with a row per step, read a column and a row group at a time."""

import bisect
import itertools
import threading
from collections import OrderedDict
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dynexplore._base import extras
from dynexplore.data.catalog import MAX_READ_BYTES, Field
from dynexplore.errors import DatasetError
from dynexplore.formats.arrow_columns import Column, Columns, as_numbers, form_of, is_bytes, member_of, shaped
from dynexplore.formats.listing import Array
from dynexplore.formats.places import Blank, Encoded, Lost, decode_image
from dynexplore.io import files

CACHE_BYTES = 256 << 20
KEPT_FOOTERS = 64
BLOBS = Field((), np.dtype(object))


class TableFile:
    """One file's row groups and columns.

    Args:
        like: Another file of the dataset. Its columns are taken over if this one's footer agrees.

    Attributes:
        index: Those of the ``index_columns`` that hold one number per row.
    """

    def __init__(
        self, path: Path, like: "TableFile | None" = None, index_columns: Collection[str] = ()
    ) -> None:
        self.file = files.open_whole(path)
        self._is_parquet = path.suffix == ".parquet"
        with self._open() as table:
            if self._is_parquet:
                sizes = [table.metadata.row_group(n).num_rows for n in range(table.num_row_groups)]
            else:
                sizes = [table.get_batch(n).num_rows for n in range(table.num_record_batches)]
            self.starts, self.rows = [0, *itertools.accumulate(sizes)], sum(sizes)
            self.columns: Columns = (
                like.columns if like and like.columns.fit(table) else Columns(table, self.rows)
            )
            forms = self.columns.forms
            present = [name for name in index_columns if (form := forms.get((name,))) and form.channels == 1]
            read = table.read(present, use_threads=False) if present else {}
            self.index = {name: as_numbers(read[name].combine_chunks()).reshape(-1) for name in present}

    @property
    def identity(self) -> object:
        return self.file.identity

    def group(self, column: Column, number: int) -> Any:
        """One row group of one column, as an Arrow array."""
        with self._open(_footer(self) if self._is_parquet and len(self.starts) > 2 else None) as table:
            if not self._is_parquet:
                return member_of(table.get_batch(number).column(column[0]), column)
            if (size := table.metadata.row_group(number).total_byte_size) > MAX_READ_BYTES:
                raise DatasetError(
                    f"{self.file.path} has a row group of {size:,} bytes, over {MAX_READ_BYTES:,}."
                )
            chunks = table.read_row_group(number, [column[0]], use_threads=False).column(column[0])
            return member_of(chunks.combine_chunks(), column)

    def records(self) -> list[dict[str, Any]]:
        """A small table's rows, without statistics and without bytes."""
        names = {
            c[0]
            for c, kind in self.columns.types.items()
            if not c[0].startswith("stats") and "binary" not in str(kind)
        }
        with self._open() as table:
            return list(
                table.read([n for n in table.schema_arrow.names if n in names], use_threads=False).to_pylist()
            )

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
                yield opener(
                    native,
                    **({"page_checksum_verification": True, "metadata": footer} if self._is_parquet else {}),
                )
            except (arrow.ArrowException, OSError) as error:
                stream.seek(max(0, self.file.size - 4))
                if self._is_parquet and stream.read(4) != b"PAR1":
                    raise DatasetError(
                        f"{self.file.path} has no Parquet footer: it was never finalised, or is truncated."
                    ) from error
                raise DatasetError(f"{self.file.path} is damaged. Arrow says: {error}") from error


@lru_cache(KEPT_FOOTERS)
def _footer(table: TableFile) -> Any:
    """It has an entry for each row group, so parsing it for each of them would take quadratic time."""
    with table._open() as parquet:
        return parquet.metadata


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
        _footer.cache_clear()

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
        for column, kind in table.columns.types.items():
            name, place = "/".join(column), TablePlace(self, column, tuple(segments))
            forms = {segment.table.columns.forms.get(column) for segment in segments}
            form = forms.pop() if len(forms) == 1 else None
            if not is_bytes(kind) and any(column in segment.table.columns.uneven for segment in segments):
                if not isinstance(found := _own_form(place, rows), Field):
                    arrays[name] = Array(
                        (rows,), np.dtype(np.float32 if isinstance(found, Blank) else object), found
                    )
                    continue
                form = found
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

    @property
    def group(self) -> object:
        """The row group of its first row."""
        table, first, _ = self.segments[0]
        return table, bisect.bisect_right(table.starts, first)

    def read(self, handle: None, start: int, stop: int, field: Field) -> NDArray[Any]:
        parts = list(self.parts(start, stop))
        try:
            return np.concatenate(
                [np.array(p.to_pylist(), object) if field == BLOBS else shaped(p, field) for p in parts]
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
    if (form := form_of(first)) is None:
        return Lost("it is not numeric.", is_damage=False)
    try:
        for part in parts:
            shaped(part, form)
    except DatasetError as error:
        return Lost(
            f"{error} in {place.segments[0].table.file.path.name}.", is_damage="missing" in str(error)
        )
    return form
