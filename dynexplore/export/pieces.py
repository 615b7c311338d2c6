"""The rows of a stretch as they are written out, with its cameras at the size asked for."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore.data.catalog import extra_rows
from dynexplore.data.meaning import colour_axis
from dynexplore.data.reader import Piece
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.errors import DatasetError
from dynexplore.sampling.fetch.resized_field import fit_bytes, resize
from dynexplore.sampling.stretches import Stretch


def blocks_of(
    data: TrajectorySet,
    stretch: Stretch,
    name: str,
    size: tuple[int, int] | None,
    *,
    with_final_row: bool = False,
) -> Iterator[NDArray[Any]]:
    """A field's rows in blocks of bounded size. Only pictures take the ``size``."""
    piece, field = stretch.piece(data, name), data.fields[name]
    if with_final_row:
        piece = piece._replace(stop=piece.stop + extra_rows(name))
    blocks = data.read_pieces(split_piece(piece, field.block_rows))
    return (resized(size, block) for block in blocks) if field.is_image else blocks


def split_piece(piece: Piece, rows: int) -> list[Piece]:
    """The piece in parts of at most so many rows."""
    starts = range(piece.start, piece.stop, rows)
    return [piece._replace(start=start, stop=min(start + rows, piece.stop)) for start in starts]


def as_photos(size: tuple[int, int] | None, name: str, block: NDArray[Any]) -> NDArray[np.uint8]:
    """``[N, H, W, 3]`` bytes, from a block of the field ``name``."""
    if block.dtype != np.uint8 and not fit_bytes(block):
        raise DatasetError(
            f"{name} has pixels that are no whole numbers from 0 to 255, unlike its first frame, so LeRobot "
            "cannot hold it as a camera. Leave it out with fields=."
        )
    block = resized(size, block.astype(np.uint8, copy=False))
    return np.moveaxis(block, (colour_axis(block.shape[1:]) or 0) + 1, 3)


def resized(size: tuple[int, int] | None, block: NDArray[Any]) -> NDArray[Any]:
    return resize(block, size, "stretch", colour_axis(block.shape[1:])) if size else block
