"""Why each slot of a context is masked, and how often training sees each frame."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dynexplore._base.wording import count
from dynexplore.data.catalog import Indices
from dynexplore.datasets.opening import open_dataset
from dynexplore.sources.dataset_layout import dataset_layout
from dynexplore.sources.draws import episode_chances
from dynexplore.sources.layout import Layout
from dynexplore.sources.runs import Reason
from dynexplore.sources.source import eligible_anchors
from dynexplore.sources.spec import SequenceSpecCfg

REASON_NAMES = np.array([reason.name for reason in Reason])


def layout_of(source: Any) -> Layout:
    """The layout of a source, an engine or a dataset."""
    if isinstance(source, Layout):
        return source
    if isinstance(layout := getattr(source, "layout", None), Layout):
        return layout
    data = open_dataset(source)
    return dataset_layout(data, data.dt)


def explain_context(source: Any, spec: SequenceSpecCfg, row: int, anchor: int) -> pd.DataFrame:
    """A row per slot: ``offset``, ``frame``, ``valid``, ``loss_mask``, ``reason`` and ``blocked_at``.

    A masked slot has the reason of the frame that ended its side of the context, which is ``blocked_at``.
    ``source`` may also be a dataset.

    Raises:
        ValueError: The anchor is not eligible. The message gives the reason.
    """
    layout = layout_of(source)
    runs, anchors = layout.runs(spec), eligible_anchors(layout, spec, [row], [anchor])
    spans, reasons, offsets = (
        runs.spans(anchors, spec),
        runs.reasons(anchors, spec)[0],
        np.array(spec.offsets),
    )
    blocked = np.where(offsets < 0, spans.first[0] - 1, spans.last[0] + 1)
    columns = {
        "offset": offsets,
        "frame": anchors.frames[0] + offsets,
        "valid": spans.real[0],
        "loss_mask": reasons == Reason.target,
        "reason": REASON_NAMES[reasons],
        "blocked_at": pd.arrays.IntegerArray(blocked, spans.real[0].copy()),
    }
    return pd.DataFrame(columns, index=pd.RangeIndex(spec.slots, name="slot"))


def refusals(layout: Layout, spec: SequenceSpecCfg) -> NDArray[np.int8]:
    """For every frame, back to back: why it is not eligible, or ``Reason.target`` if it is."""
    rows = np.repeat(np.arange(len(layout)), layout.lengths)
    frames = np.arange(len(rows)) - layout.starts[rows]
    return layout.runs(spec).why(rows, frames, frames)


def masked_slots(episode: Layout, spec: SequenceSpecCfg) -> Indices:
    """For each frame of one episode as the anchor, its context's masked slots: all, if it is not eligible."""
    runs = episode.runs(spec)
    anchors = runs.every()
    spans = runs.spans(anchors, spec)
    masked = np.full(episode.lengths[0], spec.slots)
    masked[anchors.frames] -= spans.last - spans.first + 1
    return masked


class ContextCoverage:
    """Each frame's exact chance per draw, while no quota binds.

    Attributes:
        padding: The expected share of a batch's slots that each reason masks.
    """

    def __init__(self, layout: Layout, spec: SequenceSpecCfg) -> None:
        self._layout, self._spec = layout, spec
        runs = layout.runs(spec)
        self._anchors = anchors = runs.every()
        self._spans = spans = runs.spans(anchors, spec)
        self._chances = episode_chances(runs, spec.weighting) / np.maximum(runs.counts, 1)
        sides = spans.first - spans.origin, spans.origin + spec.slots - 1 - spans.last
        shares = sum(
            np.bincount(ending[anchors.runs], slots * self._chances[anchors.rows], len(Reason)) / spec.slots
            for ending, slots in zip(runs.endings, sides, strict=True)
        )
        every = pd.Series(shares, pd.Index(REASON_NAMES, name="reason"), name="share")
        self.padding = every.iloc[Reason.before_start :]

    @cached_property
    def anchor(self) -> NDArray[np.float64]:
        """``[E, T]``: the chance of being the anchor."""
        return self._chance_within(self._anchors.frames, self._anchors.frames)

    @cached_property
    def seen(self) -> NDArray[np.float64]:
        """``[E, T]``: the chance of being in a real slot."""
        return self._chance_within(self._spans.first, self._spans.last)

    @cached_property
    def supervised(self) -> NDArray[np.float64]:
        """``[E, T]``: the chance of being under the loss mask."""
        return self._chance_within(self._anchors.frames, self._spans.last)

    @property
    def padded_share(self) -> float:
        """The expected share of a batch's slots that is padding."""
        return float(self.padding.sum())

    @cached_property
    def never_trained(self) -> pd.DataFrame:
        """The stretches that no context holds: ``row``, ``first``, ``last``, ``frames`` and ``reason``."""
        layout, reasons = self._layout, refusals(self._layout, self._spec)
        opens = np.union1d(np.flatnonzero(np.diff(reasons)) + 1, layout.starts[:-1])
        sizes, rows = np.diff(opens, append=len(reasons)), layout.starts.searchsorted(opens, side="right") - 1
        first = opens - layout.starts[rows]
        columns = {"row": rows, "first": first, "last": first + sizes - 1, "frames": sizes}
        table = pd.DataFrame({**columns, "reason": REASON_NAMES[reasons[opens]]})
        return table[reasons[opens] > Reason.after_end].reset_index(drop=True)

    def __repr__(self) -> str:
        causes = ", ".join(f"{name} {share:.1%}" for name, share in self.padding.nlargest(8).items() if share)
        never = count(int(self.never_trained["frames"].sum()), "frame")
        return f"<ContextCoverage: {self.padded_share:.1%} padding ({causes or 'none'}); {never} never trained on>"

    def _chance_within(self, first: Indices, last: Indices) -> NDArray[np.float64]:
        """Anchors are counted in integers, so that a frame that none covers gets exactly zero."""
        shape = len(self._layout), int(self._layout.lengths.max(initial=0)) + 1
        base, size = self._anchors.rows * shape[1], shape[0] * shape[1]
        edges = np.bincount(base + first, minlength=size) - np.bincount(base + last + 1, minlength=size)
        chances: NDArray[np.float64] = edges.reshape(shape).cumsum(axis=1)[:, :-1] * self._chances[:, None]
        return chances
