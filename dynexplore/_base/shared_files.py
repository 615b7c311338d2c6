"""Files that processes share as memory. They are not in /dev/shm, which containers keep small."""

import ctypes
import mmap
import os
import tempfile
import time
import weakref
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Python's mmap cannot choose an address or pass a file's end, and before 3.13 it keeps a descriptor per mapping.
_MAP_FIXED = 0x10
_libc = ctypes.CDLL(None)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64)

_IS_LINUX = hasattr(os, "memfd_create")


def nameless_file(name: str) -> int:
    """A file in memory that ends with the last process that holds it, however that process ends."""
    if _IS_LINUX:
        return os.memfd_create(name)
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


class Addresses:
    """A range of addresses into which files are mapped. OSError if none can be reserved.

    Attributes:
        bytes: The range as ``[size, 1]``. It keeps the mappings alive.
    """

    def __init__(self, size: int) -> None:
        reserved = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE, prot=mmap.PROT_READ)
        self.start: int = np.frombuffer(reserved, np.uint8).ctypes.data
        self.bytes: NDArray[np.uint8] = np.asarray(_DeclaredWritable(reserved, self.start, size))

    def map(self, descriptor: int, size: int, at: int = 0, *, writable: bool = False) -> bool:
        protection = mmap.PROT_READ | (mmap.PROT_WRITE if writable else 0)
        flags = mmap.MAP_SHARED | _MAP_FIXED
        return bool(_libc.mmap(self.start + at, size, protection, flags, descriptor, 0) == self.start + at)


class _DeclaredWritable:
    """A mapping as NumPy sees an array. It is declared writable, since PyTorch wraps no read-only one."""

    def __init__(self, owner: mmap.mmap, address: int, size: int) -> None:
        self.owner = owner
        self.__array_interface__ = {
            "data": (address, False),
            "shape": (size, 1),
            "typestr": "|u1",
            "version": 3,
        }


class SharedFile:
    """An open file that only grows, with a ``path`` by which other processes can open it too."""

    def __init__(self, descriptor: int, path: str, *, is_writable: bool = True) -> None:
        self.descriptor, self.is_writable, self._path = descriptor, is_writable, path
        self._mapped: NDArray[np.uint8] = np.empty((0, 1), np.uint8)
        self._close = weakref.finalize(self, os.close, descriptor)
        self._close.atexit = False

    @classmethod
    def on_disk(cls, path: str) -> "SharedFile":
        try:
            return cls(os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666), path)
        except OSError:  # Someone else's file, or a read-only disk.
            return cls(os.open(path, os.O_RDONLY | os.O_NOFOLLOW), path, is_writable=False)

    @classmethod
    def new_in_memory(cls, name: str) -> "SharedFile":
        if _IS_LINUX:
            return cls(nameless_file(f"{name}-{time.monotonic_ns():020}"), "")
        is_new = not (path := Path(tempfile.gettempdir(), name)).exists()
        file = cls.on_disk(str(path))
        if is_new:
            weakref.finalize(file, path.unlink, missing_ok=True)
        return file

    @classmethod
    def in_memory(cls, name: str) -> "SharedFile":
        """The file of this name that another of the user's processes holds, or else a new one.

        Each process makes its own before it looks, and takes the oldest. So those that start together agree.
        """
        own = cls.new_in_memory(name)
        for title, path in sorted(_held_files(f"/memfd:{name}-")):
            with suppress(OSError):  # Its holder has just closed it.
                found = cls(os.open(path, os.O_RDWR | os.O_NOCTTY | os.O_NONBLOCK), "")
                if str(Path(found.path).readlink()) == title:
                    return found
        return own

    @property
    def path(self) -> str:
        """On Linux it leads to this very file, even one that has no name or was deleted."""
        return f"/proc/{os.getpid()}/fd/{self.descriptor}" if _IS_LINUX else self._path

    @property
    def size(self) -> int:
        return os.fstat(self.descriptor).st_size

    def mapped(self, size: int) -> NDArray[np.uint8]:
        """At least its first ``size`` bytes, as ``[bytes, 1]``. To touch one past its end kills the process."""
        if len(mapped := self._mapped) < size:
            addresses = Addresses(2 * size)
            if not addresses.map(self.descriptor, 2 * size, writable=self.is_writable):
                raise OSError(f"{2 * size:,} bytes of {self._path or 'shared memory'} cannot be mapped.")
            mapped = self._mapped = addresses.bytes
        return mapped

    def discard(self) -> None:
        """Empty and close it now. Nobody may touch its mapping afterwards."""
        if self._close.alive:
            os.ftruncate(self.descriptor, 0)
            self._close()

    def __reduce__(self) -> tuple[Any, ...]:
        """For a process that starts while this one holds the file."""
        return _opened_again, (self.path,)


def _opened_again(path: str) -> SharedFile:
    return SharedFile(os.open(path, os.O_RDWR), path)


def _held_files(prefix: str) -> Iterator[tuple[str, str]]:
    """The title and the path of each file that this user's processes have open, if the title starts so."""
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            for entry in list(os.scandir(process / "fd")) if process.stat().st_uid == os.getuid() else ():
                with suppress(OSError):
                    if (title := os.readlink(entry.path)).startswith(prefix):  # noqa: PTH115 (Path is slower)
                        yield title, entry.path
