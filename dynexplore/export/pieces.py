"""A stretch of a trajectory as it is written out, with its cameras at the size asked for."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from numpy.typing import NDArray

from dynexplore.data.catalog import Field, is_camera
from dynexplore.data.reader import Piece
from dynexplore.data.trajectories import TrajectorySet


class Stretch(NamedTuple):
    id: str
    start: int
    stop: int


@dataclass(frozen=True)
class Outgoing:
    data: TrajectorySet
    size: tuple[int, int] | None

    def is_resized(self, name: str) -> bool:
        return self.size is not None and is_camera(name, self.data.fields[name])

    def form(self, name: str) -> Field:
        if not self.is_resized(name):
            return self.data.fields[name]
        # Not at the top, since it needs PyTorch and plain copying does not.
        from dynexplore.sampling.feeds import delivered_form

        return delivered_form(self.data.fields[name], self.size)

    def blocks(self, stretch: Stretch, name: str, extra_rows: int = 0) -> Iterator[NDArray[Any]]:
        trajectory, start = int(self.data.rows[self.data.index(stretch.id)]), stretch.start
        spans = self.data.fields[name].blocks(stretch.stop - start + extra_rows)
        for block in self.data.read_pieces(
            [Piece(trajectory, name, start + low, start + high) for low, high in spans]
        ):
            if self.size and self.is_resized(name):
                from dynexplore.sampling.feeds import resize

                block = resize(block, self.size)
            yield block
