"""Small versions of pictures, which are cheap to keep and to compare."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore.analysis.examination.columns import Rows, bin_means
from dynexplore.data.meaning import colour_axis

THUMBNAIL_CELLS = 24  # On the shorter side, at least. A cell's mean hides a codec's noise, but not a motion.
GRID_CELLS = 8  # On each side of the even smaller picture by which trajectories are compared.

Thumbnails = NDArray[np.float32]


def thumbnails(block: NDArray[Any]) -> Thumbnails:
    """``[T, height, width, colour]``, each cell the mean of up to 16 of its pixels."""
    axis = colour_axis(block.shape[1:])
    block = block[..., None] if axis is None else np.moveaxis(block, axis + 1, 3)
    cell = max(1, min(block.shape[1:3]) // THUMBNAIL_CELLS)
    height, width = (size // cell * cell for size in block.shape[1:3])
    offsets = range(0, cell, -(-cell // 4))
    lines = sum(block[:, y:height:cell].astype(np.float32) for y in offsets)
    total = sum(np.asarray(lines)[:, :, x:width:cell] for x in offsets)
    return np.asarray(np.nan_to_num(total, posinf=0, neginf=0) / np.float32(len(offsets) ** 2))


def to_grey(frames: NDArray[Any]) -> NDArray[Any]:
    colours = min(3, frames.shape[-1])
    return np.asarray(frames[..., :colours] @ np.full(colours, 1 / colours, np.float32))


def to_grid(picture: NDArray[Any], first_axis: int = 0) -> Rows:
    """The means of ``GRID_CELLS`` by ``GRID_CELLS`` cells. ``first_axis`` is that of the height."""
    return bin_means(bin_means(picture, GRID_CELLS, first_axis), GRID_CELLS, first_axis + 1)


def sharpness(block: NDArray[Any]) -> float:
    """How much of the contrast lies between neighbouring pixels. Blur lowers it, and brightness does not change it."""
    axis = colour_axis(block.shape[1:])
    lines = block if axis is None else np.moveaxis(block, axis + 1, 0)[block.shape[axis + 1] // 3]
    lines = lines[:, :: max(1, lines.shape[1] // 48)].astype(np.float32)
    return float(np.diff(lines, axis=2).std() / lines.std())
