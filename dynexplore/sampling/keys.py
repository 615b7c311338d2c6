"""A key of a sample: a Take, checked against one dataset."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from dynexplore._base.wording import count, some
from dynexplore.data.catalog import Field, bare_name, extra_rows
from dynexplore.data.meaning import colour_axis
from dynexplore.data.slots import Offsets
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.errors import DatasetError
from dynexplore.sampling.fetch.buffers import torch_dtype
from dynexplore.sampling.fetch.resized_field import ResizedField, delivered_form, picture_size
from dynexplore.sampling.normalize.recipe import Recipe, op_state
from dynexplore.sampling.ops import Apply, Channels
from dynexplore.sampling.ops.base import Form, Op, constant, floats, pick
from dynexplore.sampling.ops.quaternions import FORMS, blended
from dynexplore.sampling.takes import MAX_OFFSET, Take

GRID_SECONDS = 1e-4  # How far a time may be from a whole step. LeRobot allows the same.


@dataclass(frozen=True)
class Key:
    """What to read for one key, and how to put it together.

    Attributes:
        fields: What is read, one for each field of the take.
        parts: The shape that each field's row takes before the fields are joined along ``join_axis``.
        group: The name of its slots in a plan. That is its own, unless several keys share them.
        stored, form: One slot before the operations, and after them.
        recipe: The operations and the resize, without statistics.
        anchor_fields: What the operations need at the anchor, by the names that they use.
        inner_offsets, outer_shares: A time between two steps is a blend of them. ``offsets`` then has the step that
            is further from the anchor, and these have the nearer step and the further one's share of the blend.
        rotations: The stored channels and the form of each rotation that the operations read.
        origin: The offset, among its own slots, of the step that its operations refer to. By default that is the
            sample's anchor.
        is_picture: Whether the slots are pictures, whose colours count as their channels.
    """

    take: Take
    offsets: Offsets
    fields: tuple[ResizedField, ...]
    parts: tuple[tuple[int, ...], ...]
    join_axis: int
    group: str
    stored: Form
    form: Form
    is_picture: bool
    recipe: Recipe
    anchor_fields: Mapping[str, ResizedField]
    inner_offsets: tuple[int, ...] = ()
    outer_shares: tuple[float, ...] = ()
    rotations: tuple[tuple[tuple[int, ...], str], ...] = ()
    origin: int | None = None

    @property
    def has_slot_axis(self) -> bool:
        return self.recipe.has_slot_axis

    @property
    def is_state(self) -> bool:
        """Whether every field has a final row."""
        return all(extra_rows(field.name) for field in self.fields)

    @property
    def colour_axis(self) -> int | None:
        """Where a picture has its colours. After a resize or a join, its shape alone may no longer tell."""
        if self.form.shape != self.stored.shape or not (self.take.size or len(self.fields) > 1):
            return colour_axis(self.form.shape)
        return self.recipe.colour_axis if self.take.size else self.join_axis

    @property
    def holds_stored_rows(self) -> bool:
        """Whether every slot is a row as stored, or stretched. The key then has the statistics of its fields."""
        take = self.take
        return not (take.ops or take.per_slot or self.inner_offsets or take.fit != "stretch")

    def settings(self) -> str:
        """What a loader's state is checked against."""
        take = self.take
        names = [field.name for field in self.fields]
        text = f"{names} at {self.offsets}, pad={take.pad}, size={take.size}, normalize={take.normalize}"
        if self.holds_stored_rows:
            return text
        shares, ops = [round(share, 6) for share in self.outer_shares], list(map(op_state, self.recipe.ops))
        return f"{text}, fit={take.fit}, per_slot={take.per_slot}, shares={shares}, ops={ops}"

    def join(self, values: Sequence[torch.Tensor]) -> torch.Tensor:
        """``[B, W, ...]`` of each field as one tensor."""
        if isinstance(self.take.field, str):
            return values[0]
        dtype = torch_dtype(self.stored.dtype)
        parts = [
            tensor.reshape(*tensor.shape[:2], *shape).to(dtype)
            for tensor, shape in zip(values, self.parts, strict=True)
        ]
        return torch.cat(parts, dim=2 + self.join_axis)

    def between(self, inner: torch.Tensor, outer: torch.Tensor) -> torch.Tensor:
        """The values at the times between two steps. A rotation turns the short way, however its numbers jump."""
        shares = constant(self.outer_shares, outer).reshape(-1, *[1] * (outer.ndim - 2))
        values = torch.lerp(inner, outer, shares)
        for channels, name in self.rotations:
            form = FORMS[name]
            near, far = (form.read(floats(pick(end, channels))) for end in (inner, outer))
            values[..., channels] = form.write(blended(near, far, shares)).to(values.dtype)
        return values


