"""One key's values as they reach the normalizer, over every usable step of a dataset."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore.data.trajectories import TrajectorySet
from dynexplore.sampling.keys import Key
from dynexplore.sampling.normalize.statistics import FieldStatistics, summarise
from dynexplore.sampling.pipeline import Pipeline
from dynexplore.sampling.plan.index import Plan, SampleIndex
from dynexplore.sampling.plan.runs import Runs

VALUES_AT_ONCE = 1 << 21
PICTURES = 512  # So many are measured, from all over the dataset. That is plenty for a mean colour.


class DeliveredValues:
    """Measures one key. Every usable step counts as an anchor, so that no margin or selection moves the statistics."""

    def __init__(self, data: TrajectorySet, runs: Runs, key: Key) -> None:
        self._data, self._runs, self._key = data, runs, key
        self._sample_index = SampleIndex(runs, runs.first, runs.last)
        count = len(self._sample_index)
        self._indices = np.arange(count)
        if key.is_picture and count * len(key.offsets) > PICTURES:
            self._indices = np.linspace(0, count - 1, -(-PICTURES // len(key.offsets))).astype(np.int64)
        self.shape = key.form.shape
        if key.is_picture:
            self.shape = () if key.colour_axis is None else (key.form.shape[key.colour_axis],)

    def statistics(self) -> FieldStatistics:
        """Over the real slots. With ``per_slot``, each array has a leading axis of slots."""
        key = self._key
        shape = (len(key.offsets), *self.shape) if key.take.per_slot else self.shape
        total = len(self._indices) * len(key.offsets) * key.form.channels
        return summarise(
            (self._rows(plan, values) for plan, values in self._batches()), shape, key.form.dtype, total
        )

    def first_beyond(
        self, shift: NDArray[Any], scale: NDArray[Any], limit: float
    ) -> tuple[str, float] | None:
        """The place and the normalised size of the first real value that passes ``limit``."""
        for plan, values in self._batches():
            slots = plan.slots[self._key.group]
            sizes = np.abs((values - shift) / scale).reshape(*values.shape[:2], -1)
            if len(found := np.argwhere((sizes > limit) & np.isfinite(sizes) & slots.real[..., None])):
                sample, slot, channel = found[0].tolist()
                id, step = self._data.ids[plan.anchors.positions[sample]], slots.steps[sample, slot]
                label = "a pixel" if self._key.is_picture else f"channel {self._key.form.label(channel)}"
                return f"{label} at step {step:,} of trajectory {id!r}", float(sizes[sample, slot, channel])
        return None

    def _batches(self) -> Iterator[tuple[Plan, NDArray[Any]]]:
        key = self._key
        pipeline = Pipeline(self._data, {key.group: key}, None, nan="keep")
        at_once = max(1, VALUES_AT_ONCE // max(1, len(key.offsets) * key.stored.channels))
        for first in range(0, len(self._indices), at_once):
            anchors = self._sample_index.anchors(self._indices[first : first + at_once])
            plan = Plan(anchors, {key.group: self._runs.slots(anchors, key.offsets, of_state=key.is_state)})
            yield plan, pipeline.run(plan)[key.group].numpy()

    def _rows(self, plan: Plan, values: NDArray[Any]) -> NDArray[Any]:
        """Rows whose last axes are the statistics'. A masked slot is left out, or is NaN where it has a column."""
        real, channels = plan.slots[self._key.group].real, math.prod(self.shape)
        if self._key.is_picture and self._key.colour_axis == 0:
            values = np.moveaxis(values, 2, -1)
        if not self._key.take.per_slot:
            return values if real.all() else values[real]
        rows = np.where(real[..., None, None], values.reshape(*real.shape, -1, channels), np.float32(np.nan))
        return rows.swapaxes(1, 2)
