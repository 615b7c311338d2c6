"""Fitting a Normalizer to the usable steps of the train split."""

import dataclasses
from collections.abc import Callable, Collection, Mapping
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore.data.catalog import colour_axis, extra_rows
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.sampling.keys import Key
from dynexplore.sampling.layout import read_layout
from dynexplore.sampling.normalizer import Normalizer
from dynexplore.sampling.recipe import Scaling
from dynexplore.sampling.statistics import FieldStatistics, describe, rounding_noise


def fit_normalizer(
    data: TrajectorySet,
    keys: Mapping[str, Key],
    breaks: Collection[str],
    *,
    adjust: Callable[[FieldStatistics], FieldStatistics] | None = None,
) -> Normalizer:
    """Each field is read once, however many keys it serves. A preset can ``adjust`` its statistics."""
    if not any(key.take.normalize for key in keys.values()):
        return Normalizer({name: key.recipe for name, key in keys.items()})
    train = data.select(split="train")
    methods = {
        (feed.field, key.take.normalize) for key in keys.values() if key.take.normalize for feed in key.feeds
    }
    if not any(extra_rows(name) for name, _ in methods):  # A gap in time can cost only a state a row.
        breaks = [name for name in breaks if name != "timestamp"]
    layout = read_layout(train, breaks)
    if not len(layout.runs()):
        raise ValueError(
            f"Statistics come from the train split, but {data.name} has no usable step in it. Pass the whole "
            "dataset with split=, or normalizer= from the training samples."
        )

    @cache
    def statistics_of(name: str, by_colour: bool) -> FieldStatistics:
        measured = describe(
            train,
            name,
            layout.usable_rows(name),
            by_colour=by_colour,
            with_quantiles=(name, "quantile") in methods,
        )
        measured = _without_noise(measured, data.fields[name].dtype)
        return adjust(measured) if adjust else measured

    def scaling_of(key: Key, method: str) -> Scaling:
        names = [feed.field for feed in key.feeds]
        is_joined = not isinstance(key.take.field, str)
        by_colour = key.is_picture
        pairs = [_shift_and_scale(statistics_of(name, by_colour), method) for name in names]
        shift, scale = (
            np.concatenate(parts, axis=None) if is_joined else parts[0] for parts in zip(*pairs, strict=True)
        )
        if by_colour and (key.join_axis if is_joined else colour_axis(data.fields[names[0]].shape)) == 0:
            shift, scale = shift.reshape(-1, 1, 1), scale.reshape(-1, 1, 1)
        return Scaling(method, shift, scale)

    return Normalizer(
        {
            name: dataclasses.replace(
                key.recipe, scaling=scaling_of(key, method) if (method := key.take.normalize) else None
            )
            for name, key in keys.items()
        }
    )


def reuse_normalizer(normalizer: Normalizer, keys: Mapping[str, Key]) -> Normalizer:
    """The given statistics for ``keys``, provided that they are of the kind that the takes ask for."""
    if not isinstance(normalizer, Normalizer):
        raise TypeError(
            f"normalizer must be a Normalizer; got {type(normalizer).__name__}. "
            "For a saved state, use dx.Normalizer.from_state_dict(state)."
        )
    for name, key in keys.items():
        scaling = normalizer.scalings.get(name)
        if (method := scaling and scaling.method) != key.take.normalize:
            raise ValueError(
                f"key {name!r}: its take has normalize={key.take.normalize!r}, but the normalizer has "
                f"{method!r}. Use the takes that the normalizer was made with, or leave it out."
            )
        if scaling and not scaling.fits(key.form.shape):
            raise ValueError(
                f"key {name!r}: a slot is {key.form.shape}, but the normalizer's statistics are {scaling.shift.shape}."
            )
    return Normalizer(
        {
            name: dataclasses.replace(key.recipe, scaling=normalizer.scalings.get(name))
            for name, key in keys.items()
        }
    )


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
