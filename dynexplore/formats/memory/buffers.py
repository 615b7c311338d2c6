"""The one rule for the user's own data, be it dicts, a table or ``.npz`` files.

Each dict, table or file is a buffer of one or more episodes. It has as many steps as actions. Its markers cut it,
arrays that are constant in an episode become metadata, and texts that change are kept per step.
"""

import dataclasses
import itertools
import math
from collections import defaultdict
from collections.abc import Container, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dynexplore._base import jsontext
from dynexplore._base.wording import count, some
from dynexplore.data.catalog import Problem
from dynexplore.data.meaning import ROW_LISTS
from dynexplore.errors import DatasetError
from dynexplore.formats._shared.locations import InMemory, Lost
from dynexplore.formats.assembly import check_episode_count, left_out_if_damaged, split_rows
from dynexplore.formats.listing import Array, Episode, Listing
from dynexplore.formats.memory import replay
from dynexplore.formats.memory.cells import settle_cells
from dynexplore.formats.memory.cutting import Boundaries, find_boundaries
from dynexplore.formats.memory.markers import Markers, roles_in

MAX_CONSTANT_VALUES = 1024  # Of an array that goes into an episode's metadata.
DREAMER_ORDER = (
    "each episode's first action is zero, as Dreamer stores it: row t has the action that led to observation t. "
    "The values are as stored. Take the action at offset 1 to pair each observation with what was done next"
)


class _MarkedBuffer(NamedTuple):
    buffer: Episode
    markers: Markers
    boundaries: Boundaries


def cut_buffers(listing: Listing, markers: Markers, *, is_alone: bool) -> Listing:
    """Replace the listing's buffers by their episodes.

    Args:
        is_alone: Whether the user handed over this one buffer. Its name is then left out of the episodes' IDs.
    """
    problems = listing.problems
    marked = [found for buffer in listing.episodes if (found := _mark(buffer, markers, problems))]
    if not markers.are_named:
        _check_usual_markers(marked, problems)
    marked = [_with_unflagged_ends(found, problems) for found in marked]
    total = sum(len(boundaries.stops) for _, _, boundaries in marked)
    check_episode_count(total)
    if (
        is_alone
        and total == 1
        and listing.path is None
        and not (markers.are_named or marked[0].markers.names)
    ):
        reason = (
            "none is of a usual name, so this is one episode. If it is not, pass ends=, starts= or episode="
        )
        problems.append(Problem("markers", reason))
    constants, listing.episodes = _constants(marked), []
    for buffer, _, boundaries in marked:
        with left_out_if_damaged(buffer.id, problems, episodes=len(boundaries.stops)):
            for name in boundaries.redundant:
                buffer.arrays.pop(name, None)
            episodes = _episodes(buffer, boundaries, constants, problems)
            if len(episodes) > 1 or (boundaries.ids and (markers.are_named or not buffer.id)):
                for number, episode in enumerate(episodes):
                    id = boundaries.ids[number] if boundaries.ids else str(number)
                    episode.id = id if is_alone else f"{buffer.id}/{id}"
            listing.episodes += episodes
    settle_cells(listing)
    _note_dreamer_order(listing)
    return listing


def _mark(buffer: Episode, given: Markers, problems: list[Problem]) -> _MarkedBuffer | None:
    """A buffer with its markers and the episodes that they give, or None if a marker is damaged."""
    buffer.length = _count_steps(buffer)
    if given.allow_replay_rules:
        replay.drop_unused_rows(buffer, given, problems)
    columns = None
    with left_out_if_damaged(buffer.id, problems, episodes=1):
        markers = given.of(buffer)
        if given.allow_replay_rules:
            replay.add_flags(buffer, problems)
            # IDs, starts and a list of ends mark every episode, so the added flags are then only fields.
            if not (markers.ids or markers.starts or set(markers.ends) & set(ROW_LISTS)):
                markers = given.of(buffer)
        columns = _read(buffer, [*markers.names, *([markers.clock] if markers.clock else [])])
    if columns is None:
        return None
    boundaries = find_boundaries(buffer, markers, columns, always_sorts=bool(given.clock))
    return _MarkedBuffer(buffer, markers, boundaries)


