"""Steps at which a rotation's numbers leap to other numbers for nearly the same rotation."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from dynexplore.analysis.examination.columns import Mask, Rows, by_column, median

Form = Literal["quaternion", "rotation vector", "angle"]
FULL_TURNS = (2 * np.pi, 360.0)
MIN_LEAP = 0.9  # A quaternion that changes its sign moves some channel by 1 or more.


class Flip(NamedTuple):
    """``channels`` of a field leap ``times`` times, first from ``step`` to the next.

    Attributes:
        nearness: How near an angle stays to where it wraps, as the mean cosine of the distance. 1 for other forms.
    """

    form: Form
    channels: tuple[int, ...]
    step: int
    times: int
    nearness: float = 1


def flips(rows: Rows) -> Iterator[Flip]:
    """The rotations that flip in a field's ``[T, channel]``. They are recognised by value, and not by name."""
    changes = np.abs(np.diff(rows, axis=0))
    largest = np.fmax.reduce(changes, initial=0)
    if len(rows) < 4 or largest.max() < MIN_LEAP:
        return
    is_free = np.ones(rows.shape[1], bool)
    leaps = largest > np.maximum(MIN_LEAP, 8 * median(changes))
    for size, find in ((4, _of_quaternion), (3, _of_vector), (1, _of_angle)):
        firsts = np.flatnonzero(np.convolve(leaps, np.ones(size), "valid")) if size <= len(leaps) else ()
        for first in firsts:
            channels = slice(first, first + size)
            if is_free[channels].all() and (found := find(rows[:, channels])):
                form, steps, nearness = found
                is_free[channels] = False
                yield Flip(
                    form, tuple(range(first, channels.stop)), int(steps.argmax()), int(steps.sum()), nearness
                )


def _of_quaternion(rows: Rows) -> tuple[Form, Mask, float] | None:
    # A gripper's command of 1 or -1, beside three that are near 0, has unit length too.
    if (np.abs(np.linalg.norm(rows, axis=1) - 1) > 0.01).any() or (median(np.abs(rows)) == 1).any():
        return None
    steps = _is_smooth_as(rows, -rows[1:])
    return ("quaternion", steps, 1) if steps.any() else None


def _of_vector(rows: Rows) -> tuple[Form, Mask, float] | None:
    angles = np.linalg.norm(rows, axis=1, keepdims=True)
    if (angles > 1.01 * np.pi).any():
        return None
    steps = _is_smooth_as(rows, (rows * (1 - 2 * np.pi / angles))[1:])
    leaping = (np.abs(np.diff(rows, axis=0))[steps] > 0.5).sum(axis=1)  # One alone may be an angle.
    return ("rotation vector", steps, 1) if (leaping > 1).any() else None


def _of_angle(rows: Rows) -> tuple[Form, Mask, float] | None:
    low, high = np.fmin.reduce(rows[:, 0]), np.fmax.reduce(rows[:, 0])
    for turn in FULL_TURNS:
        for seam in (turn / 2, turn):
            if low >= seam - 1.001 * turn and high <= seam + 0.001 * turn:
                steps = _is_smooth_as(rows, rows[1:] - turn * np.sign(np.diff(rows, axis=0)))
                if steps.any():
                    return "angle", steps, by_column(np.nanmean, np.cos((rows - seam) * 2 * np.pi / turn))[0]
    return None


def _is_smooth_as(rows: Rows, equivalent: Rows) -> Mask:
    """The steps that leap, but go on at the pace of their neighbours if the next row is replaced by its equivalent.

    A command that switches between two values stands still on both sides, so it does not pass for a wrap.
    """
    stored, mended = (np.linalg.norm(after - rows[:-1], axis=1) for after in (rows[1:], equivalent))
    is_leap = mended < stored / 8
    others = np.pad(np.where(is_leap, 0, np.nan_to_num(stored)), 4)
    pace = np.lib.stride_tricks.sliding_window_view(others, 9).max(axis=1)
    return np.asarray(is_leap & (mended <= 5 * pace + stored / 1000))
