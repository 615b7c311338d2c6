"""Cameras that show nothing, one picture, or the trajectory before."""

from collections.abc import Iterator

import numpy as np

from dynexplore._base.wording import count, some
from dynexplore.analysis.audits.report import Finding
from dynexplore.analysis.examination.cameras import stale_steps
from dynexplore.analysis.examination.examine import Examination
from dynexplore.data.catalog import bare_name


def dead_cameras(exam: Examination) -> Iterator[Finding]:
    data = exam.data
    for camera in exam.cameras:
        films = exam.films(camera)
        for position, film in films.items():
            id = data.ids[position]
            if film.frozen.any():
                first = int(film.frozen.argmax())
                steps = (
                    film.steps[first],
                    film.steps[first + np.append(film.frozen[first:], False).argmin() - 1],
                )
                said = (
                    f"{camera} of {id!r} is frozen from step {steps[0]} to {steps[1]}, while the robot moves."
                )
                shown = tuple((id, camera, step) for step in (steps[0], sum(steps) // 2, steps[1]))
                yield Finding("frozen_camera", said, id, steps, camera, offenders=(id,), frames=shown)
            before = films.get(position - 1)
            if before and (stale := stale_steps(film, before, data.fields[camera].dtype == np.uint8)):
                said = f"{camera} of {id!r} starts with {count(stale, 'frame')} of the one before."
                last = data.ids[position - 1], camera, int(data.lengths[position - 1]) - 1
                shown = last, (id, camera, 0), (id, camera, stale)
                yield Finding("stale_frames", said, id, (0, stale - 1), camera, offenders=(id,), frames=shown)
        if blank := tuple(data.ids[position] for position, film in films.items() if film.is_blank_throughout):
            said = f"{camera} is blank throughout {count(len(blank), 'trajectory')}: {some(blank, 4)}."
            offenders, shown = blank, tuple((id, camera, 0) for id in blank[:3])
            if 2 * len(blank) > len(films):  # Excluding them would leave little of the dataset.
                said, offenders = (
                    f"{said} Leave the camera out with exclude(fields=[{bare_name(camera)!r}]).",
                    (),
                )
            yield Finding(
                "blank_camera",
                said,
                blank[0],
                (0, 0),
                camera,
                offenders=offenders,
                affected=blank,
                frames=shown,
            )
