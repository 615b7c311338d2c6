"""n-step transitions, for offline reinforcement learning."""

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from dynexplore._base import arguments
from dynexplore._base.jsontext import Json
from dynexplore.data.catalog import bare_name, extra_rows
from dynexplore.data.slots import Indices, Slots
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.datasets.opening import DatasetLike, open_dataset
from dynexplore.sampling.fetch.uploads import on_device
from dynexplore.sampling.keys import Key
from dynexplore.sampling.normalize.fitting import fit_normalizer
from dynexplore.sampling.normalize.normalizer import Normalizer
from dynexplore.sampling.pipeline import Tensors
from dynexplore.sampling.plan.flags import StepFlags
from dynexplore.sampling.plan.index import Plan
from dynexplore.sampling.plan.intervals import Intervals
from dynexplore.sampling.plan.runs import Anchors
from dynexplore.sampling.presets._defaults import default_field
from dynexplore.sampling.presets._endings import Endings, FlagNames, flag_names, is_set, just_cleared
from dynexplore.sampling.presets._observations import (
    Fields,
    Names,
    Observation,
    observations,
    take_of,
)
from dynexplore.sampling.samples import Samples
from dynexplore.sampling.takes import Take


def transitions(
    data: DatasetLike,
    *,
    obs: Fields | Mapping[str, Fields] | None = None,
    action: Fields | None = None,
    reward: str | None = None,
    n_step: int = 1,
    gamma: float = 0.99,
    next_obs: Names | Mapping[str, Names] | None = None,
    terminated: str | bool | None = None,
    truncated: str | None = None,
    **options: Any,
) -> Samples:
    """``obs``, ``action``, ``reward``, ``next_obs``, ``discount``, ``terminated`` and ``truncated`` for each step.

    A transition spans m steps: ``n_step``, or fewer if a flag or the run's end comes first. ``reward`` is their
    discounted sum, and ``discount`` is ``gamma ** m``, or 0 after a termination. The flags are those of the
    last of the steps. So the target is always ``reward + discount * value(next_obs)``.

    A step whose next observation is unknown is a sample only if it is terminal. Its ``next_obs`` then repeats
    its own observation. If any Take has offsets, a batch also has ``mask``, by keys such as ``"obs.image"``.

    Args:
        obs: A field, a list of fields whose channels are joined, a ``Take``, or a dict of those. A Take's offsets
            give a history. ``next_obs`` is treated as ``obs`` is. By default, the field ``obs`` or
            ``observation(s)``, or else the only one with the role ``"state"``.
        action: The same, but no dict. A Take's offsets give a chunk, which stops at a flag as the reward does.
        reward: Its field. By default, as for ``action``, the only field with that role.
        next_obs: The fields that hold the observation after each step, by key if ``obs`` is a dict. By default
            ``next_<obs>`` or ``next.<obs>`` if the data has that, and otherwise the next row of ``obs``.
        terminated, truncated: The fields of the flags. By default those with these roles, if there are any.
            ``terminated=True`` says that each trajectory's last step is terminal, and False that no step is.
    """
    if not isinstance(gamma, numbers.Real) or not 0 <= gamma <= 1:
        raise ValueError(f"gamma must be a number from 0 to 1; got {gamma!r}.")
    data = open_dataset(data)
    observed, action_take = observations(data, obs, next_obs), take_of(data, "action", action, "action")
    reward = reward or default_field(data, "reward", "reward")
    if (rewards := data.fields[data.full_name(reward)]).channels != 1:
        raise ValueError(f"reward must be one number a step; a row of {reward} is {rewards.shape}.")
    takes = {
        **{own.name: own.take for own in observed},
        "action": action_take,
        "reward": Take([reward], range(arguments.integer("n_step", n_step, 1)), pad=0),
        **{own.next_name: own.next_take(data) for own in observed},
    }
    flags = flag_names(data, terminated, truncated, is_next_stored=any(own.stored_next for own in observed))
    samples = TransitionSamples(data, takes, observed, float(gamma), flags, options)
    if terminated is None:
        samples.check_rewards_are_sampled()
    return samples


