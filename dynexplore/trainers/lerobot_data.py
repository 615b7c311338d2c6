"""What LeRobot's trainer is fed: which episodes, under which keys. Nothing here imports LeRobot."""

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from dynexplore._base.jsontext import Json
from dynexplore._base.wording import some
from dynexplore.data.catalog import bare_name
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.sampling.as_lerobot.dataset import AsLeRobot
from dynexplore.sampling.as_lerobot.keys import ACTION, ENVIRONMENT, STATE, Keys, check_trainable
from dynexplore.sampling.fetch.cache import DEFAULT_CACHE, Cache
from dynexplore.sampling.plan.flags import BREAKS
from dynexplore.sampling.presets._lerobot import LeRobotSamples, Times, named_keys

READ = (STATE, ENVIRONMENT, ACTION, "next.reward")  # What LeRobot's policies read, besides cameras and texts.


@dataclass(frozen=True)
class Options:
    """The command's own options, each None if it was not given. Its help says what they mean."""

    state: Sequence[str] | None = None
    action: Sequence[str] | None = None
    environment_state: Sequence[str] | None = None
    size: tuple[int, int] | None = None
    weights: str | None = None
    balance: str | None = None
    blocks: bool | None = None
    cache: str | None = None

    def given(self) -> Json:
        return {name: value for name, value in dataclasses.asdict(self).items() if value is not None}


def chosen_episodes(
    data: TrajectorySet, kept: Sequence[int] | None, left_out: Sequence[int] | None
) -> TrajectorySet:
    """LeRobot's ``--dataset.episodes`` and ``--dataset.exclude_episodes``. Their numbers are taken as IDs."""
    if kept is not None:
        data = data.select(id for id in map(str, kept) if id not in data.decisions.dropped)
    return data.exclude(map(str, left_out)) if left_out else data


def with_validation(data: TrajectorySet, share: float, seed: int) -> TrajectorySet:
    """LeRobot's ``--dataset.eval_split``: without a validation split, that share of the train split is one."""
    if not share or "validation" in data.splits:
        return data
    return data.select(split="train").resplit(seed, validation=share, exact=True)


class TrainingData:
    """A dataset under the command's options.

    Attributes:
        keys: The fields behind each key. A LeRobot dataset gives all that it has, and any other what a policy reads.
    """

    def __init__(self, data: TrajectorySet, options: Options) -> None:
        self._data, self._options = data, options
        self._cache = Cache(options.cache) if options.cache else DEFAULT_CACHE
        named = {name: getattr(options, name) for name in ("state", "action", "environment_state")}
        self.keys = named_keys(data, **named)
        check_trainable(data, self.keys, [name for name, fields in named.items() if fields is not None])
        view = AsLeRobot(data, self.keys)
        self.fps = view.fps
        if data.format != "lerobot":
            self.keys = _read_by_policies(data, self.keys, view.cameras)

    def samples(self, split: str, times: Times, margin: tuple[int, int], at_most: int = 0) -> LeRobotSamples:
        """No slot crosses a break in time. Pictures stay bytes, since the trainer converts them on its device."""
        samples = LeRobotSamples(
            self._data,
            self.keys,
            times,
            ("video", "image"),
            self._options.size,
            split=split,
            margin=margin,
            breaks=BREAKS,
            cache=self._cache,
        )
        if 0 < at_most < len(samples):
            return samples.select(np.linspace(0, len(samples) - 1, at_most).astype(int))
        return samples

    def summary(self) -> str:
        """The splits, and where each key comes from that is not simply a field of its name."""
        sources = {key: " + ".join(map(bare_name, parts)) for key, parts in self.keys.items()}
        used = {name for parts in self.keys.values() for name in parts}
        unused = [bare_name(name) for name in self._data.full_names(None) if name not in used]
        lines = [f"The splits are {self._data.split_counts()}."]
        lines += [f"{key} is {source}." for key, source in sources.items() if source != key]
        return " ".join([*lines, *([f"Not used: {some(unused, 20)}."] if unused else [])])


def _read_by_policies(data: TrajectorySet, keys: Keys, pictures: Iterable[str]) -> Keys:
    """LeRobot would make an input or an output of any key that only starts like one, such as ``actions``."""
    cameras = [key for key in pictures if key.startswith("observation.")]
    if not cameras and ENVIRONMENT not in keys:
        others = [bare_name(n) for n in data.fields_of("numbers") if data.fields[n].role in (None, "state")]
        raise ValueError(
            f"LeRobot's policies need a colour camera or the state of the environment, and {data.name} has no such "
            f"camera. Name the field that describes the scene, with --environment-state FIELD. "
            f"There are: {some(others, 20)}."
        )
    return {key: parts for key, parts in keys.items() if key in READ or key in cameras}