def _with_unflagged_ends(marked: _MarkedBuffer, problems: list[Problem]) -> _MarkedBuffer:
    """Add the ends that a replay buffer shows in other ways, unless its episodes are known to be all marked."""
    buffer, markers, boundaries = marked
    total = len(boundaries.stops)
    # An array with a row for each episode, or with each one's final state, agrees with the markers on their number.
    is_confirmed = total > 1 and any(
        array.shape[0] in (total, buffer.length + total) for array in buffer.arrays.values()
    )
    if markers.ids or markers.clock or is_confirmed or not markers.allow_replay_rules:
        return marked
    stops = replay.stop_at_pointer(buffer, boundaries.stops, problems)
    if not markers.are_named and not boundaries.is_complete:
        stops = replay.stop_at_jumps(buffer, stops, problems)
    return marked._replace(boundaries=boundaries._replace(stops=stops))


def _count_steps(buffer: Episode) -> int:
    """The number of actions.

    Without actions, it is the rows of the longest array that has a role, or else of the longest of all. If another
    array has one row fewer than that, the longest is a state, and the other gives the steps.
    """
    rows = {name: array.shape[0] for name, array in buffer.arrays.items()}
    roles = roles_in(buffer)
    if actions := [rows[name] for name in rows if roles.get(name) == "action"]:
        return max(actions)
    per_step = [
        rows[name] for name in rows if roles.get(name) not in (None, "index") and name not in ROW_LISTS
    ]
    longest = max(per_step or rows.values(), default=0)
    return longest - 1 if longest > 1 and longest - 1 in rows.values() else longest


def _read(buffer: Episode, names: Sequence[str]) -> dict[str, NDArray[Any]]:
    """The whole of these arrays. Those in memory are not copied, and a file is opened once."""
    arrays = {name: buffer.arrays[name] for name in names}
    if all(isinstance(array.where, InMemory) for array in arrays.values()):
        return {name: array.where.array for name, array in arrays.items()}
    columns: dict[str, NDArray[Any]] = {}
    for file, group in itertools.groupby(arrays, lambda name: arrays[name].where.file):
        with file.open() as handle:
            columns |= {name: arrays[name].read(handle) for name in group}
    return columns


def _check_usual_markers(marked: Sequence[_MarkedBuffer], problems: list[Problem]) -> None:
    """Report the cuts by markers that the user did not name, and refuse them if the flags look sticky."""
    cut = [found for found in marked if len(found.boundaries.stops) > 1]
    if not cut:
        return
    markers = cut[0].markers
    only_at_the_end = [found.buffer.id for found in cut if _looks_sticky(found)]
    if len(only_at_the_end) > max(1, len(cut) / 2):
        raise DatasetError(
            f"In {some(only_at_the_end, 3)}, {' or '.join(markers.ends)} is set for the last few steps and for no "
            f"others. If each is one episode whose flag stays set, use {markers.call_with('sticky', True)}. "
            f"If those steps are episodes of their own, use ends={list(markers.ends)!r}."
        )
    lengths = np.concatenate([np.diff(found.boundaries.stops, prepend=0) for found in cut])
    reason = f"{count(int(lengths.sum()), 'row')} were cut into {len(lengths):,} episodes by it"
    if single := int((lengths == 1).sum()):
        reason += f", {single:,} of them of one step. If a flag only stays set, pass sticky=True"
    problems.append(Problem(some(markers.names), reason))


def _looks_sticky(marked: _MarkedBuffer) -> bool:
    """Whether end flags alone cut a buffer into one longer episode, and after it only episodes of one step."""
    _, markers, (stops, *_) = marked
    return not (markers.ids or markers.starts) and stops[0] > 1 and stops[0] + len(stops) - 1 == stops[-1]


