"""What LeRobot's trainer is fed: which episodes, under which keys. Nothing here imports LeRobot."""

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dynexplore._base.jsontext import Json
from dynexplore._base.wording import some
from dynexplore.data.catalog import bare_name
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.sampling.as_lerobot.dataset import AsLeRobot
from dynexplore.sampling.as_lerobot.keys import ACTION, ENVIRONMENT, STATE, Keys, check_trainable
from dynexplore.sampling.fetch.cache import DEFAULT_CACHE, Cache
from dynexplore.sampling.pipeline import Tensors
from dynexplore.sampling.plan.flags import BREAKS
from dynexplore.sampling.plan.index import Plan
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


class TrainingSamples(LeRobotSamples):
    """States and actions are floats with an axis of channels, even if there is only one. Policies fail on any other."""

    def _arrange(self, values: Tensors, masks: Tensors, plan: Plan) -> dict[str, Any]:
        batch = super()._arrange(values, masks, plan)
        for key in (STATE, ENVIRONMENT, ACTION):
            if key in batch:
                batch[key] = (
                    batch[key][..., None] if self.keys[key].form.shape in ((), (1,)) else batch[key]
                ).float()
        return batch


class TrainingData:
    """A dataset under the command's options.

    Attributes:
        keys: The fields behind each key. A LeRobot dataset gives all that it has, and any other what a policy reads.
    """

    def __init__(self, data: TrajectorySet, options: Options, *, has_rename_map: bool) -> None:
        self._data, self._options = data, options
        self._cache = Cache(options.cache) if options.cache else DEFAULT_CACHE
        # LeRobot's --rename_map is written for a LeRobot dataset's own names.
        renames = not (has_rename_map and data.format == "lerobot")
        self.keys = named_keys(
            data, options.state, options.action, options.environment_state, renames=renames
        )
        if renames:
            _check_state_and_action(data, self.keys, options)
        view = AsLeRobot(data, self.keys)
        self.fps = view.fps
        if data.format != "lerobot":
            self.keys = _read_by_policies(data, self.keys, view.cameras)

    def samples(self, split: str, times: Times, margin: tuple[int, int], at_most: int = 0) -> LeRobotSamples:
        """No slot crosses a break in time. Pictures stay bytes, since the trainer converts them on its device."""
        samples = TrainingSamples(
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
        measured = (name for name in self._data.full_names(None) if self._data.fields[name].is_measured)
        unused = [bare_name(name) for name in measured if name not in used]
        lines = [f"The splits are {self._data.split_counts()}."]
        lines += [f"{key} is {source}." for key, source in sources.items() if source != key]
        return " ".join([*lines, *([f"Not used: {some(unused, 20)}."] if unused else [])])


def _check_state_and_action(data: TrajectorySet, keys: Keys, options: Options) -> None:
    check_trainable(data, keys, options.given())
    if ACTION not in keys:
        raise ValueError(
            f"A policy learns actions, and {data.name} gives none. Name them with --action FIELD."
        )
    if STATE not in keys and options.state is None:
        raise ValueError(
            f"Most policies read {STATE}, and no field of {data.name} is left for it. Name one with "
            '--state FIELD, which may also be the environment\'s, or go without with --state "".'
        )


def _read_by_policies(data: TrajectorySet, keys: Keys, pictures: Iterable[str]) -> Keys:
    """LeRobot would make an input or an output of any key that only starts like one, such as ``actions``."""
    cameras = [key for key in pictures if key.startswith("observation.")]
    if not cameras and ENVIRONMENT not in keys:
        others = [bare_name(n) for n in data.fields_of("numbers") if data.fields[n].role in (None, "state")]
        raise ValueError(
            f"LeRobot's policies need a colour camera or the state of the environment, and {data.name} has no such "
            f"camera. Name the field that describes the scene, with --environment-state FIELD. If that "
            f"is the robot's state too, also pass --state FIELD. There are: {some(others, 20)}."
        )
    return {key: parts for key, parts in keys.items() if key in READ or key in cameras}
