"""A cache's pictures of one feed, each as bytes of its own: JPEG in memory, or anything in a folder."""

import os
import struct
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from dynexplore._base import extras
from dynexplore.data.catalog import Field, colour_axis

_ENTRY = struct.Struct("<QII")  # Where a picture's bytes start, their number and their checksum.
SUFFIXES = (".index", ".pictures")


class OpenShelf(Protocol):
    """Pictures by their number in the whole dataset."""

    def get(self, number: int) -> bytes | None: ...

    def put(self, number: int, packed: bytes) -> None:
        """Keep the picture if there is room."""


class Shelf(Protocol):
    is_full: bool

    def open(self) -> AbstractContextManager[OpenShelf]: ...


@dataclass(frozen=True)
class Packing:
    """Pictures of one form as bytes, and back."""

    form: Field
    jpeg_quality: int | None

    @classmethod
    def of(cls, form: Field, jpeg_quality: int | None) -> "Packing":
        """Anything but three colours of bytes, such as depth or labels, stays exact."""
        axis = colour_axis(form.shape)
        is_photo = form.dtype == np.uint8 and axis is not None and form.shape[axis] == 3
        return cls(form, jpeg_quality if is_photo else None)

    def pack(self, picture: NDArray[Any]) -> bytes:
        if self.jpeg_quality is None:
            return picture.tobytes()
        pixels = np.ascontiguousarray(np.moveaxis(picture, colour_axis(self.form.shape) or 0, 2))
        return bytes(
            extras.require("simplejpeg", "formats").encode_jpeg(
                pixels, self.jpeg_quality, colorsubsampling="420"
            )
        )

    def unpack(self, packed: bytes) -> NDArray[Any]:
        if self.jpeg_quality is None:
            return np.frombuffer(packed, self.form.dtype).reshape(self.form.shape)
        pixels: NDArray[Any] = extras.require("simplejpeg", "formats").decode_jpeg(packed)
        return pixels if pixels.shape == self.form.shape else pixels.transpose(2, 0, 1)


class MemoryShelf:
    def __init__(self, room: Callable[[], int]) -> None:
        self.nbytes, self.pid, self.is_full = 0, os.getpid(), False
        self._room, self._kept = room, dict[int, bytes]()

    def open(self) -> AbstractContextManager[OpenShelf]:
        return nullcontext(self)

    def get(self, number: int) -> bytes | None:
        return self._kept.get(number)

    def put(self, number: int, packed: bytes) -> None:
        self.is_full = self.is_full or len(packed) > self._room()
        if not self.is_full and self._kept.setdefault(number, packed) is packed:
            self.nbytes += len(packed)


class FolderShelf:
    """Two files, which any number of processes use at once without a lock.

    Pictures are appended to one. The other has an entry at a fixed place for each, written afterwards. Its
    checksum also covers the picture's number, so whatever a kill, a full disk or a power cut leaves is a miss.

    Args:
        place: A digest of where the pictures come from and how they are delivered.
        content: A digest of what is there now. Files of the same place with other content are deleted.
    """

    def __init__(self, folder: Path, max_bytes: int, place: str, content: str) -> None:
        self.is_full = False
        self._folder, self._max_bytes, self.stem = folder, max_bytes, f"{place[:24]}-{content[:32]}"
        for path in folder.glob(f"{place[:24]}-*"):
            if path.suffix in SUFFIXES and path.stem != self.stem:
                with suppress(OSError):
                    path.unlink()

    @contextmanager
    def open(self) -> Iterator[OpenShelf]:
        with ExitStack() as stack:
            try:
                index, pictures = (
                    self._open(suffix, flags, stack)
                    for suffix, flags in zip(SUFFIXES, (0, os.O_APPEND), strict=True)
                )
            except OSError:
                self.is_full, index, pictures = True, -1, -1
            yield _OpenFiles(self, index, pictures)

    def room(self) -> int:
        with os.scandir(self._folder) as entries:
            used = sum(entry.stat().st_blocks * 512 for entry in entries if entry.name.endswith(SUFFIXES))
        return self._max_bytes - used

    def _open(self, suffix: str, flags: int, stack: ExitStack) -> int:
        path = f"{self._folder}/{self.stem}{suffix}"
        try:
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW | flags, 0o666)
        except OSError:  # Someone else's cache, or a read-only disk.
            descriptor, self.is_full = os.open(path, os.O_RDONLY), True
        stack.callback(os.close, descriptor)
        return descriptor


@dataclass(frozen=True)
class _OpenFiles:
    shelf: FolderShelf
    index: int
    pictures: int

    def get(self, number: int) -> bytes | None:
        with suppress(OSError, OverflowError, struct.error):
            start, size, checksum = _ENTRY.unpack(os.pread(self.index, _ENTRY.size, number * _ENTRY.size))
            if size and start + size <= os.fstat(self.pictures).st_size:
                packed = os.pread(self.pictures, size, start)
                return packed if self._checksum(number, packed) == checksum else None
        return None

    def put(self, number: int, packed: bytes) -> None:
        try:
            if (
                self.shelf.is_full
                or len(packed) > self.shelf.room()
                or os.write(self.pictures, packed) < len(packed)
            ):
                self.shelf.is_full = True
                return
            start = os.lseek(self.pictures, 0, os.SEEK_CUR) - len(packed)
            os.pwrite(
                self.index,
                _ENTRY.pack(start, len(packed), self._checksum(number, packed)),
                number * _ENTRY.size,
            )
        except FileNotFoundError:  # Another process deleted a stale file while the folder was measured.
            return
        except OSError:
            self.shelf.is_full = True

    def _checksum(self, number: int, packed: bytes) -> int:
        return zlib.crc32(packed, zlib.crc32(f"{self.shelf.stem} {number}".encode()))
