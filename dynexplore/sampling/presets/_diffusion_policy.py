"""Diffusion Policy's ``SequenceSampler``."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dynexplore._base import arguments
from dynexplore._base.jsontext import Json
from dynexplore.data.catalog import bare_name
from dynexplore.data.slots import Indices, Slots
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.datasets.opening import DatasetLike, open_dataset
from dynexplore.sampling.fetch.buffers import fill_slots
from dynexplore.sampling.pipeline import Tensors
from dynexplore.sampling.plan.index import Plan
from dynexplore.sampling.plan.runs import Anchors
from dynexplore.sampling.samples import Samples
from dynexplore.sampling.takes import Take


def diffusion_policy(
    data: DatasetLike,
    horizon: int,
    pad_before: int = 0,
    pad_after: int = 0,
    *,
    keys: Sequence[str] | None = None,
    first_k: Mapping[str, int] | None = None,
    **options: Any,
) -> Samples:
    """What Diffusion Policy's ``SequenceSampler.sample_sequence`` gives: ``[horizon, ...]`` per key, and no mask.

    A sequence starts up to ``pad_before`` steps before its trajectory, and ends up to ``pad_after`` steps
    after it. The edge is repeated there. The anchor is slot ``pad_before``, and can lie past the end.

    Args:
        keys: The fields to take; all by default.
        first_k: For these keys, read only the first k rows of a sequence. Its later slots hold NaN, or 0 in
            integers, as with ``key_first_k``.
    """
    data = open_dataset(data)
    horizon = arguments.integer("horizon", horizon, 1)
    before, after = (
        min(max(arguments.integer(name, pad), 0), horizon - 1)
        for name, pad in (("pad_before", pad_before), ("pad_after", pad_after))
    )
    if keys is None:
        keys = [bare_name(name) for name in data.full_names(None)]
    elif isinstance(keys, str):
        keys = [keys]
    for key, k in (first_k or {}).items():
        arguments.one_of("Each key of first_k", key, keys)
        arguments.integer(f"first_k[{key!r}]", k, 1)
    return DiffusionPolicySamples(data, keys, range(-before, horizon - before), after, first_k or {}, options)


class DiffusionPolicySamples(Samples):
    """What ``presets.diffusion_policy`` returns."""

    reserved = ()

    def __init__(
        self,
        data: TrajectorySet,
        keys: Sequence[str],
        offsets: range,
        pad_after: int,
        first_k: Mapping[str, int],
        options: dict[str, Any],
    ) -> None:
        self._offsets, self._pad_after, self._first_k = offsets, pad_after, dict(first_k)
        super().__init__(data, {key: Take(key, offsets) for key in keys}, **{"breaks": (), **options})

    def settings(self) -> Json:
        return super().settings() | {"first_k": {key: int(k) for key, k in self._first_k.items()}}

    def _anchor_range(self) -> tuple[Indices, Indices]:
        """A sequence ends at most ``pad_after`` steps past its run."""
        first, last = super()._anchor_range()
        return first, last + self._pad_after - self._offsets[-1]

    def _slots(self, anchors: Anchors) -> dict[str, Slots]:
        whole = self.runs.slots(anchors, self._offsets)
        shortened = {
            key: dataclasses.replace(whole, last=np.minimum(whole.last, whole.lowest + k - 1))
            for key, k in self._first_k.items()
        }
        return dict.fromkeys(self.keys, whole) | shortened

    def _arrange(self, values: Tensors, masks: Tensors, plan: Plan) -> Tensors:
        for key in self._first_k:
            unread = self.runs.slots(plan.anchors, self._offsets).steps != plan.slots[key].steps
            fill_slots(values[key], unread, np.nan if values[key].is_floating_point() else 0)
        return values
