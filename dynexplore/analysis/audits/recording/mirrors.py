"""Two cameras, or one camera's red and blue, that have changed places in some trajectories.

A trajectory is blamed only if swapping them back makes it look much more like the others. That does not happen to
one that merely shows another scene.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dynexplore.analysis.audits.recording.groups import differ_in_task, group_finding, smaller_group
from dynexplore.analysis.audits.report import Finding
from dynexplore.analysis.examination.cameras import CameraSummary
from dynexplore.analysis.examination.columns import Mask, Rows, evenly_spaced, median
from dynexplore.analysis.examination.examine import Examination
from dynexplore.analysis.examination.neighbours import squared_distances
from dynexplore.analysis.examination.thumbnails import to_grey
from dynexplore.data.catalog import bare_name
from dynexplore.data.slots import Indices

MIN_TRAJECTORIES, MAX_COMPARED = 3, 256
MIN_VALUES = 16 * 16 * 3  # Smaller pictures look swapped by chance.
MIN_GAIN = 1.7  # Changing back must bring a trajectory this many times as near to another.
MIN_TINT = 0.04  # Of the brightness: a greyer picture cannot show its order of colours.


class Mirrored(NamedTuple):
    """Rows that are the wrong way round, the sound row that each is most like, and how much nearer it then is."""

    rows: Indices
    matches: Indices
    gains: Rows


def exchanged_pictures(exam: Examination, notes: list[str]) -> Iterator[Finding]:
    summaries = {
        camera: {
            position: summary
            for position, summary in exam.camera_summaries(camera).items()
            if not summary.blank.all()
        }
        for camera in exam.cameras
        if exam.data.fields[camera].channels >= MIN_VALUES
    }
    if summaries and max(map(len, summaries.values())) < MIN_TRAJECTORIES:
        notes.append("It has too few trajectories, so swapped cameras and colours could not be decided.")
    for first, second in itertools.combinations(summaries, 2):
        if exam.data.fields[first].shape == exam.data.fields[second].shape:
            for finding, positions in _swapped(exam, first, second, summaries):
                yield finding
                for camera, position in itertools.product((first, second), positions.tolist()):
                    del summaries[camera][position]  # Its colours are the other camera's.
    for camera in summaries:
        yield from _reversed_colours(exam, camera, summaries[camera])


def _swapped(
    exam: Examination, first: str, second: str, summaries: dict[str, dict[int, CameraSummary]]
) -> Iterator[tuple[Finding, Indices]]:
    positions = np.array(sorted(summaries[first].keys() & summaries[second].keys()), np.int64)
    if len(positions) < MIN_TRAJECTORIES:
        return
    one, other = (
        np.array([_appearance(summaries[camera][p]) for p in positions.tolist()])
        for camera in (first, second)
    )
    if found := _mirrored(one, other, np.empty((len(positions), 0))):
        wrong, match = positions[found.rows], positions[found.matches[0]]
        finding = group_finding(
            exam.data,
            "convention_change",
            wrong,
            f"{bare_name(first)} and {bare_name(second)} have changed places",
            field=first,
            size=float(median(found.gains)),
            advice="Swap the two back where the data is stored, or exclude these trajectories.",
            frames=_frames(exam, (match, wrong[0]), (first, second)),
        )
        yield finding, wrong


def _reversed_colours(
    exam: Examination, camera: str, summaries: dict[int, CameraSummary]
) -> Iterator[Finding]:
    positions = np.array(list(summaries), np.int64)
    looks = np.array([summary.mean_picture for summary in summaries.values()])
    if len(positions) < MIN_TRAJECTORIES or looks.shape[-1] < 3:
        return
    looks = looks.reshape(len(looks), -1, looks.shape[-1])
    looks = looks / to_grey(looks).mean(axis=1)[:, None, None]
    # Most of the grey is taken out, so that light and shade count for less than colour.
    colours = np.nan_to_num(looks[..., :3] - 0.6 * to_grey(looks)[..., None])
    red, green, blue = np.moveaxis(colours, 2, 0)
    if not (found := _mirrored(red, blue, green)):
        return
    is_reversed = [
        _has_mirrored_tint(looks[row], looks[match])
        for row, match in zip(found.rows, found.matches, strict=True)
    ]
    wrong = positions[found.rows[is_reversed]]
    matches = positions[found.matches[is_reversed]]
    if len(wrong) and not differ_in_task(exam.tasks, wrong, np.setdiff1d(positions, wrong)):
        yield group_finding(
            exam.data,
            "convention_change",
            wrong,
            f"{bare_name(camera)} has red and blue the other way round (BGR for RGB)",
            field=camera,
            size=float(median(found.gains[is_reversed])),
            advice="See in the pictures which group is right. Reverse the other's colours, or exclude it.",
            frames=_frames(exam, (matches[0], wrong[0]), (camera,)),
        )


def _mirrored(one: Rows, other: Rows, shared: Rows) -> Mirrored | None:
    """The rows in which ``one`` and ``other`` have changed places, if there are any.

    Each argument is ``[trajectory, value]``. ``shared`` is the same either way round.
    """
    stored = np.hstack([one, other, shared])
    changed_back = np.hstack([other, one, shared])
    side = smaller_group(_sides(stored, changed_back))
    suspects, sound = np.flatnonzero(side), np.flatnonzero(~side)
    if not len(suspects) or len(sound) < 2:
        return None
    sound = sound[evenly_spaced(len(sound), MAX_COMPARED)]
    before, after = (squared_distances(rows[suspects], stored[sound]) for rows in (stored, changed_back))
    gains = np.sqrt(before.min(axis=1) / np.maximum(after.min(axis=1), before.min(axis=1) / 1e4))
    is_wrong = gains > MIN_GAIN
    # If many are beyond doubt, a smaller gain is enough for the other suspects.
    if is_wrong.sum() >= max(3, len(suspects) / 2):
        is_wrong = gains > 1.1
    if not is_wrong.any():
        return None
    return Mirrored(suspects[is_wrong], sound[after.argmin(axis=1)][is_wrong], gains[is_wrong])


def _sides(stored: Rows, changed_back: Rows) -> Mask:
    """Which rows are the other way round than the first.

    Cameras are moved over time, so no one view is typical. A spanning tree is grown instead, the nearest row first.
    Each row joins it whichever way round it is nearer to a row of the tree.
    """
    sample = evenly_spaced(len(stored), MAX_COMPARED)
    same, crossed = (squared_distances(rows, stored[sample]) for rows in (stored, changed_back))
    distances, is_crossed = np.minimum(same, crossed), crossed < same
    sides, links = np.zeros(len(sample), bool), distances[sample]
    joined = [0]
    for _ in sample[1:]:
        links[joined[-1]] = np.inf
        new, old = np.unravel_index(links[:, joined].argmin(), (len(sample), len(joined)))
        sides[new] = sides[joined[old]] ^ is_crossed[sample[new], joined[old]]
        joined.append(int(new))
    nearest = distances.argmin(axis=1)
    return np.asarray(sides[nearest] ^ is_crossed[np.arange(len(stored)), nearest])


def _appearance(summary: CameraSummary) -> Rows:
    """What the camera shows and where that moves, whatever the lighting."""
    look = (summary.mean_picture - summary.mean_picture.mean()) / summary.mean_picture.std()
    activity = summary.activity / np.sqrt(np.square(summary.activity).mean())
    return np.asarray(np.nan_to_num(np.append(look, activity)))


def _has_mirrored_tint(look: Rows, match: Rows) -> bool:
    """Whether all over the picture, what is reddish in one is bluish in the other. Both are ``[cell, colour]``.

    Three harmless changes must not pass. A red block in place of a blue one changes only a few cells. A warmer light
    tints every cell alike, and keeps the pattern of the colours. A blue cloth on a wooden table changes the green too.
    """
    tints = np.array([own[:, 0] - own[:, 2] for own in (look, match)])
    is_tinted = np.abs(tints).min(axis=0) > MIN_TINT
    if is_tinted.mean() < 0.2 or (tints.prod(axis=0)[is_tinted] < 0).mean() < 0.85:
        return False
    greys = np.array([to_grey(own) for own in (look, match)])
    patterns = tints - greys * ((tints * greys).sum(axis=1) / np.square(greys).sum(axis=1))[:, None]
    # Green is the same either way round.
    is_same_scene = np.corrcoef(look[:, 1], match[:, 1])[0, 1] > 0.5
    return bool(is_same_scene and (patterns[0] @ patterns[1] < 0 or np.abs(tints).mean() > 0.4))


def _frames(
    exam: Examination, positions: tuple[int, int], cameras: tuple[str, ...]
) -> tuple[tuple[str, str, int], ...]:
    data = exam.data
    return tuple((data.ids[p], camera, int(data.lengths[p]) // 2) for p in positions for camera in cameras)
