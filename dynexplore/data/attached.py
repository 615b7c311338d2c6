"""A dataset with further fields in memory, such as a model's outputs."""

import dataclasses
import hashlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore.data.arrivals import Arrivals
from dynexplore.data.catalog import Field, Problem, bare_name
from dynexplore.data.reader import PAGE_STEPS, Picture, Piece, Reader, Request, take_by_reading
from dynexplore.data.slots import Indices
from dynexplore.errors import DatasetError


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


class AttachedReader(LayeredReader):
    """``base`` with one more field, which has an array for some of its trajectories."""

    def __init__(self, base: Reader, name: str, arrays: Mapping[int, NDArray[Any]]) -> None:
        catalog = base.catalog
        if not isinstance(name, str) or not name or "/" in name or name in map(bare_name, catalog.fields):
            raise ValueError(f"A new field needs a name of its own, without '/'; got {name!r}.")
        rule = None
        for trajectory, array in arrays.items():
            found = len(array) - int(catalog.lengths[trajectory]) if array.ndim else -1, array.shape[1:]
            if array.dtype.kind not in "biuf" or found[0] not in (0, 1) or found != (rule := rule or found):
                raise ValueError(
                    f"trajectory {catalog.ids[trajectory]!r} has {catalog.lengths[trajectory]:,} steps, and "
                    f"its {name} is {array.dtype} {array.shape}. Each needs numbers of one shape, in a row per "
                    "step or per state. If its first row is that of step 1, as with next states, pass start=1."
                )
        if rule is None:
            raise ValueError(f"There is no trajectory to attach {name} to.")
        self.base, self._arrays = base, arrays
        self._name = f"{'states' if rule[0] else 'transitions'}/{name}"
        self.own_fields = (self._name,)
        self._field = Field(rule[1], np.result_type(*{array.dtype for array in arrays.values()}))
        # Saved states hold this digest, so its spelling is fixed.
        form = f"Field(shape={self._field.shape}, dtype={self._field.dtype!r}, names=None, unit=None)"
        hasher = hashlib.sha256(f"{catalog.checksum} {self._name} {form} {list(arrays)}".encode())
        for array in arrays.values():
            hasher.update(array.tobytes())
        self._digest, fields = hasher.hexdigest(), {**catalog.fields, self._name: self._field}
        self.catalog = dataclasses.replace(catalog, fields=fields, checksum=catalog.checksum and self._digest)

    def own_identity(self, field: str) -> str:
        return self._digest

    def read_own(self, pieces: Sequence[Piece]) -> Iterator[NDArray[Any]]:
        for trajectory, _, start, stop in pieces:
            if trajectory not in self._arrays:
                raise DatasetError(f"trajectory {self.catalog.ids[trajectory]!r} was given no {self._name}.")
            yield self._arrays[trajectory][start:stop].astype(self._field.dtype)


def stored_reader(reader: Reader) -> Reader:
    """The format's own reader, under whatever was attached."""
    return stored_reader(reader.base) if isinstance(reader, LayeredReader) else reader
