"""How an outside format says where an array is, so that one reader serves them all.

A location may also have ``plain_bytes(field)``, ``chunk_rows`` or ``group``, which say how to read it faster.
One whose rows lie in files that ``file`` does not watch has ``check_unchanged(handle, start, stop)``.
"""

import io
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from dynexplore._base import extras
from dynexplore.data.catalog import BLOCK_BYTES, Field
from dynexplore.data.reader import Picture
from dynexplore.data.slots import Indices
from dynexplore.errors import DatasetError
from dynexplore.io.files import WatchedFile

PNG_DEPTH_AT = 24  # The byte that gives its bits per colour.
IMAGE_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF")  # For some other formats, Pillow would start a program.


class Openable(Protocol):
    def open(self) -> AbstractContextManager[Any]: ...


class Releasable(Protocol):
    """Something that keeps memory between reads, such as decoders."""

    def release(self) -> None: ...


class ArrayLocation(Protocol):
    @property
    def file(self) -> Openable:
        """What must be open to read. Neighbouring reads of one file share the handle."""

    def read(self, handle: Any, start: int, stop: int, field: Field) -> NDArray[Any]:
        """Rows ``start:stop``, at least one, as an owned array."""


class DecodedRows(ABC):
    """A location that decodes its rows one at a time, such as a video. It can skip the rows that are not wanted."""

    __slots__ = ()

    @abstractmethod
    def pictures(
        self, handle: Any, steps: Indices, field: Field, will_go_on: bool = False
    ) -> Iterator[Picture]:
        """As ``Reader.pictures``, in any order. No row is decoded twice."""

    @abstractmethod
    def groups(self, steps: Indices, rows: int) -> list[range]:
        """As ``Reader.groups``. The array has ``rows`` rows."""

    def read(self, handle: Any, start: int, stop: int, field: Field) -> NDArray[Any]:
        rows = np.empty((stop - start, *field.shape), field.dtype)
        for step, row, _ in self.pictures(handle, np.arange(start, stop), field):
            rows[step - start] = row
        return rows


class PlainBytes(NamedTuple):
    """Where an array lies in a file just as NumPy would hold it."""

    file: WatchedFile
    offset: int


def plain_bytes(location: ArrayLocation, field: Field) -> PlainBytes | None:
    if isinstance(location, Shifted):
        whole = plain_bytes(location.whole, field)
        return whole and PlainBytes(whole.file, whole.offset + location.offset * field.row_bytes)
    return location.plain_bytes(field) if hasattr(location, "plain_bytes") else None


def chunking(location: ArrayLocation) -> tuple[int, int]:
    """How many rows are compressed together, and which row of the whole array is this location's first."""
    whole, offset = (location.whole, location.offset) if isinstance(location, Shifted) else (location, 0)
    return getattr(whole, "chunk_rows", 1), offset


@dataclass(frozen=True)
class _NoFile:
    def open(self) -> AbstractContextManager[None]:
        return nullcontext()


NO_FILE: Openable = _NoFile()


@dataclass(frozen=True, slots=True, eq=False)
class InMemory:
    array: NDArray[Any]
    file = NO_FILE

    def read(self, handle: None, start: int, stop: int, field: Field) -> NDArray[Any]:
        return self.array[start:stop].copy()


@dataclass(frozen=True, slots=True)
class Lost:
    """An array that is known not to be readable, such as a video that is missing."""

    reason: str
    is_damage: bool = True  # False for a sound array of a kind that is not read.
    file = NO_FILE

    def read(self, handle: Any, start: int, stop: int, field: Field) -> NDArray[Any]:
        raise DatasetError(self.reason)


@dataclass(frozen=True, slots=True)
class Blank:
    """A column in which an episode has no value at all. In a field of floats it reads as NaN."""

    file = NO_FILE

    def read(self, handle: Any, start: int, stop: int, field: Field) -> NDArray[Any]:
        return np.full((stop - start, *field.shape), np.nan, field.dtype)


class SharedChunks:
    """A compressed array of ``rows`` rows that holds many episodes. Its latest chunks are kept for the next one."""

    def __init__(self, whole: ArrayLocation, rows: int) -> None:
        self._whole, self._rows, self.chunk_rows = whole, rows, chunking(whole)[0]
        self._latest: tuple[int, NDArray[Any]] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_latest": None}

    @property
    def file(self) -> Openable:
        return self._whole.file

    def read(self, handle: Any, start: int, stop: int, field: Field) -> NDArray[Any]:
        if field.is_image or self.chunk_rows * field.row_bytes > BLOCK_BYTES:
            return self._whole.read(handle, start, stop, field)
        parts, latest = [], self._latest
        if latest and 0 <= start - latest[0] < len(latest[1]):
            parts.append(latest[1][start - latest[0] : stop - latest[0]])
            if hasattr(self._whole, "check_unchanged"):
                self._whole.check_unchanged(handle, start, stop)
            start += len(parts[0])
        if start < stop:
            low, high = start - start % self.chunk_rows, min(stop + -stop % self.chunk_rows, self._rows)
            chunks = self._whole.read(handle, low, high, field)
            self._latest = (low, chunks) if chunks.nbytes <= BLOCK_BYTES else None
            parts.append(chunks[start - low : stop - low])
        return np.concatenate(parts)


@dataclass(frozen=True, slots=True)
class Shifted:
    """An episode's part of an array that holds many, back to back."""

    whole: ArrayLocation
    offset: int

    @property
    def file(self) -> Openable:
        return self.whole.file

    def read(self, handle: Any, start: int, stop: int, field: Field) -> NDArray[Any]:
        return self.whole.read(handle, start + self.offset, stop + self.offset, field)


@dataclass(frozen=True, slots=True)
class Joined:
    """One row from ``head``, and then the rows of ``body``, which is in the same file."""

    head: ArrayLocation
    body: ArrayLocation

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

    blobs: ArrayLocation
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
            if not np.can_cast(picture.dtype, field.dtype):
                raise DatasetError(f"frame {start + number} is {picture.dtype}; the first was {field.dtype}.")
            frames[number] = _red_and_blue_swapped(picture) if self.reverse and picture.ndim == 3 else picture
        return frames


def _red_and_blue_swapped(picture: NDArray[Any]) -> NDArray[Any]:
    return picture[..., [2, 1, 0, 3]] if picture.shape[2] == 4 else picture[..., ::-1]


def decode_image(blob: Any) -> NDArray[Any]:
    """The pixels of a picture's file, with all the bits that it stores."""
    try:
        with Image.open(io.BytesIO(blob), formats=IMAGE_FORMATS) as image:
            if image.format == "PNG" and blob[PNG_DEPTH_AT] == 16 and image.mode.startswith(("RGB", "LA")):
                # Pillow would keep only the high byte.
                return np.asarray(extras.require("imagecodecs", "formats").png_decode(blob))
            if image.format == "PNG" and image.mode == "I":  # Before 10.3, Pillow widens 16 bits of grey.
                return np.asarray(image).astype(np.uint16)
            return np.asarray(image.convert("RGB") if image.mode == "P" else image)
    except (OSError, RuntimeError, SyntaxError, TypeError, ValueError, Image.DecompressionBombError) as error:
        raise DatasetError(f"a frame cannot be decoded as {' or '.join(IMAGE_FORMATS[:2])}.") from error
