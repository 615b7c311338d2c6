"""What each slot of a window holds, and how windows cover a dataset."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from dynexplore._base.wording import count, some
from dynexplore.data.catalog import Indices
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.sampling.arithmetic import WindowRule

if TYPE_CHECKING:
    from dynexplore.sampling.windows import DynamicsWindowDataset


def explain_window(dataset: DynamicsWindowDataset, index: int) -> pd.DataFrame:
    """A row per slot of ``dataset[index]``: the ``step`` it holds, ``valid``, and the ``reason``.

    The reason is ``real``, or ``prefix_padding`` for a slot that repeats the window's last real step.
    """
    _, spans = dataset.locate([index])
    reasons = np.where(spans.real[0], "real", "prefix_padding")
    table = pd.DataFrame({"step": spans.steps[0], "valid": spans.real[0], "reason": reasons})
    return table.rename_axis("slot")


class WindowCoverage(Mapping[str, Indices]):
    """Maps each trajectory's ID to int64 ``[T]``: how many windows cover each of its steps.

    Attributes:
        too_short: The IDs of the trajectories that have no window.
    """

    def __init__(self, data: TrajectorySet, rule: WindowRule) -> None:
        self._data, self._rule = data, rule
        self._counts = rule.count(data.lengths)
        self.too_short = tuple(data.ids[position] for position in np.flatnonzero(self._counts == 0))

    def __getitem__(self, id: str) -> Indices:
        return self._rule.coverage(self._data.length_of(id))

    def __iter__(self) -> Iterator[str]:
        return iter(self._data.ids)

    def __len__(self) -> int:
        return len(self._data)

    def __repr__(self) -> str:
        windows, trajectories = count(int(self._counts.sum()), "window"), count(len(self), "trajectory")
        return f"<WindowCoverage: {windows} over {trajectories}; too short: {some(self.too_short)}>"

    def table(self) -> pd.DataFrame:
        """One row per trajectory: ``id``, ``length`` and ``windows``."""
        return pd.DataFrame({"id": self._data.ids, "length": self._data.lengths, "windows": self._counts})
