"""Why each slot of a window or a context is masked. ``Samples.explain`` does the same for a sample."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dynexplore.datasets.opening import open_dataset
from dynexplore.sampling.layout import Layout
from dynexplore.sampling.runs import Reason
from dynexplore.sampling.windows import DynamicsWindowDataset
from dynexplore.sources.dataset_layout import dataset_layout
from dynexplore.sources.layout import SourceLayout
from dynexplore.sources.source import eligible_anchors
from dynexplore.sources.spec import SequenceSpecCfg

REASON_NAMES = np.array([reason.name for reason in Reason])


def layout_of(source: Any) -> SourceLayout:
    """The layout of a source, an engine or a dataset."""
    if isinstance(source, SourceLayout):
        return source
    if isinstance(layout := getattr(source, "layout", None), SourceLayout):
        return layout
    data = open_dataset(source)
    return dataset_layout(data, data.dt)


def explain_window(dataset: DynamicsWindowDataset, index: int) -> pd.DataFrame:
    """A row per slot of ``dataset[index]``: the ``step`` it holds, ``valid``, and the ``reason``.

    The reason is ``real``, or ``prefix_padding`` for a slot that repeats the window's last real step.
    """
    slots = dataset.plan([index]).slots["transitions"]
    reasons = np.where(slots.real[0], "real", "prefix_padding")
    return pd.DataFrame({"step": slots.steps[0], "valid": slots.real[0], "reason": reasons}).rename_axis(
        "slot"
    )


def explain_context(source: Any, spec: SequenceSpecCfg, row: int, anchor: int) -> pd.DataFrame:
    """A row per slot: ``offset``, ``frame``, ``valid``, ``loss_mask``, ``reason`` and ``blocked_at``.

    A masked slot has the reason of the step that ended its side of the context, which is ``blocked_at``.
    ``source`` may also be a dataset.

    Raises:
        ValueError: The anchor is not eligible. The message gives the reason.
    """
    layout = layout_of(source)
    anchors, runs = eligible_anchors(layout, spec, [row], [anchor]), layout.runs(spec)
    slots = runs.slots(anchors, spec.offsets)
    reasons = runs.reasons(anchors, slots)[0]
    columns = {
        "offset": np.array(spec.offsets),
        "frame": slots.wanted[0],
        "valid": slots.real[0],
        "loss_mask": reasons == Reason.target,
        "reason": REASON_NAMES[reasons],
        "blocked_at": pd.arrays.IntegerArray(slots.blocked_at[0], slots.real[0].copy()),
    }
    return pd.DataFrame(columns, index=pd.RangeIndex(spec.slots, name="slot"))


def refusals(layout: Layout, spec: SequenceSpecCfg | None = None) -> NDArray[np.int8]:
    """For every step, back to back: why it is not usable, or ``Reason.target`` if it is."""
    positions = np.repeat(np.arange(len(layout)), layout.lengths)
    steps = np.arange(len(positions)) - layout.starts[positions]
    return layout.runs(spec).why(positions, steps, steps)
