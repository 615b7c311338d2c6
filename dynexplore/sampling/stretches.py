"""A stretch of a trajectory, taken as a trajectory of its own."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from dynexplore._base.jsontext import Json
from dynexplore.data.reader import Piece
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.formats.lerobot import language
from dynexplore.sampling.plan.flags import BREAKS, read_step_flags


class Stretch(NamedTuple):
    """Steps ``start:stop`` of the trajectory ``id``."""

    id: str
    start: int
    stop: int

    @property
    def length(self) -> int:
        return self.stop - self.start

    def piece(self, data: TrajectorySet, field: str) -> Piece:
        return Piece(int(data.rows[data.index(self.id)]), field, self.start, self.stop)


def stretches_of(
    data: TrajectorySet, fields: Sequence[str], breaks: Collection[str] = BREAKS
) -> list[Stretch]:
    """The runs of steps at which these fields are usable, just as samples find them."""
    runs = read_step_flags(data, breaks, fields=fields).runs()
    found = zip(runs.positions.tolist(), runs.first.tolist(), runs.last.tolist(), strict=True)
    return [Stretch(data.ids[position], first, last + 1) for position, first, last in found]


def metadata_within(data: TrajectorySet, stretch: Stretch, without: Collection[str] = ()) -> Json:
    """The trajectory's metadata and labels. Its ``spans`` and language are cut, and count from the stretch's start.

    The spans of tasks are left out, and of the texts named in ``without``, since a column holds those.
    """
    id, start, stop = stretch
    metadata, whole = data.metadata_of(id), data.spans(id)
    spans = [
        {"start": max(low, start) - start, "stop": min(high, stop) - start, "name": name, "value": value}
        for low, high, name, value in whole
        if low < stop and start < high and not (name in ("task", *without) and isinstance(value, str))
    ]
    if whole:
        metadata.pop("spans", None)
    return metadata | language.rows_within(metadata, start, stop) | ({"spans": spans} if spans else {})
