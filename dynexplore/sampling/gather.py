"""Filling a batch's slots: from the cache where it has room, and otherwise from the format."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from dynexplore.data.catalog import MAX_READ_BYTES, extra_rows
from dynexplore.data.reader import PAGE_STEPS, Request
from dynexplore.data.slots import Indices, Slots
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.sampling import buffers
from dynexplore.sampling.cache import Cache, Table
from dynexplore.sampling.feeds import Feed, delivered_form, resize

MAX_BATCH_BYTES = 4 * MAX_READ_BYTES
FILL_BYTES = 64 << 20  # Read at once for the cache, before resizing.
SMALL_ROW_BYTES = 4096  # A whole trajectory of such rows costs little more to read than one.
CPU = torch.device("cpu")


class Gather:
    """Delivers ``feeds`` of ``data``. Threads may share it, and another process starts with an empty cache.

    Args:
        used: bool ``[N]``, the trajectories that will be asked for. Only they take room in the cache.
        page_steps: The most rows that one read of the format may cover.
    """

    def __init__(
        self,
        data: TrajectorySet,
        feeds: Iterable[Feed],
        cache: Cache | None = None,
        *,
        used: NDArray[np.bool_] | None = None,
        page_steps: int = PAGE_STEPS,
    ) -> None:
        self._data, self._cache, self._page_steps = data, cache, page_steps
        self._used = np.ones(len(data), bool) if used is None else used
        self._forms = {feed: delivered_form(data.fields[feed.field], feed.size) for feed in feeds}
        self._row_bytes = {feed: form.row_bytes for feed, form in self._forms.items()}
        self._tables: dict[int, dict[Feed, Table]] = {}  # By process.
        self._preloaded: Cache | None = None
        self._pid = os.getpid()

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_tables": {}, "_preloaded": None}

    @property
    def device(self) -> torch.device:
        """Where batches are delivered. Another process cannot use this one's GPU memory."""
        cache = self._preloaded or self._cache
        return cache.device if cache and self._pid == os.getpid() else CPU

    @property
    def has_pictures(self) -> bool:
        return any(form.is_image for form in self._forms.values())

    @property
    def nbytes(self) -> int:
        """What a cache needs to hold everything."""
        return sum(int(self._sizes(feed).sum()) * size for feed, size in self._row_bytes.items())

    @property
    def is_preloaded(self) -> bool:
        return self._preloaded is not None and self._pid == os.getpid()

    def preload(self, cache: Cache) -> None:
        """Read everything into ``cache`` now, also what could be mapped. Only this process will use it."""
        tables = self._reserve(cache, self._forms)
        for feed, table in tables.items():
            self._fill(feed, table, np.arange(len(table.filled)))
        self._tables, self._preloaded, self._pid = {os.getpid(): tables}, cache, os.getpid()

    def gather(self, positions: Indices, asked: Sequence[tuple[Feed, Slots]]) -> list[torch.Tensor]:
        """An owned tensor ``[B, W, ...]`` for each feed and its slots. Sample b is of ``positions[b]``."""
        size = len(positions) * sum(slots.width * self._row_bytes[feed] for feed, slots in asked)
        if size > MAX_BATCH_BYTES:
            raise ValueError(f"This batch would take {size:,} bytes; the limit is {MAX_BATCH_BYTES:,}.")
        tables = self._own_tables()
        read = iter(self._read(positions, [(feed, slots) for feed, slots in asked if feed not in tables]))
        batch = [
            self._through(tables[feed], feed, positions, slots)
            if feed in tables
            else torch.from_numpy(next(read))
            for feed, slots in asked
        ]
        return batch if (device := self.device).type == "cpu" else [values.to(device) for values in batch]

    def _own_tables(self) -> dict[Feed, Table]:
        """Room is reserved at the first read, so that samples that are never read take none."""
        if (tables := self._tables.get(pid := os.getpid())) is None:
            tables = {}
            if self._cache and self._cache.device == self.device and self._used.any():
                reader, row = self._data.reader, int(self._data.rows[self._used.argmax()])
                on_cpu = self.device.type == "cpu"
                tables = self._reserve(
                    self._cache,
                    [
                        feed
                        for feed in self._forms
                        if feed.size or not (on_cpu and reader.is_mapped(row, feed.field))
                    ],
                )
            tables = self._tables.setdefault(pid, tables)
        return tables

    def _reserve(self, cache: Cache, feeds: Iterable[Feed]) -> dict[Feed, Table]:
        smallest_first = sorted(
            (feed for feed in feeds if self._row_bytes[feed]), key=self._row_bytes.__getitem__
        )
        tables = {feed: cache.table(self._forms[feed], self._sizes(feed)) for feed in smallest_first}
        return {feed: table for feed, table in tables.items() if table}

    def _sizes(self, feed: Feed) -> Indices:
        sizes: Indices = (self._data.lengths + extra_rows(feed.field)) * self._used
        return sizes

    def _through(self, table: Table, feed: Feed, positions: Indices, slots: Slots) -> torch.Tensor:
        """The slots by way of the cache, which first gets the rows that it lacks and has room for."""
        if table.has_gaps and not (kept := table.sizes[positions] > 0).all():
            shape = (len(slots), slots.width, *table.form.shape)
            values = torch.from_numpy(buffers.empty(shape, table.form.dtype))
            [values.numpy()[~kept]] = self._read(positions[~kept], [(feed, slots[~kept])])
            if kept.any():
                values.numpy()[kept] = self._through(table, feed, positions[kept], slots[kept]).numpy(
                    force=True
                )
            return values
        if not table.is_full:
            places = table.starts[positions, None] + slots.steps
            if (lacking := ~table.filled[places]).any():
                if table.form.row_bytes > SMALL_ROW_BYTES or feed.size:
                    self._fill(feed, table, np.unique(places[lacking]))
                else:
                    whole = np.unique(positions[lacking.any(axis=1)])
                    self._fill(
                        feed, table, np.concatenate([np.arange(*table.starts[n : n + 2]) for n in whole])
                    )
        return table.copy(positions, slots)

    def _fill(self, feed: Feed, table: Table, places: Indices) -> None:
        at_once = max(1, FILL_BYTES // max(64, self._data.fields[feed.field].row_bytes))
        for first in range(0, len(places), at_once):
            part = places[first : first + at_once]
            positions = table.starts.searchsorted(part, side="right") - 1
            [rows] = self._read(positions, [(feed, Slots.of_rows(part - table.starts[positions]))])
            table.store(part, rows)

    def _read(self, positions: Indices, asked: Sequence[tuple[Feed, Slots]]) -> list[NDArray[Any]]:
        if not asked:
            return []
        rows, fields, requests = self._data.rows[positions], self._data.reader.catalog.fields, []
        for feed, slots in asked:
            stored = fields[feed.field]
            out = buffers.empty((len(rows), slots.width, *stored.shape), stored.dtype)
            requests.append(Request(feed.field, rows, slots, out))
        self._data.reader.take(requests, self._page_steps)
        return [
            _resized(request.out, feed.size) if feed.size else request.out
            for (feed, _), request in zip(asked, requests, strict=True)
        ]


def _resized(values: NDArray[Any], size: tuple[int, int]) -> NDArray[Any]:
    pictures = np.ascontiguousarray(resize(values.reshape(-1, *values.shape[2:]), size))
    return pictures.reshape(*values.shape[:2], *pictures.shape[1:])
