"""A key of a sample: a Take, checked against one dataset."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from dynexplore._base.wording import count, some
from dynexplore.data.catalog import Field, colour_axis, extra_rows, is_camera
from dynexplore.data.slots import Offsets
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.errors import DatasetError
from dynexplore.sampling.buffers import torch_dtype
from dynexplore.sampling.feeds import Feed, delivered_form, picture_size
from dynexplore.sampling.takes import MAX_OFFSET, Take

GRID_SECONDS = 1e-4  # How far a time may be from a whole step. LeRobot allows the same.


@dataclass(frozen=True)
class Key:
    """What to read for one key, and how to put it together.

    Attributes:
        feeds: What is read, one for each field of the take.
        parts: The shape that each feed's row takes before the feeds are joined along ``join_axis``.
        form: One slot, before normalising.
        is_picture: Whether the slots are pictures, whose colours count as their channels.
    """

    take: Take
    offsets: Offsets
    has_slot_axis: bool
    feeds: tuple[Feed, ...]
    parts: tuple[tuple[int, ...], ...]
    join_axis: int
    form: Field
    is_picture: bool

    @property
    def is_state(self) -> bool:
        """Whether every field has a final row."""
        return all(extra_rows(feed.field) for feed in self.feeds)

    def join(self, values: Sequence[torch.Tensor]) -> torch.Tensor:
        """``[B, W, ...]`` of each feed as one tensor."""
        if isinstance(self.take.field, str):
            return values[0]
        dtype = torch_dtype(self.form.dtype)
        parts = [
            tensor.reshape(*tensor.shape[:2], *shape).to(dtype)
            for tensor, shape in zip(values, self.parts, strict=True)
        ]
        return torch.cat(parts, dim=2 + self.join_axis)


def resolve(data: TrajectorySet, take: Take) -> Key:
    """The take on ``data``. Whatever would make it fail in mid-epoch is an error now."""
    names = [data.full_name(name) for name in ([take.field] if isinstance(take.field, str) else take.field)]
    for name in names:
        _check_readable(data, name)
        if take.size and len(row := data.fields[name].shape) != 2 and colour_axis(row) is None:
            raise ValueError(
                f"size is for pictures, which are [H, W] or that with 1, 3 or 4 colours first or last. "
                f"A row of {name} is {row}."
            )
    forms = [delivered_form(data.fields[name], take.size) for name in names]
    are_pictures = [bool(take.size) or is_picture(name, data.fields[name]) for name in names]
    if isinstance(take.field, str):
        parts, axis, form = [forms[0].shape], 0, forms[0]
    else:
        parts, axis = _joined_parts(names, forms, [data.fields[name] for name in names], are_pictures)
        shape = list(parts[0])
        shape[axis] = sum(part[axis] for part in parts)
        form = Field(tuple(shape), np.result_type(*(part.dtype for part in forms)))
    _check_pad(take.pad, form.dtype)
    given = take.offsets if take.seconds is None else _steps_of(take.seconds, data)
    offsets = (given,) if isinstance(given, int) else tuple(given)
    is_stretch = offsets == tuple(range(offsets[0], offsets[0] + len(offsets)))
    return Key(
        take=take,
        offsets=range(offsets[0], offsets[-1] + 1) if is_stretch else offsets,
        has_slot_axis=not isinstance(given, int),
        feeds=tuple(Feed(name, take.size) for name in names),
        parts=tuple(parts),
        join_axis=axis,
        form=form,
        is_picture=all(are_pictures),
    )


def is_picture(name: str, field: Field) -> bool:
    """A plain matrix may be tokens or tracks, so it counts only under a camera's name."""
    return is_camera(name, field) or (field.is_image and len(field.shape) == 3)


def _joined_parts(
    names: Sequence[str], forms: Sequence[Field], stored: Sequence[Field], are_pictures: Sequence[bool]
) -> tuple[list[tuple[int, ...]], int]:
    if not any(are_pictures):
        return [(form.channels,) for form in forms], 0
    axes = {colour_axis(field.shape) for field in stored} - {None} or {2}
    sizes = {
        picture_size(form.shape, colour_axis(field.shape)) for form, field in zip(forms, stored, strict=True)
    }
    if not all(are_pictures) or len(axes) > 1 or len(sizes) > 1:
        found = ", ".join(f"{name} {form.shape}" for name, form in zip(names, forms, strict=True))
        raise ValueError(
            f"pictures can be joined only with pictures of their size and order of axes; got {found}. "
            "Pass size=, or give each its own key."
        )
    axis, size = axes.pop(), sizes.pop()
    colours = [form.channels // math.prod(size) for form in forms]
    return [(number, *size) if axis == 0 else (*size, number) for number in colours], axis or 0


def _check_readable(data: TrajectorySet, name: str) -> None:
    for problem in data.losses:
        if problem.concerns(name) and (lacking := [id for id in problem.ids if id in data]):
            raise DatasetError(
                f"{name} cannot be read in {count(len(lacking), 'trajectory')} ({some(lacking, 3)}). Leave them "
                f"out with data.select(...), or do without this field. The cause: {problem.reason}"
            )


def _check_pad(pad: str | float, dtype: np.dtype[Any]) -> None:
    if isinstance(pad, str) or dtype.kind == "f":
        return
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if not (low <= pad <= high and pad == int(pad)):
        raise ValueError(f"pad is {pad}, but {dtype} holds only whole numbers from {low} to {high}.")


def _steps_of(seconds: float | Sequence[float], data: TrajectorySet) -> int | list[int]:
    if (dt := data.dt) is None:
        raise ValueError(
            f"{data.name} does not store its rate, so seconds mean nothing. Give offsets in steps."
        )

    def step_of(time: float) -> int:
        if abs(time / dt) > MAX_OFFSET:
            raise ValueError(f"An offset may be {MAX_OFFSET:,} steps from the anchor; {time:g} s is more.")
        step = round(time / dt)
        if abs(time - step * dt) > min(GRID_SECONDS, dt / 10):
            raise ValueError(
                f"{time:g} s lies between two steps, which are {dt:.6g} s apart. The nearest time on the "
                f"grid is {step * dt:.6g} s, which is offset {step}."
            )
        return step

    return [step_of(time) for time in seconds] if isinstance(seconds, Sequence) else step_of(seconds)
