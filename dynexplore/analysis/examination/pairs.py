"""Which state answers each action, and how it does so in one trajectory."""

from typing import NamedTuple

import numpy as np

from dynexplore.analysis.examination.columns import Rows, complete, correlations, median, quantile
from dynexplore.analysis.examination.motion import Motion
from dynexplore.data.catalog import bare_name

SAMPLED_TRAJECTORIES, MIN_STEPS, MAX_STEPS, MAX_CHANNELS = 48, 8, 2000, 128
# How a state may answer: by its value or by its speed, so many steps later.
ANSWERS = (*((False, lag) for lag in (0, 1, 2, 4, 8)), *((True, lag) for lag in (0, 1, 2, 4)))
MIN_CORRELATION = {False: 0.85, True: 0.65}  # A speed is the noisier.


class Pair(NamedTuple):
    """Two of ``Motion``'s columns. The state's value, or its speed, follows the action after ``lag`` steps.

    Attributes:
        is_named, is_in_place: Whether the two have the same name, and the same number among the actions and states.
    """

    action: int
    state: int
    is_speed: bool
    lag: int
    is_named: bool
    is_in_place: bool


class Response(NamedTuple):
    """A number for each pair, of one trajectory or, as ``[trajectory, pair]``, of many. NaN where one hardly moves.

    Attributes:
        gain, offset: The answer's deviation over the action's, and its mean less the action's.
        rival, rival_correlation: The pair whose answer is most like this action, and how like it is.
    """

    correlation: Rows
    gain: Rows
    offset: Rows
    rival: Rows
    rival_correlation: Rows


class Pairs:
    """Each action's channel with at most one state's, as a sample of the trajectories pairs them."""

    def __init__(self, motion: Motion) -> None:
        self._least_range = np.minimum(motion.extent / 10, quantile(motion.sampled.range, 0.75) / 3)
        self.pairs = _paired(motion)
        self._actions = np.array([pair.action for pair in self.pairs], int)
        self._states = np.array([pair.state for pair in self.pairs], int)

    def commands_and_answers(self, rows: Rows) -> tuple[Rows, Rows]:
        """``[T, pair]`` twice, with each answer moved back to the step of its command."""
        steps = max(0, len(rows) - max(pair.lag + pair.is_speed for pair in self.pairs))
        answers = [_answer(rows[:, pair.state], pair.is_speed, pair.lag)[:steps] for pair in self.pairs]
        return rows[:steps, self._actions], np.stack(answers, axis=1)

    def response(self, rows: Rows) -> Rows:
        """``[statistic, pair]``, in the order of ``Response``."""
        size = len(self.pairs)
        if not size or len(both := complete(np.hstack(self.commands_and_answers(rows)))) < MIN_STEPS - 1:
            return np.full((len(Response._fields), size), np.nan)
        commands, answers = both[:, :size], both[:, size:]
        moves = np.fmax.reduce(rows) - np.fmin.reduce(rows) > self._least_range
        alike = np.where(
            np.outer(moves[self._actions], moves[self._states]), correlations(commands, answers), np.nan
        )
        rivals, means, deviations = (
            np.nan_to_num(np.abs(alike)).argmax(axis=1),
            both.mean(axis=0),
            both.std(axis=0),
        )
        sizes = deviations[size:] / deviations[:size], means[size:] - means[:size]
        return np.array([alike.diagonal(), *sizes, rivals, alike[np.arange(size), rivals]])


def _answer(states: Rows, is_speed: bool, lag: int) -> Rows:
    return (np.diff(states, axis=0) if is_speed else states)[lag:]


def _paired(motion: Motion) -> list[Pair]:
    moves = (quantile(motion.sampled.range, 0.75) > 0) & ~motion.is_trifling
    actions, states = (
        np.flatnonzero(moves & side)[:MAX_CHANNELS] for side in (~motion.is_state, motion.is_state)
    )
    if not len(actions) or not len(states):
        return []
    each = []
    for rows in motion.sample(SAMPLED_TRAJECTORIES):
        if len(rows := complete(rows)[:MAX_STEPS]) >= MIN_STEPS:
            each.append([_likeness(rows[:, actions], rows[:, states], *answer) for answer in ANSWERS])
    if not each:
        return []
    # The upper third counts, so that a pair is seen although half of the data has it wrong.
    found = np.array(each, np.float32)
    strength = np.nan_to_num(quantile(np.abs(found), 0.67))
    is_strong = strength >= np.array([MIN_CORRELATION[is_speed] for is_speed, _ in ANSWERS])[:, None, None]
    names = np.array([_name(motion, column) for column in range(len(motion.places))], object)
    is_named = (names[actions, None] == names[states]) & (names[actions, None] != "")
    is_in_place = actions[:, None] == states - motion.actions
    # A controller's command also mirrors the state that it corrects, so an answer in the same direction is preferred.
    rank = strength + 0.1 * (median(found) > 0) + 0.3 * is_in_place + 0.6 * is_named
    rank, pairs = np.where(is_strong, rank, 0), []
    while rank.any():
        answer, action, state = np.unravel_index(rank.argmax(), rank.shape)
        kinship = bool(is_named[action, state]), bool(is_in_place[action, state])
        pairs.append(Pair(int(actions[action]), int(states[state]), *ANSWERS[answer], *kinship))
        rank[:, action, :] = rank[:, :, state] = 0
    return sorted(pairs)


def _likeness(actions: Rows, states: Rows, is_speed: bool, lag: int) -> Rows:
    if lag > len(states) // 5:
        return np.full((actions.shape[1], states.shape[1]), np.nan)
    answers = _answer(states, is_speed, lag)
    return correlations(actions[: len(answers)], answers)


def _name(motion: Motion, column: int) -> str:
    """A channel's own name, or else its number under the last part of a dotted field's name."""
    name, channel = motion.places[column]
    if names := motion.data.fields[name].names:
        return str(names[channel])
    _, dot, last = bare_name(name).rpartition(".")
    return f"{last} {channel}" if dot else ""
