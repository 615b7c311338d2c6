"""Cameras that are blank or frozen, or that start with the last picture of the trajectory before."""

from collections.abc import Iterator

import numpy as np

from dynexplore._base.wording import count, some
from dynexplore.analysis.audits.report import Finding
from dynexplore.analysis.examination.cameras import CameraSummary, stale_steps
from dynexplore.analysis.examination.examine import Examination
from dynexplore.data.catalog import bare_name
from dynexplore.data.trajectories import TrajectorySet


def dead_cameras(exam: Examination) -> Iterator[Finding]:
    data = exam.data
    for camera in exam.cameras:
        summaries = exam.camera_summaries(camera)
        for position, summary in summaries.items():
            if summary.frozen.any():
                yield _frozen(data.ids[position], camera, summary)
            before = summaries.get(position - 1)
            if before and (steps := stale_steps(summary, before, data.fields[camera].dtype == np.uint8)):
                yield _stale(data, position, camera, steps)
        if blank := tuple(data.ids[p] for p, summary in summaries.items() if summary.is_blank_throughout):
            yield _blank(blank, camera, len(summaries))


def _frozen(id: str, camera: str, summary: CameraSummary) -> Finding:
    """The finding is about the first frozen stretch."""
    start = int(summary.frozen.argmax())
    length = int(np.append(summary.frozen[start:], False).argmin())
    first, last = summary.steps[start], summary.steps[start + length - 1]
    message = f"{camera} of {id!r} is frozen from step {first} to {last}, while the robot moves."
    frames = tuple((id, camera, step) for step in (first, (first + last) // 2, last))
    return Finding("frozen_camera", message, id, (first, last), camera, offenders=(id,), frames=frames)


def _stale(data: TrajectorySet, position: int, camera: str, steps: int) -> Finding:
    id, before = data.ids[position], data.ids[position - 1]
    message = f"{camera} of {id!r} starts with {count(steps, 'frame')} of the one before."
    frames = (before, camera, data.length_of(before) - 1), (id, camera, 0), (id, camera, steps)
    return Finding("stale_frames", message, id, (0, steps - 1), camera, offenders=(id,), frames=frames)


def _blank(ids: tuple[str, ...], camera: str, examined: int) -> Finding:
    message = f"{camera} is blank throughout {count(len(ids), 'trajectory')}: {some(ids, 4)}."
    offenders = ids
    if 2 * len(ids) > examined:  # Excluding them would leave little of the dataset.
        message += f" Leave the camera out with exclude(fields=[{bare_name(camera)!r}])."
        offenders = ()
    frames = tuple((id, camera, 0) for id in ids[:3])
    return Finding(
        "blank_camera", message, ids[0], (0, 0), camera, offenders=offenders, affected=ids, frames=frames
    )
