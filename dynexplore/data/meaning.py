"""What a field is, for formats that do not say. Every guess from a name is in this file.

Names are bare here, without ``states/`` or ``transitions/``.
"""

import re
from collections.abc import Collection, Mapping
from typing import Any, Literal

import numpy as np

Kind = Literal["numbers", "picture", "text"]
Role = Literal[
    "action", "state", "reward", "clock", "index", "valid", "terminated", "truncated", "last", "flag"
]

# In order of preference. TorchRL's reward and flags outside ``next`` are those of the step before.
TERMINATED = (
    "next.terminated",
    "terminated",
    "terminations",
    "terminals",
    "dones",
    "next.done",
    "done",
    "is_terminal",
    "terminal",
)
TRUNCATED = ("next.truncated", "truncated", "truncations", "timeouts")
DONE_FLAGS = ("dones", "next.done", "done")  # Those of TERMINATED that are set at a time limit too.
# What marks the episodes of a buffer that holds many.
END_MARKERS = (*TERMINATED, *TRUNCATED, "is_last", "dones_float", "episode_ends")
START_MARKERS = ("is_first", "is_init", "episode_start", "episode_starts")
ID_MARKERS = ("episode_index", "episode_id", "episode", "traj_id", "trajectory_id", "collector.traj_ids")
# These markers may list rows, in place of a flag for each step.
ROW_LISTS = ("episode_ends", "episode_starts")
# The flags that the buffers of TD3 and DrQ store the opposite of. DrQ's second one stays set at a time limit.
OPPOSITES = {"not_done": "done", "not_dones": "done", "not_dones_no_max": "terminated"}
# The single numbers with which a replay buffer counts its rows in use, and points at the row to write next.
BUFFER_SIZE, BUFFER_POINTER = "size", "ptr"
# Stable-Baselines3 and DrQ have a flag in place of the size, and other names for the pointer.
BUFFER_IS_FULL, POINTERS_BESIDE_FULL = "full", ("pos", "idx")
INSTRUCTION = re.compile(r"(.*\.)?((natural_)?language_)?instruction(_\d+)?")  # A text that is the task.
OBSERVATIONS = ("obs", "observation", "observations")  # All that an agent sees, in one field.
MAX_CHANNELS = 512  # Of an action or a state. A wider field is a scan or an embedding.

# Of each role's patterns, only the first that any field matches counts.
_PREFERRED: dict[Role, tuple[str, ...]] = {
    "action": (r"actions?|joint_acts", r"actions?\..+"),
    "state": (
        r"observation\.state|observations\.qpos|obs\.agent\.qpos|state|q|qpos|dps|dof_pos",
        r"observation\.state\..+",
        r"obs\..*(joint|eef|ee|gripper)_(q?pos|states)|robot\d*_(eef_pos|gripper_width)",
        r"obs|observations?|states",
    ),
    "reward": (r"next\.reward", r"rewards?"),
    "terminated": tuple(map(re.escape, TERMINATED)),
    "truncated": tuple(map(re.escape, TRUNCATED)),
    "last": ("is_last",),
}
# Any other field has the first of these roles that it matches.
_OTHERS: dict[Role, str] = {
    "valid": r"valid",
    "clock": r"(.*\.)?(time|time_?stamps?)",
    "index": r"generations|(.*[._])?(t|time|time_?stamps?|(time)?steps?|index|ids?|ns|count(ers?)?|episode)",
    "flag": r"segment_accepted|is_first|is_init|episode_starts?|"
    r"(.*[._])?(dones?|terminals?|terminated|terminations?|truncated|truncations?|timeouts?|success|fail)",
}
_SEEN = re.compile(r"(?i)(?<![a-z])(images?|img|rgbd?|depth|pixels|camera|cam)(?![a-z])")
_DERIVED = re.compile(r"(?i)feat|emb|token|latent|point|track")


def guess_kind(name: str, shape: tuple[int, ...], dtype: np.dtype[Any], languages: Collection[str]) -> Kind:
    """``languages`` are the dataset's tables of texts. ``task_index`` has the numbers of the table ``task``."""
    if name.endswith("_index") and name.removesuffix("_index") in languages:
        return "text"
    is_likely = (len(shape) == 3 or dtype == np.uint8) and not _DERIVED.search(name)
    is_picture = is_surely_camera(name, shape, dtype) or (is_likely and has_picture_shape(shape, dtype))
    return "picture" if is_picture else "numbers"


def guess_roles(channels: Mapping[str, int], declared: Collection[Role | None]) -> dict[str, Role]:
    """The role of each field, given its number of channels. No second action is guessed beside a declared one."""
    roles: dict[str, Role] = {}
    signals = [name for name, count in channels.items() if 0 < count <= MAX_CHANNELS]
    for role, patterns in _PREFERRED.items():
        if role not in declared:
            matches = ([name for name in signals if re.fullmatch(pattern, name)] for pattern in patterns)
            roles |= dict.fromkeys(next(filter(None, matches), []), role)
    for role, pattern in _OTHERS.items():
        roles |= {name: role for name in channels if name not in roles and re.fullmatch(pattern, name)}
    return roles


def is_surely_camera(name: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> bool:
    """Fingerprints skip these fields, so saved states rely on this rule never changing."""
    is_colour = dtype == np.uint8 and len(shape) == 3
    is_named = bool(_SEEN.search(name) and not _DERIVED.search(name))
    return has_picture_shape(shape, dtype) and (is_colour or is_named)


def colour_axis(shape: tuple[int, ...]) -> int | None:
    """Where a picture of this shape would have its 1, 3 or 4 colours: last if they can be, or else first."""
    return next((axis for axis in (2, 0) if len(shape) == 3 and shape[axis] in (1, 3, 4)), None)


def has_picture_shape(shape: tuple[int, ...], dtype: np.dtype[Any]) -> bool:
    if (axis := colour_axis(shape)) is not None:
        return min(shape[1:] if axis == 0 else shape[:2]) >= (2 if dtype == np.uint8 else 16)
    return len(shape) == 2 and min(shape) >= (48 if dtype.kind == "f" else 16)  # Not a mass matrix.
