"""Which steps a shift leaves without a usable row."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore._base import arguments
from dynexplore.data.decisions.layers import undecided
from dynexplore.data.decisions.record import Decisions, Shift
from dynexplore.data.reader import Reader
from dynexplore.data.selection import Selection
from dynexplore.data.step_columns import find_gaps, read_flag
from dynexplore.errors import DatasetError


def with_shifts(reader: Reader, decisions: Decisions, steps: Mapping[str, Mapping[str, Any]]) -> Decisions:
    """The decisions, with ``steps`` as ``{id: {field: steps}}`` in place of those fields' shifts. 0 is none."""
    rows = [row for row, id in enumerate(reader.catalog.ids) if any(steps.get(id, {}).values())]
    stored = Selection(undecided(reader), rows, decisions=Decisions(dt=decisions.dt))
    stretches = dict(zip(stored.ids, _unbroken_stretches(stored), strict=True))
    shifts = dict(decisions.shifts)
    for id, fields in steps.items():
        checked = {
            name: arguments.integer(f"The shift of {name} in {id!r}", by) for name, by in fields.items()
        }
        shifts[id] = {name: shift for name, shift in shifts.get(id, {}).items() if name not in fields} | {
            name: Shift(by, len(stretches[id]), _unpaired(stretches[id], by))
            for name, by in checked.items()
            if by
        }
    return replace(decisions, shifts={id: own for id, own in shifts.items() if own})


def _unbroken_stretches(data: Selection) -> list[NDArray[np.int64]]:
    """For each trajectory's steps, the number of their stretch of unbroken time, or -1 where they are invalid."""
    is_break, is_valid = np.zeros(data.lengths.sum(), bool), np.ones(data.lengths.sum(), bool)
    with suppress(DatasetError):  # Whatever samples these flags reports their damage.
        if (valid := read_flag(data, "valid")) is not None:
            is_valid &= valid != 0
        if (continuity := read_flag(data, "continuity_id")) is not None:
            is_break[1:] |= continuity[1:] != continuity[:-1]
            is_valid &= continuity >= 0
        if len(data) and (gaps := find_gaps(data, data.dt)) is not None:
            is_break |= gaps[0]
    return np.split(np.where(is_valid, is_break.cumsum(), -1), np.cumsum(data.lengths))[:-1]


def _unpaired(stretches: NDArray[np.int64], by: int) -> tuple[tuple[int, int], ...]:
    rows = np.arange(len(stretches)) - by
    is_outside = (rows < 0) | (rows >= len(stretches))
    is_unpaired = is_outside | ((stretches.take(rows, mode="clip") != stretches) & (stretches >= 0))
    edges = np.flatnonzero(np.diff(is_unpaired, prepend=False, append=False)).tolist()
    return tuple(zip(edges[::2], edges[1::2], strict=True))
