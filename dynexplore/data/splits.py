"""Splits by a hash of the ID, so that they are the same on every machine and as a dataset grows."""

import hashlib
import numbers
from collections.abc import Mapping, Sequence

from dynexplore._base import arguments

SPLITS = ("train", "validation", "test")


def trajectory_split(id: str, seed: int = 0) -> str:
    """``"train"``, ``"validation"`` or ``"test"``, with chances of 80, 10 and 10 percent over IDs."""
    draw = _draw(id, seed)
    return "train" if draw < 0.8 else "validation" if draw < 0.9 else "test"


def split_by_shares(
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
