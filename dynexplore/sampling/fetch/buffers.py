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

SMALLEST_KEPT = 64 << 10
IDLE_BYTES = 256 << 20  # Or four blocks, if that is more.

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
    if not (values.is_cpu and values.is_contiguous() and values.numel()):
        writable: Any = values.numpy() if values.is_cpu else values  # torch cannot fill a uint16.
        writable[which] = number
        return
    rows = values.numpy().reshape(which.size, -1)
    row = np.full(rows.shape[1], number, rows.dtype)
    whole = f"V{row.nbytes}"  # NumPy fills whole rows several times as fast as their channels.
    rows.view(whole).put(np.flatnonzero(which), row.view(whole))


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
