"""A cache's rows of one field, side by side in this process's memory or on its GPU, so that a batch is one copy."""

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
from dynexplore.sampling.fetch import buffers
from dynexplore.sampling.fetch.uploads import on_device, uploaded

_WORDS = {8: torch.int64, 4: torch.int32, 2: torch.int16, 1: torch.uint8}


class ArrayCache:
    """The rows of one field, trajectory after trajectory. Threads may fill and read it at once.

    Args:
        sizes: int64 ``[N]``, the rows of each trajectory, or 0 for one that will not be asked for.
        memory: A mapped file to keep the rows in, instead of new memory.

    Attributes:
        starts: int64 ``[N + 1]``, the number of each trajectory's first row.
        is_damaged: bool ``[N]``, whether a trajectory has turned out not to be readable as a whole.
        is_finite: Whether it holds no NaN or infinity, so that no batch has to be searched for one.
        filling: Held while rows are read for it, so that two threads do not read the same.
    """

    def __init__(
        self, form: Field, sizes: Indices, device: torch.device, memory: mmap.mmap | None = None
    ) -> None:
        self.form, self.sizes, self.device = form, sizes, device
        self.starts: Indices = np.cumsum(np.append(0, sizes))
        self.is_damaged, self.is_finite, self.filling = np.zeros(len(sizes), bool), True, threading.Lock()
        rows, width = int(self.starts[-1]), form.row_bytes
        self._is_kept = np.zeros(rows, bool)
        self._lacking, self._all_lacking = sizes.copy(), rows  # Rows not kept, of each trajectory and in all.
        if device.type == "cpu":  # NumPy asks for huge pages, which random reads profit from.
            flat = np.empty(rows * width, np.uint8) if memory is None else np.frombuffer(memory, np.uint8)
            self._bytes = flat.reshape(rows, width)
        else:  # A GPU moves wide words faster than bytes.
            word = next(size for size in _WORDS if width % size == 0)
            self._words = torch.empty(rows, width // word, dtype=_WORDS[word], device=device)
            self._starts_on_device = torch.from_numpy(self.starts).to(device)

    @classmethod
    def in_temporary_file(cls, form: Field, sizes: Indices) -> "ArrayCache | None":
        """One whose rows the system may move out to a temporary file. None if the disk has too little room."""
        size = int(sizes.sum()) * form.row_bytes
        try:
            if 2 * size > shutil.disk_usage(tempfile.gettempdir()).free:
                return None
            with tempfile.TemporaryFile() as file:
                # Reserve the space now. On a full disk, a write to the mapping would kill the process.
                os.posix_fallocate(file.fileno(), 0, size)
                return cls(form, sizes, torch.device("cpu"), mmap.mmap(file.fileno(), size))
        except OSError:
            return None

    @property
    def is_whole(self) -> NDArray[np.bool_]:
        """``[N]``: whether all of a trajectory's rows are kept."""
        return np.asarray(self._lacking == 0)

    def missing(self, positions: Indices, slots: Slots) -> NDArray[np.bool_] | None:
        """``[B, W]``: the slots whose rows are not kept, or None if there is no such slot."""
        if not self._all_lacking or not self._lacking[positions].any():
            return None
        is_missing = ~self._is_kept[self.starts[positions, None] + slots.steps]
        return is_missing if is_missing.any() else None

    def keep(self, position: int, first: int, rows: NDArray[Any]) -> None:
        """Keep rows of one trajectory, from step ``first`` on. The caller holds ``filling``."""
        raw = np.ascontiguousarray(rows).reshape(len(rows), -1).view(np.uint8)
        start = int(self.starts[position]) + first
        places = slice(start, start + len(rows))
        self.is_finite = self.is_finite and first_nonfinite(rows) is None
        if self.device.type == "cpu":
            self._bytes[places] = raw
        else:
            self._words.view(torch.uint8)[places] = on_device(raw, self.device)
        new = len(rows) - int(np.count_nonzero(self._is_kept[places]))
        self._is_kept[places] = True
        self._lacking[position] -= new
        self._all_lacking -= new

    def copy(self, positions: Indices, slots: Slots) -> torch.Tensor:
        """An owned tensor ``[B, W, ...]`` on the cache's device, of rows that are kept."""
        shape = len(slots), slots.width, *self.form.shape
        if self.device.type == "cpu":
            out = buffers.empty(shape, self.form.dtype)
            copy_rows(self._bytes, self.starts.take(positions), slots, out)
            return torch.from_numpy(out)
        sent = uploaded(positions, slots, self.device)
        places = (self._starts_on_device[sent.positions, None] + sent.steps).reshape(-1)
        return self._words.index_select(0, places).view(buffers.torch_dtype(self.form.dtype)).view(shape)
