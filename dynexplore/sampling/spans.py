"""Spans, the one description of which rows fill which slots, and the copy that carries it out."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from dynexplore.data.catalog import Indices
from dynexplore.sampling import buffers


@dataclass(frozen=True)
class Spans:
    """B runs of ``width`` slots. Slot j holds row ``origin + j``, clamped to ``first`` and ``last``."""

    origin: Indices
    first: Indices
    last: Indices
    width: int

    def __len__(self) -> int:
        return len(self.origin)

    def __getitem__(self, which: Any) -> "Spans":
        return Spans(self.origin[which], self.first[which], self.last[which], self.width)

    @cached_property
    def steps(self) -> Indices:
        """``[B, width]``: the row in each slot."""
        wanted = self.origin[:, None] + np.arange(self.width)
        steps: Indices = np.minimum(np.maximum(wanted, self.first[:, None]), self.last[:, None])
        return steps

    @cached_property
    def real(self) -> NDArray[np.bool_]:
        """``[B, width]``: which slots hold their own row, not a repeat."""
        real = np.ones((len(self), self.width), bool)
        if len(self.padded):
            real[self.padded] = self.padded_steps == self.origin[self.padded, None] + np.arange(self.width)
        return real

    @cached_property
    def masked_slots(self) -> Indices:
        """The flat places in ``[B, width]`` of the slots that are not real."""
        return np.flatnonzero(~self.real)

    @cached_property
    def padded(self) -> Indices:
        """The spans that have a repeat."""
        return np.flatnonzero(self.last - self.first < self.width - 1)

    @cached_property
    def padded_steps(self) -> Indices:
        return self[self.padded].steps

    def with_next_row(self) -> "Spans":
        """The same steps for a state, which also has the row after its last step."""
        return Spans(self.origin, self.first, self.last + 1, self.width + 1)


def copy_spans(flat: torch.Tensor, bases: Indices, row_size: int, spans: Spans) -> torch.Tensor:
    """``[B, width * row_size]`` from the CPU bytes ``flat``, where span b's array starts at ``bases[b]``.

    An unpadded span is one block of memory, so it is copied as one. No byte outside the spans is touched.
    """
    size, padded = spans.width * row_size, spans.padded
    out = buffers.empty(len(spans), size)
    if not out.numel():
        return out
    if len(padded) == len(spans):
        _take(flat, bases[:, None] + spans.steps * row_size, row_size, out.view(-1, row_size))
        return out
    starts = bases + spans.first * row_size
    if len(padded):  # These copy some whole span for now, and are then overwritten row by row.
        starts[padded] = starts[np.argmax(spans.last - spans.first)]
    _take(flat, starts, size, out)
    if len(padded):
        rows = _take(flat, bases[padded, None] + spans.padded_steps * row_size, row_size)
        out.numpy()[padded] = rows.numpy().reshape(-1, size)
    return out


def _take(flat: torch.Tensor, starts: Indices, size: int, out: torch.Tensor | None = None) -> torch.Tensor:
    """``flat[start : start + size]`` for each start: a memcpy apiece, spread over torch's threads."""
    everywhere = flat.as_strided((len(flat) - size + 1, size), (1, 1))
    return torch.index_select(everywhere, 0, torch.from_numpy(starts.reshape(-1)), out=out)
