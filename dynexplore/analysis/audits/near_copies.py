"""Finding copies in which one field was changed, such as a reward that was relabelled."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from dynexplore.analysis.audits.copies import CopyFinder, Stretches, copy_steps
from dynexplore.analysis.audits.hashing import Hashes, hash_rows
from dynexplore.analysis.audits.report import Finding
from dynexplore.data.trajectories import TrajectorySet

KEPT_STRETCHES_OF_A_HALF = 1_000_000


class NearCopyFinder:
    """Looks for exact copies, and for copies that differ in one field.

    The fields are dealt into two halves, which are also searched alone: one changed field leaves a half as it was.
    A match in one half is read again. It counts if only one field differs, and that field has no more channels than
    all the others. So the same actions in another scene are no copy, but the same scene with other actions is one.
    """

    def __init__(self, data: TrajectorySet, content: Mapping[str, Any]) -> None:
        self._data, self._content = data, content
        self._widths: dict[str, int] = {
            name: np.arange(data.fields[name].channels)[channels].size for name, channels in content.items()
        }
        self._whole = CopyFinder(data, copy_steps(data, content))
        names = sorted(content, key=self._widths.__getitem__, reverse=True)
        self._halves: list[tuple[list[str], CopyFinder]] = []
        for half, other_half in (names[::2], names[1::2]), (names[1::2], names[::2]):
            if half and any(map(self._is_minor, other_half)):
                length = copy_steps(data, {name: content[name] for name in half})
                self._halves.append((half, CopyFinder(data, length, KEPT_STRETCHES_OF_A_HALF)))
        self._searches = [(names, self._whole), *self._halves] if names else []

    def stretches_of(self, position: int, hashes: Mapping[str, Hashes]) -> list[Stretches]:
        """What ``add`` takes, from one trajectory's hash of each step of each field."""
        return [
            finder.stretches_of(position, np.add.reduce([hashes[name] for name in names]))
            for names, finder in self._searches
        ]

    def add(self, stretches: Sequence[Stretches]) -> None:
        for (_, finder), found in zip(self._searches, stretches, strict=True):
            finder.add(found)

    def notes(self) -> Iterator[str]:
        return self._whole.notes()

    def findings(self) -> Iterator[Finding]:
        found = {(f.trajectory, f.other): f for f in self._whole.findings()}
        for _, finder in self._halves:
            for finding in finder.findings():
                pair = finding.trajectory, finding.other
                if pair not in found and pair[::-1] not in found and (name := self._changed_field(finding)):
                    message = f"{finding.message.removesuffix('.')}, except in {name}."
                    found[pair] = dataclasses.replace(finding, message=message)
        return iter(found.values())

    def _is_minor(self, name: str) -> bool:
        return 2 * self._widths[name] <= sum(self._widths.values())

    def _changed_field(self, finding: Finding) -> str | None:
        assert finding.trajectory and finding.other and finding.steps and finding.other_steps
        changed = [
            name
            for name in self._content
            if not np.array_equal(
                self._changing_rows(name, finding.trajectory, finding.steps),
                self._changing_rows(name, finding.other, finding.other_steps),
            )
        ]
        return changed[0] if len(changed) == 1 and self._is_minor(changed[0]) else None

    def _changing_rows(self, name: str, id: str, steps: tuple[int, int]) -> Hashes:
        """The hashes of a field over some steps. Repeats count once, as in the search for copies."""
        blocks = self._data.fields[name].blocks(steps[1] + 1 - steps[0])
        rows = (self._data.read(id, name, steps[0] + start, steps[0] + stop) for start, stop in blocks)
        hashes = np.concatenate(
            [hash_rows(block.reshape(len(block), -1)[:, self._content[name]]) for block in rows]
        )
        return np.compress(np.append(True, hashes[1:] != hashes[:-1]), hashes)