def resolve(data: TrajectorySet, take: Take, group: str) -> Key:
    """The key that a take gives on ``data``. Whatever would make it fail in mid-epoch is an error now."""
    names = _readable(data, take.field)
    for name in names:
        if take.size and len(row := data.fields[name].shape) != 2 and colour_axis(row) is None:
            raise ValueError(
                f"size is for pictures, which are [H, W] or that with 1, 3 or 4 colours first or last. "
                f"A row of {name} is {row}."
            )
    forms = [delivered_form(data.fields[name], take.size) for name in names]
    are_pictures = [bool(take.size) or data.fields[name].is_image for name in names]
    if isinstance(take.field, str):
        parts, axis, stored = [forms[0].shape], 0, Form.of(forms[0])
    elif any(are_pictures):
        parts, axis = _joined_pictures(names, forms, [data.fields[name] for name in names], are_pictures)
        shape = list(parts[0])
        shape[axis] = sum(part[axis] for part in parts)
        stored = Form(tuple(shape), np.result_type(*(part.dtype for part in forms)))
    else:
        parts, axis, stored = [(form.channels,) for form in forms], 0, _flat(data, names)
    _check_pad(take.pad, stored.dtype)
    given, inner, shares = _steps_of(take, data, is_picture=any(are_pictures))
    if inner and stored.dtype.kind != "f":
        raise ValueError(
            f"between='linear' needs floats, and a slot is {stored.dtype}. Pass between='nearest'."
        )
    offsets = (given,) if isinstance(given, int) else tuple(given)
    is_stretch = offsets == tuple(range(offsets[0], offsets[0] + len(offsets)))
    recipe, stages, anchor_fields = _bound(data, take, stored, len(offsets))
    form, times = stages[-1], offsets if take.seconds is None else take.seconds
    recipe = dataclasses.replace(
        recipe,
        has_slot_axis=not isinstance(given, int),
        per_slot=tuple(np.ravel(times).tolist()) if take.per_slot else (),
    )
    if take.size:
        colours = colour_axis(data.fields[names[0]].shape) if isinstance(take.field, str) else axis
        recipe = dataclasses.replace(
            recipe,
            size=take.size,
            fit=take.fit,
            colour_axis=colours,
            colours=None if colours is None else stored.shape[colours],
        )
    return Key(
        take=take,
        offsets=range(offsets[0], offsets[-1] + 1) if is_stretch else offsets,
        fields=tuple(ResizedField(name, take.size, take.fit) for name in names),
        parts=tuple(parts),
        join_axis=axis,
        group=group,
        stored=stored,
        form=form,
        is_picture=all(are_pictures) and len(form.shape) >= 2,
        recipe=recipe,
        anchor_fields=anchor_fields,
        inner_offsets=inner,
        outer_shares=shares,
        rotations=_stored_rotations(recipe.ops, stages) if inner else (),
    )


def fields_of(keys: Mapping[str, Key]) -> list[str]:
    """The full names of the fields that the keys read."""
    return [field.name for key in keys.values() for field in (*key.fields, *key.anchor_fields.values())]


def as_stored(data: TrajectorySet, name: str, offsets: range, group: str, pad: str | float = "edge") -> Key:
    """A key that is one field as it is stored. Damage is reported only by the batch that meets it."""
    form = Form.of(data.fields[name])
    return Key(
        take=Take(name, pad=pad),
        offsets=offsets,
        fields=(ResizedField(name),),
        parts=(form.shape,),
        join_axis=0,
        group=group,
        stored=form,
        form=form,
        is_picture=form.is_image,
        recipe=Recipe(),
        anchor_fields={},
    )


