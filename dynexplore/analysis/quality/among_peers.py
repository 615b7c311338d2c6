"""What can be measured only by comparing a trajectory with the others of its task."""

from collections.abc import Callable

import numpy as np

from dynexplore.analysis.audits.recording.delays import misfits
from dynexplore.analysis.examination.columns import (
    Rows,
    by_column,
    evenly_spaced,
    median,
    quantile,
    robust_deviation,
)
from dynexplore.analysis.examination.examine import Examination
from dynexplore.analysis.examination.neighbours import neighbours, squared_distances
from dynexplore.analysis.examination.thumbnails import to_grey
from dynexplore.data.slots import Indices

MIN_PEERS = 8  # A rarer task is compared with the whole dataset.
NEIGHBOURS = 5
MAX_KNOWN_MOMENTS = 4096


def within_tasks(exam: Examination, measure: Callable[[Indices], Rows]) -> Rows:
    """``[N]``, from a function that measures a group of trajectories against one another."""
    groups, result = exam.task_groups(MIN_PEERS), np.full(len(exam.data), np.nan)
    for group in groups if len(exam.data) >= 3 else ():
        if len(group) >= MIN_PEERS:
            result[group] = measure(group)
        else:
            peers = np.union1d(group, evenly_spaced(len(exam.data), 200))
            result[group] = measure(peers)[peers.searchsorted(group)]
    return result


def stuck_channels(exam: Examination) -> list[tuple[str, ...]]:
    """For each trajectory, the channels that are still although they are commanded, or move in most of its task."""
    motion, ranges, lengths = exam.motion, exam.summary.range, exam.data.lengths
    scale, size = motion.scale, motion.action_columns
    expected = np.zeros(ranges.shape, bool)
    for group in exam.task_groups(MIN_PEERS):
        expected[group] = (quantile(ranges[group], 0.25) > scale / 4) & motion.is_live & (len(group) > 3)
    # A state that has about the values of the action in its place is commanded by that action.
    if len(scale) == 2 * size:
        centre = median(exam.summary.mean)
        is_alike = (np.abs(centre[:size] - centre[size:]) < scale[:size] / 2) & motion.is_live[:size]
        expected[:, size:] |= is_alike & (ranges[:, :size] > scale[:size] / 4)
    is_still = ranges <= np.maximum(scale / 200, np.minimum(8 * motion.noise, scale / 40))
    is_long = lengths >= median(lengths.astype(float)) / 2  # Long enough for much to move.
    return [
        tuple(motion.labels[c] for c in np.flatnonzero(row)) for row in expected & is_still & is_long[:, None]
    ]


def outlier(exam: Examination, group: Indices) -> Rows:
    """How far each one's means and deviations are from the median's, in robust deviations."""
    summary, scale = exam.summary, exam.motion.scale
    least = np.where(scale > 0, scale / 20, exam.motion.extent / 4)
    return _root_mean_square(
        _distances(np.hstack([summary.mean[group], summary.std[group]]), np.tile(least, 2))
    )


def end_state(exam: Examination, group: Indices) -> Rows:
    """How far each one's three most unusual states end from where they usually do, in robust deviations."""
    moves = exam.motion.is_state & (exam.motion.scale > 0)
    distances = _distances(exam.summary.end[group][:, moves], exam.motion.scale[moves] / 25)
    return _root_mean_square(-np.sort(-distances, axis=1)[:, :3])


def relative(values: Rows, group: Indices) -> Rows:
    """``[group]``, from ``[N, k]``: the root mean square of each one's values over the group's medians."""
    usual = median(values[group])
    return _root_mean_square(values[group] / np.where(usual > 0, usual, np.nan))


def tracking_errors(exam: Examination) -> Rows:
    """``[N, pair]``: how far each state is from its usual answer to its command, in the command's deviations."""
    response, pairs = exam.response, exam.pairs
    gains = response.gain / median(np.where(np.isnan(response.correlation), np.nan, response.gain))
    along = response.correlation * np.sign(median(response.correlation))
    usual = median(exam.summary.std[:, [pair.action for pair in pairs]])
    is_target = (np.abs(np.log(median(response.gain))) < 0.3) & ~np.array(
        [pair.is_speed for pair in pairs], bool
    )
    offsets = is_target * (response.offset - median(response.offset)) / usual
    return np.asarray(np.sqrt(1 + gains**2 - 2 * along * gains + offsets**2 + 0.02**2))


