"""Which steps hold a message that is too old. That depends on the fields that are used."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dynexplore._base.wording import rounded
from dynexplore.data.arrivals import Arrivals
from dynexplore.data.selection import Selection


class Staleness(NamedTuple):
    """Why a step is stale: the ``age`` of its message of ``topic`` in seconds, infinite before the first."""

    topic: str
    age: float

    def __str__(self) -> str:
        if np.isinf(self.age):
            return f"{self.topic} has sent nothing yet"
        return f"the latest message of {self.topic} is {rounded(self.age)} s old"


def has_arrivals(data: Selection) -> bool:
    """Whether the dataset tells when its values arrived. A format does so for all trajectories or for none."""
    return len(data) > 0 and bool(data.reader.arrivals(int(data.rows[0])))


def arrivals_of(data: Selection, id: str, fields: Collection[str] | None = None) -> list[Arrivals]:
    """Those of one trajectory that feed any of ``fields``, given by full name. None stands for all of the set's."""
    names = set(data.fields if fields is None else fields)
    return [own for own in data.reader.arrivals(int(data.rows[data.index(id)])) if names & set(own.fields)]


def read_stale(data: Selection, fields: Collection[str] | None = None) -> NDArray[np.bool_] | None:
    """Which steps are stale in any of ``fields``, back to back, or None if none is."""
    if not has_arrivals(data):
        return None
    stale = np.zeros(data.lengths.sum(), bool)
    for id, of_trajectory in zip(data.ids, np.split(stale, np.cumsum(data.lengths)[:-1]), strict=True):
        for own in arrivals_of(data, id, fields):
            of_trajectory |= own.is_stale
    return stale if stale.any() else None


def staleness_at(data: Selection, id: str, step: int, fields: Collection[str] | None = None) -> Staleness:
    """The oldest of the messages that make this step stale."""
    causes = [
        Staleness(own.topic, float(own.ages[step]))
        for own in arrivals_of(data, id, fields)
        if own.is_stale[step]
    ]
    return max(causes, key=lambda cause: cause.age)
