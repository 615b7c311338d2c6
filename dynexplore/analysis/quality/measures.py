"""What can be measured of one trajectory alone, given how the dataset usually moves."""

from typing import Any

import numpy as np

from dynexplore.analysis.examination.columns import Rows, by_column, complete_rows, evenly_spaced, median
from dynexplore.analysis.examination.motion import Motion

JUMP = 10  # Times the usual largest change.
MAX_LAG = 30
MAX_PAIRED_STEPS = 2000
UNEXPLAINED = 0.1  # A state follows an action if it leaves at most this share of its variance unexplained.
MOMENTS = 32  # Rows of each trajectory that are kept, to compare its actions with its neighbours'.
SPECTRUM_FLOOR = 0.05  # The arc ends where the spectrum stays under this share of its peak.


class Measures:
    """Called with a trajectory's rows, it gives the measures that need no other trajectory."""

    def __init__(self, motion: Motion) -> None:
        self._motion = motion
        change = median(motion.sampled.change)
        largest = median(motion.sampled.largest)
        usual = np.maximum(change, largest) if len(motion.data) > 2 else change
        self._jump = np.where(change > 0, np.maximum(JUMP * usual, motion.scale / 4), np.inf)

    def __call__(self, rows: Rows) -> dict[str, Any]:
        usable = rows[~np.isnan(rows).all(axis=1)]
        start = max(self._at_rest(usable), self._settling(usable))
        end = self._at_rest(usable[::-1])
        moving = usable[start : max(start, len(usable) - end)]
        posture = complete_rows(self._motion.posture(moving))
        speeds = np.linalg.norm(np.diff(posture, axis=0), axis=1)
        changes, bends = (np.nansum(np.square(np.diff(rows, order, axis=0)), axis=0) for order in (1, 2))
        known = complete_rows(moving)
        return {
            "idle_start": start,
            "idle_end": end,
            "lag": self._lag(rows),
            "jumps": self._jumps(rows),
            "pause": _longest_pause(posture),
            "smoothness": 1 / spectral_arc_length(speeds),
            "steps": len(usable),
            "roughness": np.sqrt(bends / changes),
            "moments": known[evenly_spaced(len(known), MOMENTS)].astype(np.float32),
        }

    def _settling(self, rows: Rows) -> int:
        """The first steps in which a simulated arm only settles after a reset.

        Its relative actions are then zero, and the last one, the gripper's, is held.
        """
        motion = self._motion
        actions = rows[:, : motion.action_columns]
        if motion.action_columns < 4 or actions[0, :-1].any():
            return 0
        steps = int((actions != actions[0]).any(axis=1).argmax())
        if steps < 2 or motion.travels(rows[:steps]):
            return 0
        changes = np.abs(np.diff(rows[:steps, motion.is_live], axis=0)) / motion.scale[motion.is_live]
        speeds = np.fmax.reduce(changes, axis=1, initial=0)
        return steps if speeds[-1] <= speeds.max() / 10 else 0

    def _at_rest(self, rows: Rows) -> int:
        """The steps before the one that starts the first motion."""
        motion = self._motion
        if motion.is_live.any():
            live = motion.is_live
            noise, scale = motion.noise[live], motion.scale[live]
            far = np.maximum(8 * noise, scale / 50)
        else:  # No channel stands out from its noise, so any change counts as motion.
            live = np.ones_like(motion.is_live)
            noise, scale = 0 * motion.noise, motion.scale
            far = noise
        away = np.abs(rows[:, live] - rows[:1, live])
        is_far = away > far
        if not is_far.any():
            return len(rows)
        first = int(is_far.any(axis=1).argmax())
        # A motion starts slowly, so go back to where it left the noise.
        has_left = (away[:first] > np.maximum(5 * noise, scale / 1000))[:, is_far[first]].any(axis=1)
        return int(np.flatnonzero(~has_left)[-1])

    def _lag(self, rows: Rows) -> int | None:
        """By how many steps the states follow their targets, or None if no action is a target.

        Each action is paired with the state that is nearest to it at any lag, if one is near.
        """
        motion = self._motion
        is_usable = np.isfinite(rows).sum(axis=1) > 0
        steps = slice(first := is_usable.argmax(), first + MAX_PAIRED_STEPS)
        rows, is_usable = rows[steps], is_usable[steps]
        rows = np.where(np.isnan(rows), by_column(np.nanmean, rows), rows)
        actions = rows[:, ~motion.is_state]
        states = np.nan_to_num(rows[:, motion.is_state])
        least_motion = np.maximum(3 * motion.noise, motion.scale / 50)[~motion.is_state]
        actions = actions[:, actions.std(axis=0) > least_motion]
        if not actions.size or not states.size or is_usable.sum() < 8:
            return None
        errors = []
        for lag in range(min(MAX_LAG, is_usable.sum() // 3) + 1):
            both = np.flatnonzero(is_usable[: len(rows) - lag] & is_usable[lag:])
            asked, reached = actions[both], states[both + lag]
            squares = (
                np.square(asked).sum(axis=0)[:, None] + np.square(reached).sum(axis=0) - 2 * asked.T @ reached
            )
            errors.append(squares / len(asked) / actions.var(axis=0)[:, None])
        errors = list(np.nan_to_num(errors, nan=np.inf))  # NaN is a lag that no two usable steps have.
        nearest = np.min(errors, axis=0)
        paired = np.flatnonzero(nearest.min(axis=1) < UNEXPLAINED)
        errors_of_pairs = np.array(errors)[:, paired, nearest.argmin(axis=1)[paired]]
        return int(errors_of_pairs.sum(axis=1).argmin()) if len(paired) else None

    def _jumps(self, rows: Rows) -> int:
        """How many steps leap. An angle that wraps does not count, nor does a motion that is fast for several steps."""
        changes = np.abs(np.diff(rows, axis=0))
        is_angle = np.fmax.reduce(rows) - np.fmin.reduce(rows) <= 2.001 * np.pi
        changes = np.where(is_angle & (changes > 1.8 * np.pi), 2 * np.pi - changes, changes)
        jumps = 0
        for step in np.flatnonzero((changes > self._jump).any(axis=1)):
            nearby = median(changes[max(0, step - 3) : step + 4])
            jumps += bool((changes[step] > np.fmax(self._jump, JUMP * nearby)).any())
        return jumps


def spectral_arc_length(speeds: Rows) -> float:
    """The length of the curve that the speed's spectrum draws. One even reach gives about 1.4, and hesitation more."""
    if len(speeds) < 8 or not speeds.any():
        return np.nan
    spectrum = np.abs(np.fft.rfft(speeds, 8 << len(speeds).bit_length()))
    spectrum /= spectrum.max()
    spectrum = spectrum[: np.flatnonzero(spectrum >= SPECTRUM_FLOOR)[-1] + 1]
    return float(np.hypot(1 / (len(spectrum) - 1), np.diff(spectrum)).sum())


def _longest_pause(posture: Rows) -> int | None:
    """The most steps in a row at under a tenth of the trajectory's mean pace. Four steps at a time hide the noise."""
    if len(posture) < 8 or not posture.size:
        return None
    pace = np.linalg.norm(posture[4:] - posture[:-4], axis=1)
    edges = np.flatnonzero(np.diff(pace < pace.mean() / 10, prepend=False, append=False))
    return int((edges[1::2] - edges[::2] + 3).max(initial=0))
