"""The one cache: rows kept as they are delivered, on the CPU or a GPU, within a budget."""

import math
import os
import threading
import weakref
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import get_worker_info

from dynexplore._base import arguments
from dynexplore.data.catalog import Field
from dynexplore.data.copying import copy_rows
from dynexplore.data.slots import Indices, Slots
from dynexplore.sampling import buffers

DEFAULT_BYTES = 2 << 30
_WORDS = {8: torch.int64, 4: torch.int32, 2: torch.int16, 1: torch.uint8}


class Cache:
    """Where to keep rows once they have been read, and how many bytes of them. Batches are the same with it.

    All samples that are given one Cache share its budget. Numbers are kept before pictures, and a full
    cache keeps what it has. A DataLoader's workers divide the budget.

    Args:
        where: ``"cpu"`` or a CUDA device. Batches are delivered there.
        max_bytes: By default 2 GiB, or a quarter of the machine's memory over its ranks if that is less.
    """

    def __init__(self, where: str | torch.device = "cpu", max_bytes: float | None = None) -> None:
        if not isinstance(where, str | torch.device):
            raise TypeError(f"where must be a device, as in dx.Cache('cpu', 2e9); got {where!r}.")
        self.device = torch.device(where)
        arguments.one_of("The cache's device type", self.device.type, ("cpu", "cuda"))
        if isinstance(max_bytes, float) and math.isfinite(max_bytes):  # As in max_bytes=2e9.
            max_bytes = int(max_bytes)
        self.max_bytes = (
            _default_bytes() if max_bytes is None else arguments.integer("max_bytes", max_bytes, 0)
        )
        if self.device.type == "cuda":
            if not torch.cuda.is_available():
                raise ValueError("The cache cannot go on cuda: this PyTorch sees no CUDA device.")
            self.device = torch.empty(0, device=self.device).device  # "cuda" means whichever is current now.
        self._tables: weakref.WeakSet[Table] = weakref.WeakSet()

    def __repr__(self) -> str:
        return f"Cache({str(self.device)!r}, max_bytes={self.max_bytes})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Cache, (self.device, self.max_bytes)

    def table(self, form: Field, sizes: Indices) -> "Table | None":
        """Room for as many trajectories of ``sizes`` rows as still fit, or None if none does."""
        worker = get_worker_info()
        with _reserving:
            used = sum(table.nbytes for table in self._tables if table.pid == os.getpid())
            room = self.max_bytes // (worker.num_workers if worker else 1) - used
            fits = np.cumsum(sizes) * form.row_bytes <= room
            sizes = np.where(fits, sizes, 0)
            if not sizes.any():
                return None
            self._tables.add(table := Table(form, sizes, self.device, has_gaps=not fits.all()))
        return table


class Table:
    """The rows of one feed, trajectory after trajectory. Threads may fill and read it at once.

    Attributes:
        sizes: int64 ``[N]``, the rows of each trajectory, or 0 for one that has no room here.
        has_gaps: Whether some trajectory that was asked for has no room.
        starts: int64 ``[N + 1]``, the place of each trajectory's first row.
        filled: bool, for each place whether its row has been stored.
    """

    def __init__(self, form: Field, sizes: Indices, device: torch.device, *, has_gaps: bool) -> None:
        self.has_gaps = has_gaps
        self.form, self.sizes, self.device, self.pid = form, sizes, device, os.getpid()
        self.starts: Indices = np.cumsum(np.append(0, sizes))
        self.filled = np.zeros(self.starts[-1], bool)
        self.is_full = False
        self.nbytes = len(self.filled) * form.row_bytes
        if device.type == "cpu":  # NumPy asks for huge pages, which random reads profit from.
            self._memory = torch.from_numpy(np.empty((len(self.filled), form.row_bytes), np.uint8))
        else:  # A GPU moves wide words faster than bytes.
            word = next(width for width in _WORDS if form.row_bytes % width == 0)
            self._memory = torch.empty(
                len(self.filled), form.row_bytes // word, dtype=_WORDS[word], device=device
            )

    def store(self, places: Indices, rows: NDArray[Any]) -> None:
        raw = np.ascontiguousarray(rows).reshape(len(rows), -1).view(np.uint8)
        if self.device.type == "cpu":
            self._memory.numpy()[places] = raw
        else:
            self._memory.view(torch.uint8)[torch.from_numpy(places)] = torch.from_numpy(raw).to(self.device)
        self.filled[places] = True
        self.is_full = bool(self.filled.all())

    def copy(self, positions: Indices, slots: Slots) -> torch.Tensor:
        """An owned tensor ``[B, W, ...]`` on the table's device, of rows that have been stored."""
        shape, starts = (len(slots), slots.width, *self.form.shape), self.starts[positions]
        if self.device.type == "cpu":
            out = buffers.empty(shape, self.form.dtype)
            copy_rows(self._memory.numpy(), starts, slots, out)
            return torch.from_numpy(out)
        places = torch.from_numpy((starts[:, None] + slots.steps).reshape(-1)).to(
            self.device, non_blocking=True
        )
        return self._memory.index_select(0, places).view(buffers.torch_dtype(self.form.dtype)).view(shape)


def _default_bytes() -> int:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min(DEFAULT_BYTES, memory // 4 // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))


_reserving = threading.Lock()
os.register_at_fork(
    before=_reserving.acquire, after_in_parent=_reserving.release, after_in_child=_reserving.release
)

DEFAULT_CACHE = Cache()  # One budget for the whole process, however many datasets it samples from.
