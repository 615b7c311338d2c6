"""Predicted chunks, such as a policy's next H actions, beside the rows that they predict."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dynexplore.data.catalog import extra_rows
from dynexplore.data.slots import Slots
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.sampling.plan.flags import read_step_flags


@dataclass(frozen=True)
class Chunks:
    """The chunks of one trajectory of ``length`` steps, one at each of its B usable steps.

    Attributes:
        predicted: ``[B, H, C]``.
        truth: ``[rows, C]``, the whole field.
        counts: bool ``[B, H]``, the slots that lie in their anchor's run and are not NaN.
    """

    length: int
    slots: Slots
    predicted: NDArray[np.float64]
    truth: NDArray[np.float64]
    counts: NDArray[np.bool_]

    def squares(self) -> NDArray[np.float64]:
        """``[T, C]``: each chunk's mean squared error over the slots that count, or NaN if none does."""
        squares = np.full((self.length, self.truth.shape[1]), np.nan)
        with np.errstate(invalid="ignore", over="ignore"):
            each = np.square(self.predicted - self.truth[self.slots.steps])
            sums = each.sum(axis=1, where=self.counts[..., None])
            squares[self.slots.anchors] = sums / self.counts.sum(axis=1, keepdims=True)
        return squares

    def end_to_end(self, wanted: int | None) -> tuple[NDArray[np.float64], tuple[int, ...]]:
        """Rows like ``truth`` from chunks that follow one another, as if each were played out, and where they start.

        The chunk at step ``wanted`` is among them, and cuts short the one before it.
        """
        rows, starts, free = np.full_like(self.truth, np.nan), [], 0
        for chunk in np.flatnonzero(self.counts.any(axis=1)).tolist():
            if (anchor := int(self.slots.anchors[chunk])) >= free or anchor == wanted:
                steps = self.slots.steps[chunk, self.counts[chunk]]
                rows[anchor:free] = np.nan
                rows[steps] = self.predicted[chunk, self.counts[chunk]]
                free = int(steps[-1]) + 1
                starts.append(int(steps[0]))
        return rows, tuple(starts)


def is_chunked(data: TrajectorySet, truth: str, other: str) -> bool:
    """Whether a row of ``other`` is several rows of ``truth``."""
    row, chunk = data.fields[truth].shape, data.fields[other].shape
    return len(chunk) == len(row) + 1 and chunk[1:] == row and chunk[0] > 1


def read_chunks(data: TrajectorySet, id: str, truth: str, other: str) -> Chunks:
    runs = read_step_flags(data.select([id])).runs()
    horizon = data.fields[other].shape[0]
    slots = runs.slots(runs.every(), range(horizon), of_state=bool(extra_rows(truth)))
    channels = data.fields[truth].channels
    predicted = data.read(id, other)[slots.anchors].reshape(-1, horizon, channels).astype(np.float64)
    rows = data.read(id, truth).reshape(-1, channels).astype(np.float64)
    return Chunks(data.length_of(id), slots, predicted, rows, slots.real & ~np.isnan(predicted).any(axis=2))
