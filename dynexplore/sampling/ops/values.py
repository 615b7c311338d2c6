"""Operations on each value alone, and the user's own."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch

from dynexplore.sampling.fetch.buffers import torch_dtype
from dynexplore.sampling.ops.base import Form, Op, constant, floats

Function = Callable[[torch.Tensor], torch.Tensor]


@dataclass(frozen=True)
class Affine(Op):
    """``values * scale + shift``, for units or a gripper's polarity. Each is a number, or one for each channel."""

    scale: Any = 1.0
    shift: Any = 0.0

    def bound(self, form: Form, anchor: Form | None) -> tuple[Self, Form]:
        _per_channel("shift", self.shift, form)
        if not _per_channel("scale", self.scale, form).all():
            raise ValueError("scale has a 0, which could not be undone. To drop a channel, use Channels.")
        return self, form.as_floats()

    def forward(self, values: torch.Tensor, anchor: Any) -> torch.Tensor:
        values = floats(values)
        return values * constant(self.scale, values) + constant(self.shift, values)

    def backward(self, values: torch.Tensor, anchor: Any) -> torch.Tensor:
        values = floats(values)
        return (values - constant(self.shift, values)) / constant(self.scale, values)


@dataclass(frozen=True)
class Clip(Op):
    """Limits the values. Each limit is a number, one for each channel, or None. Backwards it changes nothing."""

    low: Any = None
    high: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        # A normalizer's state is JSON, which has no infinity. So an infinite limit is kept as None.
        for name, infinity in (("low", -np.inf), ("high", np.inf)):
            limits = np.array(getattr(self, name), object)
            limits[limits == infinity] = None
            object.__setattr__(self, name, tuple(limits.tolist()) if limits.ndim else limits.item())

    def bound(self, form: Form, anchor: Form | None) -> tuple[Self, Form]:
        low, high = (
            _per_channel(name, own, form, is_limit=True)
            for name, own in zip(("low", "high"), self._limits(), strict=True)
        )
        if (low > high).any():
            raise ValueError("low is above high. Swap them.")
        return self, form.as_floats()

    def forward(self, values: torch.Tensor, anchor: Any) -> torch.Tensor:
        values = floats(values)
        return values.clamp(*(constant(limit, values) for limit in self._limits()))

    def backward(self, values: torch.Tensor, anchor: Any) -> torch.Tensor:
        return values

    def _limits(self) -> list[Any]:
        """``low`` and ``high`` as tuples of numbers, with infinities in place of None."""
        return [
            tuple(infinity if one is None else one for one in (own if isinstance(own, tuple) else (own,)))
            for own, infinity in ((self.low, -np.inf), (self.high, np.inf))
        ]


@dataclass(frozen=True)
class Apply(Op):
    """Your own ``function`` of a tensor ``[B, W, ...]``, with the ``inverse`` that ``Normalizer.invert`` needs.

    It must treat each sample alone and draw no random numbers, since it gets any number of them on any thread.
    It is tried once on ones, to learn the shape of its result.
    """

    function: Function
    inverse: Function | None = None

    def bound_at(self, form: Form, slots: int) -> tuple[Self, Form]:
        """Like ``bound``. The trial call needs the number of slots too."""
        if not callable(self.function) or not (self.inverse is None or callable(self.inverse)):
            raise ValueError("function must be a function, and inverse one or None.")
        result = self.function(torch.ones(2, slots, *form.shape, dtype=torch_dtype(form.dtype), device="cpu"))
        if not isinstance(result, torch.Tensor) or result.shape[:2] != (2, slots):
            found = list(result.shape) if isinstance(result, torch.Tensor) else type(result).__name__
            raise ValueError(f"for a tensor of [2, {slots}, ...] it must return one, and returned {found}.")
        shape, dtype = tuple(result.shape[2:]), result.numpy(force=True).dtype
        return self, dataclasses.replace(form, dtype=dtype) if shape == form.shape else Form(shape, dtype)

    def forward(self, values: torch.Tensor, anchor: Any) -> torch.Tensor:
        return self.function(values)

    def backward(self, values: torch.Tensor, anchor: Any) -> torch.Tensor:
        if self.inverse is None:
            raise ValueError(
                "This key cannot be inverted, since its Apply has no inverse. Pass Apply(f, inverse=g)."
            )
        return self.inverse(values)


def _per_channel(name: str, given: Any, form: Form, *, is_limit: bool = False) -> Any:
    values = np.array(given)
    if values.dtype.kind not in "iuf" or not (np.isfinite(values) | (is_limit & np.isinf(values))).all():
        raise ValueError(f"{name} must be finite numbers; got {given!r}.")
    if values.shape not in ((), (1,), form.shape[-1:]):
        raise ValueError(
            f"{name} has {values.size} numbers, but a slot is {form.shape}. Give one, or one for each channel."
        )
    return values
