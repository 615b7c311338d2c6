"""Places: how an outside format says where an array is, so that one reader serves them all."""

import io
import itertools
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from dynexplore.data.catalog import Catalog, Field, Problem, bare_name
from dynexplore.data.reader import Piece, Reader
from dynexplore.errors import DatasetChangedError, DatasetError
from dynexplore.formats.videos import VideoPlace

IMAGE_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF")  # Pillow knows others that start a program.


class Openable(Protocol):
    def open(self) -> AbstractContextManager[Any]: ...


class Keeper(Protocol):
    """Something that keeps memory between reads, such as decoders."""

    def release(self) -> None: ...


class Place(Protocol):
    @property
    def file(self) -> Openable:
        """What must be open to read. Neighbouring reads of one file share the handle."""

    def read(self, handle: Any, start: int, stop: int, field: Field) -> NDArray[Any]:
        """Rows ``start:stop``, at least one, as an owned array."""


@dataclass(eq=False)
class PlacedReader(Reader):
    catalog: Catalog
    places: dict[str, list[Place]]
    keeps: Sequence[Keeper] = ()

    def read(self, pieces: Sequence[Piece]) -> Iterator[NDArray[Any]]:
        for file, run in itertools.groupby(pieces, lambda piece: self.places[piece.field][piece.row].file):
            waiting = list(run)
            piece = waiting[0]
            try:
                with file.open() as handle:
                    for piece in waiting:
                        yield self._read(handle, piece)
            except DatasetError as error:
                raise type(error)(
                    f"trajectory {self.catalog.ids[piece.row]!r}, {piece.field}: {error}"
                ) from error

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


@dataclass(frozen=True, slots=True)
class Lost:
    """An array that is known not to be readable, such as a video that is missing."""

    reason: str
    is_damage: bool = True  # False for a sound array of a kind that is not read.

    @property
    def file(self) -> Openable:
        return self

    def open(self) -> AbstractContextManager[None]:
        return nullcontext()

    def read(self, handle: Any, start: int, stop: int, field: Field) -> NDArray[Any]:
        raise DatasetError(self.reason)


@dataclass(frozen=True, slots=True)
class Blank:
    """A column in which an episode has no value at all. In a field of floats it reads as NaN."""

    @property
    def file(self) -> Openable:
        return Lost("")

    def read(self, handle: Any, start: int, stop: int, field: Field) -> NDArray[Any]:
        return np.full((stop - start, *field.shape), np.nan, field.dtype)


@dataclass(frozen=True, slots=True)
class Shifted:
    """An episode's part of an array that holds many, back to back."""

    whole: Place
    offset: int

    @property
    def file(self) -> Openable:
        return self.whole.file

    def read(self, handle: Any, start: int, stop: int, field: Field) -> NDArray[Any]:
        return self.whole.read(handle, start + self.offset, stop + self.offset, field)


@dataclass(frozen=True, slots=True)
class Joined:
    """One row from ``head``, and then the rows of ``body``, which is in the same file."""

    head: Place
    body: Place

    @property
    def file(self) -> Openable:
        return self.body.file

    def read(self, handle: Any, start: int, stop: int, field: Field) -> NDArray[Any]:
        parts = [self.head.read(handle, 0, 1, field)] if start == 0 else []
        parts += [self.body.read(handle, max(start - 1, 0), stop - 1, field)] if stop > 1 else []
        return np.concatenate(parts)


@dataclass(frozen=True, slots=True)
class Encoded:
    """Pictures stored as a JPEG or PNG per row, in the form ``stored``. ``reverse`` undoes OpenCV's BGR."""

    blobs: Place
    stored: Field
    reverse: bool = False

    @property
    def file(self) -> Openable:
        return self.blobs.file

    def read(self, handle: Any, start: int, stop: int, field: Field) -> NDArray[Any]:
        frames = np.empty((stop - start, *field.shape), field.dtype)
        for number, blob in enumerate(self.blobs.read(handle, start, stop, self.stored)):
            picture = decode_image(blob)
            if picture.shape != field.shape:
                raise DatasetError(f"frame {start + number} is {picture.shape}; the first was {field.shape}.")
            frames[number] = picture[..., ::-1] if self.reverse and picture.ndim == 3 else picture
        return frames


def decode_image(blob: Any) -> NDArray[Any]:
    try:
        with Image.open(io.BytesIO(blob), formats=IMAGE_FORMATS) as image:
            return np.asarray(image.convert("RGB") if image.mode == "P" else image)
    except (OSError, SyntaxError, TypeError, ValueError, Image.DecompressionBombError) as error:
        raise DatasetError(f"a frame cannot be decoded as {' or '.join(IMAGE_FORMATS[:2])}.") from error
