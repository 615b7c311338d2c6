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
    """``arrays[field][row]`` is one trajectory's array or tensor."""

    catalog: Catalog
    arrays: Mapping[str, Any]

    def read(self, pieces: Sequence[Piece]) -> Iterator[NDArray[Any]]:
        return (as_array(self.arrays[field][row][start:stop]).copy() for row, field, start, stop in pieces)
