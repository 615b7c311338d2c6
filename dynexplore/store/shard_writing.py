"""Turning the spool of pending trajectories into one HDF5 shard. The same input gives the same bytes."""

import io
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
from h5py import h5d, h5f, h5fd, h5g, h5p, h5s, h5t
from numpy.typing import NDArray

from dynexplore._base.interrupts import signals_deferred
from dynexplore._base.jsontext import Json
from dynexplore.data.catalog import Field, extra_rows
from dynexplore.io import files, hdf5
from dynexplore.store import offsets
from dynexplore.store.manifest import KINDS
from dynexplore.store.spool_reader import SpoolReader
from dynexplore.store.unfailing_stream import UnfailingStream

COMPRESSIONS = (None, "lzf", "gzip")
ALIGNMENT = 8
BUFFERED_BYTES = 32 << 20
MAX_TEMPLATE_BYTES = 8 << 20
CHUNK_BYTES = 256 << 10
CHUNK_ROWS = 256


class _Template(NamedTuple):
    """A shard's bytes, and the place and size of each of its arrays."""

    listed_arrays: list[object]
    content: bytes
    arrays: list[tuple[int, int]]


class ShardWriter:
    """Writes one store's shards.

    Without compression, every byte that is not array data depends only on the arrays' shapes. Under a time limit,
    a shard often has the same shapes as the one before. If it is small, it is then written as a copy of that one
    with other values, without HDF5.
    """

    def __init__(self, compression: str | None) -> None:
        self._compression = compression
        self._template: _Template | None = None

    def write(
        self, path: Path, spool: SpoolReader, fields: Mapping[str, Field], entries: Sequence[Json]
    ) -> str:
        """Create ``path`` and return its SHA-256. ``spool`` has each entry's fields, back to back."""
        listed_arrays = offsets.listed_arrays(fields, entries)
        with path.open("x+b", buffering=0) as stream:
            if (template := self._template) and template.listed_arrays == listed_arrays:
                content = memoryview(bytearray(template.content))
                for offset, size in template.arrays:
                    content[offset : offset + size] = spool.take(size)
                files.write_at(stream, content, 0)
            else:
                sizes = [
                    (entry["length"] + extra_rows(name)) * field.row_bytes
                    for entry in entries
                    for name, field in fields.items()
                ]
                table = self._write_anew(stream, spool, fields, entries, sum(sizes))
                self._template = None
                if self._compression is None and (size := stream.seek(0, io.SEEK_END)) <= MAX_TEMPLATE_BYTES:
                    files.read_into(stream, content := memoryview(bytearray(size)), 0)
                    arrays = list(zip(table.reshape(-1).tolist(), sizes, strict=True))
                    self._template = _Template(listed_arrays, bytes(content), arrays)
            return files.sha256(stream)

    def _write_anew(
        self,
        stream: io.FileIO,
        spool: SpoolReader,
        fields: Mapping[str, Field],
        entries: Sequence[Json],
        size: int,
    ) -> NDArray[np.int64]:
        """Write it through HDF5, and return the arrays' offsets."""
        output = UnfailingStream(stream, buffered=min(size + size // 4 + (1 << 16), BUFFERED_BYTES))
        with signals_deferred(), _new_file(output) as file:
            table = np.array(
                _Copier(spool, output, fields, self._compression).copy_all(file, entries), np.int64
            )
            if self._compression is None:
                unsealed = np.append(table, 0).astype(offsets.DTYPE)
                position = file.create_dataset(
                    offsets.TABLE, data=unsealed, track_times=False
                ).id.get_offset()
        output.finish()
        if self._compression is None:
            offsets.write_seal(stream, position, table, fields, entries)
        return table


def _new_file(output: UnfailingStream) -> Any:
    """An ``h5py.File``, made through the low-level API, since an older h5py would put the time into the root group."""
    access = h5p.create(h5p.FILE_ACCESS)
    access.set_libver_bounds(h5f.LIBVER_V18, h5f.LIBVER_V18)
    access.set_alignment(1, ALIGNMENT)
    access.set_fileobj_driver(h5fd.fileobj_driver, output)
    return h5py.File(h5f.create(repr(output).encode(), h5f.ACC_EXCL, _undated(h5p.FILE_CREATE), access))


class _Copier:
    """Creates arrays through the low-level API, with property lists and types made once per shard."""

    def __init__(
        self,
        spool: SpoolReader,
        output: UnfailingStream,
        fields: Mapping[str, Field],
        compression: str | None,
    ) -> None:
        self._spool, self._output = spool, output
        self._fields, self._compression = fields, compression
        self._types = {name: hdf5.file_type(field.dtype) for name, field in fields.items()}
        self._spaces: dict[tuple[str, int], Any] = {}
        self._utf8 = h5p.create(h5p.LINK_CREATE)
        self._utf8.set_char_encoding(h5t.CSET_UTF8)
        self._group = _undated(h5p.GROUP_CREATE)
        self._contiguous = _undated(h5p.DATASET_CREATE)
        self._contiguous.set_alloc_time(h5d.ALLOC_TIME_EARLY)
        self._contiguous.set_fill_time(h5d.FILL_TIME_NEVER)

    def copy_all(self, file: Any, entries: Sequence[Json]) -> list[list[int]]:
        """Write every trajectory, and return the offset of each of its arrays."""
        table = []
        for entry in entries:
            group = h5g.create(file.id, entry["group"].encode(), gcpl=self._group)
            for kind in KINDS:
                h5g.create(group, kind.encode(), gcpl=self._group)
            table.append([self._copy(group, name, entry["length"]) for name in self._fields])
        return table

    def _copy(self, group: Any, name: str, length: int) -> int:
        field, rows = self._fields[name], length + extra_rows(name)
        if (name, rows) not in self._spaces:
            self._spaces[name, rows] = h5s.create_simple((rows, *field.shape))
        space = self._spaces[name, rows]
        creation = self._chunked(field, rows) if self._compression and field.row_bytes else self._contiguous
        array = h5d.create(group, name.encode(), self._types[name], space, dcpl=creation, lcpl=self._utf8)
        if not field.row_bytes:
            return 0
        if self._compression:
            for start, block in self._blocks(field, rows):
                array.write(*hdf5.row_spaces(array, (start,), block.shape), block, self._types[name])
            return 0
        # HDF5 has set the room aside, and need not see the bytes.
        offset = self._output.seek(array.get_offset())
        for _, block in self._blocks(field, rows):
            self._output.write(files.bytes_of(block))
        return offset

    def _blocks(self, field: Field, rows: int) -> Iterator[tuple[int, NDArray[Any]]]:
        """The spool's next array, as blocks with their first rows."""
        for start, stop in field.blocks(rows):
            yield start, self._spool.rows(stop - start, field)
            self._output.check()

    def _chunked(self, field: Field, rows: int) -> Any:
        creation = _undated(h5p.DATASET_CREATE)
        creation.set_chunk((max(1, min(rows, CHUNK_ROWS, CHUNK_BYTES // field.row_bytes)), *field.shape))
        if self._compression == "lzf":
            creation.set_filter(h5py.h5z.FILTER_LZF, h5py.h5z.FLAG_OPTIONAL)
        else:
            creation.set_deflate(4)
        return creation


def _undated(kind: Any) -> Any:
    properties = h5p.create(kind)
    properties.set_obj_track_times(False)
    return properties
