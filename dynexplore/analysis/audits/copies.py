"""Finding steps that stand in two trajectories: renamed, trimmed or spliced copies."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore._base.wording import count
from dynexplore.analysis.audits.hashing import Hashes, scramble
from dynexplore.analysis.audits.report import Finding
from dynexplore.data.splits import SPLITS
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.errors import DatasetError

COPY_STEPS = 8
DISCRETE_COPY_STEPS = 48  # Where no channel is continuous, short stretches recur by chance.
MANY_FRACTIONS, MANY_WHOLE_NUMBERS = 32, 256
SAMPLED_TRAJECTORIES, SAMPLED_ROWS, SAMPLED_BYTES = 16, 256, 1 << 20
MAX_KEPT_STRETCHES = 8_000_000


def copy_steps(data: TrajectorySet, content: Mapping[str, Any]) -> int:
    """How many steps in a row must match to be a copy. ``content`` maps fields to the channels compared."""
    continuous = any(_is_continuous(data, name, channels) for name, channels in content.items())
    return COPY_STEPS if continuous else DISCRETE_COPY_STEPS


def _is_continuous(data: TrajectorySet, name: str, channels: Any) -> bool:
    """Whether some float channel takes many values, or rarely repeats one. A reward of -1.0 does neither."""
    field, blocks = data.fields[name], []
    size = max(1, min(SAMPLED_ROWS, SAMPLED_BYTES // field.row_bytes))
    for id in data.ids[:: 1 + len(data) // SAMPLED_TRAJECTORIES] if field.dtype.kind == "f" else ():
        start = max(0, data.length_of(id) - size) // 2
        with suppress(DatasetError):  # The scan reports it.
            blocks.append(data.read(id, name, start, start + size).reshape(-1, field.channels)[:, channels])
    if not blocks:
        return False
    values = np.sort(np.concatenate(blocks), axis=0)
    distinct = 1 + np.count_nonzero(values[1:] > values[:-1], axis=0)
    many = np.where((values > np.floor(values)).any(axis=0), MANY_FRACTIONS, MANY_WHOLE_NUMBERS)
    return bool((distinct >= np.minimum(many, max(COPY_STEPS, len(values) // 3))).any())


class CopyFinder:
    """Takes each trajectory's step hashes, and keeps a hash for every stretch of ``length`` changing steps.

    Repeats of a step count once, so a robot at rest makes no stretch. Past ``kept_stretches`` steps only a share of the
    stretches is kept, chosen by content, so that a copy keeps the same ones as its original.
    """

    def __init__(self, data: TrajectorySet, length: int, kept_stretches: int = MAX_KEPT_STRETCHES) -> None:
        self._data, self.length = data, length
        self._thinning = 1 + int(data.lengths.sum()) // kept_stretches
        self._hashes: list[Hashes] = []
        # Columns: trajectory, number of the stretch, first and last step.
        self._places: list[NDArray[np.int64]] = []
        self._too_short = 0

    def add(self, position: int, rows: Hashes) -> None:
        opens = np.flatnonzero(np.append(True, rows[1:] != rows[:-1]))
        moving, closes = scramble(rows[opens]), np.append(opens[1:], len(rows)) - 1
        size = min(self.length, len(moving))  # A shorter trajectory can only match another as a whole.
        self._too_short += size < self.length
        if size < 2:
            return
        windows = np.lib.stride_tricks.sliding_window_view(moving, size)
        hashes = scramble(windows @ (np.uint64(0x9E3779B97F4A7C15) ** np.arange(size, dtype=np.uint64)))
        keep = (hashes % np.uint64(self._thinning) == 0) | (size < self.length)
        if size > 2:  # Flickering between two steps is rest too.
            keep &= (windows[:, 2:] != windows[:, :-2]).any(axis=1)
        numbers = np.flatnonzero(keep)
        self._hashes.append(hashes[numbers])
        self._places.append(
            np.stack(
                [np.full(len(numbers), position), numbers, opens[numbers], closes[numbers + size - 1]], axis=1
            )
        )

    def findings(self) -> Iterator[Finding]:
        if not self._hashes:
            return
        hashes = np.concatenate(self._hashes)
        ordered = np.sort(hashes)
        recurring = np.unique(ordered[1:][ordered[1:] == ordered[:-1]])
        if not len(recurring):
            return
        shared = recurring[np.minimum(recurring.searchsorted(hashes), len(recurring) - 1)] == hashes
        masks = np.split(shared, np.cumsum([len(part) for part in self._hashes])[:-1])
        places = np.concatenate([part[mask] for part, mask in zip(self._places, masks, strict=True)])
        splits = np.array([SPLITS.index(split) for split in self._data.splits])[places[:, 0]]
        order = np.lexsort((splits, hashes[shared]))  # The original is the first, with train before the rest.
        hashes, places, splits = hashes[shared][order], places[order], splits[order]
        new_hash = np.append(True, hashes[1:] != hashes[:-1])
        original = _leaders(new_hash)
        first_in_split = _leaders(new_hash | np.append(True, splits[1:] != splits[:-1]))
        leaks, twins = splits != splits[original], places[:, 0] != places[first_in_split, 0]
        yield from self._pairs("split_leak", places[leaks], places[original[leaks]])
        yield from self._pairs("duplicate", places[twins], places[first_in_split[twins]])

    def notes(self) -> Iterator[str]:
        if self._too_short:
            yield (
                f"{count(self._too_short, 'trajectory')} with under {self.length} changing steps could be compared "
                "only as a whole."
            )
        if self._thinning > 1:
            yield f"One stretch in {self._thinning} was compared; copies under {20 * self._thinning} steps may hide."

    def _pairs(self, code: str, copies: NDArray[Any], originals: NDArray[Any]) -> Iterator[Finding]:
        """For each pair of trajectories, their longest common stretch."""
        if not len(copies):
            return
        keys = np.stack([copies[:, 0], originals[:, 0], copies[:, 1] - originals[:, 1]])
        order = np.lexsort((copies[:, 1], *keys[::-1]))
        copies, originals, keys = copies[order], originals[order], keys[:, order]
        apart = np.diff(copies[:, 1]) > (1 if self._thinning == 1 else 20 * self._thinning)
        opens = np.flatnonzero(np.append(True, np.diff(keys).any(axis=0) | apart))
        longest: dict[tuple[int, int], tuple[int, int, int, int]] = {}
        for first, last in zip(opens.tolist(), (np.append(opens[1:], len(order)) - 1).tolist(), strict=True):
            pair = int(copies[first, 0]), int(originals[first, 0])
            steps = (
                int(copies[first, 2]),
                int(copies[last, 3]),
                int(originals[first, 2]),
                int(originals[last, 3]),
            )
            if pair not in longest or steps[1] - steps[0] > longest[pair][1] - longest[pair][0]:
                longest[pair] = steps
        ids, splits = self._data.ids, self._data.splits
        for (copy, source), (first, last, other_first, other_last) in longest.items():
            message = (
                f"Steps {first} to {last} of {ids[copy]!r} ({splits[copy]}) are the same as steps "
                f"{other_first} to {other_last} of {ids[source]!r} ({splits[source]})."
            )
            other = {"other": ids[source], "other_steps": (other_first, other_last)}
            yield Finding(code, message, ids[copy], (first, last), offenders=(ids[copy],), **other)  # type: ignore[arg-type]


def _leaders(opens: NDArray[np.bool_]) -> NDArray[np.int64]:
    """For each entry, the index of the one that opens its group."""
    return np.flatnonzero(opens).take(np.cumsum(opens, dtype=np.int64) - 1)
