"""The one cache: rows kept as they are delivered, in memory, on a GPU or in a folder, within a budget."""

import math
import os
import re
import threading
import weakref
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import get_worker_info

from dynexplore._base import arguments, extras, machine
from dynexplore.data.catalog import Field
from dynexplore.data.slots import Indices
from dynexplore.io import files
from dynexplore.sampling.shelves import MemoryShelf
from dynexplore.sampling.tables import Table

DEFAULT_BYTES = 2 << 30
DEFAULT_FOLDER_BYTES = 64 << 30
KEPT_FOR_NUMBERS = (
    1 / 16
)  # Of the budget, which pictures that do not all fit leave to other datasets' numbers.


class Cache:
    """Where to keep rows once they have been read, and how many bytes of them. Batches are the same with it.

    All samples that are given one Cache share its budget. Numbers are kept before pictures, and a full
    cache keeps what it has. A DataLoader's workers divide a budget of memory, and share a folder.

    Args:
        where: ``"cpu"``, a CUDA device, on which batches are then delivered, or a folder. A folder keeps
            pictures for every process and later runs, and leaves numbers to the default cache.
        max_bytes: In memory 2 GiB by default, or a quarter of this rank's share of the machine if that is
            less. In a folder, 64 GiB.
        jpeg_quality: Keep colour pictures of bytes as JPEG, from 1 to 100. Every batch then has its losses.
    """

    def __init__(
        self,
        where: files.PathLike | torch.device = "cpu",
        max_bytes: float | None = None,
        *,
        jpeg_quality: int | None = None,
    ) -> None:
        self.device, self.folder = _place(where)
        if isinstance(max_bytes, float) and math.isfinite(max_bytes):  # As in max_bytes=2e9.
            max_bytes = int(max_bytes)
        elif max_bytes is None:
            max_bytes = DEFAULT_FOLDER_BYTES if self.folder else min(DEFAULT_BYTES, machine.memory() // 4)
        self.max_bytes = arguments.integer("max_bytes", max_bytes, 0)
        self.jpeg_quality = jpeg_quality
        if jpeg_quality is not None:
            if arguments.integer("jpeg_quality", jpeg_quality, 1) > 100:
                raise ValueError(f"jpeg_quality must be from 1 to 100; got {jpeg_quality}.")
            if self.device.type == "cuda":
                raise ValueError("JPEG is decoded on the CPU, so jpeg_quality needs 'cpu' or a folder.")
            extras.require("simplejpeg", "formats")
        self._users: weakref.WeakSet[Table | MemoryShelf] = weakref.WeakSet()

    def __repr__(self) -> str:
        quality = f", jpeg_quality={self.jpeg_quality}" if self.jpeg_quality else ""
        return f"Cache({str(self.folder or self.device)!r}, max_bytes={self.max_bytes}{quality})"

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_users": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _users=weakref.WeakSet())

    def room(self) -> int:
        """The bytes of memory that this process may still take."""
        worker = get_worker_info()
        with _reserving:
            used = sum(user.nbytes for user in self._users if user.pid == os.getpid())
        return self.max_bytes // (worker.num_workers if worker else 1) - used

    def table(self, form: Field, sizes: Indices, *, as_bytes: bool = False) -> Table | None:
        """Room for as many trajectories of ``sizes`` rows as still fit, or None if none does."""
        needed = np.cumsum(sizes) * (form.channels if as_bytes else form.row_bytes)
        with _reserving:
            room = self.room()
            if form.is_image and needed[-1] > room:
                room -= int(self.max_bytes * KEPT_FOR_NUMBERS)
            if not (kept := np.where(needed <= room, sizes, 0)).any():
                return None
            self._users.add(table := Table(form, kept, self.device, as_bytes=as_bytes))
        return table

    def shelf(self) -> MemoryShelf:
        with _reserving:
            self._users.add(shelf := MemoryShelf(self.room))
        return shelf


def checked_cache(cache: Cache | None) -> Cache | None:
    if cache is not None and not isinstance(cache, Cache):
        raise TypeError(f"cache must be a dx.Cache, such as dx.Cache('cpu', 2e9), or None; got {cache!r}.")
    return cache


def _place(where: Any) -> tuple[torch.device, Path | None]:
    """A bare word that is no device is more likely a slip, such as "gpu", than a folder."""
    if not isinstance(where, str | os.PathLike | torch.device):
        raise TypeError(f"where must be a device or a folder, as in dx.Cache('cpu', 2e9); got {where!r}.")
    if isinstance(where, os.PathLike) or (isinstance(where, str) and re.search(r"[/~.]", where)):
        folder = files.absolute(where)
        folder.mkdir(parents=True, exist_ok=True)
        return torch.device("cpu"), folder
    if not re.fullmatch(r"(cpu|cuda|meta)(:\d+)?", str(where)):  # meta gives shapes alone, for a dry run.
        raise ValueError(
            f"where must be 'cpu', a CUDA device or a folder; got '{where}'. For a folder, write './{where}'."
        )
    if torch.device(where).type == "cuda" and not torch.cuda.is_available():
        raise ValueError("The cache cannot go on cuda: this PyTorch sees no CUDA device.")
    return torch.empty(0, device=where).device, None  # "cuda" means whichever is current now.


def reserving() -> AbstractContextManager[object]:
    """Held while room is taken, so that two threads cannot both take the last."""
    return _reserving


def _unlock() -> None:
    global _reserving
    _reserving = threading.RLock()


_reserving = threading.RLock()
os.register_at_fork(after_in_child=_unlock)

DEFAULT_CACHE = Cache()  # One budget for the whole process, however many datasets it samples from.
