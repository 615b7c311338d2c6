"""When things change: whether rows and frames are repeated, and by how much the pictures trail the joints."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore.analysis.examination.columns import Mask, Rows, evenly_spaced, quantile

MAX_REPEATS = 8  # A longer standstill is a rest.
MIN_CHANGES = 8
MAX_DELAY = 30
DELAYS = np.arange(-MAX_DELAY, MAX_DELAY + 1)
WINDOW = 140  # A delay is fitted to windows of this many steps, or up to twice as many.
MIN_WINDOW = 30  # A shorter trajectory is one window, if it has this many steps.
MAX_WINDOWS = 8
# A change over one step is sharp in time, and one over four steps rises above the noise of a slow motion.
SPANS = (1, 4)
MAX_SPEEDS = 32
FIT_ROUNDS = 30


def row_repeats(rows: Rows) -> float:
    """How many times each row is written, or NaN if too little moves."""
    changes = np.abs(np.diff(rows, axis=0))
    least = np.where(changes > 0, changes, np.inf).min(axis=0, initial=np.inf)
    return _repeats((changes / least).max(axis=1, initial=0))


def frame_repeats(grey: NDArray[Any], usable: Mask, tolerance: float) -> float:
    """How many times each of the thumbnails ``[T, height, width]`` is written, or NaN if too little moves.

    A codec makes a repeated frame differ a little, so a frame is new only if it changes about as much as those nearby.
    """
    if len(grey) <= MIN_CHANGES:
        return np.nan
    differences = np.abs(np.diff(grey, axis=0)).reshape(len(grey) - 1, -1)
    changes = np.sqrt(np.square(differences).mean(axis=1))
    nearby = np.lib.stride_tricks.sliding_window_view(np.pad(changes, 2), 5).max(axis=1)
    is_new = (changes > nearby / 4) & (differences.max(axis=1) > 2 * tolerance)
    least = quantile(changes[is_new], 0.05)
    return _repeats(np.where(usable[1:] & usable[:-1], is_new * changes / least, np.nan))


def _repeats(changes: Rows) -> float:
    """The mean number of steps between two large changes. ``changes`` are in units of the smallest that occurs.

    Small changes are left out because a coarse sensor, or a coarse picture, also stands still during a slow motion.
    It then moves on by one unit, while a repeated row catches up with all the steps that it missed.
    """
    steps = np.flatnonzero(changes != 0)
    waits = np.diff(steps)
    sizes = np.minimum(changes[steps[1:]], changes[steps[:-1]])
    is_counted = (waits <= MAX_REPEATS) & (sizes >= 1.8)
    return float(waits[is_counted].mean()) if is_counted.sum() >= MIN_CHANGES else np.nan


def delay_fits(posture: Rows, grey: NDArray[Any]) -> Rows:
    """``[window, delay]``: how well the joints' speeds explain the pictures' change so many steps later.

    A fit is minus the logarithm of the share of the variance that is left. So it is 0 where nothing is explained,
    and the fits of several windows add up as evidence does.
    """
    fits, windows = [], max(1, len(grey) // WINDOW)
    edges = np.linspace(0, len(grey), windows + 1).astype(int)
    for number in evenly_spaced(windows, MAX_WINDOWS).tolist():
        joints, pictures = (part[edges[number] : edges[number + 1]] for part in (posture, grey))
        if (~np.isnan(joints).any(axis=1)).sum() < MIN_WINDOW:
            continue
        ranges = np.fmax.reduce(joints) - np.fmin.reduce(joints)
        moving = [c for c in np.argsort(-ranges)[:MAX_SPEEDS] if ranges[c] > 0.02]
        if moving and ranges.max() > 0.1:
            fits.append(np.mean([_fits(joints[:, moving], pictures, span) for span in SPANS], axis=0))
    return np.reshape(fits, (-1, len(DELAYS)))


def _fits(joints: Rows, pictures: NDArray[Any], span: int) -> Rows:
    """``[delay]``: the fits of one window, for changes over ``span`` steps."""
    # Square roots keep the few fastest steps from deciding alone.
    speeds = np.sqrt(np.abs(joints[span:] - joints[:-span]))
    change = np.square(pictures[span:] - pictures[:-span]).mean(axis=(1, 2)).astype(np.float64) ** 0.25
    is_known, size = ~np.isnan(speeds.sum(axis=1)), len(speeds)
    later = np.arange(size) + DELAYS[:, None]
    is_paired = (later >= 0) & (later < size) & is_known & is_known[later.clip(0, size - 1)]
    pairs = is_paired.sum(axis=1)[:, None, None]
    columns = np.concatenate(
        [np.broadcast_to(speeds, (len(DELAYS), *speeds.shape)), change[later.clip(0, size - 1), None]], axis=2
    )
    columns[~is_paired] = 0
    # The correlations among the speeds and the picture's change, at all delays at once.
    sums = columns.sum(axis=1, keepdims=True)
    products = columns.transpose(0, 2, 1) @ columns - sums.transpose(0, 2, 1) * sums / np.maximum(pairs, 1)
    sizes = np.sqrt(np.maximum(np.einsum("dcc->dc", products), 1e-9))
    explained = _explained(products / sizes[:, :, None] / sizes[:, None, :])
    fits = -np.log(1 - 0.98 * explained.clip(0, 1)) * pairs[:, 0, 0] / size
    return np.where(np.abs(DELAYS) <= size // 3, fits, 0)


def _explained(correlations: Rows) -> Rows:
    """For each matrix, the share of its last variable's variance that the others explain with no negative weight.

    A faster joint cannot make a calmer picture. With free weights, many joints would explain anything.
    """
    among, with_last = correlations[:, :-1, :-1], correlations[:, -1:, :-1]
    rate = 1 / np.maximum(np.abs(among).sum(axis=2).max(axis=1), 1)[:, None, None]
    weights = ahead = np.zeros_like(with_last)
    for number in range(FIT_ROUNDS):  # Projected gradient descent, with Nesterov's momentum.
        better = np.maximum(0, ahead + rate * (with_last - ahead @ among))
        weights, ahead = better, better + number / (number + 3) * (better - weights)
    return np.asarray(((2 * with_last - weights @ among) * weights).sum(axis=(1, 2)))
