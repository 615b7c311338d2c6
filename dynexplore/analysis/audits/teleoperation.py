"""The faults of recording that are exact enough for an audit: dead cameras, and signals that mislead."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from dynexplore._base.wording import count, some
from dynexplore.analysis.audits.report import Finding
from dynexplore.analysis.quality.films import Film, examined_steps, films, true_cameras
from dynexplore.analysis.quality.motion import Motion, quietly
from dynexplore.data.catalog import bare_name
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.formats.assembly import dig, sidecar

STATISTICS_TOLERANCE = 0.1  # Of a channel's range.


def recording_faults(data: TrajectorySet, notes: list[str], *, all_frames: bool) -> list[Finding]:
    action, state = data.fields_of("action"), data.fields_of("state")
    if not len(data) or not (action or state or true_cameras(data)):
        return []
    with quietly():
        motion = Motion(data, action, state)
        notes += [*_copied_actions(data, motion), *_wraps(motion), *_against_declared(data, motion, action)]
        return list(_camera_faults(data, motion, notes, all_frames))


def _camera_faults(
    data: TrajectorySet, motion: Motion, notes: list[str], all_frames: bool
) -> Iterator[Finding]:
    cameras = true_cameras(data)
    examined = examined_steps(data, cameras, all_frames=all_frames)
    if cameras and (share := sum(examined.values()) / data.lengths.sum()) < 1:
        notes.append(f"{share:.1%} of the steps were examined for blank and frozen cameras.")
    for camera in cameras:
        blank, whole = [], dict[int, Film]()
        for (position, steps), film in zip(examined.items(), films(data, camera, examined), strict=True):
            id, before, rows = data.ids[position], whole.pop(position - 1, None), motion.rows(position)
            if film:
                whole = {position: film} if steps == data.lengths[position] else {}
                if film.is_blank_throughout:
                    blank.append(id)
                for start, stop in film.frozen(motion, rows)[:1] if rows is not None else ():
                    said = f"{camera} of {id!r} is frozen from step {start} to {stop - 1}, while the robot moves."
                    yield Finding("frozen_camera", said, id, (start, stop - 1), camera, offenders=(id,))
                is_cut = any(cut.start == 0 for cut in data.decisions.cuts.get(id, ()))
                if before and not is_cut and (stale := film.stale_steps(before)):
                    said = f"{camera} of {id!r} starts with {count(stale, 'frame')} of the one before."
                    yield Finding("stale_frames", said, id, (0, stale - 1), camera, offenders=(id,))
        if blank:
            said = f"{camera} is blank throughout {count(len(blank), 'trajectory')}: {some(blank, 4)}."
            offenders = tuple(blank)
            if 2 * len(blank) > len(examined):  # Excluding them would leave little of the dataset.
                said, offenders = (
                    f"{said} Leave the camera out with exclude(fields=[{bare_name(camera)!r}]).",
                    (),
                )
            yield Finding("blank_camera", said, blank[0], (0, 0), camera, offenders=offenders)


def _copied_actions(data: TrajectorySet, motion: Motion) -> Iterator[str]:
    size = motion.actions
    if size and len(motion.labels) == 2 * size and (motion.scale > 0).any():
        each = (motion.rows(position) for position in range(len(data)))
        if all(
            rows is None or np.array_equal(rows[:, :size], rows[:, size:], equal_nan=True) for rows in each
        ):
            names = " and ".join(map(bare_name, motion.channels))
            yield f"{names} are equal at every step, so a policy that learns this action stays where it is."


def _wraps(motion: Motion) -> Iterator[str]:
    """A change of nearly a full turn, in a channel that mostly moves little and never covers more than one."""
    each, wraps = motion.each, np.zeros(len(motion.labels), bool)
    for turn in (2 * np.pi, 360):
        is_full = (each["largest"] > 0.95 * turn) & (motion.ranges <= 1.001 * turn)
        reach = np.fmax(each["high"], -each["low"])
        is_at_seam = np.isclose(reach, turn / 2, rtol=0.03) | np.isclose(reach, turn, rtol=0.03)
        wraps |= (is_full & is_at_seam).any(axis=0)
    if labels := [motion.labels[channel] for channel in np.flatnonzero(wraps)]:
        yield f"These angles wrap, and so jump by a full turn: {some(labels, 6)}. Their statistics mean little."


def _against_declared(data: TrajectorySet, motion: Motion, action: list[str]) -> Iterator[str]:
    is_lerobot = (
        data.format == "lerobot" and data.path is not None and data.exclude(fields=data.score_fields).is_whole
    )
    stored = sidecar(data.path / "meta/stats.json", []) if is_lerobot and data.path else {}
    space, first = data.reader.catalog.metadata.get("action_space"), 0
    for name, channels in motion.channels.items():
        place, first, size = (
            slice(first, first + len(channels)),
            first + len(channels),
            data.fields[name].channels,
        )
        low = np.fmin.reduce(motion.each["low"][:, place])
        high = np.fmax.reduce(motion.each["high"][:, place])
        if [name] == action:
            bounds = [_numbers(dig(space, key), size)[channels] for key in ("low", "high")]
            if ((low < bounds[0] - 1e-5) | (high > bounds[1] + 1e-5)).any():
                yield f"{bare_name(name)} goes past the bounds that the dataset declares for it."
        mean = np.average(motion.each["mean"][:, place], axis=0, weights=data.lengths)
        differing = [
            key
            for key, found in (("min", low), ("max", high), ("mean", mean))
            if (
                np.abs(_numbers(dig(stored, bare_name(name), key), size)[channels] - found)
                > STATISTICS_TOLERANCE * (high - low) + 1e-4
            ).any()
        ]
        if differing:
            yield f"The {some(differing)} of {bare_name(name)} in meta/stats.json disagree with the data."


def _numbers(given: Any, size: int) -> Any:
    """``size`` floats, or NaNs where the metadata has something else."""
    with suppress(TypeError, ValueError):
        return np.broadcast_to(np.array(given, float).reshape(-1), size)
    return np.full(size, np.nan)
