"""States that answer their commands wrongly. The command is the yardstick, so the task and scene do not matter."""

from collections.abc import Iterator, Sequence

import numpy as np

from dynexplore._base.wording import some
from dynexplore.analysis.audits.charts import Chart, Series
from dynexplore.analysis.audits.recording.conventions import LARGE_FACTOR, Change, describe
from dynexplore.analysis.audits.recording.groups import (
    ORDER,
    Positions,
    differ_in_task,
    group_finding,
    lesser_side,
    two_groups,
)
from dynexplore.analysis.audits.recording.units import ADVICE, UNIT_FACTOR
from dynexplore.analysis.audits.report import Finding
from dynexplore.analysis.examination.columns import Mask, Rows, deviation, median
from dynexplore.analysis.examination.examine import Examination
from dynexplore.analysis.examination.pairs import MIN_CORRELATION, Pair

SAME_GAIN = 0.3  # As a logarithm: gains within about a third of one another.
OVERSHOOT = 1.8  # An obstacle can keep a state short of its target, but nothing takes it this far beyond.


def opposed_actions(exam: Examination, notes: list[str]) -> Iterator[Finding]:
    pairs, response, doubts = exam.pairs.pairs, exam.response, []
    in_place = [n for n, pair in enumerate(pairs) if pair.is_in_place]
    moving = (~exam.motion.is_state & ~exam.motion.is_trifling & (exam.motion.scale > 0)).sum()
    keeps_order = (median(response.correlation)[in_place] > 0).sum() >= max(1, moving / 2)
    for number, pair in enumerate(pairs):
        correlation, gain = response.correlation[:, number], np.log(response.gain[:, number])
        is_clear = _is_clear(exam, number) & ~_is_exchanged(exam, number)
        along, against = is_clear & (correlation > 0), is_clear & (correlation < 0)
        is_own = pair.is_named or (pair.is_in_place and keeps_order)
        if not against.any():
            continue
        if (
            along.sum() <= 0.1 * against.sum()
            and is_own
            and against.sum() >= np.isfinite(correlation).sum() / 2
        ):
            # In other units it may be a convention: many grippers close at +1, and report their width.
            peers = [n for n in in_place if pairs[n].is_speed and median(response.correlation[:, n]) > 0]
            alike = np.abs(median(np.log(response.gain[:, peers])) - median(gain)) < SAME_GAIN
            has_same_unit = alike.sum() > 1 if pair.is_speed else abs(median(gain[against])) < 2 * SAME_GAIN
            if pair.is_named or has_same_unit:
                yield _opposed(exam, number, np.flatnonzero(~along), against)
            else:
                doubts.append(exam.motion.labels[pair.state])
        elif along.sum() > 2 and is_clear.sum() >= 0.7 * np.isfinite(correlation).sum():
            is_kin = is_own or _on_target(exam, number).sum() > along.sum() / 2
            is_kin |= pair.is_speed and median(np.abs(correlation)) > 0.95 and deviation(gain) < SAME_GAIN / 3
            odd = against if is_kin or against.sum() < along.sum() else along
            usual = is_clear & ~odd
            is_mirror = np.abs(gain - median(gain[usual])) < SAME_GAIN + 3 * deviation(gain[usual])
            is_steady = deviation(gain[usual]) < SAME_GAIN and (
                is_kin or (4 < 4 * odd.sum() < usual.sum() and median(np.abs(correlation)) > 0.9)
            )
            is_mirror &= np.abs(correlation) > 0.85 * median(np.abs(correlation[usual]))
            if is_steady and (odd := odd & is_mirror).any():
                yield _opposed(exam, number, np.flatnonzero(odd), odd)
    if doubts:
        notes.append(
            f"These fall as their command rises, which may be the robot's convention: {some(doubts, 4)}."
        )


def changed_responses(exam: Examination, known: Sequence[Finding]) -> Iterator[Finding]:
    """A state has another zero, scale or place than its command, which ``known`` findings have not told already."""
    told = {id for finding in known for id in finding.affected}
    if any(
        not finding.channels for finding in known
    ):  # A whole field has another unit, which upsets every pair.
        return
    for number in range(len(exam.pairs.pairs)):
        for change, values, name in _changes(exam, number):
            if not told.issuperset(exam.data.ids[position] for position in change.positions.tolist()):
                pair = exam.pairs.pairs[number]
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
                        Chart(title, ORDER, name, two_groups(values, change.positions)),
                        _course(exam, pair, int(change.positions[0])),
                    ),
                )


