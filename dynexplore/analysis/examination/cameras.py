"""A camera over one trajectory. It is decoded once, into thumbnails that every check shares."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore.analysis.examination.columns import Mask, Rows
from dynexplore.analysis.examination.motion import Motion
from dynexplore.analysis.examination.thumbnails import Thumbnails, sharpness, thumbnails, to_grey, to_grid
from dynexplore.analysis.examination.timing import delay_fits, frame_repeats
from dynexplore.data.catalog import extra_rows

CODEC_LEVELS = 2.0  # By how much a codec can make two thumbnails of one picture differ.
MIN_FROZEN_STEPS = 8
MAX_STALE_STEPS = 4
HEAD_STEPS = MAX_STALE_STEPS + MIN_FROZEN_STEPS  # The first steps, in which stale frames are looked for.


@dataclass(frozen=True)
class CameraSummary:
    """What is kept of the examined ``steps`` of one camera.

    Attributes:
        blank: For each of the steps, whether it shows one colour.
        frozen: For each of the steps, whether it repeats a picture while the robot travels.
        is_blank_throughout: Whether all of them show the same colour.
        mean_picture: The mean picture, ``[GRID_CELLS, GRID_CELLS, colour]``.
        activity: How much each cell of that picture varies over time.
        change: How much the picture changes after each step but the last.
        repeats: How many times each picture is written, or NaN if that is unknown.
        delays: ``[window, delay]``, from ``delay_fits``.
        opening: If the first picture is shown briefly and then another scene, for how many steps, and that picture.
        last: The trajectory's last picture.
    """

    steps: range
    blank: Mask
    frozen: Mask
    is_blank_throughout: bool
    mean_picture: Rows
    activity: Rows
    sharpness: float
    change: NDArray[np.float32]
    repeats: float
    delays: Rows
    opening: tuple[int, NDArray[Any]] | None
    last: NDArray[Any]


def summarise_camera(
    motion: Motion, id: str, camera: str, steps: range, rows: Rows, usable: Mask
) -> CameraSummary:
    """Decode ``steps`` of a camera. ``rows`` and ``usable`` are those of the whole trajectory."""
    data, length = motion.data, len(usable)
    tolerance = CODEC_LEVELS if data.fields[camera].dtype == np.uint8 else 0

    def read(start: int, stop: int) -> Iterator[NDArray[Any]]:
        stop += extra_rows(camera) * (stop == length)  # A final row must decode too.
        for first, end in data.fields[camera].blocks(stop - start):
            yield data.read(id, camera, start + first, start + end)

    small, sharpnesses = [], []
    for block in read(steps.start, steps.stop):
        small.append(thumbnails(block))
        sharpnesses.append(sharpness(block[:: 1 + len(block) // 8]))
    frames = np.concatenate(small)[: len(steps)]
    # Stale frames are found at the trajectory's ends, which the examined steps may not reach.
    head, last = frames[:HEAD_STEPS], frames[-1]
    if steps.start > 0:
        head = np.concatenate([*map(thumbnails, read(0, min(HEAD_STEPS, length)))])[:HEAD_STEPS]
    if steps.stop < length:
        last = np.concatenate([*map(thumbnails, read(length - 1, length))])[0]
    rows = rows[steps.start : steps.stop]
    is_usable = usable[steps.start : steps.stop]
    cells = frames.reshape(len(frames), -1, frames.shape[3])
    grey = to_grey(frames)
    is_even = [np.ptp(colour, axis=1) <= tolerance for colour in np.moveaxis(cells, 2, 0)]
    blank = np.logical_and.reduce(is_even)
    keeps_colour = (np.ptp(cells[:, 0], axis=0) <= tolerance).all()
    frozen = _frozen(frames, blank, tolerance, motion, rows) & is_usable
    is_dead = frozen.any() or (blank & is_usable).any()  # Such steps would pass for a delay.
    shown = is_usable if is_usable.any() else slice(None)
    return CameraSummary(
        steps=steps,
        blank=blank & is_usable,
        frozen=frozen,
        is_blank_throughout=len(frames) >= MIN_FROZEN_STEPS and blank.all() and keeps_colour,
        mean_picture=to_grid(frames[shown].mean(axis=0)),
        activity=to_grid(grey[shown].std(axis=0)),
        sharpness=float(np.median(sharpnesses)),
        change=np.sqrt(np.square(np.diff(grey, axis=0)).mean(axis=(1, 2))),
        repeats=frame_repeats(grey, is_usable, tolerance),
        delays=np.empty((0, 0)) if is_dead else delay_fits(motion.posture(rows), grey),
        opening=_opening(head, tolerance) if usable[0] else None,
        last=last.astype(np.float16 if tolerance else np.float32),
    )


def stale_steps(summary: CameraSummary, before: CameraSummary, is_bytes: bool) -> int:
    """For how many steps a trajectory starts with the last picture of the one before."""
    steps, first = summary.opening or (0, summary.last)
    return steps if _distance(first, before.last) <= CODEC_LEVELS * is_bytes else 0


def _frozen(frames: Thumbnails, blank: Mask, tolerance: float, motion: Motion, rows: Rows) -> Mask:
    frozen, first = np.zeros(len(frames), bool), 0
    for step in range(1, len(frames) + 1):
        if step == len(frames) or _distance(frames[step], frames[first]) > tolerance:
            if step - first > MIN_FROZEN_STEPS and not blank[first] and motion.travels(rows[first:step]):
                frozen[first + 1 : step] = True
            first = step
    return frozen


def _opening(head: Thumbnails, tolerance: float) -> tuple[int, Thumbnails] | None:
    steps = next((step for step, frame in enumerate(head) if _distance(frame, head[0]) > tolerance), 0)
    if not 0 < steps <= MAX_STALE_STEPS or len(head) < steps + 3:
        return None
    leap, *later = np.abs(np.diff(head[steps - 1 :], axis=0)).mean(axis=(1, 2, 3))
    return (steps, head[0].copy()) if leap > 5 * max(later) else None


def _distance(one: NDArray[Any], other: NDArray[Any]) -> float:
    return float(np.abs(one - other).max())
