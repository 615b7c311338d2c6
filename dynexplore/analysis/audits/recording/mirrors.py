"""Two cameras, or one camera's red and blue, that have changed places in some trajectories.

Both turn the difference between two pictures into its mirror image. A trajectory is blamed only if changing
them back makes it look much more like the others, which another scene does not.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dynexplore.analysis.audits.recording.groups import Positions, differ_in_task, group_finding, lesser_side
from dynexplore.analysis.audits.report import Finding
from dynexplore.analysis.examination.cameras import CameraSummary
from dynexplore.analysis.examination.columns import Mask, Rows, evenly, median
from dynexplore.analysis.examination.examine import Examination
from dynexplore.analysis.examination.neighbours import squared_distances
from dynexplore.analysis.examination.thumbnails import greyed
from dynexplore.data.catalog import bare_name

MIN_TRAJECTORIES, MAX_COMPARED = 3, 256
MIN_VALUES = 16 * 16 * 3  # Smaller pictures mirror one another by chance.
MIN_GAIN = 1.7  # Changing back must bring a trajectory this many times as near to another.
MIN_TINT = 0.04  # Of the brightness: a greyer picture cannot show its order of colours.


class Mirrored(NamedTuple):
    """Rows that are the wrong way round, the sound row that each is most like, and how much nearer it then is."""

    rows: Positions
    twins: Positions
    gains: Rows


def exchanged_pictures(exam: Examination, notes: list[str]) -> Iterator[Finding]:
    films = {
        camera: {position: film for position, film in exam.films(camera).items() if not film.blank.all()}
        for camera in exam.cameras
        if exam.data.fields[camera].channels >= MIN_VALUES
    }
    if films and max(map(len, films.values())) < MIN_TRAJECTORIES:
        notes.append("It has too few trajectories, so swapped cameras and colours could not be decided.")
    for first, second in itertools.combinations(films, 2):
        if exam.data.fields[first].shape == exam.data.fields[second].shape:
            for finding, positions in _swapped(exam, first, second, films):
                yield finding
                for camera, position in itertools.product((first, second), positions.tolist()):
                    del films[camera][position]  # Another camera's colours are no news.
    for camera in films:
        yield from _reversed_colours(exam, camera, films[camera])


def _swapped(
    exam: Examination, first: str, second: str, films: dict[str, dict[int, CameraSummary]]
) -> Iterator[tuple[Finding, Positions]]:
    positions = np.array(sorted(films[first].keys() & films[second].keys()), np.int64)
    if len(positions) < MIN_TRAJECTORIES:
        return
    one, other = (
        np.array([_appearance(films[camera][p]) for p in positions.tolist()]) for camera in (first, second)
    )
    if found := _mirrored(one, other, np.empty((len(positions), 0))):
        wrong, twin = positions[found.rows], positions[found.twins[0]]
        finding = group_finding(
            exam.data,
            "convention_change",
            wrong,
            f"{bare_name(first)} and {bare_name(second)} have changed places",
            field=first,
            size=float(median(found.gains)),
            advice="Swap the two back where the data is stored, or exclude these trajectories.",
            frames=_frames(exam, (twin, wrong[0]), (first, second)),
        )
        yield finding, wrong


def _reversed_colours(exam: Examination, camera: str, films: dict[int, CameraSummary]) -> Iterator[Finding]:
    positions, looks = np.array(list(films), np.int64), np.array([film.look for film in films.values()])
    if len(positions) < MIN_TRAJECTORIES or looks.shape[-1] < 3:
        return
    looks = looks.reshape(len(looks), -1, looks.shape[-1])
    looks = looks / greyed(looks).mean(axis=1)[:, None, None]
    colours = np.nan_to_num(
        looks[..., :3] - 0.6 * greyed(looks)[..., None]
    )  # Light and shade count for less.
    red, green, blue = np.moveaxis(colours, 2, 0)
    if not (found := _mirrored(red, blue, green)):
        return
    is_reversed = [_has_mirrored_tint(looks[row], looks[twin]) for row, twin in zip(*found[:2], strict=True)]
    wrong, twins = positions[found.rows[is_reversed]], positions[found.twins[is_reversed]]
    if len(wrong) and not differ_in_task(exam.tasks, wrong, np.setdiff1d(positions, wrong)):
        yield group_finding(
            exam.data,
            "convention_change",
            wrong,
            f"{bare_name(camera)} has red and blue the other way round (BGR for RGB)",
            field=camera,
            size=float(median(found.gains[is_reversed])),
            advice="See in the pictures which group is right. Reverse the other's colours, or exclude it.",
            frames=_frames(exam, (twins[0], wrong[0]), (camera,)),
        )


def _mirrored(one: Rows, other: Rows, shared: Rows) -> Mirrored | None:
    """Each argument is ``[trajectory, value]``. ``shared`` would be the same either way round."""
    stored, changed_back = np.hstack([one, other, shared]), np.hstack([other, one, shared])
    side = lesser_side(_sides(stored, changed_back))
    suspects, sound = np.flatnonzero(side), np.flatnonzero(~side)
    if not len(suspects) or len(sound) < 2:
        return None
    sound = sound[evenly(len(sound), MAX_COMPARED)]
    before, after = (squared_distances(rows[suspects], stored[sound]) for rows in (stored, changed_back))
    gains = np.sqrt(before.min(axis=1) / np.maximum(after.min(axis=1), before.min(axis=1) / 1e4))
    is_wrong = gains > MIN_GAIN
    if is_wrong.sum() >= max(3, len(suspects) / 2):  # With so many beyond doubt, less will do for the others.
        is_wrong = gains > 1.1
    return (
        Mirrored(suspects[is_wrong], sound[after.argmin(axis=1)][is_wrong], gains[is_wrong])
        if is_wrong.any()
        else None
    )


def _sides(stored: Rows, changed_back: Rows) -> Mask:
    """Which rows are the other way round than the first.

    Cameras move between sessions, so no one view is typical. Rows are instead joined one by one, the nearest first,
    each whichever way round it is nearer to one that has been joined.
    """
    some = evenly(len(stored), MAX_COMPARED)
    same, crossed = (squared_distances(rows, stored[some]) for rows in (stored, changed_back))
    distances, is_crossed = np.minimum(same, crossed), crossed < same
    sides, links = np.zeros(len(some), bool), distances[some]
    joined = [0]
    for _ in some[1:]:
        links[joined[-1]] = np.inf
        new, old = np.unravel_index(links[:, joined].argmin(), (len(some), len(joined)))
        sides[new] = sides[joined[old]] ^ is_crossed[some[new], joined[old]]
        joined.append(int(new))
    nearest = distances.argmin(axis=1)
    return np.asarray(sides[nearest] ^ is_crossed[np.arange(len(stored)), nearest])


def _appearance(film: CameraSummary) -> Rows:
    """What the camera shows and where that moves, whatever the lighting."""
    look = (film.look - film.look.mean()) / film.look.std()
    activity = film.activity / np.sqrt(np.square(film.activity).mean())
    return np.asarray(np.nan_to_num(np.append(look, activity)))


def _has_mirrored_tint(look: Rows, twin: Rows) -> bool:
    """Whether all over the picture, what is reddish in one is bluish in the other. Both are ``[cell, colour]``.

    A red block in place of a blue one changes only a few cells. A warmer light tints every cell alike, and
    leaves the pattern of the colours as it was. A blue cloth on a wooden table has other light and shade.
    """
    tints = np.array([own[:, 0] - own[:, 2] for own in (look, twin)])
    is_tinted = np.abs(tints).min(axis=0) > MIN_TINT
    if is_tinted.mean() < 0.2 or (tints.prod(axis=0)[is_tinted] < 0).mean() < 0.85:
        return False
    greys = np.array([greyed(own) for own in (look, twin)])
    patterns = tints - greys * ((tints * greys).sum(axis=1) / np.square(greys).sum(axis=1))[:, None]
    # Green is the same either way round.
    is_same_scene = np.corrcoef(look[:, 1], twin[:, 1])[0, 1] > 0.5
    return bool(is_same_scene and (patterns[0] @ patterns[1] < 0 or np.abs(tints).mean() > 0.4))


def _frames(
    exam: Examination, positions: tuple[int, int], cameras: tuple[str, ...]
) -> tuple[tuple[str, str, int], ...]:
    data = exam.data
    return tuple((data.ids[p], camera, int(data.lengths[p]) // 2) for p in positions for camera in cameras)
