"""The one pipeline, from a plan to each key's values: fetch, pad and check, operations, normalise.

Samples, presets, windows and contexts from disk all go this way. They differ in their plan, and in how they
arrange the result.
"""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from dynexplore._base import arguments
from dynexplore.data.catalog import extra_rows
from dynexplore.data.reader import PAGE_STEPS
from dynexplore.data.slots import Slots
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.sampling.fetch.buffers import fill_slots
from dynexplore.sampling.fetch.cache import Cache
from dynexplore.sampling.fetch.fetcher import Asked, Fetcher
from dynexplore.sampling.fetch.prefetcher import Prefetcher
from dynexplore.sampling.fetch.resized_field import ResizedField
from dynexplore.sampling.keys import Key
from dynexplore.sampling.normalize.normalizer import Normalizer
from dynexplore.sampling.plan.index import Plan

Tensors = dict[str, torch.Tensor]

STORED = "stored"  # The name of the first stage, which is padded already.


class Pipeline:
    """Makes the values of ``keys``, each ``[B, W, ...]``. A key's slots are those of its ``group`` in a plan.

    Args:
        used: bool ``[N]``, the trajectories that will be asked for.
        nan: ``"error"``, or ``"keep"`` to let NaNs and infinities through.

    Attributes:
        normalizer: What is done to each key once it is padded. At first it has no statistics.
    """

    def __init__(
        self,
        data: TrajectorySet,
        keys: Mapping[Any, Key],
        cache: Cache | None,
        *,
        used: NDArray[np.bool_] | None = None,
        nan: str = "error",
        page_steps: int = PAGE_STEPS,
    ) -> None:
        arguments.one_of("nan", nan, ("error", "keep"))
        self.data, self.keys, self.nan = data, keys, nan
        self.normalizer = Normalizer({name: key.recipe for name, key in keys.items()})
        # The fields that operations read at the sample's anchor. Each is read once, however many keys refer to it.
        self._shared_anchor_fields = {
            name: field
            for key in keys.values()
            if key.origin is None
            for name, field in key.anchor_fields.items()
        }
        fields = [field for key in keys.values() for field in (*key.fields, *key.anchor_fields.values())]
        self.fetcher = Fetcher(data, fields, cache, used=used, page_steps=page_steps)

    def asked(self, plan: Plan) -> Asked:
        """Each field that a plan reads, with its slots, in the order in which ``_padded`` takes them."""
        asked = []
        for key in self.keys.values():
            slots = plan.slots[key.group]
            asked += [(field, slots) for field in key.fields]
            if key.inner_offsets:
                inner = dataclasses.replace(slots, offsets=key.inner_offsets)
                asked += [(field, inner) for field in key.fields]
            if key.origin is not None:
                asked += [
                    (field, self._at_origin(field, key.origin, slots, plan))
                    for field in key.anchor_fields.values()
                ]
        if self._shared_anchor_fields:
            steps = np.minimum(plan.anchors.steps, self.data.lengths.take(plan.anchors.positions) - 1)
            at_anchors = Slots(steps, steps, steps, range(1))
            asked += [(field, at_anchors) for field in self._shared_anchor_fields.values()]
        return asked

    def run(self, plan: Plan, prefetcher: Prefetcher | None = None) -> dict[Any, torch.Tensor]:
        padded, anchors = self._padded(plan, prefetcher)
        recipes = self.normalizer.recipes
        return {name: recipes[name].forward(values, anchors[name]) for name, values in padded.items()}

    def stages(self, plan: Plan) -> dict[Any, list[tuple[str, torch.Tensor]]]:
        """Each key's values at every stage, by the stage's name: stored, each operation, and normalised."""
        padded, anchors = self._padded(plan, None)
        stages = {}
        for name, values in padded.items():
            stages[name] = [(STORED, values.clone())]  # Copies, since an Apply may work in place.
            stages[name] += (
                (stage, own.clone())
                for stage, own in self.normalizer.recipes[name].stages(values, anchors[name])
            )
        return stages

    def round_trip(self, plan: Plan) -> dict[Any, torch.Tensor]:
        """Each key's values as ``normalizer.invert`` gives them back."""
        padded, anchors = self._padded(plan, None)
        recipes = self.normalizer.recipes
        return {
            name: recipes[name].backward(recipes[name].forward(values, anchors[name]), anchors[name])
            for name, values in padded.items()
        }

    def mask(self, plan: Plan, group: str) -> torch.Tensor:
        """A new bool ``[B, W]``, on the values' device, that says which slots are real."""
        return self.fetcher.mask(plan.anchors.positions, plan.slots[group])

    def _at_origin(self, field: ResizedField, origin: int, slots: Slots, plan: Plan) -> Slots:
        last_rows = self.data.lengths.take(plan.anchors.positions) - 1 + extra_rows(field.name)
        return Slots(slots.anchors, slots.first, np.minimum(slots.last, last_rows), range(origin, origin + 1))

    def _padded(
        self, plan: Plan, prefetcher: Prefetcher | None
    ) -> tuple[dict[Any, torch.Tensor], dict[Any, Tensors]]:
        """Each key joined and padded, and the flat rows that its operations refer to."""
        asked, values, anchors = self.asked(plan), {}, {}
        read = zip(asked, self.fetcher.fetch(plan.anchors.positions, asked, prefetcher), strict=True)

        def next_read(key: Key | None) -> torch.Tensor:
            (field, slots), rows = next(read)
            if self.nan == "error":
                self._check_finite(
                    rows, field, slots, plan, only_real=key is not None and key.take.pad != "edge"
                )
            return rows

        for name, key in self.keys.items():
            slots, own = plan.slots[key.group], key.join([next_read(key) for _ in key.fields])
            if key.inner_offsets:
                own = key.between(key.join([next_read(key) for _ in key.fields]), own)
            if not isinstance(key.take.pad, str) and len(slots.padded):
                fill_slots(own, ~slots.real, key.take.pad)
            values[name] = own
            if key.origin is not None:
                anchors[name] = {field: next_read(None).flatten(1) for field in key.anchor_fields}
        shared = {field: next_read(None).flatten(1) for field in self._shared_anchor_fields}
        return values, dict.fromkeys(values, shared) | anchors

    def _check_finite(
        self, values: torch.Tensor, field: ResizedField, slots: Slots, plan: Plan, *, only_real: bool
    ) -> None:
        if not values.is_floating_point() or self.fetcher.is_known_finite(field, plan.anchors.positions):
            return
        if math.isfinite(values.sum()):  # The sum is finite only if every value is, and is cheap.
            return
        bad = ~values.isfinite().reshape(*values.shape[:2], -1).numpy(force=True)
        if only_real:
            bad &= slots.real[..., None]
        if bad.any():
            sample, slot, channel = np.argwhere(bad)[0]
            id, value = self.data.ids[plan.anchors.positions[sample]], values[sample, slot].flatten()[channel]
            form = self.data.fields[field.name]
            where = "" if field.size or form.is_image else f", channel {form.label(channel)}"
            raise ValueError(
                f"trajectory {id!r}: {field.name} is {value} at step {slots.steps[sample, slot]}{where}. Leave the "
                f"trajectory out with data.select(id for id in data.ids if id != {id!r}), or pass nan='keep'."
            )
