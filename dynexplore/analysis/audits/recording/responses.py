"""States that follow their commands wrongly. Each is compared with its command, so task and scene do not matter."""

from collections.abc import Iterator, Sequence

import numpy as np

from dynexplore._base.wording import some
from dynexplore.analysis.audits.charts import Chart, Series
from dynexplore.analysis.audits.recording.conventions import LARGE_FACTOR, Change, describe
from dynexplore.analysis.audits.recording.groups import (
    DATASET_ORDER,
    affected_and_others,
    differ_in_task,
    group_finding,
    smaller_group,
)
from dynexplore.analysis.audits.recording.units import ADVICE, UNIT_FACTOR
from dynexplore.analysis.audits.report import Finding
from dynexplore.analysis.examination.columns import Mask, Rows, median, robust_deviation
from dynexplore.analysis.examination.examine import Examination
from dynexplore.analysis.examination.pairs import MIN_CORRELATION, Pair
from dynexplore.data.slots import Indices

SAME_GAIN = 0.3  # As a logarithm: gains within about a third of one another.
OVERSHOOT = 1.8  # An obstacle can keep a state short of its target, but nothing takes it this far beyond.


def opposed_actions(exam: Examination, notes: list[str]) -> Iterator[Finding]:
    doubts, keeps_order = [], _keeps_order(exam)
    for number, pair in enumerate(exam.pairs):
        correlation = exam.response.correlation[:, number]
        is_clear = _is_clear(exam, number) & ~_is_exchanged(exam, number)
        along, against = is_clear & (correlation > 0), is_clear & (correlation < 0)
        if not against.any():
            continue
        measured = np.isfinite(correlation).sum()
        is_same_joint = pair.is_named or (pair.is_in_place and keeps_order)
        is_opposed_throughout = along.sum() <= 0.1 * against.sum() and against.sum() >= measured / 2
        if is_same_joint and is_opposed_throughout:
            # In other units it may be a convention: many grippers close at +1, and report their width.
            if pair.is_named or _has_same_unit(exam, number, against):
                yield _opposed(exam, number, np.flatnonzero(~along), against)
            else:
                doubts.append(exam.motion.labels[pair.state])
        elif along.sum() > 2 and is_clear.sum() >= 0.7 * measured:
            odd = _inverted_group(exam, number, along, against, is_same_joint)
            if odd.any():
                yield _opposed(exam, number, np.flatnonzero(odd), odd)
    if doubts:
        notes.append(
            f"These fall as their command rises, which may be the robot's convention: {some(doubts, 4)}."
        )


def _keeps_order(exam: Examination) -> bool:
    """Whether the states list the joints in the actions' order: half of the moving actions are followed in place."""
    motion = exam.motion
    in_place = [number for number, pair in enumerate(exam.pairs) if pair.is_in_place]
    moving = (~motion.is_state & ~motion.is_negligible & (motion.scale > 0)).sum()
    return bool((median(exam.response.correlation)[in_place] > 0).sum() >= max(1, moving / 2))


def _has_same_unit(exam: Examination, number: int, against: Mask) -> bool:
    """Whether a value has its command's size, or a speed has the gain of at least two sound speeds."""
    response = exam.response
    log_gain = np.log(response.gain[:, number])
    if not exam.pairs[number].is_speed:
        return bool(abs(median(log_gain[against])) < 2 * SAME_GAIN)
    sound = [
        other
        for other, pair in enumerate(exam.pairs)
        if pair.is_in_place and pair.is_speed and median(response.correlation[:, other]) > 0
    ]
    is_alike = np.abs(median(np.log(response.gain[:, sound])) - median(log_gain)) < SAME_GAIN
    return bool(is_alike.sum() > 1)


def _inverted_group(exam: Examination, number: int, along: Mask, against: Mask, is_same_joint: bool) -> Mask:
    """Of trajectories that go both ways, those that answer just like the rest but for the sign. There may be none."""
    strength = np.abs(exam.response.correlation[:, number])
    log_gain = np.log(exam.response.gain[:, number])
    # A state that the command drives directly should go along with it. Otherwise the minority is suspected.
    is_driven = is_same_joint or _on_target(exam, number).sum() > along.sum() / 2
    is_driven |= (
        exam.pairs[number].is_speed and median(strength) > 0.95 and robust_deviation(log_gain) < SAME_GAIN / 3
    )
    odd, usual = (against, along) if is_driven or against.sum() < along.sum() else (along, against)
    is_small_clear_group = 4 < 4 * odd.sum() < usual.sum() and median(strength) > 0.9
    is_steady = robust_deviation(log_gain[usual]) < SAME_GAIN and (is_driven or is_small_clear_group)
    has_usual_gain = np.abs(log_gain - median(log_gain[usual])) < SAME_GAIN + 3 * robust_deviation(
        log_gain[usual]
    )
    is_as_strong = strength > 0.85 * median(strength[usual])
    return np.asarray(odd & has_usual_gain & is_as_strong & is_steady)