def unusual_actions(exam: Examination, group: Indices) -> Rows:
    """How far its actions are from those that other trajectories take in like states, over the usual distance."""
    motion, errors = exam.motion, np.full(len(group), np.nan)
    each = [
        exam.trajectories[p].measures.get("moments", np.empty((0, len(motion.places))))
        for p in group.tolist()
    ]
    moments = np.concatenate(each)
    owners = np.arange(len(group)).repeat([len(own) for own in each])
    known = np.random.default_rng(0).permutation(len(moments))[:MAX_KNOWN_MOMENTS]
    if len(np.unique(owners[known])) < 3:
        return errors
    low, high = quantile(moments[known], 0.02), quantile(moments[known], 0.98)
    scaled = ((moments - low) / (high - low)).clip(-10, 10).astype(np.float32)
    states, actions = (scaled[:, side & (high > low)] for side in (motion.is_state, ~motion.is_state))
    if not states.size or not actions.size:
        return errors
    # Where an action is a target, it mostly repeats the state. What is left over is the decision.
    inputs = np.c_[states, np.ones(len(states), np.float32)]
    residuals = actions - inputs @ np.linalg.lstsq(inputs[known], actions[known], rcond=1e-3)[0]
    residuals /= np.maximum(np.abs(residuals[known]).mean(axis=0), 1e-4)
    misses = np.empty(len(moments))
    for first in range(0, len(moments), 1024):
        some = slice(first, first + 1024)
        distances = squared_distances(states[some], states[known])
        distances[owners[some, None] == owners[known]] = np.inf
        nearest = known[np.argpartition(distances, min(NEIGHBOURS, len(known) - 1), axis=1)[:, :NEIGHBOURS]]
        misses[some] = np.linalg.norm(residuals[some] - np.median(residuals[nearest], axis=1), axis=1)
    errors = np.bincount(owners, misses, len(group)) / np.bincount(owners, minlength=len(group))
    return np.asarray(errors / median(errors))


def other_task(exam: Examination) -> Rows:
    """``[N]``: the share of its nearest neighbours that have another task. NaN for a rare task."""
    shares, tasks = np.full(len(exam.data), np.nan), exam.tasks or []
    groups = [
        g
        for g in exam.task_groups(MIN_PEERS)
        if tasks and len(g) >= MIN_PEERS and len({tasks[p] for p in g}) == 1
    ]
    if len(groups) < 2 or not exam.profiles.size:
        return shares
    positions = np.concatenate(groups)
    numbers = np.arange(len(groups)).repeat([len(group) for group in groups])
    # Whatever tells the tasks apart counts most.
    centres = np.array([np.median(exam.profiles[group], axis=0) for group in groups])
    vectors = exam.profiles[positions]
    within = np.abs(vectors - centres[numbers]).mean(axis=0) + 0.01
    nearest, _ = neighbours(vectors * centres.std(axis=0) / within**2, NEIGHBOURS)
    shares[positions] = (numbers[nearest] != numbers[:, None]).mean(axis=1)
    return shares


def of_cameras(exam: Examination) -> tuple[Rows, Rows]:
    """``[N, camera]`` twice: the brightness and the sharpness of each camera. NaN where one is blank."""
    measured = np.full((2, len(exam.data), len(exam.cameras)), np.nan)
    for number, camera in enumerate(exam.cameras):
        for position, summary in exam.camera_summaries(camera).items():
            if not summary.blank.all():
                measured[:, position, number] = to_grey(summary.mean_picture).mean(), summary.sharpness
    return measured[0], measured[1]


def camera_misfit(exam: Examination) -> Rows:
    """``[N]``: how much better the joints explain some camera at another delay than at the dataset's."""
    measured = np.full(len(exam.data), np.nan)
    for camera in exam.cameras:
        if fits := {
            p: summary.delays.mean(axis=0)
            for p, summary in exam.camera_summaries(camera).items()
            if len(summary.delays)
        }:
            measured[list(fits)] = np.fmax(measured[list(fits)], misfits(np.array(list(fits.values()))))
    return measured


def farthest(values: Rows, group: Indices) -> Rows:
    """``[group]``, from ``[N, k]``: of each one's values over the group's medians, that which is farthest from 1."""
    ratios = np.c_[values[group] / median(values[group]), np.full(len(group), np.nan)]
    return np.asarray(
        ratios[np.arange(len(group)), np.nan_to_num(np.abs(np.log(ratios)), nan=-1).argmax(axis=1)]
    )


def _distances(values: Rows, least_spread: Rows) -> Rows:
    # The span of the middle 70% also covers a second way to do the task, which the median's deviation would not.
    span = (quantile(values, 0.85) - quantile(values, 0.15)) / 2 if len(values) >= MIN_PEERS else 0
    spread = np.maximum(np.maximum(robust_deviation(values), span), least_spread)
    return np.asarray(np.abs(values - median(values)) / np.where(spread > 0, spread, np.nan))


def _root_mean_square(values: Rows) -> Rows:
    return np.sqrt(by_column(np.nanmean, np.square(values).T))
