"""Shared memory for the decoded rows that no cache takes, until their batches are made."""

import os
import uuid
from collections import defaultdict

from dynexplore._base.shared_files import SharedFile


class Scratch:
    """Lends out cells of one row each. A cell is named by its start in ``file``: a multiple of its size, never 0.

    Attributes:
        cells, nbytes: What is lent out now.
    """

    def __init__(self) -> None:
        self.file = SharedFile.new_in_memory(f"dynexplore-scratch-{uuid.uuid4().hex}")
        self.cells = self.nbytes = 0
        self.end = 1
        self._free: dict[int, list[int]] = defaultdict(list)  # By size.

    def lend(self, count: int, size: int) -> list[int]:
        free = self._free[size]
        if (new := count - len(free)) > 0:
            start = -(-self.end // size) * size
            self.end = start + new * size
            free += range(start, self.end, size)
            os.ftruncate(self.file.descriptor, self.end)
        self.cells, self.nbytes = self.cells + count, self.nbytes + count * size
        return [free.pop() for _ in range(count)]

    def take_back(self, cell: int, size: int) -> None:
        self._free[size].append(cell)
        self.cells, self.nbytes = self.cells - 1, self.nbytes - size
