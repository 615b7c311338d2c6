"""Splits by a hash of the ID, so that they are the same on every machine and as a dataset grows."""

from __future__ import annotations

import hashlib
import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from dynexplore._base import arguments

if TYPE_CHECKING:
    from dynexplore.data.trajectories import TrajectorySet

SPLITS = ("train", "validation", "test")


def trajectory_split(id: str, seed: int = 0) -> str:
    """``"train"``, ``"validation"`` or ``"test"``, with chances of 80, 10 and 10 percent over IDs."""
    draw = _draw(id, seed)
    return "train" if draw < 0.8 else "validation" if draw < 0.9 else "test"


def assign_splits(
    data: TrajectorySet, seed: int, group_by: str | None, held_out: Mapping[str, float | Iterable[str] | None]
) -> tuple[list[str], int | None]:
    """Each trajectory's split as ``resplit`` describes it, and the seed if that played a part."""
    keys = data.ids if group_by is None else data.groups(group_by)
    seed = arguments.integer("seed", seed)
    asked = {split: wanted for split, wanted in held_out.items() if wanted is not None}
    if not asked:
        return [trajectory_split(key, seed) for key in keys], seed
    shares = {split: wanted for split, wanted in asked.items() if not isinstance(wanted, Iterable)}
    fixed: dict[str, str] = {}
    for split, wanted in asked.items():
        for id in data.select(wanted).ids if isinstance(wanted, Iterable) else ():
            if fixed.setdefault(keys[data.index(id)], split) != split:
                raise ValueError(
                    f"trajectory {id!r}, or one of its group, is named for both validation and test."
                )
    return _split_by_shares(keys, seed, shares, fixed), seed if shares else None


def check_holds_out(data: TrajectorySet, split: str) -> None:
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


def _split_by_shares(
    keys: Sequence[str], seed: int, shares: Mapping[str, float], fixed: Mapping[str, str]
) -> list[str]:
    """The split of each key, where ``fixed`` does not give it. A key's split does not depend on the others.

    The exception is a split with a share that no key falls in. It takes the key nearest to it, if another
    split can spare one.
    """
    for name, share in shares.items():
        if isinstance(share, bool) or not isinstance(share, numbers.Real) or not 0 <= float(share) < 1:
            raise ValueError(
                f"{name} must be a share from 0 to below 1, such as 0.1, or a list of IDs; got {share!r}."
            )
    validation, test = shares.get("validation", 0), shares.get("test", 0)
    if validation + test >= 1:
        raise ValueError(f"validation and test must leave something for train; got {validation} and {test}.")
    bounds = {
        "train": (0, 1 - validation - test),
        "validation": (1 - validation - test, 1 - test),
        "test": (1 - test, 1),
    }
    draws = {key: _draw(key, seed) for key in dict.fromkeys(keys) if key not in fixed}
    members = {
        split: [key for key, draw in draws.items() if low <= draw < high]
        for split, (low, high) in bounds.items()
    }
    for split, (low, high) in bounds.items():
        spare = [
            (abs(draws[key] - (low + high) / 2), key, in_split)
            for in_split in members.values()
            if len(in_split) > 1
            for key in in_split
        ]
        if split == "train" and not spare:  # Train gets one before any other split does.
            spare = [(0, key, in_split) for in_split in members.values() for key in in_split]
        if low < high and not members[split] and spare:
            _, key, giver = min(spare)
            giver.remove(key)
            members[split].append(key)
    chosen = {key: split for split, in_split in members.items() for key in in_split} | dict(fixed)
    return [chosen[key] for key in keys]


def _draw(key: str, seed: int) -> float:
    head = hashlib.sha256(f"{arguments.integer('seed', seed)}:{key}".encode()).digest()[:8]
    return int.from_bytes(head, "big") / 2**64
