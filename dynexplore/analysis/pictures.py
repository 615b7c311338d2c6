"""Camera frames of any dtype, ready to be shown."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore._base.wording import rounded, some
from dynexplore.data.catalog import extra_rows
from dynexplore.data.meaning import colour_axis
from dynexplore.data.trajectories import TrajectorySet


@dataclass(frozen=True)
class Shown:
    """A picture that is ready to be drawn.

    Attributes:
        pixels: uint8 ``[H, W, 3]``. A depth or a label is floats ``[H, W]`` from 0 to 1, with NaN for no value.
        remark: What was done to the stored values.
    """

    pixels: NDArray[Any]
    remark: str


def read_shown(data: TrajectorySet, id: str, field: str, steps: Sequence[int]) -> list[Shown]:
    """A camera's frames at the rising ``steps``, the right way up. Call ``data.reader.release()`` when done."""
    last = data.length_of(id) + extra_rows(field) - 1
    if not all(0 <= step <= last for step in steps):
        raise IndexError(f"{field} of {id!r} has steps 0 to {last:,}; got {some(steps)}.")
    is_upside_down = data.reader.catalog.metadata.get("macros_image_convention") == "opengl"
    frames = data.reader.pictures(int(data.rows[data.index(id)]), field, np.unique(steps))
    found = {step: as_shown(frame.copy(), flip=is_upside_down) for step, frame, _ in frames if step in steps}
    return [found[step] for step in steps]


def moment(data: TrajectorySet, id: str, progress: float) -> int:
    """The step at ``progress``, from 0 to 1, through a trajectory."""
    return round(progress * (data.length_of(id) - 1))


def as_shown(frame: NDArray[Any], *, flip: bool = False) -> Shown:
    """One frame of any dtype and layout. ``flip`` is for a frame that is stored upside down."""
    if colour_axis(frame.shape) == 0:
        frame = np.moveaxis(frame, 0, 2)
    remarks = []
    if flip:
        frame, remarks = frame[::-1], ["stored upside down"]
    colour = frame.ndim == 3 and frame.shape[2] > 1
    frame = frame[..., :3] if colour else frame.reshape(frame.shape[:2])
    if frame.dtype == np.uint8 and (colour or frame.max() > 32):  # Small numbers are labels, not brightness.
        return Shown(frame if colour else np.dstack([frame] * 3), ", ".join(remarks))
    values = frame.astype(np.float64)
    finite = np.isfinite(values)
    low, high = (values[finite].min(), values[finite].max()) if finite.any() else (0, 1)
    if colour and low >= 0 and high <= 255:
        low, high = 0, 1 if high <= 1 else 255
    remarks.append(f"{rounded(low, 4)} to {rounded(high, 4)}")
    if not finite.all():
        remarks.append(f"{np.count_nonzero(~finite):,} not finite")
    scaled = np.where(finite, (values - low) / ((high - low) or 1), np.nan)
    return Shown(
        (255 * np.nan_to_num(scaled)).round().astype(np.uint8) if colour else scaled, ", ".join(remarks)
    )
