"""One trajectory under one sampler: where its anchors are, and which slots hold each of its steps."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore.data.slots import Indices, Slots
from dynexplore.sampling.plan.index import ChosenIndex, Plan
from dynexplore.sampling.plan.reasons import NO_ANCHOR, NOT_CHOSEN
from dynexplore.sampling.plan.runs import Reason
from dynexplore.sampling.view import SamplerView

Weights = NDArray[np.float64]  # How often each of a sampler's items is expected.


class TrajectoryPlan:
    """The trajectory at ``position`` of a view.

    Attributes:
        indices: The sampler's index of each item that is anchored in it, by rising step.
        weights: How often each of those is expected, or None if each comes once.
    """

    def __init__(self, view: SamplerView, position: int, weights: Weights | None = None) -> None:
        self.view, self.position, self.noun = view, position, view.noun.lower()
        self.length = int(view.step_flags.lengths[position])
        self.indices = view.sample_index.indices_of(position)
        self.weights = None if weights is None else weights[self.indices]

    def __len__(self) -> int:
        return len(self.indices)

    @cached_property
    def anchors(self) -> Indices:
        """The step of each anchor, rising. A preset's may lie past the end."""
        return self._whole.anchors.steps if len(self) else np.empty(0, np.int64)

    def column(self, name: str) -> NDArray[Any]:
        return self.view.step_flags.column(name, self.position)

    def index_at(self, step: int) -> int | None:
        """The index of the item that is anchored at ``step``, if there is one."""
        number = int(self.anchors.searchsorted(step))
        return int(self.indices[number]) if number < len(self) and self.anchors[number] == step else None

    def refusals(self, steps: Indices) -> NDArray[np.int8]:
        """Why each of these steps is no anchor, as its place in ``reasons.NAMES``."""
        why = self.view.runs.why(np.full(len(steps), self.position), steps, steps)
        if_usable = NOT_CHOSEN if isinstance(self.view.sample_index, ChosenIndex) else NO_ANCHOR
        return np.where(why == Reason.target, if_usable, why)

    def masked_counts(self, group: str) -> Indices:
        """For each anchor, how many of the group's slots are masked."""
        if not len(self):
            return np.empty(0, np.int64)
        slots = self._whole.slots[group]
        return slots.width - slots_before(slots, slots.last + 1) + slots_before(slots, slots.first)

    def as_anchor(self) -> NDArray[Any]:
        """``[T]``: how often each step is the anchor."""
        return np.bincount(self.anchors, self.weights, self.length)[: self.length]

    def holders(self, group: str, *, from_anchor: bool = False) -> NDArray[Any]:
        """``[T]``: how often each step is in a real slot of the group, or in one from the anchor on."""
        weights = np.ones(len(self), np.int64) if self.weights is None else self.weights
        counts = np.zeros(self.length + 1, np.int64)
        sums = np.zeros(self.length + 1, weights.dtype)
        for first, last in held_stretches(self._whole.slots[group], self.length) if len(self) else ():
            first = np.maximum(first, self.anchors) if from_anchor else first
            held = (first <= last) & (weights > 0)
            mark_edges(counts, first[held], last[held], 1)
            mark_edges(sums, first[held], last[held], weights[held])
        # A running sum of weights may not return to exactly 0, so the counts say which steps are held.
        return np.where(counts.cumsum() > 0, sums.cumsum(), 0)[:-1]

    @cached_property
    def _whole(self) -> Plan:
        return self.view.plan(self.indices)


def main_group(view: SamplerView) -> str:
    """The slots that the batch's own mask is about, or else the widest."""
    offsets = view.slot_offsets
    return max(view.mask_names or offsets, key=lambda group: len(offsets[group]))


def slots_before(slots: Slots, steps: Indices) -> Indices:
    """``[..., B]``: how many of each item's slots ask for a step before these."""
    return np.sort(slots.offsets).searchsorted(steps - slots.anchors)


def held_stretches(slots: Slots, lengths: Indices | int) -> Iterator[tuple[Indices, Indices]]:
    """The first and last step in each stretch of real slots, which may be empty. A final row is no step."""
    last = np.minimum(slots.last, lengths - 1)
    for low, high in [slots.reach] if isinstance(slots.offsets, range) else [(o, o) for o in slots.offsets]:
        yield np.maximum(slots.anchors + low, slots.first), np.minimum(slots.anchors + high, last)


def mark_edges(edges: NDArray[Any], first: Indices, last: Indices, amounts: Any) -> None:
    """Make the running sum of ``edges`` higher by ``amounts`` from each ``first`` to its ``last``."""
    np.add.at(edges, first, amounts)
    np.subtract.at(edges, last + 1, amounts)
