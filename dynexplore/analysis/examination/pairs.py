"""Which state follows each action, and how well it does so in one trajectory.

An action's channel is the command. The value or the speed of the state that follows it is the answer.
"""

from typing import NamedTuple

import numpy as np

from dynexplore.analysis.examination.columns import Rows, complete_rows, correlations, median, quantile
from dynexplore.analysis.examination.motion import Motion
from dynexplore.data.catalog import bare_name

SAMPLED_TRAJECTORIES = 48
MIN_STEPS, MAX_STEPS = 8, 2000
MAX_CHANNELS = 128
# The ways in which a state may answer: whether by its speed rather than its value, and how many steps later.
ANSWERS = (*((False, lag) for lag in (0, 1, 2, 4, 8)), *((True, lag) for lag in (0, 1, 2, 4)))
MIN_CORRELATION = {False: 0.85, True: 0.65}  # By ``is_speed``. A speed is noisier than a value.


class Pair(NamedTuple):
    """Two of ``Motion``'s columns. The state's value, or its speed, follows the action after ``lag`` steps.

    Attributes:
        is_named: Whether the two channels have the same name.
        is_in_place: Whether the action has the same number among the actions as the state has among the states.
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
        best_match: The pair whose answer correlates best with this action. If all is well, that is this pair.
        best_correlation: That correlation.
    """

    correlation: Rows
    gain: Rows
    offset: Rows
    best_match: Rows
    best_correlation: Rows


class Pairing:
    """Pairs each action's channel with at most one state's, going by a sample of the trajectories."""

    def __init__(self, motion: Motion) -> None:
        self._least_range = np.minimum(motion.extent / 10, quantile(motion.sampled.range, 0.75) / 3)
        self.pairs = _paired(motion)
        self._actions = np.array([pair.action for pair in self.pairs], int)
        self._states = np.array([pair.state for pair in self.pairs], int)

    def _commands_and_answers(self, rows: Rows) -> tuple[Rows, Rows]:
        """``[T, pair]`` twice, with each answer moved back to the step of its command."""
        steps = max(0, len(rows) - max(pair.lag + pair.is_speed for pair in self.pairs))
        answers = [_answer(rows[:, pair.state], pair.is_speed, pair.lag)[:steps] for pair in self.pairs]
        return rows[:steps, self._actions], np.stack(answers, axis=1)

    def response(self, rows: Rows) -> Rows:
        """``[statistic, pair]``, in the order of ``Response``."""
        size = len(self.pairs)
        if (
            not size
            or len(both := complete_rows(np.hstack(self._commands_and_answers(rows)))) < MIN_STEPS - 1
        ):
            return np.full((len(Response._fields), size), np.nan)
        commands, answers = both[:, :size], both[:, size:]
        moves = np.fmax.reduce(rows) - np.fmin.reduce(rows) > self._least_range
        both_move = np.outer(moves[self._actions], moves[self._states])
        alike = np.where(both_move, correlations(commands, answers), np.nan)
        best_matches = np.nan_to_num(np.abs(alike)).argmax(axis=1)
        means, stds = both.mean(axis=0), both.std(axis=0)
        gains, offsets = stds[size:] / stds[:size], means[size:] - means[:size]
        return np.array(
            [alike.diagonal(), gains, offsets, best_matches, alike[np.arange(size), best_matches]]
        )


def _answer(states: Rows, is_speed: bool, lag: int) -> Rows:
    return (np.diff(states, axis=0) if is_speed else states)[lag:]


def _paired(motion: Motion) -> list[Pair]:
    moves = (quantile(motion.sampled.range, 0.75) > 0) & ~motion.is_negligible
    actions = np.flatnonzero(moves & ~motion.is_state)[:MAX_CHANNELS]
    states = np.flatnonzero(moves & motion.is_state)[:MAX_CHANNELS]
    if not len(actions) or not len(states):
        return []
    each = []
    for rows in motion.sample(SAMPLED_TRAJECTORIES):
        if len(rows := complete_rows(rows)[:MAX_STEPS]) >= MIN_STEPS:
            each.append([_correlations_of(rows[:, actions], rows[:, states], *answer) for answer in ANSWERS])
    if not each:
        return []
    found = np.array(each, np.float32)  # [trajectory, way of answering, action, state]
    # The best third of the trajectories decides, so that a pair is found even if half of them have it wrong.
    strength = np.nan_to_num(quantile(np.abs(found), 0.67))
    is_strong = strength >= np.array([MIN_CORRELATION[is_speed] for is_speed, _ in ANSWERS])[:, None, None]
    names = np.array([_name(motion, column) for column in range(len(motion.places))], object)
    is_named = (names[actions, None] == names[states]) & (names[actions, None] != "")
    is_in_place = actions[:, None] == states - motion.action_columns
    # A controller's command also mirrors the state that it corrects, so an answer in the same direction is preferred.
    rank = strength + 0.1 * (median(found) > 0) + 0.3 * is_in_place + 0.6 * is_named
    rank, pairs = np.where(is_strong, rank, 0), []
    while rank.any():  # The best pair is taken first, and its action and state are then used up.
        answer, action, state = np.unravel_index(rank.argmax(), rank.shape)
        matches = bool(is_named[action, state]), bool(is_in_place[action, state])
        pairs.append(Pair(int(actions[action]), int(states[state]), *ANSWERS[answer], *matches))
        rank[:, action, :] = rank[:, :, state] = 0
    return sorted(pairs)


def _correlations_of(actions: Rows, states: Rows, is_speed: bool, lag: int) -> Rows:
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
