"""What a replay buffer says of its rows in other ways than by the usual markers.

TD3's is the pattern: arrays of a fixed capacity beside ``size`` and ``ptr``, ``not_done`` in place of ``done``, and
nothing but ``next_state`` to show where an episode ran out of time.
"""

import numpy as np

from dynexplore._base.wording import count
from dynexplore.data.catalog import Problem
from dynexplore.data.meaning import (
    BUFFER_IS_FULL,
    BUFFER_POINTER,
    BUFFER_SIZE,
    MAX_CHANNELS,
    NOT_DONE,
    POINTERS_BESIDE_FULL,
    TERMINATED,
)
from dynexplore.data.slots import Indices
from dynexplore.errors import DatasetError
from dynexplore.formats.assembly import find_jumps, flat_rows, is_numeric, left_out_if_damaged, split_rows
from dynexplore.formats.listing import Array, Episode
from dynexplore.formats.memory.markers import place_of, roles_in


def drop_unused_rows(buffer: Episode, problems: list[Problem]) -> None:
    """Cut a buffer that is not full down to the rows that were written.

    Either name alone may mean something else, so it counts only if the other agrees or the rows after it are zeros.
    """
    pointer = _row_number(buffer, pointer_name := _pointer_name(buffer))
    if pointer_name == BUFFER_POINTER:
        size = _row_number(buffer, BUFFER_SIZE)
        name, used = (pointer_name, pointer) if size is None else (BUFFER_SIZE, size)
    else:
        size = buffer.length if buffer.metadata[BUFFER_IS_FULL] else pointer
        name, used = pointer_name, size
    if used is None or used == buffer.length:
        return
    if size != pointer and not _is_zero_from(buffer, used):
        if not pointer:
            return
        raise DatasetError(
            f"{place_of(buffer)}: {name} is {used:,}, but the {count(buffer.length - used, 'row')} from there on "
            f"are not all zeros, so they may or may not be steps. Set {BUFFER_SIZE} to {buffer.length:,} if the "
            f"buffer is full. If it is not, set both {BUFFER_SIZE} and {BUFFER_POINTER} to the rows in use."
        )
    for key, array in buffer.arrays.items():
        if (extra := array.shape[0] - buffer.length) in (0, 1):
            [buffer.arrays[key]] = split_rows(array, np.array([0]), np.array([used + extra]))
    problems.append(Problem(name, f"only {used:,} of {count(buffer.length, 'row')} are in use, and are kept"))
    buffer.length = used


def add_done(buffer: Episode, problems: list[Problem]) -> None:
    """Give a buffer that has only ``not_done`` the usual ``done``, which ends episodes and stops a bootstrap."""
    name = next((name for name in NOT_DONE if name in buffer.arrays), None)
    if name is None or not buffer.arrays.keys().isdisjoint(TERMINATED):
        return
    if is_numeric((array := buffer.arrays[name]).dtype):
        with array.where.file.open() as handle:
            buffer.arrays["done"] = Array.of(array.read(handle) == 0)
        problems.append(Problem(name, "the field done is added, which is set where this is 0"))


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
    """Whether the rows from ``first`` on are all zeros. A damaged array is passed over, and fails when it is read."""
    for name, array in buffer.arrays.items():
        if _is_signal(buffer, array):
            with left_out_if_damaged(name, []), array.where.file.open() as handle:
                blocks = array.form.blocks(buffer.length - first)
                if any(flat_rows(handle, array, first + low, first + high).any() for low, high in blocks):
                    return False
    return True
