"""What tables, figures and widgets may know of a sampler. Samples, windows and contexts all offer it."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from dynexplore.data.slots import Offsets
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.sampling.pipeline import Pipeline
from dynexplore.sampling.plan.flags import StepFlags
from dynexplore.sampling.plan.index import Plan, SampleIndex
from dynexplore.sampling.plan.runs import Runs


class SamplerView(Protocol):
    """The plan of each numbered anchor, the reason for each slot, and the value at each stage."""

    @property
    def noun(self) -> str:
        """What one item is called, with a capital."""

    @property
    def trajectories(self) -> TrajectorySet: ...

    @property
    def step_flags(self) -> StepFlags: ...

    @property
    def runs(self) -> Runs: ...

    @property
    def sample_index(self) -> SampleIndex: ...

    @property
    def pipeline(self) -> Pipeline: ...

    @property
    def slot_offsets(self) -> Mapping[str, Offsets]:
        """For each group of slots in a plan, their distances from the anchor in an item that has no padding."""

    @property
    def mask_names(self) -> Mapping[str, tuple[str, ...]]:
        """A group's masks, where the batch has names of its own for them: of the real slots, then of the loss."""

    def plan(self, indices: Any) -> Plan: ...

    def reasons(self, plan: Plan, group: str) -> NDArray[np.int8]:
        """``[B, W]``: each slot's place in ``reasons.NAMES``."""

    def repeats(self, plan: Plan, group: str) -> NDArray[np.bool_]:
        """``[B, W]``: which slots, if they are masked, repeat a step's row. The others hold a number."""

    def arrange(self, values: Any, plan: Plan) -> Any:
        """The batch that these values make, or None where nothing makes one."""
