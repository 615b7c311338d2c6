"""What a replay buffer says of its rows in other ways than by the usual markers.

TD3's is the pattern: arrays of a fixed capacity beside ``size`` and ``ptr``, ``not_done`` in place of ``done``, and
nothing but ``next_state`` to show where an episode ran out of time.
"""

import numpy as np

from dynexplore._base.wording import count
from dynexplore.data.catalog import MAX_READ_BYTES, Problem
from dynexplore.data.meaning import (
    BUFFER_IS_FULL,
    BUFFER_POINTER,
    BUFFER_SIZE,
    MAX_CHANNELS,
    OPPOSITES,
    POINTERS_BESIDE_FULL,
    TERMINATED,
)
from dynexplore.data.slots import Indices
from dynexplore.errors import DatasetError
from dynexplore.formats._shared.locations import chunking
from dynexplore.formats.assembly import find_jumps, flat_rows, is_numeric, left_out_if_damaged, split_rows
from dynexplore.formats.listing import Array, Episode
from dynexplore.formats.memory.markers import Markers, place_of, roles_in


def drop_unused_rows(buffer: Episode, markers: Markers, problems: list[Problem]) -> None:
    """Cut a buffer that is not full down to the rows that were written.

    A size or a pointer may mean something else, so it counts only if the two agree or the rows after it are zeros.
    """
    pointer = _row_number(buffer, pointer_name := _pointer_name(buffer))
    if pointer_name == BUFFER_POINTER:
        size = _row_number(buffer, BUFFER_SIZE)
    else:
        size = buffer.length if buffer.metadata[BUFFER_IS_FULL] else pointer
    counts = [(pointer_name, pointer), (BUFFER_SIZE, size)]
    fitting = [
        (name, rows)
        for name, rows in counts
        if rows is not None and rows < buffer.length and (size == pointer or _is_zero_from(buffer, rows))
    ]
    if not fitting:
        if pointer and pointer < buffer.length != size and not markers.are_named:
            raise DatasetError(
                f"{place_of(buffer)}: {pointer_name} is {pointer:,}, but the {count(buffer.length - pointer, 'row')} "
                f"from there on are not all zeros, so they may or may not be steps. Set {BUFFER_SIZE} to "
                f"{buffer.length:,} or name the markers with ends= if the buffer is full. If it is not, set both "
                f"{BUFFER_SIZE} and {BUFFER_POINTER} to the rows in use."
            )
        return
    name, used = fitting[0]
    for key, array in buffer.arrays.items():
        if (extra := array.shape[0] - buffer.length) in (0, 1):
            [buffer.arrays[key]] = split_rows(array, np.array([0]), np.array([used + extra]))
    problems.append(Problem(name, f"only {used:,} of {count(buffer.length, 'row')} are in use, and are kept"))
    buffer.length = used


def add_flags(buffer: Episode, problems: list[Problem]) -> None:
    """Give a buffer that has only flags like ``not_done`` the usual ones, which end episodes and stop a bootstrap."""
    if not buffer.arrays.keys().isdisjoint(TERMINATED):
        return
    for name, flag in OPPOSITES.items():
        if (array := buffer.arrays.get(name)) is not None and is_numeric(array.dtype):
            with array.where.file.open() as handle:
                buffer.arrays[flag] = Array.of(array.read(handle) == 0)
            problems.append(Problem(name, f"the field {flag} is added, which is set where this is 0"))


def stop_at_pointer(buffer: Episode, stops: Indices, problems: list[Problem]) -> Indices:
    """Add a stop where a full buffer has wrapped around, and its oldest row follows its newest."""
    if not (pointer := _row_number(buffer, name := _pointer_name(buffer))) or pointer in stops:
        return stops
    problems.append(Problem(name, "the buffer has wrapped around, so an episode also ends there"))
    return np.union1d(stops, [pointer])


def stop_at_jumps(buffer: Episode, stops: Indices, problems: list[Problem]) -> Indices:
    """Add a stop wherever the stored next state is not the state of the next row.

    If that is so in half of the rows or more, the two are not one quantity in order, and tell nothing.
    """
    for name, role in roles_in(buffer).items():
        if role != "state" or (following := buffer.arrays.get(f"next_{name}")) is None:
            continue
        states = buffer.arrays[name]
        if states.shape != following.shape or not all(_is_signal(buffer, a) for a in (states, following)):
            continue
        # Damage is passed over here, and shows when the array is read.
        with left_out_if_damaged(name, []), states.where.file.open() as handle:
            if chunking(states.where)[0] > 1:  # Each read of a compressed array would start at its first row.
                if states.shape[0] * states.form.row_bytes > MAX_READ_BYTES:
                    problems.append(
                        Problem(f"next_{name}", "it is too large to look for ends without a flag")
                    )
                    continue
                states, following = Array.of(states.read(handle)), Array.of(following.read(handle))
            jumps = find_jumps(handle, states, following)
            jumps[stops - 1] = False
            if 0 < np.count_nonzero(jumps) < (buffer.length - len(stops)) / 2:
                reason = f"an episode also ends, without a flag, wherever it is not the next row of {name}"
                problems.append(Problem(f"next_{name}", reason))
                return np.union1d(stops, np.flatnonzero(jumps) + 1)
    return stops


def _pointer_name(buffer: Episode) -> str:
    """``pos`` and ``idx`` can mean anything, so they count only beside the flag ``full``."""
    names = POINTERS_BESIDE_FULL if isinstance(buffer.metadata.get(BUFFER_IS_FULL), bool) else ()
    return next((name for name in names if name in buffer.metadata), BUFFER_POINTER)


def _row_number(buffer: Episode, name: str) -> int | None:
    number = buffer.metadata.get(name)
    return number if type(number) is int and 0 <= number <= buffer.length else None


def _is_signal(buffer: Episode, array: Array) -> bool:
    """Whether an array has a few numbers for each step, and so is cheap to read."""
    return array.shape[0] == buffer.length and is_numeric(array.dtype) and array.form.channels <= MAX_CHANNELS


def _is_zero_from(buffer: Episode, first: int) -> bool:
    """Whether row ``first`` and the last row are zeros in every array. A damaged one fails only when it is read."""
    are_zero = []
    for name, array in buffer.arrays.items():
        if array.shape[0] == buffer.length and is_numeric(array.dtype):
            with left_out_if_damaged(name, []), array.where.file.open() as handle:
                are_zero += [
                    not flat_rows(handle, array, row, row + 1).any() for row in (first, buffer.length - 1)
                ]
    return bool(are_zero) and all(are_zero)