def _bound(
    data: TrajectorySet, take: Take, stored: Form, slots: int
) -> tuple[Recipe, list[Form], dict[str, ResizedField]]:
    """The take's operations with their channels by number, the form at each stage, and the fields they need."""
    form, stages, bound, fields = stored, [stored], [], dict[str, ResizedField]()
    for op in take.ops:
        try:
            names = _readable(data, op.anchor_fields)
            fields |= zip(op.anchor_fields, map(ResizedField, names), strict=True)
            own, form = (
                op.bound_at(form, slots)
                if isinstance(op, Apply)
                else op.bound(form, _flat(data, names) if names else None)
            )
        except ValueError as error:
            raise ValueError(f"{type(op).__name__}: {error}") from None
        bound.append(own)
        stages.append(form)
    shapes = {name: data.fields[field.name].shape for name, field in fields.items()}
    recipe = Recipe(
        tuple(bound), shapes, (stored.shape, form.shape) if bound else (), is_wide=stored.dtype == np.float64
    )
    return recipe, stages, fields


def _stored_rotations(ops: Sequence[Op], stages: Sequence[Form]) -> tuple[tuple[tuple[int, ...], str], ...]:
    """``Key.rotations``, from the operations and the form of a slot before each."""
    found: dict[tuple[int, ...], str] = {}
    are_as_stored = True
    for op, before in zip(ops, stages, strict=False):
        if not op.rotation_read:
            are_as_stored &= isinstance(op, Channels)
        elif min(channels := before.as_stored(op.rotation_read[0])) >= 0 and channels not in found:
            if not are_as_stored:
                raise ValueError(
                    f"between='linear' must know a rotation as it is stored, but other operations come before "
                    f"{type(op).__name__}. Put that first, or pass between='nearest'."
                )
            found[channels] = op.rotation_read[1]
    return tuple(found.items())


def _flat(data: TrajectorySet, names: Sequence[str]) -> Form:
    """The fields' channels, one after another. They have names if all of them do."""
    fields = [data.fields[name] for name in names]
    labels = (
        tuple(label for field in fields for label in field.names or ())
        if all(field.names for field in fields)
        else None
    )
    sources = tuple(
        bare_name(name) for name, field in zip(names, fields, strict=True) for _ in range(field.channels)
    )
    dtype = np.result_type(*(field.dtype for field in fields))
    return Form((len(sources),), dtype, labels, sources=sources if len(names) > 1 else None)


def _readable(data: TrajectorySet, fields: str | Sequence[str]) -> list[str]:
    names = [data.full_name(name) for name in ([fields] if isinstance(fields, str) else fields)]
    for name in names:
        _check_readable(data, name)
    return names


def _joined_pictures(
    names: Sequence[str], forms: Sequence[Field], stored: Sequence[Field], are_pictures: Sequence[bool]
) -> tuple[list[tuple[int, ...]], int]:
    """The ``parts`` and the ``join_axis`` of a key whose pictures are stacked along their colours."""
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


def _steps_of(
    take: Take, data: TrajectorySet, *, is_picture: bool
) -> tuple[int | Sequence[int], tuple[int, ...], tuple[float, ...]]:
    """The take's offsets. For times that are interpolated, also the ``inner_offsets`` and ``outer_shares``."""
    if take.seconds is None:
        return take.offsets, (), ()
    if (dt := data.dt) is None:
        raise ValueError(
            f"{data.name} does not store its rate, so seconds mean nothing. Pass dt= to open_dataset, "
            "or give offsets in steps."
        )
    times = np.array(take.seconds, ndmin=1)
    if (far := np.abs(times).max()) / dt > MAX_OFFSET:
        raise ValueError(f"An offset may be {MAX_OFFSET:,} steps from the anchor; {far:g} s is more.")
    steps = times / dt
    nearest = np.round(steps)
    is_between = np.abs(times - nearest * dt) > min(GRID_SECONDS, dt / 10)
    if is_between.any() and not take.between:
        time, step = times[is_between][0], int(nearest[is_between][0])
        raise ValueError(
            f"{time:g} s lies between two steps, which are {dt:.6g} s apart. The nearest time on the "
            f"grid is {step * dt:.6g} s, which is offset {step}. Or pass between='nearest' or 'linear'."
        )
    outer, inner, shares = nearest, list[int](), list[float]()
    if is_between.any() and take.between == "linear" and not is_picture:
        near = np.where(is_between, np.trunc(steps), nearest)
        outer, inner = near + np.sign(steps) * is_between, near.astype(int).tolist()
        shares = (np.abs(steps - near) * is_between).tolist()
    offsets = outer.astype(int).tolist()
    return offsets if isinstance(take.seconds, Sequence) else offsets[0], tuple(inner), tuple(shares)
