"""Paths, files that must not change under a reader, and writes that survive a power cut."""

import hashlib
import io
import operator
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore.errors import DatasetChangedError, DatasetError

PathLike = str | os.PathLike[str]
Stamp = tuple[int, int, int, int]


def absolute(path: PathLike) -> Path:
    """The path with ``~`` expanded, fixed against a later change of directory. Links stay links."""
    return Path(path).expanduser().absolute()


def inside(folder: Path, written: str, *, start: Path | None = None) -> Path:
    """Where a path written in a dataset leads from ``start``, provided that it stays in ``folder``.

    The test is on the text alone: links in the file system are the user's own and are followed.
    """
    home = os.path.normpath(folder)
    target = Path(os.path.normpath((start or folder) / written))
    if not target.is_relative_to(home):
        raise DatasetError(f"{written!r} leads outside the dataset's folder {folder}, so it is not read.")
    return folder / target.relative_to(home)


stamp: Callable[[os.stat_result], Stamp] = operator.attrgetter(
    "st_ino", "st_size", "st_mtime_ns", "st_ctime_ns"
)


def sha256(stream: io.FileIO | io.BufferedIOBase) -> str:
    stream.seek(0)
    return hashlib.file_digest(stream, "sha256").hexdigest()


class WatchedFile:
    """A file as it was when its dataset was opened. Holds no descriptor between reads.

    A file that was touched or copied back is still accepted if its ``checksum`` is known and matches.
    """

    def __init__(self, path: Path, checksum: str | None = None) -> None:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise DatasetError(f"{path} is not a regular file.")
        self.path = path
        self.size = status.st_size
        self._checksum = checksum
        self._stamp, self._links = stamp(status), status.st_nlink

    @property
    def identity(self) -> object:
        """What a later run finds again if, and only if, the file was left alone."""
        return str(self.path), self._stamp

    @contextmanager
    def open(self) -> Iterator[io.FileIO]:
        """The file, unbuffered. Raises DatasetChangedError if it changed before or during the block."""
        try:
            stream = self.path.open("rb", buffering=0)
        except FileNotFoundError as error:
            raise self._changed("was deleted or moved") from error
        with stream:
            self._check(stream)
            try:
                yield stream
            finally:
                self._check(stream)

    def _check(self, stream: io.FileIO) -> None:
        status = os.fstat(stream.fileno())
        now = stamp(status)
        if now == self._stamp:
            return
        if status.st_size < self.size:
            raise self._changed(f"was truncated or replaced ({self.size:,} bytes, now {status.st_size:,})")
        # Without a checksum, only a change of permissions or links (the last entry) is known to be harmless.
        same = now[:3] == self._stamp[:3]
        if self._checksum and not (same and status.st_nlink != self._links):  # As `merge` links it.
            same = sha256(stream) == self._checksum
        if not same:
            raise self._changed("was changed or replaced")
        self._stamp, self._links = now, status.st_nlink

    def _changed(self, how: str) -> DatasetChangedError:
        return DatasetChangedError(f"{self.path} {how} after the dataset was opened. Open the dataset again.")


class MissingFile(WatchedFile):
    """A file that was not there when its dataset was opened. Only reading it is an error."""

    def __init__(self, path: Path) -> None:
        self.path, self.size = path, 0

    def open(self) -> Any:
        raise DatasetError(f"{self.path} is missing.")


def watch_if_present(path: Path, checksum: str | None = None) -> WatchedFile:
    try:
        return WatchedFile(path, checksum)
    except FileNotFoundError:
        return MissingFile(path)


def open_whole(path: Path) -> WatchedFile:
    """The file, unless it is only what an unfinished download leaves."""
    file = WatchedFile(path)
    if file.size == 0:
        raise DatasetError(f"{path} is empty: it was truncated, or never written.")
    if file.size < 1024 and (head := path.read_bytes()).startswith(b"version ") and b"git-lfs" in head:
        raise DatasetError(f"{path} is a Git LFS pointer, not the data. Run `git lfs pull` to fetch it.")
    return file


def bytes_of(array: NDArray[Any]) -> memoryview:
    """The memory of a contiguous array, of any dtype and size."""
    return array.reshape(-1).view(np.uint8).data


def read_into(stream: io.FileIO, buffer: memoryview, offset: int) -> None:
    """Fill ``buffer`` from ``offset``. A file that ends first is an error, never zeros."""
    while buffer.nbytes:
        done = os.preadv(stream.fileno(), [buffer], offset)
        if done == 0:
            raise DatasetError(f"{stream.name} is truncated: it ends before byte {offset + buffer.nbytes:,}.")
        buffer, offset = buffer[done:], offset + done


def read_rows(stream: io.FileIO, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    rows = np.empty(shape, dtype)
    read_into(stream, bytes_of(rows), offset)
    return rows


def write_at(stream: io.FileIO, buffer: memoryview, offset: int) -> int:
    """Write all of ``buffer`` at ``offset``, and return where it ends."""
    while buffer.nbytes:
        done = os.pwrite(stream.fileno(), buffer, offset)
        buffer, offset = buffer[done:], offset + done
    return offset


def sync(path: Path) -> None:
    """Flush a file's bytes, or a folder's names, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a name to write to. The file then takes the place of ``path``, durably and all at once."""
    draft = path.with_name(f".{path.name}.draft")
    draft.unlink(missing_ok=True)
    try:
        yield draft
        sync(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    sync(path.parent)


def make_folder(path: Path) -> None:
    """Create a folder and its parents, durably."""
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(exist_ok=True)
        sync(path.parent)
