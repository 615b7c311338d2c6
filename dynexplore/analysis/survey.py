"""Many trajectories at once: a few channels of each, thinned to what a picture can show."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dynexplore._base.wording import count
from dynexplore.analysis.examination.columns import evenly_spaced
from dynexplore.analysis.reading import skipping_damage, usable_steps
from dynexplore.analysis.signals import read_signals
from dynexplore.data.slots import Indices
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.io import files

MAX_TRAJECTORIES = 200
MAX_FETCHED = 16  # Of a dataset at a URL.
MAX_STEPS = 5_000_000  # Read in all. Fewer trajectories are taken if they are long.
VAST = 10_000  # Of more trajectories than this, groups of neighbours are taken.
NEIGHBOURS = 8
POINTS = 300  # Of one line.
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
    for position in _positions(len(data), limit):
        with skipping_damage():
            lines.append(_line(data, data.ids[position], field, tuple(channels)))
    return Survey(lines, len(data))


def _line(data: TrajectorySet, id: str, field: str, channels: tuple[int, ...]) -> Line:
    [signal] = read_signals(data, id, {field: channels})
    steps = evenly_spaced(data.length_of(id), POINTS)
    values = signal.values[steps].astype(np.float64)
    if signal.is_sparse and len(known := np.flatnonzero(np.isfinite(signal.values[:, 0]))):
        # A score may have a value only every few steps, and thinning could miss them all.
        values[:, 0] = np.interp(steps, known, signal.values[known, 0], np.nan, np.nan)
    values[~np.isfinite(values)] = np.nan
    values[~usable_steps(data, id)[steps]] = np.nan
    return Line(id, steps, values)


def _positions(total: int, limit: int) -> Indices:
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
