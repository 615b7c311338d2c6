"""What someone decided about a dataset's trajectories. Nothing here touches the data."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dynexplore._base import arguments, jsontext
from dynexplore._base.jsontext import Json
from dynexplore.data.catalog import Problem, bare_name, step_seconds
from dynexplore.data.metadata_table import is_missing

Scores = Mapping[str, NDArray[np.float32]]  # By trajectory ID, a number or NaN for each of its steps.


class Cut(NamedTuple):
    """Steps ``start:stop`` are excluded."""

    start: int
    stop: int
    reason: str


@dataclass(frozen=True)
class Decisions:
    """The first three go by trajectory ID.

    Attributes:
        dropped: Why a whole trajectory was excluded.
        cuts: Its excluded steps, in order and without overlap.
        dropped_fields: Why a field was excluded, by its name.
        dt: The seconds per step, for a dataset that does not store them.
        problems: What opening a saved set has to report.
        scores: What ``with_scores`` attached, by its name.
    """

    dropped: Mapping[str, str] = field(default_factory=dict)
    cuts: Mapping[str, tuple[Cut, ...]] = field(default_factory=dict)
    labels: Mapping[str, Json] = field(default_factory=dict)
    dropped_fields: Mapping[str, str] = field(default_factory=dict)
    dt: float | None = None
    problems: tuple[Problem, ...] = ()
    scores: Mapping[str, Scores] = field(default_factory=dict, repr=False, compare=False)

    @property
    def changes_content(self) -> bool:
        """Whether anything was decided other than which trajectories to keep."""
        return bool(self.cuts or self.labels or self.dropped_fields or self.dt or self.scores)

    def excludes_field_of(self, problem: Problem) -> bool:
        """Whether the problem is about a field that was excluded."""
        return any(map(problem.concerns, self.dropped_fields))

    def kept(self, id: str, length: int) -> list[tuple[int, int]]:
        """The stretches ``start:stop`` that no cut takes."""
        return self.kept_of(id, 0, length)

    def kept_of(self, id: str, start: int, stop: int) -> list[tuple[int, int]]:
        """The same, within some steps."""
        return _between(self.cuts.get(id, ()), start, stop)

    def cuts_with(self, id: str, stretches: Iterable[tuple[int, int]], reason: str) -> tuple[Cut, ...]:
        """A step that is excluded twice keeps its first reason."""
        cuts = self.cuts.get(id, ())
        for stretch in stretches:
            cuts = tuple(sorted([*cuts, *(Cut(*free, reason) for free in _between(cuts, *stretch))]))
        return cuts

    def excluding(
        self,
        ids: Iterable[str],
        steps: Mapping[str, Iterable[tuple[int, int]]],
        fields: Iterable[str],
        reason: str,
    ) -> "Decisions":
        """These decisions, and the exclusion of whole trajectories, stretches of steps and fields.

        A score among the fields is forgotten, so that its name is free again.
        """
        if not isinstance(reason, str):
            raise TypeError(f"reason must be a text; got {reason!r}.")
        cuts = {id: found for id in steps if (found := self.cuts_with(id, steps[id], reason))}
        fields = list(fields)
        kept = {name: own for name, own in self.scores.items() if f"transitions/{name}" not in fields}
        fields = [name for name in fields if bare_name(name) not in self.scores]
        return replace(
            self,
            scores=self.scores if len(kept) == len(self.scores) else kept,
            dropped={**self.dropped, **dict.fromkeys(ids, reason)},
            cuts={**self.cuts, **cuts},
            dropped_fields={**dict.fromkeys(fields, reason), **self.dropped_fields},
        )

    def labelling(self, labels: Iterable[tuple[str, str, Any]]) -> "Decisions":
        """These decisions, and each ``(id, name, value)``. A gap in a table is no label."""
        known = dict(self.labels)
        for id, name, value in labels:
            if not is_missing(value):
                known[id] = known.get(id, {}) | jsontext.plain({name: value}, f"a label of {id!r}")
        return replace(self, labels=known)


def checked_stretch(id: str, length: int, given: Any) -> tuple[int, int]:
    """A pair ``(start, stop)`` within a trajectory. A stop of None is its end."""
    try:
        start, stop = given
    except (TypeError, ValueError):
        raise ValueError(f"trajectory {id!r}: steps come as pairs (start, stop); got {given!r}.") from None
    start, stop = (
        arguments.integer(f"A step of {id!r}", step) for step in (start, length if stop is None else stop)
    )
    if not 0 <= start < stop <= length:
        raise ValueError(
            f"trajectory {id!r} has {length:,} steps, so {start:,} to {stop:,} is no stretch of it."
        )
    return start, stop


def checked_dt(dt: float | None) -> float | None:
    if dt is not None and not 0 < float(dt) < math.inf:
        raise ValueError(f"dt is the seconds per step, and must be above 0; got {dt!r}.")
    return None if dt is None else float(dt)


def rate_to_add(metadata: Json, dt: float | None) -> float | None:
    """``dt``, unless the dataset with this metadata stores it already. It may not contradict what is stored."""
    dt, stored = checked_dt(dt), step_seconds(metadata)
    if dt and stored and not math.isclose(dt, stored):
        raise ValueError(f"dt is {dt:g}, but the dataset has a step every {stored:g} s. Leave it out.")
    return None if stored else dt


def _between(cuts: Iterable[Cut], start: int, stop: int) -> list[tuple[int, int]]:
    free = []
    for cut in cuts:
        free.append((start, min(stop, cut.start)))
        start = max(start, cut.stop)
    return [(low, high) for low, high in [*free, (start, stop)] if low < high]
