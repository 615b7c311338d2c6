"""``audit_dataset``: leaks, duplicates, gaps in time, NaNs and dead channels, in one pass."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore._base.arrays import first_nonfinite
from dynexplore._base.progress import ticking
from dynexplore._base.wording import count, some
from dynexplore.analysis.audits.clocks import time_gaps, without_clocks
from dynexplore.analysis.audits.damage import lost_data, undecodable
from dynexplore.analysis.audits.hashing import hash_rows
from dynexplore.analysis.audits.near_copies import NearCopyFinder
from dynexplore.analysis.audits.report import AuditReport, Finding
from dynexplore.analysis.audits.teleoperation import recording_faults
from dynexplore.analysis.pictures import cameras
from dynexplore.analysis.quality.motion import quietly
from dynexplore.data.catalog import Field, bare_name, extra_rows
from dynexplore.data.reader import Piece
from dynexplore.data.splits import SPLITS
from dynexplore.data.step_columns import read_usable
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.datasets.opening import DatasetLike, open_dataset
from dynexplore.errors import DatasetChangedError, DatasetError
from dynexplore.sampling.normalize.statistics import rounding_noise

NOTED_PROBLEMS = 8
CODEC_ERROR = 3  # The mean difference in levels that encoding a picture again can make.


def audit_dataset(
    data: DatasetLike,
    *,
    group_by: str | None = None,
    progress: bool | Callable[[float], object] = True,
    all_frames: bool = False,
) -> AuditReport:
    """Stream through a dataset and report its faults.

    The codes are ``unreadable``, ``split_leak``, ``duplicate``, ``time_gap``, ``wrong_rate``, ``empty_split``,
    ``nonfinite``, ``constant_channel``, ``absent_array``, ``blank_camera``, ``frozen_camera`` and ``stale_frames``.
    Steps that are excluded or not ``valid`` are passed over.

    Args:
        group_by: A metadata key, such as a scene or an operator, whose values must not span two splits.
        progress: Show a progress bar, or call this with the share that is done.
        all_frames: Decode every picture. By default 1 GiB of them is, and every video's index is checked.
    """
    whole = open_dataset(data)
    grouped = list(_group_leaks(whole, group_by)) if group_by else []
    lost, fields = lost_data(whole), audited_fields(whole)
    # What is known to be unreadable is not reported again. A lost camera leaves the signals to be audited.
    unreadable = {id for f in lost if f.code == "unreadable" and f.field in fields for id in f.offenders}
    data = whole.select(id for id in whole.ids if id not in unreadable) if unreadable else whole
    scan = _Scan(data)
    with ticking(progress, "Auditing", len(data)) as tick:
        for _ in scan.run():
            tick()
    notes = [*scan.notes(), *scan.finder.notes()]
    blamed = {id for finding in lost if finding.code == "unreadable" for id in finding.offenders}
    faults = [
        fault for fault in scan.faults if fault.code != "unreadable" or fault.offenders[0] not in blamed
    ]
    readable, unread = scan.readable(), [name for name in cameras(data) if name not in fields]
    if unread and not data.reader.catalog.checksum:  # A checksum has covered the pictures too.
        faults += undecodable(
            readable.select(id for id in readable.ids if id not in blamed),
            unread,
            notes,
            all_frames=all_frames,
        )
    findings = [
        *lost,
        *_seen_alike(data, scan.finder.findings(), notes),
        *grouped,
        *time_gaps(readable, notes),
        *faults,
        *scan.constants(notes),
        *recording_faults(
            readable.select(id for id in readable.ids if id not in blamed), notes, all_frames=all_frames
        ),
    ]
    if "train" not in whole.splits:
        findings.append(Finding("empty_split", "No trajectory is in train."))
    if absent := [split for split in SPLITS[1:] if split not in whole.splits]:
        shares = "validation=0.1" if len(absent) == 2 else "validation=0.1, test=0.1"
        notes.append(f"No trajectory is in {' or '.join(absent)}. data.resplit({shares}) holds some out.")
    return AuditReport(whole.name, tuple(findings), (*notes, *_remarks(whole)), _accounting(whole))


def _remarks(data: TrajectorySet) -> list[str]:
    notes = []
    if data.split_seed is not None:
        notes.append(
            f"The splits were assigned here with seed {data.split_seed}; they are not stored in the dataset."
        )
    remarks = [problem for problem in data.problems if not problem.is_damage and not problem.finding]
    notes += [f"{str(problem).removesuffix('.')}." for problem in remarks[:NOTED_PROBLEMS]]
    if len(remarks) > NOTED_PROBLEMS:
        notes.append(f"data.problems has {len(remarks) - NOTED_PROBLEMS:,} more in which nothing is lost.")
    return notes


def _accounting(data: TrajectorySet) -> dict[str, int]:
    found = len(data.reader.catalog.ids) + sum(problem.episodes for problem in data.problems)
    return {"found": found, "left_out": found - len(data), **{s: data.splits.count(s) for s in SPLITS}}


def audited_fields(data: TrajectorySet) -> dict[str, Field]:
    """Cameras of whole numbers cannot hold a NaN, and are read only if there is nothing else to compare."""
    fields = {name: data.fields[name] for name in data.full_names(None) if data.fields[name].channels}
    has_signal = any(not field.is_image and _is_content(field) for name, field in fields.items())
    return {n: f for n, f in fields.items() if not has_signal or not f.is_image or f.dtype.kind == "f"}


def _is_content(field: Field) -> bool:
    return field.dtype.kind != "b" and field.is_measured


class _Scan:
    """What is kept from one trajectory to the next: the hashes of stretches, and each channel's range in each split."""

    def __init__(self, data: TrajectorySet) -> None:
        self._data, self.fields, self.position = data, audited_fields(data), 0
        content = {name: without_clocks(data, name) for name, f in self.fields.items() if _is_content(f)}
        self._content = {
            name: channels for name, channels in content.items() if channels is not None
        } or dict.fromkeys(content, slice(None))
        self._measured = {
            name for name, field in self.fields.items() if field.is_measured and not field.is_image
        }
        self.finder = NearCopyFinder(data, self._content)
        self.faults: list[Finding] = []
        self._ranges: dict[tuple[str, bool], tuple[NDArray[Any], NDArray[Any]]] = {}
        self._has_valid = "valid" in map(bare_name, data.fields) or bool(data.decisions.cuts)

    def run(self) -> Iterator[None]:
        """Scan a trajectory per step. One that cannot be read is a finding, and the rest are still scanned."""
        data = self._data
        while self.position < len(data) and self.fields:
            stream = data.select(data.ids[self.position :]).stream(list(self.fields))
            try:
                for length in data.lengths[self.position :].tolist():
                    # Counted, not grouped: looking ahead would blame this one for the next one's damage.
                    blocks = sum(len(list(f.blocks(length + extra_rows(n)))) for n, f in self.fields.items())
                    self._add(itertools.islice(stream, blocks))
                    yield
            except DatasetChangedError:
                raise
            except DatasetError as error:
                id = data.ids[self.position]
                self.faults.append(Finding("unreadable", f"{id!r} cannot be read: {error}", offenders=(id,)))
                self.position += 1
                yield

    def readable(self) -> TrajectorySet:
        """The trajectories that the scan could read whole."""
        damaged = {fault.offenders[0] for fault in self.faults if fault.code == "unreadable"}
        return self._data.select([id for id in self._data.ids if id not in damaged])

    def _add(self, pieces: Iterator[tuple[Piece, NDArray[Any]]]) -> None:
        id, length = self._data.ids[self.position], int(self._data.lengths[self.position])
        hashes = {name: np.zeros(length + 1, np.uint64) for name in self._content}
        valid, faulty = self._valid(id), set()
        ranges = []  # They count only once the whole trajectory has been read.
        for (_, name, start, stop), block in pieces:
            rows = _masked(block, valid, start)
            if name not in faulty and (
                found := first_nonfinite(rows.filled(0) if np.ma.isMA(rows) else rows)
            ):
                faulty.add(name)
                step, label = start + found[0], self.fields[name].label(found[1])
                message = f"{name} of {id!r} is {found[2]} at step {step}, channel {label}."
                self.faults.append(
                    Finding("nonfinite", message, id, (step, step), name, (found[1],), offenders=(id,))
                )
            if name in self._content:
                hashes[name][start:stop] = hash_rows(np.ma.filled(rows, 0)[:, self._content[name]], name)
            if name in self._measured:
                real = rows.data[~np.ma.getmaskarray(rows)[:, 0]] if np.ma.isMA(rows) else rows
                if len(real):
                    ranges.append((name, np.fmin.reduce(real), np.fmax.reduce(real)))
        for name, low, high in ranges:
            key = name, self._data.splits[self.position] == "train"
            old_low, old_high = self._ranges.get(key, (low, high))
            self._ranges[key] = np.fmin(low, old_low), np.fmax(high, old_high)
        self.finder.add(self.position, {name: column[:length] for name, column in hashes.items()})
        self.position += 1

    def notes(self) -> Iterator[str]:
        if unread := [
            name for name, field in self._data.fields.items() if field.is_image and name not in self.fields
        ]:
            yield f"In the search for copies, cameras were compared only where all else matched: {some(unread, 4)}."
        if len(self._data) and not self._content:
            yield "It has only index, clock and flag columns, so leaks and duplicates could not be decided."

    def constants(self, notes: list[str]) -> Iterator[Finding]:
        everywhere = []
        for name in self.fields:
            if (name, True) in self._ranges:
                low, high = self._ranges[name, True]
                other_low, other_high = self._ranges.get((name, False), (low, high))
                if (dtype := self.fields[name].dtype).kind == "f":
                    noise = rounding_noise(low, high, dtype)
                    with quietly():
                        is_still = (low == high) | (high - low <= noise)
                    low, high = low - noise, high + noise
                else:
                    is_still = low == high
                moves = (other_low < low) | (other_high > high)
                everywhere += [
                    f"{name} {self.fields[name].label(c)}" for c in np.flatnonzero(is_still & ~moves).tolist()
                ]
                if len(channels := np.flatnonzero(is_still & moves)):
                    yield self._first_change(name, channels, low[channels], high[channels])
        if everywhere:
            notes.append(
                f"{count(len(everywhere), 'channel')} constant in every split: {some(everywhere, 6)}."
            )

    def _valid(self, id: str) -> NDArray[Any] | None:
        return read_usable(self._data.select([id])) if self._has_valid else None

    def _first_change(
        self, name: str, channels: NDArray[Any], low: NDArray[Any], high: NDArray[Any]
    ) -> Finding:
        data = self.readable()
        held_out = data.select(
            [id for id, split in zip(data.ids, data.splits, strict=True) if split != "train"]
        )
        for piece, block in held_out.stream([name]):
            id = data.reader.catalog.ids[piece.trajectory]
            rows = _masked(block, self._valid(id), piece.start)[:, channels]
            if (moved := np.ma.filled((rows < low) | (rows > high), False).any(axis=1)).any():
                break
        step = piece.start + int(moved.argmax())
        labels = [self.fields[name].label(c) for c in channels.tolist()]
        message = (
            f"{name} {some(labels)} never changes in train, but does in {data.split_of(id)}, from step "
            f"{step} of {id!r}. A model cannot learn what that means, and train gives no scale for it."
        )
        return Finding("constant_channel", message, id, (step, step), name, tuple(channels.tolist()))


