"""Opening arrays that are in memory."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from dynexplore.data.decisions.record import checked_dt
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.formats.fields import assemble
from dynexplore.formats.memory import data_frames
from dynexplore.formats.memory import episodes as in_memory

if TYPE_CHECKING:
    import pandas as pd


def from_episodes(episodes: Any, *, dt: float | None = None) -> TrajectorySet:
    """A dataset from a list of dicts or TensorDicts of arrays, or a mapping of them by ID. It copies no array.

    An array with one more row than the shortest is a state. Texts and single numbers become metadata, and
    nested keys get dotted names. NaNs are allowed. ``dt`` is the seconds per step.

    An episode may also be a list with a dict per step, which is copied. A single dict of arrays is cut into
    episodes by its ``episode_ends``, or by flags such as ``done``.
    """
    return TrajectorySet(assemble(in_memory.list_episodes(episodes, checked_dt(dt))))


def from_dataframe(
    frame: "pd.DataFrame",
    *,
    episode: str,
    time: str | None = None,
    dt: float | None = None,
    fields: Mapping[str, Sequence[str]] | None = None,
) -> TrajectorySet:
    """A dataset from a row per step. Each column is a field, and one with one text per episode is metadata.

    Args:
        episode: The column of IDs, or of flags such as ``done`` that end each episode.
        time: A column of seconds or datetimes. It orders the rows, and becomes ``timestamp``.
        dt: The seconds per step.
        fields: Columns to join, as in ``{"action": ["vx", "vy"]}``. Their names become the channels'.
    """
    return TrajectorySet(assemble(data_frames.list_frame(frame, episode, time, checked_dt(dt), fields or {})))
