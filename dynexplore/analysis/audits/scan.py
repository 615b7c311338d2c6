"""The audit's pass over every number, which finds copies, NaNs and channels that never change in train."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dynexplore._base.arrays import first_nonfinite
from dynexplore._base.wording import count, some
from dynexplore.analysis.audits.copies import Stretches
from dynexplore.analysis.audits.hashing import hash_rows
from dynexplore.analysis.audits.near_copies import NearCopyFinder
from dynexplore.analysis.audits.report import Finding
from dynexplore.analysis.examination.columns import allowing_nan
from dynexplore.analysis.examination.every_core import on_every_core
from dynexplore.analysis.examination.motion import non_clock_channels
from dynexplore.analysis.reading import usable_rows, usable_steps
from dynexplore.data.catalog import Field, extra_rows
from dynexplore.data.reader import TRAJECTORIES_AT_ONCE, Piece
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.errors import DatasetChangedError, DatasetError
from dynexplore.sampling.normalize.statistics import rounding_noise

JOB_BYTES = 32 << 20  # About how much one job reads, at most.

Extremes = tuple[NDArray[Any], NDArray[Any]]  # The lowest and the highest value of each channel.


def audited_fields(data: TrajectorySet) -> dict[str, Field]:
    """The fields that the scan reads.

    Cameras of whole numbers cannot hold a NaN, so they are read only if there is nothing else to find copies by.
    """
    fields = {name: data.fields[name] for name in data.full_names(None) if data.fields[name].channels}
    has_signal = any(not field.is_image and _tells_copies(field) for field in fields.values())
    return {n: f for n, f in fields.items() if not has_signal or not f.is_image or f.dtype.kind == "f"}


def _tells_copies(field: Field) -> bool:
    """Indexes, clocks and flags do not: a copy may be numbered anew, and many trajectories have the same flags."""
    return field.dtype.kind != "b" and field.is_measured


class ScannedTrajectory(NamedTuple):
    """What the scan keeps of one trajectory. One that is damaged has nothing but its faults."""

    faults: list[Finding]
    extremes: Sequence[tuple[str, Extremes]] = ()
    stretches: Sequence[Stretches] = ()

    @property
    def is_damaged(self) -> bool:
        return any(fault.code == "unreadable" for fault in self.faults)


class Scan:
    """Reads every trajectory, and calls ``tick`` after each.

    Attributes:
        faults: The NaNs and infinities, and the trajectories that cannot be read.
        readable: The trajectories that could be read whole.
    """

    def __init__(self, data: TrajectorySet, tick: Callable[[], object]) -> None:
        self._data, self._fields = data, audited_fields(data)
        channels = {
            name: non_clock_channels(data, name) for name, f in self._fields.items() if _tells_copies(f)
        }
        signals = {name: chosen for name, chosen in channels.items() if chosen is not None}
        # By field, the channels that must match in a copy. If all look like clocks, they are all that there is.
        self._compared = signals or dict.fromkeys(channels, slice(None))
        self._copy_finder = NearCopyFinder(data, self._compared)
        self._in_train: dict[str, Extremes] = {}
        self._held_out: dict[str, Extremes] = {}
        self.faults: list[Finding] = []
        readable = []
        for position, scanned in enumerate(self._on_every_core()):
            self.faults += scanned.faults
            if not scanned.is_damaged:
                readable.append(data.ids[position])
                self._add(scanned, self._in_train if data.splits[position] == "train" else self._held_out)
            tick()
        self.readable = data.select(readable)

    def copies(self) -> list[Finding]:
        return list(self._copy_finder.findings())

    def notes(self) -> Iterator[str]:
        if unread := [name for name in self._data.fields_of("picture") if name not in self._fields]:
            yield f"In the search for copies, cameras were compared only where all else matched: {some(unread, 4)}."
        if len(self._data) and not self._compared:
            yield "It has only index, clock and flag columns, so leaks and duplicates could not be decided."
        yield from self._copy_finder.notes()

    def constant_channels(self, notes: list[str]) -> Iterator[Finding]:
        """The channels that change only outside train. Those that change nowhere are added to ``notes``."""
        everywhere = []
        for name, field in self._fields.items():
            if name not in self._in_train:
                continue
            low, high = self._in_train[name]
            other_low, other_high = self._held_out.get(name, (low, high))
            is_constant = low == high
            if field.dtype.kind == "f":
                noise = rounding_noise(low, high, field.dtype)
                with allowing_nan():
                    is_constant |= high - low <= noise
                low, high = low - noise, high + noise
            moves = (other_low < low) | (other_high > high)
            everywhere += [f"{name} {field.label(c)}" for c in np.flatnonzero(is_constant & ~moves).tolist()]
            if len(channels := np.flatnonzero(is_constant & moves)):
                yield self._first_change(name, channels, low[channels], high[channels])
        if everywhere:
            channel_count = count(len(everywhere), "channel")
            notes.append(f"{channel_count} constant in every split: {some(everywhere, 6)}.")

    def _on_every_core(self) -> Iterator[ScannedTrajectory]:
        data, fields = self._data, self._fields.values()
        pictures = data.lengths * sum(field.row_bytes for field in fields if field.is_image)
        numbers = data.lengths * sum(field.row_bytes for field in fields if not field.is_image)
        starts_job = np.arange(len(data)) % TRAJECTORIES_AT_ONCE == 0
        starts_job[1:] |= np.diff(np.cumsum(pictures + numbers) // JOB_BYTES) > 0
        return on_every_core(
            self._scan, data, starts_job, picture_bytes=int(pictures.sum()), number_bytes=int(numbers.sum())
        )

    def _scan(self, positions: range) -> Iterator[ScannedTrajectory]:
        """This runs in any process, so it changes nothing."""
        data, blocks = self._data, None
        for position in positions:
            if blocks is None:
                blocks = data.select(data.ids[position : positions.stop]).stream(list(self._fields))
            id, length = data.ids[position], int(data.lengths[position])
            # The blocks are counted, since peeking at the next would blame this trajectory for its damage.
            size = sum(len(list(f.blocks(length + extra_rows(name)))) for name, f in self._fields.items())
            faults: list[Finding] = []
            try:
                scanned = self._scan_one(position, itertools.islice(blocks, size), faults)
            except DatasetChangedError:
                raise
            except DatasetError as error:
                faults.append(Finding("unreadable", f"{id!r} cannot be read: {error}", offenders=(id,)))
                scanned, blocks = ScannedTrajectory(faults), None  # The error has ended the stream.
            yield scanned

    def _scan_one(
        self, position: int, blocks: Iterator[tuple[Piece, NDArray[Any]]], faults: list[Finding]
    ) -> ScannedTrajectory:
        """``faults`` is the caller's, so that those found before any damage are not lost."""
        id = self._data.ids[position]
        usable = usable_steps(self._data, id)
        is_all_usable = usable.all()
        hashes = {name: np.zeros(len(usable) + 1, np.uint64) for name in self._compared}
        extremes = []
        for (_, name, start, stop), block in blocks:
            field = self._fields[name]
            rows = real = block.reshape(len(block), -1)
            if not is_all_usable:
                is_real = usable_rows(usable, start, stop)
                rows, real = np.where(is_real[:, None], rows, 0), rows[is_real]
            if (found := first_nonfinite(rows)) and not any(fault.field == name for fault in faults):
                row, channel, value = found
                step = start + row
                message = f"{name} of {id!r} is {value} at step {step}, channel {field.label(channel)}."
                fault = Finding("nonfinite", message, id, (step, step), name, (channel,), offenders=(id,))
                faults.append(fault)
            if name in self._compared:
                hashes[name][start:stop] = hash_rows(rows[:, self._compared[name]], name)
            if field.is_measured and not field.is_image and len(real):
                extremes.append((name, (np.fmin.reduce(real), np.fmax.reduce(real))))
        of_steps = {name: column[:-1] for name, column in hashes.items()}  # A state's final row is no step.
        return ScannedTrajectory(faults, extremes, self._copy_finder.stretches_of(position, of_steps))

    def _add(self, scanned: ScannedTrajectory, extremes: dict[str, Extremes]) -> None:
        for name, (low, high) in scanned.extremes:
            old_low, old_high = extremes.get(name, (low, high))
            extremes[name] = np.fmin(low, old_low), np.fmax(high, old_high)
        self._copy_finder.add(scanned.stretches)

    def _first_change(
        self, name: str, channels: NDArray[Any], low: NDArray[Any], high: NDArray[Any]
    ) -> Finding:
        data = self.readable
        held_out = data.select(
            id for id, split in zip(data.ids, data.splits, strict=True) if split != "train"
        )
        for piece, block in held_out.stream([name]):
            id = data.reader.catalog.ids[piece.trajectory]
            rows = block.reshape(len(block), -1)[:, channels]
            moved = ((rows < low) | (rows > high)).any(axis=1)
            moved &= usable_rows(usable_steps(data, id), piece.start, piece.stop)
            if moved.any():
                break
        step = piece.start + int(moved.argmax())
        labels = [self._fields[name].label(c) for c in channels.tolist()]
        message = (
            f"{name} {some(labels)} never changes in train, but does in {data.split_of(id)}, from step "
            f"{step} of {id!r}. A model cannot learn what that means, and train gives no scale for it."
        )
        return Finding("constant_channel", message, id, (step, step), name, tuple(channels.tolist()))
