"""``coverage``: how often training sees each step, computed exactly and not by sampling."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, overload

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dynexplore._base.wording import count, some
from dynexplore.analysis.explanations import REASON_NAMES, layout_of, refusals
from dynexplore.data.slots import Indices
from dynexplore.sampling.layout import Layout
from dynexplore.sampling.reasons import SLOT_REASONS, slot_reasons
from dynexplore.sampling.runs import Reason
from dynexplore.sampling.samples import Samples
from dynexplore.sampling.windows import DynamicsWindowDataset
from dynexplore.sources.draws import episode_chances
from dynexplore.sources.layout import SourceLayout
from dynexplore.sources.spec import SequenceSpecCfg, checked_spec

SLOTS_AT_ONCE = 1 << 20


@overload
def coverage(source: Samples) -> "SampleCoverage": ...
@overload
def coverage(source: DynamicsWindowDataset) -> "WindowCoverage": ...
@overload
def coverage(source: Any, spec: SequenceSpecCfg) -> "ContextCoverage": ...
def coverage(
    source: Any, spec: SequenceSpecCfg | None = None
) -> "SampleCoverage | WindowCoverage | ContextCoverage":
    """How often training sees each step, how much of a batch is padding and why, and what is never seen.

    It takes samples or a window dataset alone, or a source or a dataset with a spec. It reads no data.
    """
    if spec is None and isinstance(source, Samples):
        return SampleCoverage(source)
    if spec is None and isinstance(source, DynamicsWindowDataset):
        return WindowCoverage(source)
    if spec is None or isinstance(source, Samples | DynamicsWindowDataset):
        raise TypeError(
            "coverage takes samples or a window dataset alone, or a source or dataset with a spec. "
            "For a mixture, pass each of its parts."
        )
    return ContextCoverage(layout_of(source), checked_spec(spec))


class SampleCoverage:
    """What one epoch of ``samples`` holds.

    Attributes:
        padding: A row per key and a column per reason that occurs: the share of the key's slots that it masks.
        padded_share: The share of all slots that is padding.
    """

    def __init__(self, samples: Samples) -> None:
        self._data, self._layout = samples.trajectories, samples.layout
        self._starts, size = samples.layout.starts, samples.layout.starts[-1]
        self._anchors = np.zeros(size, np.int32)
        self._seen = {key: np.zeros(size, np.int32) for key in samples.keys}
        reasons = np.zeros((len(samples.keys), len(SLOT_REASONS)), np.int64)
        at_once = max(1, SLOTS_AT_ONCE // max(len(key.offsets) for key in samples.keys.values()))
        for first in range(0, len(samples), at_once):
            plan = samples.plan(np.arange(first, min(first + at_once, len(samples))))
            self._count(self._anchors, plan.anchors.positions, plan.anchors.steps[:, None], True)
            for key, totals in zip(samples.keys, reasons, strict=True):
                slots = plan.slots[key]
                self._count(self._seen[key], plan.anchors.positions, slots.steps, slots.real)
                totals += np.bincount(
                    slot_reasons(samples.runs, plan.anchors, slots).ravel(), minlength=len(totals)
                )
        masked = np.flatnonzero(reasons.any(axis=0) & (SLOT_REASONS != "real"))
        shares = reasons[:, masked] / reasons.sum(axis=1, keepdims=True)
        self.padding = pd.DataFrame(
            shares, pd.Index(list(samples.keys), name="key"), pd.Index(SLOT_REASONS[masked], name="reason")
        )
        self.padded_share = float(reasons[:, masked].sum() / reasons.sum())

    def anchor(self, id: str) -> NDArray[np.bool_]:
        """``[T]``: which steps of a trajectory are the anchor of a sample."""
        return self._anchors[self._steps_of(id)] > 0

    def seen(self, id: str, key: str) -> Indices:
        """``[T]``: how many real slots of ``key`` hold each step of a trajectory."""
        return self._seen[key][self._steps_of(id)].astype(np.int64)

    @cached_property
    def never_trained(self) -> pd.DataFrame:
        """The stretches that no real slot holds: ``trajectory``, ``first``, ``last``, ``steps`` and ``reason``.

        The reason is why the steps are not usable, or ``out_of_reach`` if they are.
        """
        reasons = _unusable(self._layout, None)
        reasons[(reasons == Reason.target) & ~np.logical_or.reduce(list(self._seen.values()))] = len(Reason)
        table = _stretches(self._layout, reasons, np.append(REASON_NAMES, "out_of_reach"))
        table.insert(0, "trajectory", [self._data.ids[position] for position in table.pop("row")])
        return table.rename(columns={"frames": "steps"})

    def __repr__(self) -> str:
        causes = some([f"{key} {share:.1%}" for key, share in self.padding.sum(axis=1).items() if share])
        never = count(int(self.never_trained["steps"].sum()), "step")
        return f"<SampleCoverage: {self.padded_share:.1%} padding ({causes}); {never} never trained on>"

    def _steps_of(self, id: str) -> slice:
        position = self._data.index(id)
        return slice(self._starts[position], self._starts[position + 1])

    def _count(self, counts: NDArray[Any], positions: Indices, steps: Indices, real: Any) -> None:
        """A state's final row, and an anchor past the end, are no step and are not counted."""
        places = (self._starts[positions, None] + steps)[
            real & (steps < self._layout.lengths[positions, None])
        ]
        if len(places):
            first = places.min()
            counts[first : places.max() + 1] += np.bincount(places - first)


