"""``coverage``: how often training sees each step, computed exactly and not by sampling."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dynexplore._base import arguments
from dynexplore._base.wording import count
from dynexplore.analysis.trajectory_plan import (
    TrajectoryPlan,
    Weights,
    held_stretches,
    main_group,
    mark_edges,
    slots_before,
)
from dynexplore.analysis.unwrapping import unwrapped
from dynexplore.data.slots import Slots
from dynexplore.sampling.plan.index import Plan
from dynexplore.sampling.plan.reasons import NAMES, OUT_OF_REACH
from dynexplore.sampling.plan.runs import Anchors, Reason
from dynexplore.sampling.sampler import Sampler
from dynexplore.sampling.view import SamplerView
from dynexplore.sources.contexts import Contexts
from dynexplore.sources.spec import SequenceSpecCfg

ITEMS_AT_ONCE = 1 << 18


def coverage(source: Any, spec: SequenceSpecCfg | None = None) -> "Coverage":
    """How often training sees each step, how much of a batch is padding and why, and what is never seen.

    It takes samples, windows or a loader of either alone, or a source or a dataset with a spec. The weights of a
    ``Loader`` count, but the sampler of a PyTorch ``DataLoader`` does not. It reads no data.
    """
    given, weights = unwrapped(source)
    if (spec is None) != isinstance(given, Sampler):
        raise TypeError(
            "coverage takes samples, windows or their loader alone, or a source or dataset with a spec. "
            "For a mixture, pass each of its parts."
        )
    if spec is None:
        return Coverage(given, weights)
    contexts = Contexts(given, spec)
    return Coverage(contexts, contexts.chances())


class Coverage:
    """What training is fed: per epoch for samples and windows, and per draw for contexts while no quota binds.

    Counts are int64 where every item comes once. Under weights, and for contexts, they are expected values.

    Attributes:
        weights: How often each item is expected, or None if each comes once.
        padding: A row per key and a column per reason that occurs: the share of the key's slots that it masks.
        padding_by_reason: The share of all slots that each of those reasons masks.
        padded_share: The share of all slots that is padding.
    """

    def __init__(self, view: SamplerView, weights: Weights | None = None) -> None:
        self._view, self.weights = view, weights
        groups = list(view.slot_offsets)
        widths = np.array(list(map(len, view.slot_offsets.values())))
        masked = np.zeros((len(groups), len(NAMES)))
        for plan, times in self._plans():
            masked += [_masked_slots(view, plan, group, times) for group in groups]
        masked /= (len(view.sample_index) if weights is None else weights.sum()) or 1
        occurs = masked.any(axis=0)
        reasons = pd.Index(NAMES[occurs], name="reason")
        self.padding = pd.DataFrame(
            masked[:, occurs] / widths[:, None], pd.Index(groups, name="key"), reasons
        )
        self.padding_by_reason = pd.Series(
            masked[:, occurs].sum(axis=0) / widths.sum(), reasons, name="share"
        )
        self.padded_share = float(self.padding_by_reason.sum())

    def anchor(self, id: str) -> NDArray[np.bool_]:
        """``[T]``: which steps of a trajectory are ever the anchor."""
        return self.drawn(id) > 0

    def drawn(self, id: str) -> NDArray[Any]:
        """``[T]``: how often each step is the anchor."""
        return self._trajectory(id).as_anchor()

    def seen(self, id: str, key: str | None = None) -> NDArray[Any]:
        """``[T]``: how often each step is in a real slot of ``key``, by default of the widest."""
        return self._trajectory(id).holders(self._group(key))

    def supervised(self, id: str, key: str | None = None) -> NDArray[Any]:
        """As ``seen``, but only in the slots from the anchor on, which are a context's ``loss_mask``."""
        return self._trajectory(id).holders(self._group(key), from_anchor=True)

    def table(self) -> pd.DataFrame:
        """A row per trajectory: ``id``, ``length``, its ``samples``, ``windows`` or ``contexts``, and ``share``.

        ``share`` is the part of all that training is fed that comes from it.
        """
        view, data = self._view, self._view.trajectories
        drawn = np.zeros(len(data))
        for plan, times in self._plans():
            drawn += np.bincount(plan.anchors.positions, times, len(data))
        counts = {f"{view.noun.lower()}s": view.sample_index.counts, "share": drawn / (drawn.sum() or 1)}
        return pd.DataFrame({"id": data.ids, "length": data.lengths, **counts})

    @property
    def too_short(self) -> tuple[str, ...]:
        """The IDs of the trajectories that have no anchor."""
        ids = self._view.trajectories.ids
        return tuple(ids[position] for position in np.flatnonzero(self._view.sample_index.counts == 0))

    @cached_property
    def never_trained(self) -> pd.DataFrame:
        """The stretches that no real slot holds: ``trajectory``, ``first``, ``last``, ``steps`` and ``reason``.

        The reason is why the steps are not usable, or ``out_of_reach`` if they are. In a TensorDict, what follows
        an episode's last valid step only fills up its row, and is not counted.
        """
        step_flags = self._view.step_flags
        ids = np.array(self._view.trajectories.ids, object)
        positions = np.repeat(np.arange(len(step_flags)), step_flags.lengths)
        steps = np.arange(len(positions)) - step_flags.starts[positions]
        reasons = self._view.runs.why(positions, steps, steps)
        reasons[(reasons == Reason.target) & ~self._is_held()] = OUT_OF_REACH
        is_filling = step_flags.is_padded & (reasons == Reason.after_end) & (step_flags.ends[positions] > 0)
        reasons[reasons == Reason.after_end] = Reason.invalid_frame
        reasons[is_filling] = Reason.target
        # A stretch opens wherever the reason changes, and at the start of every trajectory.
        opens = np.union1d(np.flatnonzero(np.diff(reasons)) + 1, step_flags.starts[:-1])
        sizes = np.diff(opens, append=len(reasons))
        is_listed = reasons[opens] != Reason.target
        opens, sizes = opens[is_listed], sizes[is_listed]
        places = {
            "trajectory": ids[positions[opens]],
            "first": steps[opens],
            "last": steps[opens] + sizes - 1,
        }
        return pd.DataFrame({**places, "steps": sizes, "reason": NAMES[reasons[opens]]})

    def __repr__(self) -> str:
        if not len(self._view.sample_index):
            return "<Coverage: no step can be an anchor>"
        causes = ", ".join(
            f"{name} {share:.1%}" for name, share in self.padding_by_reason.nlargest(8).items()
        )
        never = count(int(self.never_trained["steps"].sum()), "step")
        return f"<Coverage: {self.padded_share:.1%} padding ({causes or 'none'}); {never} never trained on>"

    def _trajectory(self, id: str) -> TrajectoryPlan:
        return TrajectoryPlan(self._view, self._view.trajectories.index(id), self.weights)

    def _group(self, key: str | None) -> str:
        if key is None:
            return main_group(self._view)
        arguments.one_of("key", key, tuple(self._view.slot_offsets))
        return key

    def _plans(self) -> Iterator[tuple[Plan, Weights]]:
        """All items, some at a time, with how often each comes."""
        size = len(self._view.sample_index)
        for first in range(0, size, ITEMS_AT_ONCE):
            indices = np.arange(first, min(first + ITEMS_AT_ONCE, size))
            times = np.ones(len(indices)) if self.weights is None else self.weights[indices]
            yield self._view.plan(indices), times

    def _is_held(self) -> NDArray[np.bool_]:
        """For every step, back to back, whether any real slot holds it."""
        step_flags = self._view.step_flags
        edges = np.zeros(step_flags.starts[-1] + 1, np.int64)
        for plan, times in self._plans():
            starts = step_flags.starts[plan.anchors.positions]
            lengths = step_flags.lengths[plan.anchors.positions]
            for slots in {plan.slots[group] for group in self._view.slot_offsets}:
                for first, last in held_stretches(slots, lengths):
                    held = (first <= last) & (times > 0)
                    mark_edges(edges, (starts + first)[held], (starts + last)[held], 1)
        return edges[:-1].cumsum() > 0


def _masked_slots(view: SamplerView, plan: Plan, group: str, times: Weights) -> NDArray[Any]:
    """For each of ``NAMES``, how many of the group's slots it masks, if the items come so many times.

    A reason changes only at the bounds of the slots and of the run. Those four bounds make five zones, and one
    slot of each zone is asked for its reason. So the cost does not grow with the number of slots.
    """
    padded, whole = plan.slots[group].padded, plan.anchors
    anchors = Anchors(whole.positions[padded], whole.steps[padded], whole.runs[padded])
    slots, times, runs, of_item = plan.slots[group][padded], times[padded], view.runs, anchors.runs
    bounds = np.sort([runs.first[of_item], slots.first, slots.last + 1, runs.last[of_item] + 1], axis=0)
    sizes = np.diff(slots_before(slots, bounds), axis=0, prepend=0, append=slots.width)
    masked = np.zeros(len(NAMES))
    for steps, size in zip([bounds[0] - 1, *bounds], sizes, strict=True):
        probe = Slots(steps, slots.first, slots.last, range(1))
        if (amounts := size * times * ~probe.real[:, 0]).any():
            masked += np.bincount(
                view.reasons(Plan(anchors, {group: probe}), group)[:, 0], amounts, len(NAMES)
            )
    return masked
