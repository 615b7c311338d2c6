"""The one cache: rows kept as they are delivered, in memory, on a GPU or in a folder, within a budget."""

import math
import os
import re
import threading
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import get_worker_info

from dynexplore._base import arguments, extras, machine
from dynexplore.data.catalog import Field
from dynexplore.data.slots import Indices
from dynexplore.io import files
from dynexplore.sampling.fetch.array_cache import ArrayCache
from dynexplore.sampling.fetch.budget import Budget
from dynexplore.sampling.loading.collectives import own_device
from dynexplore.sampling.loading.ranks import local_ranks

DEFAULT_FOLDER_BYTES = 64 << 30


class Cache:
    """Where to keep rows once they have been read, and how many bytes of them. Batches are the same with it.

    All samples that are given one Cache share its budget, and a full cache keeps what it has. All ranks and
    workers of a machine share one copy of the pictures. Each has its own numbers, which all count.

    Args:
        where: ``"cpu"``, a CUDA device, on which batches are then delivered, or a folder. A folder keeps
            pictures for later runs too, and leaves numbers to the default cache.
        max_bytes: By default a quarter of the machine's or container's memory, or of the GPU's. In a folder,
            64 GiB. A cache in memory also stops growing when the machine runs short.
        jpeg_quality: Keep colour pictures of bytes as JPEG, from 1 to 100. Every batch then has its losses.
    """

    def __init__(
        self,
        where: files.PathLike | torch.device = "cpu",
        max_bytes: float | None = None,
        *,
        jpeg_quality: int | None = None,
    ) -> None:
        self.device, self.folder = _device_and_folder(where)
        if isinstance(max_bytes, float) and math.isfinite(max_bytes):  # As in max_bytes=2e9.
            max_bytes = int(max_bytes)
        elif max_bytes is None:
            max_bytes = DEFAULT_FOLDER_BYTES if self.folder else _memory_of(self.device) // 4
        self.max_bytes = arguments.integer("max_bytes", max_bytes, 0)
        self.jpeg_quality = jpeg_quality
        if jpeg_quality is not None:
            if arguments.integer("jpeg_quality", jpeg_quality, 1) > 100:
                raise ValueError(f"jpeg_quality must be from 1 to 100; got {jpeg_quality}.")
            if self.device.type == "cuda":
                raise ValueError("JPEG is decoded on the CPU, so jpeg_quality needs 'cpu' or a folder.")
            extras.require("simplejpeg", "formats")
        self.budget = Budget(
            self.max_bytes, self.folder, is_in_memory=self.device.type == "cpu" and not self.folder
        )

    def __repr__(self) -> str:
        quality = f", jpeg_quality={self.jpeg_quality}" if self.jpeg_quality else ""
        return f"Cache({str(self.folder or self.device)!r}, max_bytes={self.max_bytes}{quality})"

    def array(self, form: Field, sizes: Indices) -> ArrayCache | None:
        """Room for trajectories of ``sizes`` rows, if they all fit. Otherwise, on the CPU, a temporary file."""
        size, is_on_cpu = int(sizes.sum()) * form.row_bytes, self.device.type == "cpu"
        if is_on_cpu:  # Every rank and worker makes a copy.
            size *= local_ranks() * (worker.num_workers if (worker := get_worker_info()) else 1)
        if size > self.budget.room():
            return ArrayCache.in_temporary_file(form, sizes) if is_on_cpu and self.max_bytes else None
        self.budget.add_array(array := ArrayCache(form, sizes, self.device), size)
        return array


def checked_cache(cache: Cache | None) -> Cache | None:
    if cache is not None and not isinstance(cache, Cache):
        raise TypeError(f"cache must be a dx.Cache, such as dx.Cache('cpu', 2e9), or None; got {cache!r}.")
    return cache


def _memory_of(device: torch.device) -> int:
    return (
        torch.cuda.get_device_properties(device).total_memory if device.type == "cuda" else machine.memory()
    )


def _device_and_folder(where: Any) -> tuple[torch.device, Path | None]:
    """The device and the folder that ``where`` names. A bare word such as "gpu" is refused, as a likely slip."""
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
    # A tensor's device has an index, so the cache stays on this GPU if another later becomes the current one.
    return torch.empty(0, device=own_device(where)).device, None


def reserving() -> AbstractContextManager[object]:
    """Held while room is taken, so that two threads cannot both take the last."""
    return _reserving


def _renew_lock() -> None:
    """A fork could otherwise inherit it from a thread that holds it, and that does not exist there."""
    global _reserving
    _reserving = threading.RLock()


_reserving = threading.RLock()
os.register_at_fork(after_in_child=_renew_lock)

DEFAULT_CACHE = Cache()  # One budget for the whole process, however many datasets it samples from.
