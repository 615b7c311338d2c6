"""Picking and ordering channels."""

from dataclasses import dataclass, field
from typing import Any

import torch

from dynexplore.sampling.ops.base import Form, Op, Which, constant, floats, listed, pick


@dataclass(frozen=True)
class Channels(Op):
    """Picks and orders channels, by names or numbers.

    Inverting it restores the stored order, with NaN for any channels that it left out. The exception is a key's first
    operation: if that leaves some out, inverting gives only the picked channels.
    """

    which: Which
    width: int | None = field(default=None, repr=False, kw_only=True)  # The input's channels, once bound.

    def bound(self, form: Form, anchor: Form | None) -> tuple["Channels", Form]:
        if not (which := form.find(self.which, "which")):
            raise ValueError("which is empty. Name at least one channel.")
        return Channels(which, width=form.channels), form.picked(which)

    @property
    def drops_some(self) -> bool:
        return len(listed(self.which)) != self.width

    def forward(self, values: torch.Tensor, anchor: Any) -> torch.Tensor:
        return pick(values, self.which).contiguous()

    def backward(self, values: torch.Tensor, anchor: Any) -> torch.Tensor:
        assert self.width
        values = floats(values) if self.drops_some else values
        whole = values.new_full((*values.shape[:-1], self.width), torch.nan if self.drops_some else 0)
        return whole.index_copy(-1, constant(self.which, values, torch.int64), values)
