"""From what ``with_fields`` is given to a reader that has those fields."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore._base.arrays import as_array
from dynexplore._base.wording import some
from dynexplore.data.attached import AttachedReader
from dynexplore.data.reader import Reader
from dynexplore.data.selection import Selection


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