def _masked(block: NDArray[Any], valid: NDArray[Any] | None, start: int) -> Any:
    """The block as ``[row, channel]``, masked where the trajectory's steps are not valid."""
    rows = block.reshape(len(block), -1)
    if valid is None:
        return rows
    invalid = valid.take(np.arange(start, start + len(rows)), mode="clip") == 0
    return np.ma.array(rows, mask=np.broadcast_to(invalid[:, None], rows.shape)) if invalid.any() else rows


def _seen_alike(data: TrajectorySet, findings: Iterator[Finding], notes: list[str]) -> list[Finding]:
    """The copies that the cameras bear out. The same motion in another scene is a different episode."""
    unread = [name for name in cameras(data) if name not in audited_fields(data)]
    confirmed, restaged, unseen = [], [], []
    for finding in findings:
        assert finding.trajectory and finding.other and finding.steps and finding.other_steps
        places = (finding.trajectory, sum(finding.steps) // 2), (finding.other, sum(finding.other_steps) // 2)
        pair, differences = f"{finding.trajectory} and {finding.other}", []
        for name in unread:
            try:
                picture, other = (data.read(id, name, step, step + 1).astype(float) for id, step in places)
                differences.append(np.abs(picture - other).mean())
            except DatasetError:
                unseen.append(f"{name} of {pair}")
        if max(differences, default=0) <= CODEC_ERROR:
            confirmed.append(finding)
        else:
            restaged.append(pair)
    if restaged:
        notes.append(
            f"These have the same signals but other pictures, and are not counted as copies: {some(restaged, 4)}."
        )
    if unseen:
        notes.append(f"These pictures cannot be read, and were not compared: {some(unseen, 4)}.")
    return confirmed


def _group_leaks(data: TrajectorySet, key: str) -> Iterator[Finding]:
    groups: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for id, split, value in zip(data.ids, data.splits, data.groups(key), strict=True):
        groups[value][split].append(id)
    for value, members in groups.items():
        first, *others = [split for split in SPLITS if split in members]
        if offenders := tuple(id for split in others for id in members[split]):
            where = " and ".join(f"{split} ({some(members[split], 3)})" for split in (first, *others))
            yield Finding(
                "split_leak",
                f"{key} = {value} is in {where}.",
                offenders[0],
                other=members[first][0],
                offenders=offenders,
            )
