"""A URL that the formats can use as they use a local Path."""

import errno
import fnmatch
import functools
import io
import posixpath
import stat
from collections.abc import Iterator
from pathlib import PurePosixPath
from types import SimpleNamespace
from typing import Any

from dynexplore.io.remote.host import Entry, Host
from dynexplore.io.remote.stream import RemoteStream


@functools.total_ordering
class RemotePath:
    """The part of ``pathlib.Path`` that reading needs, for a path on one host. As text, it is the URL."""

    def __init__(self, host: Host, path: PurePosixPath) -> None:
        self.host, self._path = host, path

    def __str__(self) -> str:
        return self.host.url(self._path)

    def __repr__(self) -> str:
        return f"RemotePath({str(self)!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RemotePath) and str(self) == str(other)

    def __lt__(self, other: "RemotePath") -> bool:
        return self._path < other._path

    def __hash__(self) -> int:
        return hash(self._path)

    def __truediv__(self, name: str | PurePosixPath) -> "RemotePath":
        return RemotePath(self.host, PurePosixPath(posixpath.normpath(self._path / name)))

    @property
    def name(self) -> str:
        name = self._path.name or self.host.name
        return name.partition("@")[0] if self.host.scheme == "hf" and self._path == self.host.root else name

    @property
    def stem(self) -> str:
        return PurePosixPath(self.name).stem

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    @property
    def parent(self) -> "RemotePath":
        return RemotePath(self.host, self._path.parent)

    def with_name(self, name: str) -> "RemotePath":
        return RemotePath(self.host, self._path.with_name(name))

    def with_suffix(self, suffix: str) -> "RemotePath":
        return RemotePath(self.host, self._path.with_suffix(suffix))

    def match(self, pattern: str) -> bool:
        return self._path.match(pattern)

    def relative_to(self, other: "RemotePath") -> PurePosixPath:
        return self._path.relative_to(other._path)

    def is_relative_to(self, other: object) -> bool:
        return isinstance(other, RemotePath) and self._path.is_relative_to(other._path)

    def resolve(self) -> "RemotePath":
        return self

    def exists(self) -> bool:
        return self.host.entry(self._path) is not None

    def is_dir(self) -> bool:
        return self.exists() and self._entry().is_folder

    def is_file(self) -> bool:
        return self.exists() and not self._entry().is_folder

    def stat(self) -> Any:
        """The version stands in for the times. In place of an inode, a file has its content's key, a folder its URL."""
        entry = self._entry()
        version = entry.version or self.host.token
        mode = stat.S_IFDIR if entry.is_folder else stat.S_IFREG
        return SimpleNamespace(
            st_mode=mode,
            st_size=entry.size,
            st_dev=0,
            st_ino=str(self) if entry.is_folder else self.host.content_key(self._path, entry),
            st_nlink=1,
            st_mtime_ns=version,
            st_ctime_ns=version,
        )

    def iterdir(self) -> Iterator["RemotePath"]:
        return (self / name for name in self.host.children(self._path))

    def glob(self, pattern: str) -> Iterator["RemotePath"]:
        first, _, rest = pattern.partition("/")
        if not self.is_dir():
            return
        if first == "**":
            yield from self.glob(rest)
            for child in self.iterdir():
                yield from child.glob(pattern)
            return
        for name in fnmatch.filter(self.host.children(self._path), first):
            yield from (self / name).glob(rest) if rest else [self / name]

    def files_below(self) -> Iterator["RemotePath"]:
        """At any depth, with few requests."""
        self.host.list_below(self._path)
        return (folder / name for folder, _, names in self.walk() for name in names)

    def walk(self) -> Iterator[tuple["RemotePath", list[str], list[str]]]:
        """Like ``os.walk``."""
        entries = self.host.children(self._path)
        folders = [name for name, entry in entries.items() if entry.is_folder]
        yield self, folders, [name for name, entry in entries.items() if not entry.is_folder]
        for name in folders:
            yield from (self / name).walk()

    def open(self, mode: str = "rb", buffering: int = -1) -> Any:
        if mode != "rb":
            raise ValueError(f"{self} is a URL, and writing stays local.")
        stream = RemoteStream(self.host, self._path, self._entry())
        return io.BufferedReader(stream) if buffering else stream

    def read_bytes(self) -> bytes:
        return RemoteStream(self.host, self._path, self._entry()).readall()

    def read_text(self, encoding: str) -> str:
        return io.TextIOWrapper(io.BytesIO(self.read_bytes()), encoding).read()

    def _entry(self) -> Entry:
        if (entry := self.host.entry(self._path)) is None:
            raise FileNotFoundError(errno.ENOENT, "No such file or folder", str(self))
        return entry
