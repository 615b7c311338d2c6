"""A dataset's files side by side in one range of addresses, so that one gather spans them all."""

import itertools
import mmap
import os
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dynexplore._base.shared_files import Addresses
from dynexplore.data.copying import copy_rows
from dynexplore.data.reader import Request, stand_ins, take_rest
from dynexplore.data.slots import Indices
from dynexplore.io import files

# From B trajectories and F fields to each trajectory's file, [B], and where its arrays start there, [F, B].
# An array that is not plain bytes has a negative offset.
Locate = Callable[[Indices, Sequence[str]], tuple[Indices, Indices]]

HUGE_PAGE = 2 << 20
MAX_MAPPED_FILES = 20_000  # Linux allows a process 65,530 mappings in all. The rest are read plainly.


class MappedFiles:
    """Reserves addresses for every file and maps each on first use. OSError if none can be reserved."""

    def __init__(self, root: Path, watched: Sequence[files.WatchedFile]) -> None:
        self._root, self._files = root, watched
        self._names = [os.fsencode(file.path.relative_to(root)) for file in watched]
        sizes = [file.size for file in watched]
        # Each file starts at a multiple of the largest page that it can use, so that huge pages stay whole.
        grain = HUGE_PAGE if max(sizes, default=0) >= HUGE_PAGE else mmap.PAGESIZE
        self._bases = np.cumsum([0, *(-(-size // grain) * grain for size in sizes)])
        self._stamps: list[files.Stamp | None] = [None] * len(sizes)
        self._mapped = np.zeros(len(sizes), bool)
        self._range = Addresses(int(self._bases[-1]) + grain)
        self._bases += -self._range.start % grain
        self._memory = self._range.bytes

    def take(
        self, requests: Sequence[Request], locate: Locate, read: Callable[[Sequence[Request]], None]
    ) -> None:
        """Copy what ``locate`` finds as plain bytes, and leave the rest to ``read``."""
        lacking = []
        for _, group in itertools.groupby(requests, lambda request: id(request.trajectories)):
            alike = list(group)
            addresses = self._addresses(*locate(alike[0].trajectories, [request.field for request in alike]))
            for request, bases, lowest in zip(alike, addresses, addresses.min(axis=1).tolist(), strict=True):
                if lowest >= 0:
                    copy_rows(self._memory, bases, request.slots, request.out)
                    continue
                if (is_mapped := bases >= 0).any():
                    chosen = stand_ins(is_mapped)
                    copy_rows(self._memory, bases[chosen], request.slots[chosen], request.out)
                lacking.append((request, np.flatnonzero(~is_mapped)))
        if lacking:
            take_rest(read, lacking)

    def _addresses(self, numbers: NDArray[np.int64], offsets: NDArray[np.int64]) -> NDArray[np.int64]:
        """Where the arrays at ``offsets`` in the files ``numbers`` start in memory. Negative for one that is not there.

        Touching a truncated file through a mapping kills the process, so each is checked every time.
        """
        for number in self._stale(np.flatnonzero(np.bincount(numbers)).tolist()):
            self._map(number)
        is_mapped, addresses = self._mapped[numbers], offsets + self._bases[numbers]
        return (
            addresses
            if offsets.min() >= 0 and is_mapped.all()
            else np.where((offsets >= 0) & is_mapped, addresses, -1)
        )

    def _stale(self, numbers: list[int]) -> list[int]:
        names, stamps = self._names, self._stamps
        try:
            folder = os.open(self._root, os.O_RDONLY)  # Saves walking the whole path for each file.
            try:
                return [s for s in numbers if files.stamp(os.stat(names[s], dir_fd=folder)) != stamps[s]]
            finally:
                os.close(folder)
        except OSError:
            return numbers

    def _map(self, number: int) -> None:
        file = self._files[number]
        with file.open() as stream:
            if self._mapped[number] or np.count_nonzero(self._mapped) < MAX_MAPPED_FILES:
                self._mapped[number] = self._range.map(stream.fileno(), file.size, int(self._bases[number]))
            stamp = files.stamp(os.fstat(stream.fileno()))
        self._stamps[number] = stamp