def changed_responses(exam: Examination, known: Sequence[Finding]) -> Iterator[Finding]:
    """States with another zero, scale or place than their commands, unless ``known`` findings cover them."""
    reported = {id for finding in known for id in finding.affected}
    if any(not finding.channels for finding in known):
        return  # A whole field has another unit, which upsets every pair.
    for number, pair in enumerate(exam.pairs):
        for change, values, name in _changes(exam, number):
            if not reported.issuperset(exam.data.ids[position] for position in change.positions.tolist()):
                title = f"{exam.motion.labels[pair.state]} against its command"
                yield group_finding(
                    exam.data,
                    "convention_change",
                    change.positions,
                    f"Compared with its command, {describe(exam, change)}",
                    field=exam.motion.places[pair.state][0],
                    channels=(exam.motion.places[pair.state][1],),
                    size=2 if change.kind == "place" else change.size,
                    advice=ADVICE,
                    charts=(
                        Chart(title, DATASET_ORDER, name, affected_and_others(values, change.positions)),
                        _chart_over_time(exam, pair, int(change.positions[0])),
                    ),
                )


def _changes(exam: Examination, number: int) -> Iterator[tuple[Change, Rows, str]]:
    """Each change of one pair, with the statistic that shows it in every trajectory, and that statistic's name."""
    pair = exam.pairs[number]
    correlation, gain, offset, best_match, _ = (statistic[:, number] for statistic in exam.response)
    if (exchanged := _is_exchanged(exam, number)).any():
        other = int(np.bincount(best_match[exchanged].astype(int)).argmax())
        is_plain = pair.is_named or _on_target(exam, number).any() or exchanged.sum() > 2
        if other > number and is_plain:
            positions = np.flatnonzero(exchanged & (best_match == other))
            yield Change(pair.state, "place", exam.pairs[other].state, positions), correlation, "correlation"
    follows = _is_clear(exam, number) & (correlation > 0) & ~exchanged
    on_target = _on_target(exam, number)
    log_gain = np.log(gain)
    if on_target.sum() >= max(2, follows.sum() / 4):
        # The command is a target for the state, so the offset should be 0 and the gain 1.
        scale = _command_range(exam, pair)
        moved = follows & (np.abs(log_gain) < SAME_GAIN) & (np.abs(offset) > scale / 5)
        if not moved.any():
            moved = _slightly_moved(exam, number, follows & ~on_target, on_target)
        moved &= np.abs(offset) > exam.motion.negligible[pair.action]
        # If many offsets lie in between, the command is relative to the starting pose, and no zero has moved.
        if (
            moved.any()
            and (on_target | moved).sum() >= 0.85 * (follows & (np.abs(log_gain) < SAME_GAIN)).sum()
        ):
            yield Change(pair.state, "zero", median(offset[moved]), np.flatnonzero(moved)), offset, "offset"
        scaled = follows & ((gain > OVERSHOOT) | (gain < 1 / LARGE_FACTOR)) & (correlation > 0.97)
        scaled &= exam.summary.range[:, pair.action] > scale / 4
        scaled &= (scaled.sum() > 1) | (gain > UNIT_FACTOR)
        usual = 0.0
    elif follows.sum() > 3:
        # The right gain is unknown, so only two tight groups of gains that are far apart show a fault.
        low, high = np.quantile(log_gain[follows], [0.02, 0.98], method="nearest")
        scaled = follows.copy()
        scaled[follows] = smaller_group(log_gain[follows] > (low + high) / 2)
        if (
            scaled.sum() < 3
            or max(robust_deviation(log_gain[scaled]), robust_deviation(log_gain[follows & ~scaled]))
            > SAME_GAIN
        ):
            return
        usual = median(log_gain[follows & ~scaled])
        scaled &= abs(median(log_gain[scaled]) - usual) > np.log(LARGE_FACTOR)
    else:
        return
    if scaled.any():
        factor = float(np.exp(median(log_gain[scaled]) - usual))
        yield Change(pair.state, "scale", factor, np.flatnonzero(scaled)), gain, "gain"


