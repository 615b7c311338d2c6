"""Opening arrays and tables that are in memory."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from dynexplore.data.decisions.record import checked_dt
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.formats.fields import assemble
from dynexplore.formats.memory.data_frames import list_frame
from dynexplore.formats.memory.episodes import list_episodes
from dynexplore.formats.memory.markers import Ends, Markers, Name

if TYPE_CHECKING:
    import pandas as pd


def from_episodes(
    episodes: Any,
    *,
    dt: float | None = None,
    ends: Ends = None,
    starts: Name | None = None,
    episode: Name | None = None,
    sticky: bool = False,
) -> TrajectorySet:
    """A dataset from a dict or TensorDict of arrays, a list of them, or a mapping of them by ID.

    Each is a buffer of one or more episodes, with as many steps as actions. It is cut by the fields that you name,
    or else by the usual ones, such as ``done``, ``is_first`` and ``episode_index``. An array with one more row is a
    state. Single values and small constant arrays become metadata, and nested keys get dotted names. NaNs are
    allowed. No array is copied, unless a buffer is a list with a dict per step or its rows must be sorted. A replay
    buffer's ``size``, ``ptr``, ``not_done`` and ``next_state`` are obeyed.

    Args:
        dt: The seconds per step.
        ends: The field that flags each episode's last step or lists the row after it, as ``"next.done"`` or
            ``("next", "done")``. A list names several flags. With False, each buffer is one episode.
        starts: The field that flags each episode's first step, or lists its row.
        episode: The field that has each step's episode ID.
        sticky: An end flag stays set for an episode's last few steps, so only the last of those ends it.

    Raises:
        DatasetError: The markers disagree, or can be read in two ways. The message shows the call to make.
    """
    markers = Markers.from_arguments("from_episodes", ends, starts, episode, sticky)
    return TrajectorySet(assemble(list_episodes(episodes, markers, checked_dt(dt))))


def from_dataframe(
    frame: "pd.DataFrame",
    *,
    episode: str | None = None,
    ends: Ends = None,
    starts: str | None = None,
    sticky: bool = False,
    time: str | None = None,
    dt: float | None = None,
    fields: Mapping[str, Sequence[str]] | None = None,
) -> TrajectorySet:
    """A dataset from a row per step. Each column is a field, and the rows are cut as by ``from_episodes``.

    Args:
        episode: The column of IDs.
        ends: The column that flags each episode's last step, or a list of such columns.
        starts: The column that flags each episode's first step.
        sticky: An end flag stays set for an episode's last few steps.
        time: A column of seconds or datetimes. It orders the rows, and becomes ``timestamp``.
        dt: The seconds per step.
        fields: Columns to join, as in ``{"action": ["vx", "vy"]}``. Their names become the channels'.
    """
    markers = Markers.from_arguments("from_dataframe", ends, starts, episode, sticky, time)
    return TrajectorySet(assemble(list_frame(frame, markers, checked_dt(dt), fields or {})))
