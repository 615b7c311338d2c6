"""Which interval each of many numbers lies in. A binary search would take a third of a small batch's time."""

from functools import cached_property

import numpy as np

from dynexplore.data.slots import Indices

FEW = 128  # So few numbers are found sooner by a binary search.


class Intervals:
    """Interval k runs from ``edges[k]`` to before ``edges[k + 1]``. The edges rise from 0, and may repeat."""

    def __init__(self, edges: Indices) -> None:
        self._edges, self._ends = edges, edges[1:]
        # The numbers are cut into cells of 2**shift, two to four for each interval. A table then gives the first
        # interval of a number's cell, which is nearly always the right one or the one before it.
        self._shift = max(0, (int(edges[-1]) // len(edges)).bit_length() - 2)

    def find(self, numbers: Indices) -> Indices:
        """The interval of each number, which must lie in one."""
        if len(numbers) < FEW:
            return self._search(numbers)
        found = self._first_in_cell.take(numbers >> self._shift)
        found += self._ends.take(found) <= numbers
        if (is_further := self._ends.take(found) <= numbers).any():
            found[is_further] = self._search(numbers[is_further])
        return found

    @cached_property
    def _first_in_cell(self) -> Indices:
        return self._search(np.arange(0, self._edges[-1], 1 << self._shift))

    def _search(self, numbers: Indices) -> Indices:
        return self._ends.searchsorted(numbers, side="right")
