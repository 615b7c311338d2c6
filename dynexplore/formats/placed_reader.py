"""The reader of every outside format."""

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

from dynexplore.data.catalog import Catalog, Problem, bare_name
from dynexplore.data.mapping import MappedFiles
from dynexplore.data.reader import PAGE_STEPS, Piece, Reader, Request, pictures_by_reading, take_by_reading
from dynexplore.data.slots import Indices
from dynexplore.errors import DatasetChangedError, DatasetError
from dynexplore.formats.places import Keeper, Place, PlainBytes, chunking, plain_bytes
from dynexplore.formats.videos import VideoPlace
from dynexplore.io import files


class PlacedReader(Reader):
    def __init__(
        self, catalog: Catalog, places: dict[str, list[Place]], keeps: Sequence[Keeper] = ()
    ) -> None:
        self.catalog, self.places, self.keeps = catalog, places, keeps
        self._plain: _PlainArrays | None = None
        self._mapping: MappedFiles | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_mapping": None}  # A mapping belongs to its process.

    def read(self, pieces: Sequence[Piece]) -> Iterator[NDArray[Any]]:
        for (file, is_plain), run in itertools.groupby(pieces, self._opened_for):
            waiting = list(run)
            piece = waiting[0]
            try:
                with file.open() as handle:
                    for piece in waiting:
                        yield self._read_plain(handle, piece) if is_plain else self._read(handle, piece)
            except DatasetError as error:
                raise self._named(error, piece.row, piece.field) from error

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
        self, row: int, field: str, steps: Indices, with_neighbours: bool = False
    ) -> Iterator[tuple[int, NDArray[Any]]]:
        if not isinstance(place := self.places[field][row], VideoPlace):
            yield from pictures_by_reading(self, row, field, steps, with_neighbours, *chunking(place))
            return
        form = self.catalog.fields[field]
        try:
            with place.file.open() as stream:
                if with_neighbours:
                    steps = place.with_neighbours(steps, int(self.catalog.lengths[row]), form)
                yield from place.pictures(stream, steps, form)
        except DatasetError as error:
            raise self._named(error, row, field) from error

    def read_together(self, field: str) -> Indices:
        def group(place: Place) -> object:
            rows, offset = chunking(place)
            return offset // rows if offset and rows > 1 else getattr(place, "group", None)

        groups = [group(place) for place in self.places[field]]
        return np.cumsum([0, *(own is None or own != before for before, own in itertools.pairwise(groups))])

    def identity(self, field: str) -> str:
        """A digest of the field's places, in which each file stands for its name, size and times."""
        stream = io.BytesIO()
        _IdentityPickler(stream).dump(self.places[field])
        return hashlib.sha256(stream.getbuffer()).hexdigest()

    def is_mapped(self, row: int, field: str) -> bool:
        return bool((self._plain_arrays().offsets[field] >= 0).mean() > 0.9)

    def find_losses(self, rows: Sequence[int]) -> Iterator[Problem]:
        for name, places in self.places.items():
            field = self.catalog.fields[name]
            for row in rows:
                if isinstance(place := places[row], VideoPlace):
                    try:
                        place.check(int(self.catalog.lengths[row]), field)
                    except DatasetChangedError:
                        raise
                    except DatasetError as error:
                        id = self.catalog.ids[row]
                        yield Problem(bare_name(name), f"in episode {id}, {error}", is_damage=True, ids=(id,))

    def release(self) -> None:
        self._mapping = None
        for keeper in self.keeps:
            keeper.release()

    def _read(self, handle: Any, piece: Piece) -> NDArray[Any]:
        row, name, start, stop = piece
        field = self.catalog.fields[name]
        shape = (stop - start, *field.shape)
        rows = self.places[name][row].read(handle, start, stop, field) if stop > start else np.empty(shape)
        if rows.shape != shape:
            raise DatasetError(f"rows {start} to {stop} should be {shape}, but are {rows.shape}.")
        return rows.astype(field.dtype, copy=False)

    def _plain_bytes(self, row: int, name: str) -> PlainBytes | None:
        return plain_bytes(self.places[name][row], self.catalog.fields[name])

    def _opened_for(self, piece: Piece) -> tuple[Any, bool]:
        plain = self._plain_bytes(piece.row, piece.field)
        return (plain.file, True) if plain else (self.places[piece.field][piece.row].file, False)

    def _read_plain(self, stream: files.Stream, piece: Piece) -> NDArray[Any]:
        field, plain = self.catalog.fields[piece.field], self._plain_bytes(piece.row, piece.field)
        assert plain
        return files.read_rows(
            stream,
            plain.offset + piece.start * field.row_bytes,
            (piece.stop - piece.start, *field.shape),
            field.dtype,
        )

    def _named(self, error: DatasetError, row: int, field: str) -> DatasetError:
        return type(error)(f"trajectory {self.catalog.ids[row]!r}, {field}: {error}")

    def _plain_arrays(self) -> "_PlainArrays":
        if self._plain is None:
            numbers: dict[files.WatchedFile, int] = {}
            file_of = np.full(len(self.catalog.ids), -1)
            offsets = {name: np.full(len(file_of), -1) for name in self.places}
            for name, row in itertools.product(self.places, range(len(file_of))):
                if (plain := self._plain_bytes(row, name)) and not files.is_remote(plain.file.path):
                    number = numbers.setdefault(plain.file, len(numbers))
                    if file_of[row] in (-1, number):
                        file_of[row], offsets[name][row] = number, plain.offset
            self._plain = _PlainArrays(list(numbers), file_of.clip(min=0), offsets)
        return self._plain


@dataclass(frozen=True)
class _PlainArrays:
    """Each trajectory's file, and where each field starts in it, or -1."""

    files: list[files.WatchedFile]
    file_of: Indices
    offsets: dict[str, Indices]

    def locate(self, rows: Indices, fields: Sequence[str]) -> tuple[Indices, Indices]:
        return self.file_of[rows], np.array([self.offsets[name][rows] for name in fields])


class _IdentityPickler(pickle.Pickler):
    """Writes the same bytes for equal places, whatever they have read so far. Nothing ever loads them."""

    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream)
        self.fast = True  # No memo, by which the bytes would depend on which equal values are one object.

    def persistent_id(self, value: object) -> object:
        return None if isinstance(value, type) else getattr(value, "identity", None)