class WindowCoverage(Mapping[str, Indices]):
    """Maps each trajectory's ID to int64 ``[T]``: how many windows cover each of its steps.

    Attributes:
        too_short: The IDs of the trajectories that have no window.
    """

    def __init__(self, windows: DynamicsWindowDataset) -> None:
        self._windows, self._data = windows, windows.trajectories
        self.too_short = tuple(self._data.ids[position] for position in np.flatnonzero(windows.counts == 0))

    def __getitem__(self, id: str) -> Indices:
        indices, length = self._windows.numbering.indices_of(self._data.index(id)), self._data.length_of(id)
        if not len(indices):
            return np.zeros(length, np.int64)
        slots = self._windows.plan(indices).slots["transitions"]
        return _times_within(slots.first, slots.last, length)

    def __iter__(self) -> Iterator[str]:
        return iter(self._data.ids)

    def __len__(self) -> int:
        return len(self._data)

    def __repr__(self) -> str:
        windows, trajectories = count(len(self._windows), "window"), count(len(self), "trajectory")
        return f"<WindowCoverage: {windows} over {trajectories}; too short: {some(self.too_short)}>"

    def table(self) -> pd.DataFrame:
        """One row per trajectory: ``id``, ``length`` and ``windows``."""
        return pd.DataFrame(
            {"id": self._data.ids, "length": self._data.lengths, "windows": self._windows.counts}
        )


class ContextCoverage:
    """Each step's exact chance per draw, while no quota binds.

    Attributes:
        anchors: How many steps can be one.
        padding: The expected share of a batch's slots that each reason masks.
    """

    def __init__(self, layout: SourceLayout, spec: SequenceSpecCfg) -> None:
        self._layout, self._spec = layout, spec
        runs = layout.runs(spec)
        self._anchors = anchors = runs.every()
        self.anchors = len(anchors)
        self._slots = slots = runs.slots(anchors, spec.offsets)
        self._chances = episode_chances(runs, spec.weighting) / np.maximum(runs.counts, 1)
        sides = (
            slots.lowest - anchors.steps - spec.offsets[0],
            anchors.steps + spec.offsets[-1] - slots.highest,
        )
        shares = sum(
            np.bincount(ending[anchors.runs], masked * self._chances[anchors.positions], len(Reason))
            / spec.slots
            for ending, masked in zip(runs.endings, sides, strict=True)
        )
        every = pd.Series(shares, pd.Index(REASON_NAMES, name="reason"), name="share")
        self.padding = every.iloc[Reason.before_start :]

    @cached_property
    def anchor(self) -> NDArray[np.float64]:
        """``[E, T]``: the chance of being the anchor."""
        return self._chance_within(self._anchors.steps, self._anchors.steps)

    @cached_property
    def seen(self) -> NDArray[np.float64]:
        """``[E, T]``: the chance of being in a real slot."""
        return self._chance_within(self._slots.lowest, self._slots.highest)

    @cached_property
    def supervised(self) -> NDArray[np.float64]:
        """``[E, T]``: the chance of being under the loss mask."""
        return self._chance_within(self._anchors.steps, self._slots.highest)

    @property
    def padded_share(self) -> float:
        """The expected share of a batch's slots that is padding."""
        return float(self.padding.sum())

    @cached_property
    def never_trained(self) -> pd.DataFrame:
        """The stretches that no context holds: ``row``, ``first``, ``last``, ``frames`` and ``reason``.

        In a TensorDict, what follows an episode's last valid step only fills up its row, and is not counted.
        """
        layout = self._layout
        table = _stretches(layout, _unusable(layout, self._spec), REASON_NAMES)
        ends = layout.ends[table["row"].to_numpy()]
        is_filling = layout.is_padded & (table["first"] >= ends) & (ends > 0)
        return table[~is_filling].reset_index(drop=True)

    def __repr__(self) -> str:
        if not self.anchors:
            return "<ContextCoverage: no step can be an anchor>"
        causes = ", ".join(f"{name} {share:.1%}" for name, share in self.padding.nlargest(8).items() if share)
        never = count(int(self.never_trained["frames"].sum()), "step")
        return f"<ContextCoverage: {self.padded_share:.1%} padding ({causes or 'none'}); {never} never trained on>"

    def _chance_within(self, first: Indices, last: Indices) -> NDArray[np.float64]:
        """Anchors are counted in integers, so that a step that none covers gets exactly zero."""
        shape = len(self._layout), int(self._layout.lengths.max(initial=0))
        base = self._anchors.positions * shape[1]
        times = _times_within(base + first, base + last, shape[0] * shape[1])
        chances: NDArray[np.float64] = times.reshape(shape) * self._chances[:, None]
        return chances


def _times_within(first: Indices, last: Indices, size: int) -> Indices:
    """For each of ``size`` places, how many of the stretches ``first`` to ``last`` hold it."""
    edges = np.bincount(first, minlength=size + 1) - np.bincount(last + 1, minlength=size + 1)
    return np.cumsum(edges[:size])


def _unusable(layout: Layout, spec: SequenceSpecCfg | None) -> NDArray[np.int8]:
    """Like ``refusals``, but a step after the last valid one counts as the invalid step that it is."""
    reasons = refusals(layout, spec)
    reasons[reasons == Reason.after_end] = Reason.invalid_frame
    return reasons


def _stretches(layout: Layout, reasons: NDArray[np.int8], names: NDArray[Any]) -> pd.DataFrame:
    """A row for each stretch of steps that have one reason, other than ``Reason.target``."""
    opens = np.union1d(np.flatnonzero(np.diff(reasons)) + 1, layout.starts[:-1])
    sizes = np.diff(opens, append=len(reasons))
    positions = layout.starts.searchsorted(opens, side="right") - 1
    first = opens - layout.starts[positions]
    columns = {"row": positions, "first": first, "last": first + sizes - 1, "frames": sizes}
    table = pd.DataFrame({**columns, "reason": names[reasons[opens]]})
    return table.iloc[np.flatnonzero(reasons[opens] != Reason.target)].reset_index(drop=True)
