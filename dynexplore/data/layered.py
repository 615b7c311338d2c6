"""Readers that lie on top of a format's reader, and change some of what it gives."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from numpy.typing import NDArray

from dynexplore.data.arrivals import Arrivals
from dynexplore.data.catalog import Problem
from dynexplore.data.reader import PAGE_STEPS, Picture, Piece, Reader, Request, take_by_reading
from dynexplore.data.slots import Indices


class LayeredReader(Reader):
    """``base`` with ``own_fields`` added, which lie in memory. A subclass says what they hold."""

    base: Reader
    own_fields: tuple[str, ...]

    def read_own(self, pieces: Sequence[Piece]) -> Iterator[NDArray[Any]]:
        raise NotImplementedError

    def own_identity(self, field: str) -> str:
        raise NotImplementedError

    def read(self, pieces: Sequence[Piece]) -> Iterator[NDArray[Any]]:
        for is_own, group in itertools.groupby(pieces, lambda piece: piece.field in self.own_fields):
            yield from (self.read_own if is_own else self.base.read)(list(group))

    def take(self, requests: Sequence[Request], page_steps: int = PAGE_STEPS) -> None:
        take_by_reading(
            self, [request for request in requests if request.field in self.own_fields], page_steps
        )
        self.base.take([request for request in requests if request.field not in self.own_fields], page_steps)

    def pictures(
        self, trajectory: int, field: str, steps: Indices, will_go_on: bool = False
    ) -> Iterator[Picture]:
        if field in self.own_fields:
            return super().pictures(trajectory, field, steps)
        return self.base.pictures(trajectory, field, steps, will_go_on)

    def groups(self, trajectory: int, field: str, steps: Indices) -> list[range]:
        if field in self.own_fields:
            return super().groups(trajectory, field, steps)
        return self.base.groups(trajectory, field, steps)

    def for_processes(self, field: str) -> Reader | None:
        return None if field in self.own_fields else self.base.for_processes(field)

    def read_together(self, field: str) -> Indices:
        return super().read_together(field) if field in self.own_fields else self.base.read_together(field)

    def identity(self, field: str) -> str:
        return self.own_identity(field) if field in self.own_fields else self.base.identity(field)

    def find_losses(self, trajectories: Sequence[int]) -> Iterator[Problem]:
        return self.base.find_losses(trajectories)

    def arrivals(self, trajectory: int) -> Sequence[Arrivals]:
        return self.base.arrivals(trajectory)

    def is_mapped(self, trajectory: int, field: str) -> bool:
        return field not in self.own_fields and self.base.is_mapped(trajectory, field)

    def is_known_finite(self, trajectories: Indices, field: str) -> bool:
        return field not in self.own_fields and self.base.is_known_finite(trajectories, field)

    def release(self) -> None:
        self.base.release()


def stored_reader(reader: Reader) -> Reader:
    """The format's own reader, under all layers."""
    return stored_reader(reader.base) if isinstance(reader, LayeredReader) else reader
