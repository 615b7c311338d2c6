"""n-step transitions, for offline reinforcement learning."""

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from dynexplore._base import arguments
from dynexplore._base.jsontext import Json
from dynexplore.data.catalog import bare_name, extra_rows
from dynexplore.data.slots import Indices, Slots
from dynexplore.data.step_columns import read_flag
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.datasets.opening import DatasetLike, open_dataset
from dynexplore.sampling.layout import Layout
from dynexplore.sampling.plan import Plan
from dynexplore.sampling.runs import Anchors
from dynexplore.sampling.samples import Samples, Tensors
from dynexplore.sampling.takes import Take

TERMINATED = ("terminated", "terminations", "terminals", "dones", "done", "next.done")
TRUNCATED = ("truncated", "truncations", "timeouts")

Fields = str | Sequence[str]


def transitions(
    data: DatasetLike,
    *,
    obs: Fields,
    action: Fields,
    reward: str,
    n_step: int = 1,
    gamma: float = 0.99,
    next_obs: Fields | None = None,
    terminated: str | None = None,
    truncated: str | None = None,
    **options: Any,
) -> Samples:
    """``obs``, ``action``, ``reward``, ``next_obs``, ``discount``, ``terminated`` and ``truncated`` for each step.

    A transition spans m steps: ``n_step``, or fewer if a flag or the run's end comes first. ``reward`` is their
    discounted sum, and ``discount`` is ``gamma ** m``, or 0 after a termination. The flags are those of the
    last of the steps. So the target is always ``reward + discount * value(next_obs)``.

    A step whose next observation is unknown is a sample only if it is terminal. Its ``next_obs`` then repeats
    its own observation.

    Args:
        obs, action: A field, or a list of fields whose channels are joined.
        next_obs: The fields that hold the observation after each step. By default ``next_<obs>`` if the data
            has that, and otherwise the next row of ``obs``.
        terminated, truncated: The fields of the flags. By default those of the usual names, if there are any.
    """
    if not isinstance(gamma, numbers.Real) or not 0 <= gamma <= 1:
        raise ValueError(f"gamma must be a number from 0 to 1; got {gamma!r}.")
    data = open_dataset(data)
    names = data.full_names(obs)
    following = [f"next_{bare_name(name)}" for name in names]
    if next_obs is None and all(map(data.has_field, following)) and not all(map(extra_rows, names)):
        next_obs = following[0] if isinstance(obs, str) else following
    if (rewards := data.fields[data.full_name(reward)]).channels != 1:
        raise ValueError(f"reward must be one number a step; a row of {reward} is {rewards.shape}.")
    takes = {
        "obs": Take(obs, 0),
        "action": Take(action, 0),
        "reward": Take([reward], range(arguments.integer("n_step", n_step, 1)), pad=0),
        "next_obs": Take(obs, 1) if next_obs is None else Take(next_obs, 0),
    }
    flags = _flag_name(data, terminated, TERMINATED), _flag_name(data, truncated, TRUNCATED)
    return TransitionSamples(data, takes, float(gamma), flags, options)


class TransitionSamples(Samples):
    def __init__(
        self,
        data: TrajectorySet,
        takes: dict[str, Take],
        gamma: float,
        flags: tuple[str | None, str | None],
        options: dict[str, Any],
    ) -> None:
        self._gamma, self._flags = gamma, flags
        super().__init__(data, takes, **options)

    def settings(self) -> Json:
        return super().settings() | {"gamma": self._gamma, "flags": list(self._flags)}

    def _layout(self) -> Layout:
        """Where a truncation is over and the trajectory goes on, it was reset, so time breaks there."""
        layout = super()._layout()
        self._terminated, self._truncated = map(self._read_flag, self._flags)
        resets = np.append(False, self._truncated[:-1] & ~self._truncated[1:])
        return layout.with_breaks(resets) if resets.any() else layout

    def _anchor_range(self) -> tuple[Indices, Indices]:
        runs, starts, following = self.runs, self.layout.starts, self.keys["next_obs"]
        self._flagged = np.append(np.flatnonzero(self._terminated | self._truncated), starts[-1])
        last_known = (runs.last_state if following.is_state else runs.last) - following.offsets[0]
        ends_terminal = self._terminated[starts[runs.positions] + runs.last]
        self._last_steps = np.where(ends_terminal, runs.last, np.minimum(last_known, runs.last))
        return runs.first + self.margin[0], self._last_steps - self.margin[1]

    def _read_flag(self, name: str | None) -> NDArray[np.bool_]:
        values = None if name is None else read_flag(self.trajectories, name)
        return np.zeros(self.trajectories.lengths.sum(), bool) if values is None else values != 0

    def _slots(self, anchors: Anchors) -> dict[str, Slots]:
        slots, starts = super()._slots(anchors), self.layout.starts[anchors.positions]
        next_flag = self._flagged[self._flagged.searchsorted(starts + anchors.steps)] - starts
        last = np.minimum(next_flag, self._last_steps[anchors.runs])
        rewards = Slots(anchors.steps, anchors.steps, last, slots["reward"].offsets)
        following = slots["next_obs"]
        return slots | {
            "reward": rewards,
            "next_obs": Slots(rewards.highest, following.first, following.last, following.offsets),
        }

    def _arrange(self, values: Tensors, masks: Tensors, plan: Plan) -> Tensors:
        rewards, slots = values["reward"][..., 0], plan.slots["reward"]
        dtype, device = torch.promote_types(rewards.dtype, torch.float32), rewards.device
        last = self.layout.starts[plan.anchors.positions] + slots.highest
        powers = self._gamma ** np.arange(slots.width + 1)
        discount = np.where(self._terminated[last], 0, powers[slots.highest - slots.anchors + 1])
        return values | {
            "reward": (rewards.double() @ torch.from_numpy(powers[:-1]).to(device)).to(dtype),
            "discount": torch.from_numpy(discount).to(device, dtype),
            "terminated": torch.from_numpy(self._terminated[last]).to(device),
            "truncated": torch.from_numpy(self._truncated[last]).to(device),
        }


def _flag_name(data: TrajectorySet, given: str | None, usual: Sequence[str]) -> str | None:
    if (name := given or next(filter(data.has_field, usual), None)) is None:
        return None
    if (field := data.fields[data.full_name(name)]).channels != 1:
        raise ValueError(f"{name} must be one flag a step, but its rows are {field.shape}.")
    return bare_name(data.full_name(name))
