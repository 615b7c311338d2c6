"""A field as it is delivered, which for pictures may be at another size."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dynexplore.data.catalog import Field
from dynexplore.data.meaning import colour_axis

FITS = ("stretch", "pad", "crop")


class ResizedField(NamedTuple):
    """The full ``name`` of a field, with the ``size`` and ``fit`` of its pictures. Without a size it is as stored."""

    name: str
    size: tuple[int, int] | None = None
    fit: str = "stretch"


def picture_size(shape: tuple[int, ...], colours: int | None) -> tuple[int, ...]:
    """The height and width of a picture that has its colours on the given axis."""
    return shape[1:] if colours == 0 else shape[:2]


def delivered_form(field: Field, size: tuple[int, int] | None) -> Field:
    """A row of ``field`` after resizing. The colours stay where they are stored."""
    if size is None:
        return field
    shape = (field.shape[0], *size) if colour_axis(field.shape) == 0 else (*size, *field.shape[2:])
    return dataclasses.replace(field, shape=shape, names=None)


def is_photo(form: Field) -> bool:
    """Whether a row is three colours of bytes, which JPEG can hold."""
    axis = colour_axis(form.shape)
    return form.dtype == np.uint8 and axis is not None and form.shape[axis] == 3


def resize(pictures: NDArray[Any], size: tuple[int, int], fit: str, colours: int | None) -> NDArray[Any]:
    """``[N, ...]`` pictures at another size, with their colours on the given axis of each.

    Args:
        fit: ``"stretch"``, or keep their proportions and ``"pad"`` them with zeros or ``"crop"`` them, centred.
    """
    (height, width), first = picture_size(pictures.shape[1:], colours), 2 if colours == 0 else 1
    ratios = size[0] / height, size[1] / width
    if fit == "stretch" or ratios[0] == ratios[1]:
        return _stretched(pictures, size, colours)
    # The other side is rounded down in whole numbers, so that no rounding of a float decides.
    is_by_height = (ratios[0] < ratios[1]) == (fit == "pad")
    scaled = (
        (size[0], max(1, width * size[0] // height))
        if is_by_height
        else (max(1, height * size[1] // width), size[1])
    )
    pictures = _stretched(pictures, scaled, colours)
    extras = [abs(new - old) for new, old in zip(size, scaled, strict=True)]
    if fit == "crop":
        window = [slice(extra // 2, extra // 2 + side) for extra, side in zip(extras, size, strict=True)]
        return pictures[(*[slice(None)] * first, *window)]
    margins = [(0, 0)] * pictures.ndim
    margins[first : first + 2] = [(extra // 2, extra - extra // 2) for extra in extras]
    return np.pad(pictures, margins)


def _stretched(pictures: NDArray[Any], size: tuple[int, int], axis: int | None) -> NDArray[Any]:
    """Bilinear, with antialiasing, and in their own dtype."""
    import torch  # Not at the top, since decoders and exports that resize nothing start sooner without it.

    dtype = pictures.dtype
    is_exact = dtype in (np.uint8, np.float32, np.float64)
    planes = torch.from_numpy(pictures if is_exact else pictures.astype(np.float64))
    if len(planes) == 1:
        # NumPy gives a new axis a stride for which PyTorch picks a kernel that takes twice as long.
        planes = planes[0].unsqueeze(0)
    planes = planes[:, None] if axis is None else planes.movedim(axis + 1, 1)
    planes = torch.nn.functional.interpolate(planes, size, mode="bilinear", antialias=True)
    resized = (planes[:, 0] if axis is None else planes.movedim(1, axis + 1)).numpy()
    return resized if is_exact else (resized if dtype.kind == "f" else resized.round()).astype(dtype)


def fit_bytes(rows: NDArray[Any]) -> bool:
    """Whether floats come back from bytes bit for bit."""
    with np.errstate(invalid="ignore"):
        return np.array_equal(rows.astype(np.uint8), rows) and not np.signbit(rows).any()
