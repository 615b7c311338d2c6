"""Changing the form in which a rotation is written."""

import dataclasses
import os
from dataclasses import dataclass
from typing import Any

import torch

from dynexplore._base import arguments
from dynexplore.sampling.ops.base import Form, Op, Which, floats, listed, pick
from dynexplore.sampling.ops.quaternions import FORMS


@dataclass(frozen=True)
class Rotation(Op):
    """Converts the rotation in some ``channels``. The result stands where the lowest of them did.

    The forms are ``"quat_xyzw"``, ``"quat_wxyz"``, ``"rotvec"``, ``"euler_xyz"``, ``"matrix"`` and ``"6d"``.
    """

    channels: Which
    source: str
    target: str

    @property
    def rotation_read(self) -> tuple[tuple[int, ...], str]:
        return listed(self.channels), self.source

    def bound(self, form: Form, anchor: Form | None) -> tuple["Rotation", Form]:
        arguments.one_of("target", self.target, FORMS)
        channels = rotation_channels(form, self.channels, "channels", self.source)
        first, new = min(channels), FORMS[self.target].names
        others = [channel for channel in range(form.channels) if channel not in channels]
        result = form.picked([*others[:first], *[first] * len(new), *others[first:]]).as_floats()
        moved_from = (*form.as_stored(others[:first]), *[-1] * len(new), *form.as_stored(others[first:]))
        result = dataclasses.replace(result, moved_from=moved_from)
        if form.names and result.names:  # What the old names share, such as "left_", tells two hands apart.
            shared = os.path.commonprefix([form.names[channel] for channel in channels])  # noqa: RUF071
            prefix = shared[: max(map(shared.rfind, "._/ ")) + 1]
            names = (
                *result.names[:first],
                *(prefix + name for name in new),
                *result.names[first + len(new) :],
            )
            result = dataclasses.replace(result, names=names)
        return Rotation(channels, self.source, self.target), result

    def forward(self, values: torch.Tensor, anchor: Any) -> torch.Tensor:
        values, channels = floats(values), listed(self.channels)
        converted = FORMS[self.target].write(FORMS[self.source].read(pick(values, channels)))
        later = tuple(
            channel for channel in range(min(channels), values.shape[-1]) if channel not in channels
        )
        return torch.cat(
            [values[..., : min(channels)], converted, *([pick(values, later)] if later else [])], -1
        )

    def backward(self, values: torch.Tensor, anchor: Any) -> torch.Tensor:
        values, channels = floats(values), listed(self.channels)
        first, stop = min(channels), min(channels) + len(FORMS[self.target].names)
        converted = FORMS[self.source].write(FORMS[self.target].read(values[..., first:stop]))
        joined = torch.cat([converted, values[..., :first], values[..., stop:]], -1)
        # Where each channel of `joined` belongs. Sorting by that gives the stored order.
        places = [*channels, *(channel for channel in range(joined.shape[-1]) if channel not in channels)]
        return pick(joined, tuple(sorted(range(len(places)), key=places.__getitem__)))


def rotation_channels(form: Form, which: Which, argument: str, written_as: str) -> tuple[int, ...]:
    """The numbers of a rotation's channels. ValueError unless they are as many as ``written_as`` has."""
    arguments.one_of("A rotation's form", written_as, FORMS)
    channels, width = form.find(which, argument), len(FORMS[written_as].names)
    if len(channels) != width:
        fitting = [repr(name) for name, other in FORMS.items() if len(other.names) == len(channels)]
        way_out = f", or say {' or '.join(fitting)}" if fitting else ""
        raise ValueError(
            f"{written_as!r} has {width} channels, but {argument} names {len(channels)}. "
            f"Name just the rotation's{way_out}."
        )
    return channels
