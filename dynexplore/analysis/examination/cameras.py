"""A camera over one trajectory. It is decoded once, into thumbnails that every check shares."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore.analysis.examination.columns import Mask, Rows
from dynexplore.analysis.examination.motion import Motion
from dynexplore.analysis.examination.thumbnails import Thumbnails, greyed, sharpness, shrunk, thumbnails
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
        blank, frozen: For each of the steps, whether it has one colour, or repeats a picture while the robot travels.
        look, activity: The mean picture ``[LOOK, LOOK, colour]``, and how much each cell varies, ``[LOOK, LOOK]``.
        change: How much the picture changes after each step but the last.
        repeats: How many times each picture is written, or NaN if that cannot be told.
        delays: ``[window, delay]``, from ``delay_fits``.
        opening: How many steps show the first picture before a leap to another scene, and that picture. Or None.
        last: The trajectory's last picture.
    """

    steps: range
    blank: Mask
    frozen: Mask
    is_blank_throughout: bool
    look: Rows
    activity: Rows
    sharpness: float
    change: NDArray[np.float32]
    repeats: float
    delays: Rows
    opening: tuple[int, NDArray[Any]] | None
    last: NDArray[Any]


def read_film(motion: Motion, id: str, camera: str, steps: range, rows: Rows, usable: Mask) -> CameraSummary:
    """``rows`` and ``usable`` are of the whole trajectory."""
    data, length = motion.data, len(usable)
    tolerance = CODEC_LEVELS if data.fields[camera].dtype == np.uint8 else 0

    def read(start: int, stop: int) -> Iterator[NDArray[Any]]:
        stop += extra_rows(camera) * (stop == length)  # A final row must decode too.
        for first, end in data.fields[camera].blocks(stop - start):
            yield data.read(id, camera, start + first, start + end)

    parts = [
        (thumbnails(block), sharpness(block[:: 1 + len(block) // 8]))
        for block in read(steps.start, steps.stop)
    ]
    frames = np.concatenate([part for part, _ in parts])[: len(steps)]
    head = (
        frames if steps.start == 0 else np.concatenate([*map(thumbnails, read(0, min(HEAD_STEPS, length)))])
    )
    tail = (
        frames if steps.stop == length else np.concatenate([*map(thumbnails, read(length - 1, length))])[:1]
    )
    rows, counts = rows[steps.start : steps.stop], usable[steps.start : steps.stop]
    cells = frames.reshape(len(frames), -1, frames.shape[3])
    blank = np.logical_and.reduce(
        [np.ptp(colour, axis=1) <= tolerance for colour in np.moveaxis(cells, 2, 0)]
    )
    grey = greyed(frames)
    shown = counts if counts.any() else slice(None)
    film = CameraSummary(
        steps,
        blank & counts,
        _frozen(frames, blank, tolerance, motion, rows) & counts,
        len(frames) >= MIN_FROZEN_STEPS and blank.all() and (np.ptp(cells[:, 0], axis=0) <= tolerance).all(),
        shrunk(frames[shown].mean(axis=0)),
        shrunk(grey[shown].std(axis=0)),
        float(np.median([value for _, value in parts])),
        np.sqrt(np.square(np.diff(grey, axis=0)).mean(axis=(1, 2))),
        frame_repeats(grey, counts, tolerance),
        np.empty((0, 0)),
        _opening(head[:HEAD_STEPS], tolerance) if usable[0] else None,
        tail[-1].astype(np.float16 if tolerance else np.float32),
    )
    if film.frozen.any() or film.blank.any():  # Such steps would pass for a delay.
        return film
    return dataclasses.replace(film, delays=delay_fits(motion.posture(rows), grey))


def stale_steps(film: CameraSummary, before: CameraSummary, is_bytes: bool) -> int:
    """How many first frames are the last of the trajectory before."""
    steps, first = film.opening or (0, film.last)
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
