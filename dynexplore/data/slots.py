"""Slots: which row of a trajectory fills which slot of a sample."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]
Offsets = range | tuple[int, ...]  # A range always has a step of 1.
T = TypeVar("T")


class cached_property(Generic[T]):
    """As in functools, but without the lock that Python 3.11 takes, which shows in the time of a small batch."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, owner: Any, _: object = None) -> T:
        value = owner.__dict__[self._compute.__name__] = self._compute(owner)
        return value


@dataclass(frozen=True, eq=False)
class Slots:
    """The W slots of each of B samples. ``anchors``, ``first`` and ``last`` are int64 ``[B]``.

    A slot's row is ``anchor + offset``, clipped to ``first`` and ``last``. It is real if clipping did not
    move it. Every batch, mask, explanation and figure comes from this one rule.
    """

    anchors: Indices
    first: Indices
    last: Indices
    offsets: Offsets

    def __len__(self) -> int:
        return len(self.anchors)

    def __getitem__(self, which: Any) -> "Slots":
        return Slots(self.anchors[which], self.first[which], self.last[which], self.offsets)

    @property
    def width(self) -> int:
        return len(self.offsets)

    @property
    def reach(self) -> tuple[int, int]:
        """The lowest and the highest offset."""
        offsets = self.offsets
        return (offsets[0], offsets[-1]) if isinstance(offsets, range) else (min(offsets), max(offsets))

    @cached_property
    def wanted(self) -> Indices:
        """``[B, W]``: the step that each slot asks for, before clipping."""
        offsets = self.offsets
        distances = np.arange(offsets.start, offsets.stop) if isinstance(offsets, range) else offsets
        wanted: Indices = self.anchors[:, None] + distances
        return wanted

    @cached_property
    def steps(self) -> Indices:
        """``[B, W]``: the row that each slot holds."""
        steps: Indices = np.minimum(np.maximum(self.wanted, self.first[:, None]), self.last[:, None])
        return steps

    @cached_property
    def real(self) -> NDArray[np.bool_]:
        """``[B, W]``: which slots hold the row that they ask for."""
        real: NDArray[np.bool_] = self.steps == self.wanted
        return real

    @cached_property
    def masked(self) -> Indices:
        """The flat places in ``[B, W]`` of the slots that are not real."""
        return np.flatnonzero(~self.real)

    @cached_property
    def padded(self) -> Indices:
        """The samples that have a slot that is not real."""
        low, high = self.reach
        return np.nonzero((self.anchors + low < self.first) | (self.anchors + high > self.last))[0]

    @cached_property
    def unpadded(self) -> int:
        """One of the samples whose slots are all real, if there is any."""
        is_padded = np.zeros(len(self), bool)
        is_padded[self.padded] = True
        return int(is_padded.argmin())

    @property
    def blocked_at(self) -> Indices:
        """``[B, W]``: for a masked slot, the step just outside its bounds that it could not pass."""
        return np.where(self.wanted < self.first[:, None], self.first[:, None] - 1, self.last[:, None] + 1)

    @property
    def lowest(self) -> Indices:
        """``[B]``: the first row that each sample holds."""
        return np.clip(self.anchors + self.reach[0], self.first, self.last)

    @cached_property
    def highest(self) -> Indices:
        """``[B]``: the last row that each sample holds."""
        highest: Indices = np.minimum(np.maximum(self.anchors + self.reach[1], self.first), self.last)
        return highest
