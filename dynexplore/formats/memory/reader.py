"""A dataset whose arrays are in memory, or mapped."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from dynexplore._base.arrays import as_array
from dynexplore.data.catalog import Catalog
from dynexplore.data.reader import Piece, Reader


@dataclass(eq=False)
class MemoryReader(Reader):
    """``arrays[field]`` has an array or a tensor for each trajectory."""

    catalog: Catalog
    arrays: Mapping[str, Any]

    def read(self, pieces: Sequence[Piece]) -> Iterator[NDArray[Any]]:
        return (
            as_array(self.arrays[field][trajectory][start:stop]).copy()
            for trajectory, field, start, stop in pieces
        )