def _constants(marked: Sequence[_MarkedBuffer]) -> set[str]:
    """The small arrays that have one shape in all buffers, and no row per step in at least half of them."""
    shapes, off_step = defaultdict(set), defaultdict(list)
    for buffer, _, boundaries in marked:
        for name, array in buffer.arrays.items():
            shapes[name].add(array.shape)
            off_step[name].append(array.shape[0] - buffer.length not in (0, 1, len(boundaries.stops)))
    constants = {
        name
        for name, (shape, *others) in shapes.items()
        if not others and math.prod(shape) <= MAX_CONSTANT_VALUES and np.mean(off_step[name]) >= 0.5
    }
    # An action, a state or a reward without a row per step is a fault to report.
    for buffer, *_ in marked if constants else ():
        roles = roles_in(buffer)
        constants -= {name for name in roles if roles[name] in ("action", "state", "reward")}
    return constants


def _episodes(
    buffer: Episode, boundaries: Boundaries, constants: set[str], problems: list[Problem]
) -> list[Episode]:
    rows, stops, order, total = buffer.length, boundaries.stops, boundaries.order, len(boundaries.stops)
    per_episode = [
        name
        for name, array in buffer.arrays.items()
        if 1 < total == array.shape[0] != rows and array.form.channels <= MAX_CONSTANT_VALUES
    ]
    values = _taken_as_metadata(buffer, {*per_episode, *constants})
    reason = "it has a row per episode, so each row is an episode's metadata"
    problems += [Problem(name, reason) for name in per_episode if name in values]
    if total == 1 and order is None:
        return [dataclasses.replace(buffer, id=buffer.id or "0", metadata=buffer.metadata | values)]
    starts, episodes = np.append(0, stops[:-1]), []
    for number, length in enumerate((stops - starts).tolist()):
        metadata = {name: value[number] if name in per_episode else value for name, value in values.items()}
        episodes.append(Episode(buffer.id or "0", length, {}, buffer.metadata | metadata))
    for name, array in buffer.arrays.items():
        extra, bounds = array.shape[0] - rows, (starts, stops)
        if extra == total and order is None:  # Each episode has its final state.
            bounds = starts + np.arange(total), stops + np.arange(total) + 1
        elif extra == 1:
            reason = "its last row is left out, since the other episodes have no final state"
            problems.append(Problem(name, reason))
        elif extra:
            reason = f"left out: it is {array.shape}, and the buffer has {count(rows, 'step')}"
            problems.append(Problem(name, reason))
            continue
        if order is not None and not isinstance(array.where, Lost):
            array = Array.of(_read(buffer, [name])[name][order])
        for episode, part in zip(episodes, split_rows(array, *bounds), strict=True):
            episode.arrays[name] = part
    return episodes


def _taken_as_metadata(buffer: Episode, names: Container[str]) -> dict[str, Any]:
    """Move these arrays out of the buffer, and give their values. So too any texts that are not one per step."""
    taken = [
        name
        for name, array in buffer.arrays.items()
        if (name in names and array.dtype.kind in "biufUS")
        or (array.dtype.kind in "US" and (array.form.channels != 1 or array.shape[0] < buffer.length))
    ]
    values = {
        name: jsontext.plain(rows, name, accepting="anything") for name, rows in _read(buffer, taken).items()
    }
    buffer.arrays = {name: array for name, array in buffer.arrays.items() if name not in values}
    return values


def _note_dreamer_order(listing: Listing) -> None:
    """Dreamer is known by its flags and a first action of zeros. RLDS has those flags too, but pads the last action."""
    for episode in listing.episodes[:1]:
        if episode.arrays.keys() >= {"is_first", "is_terminal", "action"} and episode.length > 1:
            with left_out_if_damaged("action", []):  # Damage shows when it is read.
                actions = _read(episode, ["action"])["action"]
                if not actions[0].any() and actions[1].any() and actions[-1].any():
                    listing.problems.append(Problem("action", DREAMER_ORDER))
