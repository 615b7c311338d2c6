"""Faults to plant in sound episodes.

A copy has its original's length and the others keep theirs, so length tells nothing.
An episode is a dict with ``state``, ``action``, perhaps a ``task``, and cameras.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np

import dynexplore as dx
from data_samples import make_troubled

Episode = dict
Random = np.random.Generator


def cameras(episode: Episode) -> list[str]:
    return [name for name, rows in episode.items() if np.ndim(rows) == 4]


def retimed(episode: Episode, times: np.ndarray) -> Episode:
    """The episode at these steps, which need not be whole."""
    steps = np.arange(len(times))
    numbers = {
        name: np.column_stack([np.interp(times, steps, channel) for channel in episode[name].T])
        for name in ("state", "action")
    }
    return episode | numbers | {name: episode[name][times.round().astype(int)] for name in cameras(episode)}


def moving_channel(episode: Episode, random: Random) -> int:
    """One of the state's first channels, the robot's own, that moves by a good part of what the liveliest does."""
    ranges = np.ptp(episode["state"], axis=0)[: max(2, episode["action"].shape[1])]
    return int(random.choice(np.flatnonzero(ranges > ranges.max() / 5)))


def changed_state(episode: Episode, random: Random, change: Callable[[np.ndarray], np.ndarray]) -> Episode:
    state, channel = episode["state"].copy(), moving_channel(episode, random)
    state[:, channel] = change(state[:, channel])
    return episode | {"state": state}


def with_noise(episode: Episode, random: Random, share: float) -> Episode:
    numbers = {name: episode[name] for name in ("state", "action")}
    return episode | {
        n: rows + random.normal(0, share, rows.shape) * np.ptp(rows, axis=0) for n, rows in numbers.items()
    }


def paused(episode: Episode, random: Random, at: float) -> Episode:
    """It stands still for about a third of the time, and hurries through the rest."""
    last, share = len(episode["state"]) - 1, random.uniform(0.25, 0.4)
    knots = np.array([0, at * (1 - share) + 1e-9, at * (1 - share) + share, 1]), np.array([0, at, at, 1])
    return retimed(episode, last * np.interp(np.linspace(0, 1, last + 1), *knots))


def unfinished(episode: Episode, random: Random) -> Episode:
    return retimed(episode, np.arange(len(episode["state"])) * random.uniform(0.4, 0.7))


def late(rows: np.ndarray, steps: int) -> np.ndarray:
    return rows[np.maximum(np.arange(len(rows)) - steps, 0)]


def spiked(values: np.ndarray, random: Random) -> np.ndarray:
    return values + np.ptp(values) * random.uniform(0.5, 1) * (
        np.arange(len(values)) == random.integers(len(values))
    )


def in_one_camera(
    change: Callable[[np.ndarray, Random], np.ndarray],
) -> Callable[[Episode, Episode, Random], Episode]:
    def plant(episode: Episode, _: Episode, random: Random) -> Episode:
        name = str(random.choice(cameras(episode)))
        return episode | {name: change(episode[name], random)}

    return plant


def blurred(frames: np.ndarray, _: Random) -> np.ndarray:
    return (
        sum(np.roll(frames, (y, x), (1, 2)).astype("u2") for y in range(-2, 3) for x in range(-2, 3)) // 25
    ).astype("u1")


def frozen(frames: np.ndarray, random: Random) -> np.ndarray:
    return frames[np.minimum(np.arange(len(frames)), round(len(frames) * random.uniform(0.2, 0.5)))]


# Each takes the episode, an earlier sound one, and a generator.
OF_NUMBERS = {
    "shaky": lambda own, _, random: with_noise(own, random, random.uniform(0.015, 0.04)),
    "idle start": lambda own, _, random: paused(own, random, 0),
    "hesitant": lambda own, _, random: paused(own, random, random.uniform(0.3, 0.7)),
    "unfinished": lambda own, _, random: unfinished(own, random),
    "lagging": lambda own, _, random: own | {"state": late(own["state"], random.integers(5, 10))},
    "stuck": lambda own, _, random: changed_state(own, random, lambda values: 0 * values + values[0]),
    "spike": lambda own, _, random: changed_state(own, random, lambda values: spiked(values, random)),
    "offset": lambda own, _, random: changed_state(
        own, random, lambda values: values + np.ptp(values) * random.uniform(0.5, 1)
    ),
    "inverted": lambda own, _, random: changed_state(
        own, random, lambda values: values.max() + values.min() - values
    ),
    "repeated": lambda own, _, random: own | {"state": own["state"][np.arange(len(own["state"])) // 3 * 3]},
    "another's actions": lambda own, other, _: (
        own | {"action": np.resize(other["action"], own["action"].shape)}
    ),
    "noisy copy": lambda _, other, random: with_noise(other, random, random.uniform(0.002, 0.01)),
}
OF_CAMERAS = {
    "late camera": in_one_camera(lambda frames, random: late(frames, random.integers(5, 10))),
    "dark": in_one_camera(lambda frames, random: (frames * random.uniform(0.3, 0.6)).astype("u1")),
    "blurred": in_one_camera(blurred),
    "frozen": in_one_camera(frozen),
    "BGR": in_one_camera(lambda frames, _: frames[..., ::-1]),
}


def plant(sound: list[Episode], seed: int) -> tuple[dx.TrajectorySet, dict[str, str]]:
    """A dataset in which a tenth of the episodes have a fault, and the kind of each by its ID."""
    random, episodes, planted = np.random.default_rng(seed), list(sound), {}
    kinds = OF_NUMBERS | (OF_CAMERAS if cameras(sound[0]) else {})
    chosen = 1 + random.choice(len(sound) - 1, round(len(sound) / 10), replace=False)
    for number in chosen.tolist():
        kind, other = str(random.choice(list(kinds))), random.choice(np.setdiff1d(np.arange(number), chosen))
        episodes[number], planted[str(number)] = kinds[kind](sound[number], sound[other], random), kind
    return dx.from_episodes(episodes, dt=0.05), planted


def table_top(seed: int, episodes: int = 100) -> list[Episode]:
    """The scene of the sample dataset ``troubled``, without its faults."""
    names = {make_troubled.STATE: "state", "action": "action", "task": "task", make_troubled.TOP: "top"}
    made = (make_troubled.demonstration(1000 * (seed + 1) + number) for number in range(episodes))
    return [{new: episode[old] for old, new in names.items()} for episode in made]


def public(
    path: Path, state: str, action: str, camera: str | None = None, piece: int | None = None
) -> list[Episode]:
    """The episodes of 30 steps or more. A dataset that has only a few long ones is cut into pieces."""
    data, episodes = dx.open_dataset(path), []
    for id, length in zip(data.ids, data.lengths.tolist(), strict=True):
        whole = {"state": data.read(id, state).astype(float), "action": data.read(id, action).astype(float)}
        whole |= {"top": data.read(id, camera)[:, ::4, ::4].copy()} if camera else {}
        size = piece or length
        starts = range(0, length - size + 1, size) if size >= 30 else ()
        episodes += [{name: rows[start : start + size] for name, rows in whole.items()} for start in starts]
    return episodes


def push_t(folder: Path) -> list[Episode]:
    """With the block's angle unwrapped, since a fault that interpolates would turn each wrap into a clue."""
    episodes = public(folder / "real/zarr/pusht", "state", "action")
    for episode in episodes:
        episode["state"][:, 4] = np.unwrap(episode["state"][:, 4])
    return episodes
