"""A source's step flags and IDs under EmbodiChain's names, and the identity of each episode."""

import hashlib
from collections.abc import Callable, Collection, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore.data.slots import Indices
from dynexplore.sampling.plan.flags import StepFlags

NestedKey = str | tuple[str, ...]  # A key of a TensorDict.

FLAG_KEYS = ("valid", "segment_accepted")
# Padding is -1 in these, since 0 would be a real ID or time.
ID_KEYS = (
    "frame_ids",
    "generations",
    "task_index",
    "subtask_index",
    "accepted_at_ns",
    "published_at_monotonic_ns",
)
INTEGER_KEYS = ("continuity_id", "segment_id", *ID_KEYS)
# The keys that decide which slots are real.
MASK_KEYS = ("valid", "continuity_id", "segment_id", "segment_accepted", "generations")


def padding_of(key: NestedKey) -> int:
    return -1 if isinstance(key, str) and (key in ID_KEYS or key.startswith("ods_")) else 0


def row_shape_of(key: str) -> tuple[int, ...]:
    """The shape of one step of a flag or an ID."""
    return (3,) if key == "frame_ids" else ()


def run_number(source_id: str) -> int:
    """The first entry of ``frame_ids`` for a source that brings none."""
    return int.from_bytes(hashlib.sha256(source_id.encode()).digest()[:8], "little") & (2**63 - 1)


class SourceFlags(StepFlags):
    """The step flags of a source's E episodes. It always has a ``valid`` column.

    Attributes:
        identities: int64 ``[E, 2]``, each episode's run ID and episode ID, as in its ``frame_ids``.
    """

    def __init__(
        self,
        lengths: Indices,
        columns: Mapping[str, NDArray[Any]],
        identities: Indices,
        *,
        fields: Collection[str] | None = None,
        is_padded: bool = False,
    ) -> None:
        super().__init__(lengths, columns, fields=fields)
        self.identities, self.is_padded = identities, is_padded

    @cached_property
    def generations(self) -> list[int | None]:
        """Each row's generation, or None where its valid steps have none or several."""
        if "generations" not in self.columns or not len(self):
            return [None] * len(self)
        valid, numbers, limits = self.columns["valid"], self.columns["generations"], np.iinfo(np.int64)
        lowest = np.minimum.reduceat(np.where(valid, numbers, limits.max), self.starts[:-1])
        highest = np.maximum.reduceat(np.where(valid, numbers, limits.min), self.starts[:-1])
        return [
            low if low == high else None for low, high in zip(lowest.tolist(), highest.tolist(), strict=True)
        ]


def identities_from(
    lengths: Indices, columns: Mapping[str, NDArray[Any]], name_row: Callable[[int], str]
) -> Indices:
    """Each row's run and episode from its ``frame_ids``, which are checked. -1 for a row with no valid step."""
    starts = np.cumsum(np.append(0, lengths))
    steps = np.flatnonzero(columns["valid"])
    rows, ids = np.searchsorted(starts, steps, side="right") - 1, columns["frame_ids"][steps]

    def refuse(bad: Any, rule: str) -> None:
        if bad.any():
            at = int(bad.argmax())
            place = f"{name_row(int(rows[at]))}, step {steps[at] - starts[rows[at]]}"
            raise ValueError(f"frame_ids is {ids[at].tolist()} at {place}, but {rule}.")

    follows = np.diff(rows, prepend=-1) == 0  # Whether an earlier step of the same row is valid.
    changes = np.diff(ids, axis=0, prepend=0)
    joined = follows & (np.diff(steps, prepend=0) == 1)
    if "continuity_id" in columns:
        continuity = columns["continuity_id"][steps]
        joined &= (np.diff(continuity, prepend=0) == 0) & (continuity >= 0)
    refuse((ids < 0).any(axis=1), "a valid step's IDs must not be negative")
    refuse(follows & changes[:, :2].any(axis=1), "a row must keep one run and episode")
    refuse(follows & (changes[:, 2] <= 0), "its last entry must increase")
    refuse(
        joined & (changes[:, 2] != 1), "neighbouring steps must differ by 1 unless continuity_id parts them"
    )
    repeated = ~follows
    repeated[np.flatnonzero(~follows)[np.unique(ids[~follows, :2], axis=0, return_index=True)[1]]] = False
    refuse(repeated, "an earlier row has that run and episode too")
    identities = np.full((len(lengths), 2), -1)
    identities[rows[~follows]] = ids[~follows, :2]
    return identities
