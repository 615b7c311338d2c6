"""A cache's rows of one feed, side by side in memory, so that a batch is one copy."""

import mmap
import os
import shutil
import tempfile
import threading
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from dynexplore._base.arrays import first_nonfinite
from dynexplore.data.catalog import Field
from dynexplore.data.copying import copy_rows
from dynexplore.data.slots import Indices, Slots
from dynexplore.sampling import buffers
from dynexplore.sampling.uploads import uploaded

_WORDS = {8: torch.int64, 4: torch.int32, 2: torch.int16, 1: torch.uint8}


class Table:
    """The rows of one feed, trajectory after trajectory. Threads may fill and read it at once.

    Args:
        sizes: int64 ``[N]``, the rows of each trajectory, or 0 for one that has no room here.
        as_bytes: Keep floats that are whole numbers from 0 to 255, as Push-T's pictures are, in a byte each.
        memory: Keep the rows there, outside any budget.

    Attributes:
        has_room: bool ``[N]``. It turns false for a trajectory that turns out not to be storable.
        is_whole: bool ``[N]``, whether all of a trajectory's rows are stored.
        is_finite: Whether it is on a GPU and holds no NaN or infinity, so that a batch need not be read back to see.
        filling: Held while numbers are read for it, so that two threads do not read the same.
    """

    def __init__(
        self,
        form: Field,
        sizes: Indices,
        device: torch.device,
        *,
        as_bytes: bool = False,
        memory: mmap.mmap | None = None,
    ) -> None:
        self.form, self.device, self.pid, self._as_bytes = form, device, os.getpid(), as_bytes
        self.has_room, self.is_whole = sizes > 0, np.zeros(len(sizes), bool)
        self.is_finite = device.type != "cpu"
        self.filling = threading.Lock()
        self._starts: Indices = np.cumsum(np.append(0, sizes))
        rows, width = int(self._starts[-1]), form.channels if as_bytes else form.row_bytes
        self._filled = np.zeros(rows + 1, bool)  # The last stands for every row that has no room.
        self.nbytes = rows * width
        if device.type == "cpu":  # NumPy asks for huge pages, which random reads profit from.
            flat = np.empty(self.nbytes, np.uint8) if memory is None else np.frombuffer(memory, np.uint8)
            self._bytes = flat.reshape(rows, width)
        else:  # A GPU moves wide words faster than bytes.
            word = next(size for size in _WORDS if width % size == 0)
            self._words = torch.empty(rows, width // word, dtype=_WORDS[word], device=device)
            self._starts_there = torch.from_numpy(self._starts).to(device)

    def filled(self, position: int) -> NDArray[np.bool_]:
        """Which rows of a trajectory are stored."""
        return self._filled[self._starts[position] : self._starts[position + 1]]

    def holds(self, positions: Indices, slots: Slots) -> NDArray[np.bool_]:
        """``[B, W]``: which slots' rows are stored."""
        return self._filled[
            np.where(self.has_room[positions, None], self._starts[positions, None] + slots.steps, -1)
        ]

    def store(self, position: int, first: int, rows: NDArray[Any]) -> None:
        if self._as_bytes:
            if not fit_bytes(rows):
                self.has_room[position] = False
                return
            rows = rows.astype(np.uint8)
        raw = np.ascontiguousarray(rows).reshape(len(rows), -1).view(np.uint8)
        places = slice(start := int(self._starts[position]) + first, start + len(rows))
        if self.device.type == "cpu":
            self._bytes[places] = raw
        else:
            self.is_finite &= first_nonfinite(rows) is None
            self._words.view(torch.uint8)[places] = torch.from_numpy(raw).to(self.device)
        self._filled[places] = True
        self.is_whole[position] = self.filled(position).all()

    def copy(self, positions: Indices, slots: Slots) -> torch.Tensor:
        """An owned tensor ``[B, W, ...]`` on the table's device, of rows that have been stored."""
        shape = len(slots), slots.width, *self.form.shape
        dtype = np.dtype(np.uint8) if self._as_bytes else self.form.dtype
        if self.device.type == "cpu":
            out = buffers.empty(shape, dtype)
            copy_rows(self._bytes, self._starts[positions], slots, out)
            values = torch.from_numpy(out)
            return (
                torch.from_numpy(buffers.empty(shape, self.form.dtype)).copy_(values)
                if self._as_bytes
                else values
            )
        there = uploaded(positions, slots, self.device)
        places = (self._starts_there[there.positions, None] + there.steps).reshape(-1)
        values = self._words.index_select(0, places).view(buffers.torch_dtype(dtype)).view(shape)
        return values.to(buffers.torch_dtype(self.form.dtype))


def fit_bytes(rows: NDArray[Any]) -> bool:
    """Whether floats come back from bytes bit for bit."""
    with np.errstate(invalid="ignore"):
        return np.array_equal(rows.astype(np.uint8), rows) and not np.signbit(rows).any()


def overflow_table(form: Field, sizes: Indices) -> Table | None:
    """A table in a nameless temporary file, which the system pages as it does a store. None if the disk is short."""
    size = int(sizes.sum()) * form.row_bytes
    try:
        if 2 * size > shutil.disk_usage(tempfile.gettempdir()).free:
            return None
        with tempfile.TemporaryFile() as file:
            os.posix_fallocate(file.fileno(), 0, size)  # A write to a mapping has no way to fail but SIGBUS.
            return Table(form, sizes, torch.device("cpu"), memory=mmap.mmap(file.fileno(), size))
    except OSError:
        return None
