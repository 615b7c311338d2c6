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
from dynexplore.formats.memory.cells import settle_cells
from dynexplore.formats.memory.cutting import Cuts, find_cuts
from dynexplore.formats.memory.markers import Markers, roles_in

MAX_CONSTANT_VALUES = 1024  # Of an array that goes into an episode's metadata.
DREAMER_ORDER = (
    "each episode's first action is zero, as Dreamer stores it: row t has the action that led to observation t. "
    "The values are as stored. Take the action at offset 1 to pair each observation with what was done next"
)


class _Marked(NamedTuple):
    buffer: Episode
    markers: Markers
    cuts: Cuts


def cut_buffers(listing: Listing, markers: Markers, *, is_alone: bool) -> Listing:
    """Replace the listing's buffers by their episodes.

    Args:
        is_alone: Whether the user handed over this one buffer. Its name is then left out of the episodes' IDs.
    """
    problems, marked = listing.problems, []
    for buffer in listing.episodes:
        buffer.length = _count_steps(buffer)
        own, columns = markers.of(buffer), None
        with left_out_if_damaged(buffer.id, problems, episodes=1):
            columns = _read(buffer, [*own.names, *([own.clock] if own.clock else [])])
        if columns is not None:
            marked.append(
                _Marked(buffer, own, find_cuts(buffer, own, columns, always_sorts=bool(markers.clock)))
            )
    check_episode_count(sum(len(cuts.stops) for _, _, cuts in marked))
    if not markers.are_named:
        _check_usual_markers(marked, problems)
        if is_alone and listing.path is None and [own.names for _, own, _ in marked] == [()]:
            said = "none is of a usual name, so this is one episode. If it is not, pass ends=, starts= or episode="
            problems.append(Problem("markers", said))
    constants, listing.episodes = _constants(marked), []
    for buffer, own, cuts in marked:
        with left_out_if_damaged(buffer.id, problems, episodes=len(cuts.stops)):
            for name in cuts.spent:
                buffer.arrays.pop(name, None)
            episodes = _episodes(buffer, cuts, constants, problems)
            if len(episodes) > 1 or (cuts.ids and (own.are_named or not buffer.id)):
                for number, episode in enumerate(episodes):
                    id = cuts.ids[number] if cuts.ids else str(number)
                    episode.id = id if is_alone else f"{buffer.id}/{id}"
            listing.episodes += episodes
    settle_cells(listing)
    _note_dreamer_order(listing)
    return listing


def _count_steps(buffer: Episode) -> int:
    """The number of actions.

    Without any, it is the rows of the longest array that has a role, or else of the longest of all. Where another
    array has one row fewer, the longest is a state.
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
    """Whole arrays. They are in one file, which is opened once."""
    arrays = {name: buffer.arrays[name] for name in names}
    if all(isinstance(array.where, InMemory) for array in arrays.values()):
        return {name: array.where.array for name, array in arrays.items()}
    columns: dict[str, NDArray[Any]] = {}
    for file, group in itertools.groupby(arrays, lambda name: arrays[name].where.file):
        with file.open() as handle:
            columns |= {name: arrays[name].read(handle) for name in group}
    return columns


def _check_usual_markers(marked: Sequence[_Marked], problems: list[Problem]) -> None:
    """Say what was cut without the user's word, and refuse a cut that may well be wrong."""
    cut = [own for own in marked if len(own.cuts.stops) > 1]
    if not cut:
        return
    markers = cut[0].markers
    only_at_the_end = [
        buffer.id
        for buffer, own, (stops, *_) in cut
        if not (own.ids or own.starts) and stops[0] > 1 and stops[0] + len(stops) - 1 == stops[-1]
    ]
    if len(only_at_the_end) > max(1, len(cut) / 2):
        raise DatasetError(
            f"In {some(only_at_the_end, 3)}, {' or '.join(markers.ends)} is set for the last few steps and for no "
            f"others. If each is one episode whose flag stays set, use {markers.call_with('sticky', True)}. "
            f"If those steps are episodes of their own, use ends={list(markers.ends)!r}."
        )
    lengths = np.concatenate([np.diff(own.cuts.stops, prepend=0) for own in cut])
    said = f"{count(int(lengths.sum()), 'row')} were cut into {len(lengths):,} episodes by it"
    if single := int((lengths == 1).sum()):
        said += f", {single:,} of them of one step. If a flag only stays set, pass sticky=True"
    problems.append(Problem(some(markers.names), said))


