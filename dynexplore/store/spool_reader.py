"""Reading the spool back in order, with few calls however small its arrays are."""

import io
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore.data.catalog import Field
from dynexplore.io import files

READ_BYTES = 256 << 10


class SpoolReader:
    """Bytes ``start:end`` of the spool."""

    def __init__(self, spool: io.FileIO, start: int, end: int) -> None:
        self._spool, self._position, self._end = spool, start, end
        self._ahead = memoryview(b"")

    def take(self, size: int) -> memoryview:
        """The next ``size`` bytes."""
        if size > len(self._ahead):
            wanted = max(size, min(READ_BYTES, self._end - self._position))
            self._ahead = files.read_rows(self._spool, self._position, (wanted,), np.dtype(np.uint8)).data
        taken, self._ahead = self._ahead[:size], self._ahead[size:]
        self._position += size
        return taken

    def rows(self, count: int, field: Field) -> NDArray[Any]:
        """The next ``count`` rows of a field."""
        return np.ndarray((count, *field.shape), field.dtype, self.take(count * field.row_bytes))
