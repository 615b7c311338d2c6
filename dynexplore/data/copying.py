"""The one copy: from rows that lie in memory, or in a mapped file, into the slots of a batch."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore.data.slots import Indices, Slots

THREADED_BYTES = 256 << 10  # A smaller copy is over before PyTorch's threads have started.


def copy_rows(memory: NDArray[np.uint8], bases: Indices, slots: Slots, out: NDArray[Any]) -> None:
    """Fill the contiguous ``out`` ``[B, W, ...]``. Sample b's trajectory starts at ``memory[bases[b]]``.

    No byte outside the rows that ``slots`` names is touched.
    """
    if not out.size:
        return
    samples = out.reshape(len(out), -1).view(np.uint8)
    row_bytes = samples.shape[1] // slots.width
    if (
        out.nbytes < THREADED_BYTES
        or not isinstance(slots.offsets, range)
        or len(slots.padded) > len(out) // 2
    ):
        _copy_blocks(memory, bases[:, None] + slots.steps * row_bytes, samples.reshape(-1, row_bytes))
        return
    # The rows of a sample without padding lie side by side, so it is copied as one block.
    starts, padded = bases + (slots.anchors + slots.offsets.start) * row_bytes, slots.padded
    if len(padded):  # These get a copy of some whole sample for now, and their own rows below.
        starts[padded] = starts[slots.real.all(axis=1).argmax()]
    _copy_blocks(memory, starts, samples)
    if len(padded):
        rows = np.empty((len(padded) * slots.width, row_bytes), np.uint8)
        _copy_blocks(memory, bases[padded, None] + slots.steps[padded] * row_bytes, rows)
        samples[padded] = rows.reshape(len(padded), -1)


def _copy_blocks(memory: NDArray[np.uint8], starts: Indices, out: NDArray[np.uint8]) -> None:
    """Set ``out[i]`` to the bytes of ``memory`` from ``starts.flat[i]`` on."""
    size, starts = out.shape[1], starts.reshape(-1)
    places = len(memory) - size + 1
    if out.nbytes < THREADED_BYTES:
        blocks = np.ndarray((places,), f"V{size}", memory, strides=(1,))
        out.view(blocks.dtype)[:, 0] = blocks[starts]
    else:
        import torch  # Not at the top, since the command line opens datasets without PyTorch.

        everywhere = torch.from_numpy(memory).as_strided((places, size), (1, 1))
        torch.index_select(everywhere, 0, torch.from_numpy(starts), out=torch.from_numpy(out))
