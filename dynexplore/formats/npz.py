"""NumPy's ``.npz`` files, one per trajectory. Only their headers are read at first, and nothing is unpickled."""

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
from dynexplore.data.catalog import Field, Problem
from dynexplore.errors import DatasetError
from dynexplore.formats.assembly import left_out_if_damaged, natural_key
from dynexplore.formats.listing import Array, Episode, Listing
from dynexplore.formats.memory.back_to_back import separated
from dynexplore.formats.memory.episodes import episode_of
from dynexplore.io import files
from dynexplore.io.zips import data_offset

MAX_TEXT_BYTES = 1 << 20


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
class _MemberPlace:
    """An array whose bytes start at ``start`` of a member. One in Fortran's order has None, and is read whole."""

    file: _Archive
    member: str
    dtype: np.dtype[Any]
    start: int | None
    chunk_rows: int

    def read(self, handle: zipfile.ZipFile, start: int, stop: int, field: Field) -> NDArray[Any]:
        entry, size = handle.getinfo(self.member), field.channels * self.dtype.itemsize
        # To seek, zipfile reads all that lies before. That is left to a read of the last row, which checks the CRC.
        if self.start is not None and not entry.compress_type and self.start + stop * size < entry.file_size:
            archive: Any = handle.fp
            offset = data_offset(archive, entry) + self.start + start * size
            return files.read_rows(archive, offset, (stop - start, *field.shape), self.dtype)
        with handle.open(self.member) as stream:
            if self.start is None:
                return np.ascontiguousarray(npy.read_array(stream, allow_pickle=False)[start:stop])
            stream.seek(self.start + start * size)
            return (
                np.frombuffer(stream.read((stop - start) * size), self.dtype)
                .reshape(stop - start, *field.shape)
                .copy()
            )


def read(path: Path, members: Sequence[Path]) -> Listing:
    """``members`` is the file at ``path``, or those under that folder."""
    problems: list[Problem] = []
    episodes = []
    for member in sorted(members, key=lambda member: natural_key(str(member))):
        name = member.name if member == path else member.relative_to(path).as_posix()
        with left_out_if_damaged(name, problems, episodes=1):
            episodes.append(_episode(member, name.removesuffix(".npz")))
    if not episodes:
        raise DatasetError(problems[0].reason.removeprefix("left out: "))
    rates = {jsontext.canonical(episode.metadata.get("dt")) for episode in episodes}
    shared = {"dt": episodes[0].metadata["dt"]} if len(rates) == 1 and "dt" in episodes[0].metadata else {}
    return Listing("npz", path, separated(episodes, problems, by_flags=len(members) == 1), shared, problems)


def _episode(path: Path, id: str) -> Episode:
    file, arrays, metadata = _Archive(files.open_whole(path)), {}, {}
    with file.open() as archive:
        for entry in archive.infolist():
            name = entry.filename.removesuffix(".npy")
            with archive.open(entry) as stream:
                is_first = npy.read_magic(stream) == (1, 0)
                shape, is_fortran, dtype = (
                    npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
                )(stream)
                if (
                    (not shape or dtype.kind in "US")
                    and not dtype.hasobject
                    and entry.file_size <= MAX_TEXT_BYTES
                ):
                    stream.seek(0)
                    metadata[name] = jsontext.plain(
                        npy.read_array(stream, allow_pickle=False), name, accepting="anything"
                    )
                else:
                    rows = shape[0] if shape and (entry.compress_type or is_fortran) else 1
                    place = _MemberPlace(
                        file,
                        entry.filename,
                        dtype,
                        None if is_fortran else stream.tell(),
                        max(1, min(rows, Field(shape[1:], dtype).block_rows)),
                    )
                    arrays[name] = Array(shape, dtype, place)
    return episode_of(id, arrays, metadata)
