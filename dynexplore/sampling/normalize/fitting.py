"""Fitting a Normalizer to what the train split delivers."""

import dataclasses
from collections.abc import Callable, Collection, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore.data.catalog import extra_rows
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.sampling.keys import Key, fields_of
from dynexplore.sampling.normalize.delivered import DeliveredValues
from dynexplore.sampling.normalize.normalizer import Normalizer
from dynexplore.sampling.normalize.recipe import Recipe, Scaling, op_state
from dynexplore.sampling.normalize.statistics import FieldStatistics, describe, rounding_noise
from dynexplore.sampling.plan.flags import StepFlags, read_step_flags

MAX_NORMALISED = 100

Adjust = Callable[[FieldStatistics], FieldStatistics]


class KeyStatistics:
    """The statistics of keys in the train split. Each field is read once, however many keys it serves.

    A key whose slots hold stored rows has the statistics of the usable steps, each counted once. Any other has those
    of its real slots.
    """

    def __init__(
        self, data: TrajectorySet, keys: Mapping[str, Key], breaks: Collection[str], *, for_scaling: bool
    ) -> None:
        self.train, self._name, self._keys, self._breaks = data.select(split="train"), data.name, keys, breaks
        self._of_fields: dict[tuple[str, bool], FieldStatistics] = {}
        self._with_quantiles = {
            field.name
            for key in keys.values()
            if key.take.normalize == "quantile" or not for_scaling
            for field in key.fields
        }

    def parts(self, key: Key) -> list[tuple[FieldStatistics, np.dtype[Any]]]:
        """A key's statistics, each with the type that was measured. A key of stored rows has one for each field."""
        if not key.holds_stored_rows:
            return [(self.delivered(key).statistics(), key.form.dtype)]
        return [
            (self._of_field(field.name, key.is_picture), self.train.fields[field.name].dtype)
            for field in key.fields
        ]

    def of(self, key: Key) -> FieldStatistics:
        return _joined([measured for measured, _ in self.parts(key)], key)

    def delivered(self, key: Key) -> DeliveredValues:
        return DeliveredValues(self.train, self._step_flags.runs(), key)

    @cached_property
    def _step_flags(self) -> StepFlags:
        breaks, keys = self._breaks, self._keys.values()
        # A gap in time makes only a state's final row unusable. Without a state, the timestamps need not be read.
        if all(
            key.holds_stored_rows and not any(extra_rows(field.name) for field in key.fields) for key in keys
        ):
            breaks = [name for name in breaks if name != "timestamp"]
        step_flags = read_step_flags(self.train, breaks, fields=fields_of(self._keys))
        if not len(step_flags.runs()):
            raise ValueError(
                f"Statistics come from the train split, but {self._name} has no usable step in it. Pass the whole "
                "dataset with split=, or normalizer= from the training samples."
            )
        return step_flags

    def _of_field(self, name: str, by_colour: bool) -> FieldStatistics:
        if (name, by_colour) not in self._of_fields:
            self._of_fields[name, by_colour] = describe(
                self.train,
                name,
                self._step_flags.usable_rows(name),
                by_colour=by_colour,
                with_quantiles=name in self._with_quantiles,
            )
        return self._of_fields[name, by_colour]


def fit_normalizer(
    data: TrajectorySet,
    keys: Mapping[str, Key],
    breaks: Collection[str],
    *,
    adjust: Adjust = lambda same: same,
) -> Normalizer:
    """The normalizer of ``keys``, from the train split of ``data``. A preset can ``adjust`` the statistics first."""
    recipes = {name: key.recipe for name, key in keys.items()}
    if not (scaled := {name: key for name, key in keys.items() if key.take.normalize}):
        return Normalizer(recipes)
    in_train = KeyStatistics(data, scaled, breaks, for_scaling=True)
    for name, key in scaled.items():
        measured = _joined([adjust(_without_noise(*part)) for part in in_train.parts(key)], key)
        shift, scale = _shift_and_scale(measured, method := str(key.take.normalize))
        sizes = np.fmax(measured.max - shift, shift - measured.min) / scale
        shift, scale = _for_broadcasting(shift, key), _for_broadcasting(scale, key)
        is_far = method == "quantile" and (sizes > MAX_NORMALISED).any()
        if is_far and (found := in_train.delivered(key).first_beyond(shift, scale, MAX_NORMALISED)):
            raise ValueError(
                f"key {name!r}: normalize='quantile' would give values up to {np.nanmax(sizes):,.0f}, and first "
                f"{found[1]:,.0f} for {found[0]}. That channel is nearly always at rest, or the value is a fault. "
                "Pass normalize='min_max', limit it with dx.ops.Clip, leave it out with dx.ops.Channels, or "
                "exclude those steps."
            )
        recipes[name] = dataclasses.replace(key.recipe, scaling=Scaling(method, shift, scale))
    return Normalizer(recipes)


