"""The one plan: which anchor each index stands for, and which rows fill its slots."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from dynexplore.data.slots import Indices, Slots
from dynexplore.sampling.plan.intervals import Intervals
from dynexplore.sampling.plan.runs import Anchors, Runs


@dataclass(frozen=True)
class Plan:
    """A batch before any data is read: its ``anchors``, and the ``slots`` of each key.

    The copy, the tables and the figures all read this, so they cannot disagree.
    """

    anchors: Anchors
    slots: Mapping[str, Slots]
    indices: Indices | None = None  # Of the samples, where they have any.


class SampleIndex:
    """Numbers the anchors ``first[r]`` to ``last[r]`` of each run r, in order of trajectory and step.

    Attributes:
        counts: int64 ``[N]``, the anchors of each trajectory.
    """

    def __init__(self, runs: Runs, first: Indices, last: Indices) -> None:
        self.runs, self._first = runs, first
        self._before_run = np.cumsum(np.append(0, np.maximum(last - first + 1, 0)))
        self._before_trajectory = self._before_run[
            runs.positions.searchsorted(np.arange(len(runs.counts) + 1))
        ]
        self._run_of, self._index_to_step = Intervals(self._before_run), first - self._before_run[:-1]
        self.counts: Indices = np.diff(self._before_trajectory)

    def __len__(self) -> int:
        return int(self._before_run[-1])

    def anchors(self, indices: Indices) -> Anchors:
        """The anchors with these numbers, which must be in range."""
        runs = self._run_of.find(indices)
        return Anchors(self.runs.positions.take(runs), indices + self._index_to_step.take(runs), runs)

    def indices_of(self, position: int) -> Indices:
        """The numbers of one trajectory's anchors."""
        return np.arange(*self._before_trajectory[position : position + 2])

    def nearest(self, position: int, step: int) -> tuple[int, int]:
        """The number and the step of the anchor nearest to ``step``, in a trajectory that has one."""
        runs = np.arange(*self.runs.positions.searchsorted([position, position + 1]))
        sizes = self._before_run[runs + 1] - self._before_run[runs]
        runs, sizes = runs[sizes > 0], sizes[sizes > 0]
        steps = np.clip(step, self._first[runs], self._first[runs] + sizes - 1)
        best = np.abs(steps - step).argmin()
        return int(self._before_run[runs[best]] + steps[best] - self._first[runs[best]]), int(steps[best])


class ChosenIndex(SampleIndex):
    """Some anchors of another index, in the order of ``indices``."""

    def __init__(self, whole: SampleIndex, indices: Indices) -> None:
        self.runs, self._anchors = whole.runs, whole.anchors(indices)
        self._in_order = np.lexsort((self._anchors.steps, self._anchors.positions))
        self.counts = np.bincount(self._anchors.positions, minlength=len(whole.counts))
        self._before_trajectory = np.cumsum(np.append(0, self.counts))

    def __len__(self) -> int:
        return len(self._anchors)

    def anchors(self, indices: Indices) -> Anchors:
        own = self._anchors
        return Anchors(own.positions.take(indices), own.steps.take(indices), own.runs.take(indices))

    def indices_of(self, position: int) -> Indices:
        """The numbers of one trajectory's anchors, by rising step."""
        return self._in_order[slice(*self._before_trajectory[position : position + 2])]

    def nearest(self, position: int, step: int) -> tuple[int, int]:
        steps = self._anchors.steps[indices := self.indices_of(position)]
        best = np.abs(steps - step).argmin()
        return int(indices[best]), int(steps[best])

    def digest(self) -> str:
        """A digest of the chosen anchors, by which a loader's state knows them again."""
        return hashlib.sha256(
            np.stack([self._anchors.positions, self._anchors.steps]).astype("<i8").tobytes()
        ).hexdigest()[:16]
