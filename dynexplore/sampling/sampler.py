"""What samples and windows share: numbered anchors, a plan for each, and the one pipeline."""

import copy
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from dynexplore._base import arguments
from dynexplore.data.slots import Offsets
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.sampling.batched import BatchedDataset
from dynexplore.sampling.fetch.fetcher import Asked, Fetcher
from dynexplore.sampling.fetch.prefetcher import Need, Prefetcher
from dynexplore.sampling.loading.blocks import Blocks
from dynexplore.sampling.loading.given_weights import as_numbers, at_anchors, balanced, check_weights
from dynexplore.sampling.pipeline import Pipeline, Tensors
from dynexplore.sampling.plan.flags import StepFlags
from dynexplore.sampling.plan.index import ChosenIndex, Plan, SampleIndex
from dynexplore.sampling.plan.reasons import slot_reasons
from dynexplore.sampling.plan.runs import Anchors, Runs

if TYPE_CHECKING:
    import pandas as pd


class Sampler(BatchedDataset):
    """A dataset with one item for each of its anchors. A subclass supplies ``plan`` and ``arrange``.

    Attributes:
        data: The whole set that was given.
        trajectories: The part of it that is in ``split``.
    """

    unsampled: ClassVar[str] = "is not usable or is in the margin"  # Why a step may have no sample.
    data: TrajectorySet
    trajectories: TrajectorySet
    split: str | None
    step_flags: StepFlags
    runs: Runs
    sample_index: SampleIndex
    pipeline: Pipeline

    def __len__(self) -> int:
        return len(self.sample_index)

    def plan(self, indices: Any) -> Plan:
        """The anchors at ``indices``, and the rows in their slots. It reads no data."""
        raise NotImplementedError

    def arrange(self, values: Tensors, plan: Plan) -> Any:
        """The batch, from each key's values ``[B, W, ...]``."""
        raise NotImplementedError

    def read_batch(self, indices: Any, prefetcher: Prefetcher | None = None) -> Any:
        plan = self.plan(indices)
        return self.arrange(self.pipeline.run(plan, prefetcher), plan)

    def needs(self, indices: Any) -> list[Need]:
        plan = self.plan(indices)
        return self.fetcher.needs(plan.anchors.positions, self.pipeline.asked(plan))

    def index_of(self, id: str, step: int) -> int:
        """The item anchored at ``step`` of trajectory ``id``. If there is none, an IndexError says why."""
        noun = self.noun.lower()
        if id in self.data and id not in self.trajectories:
            raise KeyError(
                f"trajectory {id!r} is in {self.data.split_of(id)}; these {noun}s are of {self.split}."
            )
        position, step = self.trajectories.index(id), arguments.integer("step", step)
        if not self.sample_index.counts[position]:
            raise IndexError(f"trajectory {id!r} gives no {noun}: each of its steps {self.unsampled}.")
        index, nearest = self.sample_index.nearest(position, step)
        if nearest != step:
            raise IndexError(
                f"trajectory {id!r} has no {noun} at step {step:,}, which {self.unsampled}. "
                f"The nearest is at step {nearest:,}."
            )
        return index

    def select(self, indices: Any) -> Self:
        """The same dataset with only these items, in this order, and with the same statistics and cache.

        Args:
            indices: Numbers, a bool for each sample, or some of what ``score`` gave, such as its ``nlargest(50)``.
        """
        selected = copy.copy(self)
        selected.sample_index = ChosenIndex(self.sample_index, self._selected(indices))
        return selected

    @property
    def anchors(self) -> Anchors:
        """The anchors of all items."""
        return self.sample_index.anchors(np.arange(len(self)))

    def places(self) -> "pd.MultiIndex":
        """The trajectory and the step of each item."""
        import pandas as pd

        anchors = self.anchors
        levels: Any = [self.trajectories.ids, np.arange(anchors.steps.max(initial=0) + 1)]
        codes: Any = [anchors.positions, anchors.steps]
        return pd.MultiIndex(levels, codes, names=["trajectory", "step"])

    def weights_of(self, weights: Any, balance: str | None) -> NDArray[np.float64]:
        """A checked weight for each item, from a field's name, numbers or None."""
        anchors, data = self.anchors, self.trajectories
        if isinstance(weights, str):
            weights = at_anchors(data, weights, anchors, "weights")
        found = np.ones(len(self)) if weights is None else as_numbers(weights, len(self))
        check_weights(
            found, lambda n: f"step {anchors.steps[n]:,} of trajectory {data.ids[anchors.positions[n]]!r}"
        )
        return found if balance is None else balanced(found, data, anchors, balance)

    @property
    def fetcher(self) -> Fetcher:
        return self.pipeline.fetcher

    @property
    def first_asked(self) -> Asked:
        """What the first sample reads. All others read as much."""
        return self.pipeline.asked(self.plan([0]))

    def blocks(self) -> Blocks:
        """The samples in blocks, for ``shuffle="blocks"``."""
        decoded = self.fetcher.decoded
        lead_ins = [
            decoded[field].group_steps + slots.reach[1] - slots.reach[0]
            for field, slots in self.first_asked
            if field in decoded
        ]
        return Blocks.of(self.sample_index.counts, max(lead_ins, default=0), self.fetcher.step_bytes)

    # ``SamplerView`` says what these four mean.

    @property
    def slot_offsets(self) -> Mapping[str, Offsets]:
        return {key.group: key.offsets for key in self.pipeline.keys.values()}

    @property
    def mask_names(self) -> Mapping[str, tuple[str, ...]]:
        return {}

    def reasons(self, plan: Plan, group: str) -> NDArray[np.int8]:
        return slot_reasons(self.runs, plan.anchors, plan.slots[group])

    def repeats(self, plan: Plan, group: str) -> NDArray[np.bool_]:
        """Only padding at an end of the run repeats a row. A preset that stops sooner fills the rest with a number."""
        slots, last = plan.slots[group], self.runs.last[plan.anchors.runs, None]
        is_at_an_end: NDArray[np.bool_] = (slots.wanted < slots.steps) | (slots.steps >= last)
        return is_at_an_end & (self.pipeline.keys[group].take.pad == "edge")

    def _parts(self) -> list["Sampler"]:
        return [self]
