"""Which fields hold a dataset's actions and the robot's state, going by the names that its format uses."""

import re

from dynexplore.data.catalog import bare_name
from dynexplore.data.trajectories import TrajectorySet

# The first pattern that matches any field wins.
ACTIONS = (r"actions?|joint_acts", r"actions?\..+")
STATES = (
    r"observation\.state|observations\.qpos|obs\.agent\.qpos|state|q|qpos|dps|dof_pos",
    r"observation\.state\..+",
    r"obs\..*(joint|eef|ee|gripper)_(q?pos|states)|robot\d*_(eef_pos|gripper_width)",
    r"obs|observations?|states",
)
REWARDS = (r"rewards?", r"next\.reward")
MAX_CHANNELS = 512


def usual_fields(data: TrajectorySet, patterns: tuple[str, ...]) -> list[str]:
    signals = [
        name
        for name, field in data.fields.items()
        if 0 < field.channels <= MAX_CHANNELS and not field.is_image and name not in data.score_fields
    ]
    matches = ([name for name in signals if re.fullmatch(pattern, bare_name(name))] for pattern in patterns)
    return next(filter(None, matches), [])


def has_motion(data: TrajectorySet) -> bool:
    """Whether some field has the usual name of an action or a state."""
    return any(usual_fields(data, patterns) for patterns in (ACTIONS, STATES))
