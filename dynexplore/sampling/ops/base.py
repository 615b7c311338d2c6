"""What an operation is, and how its arguments name channels."""

import dataclasses
import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

import numpy as np
import torch

from dynexplore._base.wording import some
from dynexplore.data.catalog import Field

Which = str | int | Sequence[str | int]  # Channels, by names or numbers.


@dataclass(frozen=True)
class Form(Field):
    """The shape, dtype and channels of one slot of a key.

    Attributes:
        sources: The field that each channel came from, where several were joined.
        moved_from: Each channel's number as stored, or -1 for a new one. None while no channel has moved.
    """

    sources: tuple[str, ...] | None = None
    moved_from: tuple[int, ...] | None = None

    @classmethod
    def of(cls, field: Field) -> "Form":
        return cls(field.shape, field.dtype, field.names, field.unit)

    def label(self, channel: int) -> str:
        if not self.sources:
            return super().label(channel)
        own = (
            self.names[channel] if self.names else f"[{self.sources[:channel].count(self.sources[channel])}]"
        )
        return own if own == self.sources[channel] else f"{self.sources[channel]} {own}"

    def find(self, which: Which, argument: str) -> tuple[int, ...]:
        """The numbers of some channels. A text is a channel's name, a joined field's, or else a part of either."""
        if len(self.shape) != 1:
            raise ValueError(
                f"it needs a flat row of channels, but a slot is {self.shape}. Name the field in a list, as in "
                "dx.Take([field]), to flatten it."
            )
        found = [number for one in listed(which) for number in self._matches(one, argument)]
        if len(set(found)) < len(found):
            raise ValueError(f"{argument} names a channel twice: {which!r}.")
        return tuple(found)

    def picked(self, channels: Sequence[int]) -> "Form":
        """The form of only these channels, in this order."""
        names, sources = (
            own and tuple(own[channel] for channel in channels) for own in (self.names, self.sources)
        )
        return dataclasses.replace(
            self, shape=(len(channels),), names=names, sources=sources, moved_from=self.as_stored(channels)
        )

    def as_stored(self, channels: Sequence[int]) -> tuple[int, ...]:
        """The numbers that these channels had before any operation moved them."""
        return tuple(self.moved_from[channel] if self.moved_from else channel for channel in channels)

    def as_floats(self) -> "Form":
        return dataclasses.replace(self, dtype=np.result_type(self.dtype, np.float32))

    def _matches(self, one: str | int, argument: str) -> list[int]:
        if not isinstance(one, str):
            if not -self.channels <= one < self.channels:
                raise ValueError(f"{argument} has the channel {one}, but there are only {self.channels}.")
            return [one % self.channels]
        known = [texts for texts in (self.names, self.sources) if texts]
        for is_match in (one.__eq__, lambda text: one.lower() in text.lower()):
            for texts in known:
                if one and (found := [number for number, text in enumerate(texts) if is_match(text)]):
                    return found
        said = f"They are {some(dict.fromkeys(known[0]), 20)}" if known else "They have no names"
        raise ValueError(
            f"{argument} has {one!r}, which is no channel. {said}. Numbers from 0 to {self.channels - 1} also do."
        )


@dataclass(frozen=True)
class Op:
    """An operation. Its fields are plain values, so that a normalizer's state can hold it."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            object.__setattr__(self, field.name, _plain(getattr(self, field.name)))

    @property
    def anchor_fields(self) -> tuple[str, ...]:
        """The fields that it needs at the anchor. Their rows reach it flattened and joined."""
        return ()

    @property
    def rotation_read(self) -> tuple[tuple[int, ...], str] | None:
        """Once bound, the channels that it reads as a rotation, and their form."""
        return None

    def bound(self, form: Form, anchor: Form | None) -> tuple[Self, Form]:
        """The same operation with channels by number, and the form of its result. ValueError if it does not fit."""
        raise NotImplementedError

    def forward(self, values: torch.Tensor, anchor: Any) -> torch.Tensor:
        """``values`` is ``[..., slot]``, and ``anchor`` broadcasts against it."""
        raise NotImplementedError

    def backward(self, values: torch.Tensor, anchor: Any) -> torch.Tensor:
        raise NotImplementedError


def listed(which: Any) -> tuple[Any, ...]:
    """One name or number, or several, as a tuple."""
    several = (which,) if isinstance(which, str | numbers.Integral) else which
    if not isinstance(several, tuple) or not all(
        isinstance(one, str | int) and not isinstance(one, bool) for one in several
    ):
        raise ValueError(f"expected names or numbers, as in ['gripper'] or range(3); got {which!r}.")
    return several


def floats(values: torch.Tensor) -> torch.Tensor:
    """The values as float32, or as float64 if their dtype does not fit into that."""
    is_wide = values.element_size() > 2 and values.dtype != torch.float32
    return values.to(torch.float64 if is_wide else torch.float32)


def constant(values: Any, like: torch.Tensor, dtype: torch.dtype | None = None) -> torch.Tensor:
    """Plain numbers as a tensor on the device of ``like``. Each goes to a GPU only once."""
    return _constant(values, dtype or like.dtype, like.device)


def pick(values: torch.Tensor, channels: Any) -> torch.Tensor:
    """Some channels of the last axis. Neighbouring ones come as a view."""
    if channels == tuple(range(channels[0], channels[-1] + 1)):
        return values[..., channels[0] : channels[-1] + 1]
    return values.index_select(-1, constant(channels, values, torch.int64))


@lru_cache(256)
def _constant(values: Any, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    with torch.inference_mode(False):  # It may later take part in a backward pass.
        return torch.tensor(values, dtype=dtype, device=device)


def _plain(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    return tuple(map(_plain, value)) if isinstance(value, list | tuple | range) else value