def _slightly_moved(exam: Examination, number: int, off_target: Mask, on_target: Mask) -> Mask:
    """Where a state misses its command by little, but by the same all along, and in several trajectories alike.

    Two other causes are ruled out. An obstacle shrinks the motion by at least as much as it moves the mean, and
    another task may put another load on the joint.
    """
    gain, offset = exam.response.gain[:, number], exam.response.offset[:, number]
    moved: Mask = off_target & (
        2 * np.abs(np.log(gain)) < np.abs(offset) / _command_range(exam, exam.pairs[number])
    )
    if moved.sum() < 2 or differ_in_task(exam.tasks, np.flatnonzero(moved), np.flatnonzero(on_target)):
        return np.zeros_like(moved)
    spread = max(offset[moved].std(), offset[on_target].std())
    return moved & bool(abs(median(offset[moved]) - median(offset[on_target])) > 10 * spread)


def _is_clear(exam: Examination, number: int) -> Mask:
    """Where the state plainly goes with its command, or against it."""
    least = 0.9 * MIN_CORRELATION[exam.pairs[number].is_speed]
    return np.asarray(np.abs(exam.response.correlation[:, number]) > least)


def _command_range(exam: Examination, pair: Pair) -> float:
    """The range of a command, which a sagging or lagging state misses by only a small part."""
    return float(exam.motion.extent[pair.action])


def _on_target(exam: Examination, number: int) -> Mask:
    """Where the state goes to the very value of its command."""
    pair = exam.pairs[number]
    correlation, gain, offset, *_ = (statistic[:, number] for statistic in exam.response)
    is_near = (np.abs(np.log(gain)) < SAME_GAIN) & (np.abs(offset) < _command_range(exam, pair) / 15)
    return np.asarray(is_near & (correlation > 0.9) & (not pair.is_speed))


def _is_exchanged(exam: Examination, number: int) -> Mask:
    """Where this action is answered by another pair's state, and that pair's action by this one's."""
    response, each = exam.response, np.arange(len(exam.data))
    best_matches = np.nan_to_num(response.best_match[:, number], nan=number).astype(int)
    is_exchanged: Mask = (best_matches != number) & (response.best_match[each, best_matches] == number)
    least = (1 + MIN_CORRELATION[exam.pairs[number].is_speed]) / 2
    for side in (number, best_matches):
        own = response.correlation[each, side]
        other = response.best_correlation[each, side]
        is_exchanged &= (other > least) & (1 - own > np.maximum(0.05, 5 * (1 - other)))
    return is_exchanged


def _opposed(exam: Examination, number: int, positions: Indices, is_seen: Mask) -> Finding:
    pair = exam.pairs[number]
    motion = exam.motion
    correlation = exam.response.correlation[:, number]
    size = float(median(correlation[is_seen]))
    example = int(np.where(is_seen, np.abs(correlation), 0).argmax())
    way = "against" if size < 0 else "otherwise than usual under"
    title = f"How {motion.labels[pair.state]} goes with its command"
    return group_finding(
        exam.data,
        "opposed_action",
        positions,
        f"{motion.labels[pair.state]} moves {way} its command, {motion.labels[pair.action]} (correlation {size:.2f})",
        example=example,
        field=motion.places[pair.state][0],
        channels=(motion.places[pair.state][1],),
        size=size,
        advice=(
            "Check which way the robot reports it, and turn the wrong side round with dx.ops.Affine."
            if len(positions) == len(exam.data)
            else "Turn the channel round in these trajectories, or exclude them."
        ),
        charts=(
            _chart_over_time(exam, pair, example),
            Chart(title, DATASET_ORDER, "correlation", affected_and_others(correlation, positions)),
        ),
    )


def _chart_over_time(exam: Examination, pair: Pair, position: int) -> Chart:
    """The command and its answer in one trajectory. A speed is drawn at the command's size."""
    rows, labels = exam.motion.rows(position), exam.motion.labels
    command, answer, label = rows[:, pair.action], rows[:, pair.state], labels[pair.state]
    if pair.is_speed:
        answer, label = np.diff(answer), f"speed of {label}"
        answer *= np.nanstd(command) / np.nanstd(answer)
    lines = (
        Series(labels[pair.action], np.arange(len(command)), command),
        Series(label, np.arange(len(answer)), answer, is_faulty=True),
    )
    return Chart(f"The command and the state in {exam.data.ids[position]!r}", "step", "value", lines)
