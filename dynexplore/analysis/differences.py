"""What differs between two datasets, each thing on one scale from 0 to 1."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dynexplore._base.progress import ticking
from dynexplore._base.wording import rounded, shorten, some
from dynexplore.analysis.examination.columns import Rows, allowing_nan, evenly_spaced
from dynexplore.analysis.examination.motion import channel_label, read_rows
from dynexplore.analysis.examination.neighbours import squared_distances
from dynexplore.analysis.examination.thumbnails import sharpness, thumbnails, to_grey
from dynexplore.analysis.reading import skipping_damage, usable_steps
from dynexplore.analysis.similarity import pattern
from dynexplore.data.catalog import Field, bare_name
from dynexplore.data.meaning import MAX_CHANNELS
from dynexplore.data.step_columns import RATE_SLACK
from dynexplore.data.texts import StepTexts
from dynexplore.data.trajectories import TrajectorySet

TRAJECTORIES, STEPS = 200, 100  # Of each dataset, and of each trajectory, at most.
# What is measured of a picture, and the difference in it that does not count.
LOOKS = {"brightness": 0.01, "redness": 0.02, "sharpness": 0.01}


class Difference(NamedTuple):
    """A row of the table. ``gap`` is the distance between the means, in deviations, and only breaks ties."""

    kind: str
    what: str
    difference: float
    a: str
    b: str
    field: str | None = None
    channel: int | None = None
    gap: float = 0


class DatasetSample:
    """A sample of one dataset. Trajectories that cannot be read are passed over; the audit names them.

    Attributes:
        values: By field, an array ``[step, channel]`` for each trajectory. For a camera it is one row, with the
            ``LOOKS`` and then the ``pattern`` of the picture in the middle.
        speeds: The size of the change at each of those steps, for the fields of numbers.
    """

    def __init__(self, whole: TrajectorySet, names: list[str], tick: Callable[[], object]) -> None:
        self.whole = whole
        self.data = whole.select(whole.ids[p] for p in evenly_spaced(len(whole), TRAJECTORIES))
        self.values: dict[str, list[Rows]] = defaultdict(list)
        self.speeds: dict[str, list[Rows]] = defaultdict(list)
        for id in self.data.ids:
            for name in names:
                with skipping_damage():
                    self._add(id, name)
            tick()
        whole.reader.release()

    def _add(self, id: str, name: str) -> None:
        data = self.data
        usable = usable_steps(data, id)
        if not len(steps := np.flatnonzero(usable)):
            return
        if data.fields[name].is_image:
            middle = int(steps[len(steps) // 2])
            self.values[name].append(_looks(data.read(id, name, middle, middle + 1)))
            return
        rows = read_rows(data, id, name, usable)
        steps = steps[evenly_spaced(len(steps), STEPS)]
        self.values[name].append(rows[steps])
        self.speeds[name].append(np.abs(np.diff(rows, axis=0, append=np.nan))[steps])


def differences(
    a: TrajectorySet, b: TrajectorySet, progress: bool | Callable[[float], object]
) -> pd.DataFrame:
    if not len(a) or not len(b):
        raise ValueError(f"compare needs trajectories on both sides, but {'b' if len(a) else 'a'} has none.")
    matched = matched_fields(a, b)
    total = min(len(a), TRAJECTORIES) + min(len(b), TRAJECTORIES)
    with ticking(progress, "Comparing", total) as tick, allowing_nan():
        first = DatasetSample(a, list(matched), tick)
        second = DatasetSample(b, list(matched.values()), tick)
        rows = [*_of_whole(first, second), *_unmatched(a, b, matched)]
        for name, other in matched.items():
            if first.values[name] and second.values[other]:
                rows += (_of_camera if a.fields[name].is_image else _of_numbers)(first, second, name, other)
        rows += _of_following(first, second, matched, rows)
    rows.sort(key=lambda row: (-row.difference, -row.gap))
    types: dict[str, Any] = {"channel": "Int64", "difference": float}
    return pd.DataFrame(rows, dtype=object).drop(columns="gap").astype(types)


def _comparable(data: TrajectorySet) -> list[str]:
    fields = {name: data.fields[name] for name in data.full_names(None)}
    return [n for n, f in fields.items() if f.is_image or (f.is_measured and 0 < f.channels <= MAX_CHANNELS)]


def matched_fields(a: TrajectorySet, b: TrajectorySet) -> dict[str, str]:
    """For each field of ``a`` that has a counterpart in ``b``, that counterpart.

    Fields are matched by name. If each side then has just one action left, those two match, and likewise for a
    state, a reward and a camera.
    """
    named = {(bare_name(name), b.fields[name].is_image): name for name in _comparable(b)}
    matched = {
        n: named[key] for n in _comparable(a) if (key := (bare_name(n), a.fields[n].is_image)) in named
    }
    for meaning in ("action", "state", "reward", "picture"):
        ones = [name for name in a.fields_of(meaning) if name not in matched]
        others = [name for name in b.fields_of(meaning) if name not in matched.values()]
        if len(ones) == len(others) == 1:
            matched[ones[0]] = others[0]
    return matched


def _unmatched(a: TrajectorySet, b: TrajectorySet, matched: dict[str, str]) -> Iterator[Difference]:
    for name in _comparable(a):
        shape = str(list(a.fields[name].shape))
        if name not in matched:
            yield Difference("field", bare_name(name), 1, shape, "absent", name)
        elif a.fields[name].shape != (other := b.fields[matched[name]]).shape:
            yield Difference(
                "field", f"{bare_name(name)}, shape", 1, shape, str(list(other.shape)), name, gap=np.inf
            )
        elif places := _misplaced(a.fields[name].names or (), other.names or ()):
            ones, others = (some(side, 4) for side in zip(*places, strict=True))
            yield Difference("field", f"{bare_name(name)}, channels", 1, ones, others, name, gap=np.inf)
    for name in _comparable(b):
        if name not in matched.values():
            yield Difference("field", bare_name(name), 1, "absent", str(list(b.fields[name].shape)))


def _misplaced(ones: tuple[str, ...], others: tuple[str, ...]) -> list[tuple[str, str]]:
    """The pairs of names that differ at the same place, which matters since a policy takes channels by their place.

    There are none if no name is in common, since the same channels may then just be spelled differently.
    """
    if not set(ones) & set(others):
        return []
    return [(one, other) for one, other in zip(ones, others, strict=True) if one != other]


def _of_whole(first: DatasetSample, second: DatasetSample) -> Iterator[Difference]:
    a, b = first.whole, second.whole
    if a.dt and b.dt:
        is_other = abs(a.dt - b.dt) > RATE_SLACK * a.dt
        rates = f"{rounded(1 / a.dt)} Hz", f"{rounded(1 / b.dt)} Hz"
        yield Difference("rate", "rate", is_other, *rates, gap=np.inf if is_other else 0)
    yield _compared("length", "length in steps", a.lengths, b.lengths, 0, _chance(len(a), len(b)))
    texts = [StepTexts(side.data) for side in (first, second)]
    if all(own.exist for own in texts):
        in_a = _task_shares(texts[0], first.data)
        in_b = _task_shares(texts[1], second.data)
        gaps = {task: abs(in_a[task] - in_b[task]) for task in (*in_a, *in_b)}
        task = max(gaps, key=gaps.__getitem__)
        difference = _beyond_chance(sum(gaps.values()) / 2, _chance(len(first.data), len(second.data)) / 2)
        yield Difference(
            "task", f"task {shorten(task, 60)!r}", difference, f"{in_a[task]:.0%}", f"{in_b[task]:.0%}"
        )


def _task_shares(texts: StepTexts, data: TrajectorySet) -> dict[str, float]:
    tasks = Counter(texts.at(np.arange(len(data)), data.lengths // 2))
    return defaultdict(float, {task: times / len(data) for task, times in tasks.items()})


def _paired_channels(ones: Field, others: Field) -> dict[int, int]:
    """By name, or else by place if the two are equally wide."""
    if ones.names and others.names and set(ones.names) & set(others.names):
        return {c: others.names.index(own) for c, own in enumerate(ones.names) if own in others.names}
    return {c: c for c in range(ones.channels) if ones.channels == others.channels}


def _of_following(
    first: DatasetSample, second: DatasetSample, matched: dict[str, str], rows: list[Difference]
) -> list[Difference]:
    """How far the state is from its command. A moved zero or a lag shows there, though each covers its usual range.

    A channel gets a row only if that shows more than the ``rows`` of its state and its action do.
    """
    a, b = first.whole, second.whole
    states, actions = (
        [name for name in a.fields_of(role) if name in matched] for role in ("state", "action")
    )
    if len(states) != 1 or len(actions) != 1:
        return []
    [state], [action] = states, actions
    sides = (first, state, action), (second, matched[state], matched[action])
    if any(len(side.values[name]) != len(side.data) for side, *names in sides for name in names):
        return []  # Some trajectory is unreadable, so the rows of the two fields do not line up.
    (state_a, action_a), (state_b, action_b) = (
        [np.concatenate(side.values[name]) for name in names] for side, *names in sides
    )
    in_state = _paired_channels(a.fields[state], b.fields[matched[state]])
    in_action = _paired_channels(a.fields[action], b.fields[matched[action]])
    # Without names, the state's leading channels are taken to be those that are commanded.
    leading = {c: c for c in range(min(a.fields[state].channels, a.fields[action].channels))}
    negligible = np.nan_to_num(np.fmax.reduce(state_a) - np.fmin.reduce(state_a)).max() / 2000
    chance, found = _chance(len(first.data), len(second.data)) / 2, []
    for channel, command in (_paired_channels(a.fields[state], a.fields[action]) or leading).items():
        if channel in in_state and command in in_action:
            row = _compared(
                "channel",
                f"{channel_label(a, state, channel)}, less its action",
                state_a[:, channel] - action_a[:, command],
                state_b[:, in_state[channel]] - action_b[:, in_action[command]],
                negligible,
                chance,
            )
            places = (state, channel), (action, command)
            if all(
                row.difference > own.difference + 0.1 for own in rows if (own.field, own.channel) in places
            ):
                found.append(row._replace(field=state, channel=channel))
    return found


def _of_numbers(first: DatasetSample, second: DatasetSample, name: str, other: str) -> Iterator[Difference]:
    a, b = first.whole, second.whole
    ones, others = a.fields[name], b.fields[other]
    channels = _paired_channels(ones, others)
    # Chance goes by the number of trajectories, since the steps of one are much alike.
    chance = _chance(len(first.values[name]), len(second.values[other])) / 2
    values = np.concatenate(first.values[name]), np.concatenate(second.values[other])
    seconds = (a.dt, b.dt) if a.dt and b.dt else (1, 1)
    speeds = (
        np.concatenate(first.speeds[name]) / seconds[0],
        np.concatenate(second.speeds[other]) / seconds[1],
    )
    negligible = np.nan_to_num(np.fmax.reduce(values[0]) - np.fmin.reduce(values[0])).max() / 2000
    for channel, its in channels.items():
        label = channel_label(a, name, channel)
        value = _compared("channel", label, values[0][:, channel], values[1][:, its], negligible, chance)
        speed = _compared(
            "channel",
            f"{label}, speed",
            speeds[0][:, channel],
            speeds[1][:, its],
            negligible / 10 / seconds[0],
            chance,
        )
        # A speed gets a row only if it shows more than the values do.
        reported = (value, speed) if speed.difference > value.difference + 0.1 else (value,)
        yield from (row._replace(field=name, channel=channel) for row in reported)


def _of_camera(first: DatasetSample, second: DatasetSample, name: str, other: str) -> Iterator[Difference]:
    a = np.concatenate(first.values[name])
    b = np.concatenate(second.values[other])
    chance = _chance(len(a), len(b))
    for column, (look, negligible) in enumerate(LOOKS.items()):
        row = _compared(
            "camera", f"{bare_name(name)}, {look}", a[:, column], b[:, column], negligible, chance
        )
        yield row._replace(field=name)
    if min(len(a), len(b)) > 1 and a.shape[1] == b.shape[1]:
        # How far each picture is from the nearest of a's. Where the view is the same, b's are no farther than a's own.
        own, theirs = (
            np.sqrt(squared_distances(rows[:, len(LOOKS) :], a[:, len(LOOKS) :])) for rows in (a, b)
        )
        np.fill_diagonal(own, np.inf)
        usual, found = own.min(axis=1), theirs.min(axis=1)
        row = _compared(
            "camera", f"{bare_name(name)}, distance from the first's views", usual, found, 0.05, chance
        )
        yield row._replace(field=name, difference=row.difference * (found.mean() > usual.mean()))


def _looks(picture: NDArray[Any]) -> Rows:
    """``[1, values]``. Bytes count from 0 to 1, as floats usually do."""
    colours = thumbnails(picture).mean(axis=(1, 2)) / (255 if picture.dtype == np.uint8 else 1)
    redness = (colours[0, 0] - colours[0, min(2, colours.shape[1] - 1)]) / to_grey(colours)[0]
    return np.append([to_grey(colours)[0], redness, sharpness(picture)], pattern(picture))[None]


def _compared(
    kind: str, what: str, a: NDArray[Any], b: NDArray[Any], negligible: float, chance: float
) -> Difference:
    """The widest gap between the two distribution functions, where values within ``negligible`` count as equal."""
    a, b = (np.sort(values[np.isfinite(values)]) for values in (a, b))
    texts = _described(a), _described(b)
    if not len(a) or not len(b):
        return Difference(kind, what, len(a) != len(b), *texts)
    widest = max(_lead(a, b, negligible), _lead(b, a, negligible))
    gap = abs(a.mean() - b.mean()) / (a.std() + b.std() + negligible + 1e-12)
    return Difference(kind, what, _beyond_chance(widest, chance), *texts, gap=gap)


def _lead(one: NDArray[Any], other: NDArray[Any], negligible: float) -> float:
    """By how much the distribution function of ``one`` is at most above that of ``other``. Both are sorted."""
    below = one.searchsorted(one, "right") / len(one)
    return float((below - other.searchsorted(one + negligible, "right") / len(other)).max())


def _described(values: NDArray[Any]) -> str:
    return f"{rounded(values.mean())} ± {rounded(values.std(), 2)}" if len(values) else "unknown"


def _chance(first: int, second: int) -> float:
    """The gap that two samples of these sizes have on average, if they come from one distribution."""
    return min(0.8, 0.87 * (1 / first + 1 / second) ** 0.5)


def _beyond_chance(gap: float, chance: float) -> float:
    """The gap on a scale on which chance gives 0, and no overlap gives 1."""
    return max(0, float(gap - chance) / (1 - chance))
