"""A feed: the rows of one field as they are delivered, which for pictures may be at another size."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from dynexplore.data.catalog import Field, colour_axis


class Feed(NamedTuple):
    field: str
    size: tuple[int, int] | None = None


def picture_size(shape: tuple[int, ...], colours: int | None) -> tuple[int, ...]:
    """The height and width of a picture that has its colours on the given axis."""
    return shape[1:] if colours == 0 else shape[:2]


def delivered_form(field: Field, size: tuple[int, int] | None) -> Field:
    """A row of ``field`` after resizing. The colours stay where they are stored."""
    if size is None:
        return field
    shape = (field.shape[0], *size) if colour_axis(field.shape) == 0 else (*size, *field.shape[2:])
    return dataclasses.replace(field, shape=shape, names=None)


def resize(pictures: NDArray[Any], size: tuple[int, int]) -> NDArray[Any]:
    """``[N, ...]`` pictures at another size and in their own dtype: bilinear, with antialiasing."""
    dtype, axis = pictures.dtype, colour_axis(pictures.shape[1:])
    is_exact = dtype in (np.uint8, np.float32, np.float64)
    planes = torch.from_numpy(pictures if is_exact else pictures.astype(np.float64))
    planes = planes[:, None] if axis is None else planes.movedim(axis + 1, 1)
    planes = torch.nn.functional.interpolate(planes, size, mode="bilinear", antialias=True)
    resized = (planes[:, 0] if axis is None else planes.movedim(1, axis + 1)).numpy()
    return resized if is_exact else (resized if dtype.kind == "f" else resized.round()).astype(dtype)