def _constants(marked: Sequence[_Marked]) -> set[str]:
    """The small arrays that have one shape in all buffers, and no row per step in at least half of them."""
    shapes, off_step = defaultdict(set), defaultdict(list)
    for buffer, _, cuts in marked:
        for name, array in buffer.arrays.items():
            shapes[name].add(array.shape)
            off_step[name].append(array.shape[0] - buffer.length not in (0, 1, len(cuts.stops)))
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


def _episodes(buffer: Episode, cuts: Cuts, constants: set[str], problems: list[Problem]) -> list[Episode]:
    rows, stops, total = buffer.length, cuts.stops, len(cuts.stops)
    per_episode = [
        name
        for name, array in buffer.arrays.items()
        if 1 < total == array.shape[0] != rows and array.form.channels <= MAX_CONSTANT_VALUES
    ]
    values = _taken_as_metadata(buffer, {*per_episode, *constants})
    said = "it has a row per episode, so each row is an episode's metadata"
    problems += [Problem(name, said) for name in per_episode if name in values]
    if total == 1 and cuts.order is None:
        return [dataclasses.replace(buffer, id=buffer.id or "0", metadata=buffer.metadata | values)]
    starts = np.append(0, stops[:-1])
    episodes = [
        Episode(
            buffer.id or "0",
            length,
            {},
            buffer.metadata
            | {name: own[number] if name in per_episode else own for name, own in values.items()},
        )
        for number, length in enumerate((stops - starts).tolist())
    ]
    for name, array in buffer.arrays.items():
        extra, bounds = array.shape[0] - rows, (starts, stops)
        if extra == total and cuts.order is None:  # Each episode has its final state.
            bounds = starts + np.arange(total), stops + np.arange(total) + 1
        elif extra == 1:
            problems.append(
                Problem(name, "its last row is left out, since the other episodes have no final state")
            )
        elif extra:
            problems.append(
                Problem(name, f"left out: it is {array.shape}, and the buffer has {count(rows, 'step')}")
            )
            continue
        if cuts.order is not None and not isinstance(array.where, Lost):
            array = Array.of(_read(buffer, [name])[name][cuts.order])
        for episode, part in zip(episodes, split_rows(array, *bounds), strict=True):
            episode.arrays[name] = part
    return episodes


def _taken_as_metadata(buffer: Episode, names: Container[str]) -> dict[str, Any]:
    """Remove these arrays from the buffer, and give their values. Texts that are not one a step go too."""
    taken = [
        name
        for name, array in buffer.arrays.items()
        if (name in names and array.dtype.kind in "biufUS")
        or (array.dtype.kind in "US" and (array.form.channels != 1 or array.shape[0] < buffer.length))
    ]
    values = {
        name: jsontext.plain(own, name, accepting="anything") for name, own in _read(buffer, taken).items()
    }
    buffer.arrays = {name: array for name, array in buffer.arrays.items() if name not in values}
    return values


def _note_dreamer_order(listing: Listing) -> None:
    """RLDS has the same flags, but its filler is the last action."""
    for episode in listing.episodes[:1]:
        if episode.arrays.keys() >= {"is_first", "is_terminal", "action"} and episode.length > 1:
            with left_out_if_damaged("action", []):  # Damage shows when it is read.
                actions = _read(episode, ["action"])["action"]
                if not actions[0].any() and actions[1].any() and actions[-1].any():
                    listing.problems.append(Problem("action", DREAMER_ORDER))
