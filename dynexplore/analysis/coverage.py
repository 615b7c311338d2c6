"""``coverage``: how often training sees each step."""

from dynexplore.analysis.windows import WindowCoverage
from dynexplore.windows.dataset import DynamicsWindowDataset


def coverage(dataset: DynamicsWindowDataset) -> WindowCoverage:
    """The number of windows over each step of each trajectory, and the trajectories too short for one."""
    return WindowCoverage(dataset.trajectories, dataset.rule)
