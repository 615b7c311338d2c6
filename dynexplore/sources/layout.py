"""The layout: each frame's flags and IDs, without the payload. Every source stands on one."""

import hashlib
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore.data.catalog import Indices
from dynexplore.sources.runs import Runs
from dynexplore.sources.spec import SequenceSpecCfg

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
MASK_KEYS = ("valid", "continuity_id", "segment_id", "segment_accepted", "generations")
KEPT_RUNS = 16


def padding_of(key: str | tuple[str, ...]) -> int:
    return -1 if isinstance(key, str) and (key in ID_KEYS or key.startswith("ods_")) else 0


def run_number(source_id: str) -> int:
    """The first entry of ``frame_ids`` for a source that brings none."""
    return int.from_bytes(hashlib.sha256(source_id.encode()).digest()[:8], "little") & (2**63 - 1)


class Layout:
    """The frames of E episodes, back to back. It never changes.

    Attributes:
        lengths: int64 ``[E]``.
        starts: int64 ``[E + 1]``: frame t of row e is at ``starts[e] + t`` in each column.
        columns: ``valid``, and whichever other flags and IDs the source has.
        identities: int64 ``[E, 2]``, each row's run and episode.
    """

    def __init__(self, lengths: Indices, columns: Mapping[str, NDArray[Any]], identities: Indices) -> None:
        self.lengths, self.columns, self.identities = lengths, columns, identities
        self.starts: Indices = np.cumsum(np.append(0, lengths))
        self._runs: dict[object, Runs] = {}

    def __len__(self) -> int:
        return len(self.lengths)

    def runs(self, spec: SequenceSpecCfg) -> Runs:
        """The eligible runs under the spec's mode and filter, built once for each."""
        if not isinstance(spec, SequenceSpecCfg):
            raise TypeError(f"spec must be a SequenceSpecCfg; got {type(spec).__name__}.")
        key = spec.sampling_mode, spec.generations
        if (runs := self._runs.get(key)) is None:
            runs = Runs(self.starts, self.ends, self.columns, *key)
            self._runs = {**dict(list(self._runs.items())[-KEPT_RUNS:]), key: runs}
        return runs

    def episode(self, row: int) -> "Layout":
        """One row as a layout of its own."""
        frames = slice(self.starts[row], self.starts[row + 1])
        columns = {key: column[frames] for key, column in self.columns.items()}
        return Layout(self.lengths[row : row + 1], columns, self.identities[row : row + 1])

    @cached_property
    def ends(self) -> Indices:
        """``[E]``: one past each row's last valid frame, or 0 if it has none."""
        valid, edges = self.columns["valid"], self.starts[1:]
        last = valid & ~np.append(valid[1:], False)
        last[edges - 1] = valid[edges - 1]
        stops = np.append(0, np.flatnonzero(last) + 1)
        ends: Indices = np.maximum(
            stops[np.searchsorted(stops, edges, side="right") - 1] - self.starts[:-1], 0
        )
        return ends

    @cached_property
    def generations(self) -> list[int | None]:
        """Each row's generation, or None where its valid frames have none or several."""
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
    """Each row's run and episode from its ``frame_ids``, which are checked. -1 for a row with no valid frame."""
    starts = np.cumsum(np.append(0, lengths))
    frames = np.flatnonzero(columns["valid"])
    rows, ids = np.searchsorted(starts, frames, side="right") - 1, columns["frame_ids"][frames]

    def refuse(bad: Any, rule: str) -> None:
        if bad.any():
            at = int(bad.argmax())
            place = f"{name_row(int(rows[at]))}, frame {frames[at] - starts[rows[at]]}"
            raise ValueError(f"frame_ids is {ids[at].tolist()} at {place}, but {rule}.")

    follows = np.diff(rows, prepend=-1) == 0  # Another valid frame of its row comes before.
    steps = np.diff(ids, axis=0, prepend=0)
    joined = follows & (np.diff(frames, prepend=0) == 1)
    if "continuity_id" in columns:
        continuity = columns["continuity_id"][frames]
        joined &= (np.diff(continuity, prepend=0) == 0) & (continuity >= 0)
    refuse((ids < 0).any(axis=1), "a valid frame's IDs must not be negative")
    refuse(follows & steps[:, :2].any(axis=1), "a row must keep one run and episode")
    refuse(follows & (steps[:, 2] <= 0), "frame numbers must increase")
    refuse(
        joined & (steps[:, 2] != 1), "neighbouring frames must differ by 1 unless continuity_id parts them"
    )
    repeated = ~follows
    repeated[np.flatnonzero(~follows)[np.unique(ids[~follows, :2], axis=0, return_index=True)[1]]] = False
    refuse(repeated, "an earlier row has that run and episode too")
    identities = np.full((len(lengths), 2), -1)
    identities[rows[~follows]] = ids[~follows, :2]
    return identities
