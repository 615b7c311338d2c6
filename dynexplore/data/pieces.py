"""Whole trajectories, cut into reads of bounded size."""

from collections.abc import Iterator, Sequence

from dynexplore.data.catalog import Catalog, extra_rows
from dynexplore.data.reader import Piece

TRAJECTORIES_AT_ONCE = 256


def whole_pieces(
    catalog: Catalog, trajectories: Sequence[int], fields: Sequence[str]
) -> Iterator[list[Piece]]:
    """Every row of the fields, trajectory by trajectory. Each list is for one call of ``Reader.read``."""
    forms = [(name, extra_rows(name), catalog.fields[name].block_rows) for name in fields]
    for first in range(0, len(trajectories), TRAJECTORIES_AT_ONCE):
        some = trajectories[first : first + TRAJECTORIES_AT_ONCE]
        yield [
            Piece(trajectory, name, start, min(start + size, length + extra))
            for trajectory, length in zip(some, catalog.lengths.take(some).tolist(), strict=True)
            for name, extra, size in forms
            for start in range(0, length + extra, size)
        ]
