"""A stretch of a trajectory as it is written out, with its cameras at the size asked for."""

from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dynexplore.data.catalog import Field
from dynexplore.data.meaning import colour_axis
from dynexplore.data.parallel import map_pictures
from dynexplore.data.reader import Piece
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.sampling.fetch.resized_field import delivered_form, resize


class Stretch(NamedTuple):
    id: str
    start: int
    stop: int


@dataclass(frozen=True)
class Outgoing:
    data: TrajectorySet
    size: tuple[int, int] | None

    def is_resized(self, name: str) -> bool:
        return self.size is not None and self.data.fields[name].is_image

    def form(self, name: str) -> Field:
        return delivered_form(self.data.fields[name], self.size if self.is_resized(name) else None)

    def blocks(self, stretch: Stretch, name: str, extra_rows: int = 0) -> Iterator[NDArray[Any]]:
        trajectory, _, start, stop = self._piece(stretch, name)
        spans = self.data.fields[name].blocks(stop - start + extra_rows)
        blocks = self.data.read_pieces(
            [Piece(trajectory, name, start + low, start + high) for low, high in spans]
        )
        return map(partial(_finished, self.size if self.is_resized(name) else None, np.asarray), blocks)

    def pictures(
        self, stretches: Sequence[Stretch], name: str, finish: Callable[[NDArray[Any]], Any] = np.asarray
    ) -> Generator[Iterator[Any]]:
        """For each stretch, ``finish`` of each block of a camera, worked out ahead on every core."""
        return map_pictures(
            self.data.reader,
            [[self._piece(stretch, name)] for stretch in stretches],
            partial(_finished, self.size, finish),
            result_bytes=self.form(name).row_bytes,
            imports=["torch"] if self.size else [],
        )

    def _piece(self, stretch: Stretch, name: str) -> Piece:
        return Piece(int(self.data.rows[self.data.index(stretch.id)]), name, stretch.start, stretch.stop)


def _finished(
    size: tuple[int, int] | None, finish: Callable[[NDArray[Any]], Any], block: NDArray[Any]
) -> Any:
    return finish(resize(block, size, "stretch", colour_axis(block.shape[1:])) if size else block)
