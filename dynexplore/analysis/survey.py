"""Many trajectories at once: a few channels of each, thinned to what a picture can show."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dynexplore._base.wording import count
from dynexplore.analysis.signals import read_signals
from dynexplore.data.slots import Indices
from dynexplore.data.step_columns import read_usable
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.errors import DatasetChangedError, DatasetError
from dynexplore.io import files

MAX_TRAJECTORIES = 200
MAX_FETCHED = 16  # Of a dataset at a URL.
MAX_STEPS = 5_000_000  # Read in all. Fewer trajectories are taken if they are long.
NEIGHBOURS, VAST = 8, 10_000
POINTS = 300
OUTLIERS = 5


@dataclass(frozen=True)
class Line:
    """``values`` is ``[len(steps), channels]``, with NaN at a step that is excluded or not valid."""

    id: str
    steps: Indices
    values: NDArray[np.float64]


@dataclass(frozen=True)
class Survey:
    """``lines`` of trajectories from all over a set of ``total``."""

    lines: list[Line]
    total: int

    def scope(self) -> str:
        whole = count(self.total, "trajectory")
        return whole if len(self.lines) == self.total else f"{len(self.lines):,} of {whole}"


@dataclass(frozen=True)
class Band:
    """One channel at ``progress`` from 0 to 1 through each trajectory.

    Attributes:
        curves: ``[trajectory, progress]``.
        low, middle, high: The 10th, 50th and 90th percentile.
        outliers: The curves that lie farthest outside the band, the worst first.
    """

    progress: NDArray[np.float64]
    curves: NDArray[np.float64]
    low: NDArray[np.float64]
    middle: NDArray[np.float64]
    high: NDArray[np.float64]
    outliers: list[int]


def survey(data: TrajectorySet, field: str, channels: Sequence[int], limit: int = MAX_TRAJECTORIES) -> Survey:
    """Trajectories that cannot be read are passed over. The audit names them."""
    limit = min(limit, MAX_FETCHED) if files.is_remote(data.path) else limit
    limit = max(1, min(limit, len(data) * MAX_STEPS // max(1, int(data.lengths.sum()))))
    lines = []
    for position in _spread(len(data), limit):
        id, length = data.ids[position], int(data.lengths[position])
        try:
            [signal] = read_signals(data, id, {field: tuple(channels)})
            usable = read_usable(data.select([id]))
        except DatasetChangedError:
            raise
        except DatasetError:
            continue
        steps = np.linspace(0, length - 1, min(length, POINTS)).round().astype(np.int64)
        values = signal.values[steps].astype(np.float64)
        if signal.is_sparse and len(known := np.flatnonzero(np.isfinite(signal.values[:, 0]))):
            values[:, 0] = np.interp(
                steps, known, signal.values[known, 0], np.nan, np.nan
            )  # A score with a stride.
        values[~np.isfinite(values)] = np.nan
        if usable is not None:
            values[~usable[steps]] = np.nan
        lines.append(Line(id, steps, values))
    return Survey(lines, len(data))


def _spread(total: int, limit: int) -> Indices:
    """Positions from all over a set. In a vast one they come in groups, so that fewer files are opened."""
    size = min(NEIGHBOURS, limit) if total > VAST else 1
    firsts = np.linspace(0, total - size, min(limit // size, total)).astype(np.int64)
    return np.unique(firsts[:, None] + np.arange(size))


def band(lines: Sequence[Line]) -> Band:
    """The band of the lines' first channel."""
    progress = np.linspace(0, 1, POINTS)
    curves = np.array(
        [np.interp(progress * line.steps[-1], line.steps, line.values[:, 0]) for line in lines]
    ).reshape(-1, POINTS)
    known, levels = ~np.isnan(curves).all(axis=0), np.full((3, POINTS), np.nan)
    if known.any():
        levels[:, known] = np.nanquantile(curves[:, known], [0.1, 0.5, 0.9], axis=0)
    low, middle, high = levels
    outside = np.nan_to_num(np.maximum(low - curves, curves - high)).max(axis=1)
    usual_width = np.median((high - low)[known]) if known.any() else 0
    worst = np.argsort(-outside, kind="stable")[:OUTLIERS]
    return Band(progress, curves, low, middle, high, [int(n) for n in worst if outside[n] > usual_width / 5])
