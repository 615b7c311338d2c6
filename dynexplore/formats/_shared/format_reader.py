"""The reader of every outside format."""

import dataclasses
import hashlib
import io
import itertools
import os
import pickle
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore.data.catalog import Catalog, Problem, bare_name, extra_rows
from dynexplore.data.mapping import MappedFiles
from dynexplore.data.reader import (
    PAGE_STEPS,
    Picture,
    Piece,
    Reader,
    Request,
    pictures_by_reading,
    take_by_reading,
)
from dynexplore.data.slots import Indices
from dynexplore.errors import DatasetChangedError, DatasetError
from dynexplore.formats._shared.locations import (
    ArrayLocation,
    DecodedRows,
    PlainBytes,
    Releasable,
    chunking,
    plain_bytes,
)
from dynexplore.formats._shared.videos import VideoLocation
from dynexplore.io import files


class FormatReader(Reader):
    """Reads whatever a format has listed.

    Attributes:
        locations: For each field, where each trajectory's array is.
        keeps: What holds memory between reads.
    """

    def __init__(
        self, catalog: Catalog, locations: dict[str, list[ArrayLocation]], keeps: Sequence[Releasable] = ()
    ) -> None:
        self.catalog, self.locations, self.keeps = catalog, locations, keeps
        self._plain: _PlainArrays | None = None
        self._mapping: MappedFiles | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_mapping": None}  # A mapping belongs to its process.

    def read(self, pieces: Sequence[Piece]) -> Iterator[NDArray[Any]]:
        for (file, is_plain), group in itertools.groupby(pieces, self._opened_for):
            waiting = list(group)
            piece = waiting[0]
            try:
                with file.open() as handle:
                    for piece in waiting:
                        yield self._read_plain(handle, piece) if is_plain else self._read(handle, piece)
            except DatasetError as error:
                raise self._named(error, piece.trajectory, piece.field) from error

    def take(self, requests: Sequence[Request], page_steps: int = PAGE_STEPS) -> None:
        """Arrays that are plain bytes are copied straight from the mapped files. The others are read."""
        plain, mapping = self._plain_arrays(), self._mapping
        if plain.files and mapping is None:
            with suppress(OSError):
                root = Path(os.path.commonpath([file.path.parent for file in plain.files]))
                mapping = self._mapping = MappedFiles(root, plain.files)
        if mapping is None:
            take_by_reading(self, requests, page_steps)
        else:
            mapping.take(requests, plain.locate, lambda rest: take_by_reading(self, rest, page_steps))

    def pictures(
        self, trajectory: int, field: str, steps: Indices, will_go_on: bool = False
    ) -> Iterator[Picture]:
        if not isinstance(location := self.locations[field][trajectory], DecodedRows):
            yield from pictures_by_reading(self, trajectory, field, steps, *chunking(location))
            return
        try:
            with location.file.open() as handle:
                yield from location.pictures(handle, steps, self.catalog.fields[field], will_go_on)
        except DatasetError as error:
            raise self._named(error, trajectory, field) from error

    def groups(self, trajectory: int, field: str, steps: Indices) -> list[range]:
        rows = int(self.catalog.lengths[trajectory]) + extra_rows(field)
        if isinstance(location := self.locations[field][trajectory], DecodedRows):
            return location.groups(steps, rows)
        size, offset = chunking(location)
        firsts = np.unique((steps + offset) // size) * size - offset
        return [range(max(first, 0), min(first + size, rows)) for first in firsts.tolist()]

    def for_processes(self, field: str) -> Reader | None:
        if self.catalog.path is None:
            return None
        catalog = dataclasses.replace(self.catalog, trajectory_metadata=(), later_metadata={})
        return FormatReader(catalog, {field: self.locations[field]})

    def read_together(self, field: str) -> Indices:
        def group(location: ArrayLocation) -> object:
            """What its first row is compressed with, or None if it shares that with no earlier trajectory."""
            rows, offset = chunking(location)
            return offset // rows if offset and rows > 1 else getattr(location, "group", None)

        groups = [group(location) for location in self.locations[field]]
        return np.cumsum(
            [0, *(after is None or after != before for before, after in itertools.pairwise(groups))]
        )

    def identity(self, field: str) -> str:
        """A digest of the field's locations, in which each file stands for its name, size and times."""
        stream = io.BytesIO()
        _IdentityPickler(stream).dump(self.locations[field])
        return hashlib.sha256(stream.getbuffer()).hexdigest()

    def is_mapped(self, trajectory: int, field: str) -> bool:
        """This is decided for the field as a whole, by whether nearly all of its arrays are plain bytes."""
        return bool((self._plain_arrays().offsets[field] >= 0).mean() > 0.9)

    def find_losses(self, trajectories: Sequence[int]) -> Iterator[Problem]:
        for name, locations in self.locations.items():
            field = self.catalog.fields[name]
            for trajectory in trajectories:
                if isinstance(location := locations[trajectory], VideoLocation):
                    try:
                        location.check(int(self.catalog.lengths[trajectory]), field)
                    except DatasetChangedError:
                        raise
                    except DatasetError as error:
                        id = self.catalog.ids[trajectory]
                        yield Problem(bare_name(name), f"in episode {id}, {error}", is_damage=True, ids=(id,))
        for id in (self.catalog.ids[trajectory] for trajectory in trajectories):
            try:
                if read_metadata := self.catalog.later_metadata.get(id):
                    read_metadata()
            except DatasetChangedError:
                raise
            except DatasetError as error:
                yield Problem(id, f"its texts cannot be read: {error}", is_damage=True, ids=(id,))

    def release(self) -> None:
        self._mapping = None
        for kept in self.keeps:
            kept.release()

    def _read(self, handle: Any, piece: Piece) -> NDArray[Any]:
        trajectory, name, start, stop = piece
        field = self.catalog.fields[name]
        shape = (stop - start, *field.shape)
        rows = (
            self.locations[name][trajectory].read(handle, start, stop, field)
            if stop > start
            else np.empty(shape)
        )
        if rows.shape != shape:
            raise DatasetError(f"rows {start} to {stop} should be {shape}, but are {rows.shape}.")
        return rows.astype(field.dtype, copy=False)

    def _plain_bytes(self, trajectory: int, name: str) -> PlainBytes | None:
        return plain_bytes(self.locations[name][trajectory], self.catalog.fields[name])

    def _opened_for(self, piece: Piece) -> tuple[Any, bool]:
        """What has to be open to read a piece, and whether the piece is plain bytes in it."""
        plain = self._plain_bytes(piece.trajectory, piece.field)
        return (plain.file, True) if plain else (self.locations[piece.field][piece.trajectory].file, False)

    def _read_plain(self, stream: files.Stream, piece: Piece) -> NDArray[Any]:
        field, plain = self.catalog.fields[piece.field], self._plain_bytes(piece.trajectory, piece.field)
        assert plain
        return files.read_rows(
            stream,
            plain.offset + piece.start * field.row_bytes,
            (piece.stop - piece.start, *field.shape),
            field.dtype,
        )

    def _named(self, error: DatasetError, trajectory: int, field: str) -> DatasetError:
        return type(error)(f"trajectory {self.catalog.ids[trajectory]!r}, {field}: {error}")

    def _plain_arrays(self) -> "_PlainArrays":
        if self._plain is None:
            numbers: dict[files.WatchedFile, int] = {}
            file_of = np.full(len(self.catalog.ids), -1)
            offsets = {name: np.full(len(file_of), -1) for name in self.locations}
            for name, trajectory in itertools.product(self.locations, range(len(file_of))):
                if (plain := self._plain_bytes(trajectory, name)) and not files.is_remote(plain.file.path):
                    number = numbers.setdefault(plain.file, len(numbers))
                    if file_of[trajectory] in (-1, number):
                        file_of[trajectory], offsets[name][trajectory] = number, plain.offset
            self._plain = _PlainArrays(list(numbers), file_of.clip(min=0), offsets)
        return self._plain


@dataclass(frozen=True)
class _PlainArrays:
    """Each trajectory's file, and where each field starts in it. That is -1 for one that is not plain bytes there."""

    files: list[files.WatchedFile]
    file_of: Indices
    offsets: dict[str, Indices]

    def locate(self, trajectories: Indices, fields: Sequence[str]) -> tuple[Indices, Indices]:
        return self.file_of[trajectories], np.array([self.offsets[name][trajectories] for name in fields])


class _IdentityPickler(pickle.Pickler):
    """Writes the same bytes for equal locations, whatever they have read so far. Nothing ever loads them."""

    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream)
        self.fast = True  # With a memo, the bytes would depend on which equal values are one object.

    def persistent_id(self, value: object) -> object:
        return None if isinstance(value, type) else getattr(value, "identity", None)
