"""Shifts: a field's rows read some steps earlier or later than they are stored, which mends a delay."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore._base import jsontext
from dynexplore.data.arrivals import Arrivals, shifted
from dynexplore.data.catalog import extra_rows
from dynexplore.data.decisions.record import Shift
from dynexplore.data.layered import LayeredReader
from dynexplore.data.reader import PAGE_STEPS, Picture, Piece, Reader, Request
from dynexplore.data.slots import Indices, Slots

Shifts = Mapping[str, Mapping[str, Shift]]


class ShiftedReader(LayeredReader):
    """``base`` with shifted fields. A step that has no stored row, and is excluded, repeats the nearest one."""

    own_fields = ()

    def __init__(self, base: Reader, shifts: Shifts) -> None:
        self.base, self.shifts, self.catalog = base, shifts, base.catalog
        self._steps: dict[str, Indices] = {}  # By field, the shift of each trajectory.
        for trajectory, id in enumerate(self.catalog.ids):
            for field, shift in shifts.get(id, {}).items():
                if field not in self._steps:
                    self._steps[field] = np.zeros(len(self.catalog.ids), np.int64)
                self._steps[field][trajectory] = shift.steps

    def stored_rows(self, trajectories: int | Indices, field: str, steps: Indices) -> Indices:
        """The row of ``base`` that each step reads."""
        if field not in self._steps:
            return steps
        last = self.catalog.lengths[trajectories] + extra_rows(field) - 1
        return np.clip(steps - self._steps[field][trajectories], 0, last)

    def read(self, pieces: Sequence[Piece]) -> Iterator[NDArray[Any]]:
        stored = [self._stored_piece(piece) for piece in pieces]
        for (trajectory, field, start, stop), own, block in zip(
            pieces, stored, self.base.read(stored), strict=True
        ):
            if len(block) < stop - start:
                block = block[self.stored_rows(trajectory, field, np.arange(start, stop)) - own.start]
            yield block

    def take(self, requests: Sequence[Request], page_steps: int = PAGE_STEPS) -> None:
        self.base.take([self._stored_request(request) for request in requests], page_steps)

    def pictures(
        self, trajectory: int, field: str, steps: Indices, will_go_on: bool = False
    ) -> Iterator[Picture]:
        rows = self.stored_rows(trajectory, field, steps)
        passed = 0
        for row, pixels, decoded in self.base.pictures(trajectory, field, np.unique(rows), will_go_on):
            passed += decoded
            for step in steps[rows.searchsorted(row) : rows.searchsorted(row, "right")].tolist():
                yield Picture(step, pixels, passed)
                passed = 0

    def groups(self, trajectory: int, field: str, steps: Indices) -> list[range]:
        rows = self.stored_rows(
            trajectory, field, np.arange(self.catalog.lengths[trajectory] + extra_rows(field))
        )
        stored = self.base.groups(trajectory, field, np.unique(rows[steps]))
        return [range(*rows.searchsorted([group.start, group.stop]).tolist()) for group in stored]

    def for_processes(self, field: str) -> Reader | None:
        base = self.base.for_processes(field)
        return ShiftedReader(base, self.shifts) if base and field in self._steps else base

    def identity(self, field: str) -> str:
        stored = self.base.identity(field)
        return jsontext.digest([stored, self._steps[field].tolist()]) if field in self._steps else stored

    def arrivals(self, trajectory: int) -> Sequence[Arrivals]:
        later = {field: -int(steps[trajectory]) for field, steps in self._steps.items()}
        return shifted(self.base.arrivals(trajectory), later)

    def _stored_piece(self, piece: Piece) -> Piece:
        trajectory, field, start, stop = piece
        if field not in self._steps or start == stop:
            return piece
        first, last = self.stored_rows(trajectory, field, np.array([start, stop - 1])).tolist()
        return Piece(trajectory, field, first, last + 1)

    def _stored_request(self, request: Request) -> Request:
        field, trajectories, slots, _ = request
        if field not in self._steps:
            return request
        first, last = (self.stored_rows(trajectories, field, bound) for bound in (slots.first, slots.last))
        anchors = slots.anchors - self._steps[field][trajectories]
        return request._replace(slots=Slots(anchors, first, last, slots.offsets))
