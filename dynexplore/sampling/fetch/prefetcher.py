"""Getting large rows: asking a pool for those that are missing, ahead of need, and copying them out."""

import itertools
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dynexplore._base.pool import Pool, Task
from dynexplore.data.slots import Indices
from dynexplore.errors import DatasetError
from dynexplore.sampling.fetch.decoding import NO_ROOM, DecodeContext, DecodedField, DecodeJob
from dynexplore.sampling.fetch.scratch import Scratch

# So much work is queued for each thread, so that none is ever idle. Past either limit, only the batches that come
# next are requested.
ROWS_AHEAD, SCRATCH_BYTES = 128, 32 << 20
ROWS_PER_JOB = 16
# With groups of so many steps, a job is worth sending to the decoder that has the group's earlier frames.
LONG_GROUP = 8


class Need(NamedTuple):
    """The rows of a field that some samples hold, in the order of the samples."""

    field: DecodedField
    rows: Indices


@dataclass
class Counts:
    """Of rows that were ``delivered``, how many ``missed`` the cache, and how many were ``decoded`` for them."""

    delivered: int = 0
    missed: int = 0
    decoded: int = 0
    is_cache_short: bool = False


@dataclass(slots=True)
class _Requested:
    """A row that the pool was asked for. Its ``cell`` in the scratch memory is 0 if it goes to the cache."""

    task: Task
    cell: int
    last_turn: int


class _Portion(NamedTuple):
    """The rows of one job. ``due`` says how far into the turn the first is needed, from 0 to 1."""

    due: float
    field: DecodedField
    rows: list[int]


