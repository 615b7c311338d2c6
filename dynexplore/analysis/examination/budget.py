"""Which pictures an examination decodes, when a dataset has too many to decode them all."""

import numpy as np

from dynexplore.analysis.examination.columns import Rows, evenly_spaced
from dynexplore.data.slots import Indices
from dynexplore.data.trajectories import TrajectorySet

MAX_PICTURES = 300_000  # Decoded by default, of all cameras together.
SHORTEST_STRETCH = 120  # Steps. A delay cannot be measured in fewer.
LONGEST_STRETCH = 4000


def examined_steps(data: TrajectorySet, *, all_frames: bool = False) -> Indices:
    """``[N]``: at how many steps of each trajectory the cameras are decoded.

    If there are too many pictures, every trajectory gets a stretch of the same length. If those stretches would be
    too short, only some trajectories get one.
    """
    cameras = len(data.fields_of("picture"))
    steps = np.zeros(len(data), np.int64)
    if not cameras or not len(data):
        return steps
    if all_frames:
        return data.lengths
    budget = MAX_PICTURES // cameras
    wanted = np.minimum(data.lengths, LONGEST_STRETCH)
    if wanted.sum() > budget:
        wanted = np.minimum(wanted, max(SHORTEST_STRETCH, budget // len(data)))
    if wanted.sum() <= budget:
        return wanted
    # Neighbours are taken in pairs, since finding stale frames needs the trajectory before.
    firsts = evenly_spaced(len(data) - 1, max(1, len(data) * budget // int(wanted.sum()) // 2))
    steps[firsts], steps[firsts + 1] = wanted[firsts], wanted[firsts + 1]
    return steps


def examined_bytes(data: TrajectorySet, *, all_frames: bool = False) -> int:
    """The size of the pictures that an audit, or ``quality``, decodes."""
    step_bytes = sum(data.fields[name].row_bytes for name in data.fields_of("picture"))
    return int(examined_steps(data, all_frames=all_frames).sum()) * step_bytes


def liveliest_stretch(posture: Rows, steps: int) -> range:
    """The stretch of so many steps in which the robot moves most."""
    speeds = np.nan_to_num(np.abs(np.diff(posture, axis=0))).sum(axis=1)
    travelled = np.append(0, speeds.cumsum())
    start = int((travelled[steps - 1 :] - travelled[: len(travelled) - steps + 1]).argmax())
    return range(start, start + steps)
