"""The table of byte offsets in a shard, and the seal that proves it current.

Asking HDF5 where an array lies costs tens of microseconds, so the writer records the answers. HDF5's
own metadata stays the truth: the seal is a CRC of every byte of the file that is not array data, and of
the shapes and dtypes that the manifest promises. If it matches, HDF5 would give the same answers. If a
tool has repacked or edited the shard, it does not match, and the table is ignored.
"""

import io
import os
import zlib
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from dynexplore._base import jsontext
from dynexplore._base.jsontext import Json
from dynexplore.data.catalog import Field, extra_rows
from dynexplore.io import files

TABLE = "dynexplore_offsets"  # int64: an offset per trajectory and field, then the seal.
DTYPE = np.dtype("<i8")
MAX_GAP_BYTES = 64 << 20


def read_table(
    stream: files.Stream, position: int, fields: Mapping[str, Field], entries: Sequence[Json]
) -> NDArray[np.int64] | None:
    """The offsets ``[trajectory, field]`` in the table at ``position``, or None unless it is current."""
    size = (len(entries) * len(fields) + 1) * DTYPE.itemsize
    raw = os.pread(stream.fileno(), size, position)
    if len(raw) != size:
        return None
    table = np.frombuffer(raw, DTYPE)
    offsets = table[:-1].astype(np.int64).reshape(len(entries), len(fields))
    return offsets if _seal(stream, position, offsets, fields, entries) == table[-1] else None


def write_seal(
    stream: io.FileIO,
    position: int,
    offsets: NDArray[np.int64],
    fields: Mapping[str, Field],
    entries: Sequence[Json],
) -> None:
    """Complete the table at ``position``, once HDF5 has closed the file."""
    seal = np.array([_seal(stream, position, offsets, fields, entries) or 0], DTYPE)
    files.write_at(stream, memoryview(seal.tobytes()), position + offsets.nbytes)


def listed_arrays(fields: Mapping[str, Field], entries: Sequence[Json]) -> list[object]:
    """The arrays that the manifest says a shard has."""
    return [
        [[name, field.shape, field.dtype.str] for name, field in fields.items()],
        [[entry["group"], entry["length"]] for entry in entries],
    ]


def _seal(
    stream: files.Stream,
    position: int,
    offsets: NDArray[np.int64],
    fields: Mapping[str, Field],
    entries: Sequence[Json],
) -> int | None:
    """The CRC of the listed shapes and of all bytes between the arrays. None if they overlap or leave the file."""
    descriptor = stream.fileno()
    size = os.fstat(descriptor).st_size
    longest = max(entry["length"] for entry in entries) + 1
    if longest * max(field.row_bytes for field in fields.values()) > 2 * size:
        return None  # Also keeps the products below within 64 bits.
    rows = np.add.outer([entry["length"] for entry in entries], [extra_rows(name) for name in fields])
    sizes = np.append(rows * [field.row_bytes for field in fields.values()], DTYPE.itemsize)
    starts = np.append(offsets, position + offsets.nbytes)  # The seal itself is skipped like an array.
    if starts.min() < 0 or starts.max() > size:
        return None
    starts, sizes = starts[sizes > 0], sizes[sizes > 0]
    order = np.argsort(starts)
    gap_starts = np.append(0, (starts + sizes)[order])
    gaps = np.append(starts[order], size) - gap_starts
    if gaps.min() < 0 or gaps.max() > MAX_GAP_BYTES:
        return None
    seal = zlib.crc32(jsontext.canonical(listed_arrays(fields, entries)).encode())
    for start, gap in zip(gap_starts[gaps > 0].tolist(), gaps[gaps > 0].tolist(), strict=True):
        seal = zlib.crc32(os.pread(descriptor, gap, start), seal)
    return seal
