"""Where episodes terminate or are cut short, going by what each source means by its flags."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dynexplore.data.catalog import bare_name
from dynexplore.data.meaning import DONE_FLAGS, Role
from dynexplore.data.step_columns import read_flag
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.sampling.plan.flags import StepFlags


class FlagNames(NamedTuple):
    """The fields of the flags. ``terminated`` may instead say whether all trajectories terminate or none."""

    terminated: str | bool | None
    truncated: str | None
    filler: str | None


def flag_names(
    data: TrajectorySet, terminated: str | bool | None, truncated: str | None, *, is_next_stored: bool
) -> FlagNames:
    """The given flags, or else the usual ones.

    RLDS ends an episode with a step that only holds the final observation, and marks it ``is_last``. Where the
    next observation is stored, or the user says that each last step is terminal, that step is a real one.
    """
    return FlagNames(
        terminated if isinstance(terminated, bool) else _flag_name(data, terminated, "terminated"),
        _flag_name(data, truncated, "truncated"),
        None if is_next_stored or terminated is True else _flag_name(data, None, "last"),
    )


class Endings:
    """How each step of ``data`` ends. All flags are bool, with the trajectories back to back.

    Attributes:
        terminated: Nothing follows the step, so its target does not bootstrap.
        truncated: The episode was cut short after the step.
        is_filler: The step only holds the final observation. It is the last of its run.
        step_flags: The given ones, with time also broken where the environment was reset.
    """

    def __init__(self, data: TrajectorySet, step_flags: StepFlags, names: FlagNames) -> None:
        self.terminated, self.truncated, self.is_filler = (is_set(data, name) for name in names)
        if names.terminated is True:  # At each trajectory's last usable step, since its end may be trimmed.
            runs = step_flags.runs()
            is_last = np.diff(runs.positions, append=-1) != 0
            self.terminated[(step_flags.starts[runs.positions] + runs.last)[is_last]] = True
        elif names.terminated in DONE_FLAGS:  # These are set at a time limit too, which is no termination.
            self.terminated &= ~self.truncated
        resets = just_cleared(self.truncated) & ~self.is_filler
        resets[1:] |= self.is_filler[:-1]
        self.step_flags = step_flags.with_breaks(resets) if resets.any() else step_flags
        if names.filler:
            self._move_flags_before_fillers(step_flags)

    def _move_flags_before_fillers(self, step_flags: StepFlags) -> None:
        """The step before a filler ends the episode: as terminated if either says so, and otherwise as truncated."""
        follows_a_step = np.append(False, ~self.is_filler[:-1])
        follows_a_step[step_flags.starts[:-1]] = False
        fillers = np.flatnonzero(self.is_filler & follows_a_step)
        self.terminated[fillers - 1] |= self.terminated[fillers]
        self.truncated[fillers - 1] |= ~self.terminated[fillers - 1]
        self.terminated &= ~self.is_filler


def just_cleared(flags: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """The steps at which a flag is no longer set. A new episode starts there, since a flag may last some steps."""
    cleared = np.zeros_like(flags)
    cleared[1:] = flags[:-1] & ~flags[1:]
    return cleared


def is_set(data: TrajectorySet, name: str | bool | None) -> NDArray[np.bool_]:
    """Whether the field is other than 0 at each step. If ``name`` is no field's, all are false."""
    if isinstance(name, str) and (values := read_flag(data, name)) is not None:
        return np.asarray(values != 0)
    return np.zeros(data.lengths.sum(), bool)


def _flag_name(data: TrajectorySet, given: str | None, role: Role) -> str | None:
    if (name := given or next(iter(data.fields_of(role)), None)) is None:
        return None
    if (field := data.fields[data.full_name(name)]).channels != 1:
        raise ValueError(f"{name} must be one flag a step, but its rows are {field.shape}.")
    return bare_name(data.full_name(name))
