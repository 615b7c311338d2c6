"""n-step transitions, for offline reinforcement learning."""

import numbers
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from dynexplore._base import arguments
from dynexplore._base.jsontext import Json
from dynexplore._base.wording import some
from dynexplore.data.catalog import TERMINATED, TRUNCATED, bare_name, extra_rows
from dynexplore.data.conventions import ACTIONS, REWARDS, STATES, usual_fields
from dynexplore.data.slots import Indices, Slots
from dynexplore.data.step_columns import read_flag
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.datasets.opening import DatasetLike, open_dataset
from dynexplore.sampling.fetch.uploads import on_device
from dynexplore.sampling.fitting import fit_normalizer
from dynexplore.sampling.intervals import Intervals
from dynexplore.sampling.layout import Layout
from dynexplore.sampling.normalizer import Normalizer
from dynexplore.sampling.pipeline import Tensors
from dynexplore.sampling.plan import Plan
from dynexplore.sampling.runs import Anchors
from dynexplore.sampling.samples import Samples
from dynexplore.sampling.takes import Take

OBSERVATIONS = (r"obs|observations?", *STATES)

Fields = str | Sequence[str] | Take


def transitions(
    data: DatasetLike,
    *,
    obs: Fields | None = None,
    action: Fields | None = None,
    reward: str | None = None,
    n_step: int = 1,
    gamma: float = 0.99,
    next_obs: str | Sequence[str] | None = None,
    terminated: str | bool | None = None,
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
        obs, action: A field, a list of fields whose channels are joined, or a ``Take`` without offsets, to
            normalise or resize. ``next_obs`` is treated as ``obs`` is. By default, the field of the usual name.
        reward: Its field. By default, the one of the usual name.
        next_obs: The fields that hold the observation after each step. By default ``next_<obs>`` if the data
            has that, and otherwise the next row of ``obs``.
        terminated, truncated: The fields of the flags. By default those of the usual names, if there are any.
            ``terminated=True`` says that each trajectory ends in a termination, and False that none does.
    """
    if not isinstance(gamma, numbers.Real) or not 0 <= gamma <= 1:
        raise ValueError(f"gamma must be a number from 0 to 1; got {gamma!r}.")
    data = open_dataset(data)
    seen, done = _take(data, "obs", obs, OBSERVATIONS), _take(data, "action", action, ACTIONS)
    reward = reward or _usual_field(data, "reward", REWARDS)
    names = data.full_names(seen.field)
    following = [f"next_{bare_name(name)}" for name in names]
    if next_obs is None and all(map(data.has_field, following)) and not all(map(extra_rows, names)):
        next_obs = following[0] if isinstance(seen.field, str) else following
    if (rewards := data.fields[data.full_name(reward)]).channels != 1:
        raise ValueError(f"reward must be one number a step; a row of {reward} is {rewards.shape}.")
    takes = {
        "obs": seen,
        "action": done,
        "reward": Take([reward], range(arguments.integer("n_step", n_step, 1)), pad=0),
        "next_obs": replace(seen, offsets=1) if next_obs is None else replace(seen, field=next_obs),
    }
    ending = terminated if isinstance(terminated, bool) else _flag_name(data, terminated, TERMINATED)
    flags = ending, _flag_name(data, truncated, TRUNCATED)
    samples = TransitionSamples(data, takes, float(gamma), flags, options)
    if terminated is None:
        samples.check_rewards_are_sampled()
    return samples


class TransitionSamples(Samples):
    unsampled = "is not usable, is in the margin or has no next observation"

    def __init__(
        self,
        data: TrajectorySet,
        takes: dict[str, Take],
        gamma: float,
        flags: tuple[str | bool | None, str | None],
        options: dict[str, Any],
    ) -> None:
        self._gamma, self._flags = gamma, flags
        super().__init__(data, takes, **options)

    def summary(self) -> str:
        last_rows = self.layout.starts[self.runs.positions] + self.runs.last
        ending, ends = self._flags[0], np.count_nonzero(self._terminated[last_rows])
        return f"{super().summary()}, with {ends:,} terminated" + (
            f" by {ending}" if isinstance(ending, str) else ""
        )

    def shape_of(self, key: str) -> tuple[int, ...]:
        return () if key in ("reward", "discount", "terminated", "truncated") else super().shape_of(key)

    def check_rewards_are_sampled(self) -> None:
        """A sparse reward often lies in each trajectory's last step, which is lost unless that is terminal."""
        runs, name = self.runs, bare_name(self.keys["reward"].feeds[0].field)
        if not (is_short := self._last_steps < runs.last).any():
            return
        is_rewarded = self._read_flag(name)
        last_rows = (self.layout.starts[runs.positions] + runs.last)[is_short]
        if is_rewarded.any() and is_rewarded.sum() == is_rewarded[last_rows].sum():
            raise ValueError(
                f"Every {name} that is not 0 is at a last step, which has no next observation and is not "
                "flagged as terminal, so no sample would have one. If the trajectories end there for good, pass "
                "terminated=True. terminated=False goes on without those steps."
            )

    def settings(self) -> Json:
        return super().settings() | {"gamma": self._gamma, "flags": list(self._flags)}

    def _layout(self) -> Layout:
        """Where a truncation is over and the trajectory goes on, it was reset, so time breaks there."""
        layout = super()._layout()
        self._terminated, self._truncated = map(self._read_flag, self._flags)
        if self._flags[0] is True:  # At each trajectory's last usable step, since its end may be trimmed.
            runs = layout.runs()
            is_last = np.diff(runs.positions, append=-1) != 0
            self._terminated[(layout.starts[runs.positions] + runs.last)[is_last]] = True
        resets = np.append(False, self._truncated[:-1] & ~self._truncated[1:])
        return layout.with_breaks(resets) if resets.any() else layout

    def _anchor_range(self) -> tuple[Indices, Indices]:
        runs, starts, following = self.runs, self.layout.starts, self.keys["next_obs"]
        self._flagged = np.append(np.flatnonzero(self._terminated | self._truncated), starts[-1])
        self._up_to_flag = Intervals(np.append(0, self._flagged + 1))
        last_known = (runs.last_state if following.is_state else runs.last) - following.offsets[0]
        ends_terminal = self._terminated[starts[runs.positions] + runs.last]
        self._last_steps = np.where(ends_terminal, runs.last, np.minimum(last_known, runs.last))
        return runs.first + self.margin[0], self._last_steps - self.margin[1]

    def _read_flag(self, flag: str | bool | None) -> NDArray[np.bool_]:
        if isinstance(flag, str) and (values := read_flag(self.trajectories, flag)) is not None:
            return np.asarray(values != 0)
        return np.zeros(self.trajectories.lengths.sum(), bool)

    def _fitted(self) -> Normalizer:
        """Both observations go into one network, so they share their statistics."""
        keys = {name: key for name, key in self.keys.items() if name != "next_obs"}
        recipes = fit_normalizer(self.data, keys, self.breaks).recipes
        return Normalizer(
            recipes | {"next_obs": replace(self.keys["next_obs"].recipe, scaling=recipes["obs"].scaling)}
        )

    def _slots(self, anchors: Anchors) -> dict[str, Slots]:
        slots, last = super()._slots(anchors), anchors.steps
        if slots["reward"].width > 1:
            starts = self.layout.starts[anchors.positions]
            next_flag = self._flagged[self._up_to_flag.find(starts + anchors.steps)] - starts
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
        last = self.layout.starts.take(plan.anchors.positions) + slots.highest
        terminated, powers = self._terminated.take(last), self._gamma ** np.arange(slots.width + 1)
        discount = powers.take(slots.highest - slots.anchors + 1) * ~terminated
        total = rewards[:, 0]
        for step in range(1, slots.width):  # One by one, so that no sum depends on the size of the batch.
            total = total.double() + rewards[:, step].double() * powers[step]
        return values | {
            "reward": total.to(dtype),
            "discount": on_device(
                discount.astype(np.float32) if dtype == torch.float32 else discount, device
            ),
            "terminated": on_device(terminated, device),
            "truncated": on_device(self._truncated.take(last), device),
        }


def _take(data: TrajectorySet, role: str, given: Fields | None, usual: tuple[str, ...]) -> Take:
    take = (
        given
        if isinstance(given, Take)
        else Take(_usual_field(data, role, usual) if given is None else given)
    )
    if take.offsets not in (0, (0,)) or take.seconds is not None:
        raise ValueError(f"{role} is that of one step, so its Take has no offsets or seconds.")
    return replace(take, offsets=0)


def _usual_field(data: TrajectorySet, role: str, patterns: tuple[str, ...]) -> str:
    if len(found := usual_fields(data, patterns)) != 1:
        raise ValueError(
            f"Say which field is the {role}, with {role}=. The fields are {some(data.fields, 20)}."
        )
    return found[0]


def _flag_name(data: TrajectorySet, given: str | None, usual: Sequence[str]) -> str | None:
    if (name := given or next(filter(data.has_field, usual), None)) is None:
        return None
    if (field := data.fields[data.full_name(name)]).channels != 1:
        raise ValueError(f"{name} must be one flag a step, but its rows are {field.shape}.")
    return bare_name(data.full_name(name))