def _changes(exam: Examination, number: int) -> Iterator[tuple[Change, Rows, str]]:
    """Each with the number that shows it in every trajectory, and that number's name."""
    pair, (correlation, gain, offset, rival, _) = (
        exam.pairs.pairs[number],
        (s[:, number] for s in exam.response),
    )
    if (exchanged := _is_exchanged(exam, number)).any():
        other = int(np.bincount(rival[exchanged].astype(int)).argmax())
        is_plain = pair.is_named or _on_target(exam, number).any() or exchanged.sum() > 2
        if other > number and is_plain:
            positions = np.flatnonzero(exchanged & (rival == other))
            yield (
                Change(pair.state, "place", exam.pairs.pairs[other].state, positions),
                correlation,
                "correlation",
            )
    follows, on_target = _is_clear(exam, number) & (correlation > 0) & ~exchanged, _on_target(exam, number)
    logs = np.log(gain)
    if on_target.sum() >= max(2, follows.sum() / 4):
        scale = _scale(exam, pair)
        moved = follows & (np.abs(logs) < SAME_GAIN) & (np.abs(offset) > scale / 5)
        if not moved.any():
            moved = _slightly_moved(exam, number, follows & ~on_target, on_target)
        moved &= np.abs(offset) > exam.motion.trifle[pair.action]
        # Offsets that fill the gap are those of a command that is relative to the start.
        if moved.any() and (on_target | moved).sum() >= 0.85 * (follows & (np.abs(logs) < SAME_GAIN)).sum():
            yield Change(pair.state, "zero", median(offset[moved]), np.flatnonzero(moved)), offset, "offset"
        scaled = follows & ((gain > OVERSHOOT) | (gain < 1 / LARGE_FACTOR)) & (correlation > 0.97)
        scaled &= exam.summary.range[:, pair.action] > scale / 4
        scaled &= (scaled.sum() > 1) | (gain > UNIT_FACTOR)
        usual = 0.0
    elif follows.sum() > 3:
        low, high = np.quantile(logs[follows], [0.02, 0.98], method="nearest")
        scaled = follows.copy()
        scaled[follows] = lesser_side(logs[follows] > (low + high) / 2)
        if scaled.sum() < 3 or max(deviation(logs[scaled]), deviation(logs[follows & ~scaled])) > SAME_GAIN:
            return
        usual = median(logs[follows & ~scaled])
        scaled &= abs(median(logs[scaled]) - usual) > np.log(LARGE_FACTOR)
    else:
        return
    if scaled.any():
        factor = float(np.exp(median(logs[scaled]) - usual))
        yield Change(pair.state, "scale", factor, np.flatnonzero(scaled)), gain, "gain"


def _slightly_moved(exam: Examination, number: int, off_target: Mask, on_target: Mask) -> Mask:
    """Where a state misses its command by little, but by the same all along, and in several trajectories alike.

    An obstacle shrinks the motion by at least as much as it moves the mean. Another task may have another load.
    """
    gain, offset = exam.response.gain[:, number], exam.response.offset[:, number]
    moved: Mask = off_target & (
        2 * np.abs(np.log(gain)) < np.abs(offset) / _scale(exam, exam.pairs.pairs[number])
    )
    if moved.sum() < 2 or differ_in_task(exam.tasks, np.flatnonzero(moved), np.flatnonzero(on_target)):
        return np.zeros_like(moved)
    spread = max(offset[moved].std(), offset[on_target].std())
    return moved & bool(abs(median(offset[moved]) - median(offset[on_target])) > 10 * spread)


def _is_clear(exam: Examination, number: int) -> Mask:
    least = 0.9 * MIN_CORRELATION[exam.pairs.pairs[number].is_speed]
    return np.asarray(np.abs(exam.response.correlation[:, number]) > least)


def _scale(exam: Examination, pair: Pair) -> float:
    """The range of a command, which a sagging or lagging state misses by only a small part."""
    return float(exam.motion.extent[pair.action])


def _on_target(exam: Examination, number: int) -> Mask:
    """Where the state goes to the very value of its command."""
    pair, (correlation, gain, offset, *_) = exam.pairs.pairs[number], (s[:, number] for s in exam.response)
    is_near = (np.abs(np.log(gain)) < SAME_GAIN) & (np.abs(offset) < _scale(exam, pair) / 15)
    return np.asarray(is_near & (correlation > 0.9) & (not pair.is_speed))


def _is_exchanged(exam: Examination, number: int) -> Mask:
    """Where this action is answered by another pair's state, and that pair's action by this one's."""
    response, each = exam.response, np.arange(len(exam.each))
    rivals = np.nan_to_num(response.rival[:, number], nan=number).astype(int)
    is_exchanged: Mask = (rivals != number) & (response.rival[each, rivals] == number)
    least = (1 + MIN_CORRELATION[exam.pairs.pairs[number].is_speed]) / 2
    for side in (number, rivals):
        own, other = response.correlation[each, side], response.rival_correlation[each, side]
        is_exchanged &= (other > least) & (1 - own > np.maximum(0.05, 5 * (1 - other)))
    return is_exchanged


def _opposed(exam: Examination, number: int, positions: Positions, is_seen: Mask) -> Finding:
    pair, motion, correlation = exam.pairs.pairs[number], exam.motion, exam.response.correlation[:, number]
    size, example = (
        float(median(correlation[is_seen])),
        int(np.where(is_seen, np.abs(correlation), 0).argmax()),
    )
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
            _course(exam, pair, example),
            Chart(title, ORDER, "correlation", two_groups(correlation, positions)),
        ),
    )


def _course(exam: Examination, pair: Pair, position: int) -> Chart:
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
