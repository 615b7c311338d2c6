"""NumPy's ``.npz`` files, each a buffer of episodes. Arrays are read when needed, and nothing is unpickled."""

import math
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from dynexplore._base import jsontext
from dynexplore.data.catalog import BLOCK_BYTES, Field
from dynexplore.errors import DatasetError
from dynexplore.formats._shared.locations import Lost
from dynexplore.formats.assembly import first_damage, is_numeric, left_out_if_damaged, named_files
from dynexplore.formats.listing import Array, Episode, Listing
from dynexplore.formats.memory.buffers import cut_buffers
from dynexplore.formats.memory.markers import Ends, Markers, Name
from dynexplore.io import files
from dynexplore.io.zips import data_offset

# Of one array of texts. NumPy pads each step's text to the longest, at four bytes a character.
MAX_TEXT_BYTES = 1 << 30
NOT_READ = "it is not numeric, and is pickled or has over 1 GiB"


@dataclass(frozen=True, eq=False)
class _Archive:
    file: files.WatchedFile

    @contextmanager
    def open(self) -> Iterator[zipfile.ZipFile]:
        with self.file.open() as stream:
            try:
                with zipfile.ZipFile(stream) as archive:
                    yield archive
            except DatasetError:
                raise
            except (zipfile.BadZipFile, zlib.error, ValueError, EOFError, NotImplementedError) as error:
                raise DatasetError(f"{self.file.path} is damaged or truncated: {error}") from error


@dataclass(frozen=True, slots=True)
class _Member:
    """An array whose bytes start at ``start`` of a member. One in Fortran's order has None, and is read whole."""

    file: _Archive
    member: str
    dtype: np.dtype[Any]
    start: int | None
    chunk_rows: int

    def read(self, handle: zipfile.ZipFile, start: int, stop: int, field: Field) -> NDArray[Any]:
        entry, size = handle.getinfo(self.member), field.channels * self.dtype.itemsize
        # An uncompressed member is read directly, which is fast. Only a read that reaches the last row goes through
        # zipfile, which then checks the member's CRC.
        if self.start is not None and not entry.compress_type and self.start + stop * size < entry.file_size:
            archive: Any = handle.fp
            offset = data_offset(archive, entry) + self.start + start * size
            return files.read_rows(archive, offset, (stop - start, *field.shape), self.dtype)
        with handle.open(self.member) as stream:
            if self.start is None:
                return np.ascontiguousarray(npy.read_array(stream, allow_pickle=False)[start:stop])
            # From Python 3.12 on, a seek would turn the check off, so what lies before is read and dropped.
            before = self.start + start * size
            for done in range(0, before, BLOCK_BYTES):
                stream.read(min(BLOCK_BYTES, before - done))
            values = np.frombuffer(stream.read((stop - start) * size), self.dtype)
            return values.reshape(stop - start, *field.shape).copy()


def read(
    path: Path,
    members: Sequence[Path],
    *,
    ends: Ends = None,
    starts: Name | None = None,
    episode: Name | None = None,
    sticky: bool = False,
) -> Listing:
    """``members`` is the file at ``path``, or those under that folder."""
    markers = Markers.from_arguments("open_dataset", ends, starts, episode, sticky)
    listing = Listing("npz", path, [], {}, [], options=markers.as_options())
    for name, member in named_files(path, members).items():
        with left_out_if_damaged(name, listing.problems, episodes=1):
            listing.episodes.append(_buffer(member, name.removesuffix(".npz")))
    if not listing.episodes:
        raise first_damage(listing.problems)
    first, *others = (buffer.metadata.get("dt") for buffer in listing.episodes)
    if first is not None and all(other == first for other in others):
        listing.metadata["dt"] = first
    return cut_buffers(listing, markers, is_alone=members[0] == path)


def _buffer(path: Path, id: str) -> Episode:
    file, buffer = _Archive(files.open_whole(path)), Episode(id, 0, {})
    with file.open() as archive:
        for entry in archive.infolist():
            name = entry.filename.removesuffix(".npy")
            with archive.open(entry) as stream:
                is_version_1 = npy.read_magic(stream) == (1, 0)
                read_header = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
                shape, is_fortran, dtype = read_header(stream)
                if shape and is_numeric(dtype):
                    is_slow_to_seek = entry.compress_type or is_fortran
                    rows = min(shape[0], Field(shape[1:], dtype).block_rows) if is_slow_to_seek else 1
                    start = None if is_fortran else stream.tell()
                    member = _Member(file, entry.filename, dtype, start, max(1, rows))
                    buffer.arrays[name] = Array(shape, dtype, member)
                elif dtype.hasobject or math.prod(shape) * dtype.itemsize > MAX_TEXT_BYTES:
                    not_read = Lost(NOT_READ, is_damage=False)
                    buffer.arrays[name] = Array(shape or (0,), np.dtype(object), not_read)
                else:
                    stream.seek(0)
                    values = npy.read_array(stream, allow_pickle=False)
                    if shape:
                        buffer.arrays[name] = Array.of(values)
                    else:
                        buffer.metadata[name] = jsontext.plain(values, name, accepting="anything")
    return buffer
