"""``coverage``: how often training sees each step."""

from typing import Any, overload

from dynexplore.analysis.contexts import ContextCoverage, layout_of
from dynexplore.analysis.windows import WindowCoverage
from dynexplore.sampling.windows import DynamicsWindowDataset
from dynexplore.sources.spec import SequenceSpecCfg


@overload
def coverage(source: DynamicsWindowDataset) -> WindowCoverage: ...
@overload
def coverage(source: Any, spec: SequenceSpecCfg) -> ContextCoverage: ...
def coverage(source: Any, spec: SequenceSpecCfg | None = None) -> WindowCoverage | ContextCoverage:
    """Computed exactly, not by sampling.

    For a window dataset: the windows over each step, and the trajectories too short for one. For a source
    or a dataset, with a spec: each frame's chance per draw, the padding by reason, and what is never seen.
    """
    if isinstance(source, DynamicsWindowDataset) != (spec is None):
        raise TypeError("coverage takes a window dataset alone, or a source or dataset with a spec.")
    if spec is None:
        return WindowCoverage(source.trajectories, source.rule)
    return ContextCoverage(layout_of(source), spec)
