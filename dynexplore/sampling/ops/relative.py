"""Values as seen from the anchor: joints less the state, and poses in the frame of the present pose."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import torch

from dynexplore._base import arguments
from dynexplore._base.wording import some
from dynexplore.sampling.ops.base import Form, Op, Which, constant, floats, listed, pick
from dynexplore.sampling.ops.quaternions import FORMS, inverted, multiplied, rotated
from dynexplore.sampling.ops.rotations import rotation_channels


@dataclass(frozen=True)
class Relative(Op):
    """Subtracts the field ``to`` at the anchor, or several fields joined.

    Attributes:
        keep: Channels that stay absolute, such as a gripper's.
        to_channels: The channel of ``to`` for each that is not kept. By default they are matched by name or,
            without names, by position.
    """

    to: str | Sequence[str]
    keep: Which = ()
    _: KW_ONLY
    to_channels: Which | None = None

    @property
    def anchor_fields(self) -> tuple[str, ...]:
        return listed(self.to)

    def bound(self, form: Form, anchor: Form | None) -> tuple["Relative", Form]:
        assert anchor
        keep = form.find(self.keep, "keep")
        if not (moved := [channel for channel in range(form.channels) if channel not in keep]):
            raise ValueError("keep names every channel, so nothing is relative. Leave the operation out.")
        matched = _matched(form, moved, anchor, self.to_channels)
        return Relative(self.to, keep, to_channels=matched), form.as_floats()

    def forward(self, values: torch.Tensor, anchor: Any) -> torch.Tensor:
        return (values := floats(values)) - self._origin(values, anchor).to(values.dtype)

    def backward(self, values: torch.Tensor, anchor: Any) -> torch.Tensor:
        return (values := floats(values)) + self._origin(values, anchor).to(values.dtype)

    def _origin(self, values: torch.Tensor, anchor: torch.Tensor) -> torch.Tensor:
        """The anchor's values in this key's channels, with zeros in those that are kept."""
        matched = pick(anchor, self.to_channels)
        if not (keep := listed(self.keep)):
            return matched
        moved = tuple(channel for channel in range(values.shape[-1]) if channel not in keep)
        origin = matched.new_zeros(*matched.shape[:-1], values.shape[-1])
        return origin.index_copy_(-1, constant(moved, values, torch.int64), matched)


@dataclass(frozen=True)
class RelativePose(Op):
    """Gives each pose in the frame of the pose that the field ``to`` has at the anchor: ``T_anchor⁻¹ T``.

    Attributes:
        position, rotation: The pose's channels. The others stay as they are.
        form: How the rotation is written, before and after. ``Rotation`` lists the forms.
        to_channels, to_form: The position and then the rotation in ``to``, where they are unlike the key's.
    """

    to: str | Sequence[str]
    _: KW_ONLY
    position: Which
    rotation: Which
    form: str
    to_channels: Which | None = None
    to_form: str | None = None

    @property
    def anchor_fields(self) -> tuple[str, ...]:
        return listed(self.to)

    @property
    def rotation_read(self) -> tuple[tuple[int, ...], str]:
        return listed(self.rotation), self.form

    def bound(self, form: Form, anchor: Form | None) -> tuple["RelativePose", Form]:
        assert anchor
        position, rotation = (
            form.find(self.position, "position"),
            rotation_channels(form, self.rotation, "rotation", self.form),
        )
        if len(position) != 3 or set(position) & set(rotation):
            raise ValueError(
                f"position must name x, y and z, apart from the rotation; it names {list(position)}."
            )
        arguments.one_of("to_form", to_form := self.to_form or self.form, FORMS)
        width = 3 + len(FORMS[to_form].names)
        if self.to_channels is not None:
            matched = anchor.find(self.to_channels, "to_channels")
        elif width == len(position + rotation):
            matched = _matched(form, [*position, *rotation], anchor, None)
        elif width == anchor.channels:
            matched = tuple(range(width))
        else:
            raise ValueError(f"say which channels of `to` are its pose, as in to_channels=range({width}).")
        rotation_channels(anchor, matched[3:], "to_channels, after the position,", to_form)
        bound = RelativePose(
            self.to,
            position=position,
            rotation=rotation,
            form=self.form,
            to_channels=matched,
            to_form=to_form,
        )
        return bound, form.as_floats()

    def forward(self, values: torch.Tensor, anchor: Any) -> torch.Tensor:
        values, (position, rotation), (origin, turn) = self._poses(values, anchor)
        back = inverted(turn)
        return self._written(values, rotated(back, position - origin), multiplied(back, rotation))

    def backward(self, values: torch.Tensor, anchor: Any) -> torch.Tensor:
        values, (position, rotation), (origin, turn) = self._poses(values, anchor)
        return self._written(values, rotated(turn, position) + origin, multiplied(turn, rotation))

    def _poses(self, values: torch.Tensor, anchor: torch.Tensor) -> tuple[torch.Tensor, Any, Any]:
        """The values as floats, and the position and quaternion of both."""
        values = floats(values)
        there = pick(anchor, self.to_channels).to(values.dtype)
        own = pick(values, self.position), FORMS[self.form].read(pick(values, self.rotation))
        return values, own, (there[..., :3], FORMS[self.to_form or self.form].read(there[..., 3:]))

    def _written(self, values: torch.Tensor, position: torch.Tensor, rotation: torch.Tensor) -> torch.Tensor:
        channels = constant((*listed(self.position), *listed(self.rotation)), values, torch.int64)
        return values.index_copy(-1, channels, torch.cat([position, FORMS[self.form].write(rotation)], -1))


def _matched(form: Form, channels: list[int], anchor: Form, given: Which | None) -> tuple[int, ...]:
    """The anchor's channel for each of these."""
    way_out = f"Say which {len(channels)} of its channels to use, as in to_channels=range({len(channels)})"
    if given is not None:
        if len(found := anchor.find(given, "to_channels")) != len(channels):
            raise ValueError(f"{len(channels)} channels are relative, but to_channels names {len(found)}.")
        return found
    if form.names and anchor.names and form.names != anchor.names:
        names = [form.names[channel] for channel in channels]
        if lacking := [name for name in names if anchor.names.count(name) != 1]:
            raise ValueError(
                f"the field `to` has no single channel named {some(lacking, 4)}; it has {some(anchor.names, 20)}. "
                f"{way_out}, or leave these absolute."
            )
        return tuple(map(anchor.names.index, names))
    stored = [channel for channel in form.as_stored(channels) if channel >= 0]
    if not (form.names and anchor.names) and stored != sorted(stored):
        raise ValueError(
            "these channels are not in their stored order, and `to` may be in either. Say which of its channels "
            f"to use, as in to_channels={stored}."
        )
    if anchor.channels == form.channels:
        return tuple(channels)
    if anchor.channels == len(channels):
        return tuple(range(len(channels)))
    raise ValueError(
        f"the key has {form.channels} channels and the field `to` has {anchor.channels}. {way_out}."
    )
