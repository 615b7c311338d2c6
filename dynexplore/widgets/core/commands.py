"""Decisions as commands: plain JSON that names its own trajectory, steps and text.

So a command means the same whenever it is carried out: at once, after a long cell, or from a draft in another kernel.
"""

import dataclasses
import json
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from dynexplore._base.jsontext import Json
from dynexplore._base.wording import count, shorten, some
from dynexplore.data.catalog import bare_name
from dynexplore.data.splits import SplitRule
from dynexplore.data.trajectories import TrajectorySet


@dataclass(frozen=True, eq=False)
class DecidedSet:
    """A dataset in which the excluded and the new trajectories can still be looked at.

    Attributes:
        data: All trajectories, with the decisions about their steps, labels and shifts.
        dropped: The reason for each excluded trajectory, by ID.
        new: The trajectories that were collected after a save, and are left out until someone decides on them.
        refusal: The error that kept some excluded or new trajectories out of ``data``, or else empty.
    """

    data: TrajectorySet
    dropped: Mapping[str, str] = field(default_factory=dict)
    new: tuple[str, ...] = ()
    refusal: str = ""

    @classmethod
    def of(cls, cleaned: TrajectorySet) -> "DecidedSet":
        decisions = cleaned.decisions
        if not decisions.dropped and not decisions.new:
            return cls(cleaned)
        exist = set(cleaned.reader.catalog.ids)
        data, refusal = cleaned, ""
        for ids in ([id for id in decisions.dropped if id in exist], decisions.new):
            try:
                data = data.include(ids)
            except (KeyError, ValueError) as error:  # They have no split to return to, and stay as they are.
                refusal = error.args[0]
        dropped = {id: reason for id, reason in decisions.dropped.items() if id in data}
        return cls(data, dropped, tuple(id for id in decisions.new if id in data), refusal)

    def cleaned(self) -> TrajectorySet:
        """The set that the same calls in Python would give."""
        data = self.data
        for reason in dict.fromkeys(self.dropped.values()):
            data = data.exclude([id for id, own in self.dropped.items() if own == reason], reason=reason)
        if new := set(self.new):
            data = data.select(id for id in data.ids if id not in new)
            data = data.with_decisions(dataclasses.replace(data.decisions, new=self.new))
        return data

    def ids(self) -> set[str]:
        """The trajectories about which something is decided."""
        own = self.data.decisions
        return {*self.dropped, *own.chosen_cuts, *own.labels, *own.spans, *own.shifts}

    def record(self, id: str) -> Json:
        """All that is decided about one trajectory."""
        own = self.data.decisions
        return {
            "excluded": self.dropped.get(id),
            "cuts": [list(cut) for cut in own.chosen_cuts.get(id, ())],
            "labels": own.labels.get(id, {}),
            "spans": [list(span) for span in own.spans.get(id, ())],
            "shifts": {name: shift.steps for name, shift in own.shifts.get(id, {}).items()},
        }

    def changes_from(self, other: "DecidedSet") -> dict[str, int]:
        """For each trajectory whose decisions differ in ``other``, how many of them do."""
        own, theirs = self.data.decisions, other.data.decisions
        changes = dict.fromkeys({*self.new} ^ {*other.new}, 1)
        ways: dict[str, int] = {}
        for now, then in (
            (self.dropped, other.dropped),
            (own.chosen_cuts, theirs.chosen_cuts),
            (own.labels, theirs.labels),
            (own.spans, theirs.spans),
            (own.shifts, theirs.shifts),
        ):
            for id in () if now is then else {*now, *then}:
                if now.get(id) is not then.get(id) and (differing := _differing(now.get(id), then.get(id))):
                    ways[id] = ways.get(id, 0) + differing
        return changes | ways

    def is_split_like(self, other: "DecidedSet") -> bool:
        return self.data.splits is other.data.splits or self.data.splits == other.data.splits

    def restoring(self, other: "DecidedSet") -> Json:
        """The arguments of a ``restore`` command that turns ``other`` into this set."""
        data, rule, was_new = self.data, self.data.decisions.split_rule, set(other.new)
        arguments: Json = {"records": [[id, self.record(id)] for id in other.changes_from(self)]}
        if new := [id for id in self.new if id not in was_new]:
            arguments["new"] = new
        if not self.is_split_like(other) or rule != other.data.decisions.split_rule:
            arguments["split"] = {
                "splits": dict(zip(data.ids, data.splits, strict=True)),
                "seed": data.split_seed,
                "rule": rule and dataclasses.asdict(rule),
            }
        return arguments


def parse_label(text: str) -> tuple[str, object]:
    """``quality=2`` as a name and a value.

    The value is text, unless it is true, false, or a number that prints as it was typed: ``007`` stays text.
    """
    name, equals, spelled = (part.strip() for part in text.partition("="))
    if not name or (equals and not spelled):
        raise ValueError(f"A label is written as quality=2, task=pick the cup or success; got {text!r}.")
    if not equals or spelled.lower() in ("true", "false"):
        return name, spelled.lower() != "false"
    try:
        value = json.loads(spelled, parse_constant=str)
    except ValueError:
        return name, spelled
    is_number = isinstance(value, int | float) and str(value) == spelled and name != "task"
    return name, value if is_number else spelled


def checked_labels(labels: Sequence[str]) -> tuple[str, ...]:
    if (
        isinstance(labels, str | Mapping)
        or len(labels) > 9
        or not all(isinstance(own, str) for own in labels)
    ):
        raise ValueError(
            f"labels lists what the keys 1 to 9 give, as in ['verdict=good', 'verdict=bad']; got {labels!r}."
        )
    for text in labels:
        parse_label(text)
    return tuple(labels)


