"""Memory for batches, reused once the last tensor that refers to it is gone.

The allocator tends to hand a freed batch back to the system, and faulting in fresh pages for the next
one takes longer than filling them.
"""

import math
import weakref
from collections import deque
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from dynexplore.data.slots import Indices

SMALLEST_KEPT = 64 << 10
IDLE_BYTES = 256 << 20  # Or four blocks, if that is more.

_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}
_idle: deque[NDArray[np.uint8]] = deque(maxlen=16)  # Its operations are atomic, so threads need no lock.


def empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """An uninitialised array that shares memory with no living array or tensor."""
    size = math.prod(shape) * dtype.itemsize
    if size < SMALLEST_KEPT:
        return np.empty(shape, dtype)
    block = _reuse(size)
    # Through a memoryview, so that NumPy makes `lease`, and not `block`, the base of every view.
    lease = np.frombuffer(block.data, dtype)
    weakref.finalize(lease, _give_back, block).atexit = False
    return lease.reshape(shape)


def release() -> None:
    _idle.clear()


def fill_slots(values: torch.Tensor, which: NDArray[np.bool_], number: float) -> None:
    """Set the slots ``which`` ``[B, W]`` of ``values`` to ``number``, in place."""
    if values.is_cpu and values.is_contiguous():
        fill_rows(values.numpy(), np.flatnonzero(which), number)
    else:
        filling = torch.tensor(number, dtype=values.dtype, device="cpu")
        as_signed(values)[torch.from_numpy(which)] = as_signed(filling).item()


def fill_rows(values: NDArray[Any], places: Indices, number: float) -> None:
    """Set some slots of the contiguous ``values`` ``[B, W, ...]`` to ``number``. ``places`` are flat, in ``[B, W]``."""
    if not values.size or not len(places):
        return
    rows = values.reshape(values.shape[0] * values.shape[1], -1)
    row = np.full(rows.shape[1], number, rows.dtype)
    whole = f"V{row.nbytes}"  # NumPy fills whole rows several times as fast as their channels.
    rows.view(whole).put(places, row.view(whole))


def as_signed(values: torch.Tensor) -> torch.Tensor:
    """The same memory in a type that PyTorch can assign to by index, which it cannot with a depth map's uint16."""
    return values.view(_SIGNED[values.dtype]) if values.dtype in _SIGNED else values


@cache
def torch_dtype(dtype: np.dtype[Any]) -> torch.dtype:
    return torch.from_numpy(np.empty(0, dtype)).dtype


def _give_back(block: NDArray[np.uint8]) -> None:
    _idle.append(block)
    if block.size * len(_idle) > IDLE_BYTES:  # Smaller blocks cannot pass the limit by themselves.
        with suppress(IndexError):
            while sum(idle.size for idle in _idle.copy()) > max(IDLE_BYTES, 4 * block.size):
                _idle.popleft()


def _reuse(size: int) -> NDArray[np.uint8]:
    try:
        for _ in range(len(_idle)):
            block = _idle.popleft()
            if block.size == size:
                return block
            _idle.append(block)
    except IndexError:  # Another thread took the last one.
        pass
    return np.empty(size, np.uint8)
