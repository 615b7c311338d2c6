"""The audit's pass over every number: copies, NaNs and dead channels."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore._base.arrays import first_nonfinite
from dynexplore._base.wording import count, some
from dynexplore.analysis.audits.hashing import hash_rows
from dynexplore.analysis.audits.near_copies import NearCopyFinder
from dynexplore.analysis.audits.report import Finding
from dynexplore.analysis.examination.columns import quietly
from dynexplore.analysis.examination.motion import without_clocks
from dynexplore.data.catalog import Field, extra_rows
from dynexplore.data.reader import Piece
from dynexplore.data.step_columns import read_usable
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.errors import DatasetChangedError, DatasetError
from dynexplore.sampling.normalize.statistics import rounding_noise


def audited_fields(data: TrajectorySet) -> dict[str, Field]:
    """Cameras of whole numbers cannot hold a NaN, and are read only if there is nothing else to compare."""
    fields = {name: data.fields[name] for name in data.full_names(None) if data.fields[name].channels}
    has_signal = any(not field.is_image and _is_content(field) for name, field in fields.items())
    return {n: f for n, f in fields.items() if not has_signal or not f.is_image or f.dtype.kind == "f"}


def _is_content(field: Field) -> bool:
    return field.dtype.kind != "b" and field.is_measured


class Scan:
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
        return read_usable(self._data.select([id]))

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
