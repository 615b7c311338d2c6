"""The one copy: from rows that lie in memory, or in a mapped file, into the slots of a batch."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore.data.slots import Indices, Slots

SMALL_SLOTS = 5000  # NumPy copies this many short rows in less time than PyTorch takes to wake its threads.
SMALL_ROW_BYTES = 128
# PyTorch would wake its threads anew for each block of so many bytes, so larger ones are cut up.
GRAIN = 1 << 15


def copy_rows(memory: NDArray[np.uint8], bases: Indices, slots: Slots, out: NDArray[Any]) -> None:
    """Fill the contiguous ``out`` ``[B, W, ...]``. No byte outside the rows that ``slots`` names is touched.

    Args:
        memory: A table of whole rows, ``[rows, row_bytes]``, or a file's bytes as ``[bytes, 1]``.
        bases: For each sample, where its trajectory starts in ``memory``.
    """
    if not out.size:
        return
    rows = out.reshape(len(slots) * slots.width, -1).view(np.uint8)
    stride = rows.shape[1] // memory.shape[1]
    if stride == 1 and len(rows) < SMALL_SLOTS and rows.shape[1] <= SMALL_ROW_BYTES:
        memory.take((bases[:, None] + slots.steps).reshape(-1), axis=0, out=rows, mode="clip")
        return
    most_padded = len(slots) // 2 if len(rows) > SMALL_SLOTS else 0
    if slots.width == 1 or not isinstance(slots.offsets, range) or len(padded := slots.padded) > most_padded:
        _copy_blocks(memory, bases[:, None] + (slots.steps if stride == 1 else slots.steps * stride), rows)
    else:  # The rows of a sample without padding lie side by side, so it is copied as one block.
        samples, starts = rows.reshape(len(slots), -1), bases + (slots.anchors + slots.offsets.start) * stride
        if len(padded):  # These get a copy of some whole sample for now, and their own rows below.
            starts[padded] = starts[slots.unpadded]
        _copy_blocks(memory, starts, samples)
        if len(padded):
            clipped = np.empty((len(padded) * slots.width, rows.shape[1]), np.uint8)
            _copy_blocks(memory, bases[padded, None] + slots.steps[padded] * stride, clipped)
            samples[padded] = clipped.reshape(len(padded), -1)


def _copy_blocks(memory: NDArray[np.uint8], starts: Indices, out: NDArray[np.uint8]) -> None:
    """Set ``out[i]`` to the bytes from ``memory[starts.flat[i]]`` on: a memcpy apiece, on PyTorch's threads."""
    import torch  # Not at the top, since the command line opens datasets without PyTorch.

    unit, size = memory.shape[1], out.shape[1]
    if size >= GRAIN and (pieces := _pieces(size)) and len(out) > 1:
        memory, size = memory.reshape(-1, 1), size // pieces
        starts, out, unit = starts.reshape(-1, 1) * unit + np.arange(pieces) * size, out.reshape(-1, size), 1
    everywhere = torch.from_numpy(memory).as_strided((len(memory) - size // unit + 1, size), (unit, 1))
    torch.index_select(everywhere, 0, torch.from_numpy(starts.reshape(-1)), out=torch.from_numpy(out))


@cache
def _pieces(size: int) -> int | None:
    """Into how many equal pieces below the grain ``size`` bytes can be cut, if it is not too many."""
    least = size // GRAIN + 1
    return next((pieces for pieces in range(least, 16 * least) if size % pieces == 0), None)
