"""Splits by a hash of the ID, so that they are the same on every machine and as a dataset grows."""

import hashlib
import numbers
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dynexplore._base import arguments

SPLITS = ("train", "validation", "test")


@dataclass(frozen=True)
class SplitRule:
    """The arguments of ``resplit``. The default is that of a store's writer.

    A key is what the hash is taken of: a trajectory's ID, or its value of ``group_by``.
    """

    seed: int = 0
    validation: float = 0.1
    test: float = 0.1
    group_by: str | None = None
    exact: bool = False

    def __post_init__(self) -> None:
        arguments.integer("seed", self.seed)
        for name, share in self.held_out.items():
            if isinstance(share, bool) or not isinstance(share, numbers.Real) or not 0 <= share < 1:
                raise ValueError(
                    f"{name} must be a share from 0 to below 1, such as 0.1, or a list of IDs; got {share!r}."
                )
        if self.validation + self.test >= 1:
            raise ValueError(
                f"validation and test must leave something for train; got {self.validation} and {self.test}."
            )

    @property
    def held_out(self) -> dict[str, float]:
        return {"test": self.test, "validation": self.validation}

    @property
    def bounds(self) -> dict[str, tuple[float, float]]:
        """The draws that fall in each split."""
        middle, high = 1 - self.validation - self.test, 1 - self.test
        return {"train": (0, middle), "validation": (middle, high), "test": (high, 1)}

    def assign(self, keys: Sequence[str], fixed: Mapping[str, str], *, fills: bool = False) -> dict[str, str]:
        """The split of each of the trajectories' keys. Those in ``fixed`` keep theirs.

        Args:
            fills: A split with a share that no key falls in takes the nearest key that another split can spare.
        """
        draws = {key: draw(key, self.seed) for key in dict.fromkeys(keys) if key not in fixed}
        if self.exact:
            return self._exactly(Counter(keys), draws, fixed)
        members = {
            split: [key for key, drawn in draws.items() if low <= drawn < high]
            for split, (low, high) in self.bounds.items()
        }
        if fills:
            self._fill_empty_splits(members, draws)
        return {key: split for split, in_split in members.items() for key in in_split} | dict(fixed)

    def far_off(self, splits: Sequence[str]) -> str | None:
        """In words, the first split that has over half as many again as its share, or under half of it."""
        for split, share in self.held_out.items():
            found, asked = splits.count(split), share * len(splits)
            if share and abs(found - asked) > max(3, asked / 2):
                return f"{split}={share:g} held out {found:,} of {len(splits):,} trajectories"
        return None

    def _exactly(
        self, sizes: Counter[str], draws: Mapping[str, float], fixed: Mapping[str, str]
    ) -> dict[str, str]:
        """The keys with the highest draws are held out, for as long as that brings a split nearer to its share."""
        chosen, left = dict(fixed), sorted(draws, key=draws.__getitem__, reverse=True)
        has_train = "train" in fixed.values()
        for split, share in self.held_out.items():
            found = sum(sizes[key] for key, its_split in chosen.items() if its_split == split)
            spare = len(left) - (not has_train)
            for key in left if share else ():
                if spare > 0 and (not found or found + sizes[key] / 2 <= share * sizes.total()):
                    chosen[key], found, spare = split, found + sizes[key], spare - 1
            left = [key for key in left if key not in chosen]
        return chosen | dict.fromkeys(left, "train")

    def _fill_empty_splits(self, members: dict[str, list[str]], draws: Mapping[str, float]) -> None:
        for split, (low, high) in self.bounds.items():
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


def trajectory_split(id: str, seed: int = 0) -> str:
    """``"train"``, ``"validation"`` or ``"test"``, with chances of 80, 10 and 10 percent over IDs."""
    return SplitRule(seed).assign([id], {})[id]


def rule_behind(splits: Mapping[str, str], seed: int) -> SplitRule | None:
    """The rule with the roundest shares that gives these IDs these splits, if there is one."""
    draws = {split: [draw(id, seed) for id in splits if splits[id] == split] for split in SPLITS}
    test = _roundest_share(draws["train"] + draws["validation"], draws["test"])
    held_out = _roundest_share(draws["train"], draws["validation"] + draws["test"])
    if not 0 <= test <= held_out < 1:
        return None
    rule = SplitRule(seed, round(held_out - test, 9), test)
    return rule if rule.assign(list(splits), {}) == splits else None


def draw(key: str, seed: int) -> float:
    """A number from 0 to below 1."""
    return int.from_bytes(hashlib.sha256(f"{seed}:{key}".encode()).digest()[:8], "big") / 2**64


def _roundest_share(below: Sequence[float], above: Sequence[float]) -> float:
    """A share of the highest draws that takes in all ``above`` and none ``below``, or -1."""
    if not above:
        return 0
    least, most = 1 - min(above), 1 - max(below, default=0)
    rounded = (round((least + most) / 2, digits) for digits in range(1, 10))
    return next((share for share in rounded if least <= share < most), -1)
