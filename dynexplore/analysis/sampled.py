"""One trajectory under one way of sampling: where its anchors are, and why each slot is masked.

Samples, windows and contexts differ only in how they plan. So one set of views and figures serves all three.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from dynexplore.data.slots import Indices, Offsets, Slots
from dynexplore.sampling.layout import Layout
from dynexplore.sampling.plan import Plan
from dynexplore.sampling.reasons import LEFT_OUT, slot_reasons
from dynexplore.sampling.runs import Reason, Runs
from dynexplore.sampling.samples import Samples
from dynexplore.sampling.windows import DynamicsWindowDataset
from dynexplore.sources.layout import SourceLayout
from dynexplore.sources.spec import SequenceSpecCfg

NAMES = np.array([*(reason.name for reason in Reason), "left_out", "real", "prefix_padding", "no_anchor"])
REAL, REPEATED, NO_ANCHOR = range(LEFT_OUT + 1, len(NAMES))


@dataclass(frozen=True)
class SlotRow:
    """The W slots of one key of one sample.

    Attributes:
        offsets: Each slot's distance from the anchor.
        steps: The step that it holds, or None where it holds a number as padding.
        blocked_at: For a masked slot, the step that its side of the sample could not pass.
    """

    offsets: tuple[int, ...]
    steps: tuple[int | None, ...]
    real: tuple[bool, ...]
    reasons: tuple[str, ...]
    blocked_at: tuple[int, ...]


class Sampled:
    """The trajectory at ``position`` of ``layout``. Its anchors are numbered from 0.

    Attributes:
        keys: The offsets of each key.
        indices: Each anchor's index in its dataset, if it has one.
        has_loss_mask: Whether the slots from the anchor on are told from those before it.
    """

    noun = "sample"
    has_loss_mask = False
    indices: Indices | None = None

    def __init__(self, layout: Layout, runs: Runs, position: int, keys: Mapping[str, Offsets]) -> None:
        self.layout, self.runs, self.position, self.keys = layout, runs, position, keys
        self.length = int(layout.lengths[position])

    def plan(self, numbers: Indices) -> Plan:
        raise NotImplementedError

    def __len__(self) -> int:
        raise NotImplementedError

    def reasons(self, plan: Plan, key: str) -> NDArray[np.int8]:
        """``[B, W]``: each slot's place in ``NAMES``."""
        slots = plan.slots[key]
        return np.where(slots.real, np.int8(REAL), slot_reasons(self.runs, plan.anchors, slots))

    def repeats_a_step(self, plan: Plan, key: str) -> NDArray[np.bool_]:
        """``[B, W]``: which slots, if they are masked, hold a step's row and not a number."""
        return np.ones_like(plan.slots[key].real)

    @cached_property
    def anchors(self) -> Indices:
        """The step of each anchor, rising. A preset's may lie past the end."""
        return self._whole.anchors.steps if len(self) else np.empty(0, np.int64)

    @property
    def widest_key(self) -> str:
        return max(self.keys, key=lambda key: len(self.keys[key]))

    def column(self, name: str) -> NDArray[np.int64]:
        """``[T]``: one of the layout's flags or IDs."""
        return self.layout.columns[name][
            self.layout.starts[self.position] : self.layout.starts[self.position + 1]
        ]

    def number_at(self, step: int) -> int | None:
        """The number of the anchor at ``step``, if it is one."""
        number = int(self.anchors.searchsorted(step))
        return number if number < len(self) and self.anchors[number] == step else None

    def refusals(self, steps: Indices) -> NDArray[np.int8]:
        """Why each of these steps is no anchor, as its place in ``NAMES``."""
        why = self.runs.why(np.full(len(steps), self.position), steps, steps)
        return np.where(why == Reason.target, np.int8(NO_ANCHOR), why)

    def rows(self, number: int) -> dict[str, SlotRow]:
        plan, rows = self.plan(np.array([number])), {}
        for key, slots in plan.slots.items():
            real, holds_a_step = slots.real[0].tolist(), slots.real[0] | self.repeats_a_step(plan, key)[0]
            rows[key] = SlotRow(
                offsets=tuple((slots.wanted[0] - plan.anchors.steps[0]).tolist()),
                steps=tuple(
                    s if holds else None
                    for s, holds in zip(slots.steps[0].tolist(), holds_a_step, strict=True)
                ),
                real=tuple(real),
                reasons=tuple(NAMES[self.reasons(plan, key)[0]].tolist()),
                blocked_at=tuple(np.where(slots.real[0], 0, slots.blocked_at[0]).tolist()),
            )
        return rows

    def masked_counts(self, key: str) -> Indices:
        """For each anchor, how many of the key's slots are masked."""
        if not len(self):
            return np.empty(0, np.int64)
        slots, offsets = self._whole.slots[key], np.sort(self.keys[key])
        offsets = offsets + (slots.reach[0] - offsets[0])  # A window counts its slots from its start.
        real = offsets.searchsorted(slots.last - slots.anchors, "right") - offsets.searchsorted(
            slots.first - slots.anchors
        )
        counts: Indices = len(offsets) - real
        return counts

    def holders(self, key: str, lowest_offset: int | None = None) -> Indices:
        """``[T]``: how many real slots of the key hold each step. Slots below ``lowest_offset`` do not count."""
        edges = np.zeros(self.length + 2, np.int64)
        if len(self):
            slots = self._whole.slots[key]
            stretches = [slots.reach] if isinstance(slots.offsets, range) else [(o, o) for o in slots.offsets]
            for low, high in stretches:
                low = low if lowest_offset is None else max(low, lowest_offset)
                first = np.maximum(slots.anchors + low, slots.first)
                last = np.minimum(slots.anchors + high, slots.last)
                edges += np.bincount(first[first <= last], minlength=len(edges))
                edges -= np.bincount(last[first <= last] + 1, minlength=len(edges))
        return np.cumsum(edges[: self.length])

    @cached_property
    def _whole(self) -> Plan:
        return self.plan(np.arange(len(self)))


