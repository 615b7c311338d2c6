"""A camera over one trajectory, as thumbnails: whether it is blank, frozen or stale."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from dynexplore.analysis.audits.damage import PICTURE_BYTES
from dynexplore.analysis.quality.motion import Motion, Rows
from dynexplore.data.meaning import colour_axis
from dynexplore.data.parallel import map_pictures
from dynexplore.data.reader import Piece
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.errors import DatasetError

THUMBNAIL = 24  # Cells on the shorter side, at least. A cell's mean hides a codec's noise, but not a motion.
CODEC_LEVELS = 2.0
MIN_FROZEN_STEPS = 8
MAX_STALE_STEPS = 4


def true_cameras(data: TrajectorySet) -> list[str]:
    return [name for name, field in data.fields.items() if field.is_image]


def examined_steps(data: TrajectorySet, cameras: Sequence[str], *, all_frames: bool) -> dict[int, int]:
    """How many steps to look at, by position: pairs of neighbours from all over the dataset, within the budget."""
    step_bytes = sum(data.fields[name].row_bytes for name in cameras)
    budget, total = PICTURE_BYTES // max(1, step_bytes), int(data.lengths.sum())
    if not cameras or all_frames or total <= budget:
        return dict(enumerate(data.lengths.tolist() if cameras else ()))
    firsts = np.linspace(0, len(data) - 1, max(1, len(data) * budget // total // 2)).astype(int).tolist()
    steps = {}
    for position in sorted(
        {neighbour for first in firsts for neighbour in (first, first + 1) if neighbour < len(data)}
    ):
        if budget > 0:
            steps[position] = min(budget, int(data.lengths[position]))
            budget -= steps[position]
    return steps


def films(data: TrajectorySet, camera: str, examined: Mapping[int, int]) -> Iterator["Film | None"]:
    """For each position, the film of so many steps. None if it is damaged, which the audit reports."""
    items = [[Piece(int(data.rows[position]), camera, 0, steps)] for position, steps in examined.items()]
    for blocks in map_pictures(data.reader, items, _thumbnails):
        try:
            yield Film(np.concatenate(list(blocks)), is_bytes=data.fields[camera].dtype == np.uint8)
        except DatasetError:
            yield None


class Film:
    def __init__(self, frames: NDArray[np.float32], *, is_bytes: bool) -> None:
        self.frames, self._tolerance = frames, CODEC_LEVELS if is_bytes else 0

    @property
    def blank(self) -> NDArray[np.bool_]:
        """Which frames are of one colour."""
        return np.asarray((np.ptp(self.frames, axis=1) <= self._tolerance).all(axis=1))

    @property
    def is_blank_throughout(self) -> bool:
        return len(self.frames) >= MIN_FROZEN_STEPS and bool(
            (np.ptp(self.frames, axis=(0, 1)) <= self._tolerance).all()
        )

    def frozen(self, motion: Motion, rows: Rows) -> list[tuple[int, int]]:
        """The stretches ``start:stop`` that repeat the frame before them while the robot travels."""
        found, first, blank = [], 0, self.blank
        for step in range(1, len(self.frames) + 1):
            if (
                step == len(self.frames)
                or self._distance(self.frames[step], self.frames[first]) > self._tolerance
            ):
                if step - first > MIN_FROZEN_STEPS and not blank[first] and motion.travels(rows[first:step]):
                    found.append((first + 1, step))
                first = step
        return found

    def stale_steps(self, before: "Film") -> int:
        """How many first frames are the last of the trajectory before, until the picture leaps to this one's scene."""
        start = self.frames[: MAX_STALE_STEPS + MIN_FROZEN_STEPS]
        stale = next(
            (
                n
                for n, frame in enumerate(start)
                if self._distance(frame, before.frames[-1]) > self._tolerance
            ),
            0,
        )
        if not 0 < stale <= MAX_STALE_STEPS or len(start) < stale + 3:
            return 0
        leap, *later = np.abs(np.diff(start[stale - 1 :], axis=0)).mean(axis=(1, 2))
        return stale if leap > 5 * max(later) else 0

    @staticmethod
    def _distance(one: NDArray[np.float32], other: NDArray[np.float32]) -> float:
        return float(np.abs(one - other).max())


def _thumbnails(block: NDArray[np.generic]) -> NDArray[np.float32]:
    """``[T, cell, colour]``."""
    axis = colour_axis(block.shape[1:])
    block = block[..., None] if axis is None else np.moveaxis(block, axis + 1, 3)
    cell = max(1, min(block.shape[1:3]) // THUMBNAIL)
    height, width = (size // cell * cell for size in block.shape[1:3])
    offsets = range(0, cell, -(-cell // 4))
    total = sum(block[:, y:height:cell, x:width:cell].astype(np.float32) for y in offsets for x in offsets)
    return np.asarray(np.nan_to_num(total) / len(offsets) ** 2).reshape(len(block), -1, block.shape[3])
