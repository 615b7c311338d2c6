"""The table of ``explain``, in EmbodiChain's terms for a window and for a context."""

from typing import Any

import pandas as pd

from dynexplore.sampling.plan.reasons import explain
from dynexplore.sampling.presets.windows import DynamicsWindowDataset
from dynexplore.sources.contexts import Contexts
from dynexplore.sources.spec import SequenceSpecCfg


def explain_window(dataset: DynamicsWindowDataset, index: int) -> pd.DataFrame:
    """A row per slot of ``dataset[index]``: the ``step`` it holds, ``valid``, and the ``reason``.

    The reason is ``real``, or ``prefix_padding`` for a slot that repeats the window's last real step.
    """
    table = explain(dataset, index).set_index("slot")
    return table.loc[table["key"] == "transitions", ["step", "valid", "reason"]].astype({"step": "int64"})


def explain_context(source: Any, spec: SequenceSpecCfg, row: int, anchor: int) -> pd.DataFrame:
    """A row per slot: ``offset``, ``frame``, ``valid``, ``loss_mask``, ``reason`` and ``blocked_at``.

    A masked slot has the reason of the step that ended its side of the context, which is ``blocked_at``. If
    that is a ``time_gap``, a column ``gap`` has its size. ``source`` may also be a dataset.

    Raises:
        ValueError: The anchor is not eligible. The message gives the reason.
    """
    contexts = Contexts(source, spec)
    table = explain(contexts, contexts.index_of(row, anchor)).set_index("slot").drop(columns=["key", "step"])
    table.insert(1, "frame", table["offset"] + int(anchor))
    table.insert(3, "loss_mask", table["reason"] == "target")
    return table
