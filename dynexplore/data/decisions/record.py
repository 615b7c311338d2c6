"""What someone decided about a dataset's trajectories. Nothing here touches the data."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from dynexplore._base import arguments, jsontext
from dynexplore._base.jsontext import Json
from dynexplore._base.wording import count, some
from dynexplore.data.catalog import Problem, bare_name, step_seconds
from dynexplore.data.splits import SplitRule

Scores = Mapping[str, NDArray[np.float32]]  # By trajectory ID, a number or NaN for each of its steps.
Stretches = Iterable[tuple[int, int]]


class Cut(NamedTuple):
    """Steps ``start:stop`` are excluded."""

    start: int
    stop: int
    reason: str


class Span(NamedTuple):
    """Steps ``start:stop`` have this ``value`` of the label ``name``."""

    start: int
    stop: int
    name: str
    value: Any


class Shift(NamedTuple):
    """A field's rows move later by so many ``steps``, in a trajectory of this ``length``.

    Attributes:
        unpaired: The stretches whose row would be outside the trajectory, invalid, or across a break in time.
    """

    steps: int
    length: int
    unpaired: tuple[tuple[int, int], ...]


class Saved(NamedTuple):
    """What the file that a set was opened from knew, which a save carries on.

    Attributes:
        fields: Those that the checks cover.
        checks: By ID. They are not worked out again, so a save reads nothing that may have changed since.
        missing: The lines of the trajectories that the dataset does not have now. They may come back.
    """

    fields: Sequence[str]
    checks: Mapping[str, str]
    missing: Mapping[str, Json]


Stretch = TypeVar("Stretch", Cut, Span)


@dataclass(frozen=True)
class Decisions:
    """Mappings go by trajectory ID, unless they say otherwise.

    Attributes:
        dropped: Why a whole trajectory was excluded.
        chosen_cuts: The steps that someone excluded, in order and without overlap. ``cuts`` has all.
        spans: The labels of stretches, in order. Those of one name do not overlap.
        shifts: The shift of each field, by its full name.
        common_shifts: The steps, by field, of the shifts that were made for all, and so for later trajectories too.
        dropped_fields: Why a field was excluded, by its name.
        dt: The seconds per step, for a dataset that does not store them.
        split_rule: How ``resplit`` was last called, which gives further trajectories their splits.
        known_splits: The split that a trajectory was given, to which it returns if it was left out.
        new: The trajectories that were added to the dataset after a save, and that nobody has decided on.
        notes: What else opening a saved set has to report.
        scores: What ``with_scores`` attached, by its name.
    """

    dropped: Mapping[str, str] = field(default_factory=dict)
    chosen_cuts: Mapping[str, tuple[Cut, ...]] = field(default_factory=dict)
    labels: Mapping[str, Json] = field(default_factory=dict)
    spans: Mapping[str, tuple[Span, ...]] = field(default_factory=dict)
    shifts: Mapping[str, Mapping[str, Shift]] = field(default_factory=dict)
    common_shifts: Mapping[str, int] = field(default_factory=dict)
    dropped_fields: Mapping[str, str] = field(default_factory=dict)
    dt: float | None = None
    split_rule: SplitRule | None = None
    known_splits: Mapping[str, str] = field(default_factory=dict, repr=False, compare=False)
    new: tuple[str, ...] = ()
    notes: tuple[Problem, ...] = ()
    saved: Saved = field(default=Saved((), {}, {}), repr=False, compare=False)
    scores: Mapping[str, Scores] = field(default_factory=dict, repr=False, compare=False)

    @cached_property
    def cuts(self) -> Mapping[str, tuple[Cut, ...]]:
        """All excluded steps, in order and without overlap: the chosen ones, and those that a shift left unpaired."""
        more = {
            id: with_cuts(self.chosen_cuts.get(id, ()), cuts)
            for id in self.shifts
            if (cuts := self.unpaired(id))
        }
        return {**self.chosen_cuts, **more} if more else self.chosen_cuts

    def unpaired(self, id: str) -> list[Cut]:
        """The steps that a shift leaves without a usable row.

        They include those that would get the row of an excluded step, since that row may be what was wrong.
        """
        cuts = []
        for name, (by, length, unpaired) in self.shifts.get(id, {}).items():
            moved = [
                (max(cut.start + by, 0), min(cut.stop + by, length)) for cut in self.chosen_cuts.get(id, ())
            ]
            reason = f"{bare_name(name)} is shifted by {by}, and has no usable row here"
            if name not in self.dropped_fields:
                cuts += [Cut(start, stop, reason) for start, stop in (*unpaired, *moved) if start < stop]
        return cuts

    @property
    def problems(self) -> tuple[Problem, ...]:
        notes = self.notes
        if gone := [
            id
            for id, entry in self.saved.missing.items()
            if id not in self.dropped and "split" in entry and "excluded" not in entry
        ]:
            said = (
                f"the dataset has lost {count(len(gone), 'trajectory')} since they were saved: {some(gone)}. What "
                "was decided is kept, in case they come back. If they are gone for good, exclude them"
            )
            notes = (Problem("the decisions", said), *notes)
        if not self.new:
            return notes
        said = (
            f"the dataset has gained {count(len(self.new), 'trajectory')} since they were saved, which are left "
            f"out: {some(self.new)}. data.with_new() takes them in"
        )
        return (Problem("the decisions", said), *notes)

    @property
    def changes_content(self) -> bool:
        """Whether anything was decided other than which trajectories to keep."""
        return bool(
            self.cuts
            or self.shifts
            or self.labels
            or self.spans
            or self.dropped_fields
            or self.dt
            or self.scores
        )

    def excludes_field_of(self, problem: Problem) -> bool:
        """Whether the problem is about a field that was excluded."""
        return any(map(problem.concerns, self.dropped_fields))

    def shift_of(self, id: str, field: str) -> int:
        """By how many steps the field of this full name is shifted. With k, step t has the stored row t - k."""
        shift = self.shifts.get(id, {}).get(field)
        return shift.steps if shift else 0

    def kept(self, id: str, length: int) -> list[tuple[int, int]]:
        """The stretches ``start:stop`` that no cut takes."""
        return _between(self.cuts.get(id, ()), 0, length)

    def excluded_steps(self, id: str) -> int:
        """How many of a trajectory's steps are excluded."""
        return sum(cut.stop - cut.start for cut in self.cuts.get(id, ()))

    def excluding(
        self, ids: Collection[str], steps: Mapping[str, Stretches], fields: Collection[str], reason: str
    ) -> "Decisions":
        """These decisions, and the exclusion of whole trajectories, stretches of steps and fields.

        A score among the fields is forgotten, so that its name is free again.
        """
        if not isinstance(reason, str):
            raise TypeError(f"reason must be a text; got {reason!r}.")
        cuts = {
            id: with_cuts(self.chosen_cuts.get(id, ()), (Cut(*pair, reason) for pair in steps[id]))
            for id in steps
        }
        kept = {name: own for name, own in self.scores.items() if f"transitions/{name}" not in fields}
        fields = [name for name in fields if bare_name(name) not in self.scores]
        dropped = {**self.dropped, **{id: reason for id in ids if id not in self.dropped}}
        return replace(
            self,
            scores=self.scores if len(kept) == len(self.scores) else kept,
            dropped=dropped,
            new=tuple(id for id in self.new if id not in dropped),
            chosen_cuts=_updated(self.chosen_cuts, cuts),
            dropped_fields={**dict.fromkeys(fields, reason), **self.dropped_fields},
        )

    def including(
        self, ids: Collection[str], steps: Mapping[str, Stretches], fields: Collection[str]
    ) -> "Decisions":
        """The opposite of ``excluding``."""
        cuts = {id: self.chosen_cuts.get(id, ()) for id in steps}
        for id in steps:
            for start, stop in steps[id]:
                cuts[id] = tuple(_outside(cuts[id], start, stop))
        return replace(
            self,
            dropped={id: why for id, why in self.dropped.items() if id not in ids},
            new=tuple(id for id in self.new if id not in ids),
            chosen_cuts=_updated(self.chosen_cuts, cuts),
            dropped_fields={name: why for name, why in self.dropped_fields.items() if name not in fields},
        )

    def labelling(self, labels: Iterable[tuple[str, str, Any]]) -> "Decisions":
        """These decisions, and each ``(id, name, value)``. A gap in a table is no label."""
        import pandas as pd

        known = dict(self.labels)
        for id, name, value in labels:
            if value is None or not (pd.api.types.is_scalar(value) and pd.isna(value)):
                known[id] = known.get(id, {}) | jsontext.plain({name: value}, f"a label of {id!r}")
        return replace(self, labels=known)

    def labelling_steps(self, id: str, start: int, stop: int, labels: Json) -> "Decisions":
        spans = (checked_span(id, Span(start, stop, *label)) for label in labels.items())
        return replace(self, spans=_updated(self.spans, {id: with_spans(self.spans.get(id, ()), spans)}))

    def unlabelling(self, id: str, names: Collection[str]) -> "Decisions":
        """These decisions, less the trajectory's labels of these names. No name stands for all."""
        labels = self.labels.get(id, {})
        _check_labelled(f"trajectory {id!r}", names, labels, " To take back a span, pass its steps.")
        left = {name: value for name, value in labels.items() if names and name not in names}
        return replace(self, labels=_updated(self.labels, {id: left}))

    def unlabelling_steps(self, id: str, start: int, stop: int, names: Collection[str]) -> "Decisions":
        spans = self.spans.get(id, ())
        there = {span.name for span in spans if span.start < stop and start < span.stop}
        _check_labelled(f"trajectory {id!r}, in steps {start:,} to {stop:,},", names, there)
        left = _without_spans(spans, start, stop, names or there)
        return replace(self, spans=_updated(self.spans, {id: left}))


