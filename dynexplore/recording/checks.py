"""Checks that decide whether a finished episode is kept.

A check is a function of an episode, which maps field names to arrays. It returns True or None to accept;
and to reject, False, a reason, or a ``Rejection``. Its name in the ledger is the function's.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore._base import arguments
from dynexplore._base.arrays import first_nonfinite
from dynexplore.data.catalog import bare_name

__all__ = ["Episode", "Rejection", "bounded", "finite", "min_length"]


class Episode(dict[str, NDArray[Any]]):
    """Read-only arrays by full name and, where that is unambiguous, by bare name. It has ``length`` steps."""

    def __init__(self, arrays: Mapping[str, NDArray[Any]], length: int) -> None:
        super().__init__(arrays)
        self.length = length

    def __missing__(self, name: str) -> NDArray[Any]:
        matches = [full for full in self if bare_name(full) == name]
        if len(matches) != 1:
            raise KeyError(f"{name!r} names {len(matches)} of the episode's fields: {', '.join(self)}.")
        return self[matches[0]]


@dataclass(frozen=True)
class Rejection:
    """A reason, with where to look. Keep numbers out of the reason, so that like cases count together."""

    reason: str
    _: KW_ONLY
    step: int | None = None
    field: str | None = None
    channel: int | None = None
    metadata: Mapping[str, Any] | None = None

    def evidence(self) -> dict[str, Any]:
        place = {"step": self.step, "field": self.field, "channel": self.channel}
        return {**(self.metadata or {}), **{key: value for key, value in place.items() if value is not None}}


Check = Callable[[Episode], "Rejection | str | bool | None"]


def finite() -> Check:
    """Rejects an episode at its first NaN or infinity. A recorder always runs this one."""

    def finite(episode: Episode) -> Rejection | None:
        found = [(*first, name) for name, array in episode.items() if (first := first_nonfinite(array))]
        if not found:
            return None
        step, channel, value, name = min(found, key=lambda place: place[0])
        return Rejection("nonfinite", step=step, field=name, channel=channel, metadata={"value": str(value)})

    return finite


def bounded(field: str, limit: float | None = None, *, low: Any = -math.inf, high: Any = math.inf) -> Check:
    """Rejects an episode where ``field`` first leaves ``-limit`` to ``limit``, or ``low`` to ``high``.

    ``low`` and ``high`` may give a bound per channel. If ``limit`` is given too, all of them hold.
    """
    low, high = np.asarray(low, float), np.asarray(high, float)
    if limit is not None:
        low, high = np.maximum(low, -limit), np.minimum(high, limit)
    if not (low <= high).all() or not (np.isfinite(low) | np.isfinite(high)).any():
        raise ValueError(f"bounded({field!r}) needs a limit, or low <= high; got {low} and {high}.")

    def check(episode: Episode) -> Rejection | None:
        values = episode[field]
        outside = (values < low) | (values > high)
        if not outside.any():
            return None
        first = int(outside.argmax())
        step, channel = divmod(first, values[0].size)
        bound = np.broadcast_to(np.where(values[step] < low, low, high), values[step].shape).flat[channel]
        evidence = {"value": float(values.flat[first]), "bound": float(bound)}
        return Rejection(f"{field} out of bounds", step=step, field=field, channel=channel, metadata=evidence)

    check.__name__ = f"bounded({field})"
    return check


def min_length(steps: int) -> Check:
    """Rejects an episode of fewer than ``steps`` steps."""
    steps = arguments.integer("steps", steps, 1)

    def min_length(episode: Episode) -> Rejection | None:
        if episode.length >= steps:
            return None
        return Rejection(
            f"shorter than {steps} steps", step=episode.length, metadata={"length": episode.length}
        )

    return min_length