class Prefetcher:
    """Serves one pass of a loader, or one direct read. One thread uses it, and any may close it.

    A turn is some batches whose rows are requested together. Turns are numbered from 0.

    Args:
        reads_on: Whether each turn goes on in the trajectories where the turn before it stopped.
    """

    def __init__(
        self,
        fields: Iterable[DecodedField],
        threads: int,
        *,
        in_processes: bool = False,
        reads_on: bool = False,
    ) -> None:
        self._numbers = {field: number for number, field in enumerate(dict.fromkeys(fields))}
        self._scratch, self._reads_on, self.counts = Scratch(), reads_on, Counts()
        self._pool = Pool(
            DecodeContext(list(self._numbers), self._scratch.file),
            threads,
            in_processes=in_processes and all(field.can_leave_process for field in self._numbers),
            imports=["torch"] if any(field.resized.size for field in self._numbers) else [],
        )
        self._turn = 0
        self._requested: dict[DecodedField, dict[int, _Requested]] = defaultdict(dict)
        self._needs_by_turn: dict[int, list[Need]] = defaultdict(list)
        self._uncounted: dict[Task, DecodedField] = {}
        # The fields whose rows go to the scratch memory, since they have no cache or it is full.
        self._full = {field for field in self._numbers if field.cache is None}

    @property
    def wants_more(self) -> bool:
        """Whether a thread might soon be idle, and there is memory for more rows."""
        waiting, threads = max(self._pool.backlog, self._scratch.cells), self._pool.threads
        return waiting < ROWS_AHEAD * threads and self._scratch.nbytes < SCRATCH_BYTES * threads

    def request(self, needs: Iterable[Need], turn: int) -> None:
        """Start on the rows that are missing, in the order in which the turn's samples need them."""
        by_field = defaultdict(list)
        for field, rows in needs:
            by_field[field].append(rows)
        portions = [own for field, parts in by_field.items() for own in self._missing(field, parts, turn)]
        for portion in sorted(portions, key=lambda portion: portion.due):
            self._submit(portion, turn, is_urgent=False)

    def take(self, need: Need, out: NDArray[Any]) -> None:
        """Fill the contiguous ``out`` with rows of the current turn.

        What a request did not bring, for lack of room or because of damage nearby, is requested again, alone.
        So an error belongs to the batch that has the damaged row.
        """
        field, rows = need.field, need.rows.reshape(-1)
        for attempt in itertools.count():
            cells = self._wait(field, rows, is_strict=attempt > 0)
            # Each place is some memory, and where each row starts in it, or 0 for a row that is not there.
            places = [(self._scratch.file.mapped(self._scratch.end), cells)] if cells.any() else []
            if field.plain_cache and not cells.all():
                places.append(field.plain_cache.locate(rows))
            if places and np.any([starts for _, starts in places], axis=0).all():
                break
            for portion in self._missing(field, [rows], self._turn):
                self._submit(portion, self._turn, is_urgent=True)
        flat = out.reshape(len(rows), -1).view(np.uint8)
        for memory, starts in places:
            _copy_out(memory, starts, flat)
        self.counts.delivered += len(rows)
        self.counts.missed += 0 if field.cache else len(rows)

    def end_turn(self) -> None:
        """Free the scratch memory of the rows that no later turn has requested."""
        for field, rows in self._needs_by_turn.pop(self._turn, ()):
            requested = self._requested[field]
            for row in rows.tolist():
                if (own := requested.get(row)) and own.last_turn == self._turn:
                    self._join(own.task, is_strict=False)  # It may still write to the cell.
                    self._forget(field, row)
        self._turn += 1

    def close(self) -> None:
        self._pool.close()

    def free(self) -> None:
        """Give the scratch memory back now, once it is closed and no thread takes rows any more."""
        self._scratch.file.discard()

    def _missing(self, field: DecodedField, parts: list[Indices], turn: int) -> list[_Portion]:
        """The rows that are neither in the cache nor on their way. Those on their way are held for this turn too."""
        rows = np.concatenate([part.reshape(-1) for part in parts])
        dues = np.concatenate([np.arange(part.size) / part.size for part in parts])
        rows, firsts = np.unique(rows, return_index=True)
        dues, requested = dues[firsts], self._requested[field]
        if field.plain_cache:
            is_missing = field.plain_cache.missing(rows)
            rows, dues = rows[is_missing], dues[is_missing]
            if not len(rows):
                return []
        if field not in self._full and field.cache and not field.cache.has_room(field.form.row_bytes):
            self._full.add(field)
        self._needs_by_turn[turn].append(Need(field, rows))
        is_new = np.ones(len(rows), bool)
        for place, row in enumerate(rows.tolist()):
            if own := requested.get(row):
                own.last_turn, is_new[place] = max(own.last_turn, turn), False
        return self._in_portions(field, rows[is_new], dues[is_new])

    def _in_portions(self, field: DecodedField, rows: Indices, dues: NDArray[np.float64]) -> list[_Portion]:
        """Sorted rows as jobs. Those that may share a group stay together, and short stretches are joined."""
        is_first = np.diff(field.trajectories_of(rows), prepend=-1) != 0
        edges = np.flatnonzero(is_first | (np.diff(rows, prepend=0) > field.group_steps))
        listed, dues = rows.tolist(), np.minimum.reduceat(dues, edges)
        stretches = sorted(zip(dues.tolist(), itertools.pairwise([*edges.tolist(), len(rows)]), strict=True))
        is_long = field.group_steps >= LONG_GROUP
        least = 1 if is_long else min(ROWS_PER_JOB, len(rows) // max(1, self._pool.threads))
        joined: list[_Portion] = []
        for due, (start, stop) in stretches:
            if not joined or len(joined[-1].rows) >= least:
                joined.append(_Portion(due, field, []))
            joined[-1].rows.extend(listed[start:stop])
        return joined

    def _submit(self, portion: _Portion, turn: int, *, is_urgent: bool) -> None:
        field, rows = portion.field, sorted(portion.rows)
        requested, fills = self._requested[field], field not in self._full and not is_urgent
        cells = None if fills and field.plain_cache else self._scratch.lend(len(rows), field.form.row_bytes)
        reads_on = self._reads_on and not fills and field.group_steps >= LONG_GROUP
        before = requested.get(rows[0] - 1) if reads_on and not is_urgent else None
        job = DecodeJob(self._numbers[field], rows, fills, cells, reads_on)
        task = self._pool.submit(job, len(rows), after=before.task if before else None, is_urgent=is_urgent)
        self._uncounted[task] = field
        self.counts.is_cache_short |= field in self._full
        for row, cell in zip(rows, cells or [0] * len(rows), strict=True):
            requested[row] = _Requested(task, cell, turn)

    def _wait(self, field: DecodedField, rows: Indices, *, is_strict: bool) -> Indices:
        """Wait for whatever was requested of the rows. Returns the cell of each, or 0."""
        cells, requested = np.zeros(len(rows), np.int64), self._requested[field]
        for place, row in enumerate(rows.tolist() if requested else ()):
            if own := requested.get(row):
                if self._join(own.task, is_strict=is_strict) and own.cell:
                    cells[place] = own.cell
                else:
                    self._forget(field, row)
        return cells

    def _join(self, task: Task, *, is_strict: bool) -> bool:
        """Wait for a task, and count what it decoded. If it met damage, raise that when strict, or return False."""
        field = self._uncounted.pop(task, None)
        try:
            results = task.join()
        except DatasetError:
            if is_strict:
                raise
            return False
        if field:
            decoded = [number for number in results if number >= 0]
            self.counts.decoded += sum(decoded)
            self.counts.missed += len(decoded) if field.cache else 0
            if NO_ROOM in results:
                self._full.add(field)
        return True

    def _forget(self, field: DecodedField, row: int) -> None:
        if cell := self._requested[field].pop(row).cell:
            self._scratch.take_back(cell, field.form.row_bytes)


def _copy_out(memory: NDArray[np.uint8], starts: Indices, out: NDArray[np.uint8]) -> None:
    """Fill each row of ``out`` whose start is not 0.

    NumPy copies them, because PyTorch's threads would spin on the cores that decode.
    """
    size = out.shape[1]
    numbers, shifts = np.divmod(starts, size)
    # The rows lie on one grid, so that the memory is a table of them. A write that was cut short starts another.
    for shift in np.unique(shifts[starts > 0]).tolist():
        table = memory[shift : len(memory) - (len(memory) - shift) % size].reshape(-1, size)
        if (chosen := (shifts == shift) & (starts > 0)).all():
            table.take(numbers, axis=0, out=out, mode="clip")
        else:
            out[chosen] = table.take(numbers[chosen], axis=0)