def with_cuts(cuts: tuple[Cut, ...], more: Iterable[Cut]) -> tuple[Cut, ...]:
    """A step that is excluded twice keeps its first reason."""
    for start, stop, reason in more:
        cuts = tuple(sorted([*cuts, *(Cut(*free, reason) for free in _between(cuts, start, stop))]))
    return cuts


def with_spans(spans: tuple[Span, ...], more: Iterable[Span]) -> tuple[Span, ...]:
    """A step that is labelled twice under one name keeps its last value."""
    for span in more:
        spans = (*_without_spans(spans, span.start, span.stop, [span.name]), span)
    return tuple(sorted(spans, key=lambda span: span[:3]))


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


def checked_span(id: str, span: Span) -> Span:
    if span.name == "task" and not isinstance(span.value, str):
        raise TypeError(f"trajectory {id!r}: the task of a span must be a text; got {span.value!r}.")
    return span._replace(value=jsontext.plain(span.value, f"the label {span.name} of {id!r}"))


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


def _check_labelled(place: str, names: Collection[str], labelled: Collection[str], hint: str = "") -> None:
    if unknown := [name for name in names if name not in labelled]:
        found = some(sorted(labelled)) if labelled else "none"
        raise KeyError(f"{place} was given no label {unknown[0]!r}; it was given {found}.{hint}")


def _updated(by_id: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """An ID that is left with nothing has no entry."""
    updated = {**by_id, **changes}
    for id, value in changes.items():
        if not value:
            del updated[id]
    return updated


def _without_spans(
    spans: tuple[Span, ...], start: int, stop: int, names: Collection[str]
) -> tuple[Span, ...]:
    others = [span for span in spans if span.name not in names]
    named = [span for span in spans if span.name in names]
    return tuple(sorted([*others, *_outside(named, start, stop)], key=lambda span: span[:3]))


def _outside(stretches: Iterable[Stretch], start: int, stop: int) -> list[Stretch]:
    """What is left of each before ``start`` and from ``stop`` on."""
    parts = (
        part
        for each in stretches
        for part in (each._replace(stop=min(each.stop, start)), each._replace(start=max(each.start, stop)))
    )
    return [part for part in parts if part.start < part.stop]


def _between(cuts: Iterable[Cut], start: int, stop: int) -> list[tuple[int, int]]:
    free = []
    for cut in cuts:
        free.append((start, min(stop, cut.start)))
        start = max(start, cut.stop)
    return [(low, high) for low, high in [*free, (start, stop)] if low < high]