def carry_out(decided: DecidedSet, command: Json) -> tuple[DecidedSet, str]:
    """The result of any command but ``undo``, and what it did in a few words."""
    data, dropped, id = decided.data, decided.dropped, command.get("id")
    steps: Any = tuple(command["steps"]) if "steps" in command else None
    place = f"steps {steps[0]:,}–{steps[1] - 1:,} of {id}" if steps else id
    touched: Iterable[str] = [] if id is None else [id]
    if id is not None:
        data.index(id)  # Raises for an unknown ID.
    match command:
        case {"do": "exclude", "id": id, "reason": reason}:
            if steps:
                data = data.exclude(steps={id: [steps]}, reason=reason)
            else:
                dropped = {id: reason, **dropped}
            words = f"excluded {place}"
        case {"do": "include", "id": id}:
            if steps:
                data = data.include(steps={id: [steps]})
            else:
                dropped = _without(dropped, [id])
            words = f"took back {place}"
        case {"do": "trim", "id": id}:
            data, words = data.trim({id: steps}, reason="idle"), f"trimmed to {place}"
        case {"do": "label", "id": id, "text": text}:
            data, words = _labelled(data, id, *parse_label(text), steps), f"{shorten(text, 40)} on {place}"
        case {"do": "unlabel", "id": id, "name": name}:
            data, words = data.unlabel(id, name, steps=steps), f"removed {name} from {place}"
        case {"do": "exclude_all", "reasons": reasons}:
            touched = data.select(list(reasons)).ids
            dropped, words = {**reasons, **dropped}, f"excluded {some(reasons, 3)}"
        case {"do": "include_all", "ids": touched}:
            dropped, words = _without(dropped, touched), f"took in {some(list(touched), 3)}"
        case {"do": "shift", "id": id, "field": name, "by": by}:
            data, words = data.shift({name: by}, ids=[id]), f"shifted {bare_name(name)} of {id} by {by}"
        case {"do": "shift_all", "field": name, "by": by_id}:
            for by in set(by_id.values()):
                data = data.shift({name: by}, ids=[id for id in by_id if by_id[id] == by])
            words = f"shifted {bare_name(name)} in {count(len(by_id), 'trajectory')}"
        case {"do": "resplit", "options": options}:
            return DecidedSet.of(
                resplit(decided.cleaned(), options)
            ), f"split anew with seed {options['seed']}"
        case {"do": "restore", "records": records}:
            what = (
                "the split" if "split" in command else f"a decision on {some([id for id, _ in records], 3)}"
            )
            return _restored(decided, command), f"took back {what}"
        case _:
            raise ValueError(f"{command!r} is no decision that this release knows.")
    taken_in = set(touched)  # A decision on a new trajectory takes it in.
    new = tuple(own for own in decided.new if own not in taken_in)
    return DecidedSet(data, dropped, new, decided.refusal), words


def resplit(data: TrajectorySet, options: Json) -> TrajectorySet:
    # The warning about a share that is far off says no more than the Splits tab's own table.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return data.resplit(**options)


def _differing(now: Any, then: Any) -> int:
    """How many reasons, cuts, spans, labels or shifts have come or gone. One that replaces another counts once."""

    def spelled(own: Any) -> set[str]:  # As text, since a value may be a list, and since True is not 1.
        if isinstance(own, Mapping):
            return set(map(repr, own.items()))
        return {own} if isinstance(own, str) else set(map(repr, own or ()))

    new, old = spelled(now), spelled(then)
    return max(len(new - old), len(old - new))


def _without(dropped: Mapping[str, str], ids: Iterable[str]) -> dict[str, str]:
    gone = set(ids)
    return {id: reason for id, reason in dropped.items() if id not in gone}


def _labelled(data: TrajectorySet, id: str, name: str, value: object, steps: Any) -> TrajectorySet:
    return data.label(id, steps=steps, **{name: value}) if steps else data.with_metadata({name: {id: value}})


def _restored(decided: DecidedSet, command: Json) -> DecidedSet:
    """Put back what ``DecidedSet.restoring`` wrote down."""
    data, dropped = decided.data, decided.dropped
    for id, record in command["records"]:
        data, dropped = _with_record(data, id, record), _without(dropped, [id])
        dropped |= {} if record["excluded"] is None else {id: record["excluded"]}
    if "split" in command:
        data = _with_split(data, command["split"])
    new = {*decided.new, *command.get("new", ())}
    return DecidedSet(data, dropped, tuple(id for id in data.ids if id in new), decided.refusal)


def _with_split(data: TrajectorySet, split: Json) -> TrajectorySet:
    """A trajectory that the dataset has gained since keeps its split."""
    splits = {id: split["splits"].get(id, own) for id, own in zip(data.ids, data.splits, strict=True)}
    decisions = dataclasses.replace(
        data.decisions,
        split_rule=split["rule"] and SplitRule(**split["rule"]),
        known_splits={**data.decisions.known_splits, **splits},
    )
    return TrajectorySet(data.reader, data.rows.tolist(), list(splits.values()), split["seed"], decisions)


def _with_record(data: TrajectorySet, id: str, record: Json) -> TrajectorySet:
    whole = 0, data.length_of(id)
    data = data.include(steps={id: [whole]}).unlabel(id).unlabel(id, steps=whole)
    for start, stop, reason in record["cuts"]:
        data = data.exclude(steps={id: [(start, stop)]}, reason=reason)
    for name, value in record["labels"].items():
        data = _labelled(data, id, name, value, None)
    for start, stop, name, value in record["spans"]:
        data = _labelled(data, id, name, value, (start, stop))
    shifts = dict.fromkeys(data.decisions.shifts.get(id, ()), 0) | record["shifts"]
    return data.shift(shifts, ids=[id]) if shifts else data
