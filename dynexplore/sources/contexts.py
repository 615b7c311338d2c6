"""Every context that a spec can draw, numbered, so that the views of samples serve contexts too."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore.datasets.opening import open_dataset
from dynexplore.sampling.pipeline import Pipeline
from dynexplore.sampling.plan.index import Plan, SampleIndex
from dynexplore.sampling.plan.runs import Runs
from dynexplore.sources.dataset_flags import dataset_flags
from dynexplore.sources.draws import episode_chances
from dynexplore.sources.source import GROUP, ContextSource, context_pipeline, eligible_anchors
from dynexplore.sources.spec import SequenceSpecCfg, checked_spec


class Contexts:
    """A ``SamplerView`` of a source, of a snapshot of an engine, or of a dataset.

    Args:
        fields: What the contexts of a dataset hold. A source has its own.
    """

    noun = "Context"

    def __init__(self, given: Any, spec: SequenceSpecCfg, fields: Sequence[str] = ()) -> None:
        self.spec, self._fields = checked_spec(spec), fields
        self.slot_offsets, self.mask_names = {GROUP: spec.offsets}, {GROUP: ("valid", "loss_mask")}
        given = given.snapshot() if hasattr(given, "snapshot") else given
        self.source = source = given if isinstance(given, ContextSource) else None
        self.trajectories = data = source.trajectories if source else open_dataset(given)
        self.step_flags = source.step_flags if source else dataset_flags(data, data.dt)

    @property
    def runs(self) -> Runs:
        """ValueError if the spec's mode or filter needs a key that the data lacks."""
        return self.step_flags.runs(self.spec)

    @cached_property
    def sample_index(self) -> SampleIndex:
        return SampleIndex(self.runs, self.runs.first, self.runs.last)

    @cached_property
    def pipeline(self) -> Pipeline:
        if self.source:
            return self.source.pipeline
        return context_pipeline(self.trajectories, {name: name for name in self._fields})

    def chances(self) -> NDArray[np.float64]:
        """Each context's chance per draw, while no quota binds."""
        counts = self.runs.counts
        return np.repeat(episode_chances(self.runs, self.spec.weighting) / np.maximum(counts, 1), counts)

    def index_of(self, row: int, step: int) -> int:
        """The number of the context anchored at ``step`` of ``row``. If there is none, a ValueError says why."""
        anchors = eligible_anchors(self.step_flags, self.spec, [row], [step])
        return self.sample_index.nearest(int(anchors.positions[0]), int(anchors.steps[0]))[0]

    def plan(self, indices: Any) -> Plan:
        anchors = self.sample_index.anchors(np.asarray(indices, np.int64))
        return Plan(anchors, {GROUP: self.runs.slots(anchors, self.spec.offsets)})

    def reasons(self, plan: Plan, group: str) -> NDArray[np.int8]:
        return self.runs.reasons(plan.anchors, plan.slots[group])

    def repeats(self, plan: Plan, group: str) -> NDArray[np.bool_]:
        return np.zeros_like(plan.slots[group].real)

    def arrange(self, values: Any, plan: Plan) -> Any:
        if self.source is None:
            return None
        return self.source.peek_context(plan.anchors.positions, plan.anchors.steps, self.spec)
