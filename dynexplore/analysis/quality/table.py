"""``quality``: a row of measurements per trajectory."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from dynexplore._base.progress import ticking
from dynexplore.analysis.quality.films import Film, examined_steps, films, true_cameras
from dynexplore.analysis.quality.motion import Motion, Rows, quietly
from dynexplore.data.step_columns import read_usable
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.datasets.opening import DatasetLike, open_dataset

COUNTS = ("idle_start", "idle_end", "lag", "jumps", "frozen_frames", "blank_frames")


def quality(
    data: DatasetLike,
    *,
    action: str | Iterable[str] | None = None,
    state: str | Iterable[str] | None = None,
    all_frames: bool = False,
    progress: bool | Callable[[float], object] = True,
) -> pd.DataFrame:
    """Measurements to sort by, indexed by trajectory ID. One that cannot be made is missing.

    The columns are ``idle_start``, ``idle_end``, ``lag``, ``stuck_channels``, ``jumps``, ``frozen_frames``,
    ``blank_frames`` and ``outlier``. Steps that are excluded or not valid do not count.

    Args:
        action, state: The fields, where their names are not the format's usual ones.
        all_frames: Look at every picture. By default 1 GiB of them is, in trajectories from all over the dataset.
        progress: Show a progress bar, or call this with the share that is done.
    """
    data = open_dataset(data)
    action = data.fields_of("action") if action is None else data.full_names(action)
    state = data.fields_of("state") if state is None else data.full_names(state)
    if not action and not state:
        raise ValueError(
            f"No field of {data.name} has a usual name. Pass action= or state=, from {list(data.fields)}."
        )
    cameras, measured = true_cameras(data), []
    examined = examined_steps(data, cameras, all_frames=all_frames)
    with ticking(progress, "Measuring", 2 * len(data)) as tick, quietly():
        motion = Motion(data, action, state, tick)
        reels = zip(*(films(data, camera, examined) for camera in cameras), strict=True)
        for position in range(len(data)):
            seen = [film for film in next(reels) if film] if position in examined else []
            measures: dict[str, Any] = {"stuck_channels": motion.stuck(position)}
            if (rows := motion.rows(position)) is not None and not np.isnan(rows).all():
                measures |= dict(zip(("idle_start", "idle_end"), motion.idle(rows), strict=True))
                measures |= {"lag": motion.lag(rows), "jumps": motion.jumps(rows)}
                if seen and len(seen) == len(cameras):
                    measures |= _of_cameras(seen, motion, rows)
            measured.append(measures)
            tick()
        outliers = motion.outliers()
    columns = [*COUNTS[:3], "stuck_channels", *COUNTS[3:]]
    table = pd.DataFrame(measured, pd.Index(data.ids, name="id"), columns).astype(
        dict.fromkeys(COUNTS, "Int64")
    )
    return table.assign(outlier=outliers)


def moving_steps(data: TrajectorySet, id: str, idle_start: int, idle_end: int) -> tuple[int, int] | None:
    """The steps ``start:stop`` between the idle ends, which count usable steps only. None if nothing moves."""
    usable = read_usable(data.select([id]))
    steps = np.arange(data.length_of(id)) if usable is None else np.flatnonzero(usable)
    moving = steps[idle_start : max(0, len(steps) - idle_end)]
    return (int(moving[0]), int(moving[-1]) + 1) if len(moving) else None


def _of_cameras(seen: list[Film], motion: Motion, rows: Rows) -> dict[str, int]:
    """The steps at which any camera is frozen, or blank."""
    frozen, blank = np.zeros((2, steps := len(seen[0].frames)), bool)
    for film in seen:
        blank |= film.blank
        for start, stop in film.frozen(motion, rows):
            frozen[start:stop] = True
    counts = ~np.isnan(rows[:steps]).all(axis=1)
    return {"frozen_frames": int((frozen & counts).sum()), "blank_frames": int((blank & counts).sum())}