class Indexed(Sampled):
    """A trajectory of a dataset whose samples have indices."""

    indices: Indices

    def __init__(
        self, dataset: Samples | DynamicsWindowDataset, id: str, keys: Mapping[str, Offsets]
    ) -> None:
        super().__init__(dataset.layout, dataset.runs, dataset.trajectories.index(id), keys)
        self._plan, self.indices = dataset.plan, dataset.numbering.indices_of(self.position)

    def __len__(self) -> int:
        return len(self.indices)

    def plan(self, numbers: Indices) -> Plan:
        plan = self._plan(self.indices[numbers])
        return Plan(plan.anchors, {key: plan.slots[key] for key in self.keys})


class OfSamples(Indexed):
    def __init__(self, samples: Samples, id: str) -> None:
        super().__init__(samples, id, {name: key.offsets for name, key in samples.keys.items()})
        self._takes = samples.takes

    def repeats_a_step(self, plan: Plan, key: str) -> NDArray[np.bool_]:
        """A preset that stops short of the run's end fills the rest with a number."""
        slots, last = plan.slots[key], self.runs.last[plan.anchors.runs, None]
        return ((slots.wanted < slots.steps) | (slots.steps >= last)) & (self._takes[key].pad == "edge")


class OfWindows(Indexed):
    noun = "window"

    def __init__(self, windows: DynamicsWindowDataset, id: str) -> None:
        first = 1 - windows.history_length
        offsets = {"transitions": range(first, 1), "states": range(first, 2)}
        kinds = {name.partition("/")[0] for name in windows.fields} | {"transitions"}
        super().__init__(
            windows, id, {kind: distances for kind, distances in offsets.items() if kind in kinds}
        )

    @property
    def widest_key(self) -> str:
        return "transitions"  # The one that `valid_mask` is about.

    def reasons(self, plan: Plan, key: str) -> NDArray[np.int8]:
        return np.where(plan.slots[key].real, np.int8(REAL), np.int8(REPEATED))


class OfContexts(Sampled):
    noun = "context"
    has_loss_mask = True

    def __init__(self, layout: SourceLayout, spec: SequenceSpecCfg, position: int) -> None:
        super().__init__(layout, layout.runs(spec), position, {"context": spec.offsets})

    def __len__(self) -> int:
        return int(self.runs.counts[self.position])

    def plan(self, numbers: Indices) -> Plan:
        anchors = self.runs.nth(np.full(len(numbers), self.position), numbers)
        slots: Slots = self.runs.slots(anchors, self.keys["context"])
        return Plan(anchors, {"context": slots})

    def reasons(self, plan: Plan, key: str) -> NDArray[np.int8]:
        return self.runs.reasons(plan.anchors, plan.slots[key])

    def repeats_a_step(self, plan: Plan, key: str) -> NDArray[np.bool_]:
        return np.zeros_like(plan.slots[key].real)
