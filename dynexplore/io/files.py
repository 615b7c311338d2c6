"""Paths, files that must not change under a reader, and writes that survive a power cut."""

import fcntl
import hashlib
import io
import operator
import os
import re
import shutil
import stat
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, TypeGuard, cast
from urllib.parse import unquote

import numpy as np
from numpy.typing import NDArray

from dynexplore.errors import DatasetChangedError, DatasetError
from dynexplore.io.remote.host import Host
from dynexplore.io.remote.path import RemotePath
from dynexplore.io.remote.stream import RemoteStream

PathLike = str | os.PathLike[str]
Stream = io.FileIO | RemoteStream
Stamp = tuple[int, int, int, int]

_URL = re.compile(r"(\w+::)*[a-zA-Z][\w+.-]+://")


def is_url(path: object) -> TypeGuard[str]:
    return isinstance(path, str) and bool(_URL.match(path))


def is_remote(path: object) -> bool:
    return isinstance(path, RemotePath)


def is_on_the_hub(path: object) -> bool:
    """The hub allows only a few thousand requests in five minutes, so it pays to make few, large ones."""
    return isinstance(path, RemotePath) and path.host.scheme == "hf"


def fetch_whole(path: Path) -> None:
    """On the hub, get a file that is about to be read in many places with one request. Elsewhere, do nothing."""
    if is_on_the_hub(path):
        with path.open("rb", buffering=0) as stream:
            cast(RemoteStream, stream).fetch_whole()


def absolute(path: PathLike) -> Path:
    """The local path with ``~`` expanded, fixed against a later change of directory. Links stay links."""
    if is_url(path) or is_remote(path):
        raise ValueError(
            f"This needs a local path, and got a URL ({str(path).partition(':')[0]}://). Writing stays local."
        )
    return Path(path).expanduser().absolute()


def locate(path: PathLike, storage_options: Mapping[str, Any] | None = None) -> Path:
    """A local path as from ``absolute``, or a URL as a RemotePath, which reads like a Path."""
    if is_remote(path):
        return cast(Path, path)
    if not is_url(path):
        return absolute(path)
    if "::" in path.partition("://")[0] or re.search(r"::\w+://", path):
        raise ValueError(
            "A chain of URLs with '::' is not opened. Give the last one alone; downloads are cached anyway."
        )
    if path.startswith("file://"):
        return absolute(path.removeprefix("file://"))
    host = Host(path, storage_options)
    return cast(Path, RemotePath(host, host.root))


def inside(folder: Path, written: str, *, start: Path | None = None) -> Path:
    """Where a path written in a dataset leads from ``start``, provided that it stays in ``folder``.

    The test is on the text alone: links in the file system are the user's own and are followed.
    """
    start = start or folder
    if is_remote(folder):  # A web server would take %2e%2e for two dots.
        if not is_url(written) and all(
            (start / text).is_relative_to(folder) for text in (written, unquote(written))
        ):
            return start / written
    elif (target := Path(os.path.normpath(start / written))).is_relative_to(home := os.path.normpath(folder)):
        return folder / target.relative_to(home)
    raise DatasetError(f"{written!r} leads outside the dataset's folder {folder}, so it is not read.")


def walk(folder: Path) -> Iterator[tuple[Path, list[str], list[str]]]:
    """``os.walk``, following links."""
    if is_remote(folder):
        return cast(Any, folder).walk()  # type: ignore[no-any-return]
    return ((Path(parent), folders, names) for parent, folders, names in os.walk(folder, followlinks=True))


def copy(source: Path, target: Path) -> None:
    if is_remote(source):
        with source.open("rb") as stream, target.open("wb") as written:
            shutil.copyfileobj(stream, written, 8 << 20)
    else:
        shutil.copyfile(source, target)


# What changes whenever a file does.
stamp: Callable[[os.stat_result], Stamp] = operator.attrgetter(
    "st_ino", "st_size", "st_mtime_ns", "st_ctime_ns"
)


def sha256(stream: Stream | io.BufferedIOBase) -> str:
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
        """A value that is the same in a later run if, and only if, the file was left alone."""
        return self._stamp if is_remote(self.path) else (str(self.path), self._stamp)

    @contextmanager
    def open(self) -> Iterator[Stream]:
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

    def _check(self, stream: Stream) -> None:
        if isinstance(stream, RemoteStream):  # Each fetch checks the version itself.
            if stream.failure:
                raise stream.failure from None
            return
        status = os.fstat(stream.fileno())
        now = stamp(status)
        if now == self._stamp:
            return
        if status.st_size < self.size:
            raise self._changed(f"was truncated or replaced ({self.size:,} bytes, now {status.st_size:,})")
        # If only the last entry differs, the permissions or links changed, which is harmless. A checksum is compared
        # all the same, unless the cause is plainly a new link, such as `merge` makes.
        same = now[:3] == self._stamp[:3]
        if self._checksum and not (same and status.st_nlink != self._links):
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


class LateFile(WatchedFile):
    """A file that is not looked for until it is needed, since at a URL looking costs a request."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @cached_property
    def _found(self) -> WatchedFile:
        try:
            return open_whole(self.path)
        except FileNotFoundError:
            raise DatasetError(f"{self.path} is missing.") from None

    @property
    def size(self) -> int:  # type: ignore[override]
        return self._found.size

    @property
    def identity(self) -> object:
        return WatchedFile(self.path).identity if self.path.is_file() else str(self.path)

    def open(self) -> Any:
        return self._found.open()


def watch_if_present(path: Path, checksum: str | None = None) -> WatchedFile:
    try:
        return WatchedFile(path, checksum)
    except FileNotFoundError:
        return MissingFile(path)


def open_whole(path: Path) -> WatchedFile:
    """Watch a file that should be whole. An empty file or a Git LFS pointer, as downloads leave them, is an error."""
    file = WatchedFile(path)
    if file.size == 0:
        raise DatasetError(f"{path} is empty: it was truncated, or never written.")
    if file.size < 1024 and (head := path.read_bytes()).startswith(b"version ") and b"git-lfs" in head:
        raise DatasetError(f"{path} is a Git LFS pointer, not the data. Run `git lfs pull` to fetch it.")
    return file


def bytes_of(array: NDArray[Any]) -> memoryview:
    """The memory of a contiguous array, of any dtype and size."""
    return array.reshape(-1).view(np.uint8).data


def read_at(stream: Stream, size: int, offset: int) -> bytes:
    """Up to ``size`` bytes from ``offset``. The stream's own position stays."""
    return (
        stream.read_at(size, offset)
        if isinstance(stream, RemoteStream)
        else os.pread(stream.fileno(), size, offset)
    )


def read_into(stream: Stream, buffer: memoryview, offset: int) -> None:
    """Fill ``buffer`` from ``offset``. A file that ends first is an error, never zeros."""
    while buffer.nbytes:
        if isinstance(stream, RemoteStream):
            done = len(data := stream.read_at(min(buffer.nbytes, 64 << 20), offset))
            buffer[:done] = data
        else:
            done = os.preadv(stream.fileno(), [buffer], offset)
        if done == 0:
            raise DatasetError(f"{stream.name} is truncated: it ends before byte {offset + buffer.nbytes:,}.")
        buffer, offset = buffer[done:], offset + done


def read_rows(stream: Stream, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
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
def locked(folder: Path) -> Iterator[None]:
    """Wait until no other process is in this block for the folder. NFS cannot lock a folder, and then none waits."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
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
