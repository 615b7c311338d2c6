"""Memory for batches, reused once the last tensor that refers to it is gone.

The allocator tends to hand a freed batch back to the system, and faulting in fresh pages for the next
one takes longer than filling them.
"""

import weakref
from collections import deque
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from dynexplore.data.catalog import Field

SMALLEST_KEPT = 64 << 10
LARGEST_KEPT = 16 << 20

# At most 256 MiB lie idle. A deque's operations are atomic, so finalizers and threads need no lock.
_idle: deque[NDArray[np.uint8]] = deque(maxlen=16)


def empty(rows: int, size: int) -> torch.Tensor:
    """An uninitialised uint8 CPU tensor ``[rows, size]`` that shares memory with no living tensor."""
    if not SMALLEST_KEPT <= rows * size <= LARGEST_KEPT:
        return torch.empty((rows, size), dtype=torch.uint8, device="cpu")
    block = _reuse(rows * size)
    lease = block.reshape(rows, size)  # The tensor's storage keeps exactly this object alive.
    weakref.finalize(lease, _idle.append, block).atexit = False
    return torch.from_numpy(lease)


def typed(raw: torch.Tensor, slots: int, field: Field) -> torch.Tensor:
    """Bytes ``[B, slots * row_bytes]`` as the field's values, ``[B, slots, ...]``."""
    shape, dtype = (len(raw), slots, *field.shape), torch_dtype(field.dtype)
    return raw.view(dtype).view(shape) if raw.numel() else torch.empty(shape, dtype=dtype, device=raw.device)


def as_it_is(batch: Any) -> Any:
    """The ``collate_fn`` for batches that are whole already."""
    return batch


@cache
def torch_dtype(dtype: np.dtype[Any]) -> torch.dtype:
    return torch.from_numpy(np.empty(0, dtype)).dtype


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
