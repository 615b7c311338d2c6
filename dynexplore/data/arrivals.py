"""When a dataset's values arrived, for formats whose fields each have a clock of their own."""

import dataclasses
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dynexplore.data.slots import Indices


@dataclass(frozen=True, eq=False)
class Arrivals:
    """The messages of one topic in one trajectory. Each step holds the latest at or before its own time.

    Times are in seconds from the first step.

    Attributes:
        type: That of its messages, such as ``sensor_msgs/JointState``.
        fields: The full names of the fields that hold its values. A topic that was not chosen has none.
        times: ``[M]``, rising: the time of each message.
        step_times: ``[T]``, the time of each step.
        period: The usual time between its messages, or None where there are too few to tell.
        max_age: A step whose message is older than this is stale.
        delays: ``[M]``, how long after its own time each message was logged. None if its time is the log's.
    """

    topic: str
    type: str
    fields: tuple[str, ...]
    times: NDArray[np.float64]
    step_times: NDArray[np.float64]
    period: float | None
    max_age: float = math.inf
    delays: NDArray[np.float32] | None = None

    @property
    def taken(self) -> Indices:
        """``[T]``: the number of each step's message, or -1 before the first."""
        return self.times.searchsorted(self.step_times, side="right") - 1

    @property
    def ages(self) -> NDArray[np.float64]:
        """``[T]``: how old each step's message is. Before the first, that is infinite."""
        return np.asarray(self.step_times - np.append(self.times, -math.inf)[self.taken])

    @property
    def is_stale(self) -> NDArray[np.bool_]:
        """``[T]``: whether each step's message is too old, or none has come yet."""
        ages = self.ages
        return (ages > self.max_age) | np.isinf(ages)


def shifted(arrivals: Iterable[Arrivals], rows: Mapping[str, int]) -> list[Arrivals]:
    """The arrivals once step t of each of these fields holds the stored row ``t + rows[field]``."""
    result = []
    for own in arrivals:
        for distance in dict.fromkeys(rows.get(name, 0) for name in own.fields) or [0]:
            fields = tuple(name for name in own.fields if rows.get(name, 0) == distance)
            step_times = own.step_times.take(np.arange(len(own.step_times)) + distance, mode="clip")
            result.append(dataclasses.replace(own, fields=fields, step_times=step_times))
    return result
