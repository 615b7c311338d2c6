"""Notes on a recording: signals that mislead without being wrong, and what it lacks for a check."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from dynexplore._base.wording import some
from dynexplore.analysis.examination.columns import allowing_nan
from dynexplore.analysis.examination.examine import Examination
from dynexplore.analysis.examination.motion import Motion
from dynexplore.data.catalog import bare_name
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.formats.assembly import dig, sidecar

STATISTICS_TOLERANCE = 0.1  # Of a channel's range.


def recording_notes(exam: Examination) -> list[str]:
    if not len(exam.data):
        return []
    with allowing_nan():
        return [*_undecided(exam), *_copied_actions(exam.motion), *_against_declared(exam)]


def _undecided(exam: Examination) -> Iterator[str]:
    motion, total = exam.motion, exam.data.lengths.sum()
    if not exam.cameras:
        yield "It has no camera, so delays and swapped cameras could not be decided."
    elif exam.steps.sum() < total:
        yield (
            f"The cameras were examined at {exam.steps.sum() / total:.1%} of the steps, in "
            f"{np.count_nonzero(exam.steps):,} trajectories. all_frames=True (--all-frames) decodes the rest."
        )
    if not motion.places:
        yield "No field is known to be an action or a state, so the faults of their recording could not be decided."
    elif motion.is_state.all() or not motion.is_state.any():
        lacking = "action" if motion.is_state.all() else "state"
        yield f"It has no {lacking}, so whether the states follow their commands could not be decided."
    elif not exam.pairs:
        yield "No state plainly follows an action, so opposed actions could not be decided."


def _copied_actions(motion: Motion) -> Iterator[str]:
    size = motion.action_columns
    if not size or len(motion.labels) != 2 * size or not (motion.scale > 0).any():
        return
    if all(np.array_equal(rows[:, :size], rows[:, size:], equal_nan=True) for rows in motion.sample()):
        names = " and ".join(map(bare_name, motion.channels))
        yield f"{names} are equal at every step, so a policy that learns this action stays where it is."


def _against_declared(exam: Examination) -> Iterator[str]:
    """Where the values disagree with the action's declared bounds, or with LeRobot's stored statistics."""
    data, summary = exam.data, exam.summary
    stored = _stored_statistics(data)
    space = data.reader.catalog.metadata.get("action_space")
    for name, channels in exam.motion.channels.items():
        columns, size = exam.motion.columns_of[name], data.fields[name].channels
        low = np.fmin.reduce(summary.low[:, columns])
        high = np.fmax.reduce(summary.high[:, columns])
        if [name] == data.fields_of("action"):
            lowest, highest = (_numbers(dig(space, key), size)[channels] for key in ("low", "high"))
            if ((low < lowest - 1e-5) | (high > highest + 1e-5)).any():
                yield f"{bare_name(name)} goes past the bounds that the dataset declares for it."
        mean = np.average(summary.mean[:, columns], axis=0, weights=data.lengths)
        tolerance = STATISTICS_TOLERANCE * (high - low) + 1e-4
        differing = [
            key
            for key, found in (("min", low), ("max", high), ("mean", mean))
            if (np.abs(_numbers(dig(stored, bare_name(name), key), size)[channels] - found) > tolerance).any()
        ]
        if differing:
            yield f"The {some(differing)} of {bare_name(name)} in meta/stats.json disagree with the data."


def _stored_statistics(data: TrajectorySet) -> Any:
    """They describe the whole dataset, so a part of it is not compared with them."""
    if data.format == "lerobot" and data.path and data.exclude(fields=data.score_fields).is_whole:
        return sidecar(data.path / "meta/stats.json", [])
    return {}


def _numbers(given: Any, size: int) -> Any:
    """``size`` floats, or NaNs where the metadata has something else."""
    with suppress(TypeError, ValueError):
        return np.broadcast_to(np.array(given, float).reshape(-1), size)
    return np.full(size, np.nan)
