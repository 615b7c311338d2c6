"""Finding steps that stand in two trajectories: renamed, trimmed or spliced copies."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dynexplore._base.wording import count
from dynexplore.analysis.audits.hashing import Hashes, scramble
from dynexplore.analysis.audits.report import Finding
from dynexplore.analysis.reading import skipping_damage
from dynexplore.data.splits import SPLITS
from dynexplore.data.trajectories import TrajectorySet

COPY_STEPS = 8
DISCRETE_COPY_STEPS = 48  # Where no channel is continuous, short stretches recur by chance.
MANY_FRACTIONS, MANY_WHOLE_NUMBERS = 32, 256  # So many distinct values make a channel continuous.
SAMPLED_TRAJECTORIES, SAMPLED_ROWS, SAMPLED_BYTES = 16, 256, 1 << 20
MAX_KEPT_STRETCHES = 8_000_000


class Stretches(NamedTuple):
    """The stretches of one trajectory.

    Attributes:
        places: A row for each: the trajectory's position, the stretch's number, and its first and last step.
        is_short: Whether the trajectory has too few changing steps for a whole stretch.
    """

    hashes: Hashes
    places: NDArray[np.int64]
    is_short: bool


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
        with skipping_damage():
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
        self._data, self._length = data, length
        self._thinning = 1 + int(data.lengths.sum()) // kept_stretches
        self._added: list[Stretches] = []

    def stretches_of(self, position: int, steps: Hashes) -> Stretches:
        """From the hash of each of a trajectory's steps. It changes nothing, so it can run in any process."""
        firsts = np.flatnonzero(np.append(True, steps[1:] != steps[:-1]))  # Of each series of equal steps.
        lasts = np.append(firsts[1:], len(steps)) - 1
        size = min(self._length, len(firsts))  # A shorter trajectory can only match another as a whole.
        is_short = size < self._length
        if size < 2:
            return Stretches(np.empty(0, np.uint64), np.empty((0, 4), np.int64), is_short)
        windows = np.lib.stride_tricks.sliding_window_view(scramble(steps[firsts]), size)
        hashes = scramble(windows @ (np.uint64(0x9E3779B97F4A7C15) ** np.arange(size, dtype=np.uint64)))
        keep = (hashes % np.uint64(self._thinning) == 0) | is_short
        if size > 2:  # Flickering between two values counts as rest too.
            keep &= (windows[:, 2:] != windows[:, :-2]).any(axis=1)
        numbers = np.flatnonzero(keep)
        places = np.full(len(numbers), position), numbers, firsts[numbers], lasts[numbers + size - 1]
        return Stretches(hashes[numbers], np.stack(places, axis=1), is_short)

    def add(self, stretches: Stretches) -> None:
        self._added.append(stretches)

    def findings(self) -> Iterator[Finding]:
        if not self._added:
            return
        hashes = np.concatenate([part.hashes for part in self._added])
        ordered = np.sort(hashes)
        recurring = np.unique(ordered[1:][ordered[1:] == ordered[:-1]])
        if not len(recurring):
            return
        shared = recurring[np.minimum(recurring.searchsorted(hashes), len(recurring) - 1)] == hashes
        masks = np.split(shared, np.cumsum([len(part.hashes) for part in self._added])[:-1])
        places = np.concatenate([part.places[mask] for part, mask in zip(self._added, masks, strict=True)])
        splits = np.array([SPLITS.index(split) for split in self._data.splits])[places[:, 0]]
        order = np.lexsort((splits, hashes[shared]))  # The original is the first, with train before the rest.
        hashes, places, splits = hashes[shared][order], places[order], splits[order]
        new_hash = np.append(True, hashes[1:] != hashes[:-1])
        original = _group_starts(new_hash)
        first_in_split = _group_starts(new_hash | np.append(True, splits[1:] != splits[:-1]))
        leaks = splits != splits[original]
        duplicates = places[:, 0] != places[first_in_split, 0]
        yield from self._pairs("split_leak", places[leaks], places[original[leaks]])
        yield from self._pairs("duplicate", places[duplicates], places[first_in_split[duplicates]])

    def notes(self) -> Iterator[str]:
        if short := sum(part.is_short for part in self._added):
            yield (
                f"{count(short, 'trajectory')} with under {self._length} changing steps could be compared "
                "only as a whole."
            )
        if self._thinning > 1:
            yield f"One stretch in {self._thinning} was compared; copies under {20 * self._thinning} steps may hide."

    def _pairs(self, code: str, copies: NDArray[Any], originals: NDArray[Any]) -> Iterator[Finding]:
        """For each pair of trajectories, their longest common stretch."""
        if not len(copies):
            return
        # The stretches of one copy have the same two trajectories, and the same offset between them.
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
            yield Finding(
                code,
                message,
                ids[copy],
                (first, last),
                other=ids[source],
                other_steps=(other_first, other_last),
                offenders=(ids[copy],),
            )


def _group_starts(opens: NDArray[np.bool_]) -> NDArray[np.int64]:
    """For each entry, the index of its group's first. ``opens`` is true where a new group begins."""
    return np.flatnonzero(opens).take(np.cumsum(opens, dtype=np.int64) - 1)