class TransitionSamples(Samples):
    """What ``presets.transitions`` returns."""

    unsampled = "is not usable, is in the margin or has no next observation"

    def __init__(
        self,
        data: TrajectorySet,
        takes: dict[str, Take],
        observed: Sequence[Observation],
        gamma: float,
        flags: FlagNames,
        options: dict[str, Any],
    ) -> None:
        self._observed, self._gamma, self._flags = observed, gamma, flags
        self._paths: dict[str, tuple[str, ...]] = {
            **{own.name: own.path for own in observed},
            "action": ("action",),
            **{own.next_name: own.next_path for own in observed},
        }
        super().__init__(data, takes, **options)

    @property
    def paths(self) -> dict[str, tuple[str, ...]]:
        return dict(self._paths)

    def summary(self) -> str:
        runs, ending = self.runs, self._flags.terminated
        last_rows = (self.step_flags.starts[runs.positions] + self._last_steps)[
            self._last_steps >= runs.first
        ]
        ends = np.count_nonzero(self._endings.terminated[last_rows])
        return f"{super().summary()}, with {ends:,} terminated" + (
            f" by {ending}" if isinstance(ending, str) else ""
        )

    def shape_of(self, key: str) -> tuple[int, ...]:
        return () if key in ("reward", "discount", "terminated", "truncated") else super().shape_of(key)

    def check_rewards_are_sampled(self) -> None:
        """A sparse reward often lies in each trajectory's last step, which is lost unless that is terminal."""
        runs, name = self.runs, bare_name(self.keys["reward"].fields[0].name)
        if not (is_short := self._last_steps < runs.last).any():
            return
        is_rewarded = is_set(self.trajectories, name)
        last_rows = (self.step_flags.starts[runs.positions] + runs.last)[is_short]
        if is_rewarded.any() and is_rewarded.sum() == is_rewarded[last_rows].sum():
            why = (
                f"{self._flags.filler} marks as only holding the final observation"
                if self._endings.is_filler[last_rows].any()
                else "has no next observation and is not flagged as terminal"
            )
            raise ValueError(
                f"Every {name} that is not 0 is at a last step, which {why}, so no sample would have one. If the "
                "trajectories end there for good, pass terminated=True. terminated=False goes on without those steps."
            )

    def settings(self) -> Json:
        return super().settings() | {"gamma": self._gamma, "flags": list(self._flags[:2])}

    def _keys(self, takes: Any) -> dict[str, Key]:
        keys = super()._keys(takes)
        self._looks_ahead = any(max(keys[name].offsets) > 0 for name in ("reward", "action"))
        self._looks_back = any(min(key.offsets) < 0 for key in keys.values())
        self._has_masks = any(keys[name].has_slot_axis for name in self._paths)
        return keys | {own.next_name: own.next_key(keys) for own in self._observed}

    def _step_flags(self) -> StepFlags:
        self._endings = Endings(self.trajectories, super()._step_flags(), self._flags)
        return self._endings.step_flags

    def _anchor_range(self) -> tuple[Indices, Indices]:
        runs, starts, endings = self.runs, self.step_flags.starts, self._endings
        # These three are places in the columns of all steps. The last flagged place is the end of the data.
        self._flagged = np.append(np.flatnonzero(endings.terminated | endings.truncated), starts[-1])
        self._up_to_flag = Intervals(np.append(0, self._flagged + 1))
        self._restarts = np.append(0, np.flatnonzero(just_cleared(endings.terminated)))
        last_rows = starts[runs.positions] + runs.last
        last_real = runs.last - endings.is_filler[last_rows]
        last_known = np.minimum.reduce([last_real, *map(self._last_followed, self._observed)])
        # Each run's last step that can be part of a transition. A terminal one needs no next observation.
        self._last_steps = np.where(endings.terminated[last_rows], runs.last, last_known)
        return runs.first + self.margin[0], self._last_steps - self.margin[1]

    def _last_followed(self, observation: Observation) -> Indices:
        """The last step of each run whose next observation is known."""
        key = self.keys[observation.next_name]
        has_final_row = key.is_state and all(extra_rows(field.name) for field in key.anchor_fields.values())
        return (self.runs.last_state if has_final_row else self.runs.last) - observation.ahead

    def _fitted(self) -> Normalizer:
        """Both observations go into one network, so they share their statistics."""
        present_names = {own.next_name: own.name for own in self._observed}
        keys = {name: key for name, key in self.keys.items() if name not in present_names}
        recipes = fit_normalizer(self.data, keys, self.breaks).recipes
        shared = {
            name: replace(self.keys[name].recipe, scaling=recipes[present].scaling)
            for name, present in present_names.items()
        }
        return Normalizer(recipes | shared)

    def _slots(self, anchors: Anchors) -> dict[str, Slots]:
        slots, steps = super()._slots(anchors), anchors.steps
        last = steps
        if self._looks_ahead:  # Neither the rewards nor a chunk of actions go past a flag.
            starts = self.step_flags.starts.take(anchors.positions)
            next_flag = self._flagged[self._up_to_flag.find(starts + steps)] - starts
            last = np.minimum(next_flag, self._last_steps[anchors.runs])
            slots["action"] = replace(slots["action"], last=last)
        if self._looks_back:  # A history does not reach into an episode that has terminated.
            starts = self.step_flags.starts.take(anchors.positions)
            restarts = self._restarts[self._restarts.searchsorted(starts + steps, side="right") - 1] - starts
            slots = {name: replace(own, first=np.maximum(own.first, restarts)) for name, own in slots.items()}
        slots["reward"] = rewards = Slots(steps, steps, last, slots["reward"].offsets)
        for observation in self._observed:
            own = slots[observation.next_name]
            # The offsets of a next observation count from the transition's last step.
            slots[observation.next_name] = Slots(rewards.highest, own.first, own.last, own.offsets)
        return slots

    def _arrange(self, values: Tensors, masks: Tensors, plan: Plan) -> dict[str, Any]:
        rewards, slots = values["reward"][..., 0], plan.slots["reward"]
        dtype, device = torch.promote_types(rewards.dtype, torch.float32), rewards.device
        last = self.step_flags.starts.take(plan.anchors.positions) + slots.highest
        terminated, powers = self._endings.terminated.take(last), self._gamma ** np.arange(slots.width + 1)
        discount = powers.take(slots.highest - slots.anchors + 1) * ~terminated
        total = rewards[:, 0]
        for step in range(1, slots.width):  # One by one, so that no sum depends on the size of the batch.
            total = total.double() + rewards[:, step].double() * powers[step]
        return {
            "obs": self._observation_of(values, ""),
            "action": values["action"],
            "reward": total.to(dtype),
            "next_obs": self._observation_of(values, "next_"),
            "discount": on_device(
                discount.astype(np.float32) if dtype == torch.float32 else discount, device
            ),
            "terminated": on_device(terminated, device),
            "truncated": on_device(self._endings.truncated.take(last), device),
            **({"mask": {name: masks[name] for name in self._paths}} if self._has_masks else {}),
        }

    def _observation_of(self, values: Tensors, prefix: str) -> torch.Tensor | Tensors:
        """A batch's ``obs`` or, with the prefix ``next_``, its ``next_obs``."""
        if "obs" in values:
            return values[f"{prefix}obs"]
        return {own.path[1]: values[prefix + own.name] for own in self._observed}
