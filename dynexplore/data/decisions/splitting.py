"""Giving a set's trajectories their splits: all at once, or those that join it later."""

import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from dynexplore._base import arguments
from dynexplore._base.wording import some
from dynexplore.data.selection import Selection
from dynexplore.data.splits import SplitRule

HeldOut = float | Iterable[str] | None


def resplit(
    data: Selection, seed: int, group_by: str | None, validation: HeldOut, test: HeldOut, exact: bool
) -> tuple[SplitRule, list[str], bool]:
    """The rule, each trajectory's split as ``TrajectorySet.resplit`` describes it, and whether any was drawn."""
    keys = _keys(data, group_by)
    asked = {
        split: wanted for split, wanted in (("validation", validation), ("test", test)) if wanted is not None
    }
    shares: dict[str, Any] = {"validation": 0, "test": 0} if asked else {}
    fixed: dict[str, str] = {}
    for split, wanted in asked.items():
        if not isinstance(wanted, Iterable):
            is_number = isinstance(wanted, numbers.Real) and not isinstance(wanted, bool)
            shares[split] = float(wanted) if is_number else wanted
            continue
        for id in arguments.names("ids", wanted):
            if fixed.setdefault(keys[data.index(id)], split) != split:
                raise ValueError(
                    f"trajectory {id!r}, or one of its group, is named for both validation and test."
                )
    rule = SplitRule(arguments.integer("seed", seed), group_by=group_by, exact=bool(exact), **shares)
    chosen = rule.assign(keys, fixed, fills=bool(asked))
    is_drawn = not asked or not all(isinstance(wanted, Iterable) for wanted in asked.values())
    return rule, [chosen[key] for key in keys], is_drawn


def joining(data: Selection, ids: Sequence[str]) -> dict[str, str]:
    """The splits of those ``ids`` that the set lacks: the ones that they had, or else by the rule."""
    if not (ids := [id for id in ids if id not in data]):
        return {}
    whole, rule = Selection(data.reader, decisions=data.decisions), data.decisions.split_rule
    known = {**data.decisions.known_splits, **dict(zip(data.ids, data.splits, strict=True))}
    unknown = {id: whole.split_of(id) for id in ids if id not in known}
    if unknown and rule:
        rows = [whole.index(id) for id in [*known, *unknown]]
        try:
            keys = _keys(Selection(data.reader, rows, decisions=data.decisions), rule.group_by)
        except KeyError as error:
            raise KeyError(f"{error.args[0]} The splits go by it, so label that trajectory first.") from None
        chosen = rule.assign(keys, dict(zip(keys, known.values(), strict=False)))
        unknown = {id: chosen[key] for id, key in zip(unknown, keys[len(known) :], strict=True)}
    elif unknown and data.split_seed is not None:
        raise ValueError(
            f"The decisions do not say by which rule they were split, so {some(unknown)} can get no split. Call "
            f"resplit(seed={data.split_seed}, ...) with the arguments of that time, and then this again."
        )
    return {id: known.get(id) or unknown[id] for id in ids}


def joined(data: Selection, splits: Mapping[str, str]) -> tuple[list[int], list[str]]:
    """The rows and splits of the set with further trajectories. If it has an order of its own, they come last."""
    rows = data.rows.tolist()
    further = [(row, splits[id]) for row, id in enumerate(data.reader.catalog.ids) if id in splits]
    pairs = [*zip(rows, data.splits, strict=True), *further]
    if rows == sorted(rows):
        pairs.sort()
    return [row for row, _ in pairs], [split for _, split in pairs]


def check_holds_out(data: Selection, split: str) -> None:
    """An empty validation split would pass unnoticed, so asking for one where all is train is an error."""
    if split == "train" or set(data.splits) != {"train"}:
        return
    if len(data) == 1:
        advice = (
            "With one trajectory, hold out its end: train on data.trim({id: (0, n)}), and validate on "
            "data.trim({id: (n, None)}) with normalizer= from the training samples."
        )
    elif data.split_seed is None:
        advice = f"Make one with data = dx.open_dataset(...).resplit({split}=0.1), and pass that."
    else:
        advice = f"Its splits were drawn, and none fell there. Name some with resplit({split}=ids)."
    raise ValueError(f"{data.name} holds nothing out, so it has no {split} split. {advice}")


def _keys(data: Selection, group_by: str | None) -> Sequence[str]:
    return data.ids if group_by is None else data.groups(group_by)
