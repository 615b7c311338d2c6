"""A store's shards side by side in one range of addresses, so that one gather spans them all."""

import ctypes
import mmap
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore.io import files

HUGE_PAGE = 2 << 20
MAX_MAPPED_SHARDS = 20_000  # Linux allows a process 65,530 mappings in all. The rest are read plainly.

# Python's mmap cannot choose an address, and before 3.13 it keeps a descriptor per mapping.
_MAP_FIXED = 0x10
_libc = ctypes.CDLL(None)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64)


class MappedShards:
    """Reserves addresses for every shard and maps each on first use. OSError if none can be reserved.

    Attributes:
        memory: uint8 ``[bytes, 1]``, the whole range. It must only be read, at addresses that ``addresses`` just gave.
    """

    def __init__(self, root: Path, shards: Sequence[files.WatchedFile]) -> None:
        self._root, self._shards = root, shards
        self._names = [os.fsencode(shard.path.name) for shard in shards]
        sizes = [shard.size for shard in shards]
        grain = (
            HUGE_PAGE if max(sizes, default=0) >= HUGE_PAGE else mmap.PAGESIZE
        )  # So that huge pages can map as such.
        self._bases = np.cumsum([0, *(-(-size // grain) * grain for size in sizes)])
        self._stamps: list[files.Stamp | None] = [None] * len(sizes)
        self._mapped = np.zeros(len(sizes), bool)
        size = int(self._bases[-1]) + grain
        reserved = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE, prot=mmap.PROT_READ)
        self._address = np.frombuffer(reserved, np.uint8).ctypes.data
        self._bases += -self._address % grain
        # torch wraps only buffers that claim to be writable. The array keeps the reservation alive.
        claim: Any = _Claim(reserved, self._address, size)
        self.memory: NDArray[np.uint8] = np.asarray(claim)

    def addresses(self, shards: NDArray[np.int64], offsets: NDArray[np.int64]) -> NDArray[np.int64]:
        """Where the arrays at ``offsets`` in ``shards`` start in ``memory``. Negative for one that is not there.

        Touching a truncated file through a mapping kills the process, so each shard is checked every time.
        """
        for shard in self._stale(np.flatnonzero(np.bincount(shards)).tolist()):
            self._map(shard)
        is_mapped, addresses = self._mapped[shards], offsets + self._bases[shards]
        return (
            addresses
            if offsets.min() >= 0 and is_mapped.all()
            else np.where((offsets >= 0) & is_mapped, addresses, -1)
        )

    def _stale(self, shards: list[int]) -> list[int]:
        names, stamps = self._names, self._stamps
        try:
            folder = os.open(self._root, os.O_RDONLY)  # Saves walking the whole path for each shard.
            try:
                return [s for s in shards if files.stamp(os.stat(names[s], dir_fd=folder)) != stamps[s]]
            finally:
                os.close(folder)
        except OSError:
            return shards

    def _map(self, shard: int) -> None:
        file = self._shards[shard]
        with file.open() as stream:
            if self._mapped[shard] or np.count_nonzero(self._mapped) < MAX_MAPPED_SHARDS:
                address, flags = self._address + int(self._bases[shard]), mmap.MAP_SHARED | _MAP_FIXED
                placed = _libc.mmap(address, file.size, mmap.PROT_READ, flags, stream.fileno(), 0)
                self._mapped[shard] = placed == address
            stamp = files.stamp(os.fstat(stream.fileno()))
        self._stamps[shard] = stamp


class _Claim:
    def __init__(self, owner: mmap.mmap, address: int, size: int) -> None:
        self.owner = owner
        self.__array_interface__ = {
            "data": (address, False),
            "shape": (size, 1),
            "typestr": "|u1",
            "version": 3,
        }
