"""A cache's large rows of one field, in a file that all processes of a machine use at once, in memory or a folder.

The file begins with an entry for each row of the dataset. A row's bytes are appended, and its entry is written
afterwards, with a checksum that also covers the row's number. So no lock guards the data, and whatever a kill, a
full disk or a power cut leaves is only a miss.
"""

import fcntl
import os
import struct
import threading
import weakref
from contextlib import suppress
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from dynexplore._base import machine
from dynexplore._base.shared_files import SharedFile
from dynexplore.data.slots import Indices
from dynexplore.sampling.fetch.budget import SUFFIX, Budget

_ENTRY = struct.Struct("<QQQ")  # Where a row's bytes start, their number and their checksum.
PAGE = 4096
# Measuring the budget is slow, so a process writes an allowance before it measures again. There is a process for each
# core, and all their allowances together are this share of the room that is left.
UNMEASURED_SHARE = 1 / 64


class FileCache:
    """Rows as bytes, by their number in the whole dataset. OSError if its file cannot be opened.

    Args:
        place: A digest of where the rows come from and how they are delivered.
        content: A digest of what is there now. A folder's files of the same place with other content are deleted.
    """

    def __init__(self, budget: Budget, rows: int, place: str, content: str) -> None:
        self._arguments = budget, rows, place, content
        self._budget, name = budget, f"{place[:24]}-{content[:32]}"
        if budget.folder:
            for path in budget.folder.glob(f"{place[:24]}-*{SUFFIX}"):
                if path.stem != name:
                    with suppress(OSError):
                        path.unlink()
            self._file = SharedFile.on_disk(f"{budget.folder}/{name}{SUFFIX}")
        else:
            self._file = SharedFile.in_memory(f"dynexplore-{name}-{budget.max_bytes}")
            budget.add_file(self, name, self._file.path)
        self._data_start = (rows * _ENTRY.size // PAGE + 1) * PAGE
        self._seed = xxhash.xxh3_64_intdigest(name.encode()) >> 1
        # Where the rows lie whose checksums this process has checked. Any other row starts at 0.
        self._starts, self._sizes = np.zeros((2, rows), np.int64)
        self._end = self._allowance = 0
        self._appenders: dict[int, tuple[int, threading.Lock]] = {}  # By process.
        self._claims: dict[tuple[int, int], int] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _opened_again, self._arguments

    def has_room(self, size: int) -> bool:
        return self._file.is_writable and self._room() >= size

    def locate(self, rows: Indices) -> tuple[NDArray[np.uint8], Indices]:
        """The file's bytes, and where each row starts in them, or 0 if it is missing. A row is checked once."""
        if self._file.size < self._end:  # Someone truncated it.
            self._starts[:], self._end = 0, 0
        unchecked = rows[self._starts[rows] == 0].tolist()
        entries = [os.pread(self._file.descriptor, _ENTRY.size, row * _ENTRY.size) for row in unchecked]
        size = self._file.size
        memory = self._file.mapped(size)
        for row, entry in zip(unchecked, entries, strict=True):
            start, length, checksum = _ENTRY.unpack(entry.ljust(_ENTRY.size, b"\0"))
            is_inside = self._data_start <= start <= size - length
            if is_inside and self._checksum(row, memory[start : start + length].data) == checksum:
                self._sizes[row], self._starts[row], self._end = length, start, max(self._end, start + length)
        starts = self._starts[rows]
        return self._file.mapped(self._end), starts  # Another thread may have found a later row meanwhile.

    def missing(self, rows: Indices) -> NDArray[np.bool_]:
        return np.asarray(self.locate(rows)[1] == 0)

    def get(self, rows: Indices) -> list[memoryview | None]:
        memory, starts = self.locate(rows)
        flat, sizes = memory[:, 0].data, self._sizes[rows].tolist()
        return [flat[at : at + size] if at else None for at, size in zip(starts.tolist(), sizes, strict=True)]

    def keep(self, row: int, packed: bytes | memoryview) -> bool:
        """Append a row, and return whether there was room for it."""
        if (size := len(packed)) > self._allowance:
            room = self._room()
            self._allowance = min(room, max(size, int(room * UNMEASURED_SHARE / machine.cores())))
        if size > self._allowance or not self._file.is_writable:
            return False
        self._allowance -= size
        try:
            appender, lock = self._appenders.get(os.getpid()) or self._open_appender()
            with lock:
                if os.write(appender, packed) < size:
                    return False
                start = os.lseek(appender, 0, os.SEEK_CUR) - size
            entry = _ENTRY.pack(start, size, self._checksum(row, packed))
            os.pwrite(self._file.descriptor, entry, row * _ENTRY.size)
        except OSError:  # The disk is full.
            return False
        return True

    def claim(self, row: int) -> bool:
        """Announce that this thread decodes the group that starts at ``row``, unless another does already.

        That only saves work. The system ends the claims of a process that dies.
        """
        if self._claims.setdefault((os.getpid(), row), threading.get_ident()) != threading.get_ident():
            return False
        try:
            fcntl.lockf(self._file.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, row)
        except (BlockingIOError, PermissionError):
            del self._claims[os.getpid(), row]
            return False
        except OSError:  # The file system has no locks.
            pass
        return True

    def end_claim(self, row: int) -> None:
        with suppress(OSError):
            fcntl.lockf(self._file.descriptor, fcntl.LOCK_UN, 1, row)
        del self._claims[os.getpid(), row]

    def _room(self) -> int:
        """A file that was deleted from its folder can still be read. It may not grow, as no budget sees it."""
        is_deleted = self._budget.folder and not os.fstat(self._file.descriptor).st_nlink
        return 0 if is_deleted else self._budget.room()

    def _open_appender(self) -> tuple[int, threading.Lock]:
        """Each process opens the file anew, so that its own position in it says where its bytes were appended."""
        # Make room for the entries. Truncating to that size would cut off what other processes have appended.
        os.pwrite(self._file.descriptor, b"\0", self._data_start - 1)
        appender = os.open(self._file.path, os.O_WRONLY | os.O_APPEND)
        weakref.finalize(self, os.close, appender).atexit = False
        return self._appenders.setdefault(os.getpid(), (appender, threading.Lock()))

    def _checksum(self, row: int, packed: bytes | memoryview) -> int:
        return xxhash.xxh3_64_intdigest(packed, self._seed + row)


def _opened_again(*arguments: Any) -> FileCache | None:
    """None if its folder has gone."""
    with suppress(OSError):
        return FileCache(*arguments)
    return None
