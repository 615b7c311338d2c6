"""The fields that ``with_fields`` attaches in memory, such as a model's outputs."""

import dataclasses
import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore._base.arrays import as_array
from dynexplore._base.wording import some
from dynexplore.data.catalog import Field, bare_name
from dynexplore.data.layered import LayeredReader
from dynexplore.data.reader import Piece, Reader
from dynexplore.data.selection import Selection
from dynexplore.errors import DatasetError


class AttachedReader(LayeredReader):
    """``base`` with one more field, which has an array for some of its trajectories."""

    def __init__(self, base: Reader, name: str, arrays: Mapping[int, NDArray[Any]]) -> None:
        catalog = base.catalog
        if not isinstance(name, str) or not name or "/" in name or name in map(bare_name, catalog.fields):
            raise ValueError(f"A new field needs a name of its own, without '/'; got {name!r}.")
        if not arrays:
            raise ValueError(f"There is no trajectory to attach {name} to.")
        forms = set()
        for trajectory, array in arrays.items():
            extra_rows = len(array) - int(catalog.lengths[trajectory]) if array.ndim else -1
            forms.add((extra_rows, array.shape[1:]))
            if array.dtype.kind not in "biuf" or extra_rows not in (0, 1) or len(forms) > 1:
                raise ValueError(
                    f"trajectory {catalog.ids[trajectory]!r} has {catalog.lengths[trajectory]:,} steps, and "
                    f"its {name} is {array.dtype} {array.shape}. Each needs numbers of one shape, in a row per "
                    "step or per state. If its first row is that of step 1, as with next states, pass start=1."
                )
        [(extra_rows, shape)] = forms
        self.base, self._arrays = base, arrays
        self._name = f"{'states' if extra_rows else 'transitions'}/{name}"
        self.own_fields = (self._name,)
        self._field = Field(shape, np.result_type(*{array.dtype for array in arrays.values()}))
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


def attach(
    reader: Reader,
    data: Selection,
    fields: Mapping[str, Mapping[str, Any] | Callable[[str], Any]],
    start: int,
) -> Reader:
    """``reader`` with these fields, which are given for the trajectories of ``data``."""
    for name, given in fields.items():
        if name in data.decisions.scores:
            raise ValueError(f"A new field needs a name of its own, and {name!r} is that of a score.")
        if given is None:
            raise TypeError(f"{name} needs arrays. To leave a field out, use exclude(fields=[{name!r}]).")
        if not callable(given) and (absent := [id for id in data.ids if id not in given]):
            raise KeyError(f"{name} has no array for {some(absent)}. Select the others first.")
        arrays = [as_array(given(id) if callable(given) else given[id]) for id in data.ids]
        if start:
            arrays = [_after_nans(array, min(start, int(data.lengths.max()) + 2)) for array in arrays]
        reader = AttachedReader(reader, name, dict(zip(data.rows.tolist(), arrays, strict=True)))
    return reader


def _after_nans(array: NDArray[Any], rows: int) -> NDArray[Any]:
    nans = np.full((rows, *array.shape[1:]), np.nan, np.float32)
    return np.concatenate([nans, np.atleast_1d(array)])