def reuse_normalizer(normalizer: Normalizer, keys: Mapping[str, Key]) -> Normalizer:
    """The given statistics for ``keys``, provided that they are of the kind that the takes ask for."""
    if not isinstance(normalizer, Normalizer):
        raise TypeError(
            f"normalizer must be a Normalizer; got {type(normalizer).__name__}. "
            "For a saved state, use dx.Normalizer.from_state_dict(state)."
        )
    way_out, recipes = "Use the takes that the normalizer was made with, or leave it out.", {}
    for name, key in keys.items():
        given = normalizer.recipes.get(name, Recipe())
        if (method := given.scaling and given.scaling.method) != key.take.normalize:
            raise ValueError(
                f"key {name!r}: its take has normalize={key.take.normalize!r}, but the normalizer has "
                f"{method!r}. {way_out}"
            )
        own, theirs = _meaning(key.recipe), _meaning(given)
        if given.scaling and own != theirs:
            raise ValueError(
                f"key {name!r}: its take has {own}, but the statistics are for {theirs}. {way_out}"
            )
        shape = (len(key.offsets), *key.form.shape) if key.take.per_slot else key.form.shape
        if given.scaling and not given.scaling.fits(shape):
            raise ValueError(
                f"key {name!r}: a slot is {key.form.shape}, but the normalizer's statistics are "
                f"{given.scaling.shift.shape}."
            )
        recipes[name] = dataclasses.replace(key.recipe, scaling=given.scaling)
    return Normalizer(recipes)


def _meaning(recipe: Recipe) -> str:
    """A recipe's operations in words, less the fields and channels that they read, which another dataset may change."""
    places = ("op", "to", "to_channels", "to_form", "which", "width", "channels", "source")
    ops = [
        f"{state['op']}({', '.join(f'{name}={value!r}' for name, value in state.items() if name not in places)})"
        for state in map(op_state, recipe.ops)
    ]
    slots = f" and per_slot at {[round(time, 6) for time in recipe.per_slot]}" if recipe.per_slot else ""
    return f"the operations [{', '.join(ops)}]{slots}"


def _joined(parts: list[FieldStatistics], key: Key) -> FieldStatistics:
    if isinstance(key.take.field, str) or not key.holds_stored_rows:
        return parts[0]
    names = [field.name for field in dataclasses.fields(FieldStatistics) if field.name != "rank_error"]
    arrays: dict[str, Any] = {
        name: np.concatenate([getattr(part, name) for part in parts], axis=None) for name in names
    }
    return FieldStatistics(**arrays, rank_error=max(part.rank_error for part in parts))


def _for_broadcasting(values: NDArray[Any], key: Key) -> NDArray[Any]:
    """A picture's statistics are per colour, so they need axes for its height and width."""
    if not key.is_picture:
        return values
    if key.colour_axis == 0 or (key.take.per_slot and key.colour_axis is None):
        return values[..., None, None]
    return values[:, None, None] if key.take.per_slot else values


def _without_noise(measured: FieldStatistics, dtype: np.dtype[Any]) -> FieldStatistics:
    """Dividing by a spread that is only rounding would turn the first real change into millions."""
    noise = rounding_noise(measured.min, measured.max, dtype)
    is_constant = measured.max - measured.min <= noise
    return dataclasses.replace(
        measured,
        std=np.where(is_constant, 0.0, measured.std),
        max=np.where(is_constant, measured.min, measured.max),
        q99=np.where(measured.q99 - measured.q01 <= noise, measured.q01, measured.q99),
    )


def _shift_and_scale(measured: FieldStatistics, method: str) -> tuple[NDArray[Any], NDArray[Any]]:
    """A channel without spread is shifted but not divided. One without a finite value is left as it is."""
    if method == "mean_std":
        shift, scale = measured.mean, measured.std
    else:
        low, high = (measured.min, measured.max) if method == "min_max" else (measured.q01, measured.q99)
        is_rare = low == high  # Under 1% of the values differ from the rest, and must still be scaled.
        low, high = np.where(is_rare, measured.min, low), np.where(is_rare, measured.max, high)
        shift, scale = low / 2 + high / 2, high / 2 - low / 2
    return np.where(measured.count > 0, shift, 0.0), np.where(scale > 0, scale, 1.0)
