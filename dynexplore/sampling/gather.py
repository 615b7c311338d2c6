"""Gathering from disk: through a mapping where the data is plain bytes in a store, else through ``read``."""

import itertools
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import torch

from dynexplore.data.catalog import MAX_READ_BYTES, Indices, Piece
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.sampling import buffers
from dynexplore.sampling.spans import Spans, copy_spans
from dynexplore.store.mapping import MappedStore
from dynexplore.store.reader import StoreReader

MAX_BATCH_BYTES = 4 * MAX_READ_BYTES


class DiskGather:
    """Fills batches from ``data``. One read through the format covers at most ``page_steps`` plus a span."""

    def __init__(self, data: TrajectorySet, page_steps: int) -> None:
        self._data, self._page_steps = data, page_steps
        self._fields = dict(data.fields)
        self._row_bytes = {name: field.row_bytes for name, field in data.fields.items()}

    def __reduce__(self) -> tuple[Any, ...]:
        return DiskGather, (self._data, self._page_steps)  # A mapping belongs to its process.

    @cached_property
    def _mapped(self) -> tuple[MappedStore, torch.Tensor, Mapping[str, int]] | None:
        reader = self._data.reader
        if isinstance(reader, StoreReader):
            with suppress(OSError):
                store = MappedStore(reader)
                return store, torch.from_numpy(store.memory), reader.columns
        return None

    def gather(self, positions: Indices, spans: Mapping[str, Spans]) -> dict[str, torch.Tensor]:
        """An owned CPU tensor ``[B, width, ...]`` per field. Span b is of ``data.ids[positions[b]]``."""
        size = len(positions) * sum(span.width * self._row_bytes[name] for name, span in spans.items())
        if size > MAX_BATCH_BYTES:
            raise ValueError(f"This batch would take {size:,} bytes; the limit is {MAX_BATCH_BYTES:,}.")
        rows = self._data.rows[positions]
        batch: dict[str, torch.Tensor] = {}
        unmapped = {name: np.arange(len(rows)) for name in spans} if self._mapped is None else {}
        if self._mapped is not None and len(rows):
            store, flat, columns = self._mapped
            addresses = store.addresses(rows, [columns[name] for name in spans])
            complete = addresses.size == 0 or addresses.min() >= 0
            for (name, span), bases in zip(spans.items(), addresses, strict=True):
                if not complete and bases.min() < 0:
                    unmapped[name] = np.flatnonzero(bases < 0)
                    if len(unmapped[name]) == len(rows):
                        continue
                    stand_in = np.where(bases < 0, bases.argmax(), np.arange(len(rows)))
                    bases, span = bases[stand_in], span[stand_in]
                batch[name] = copy_spans(flat, bases, self._row_bytes[name], span)
        for name, span in spans.items():
            raw = (
                batch[name] if name in batch else buffers.empty(len(rows), span.width * self._row_bytes[name])
            )
            batch[name] = buffers.typed(raw, span.width, self._fields[name])
        if unmapped:
            self._read_pages(rows, spans, unmapped, batch)
        return {name: batch[name] for name in spans}

    def _read_pages(
        self,
        rows: Indices,
        spans: Mapping[str, Spans],
        members: Mapping[str, Indices],
        batch: Mapping[str, torch.Tensor],
    ) -> None:
        """Fill the ``members`` of each field. Spans that start in one page of a trajectory share a read."""
        jobs: list[tuple[Piece, list[int]]] = []
        for name, which in members.items():
            # Decoding the frames between two distant pictures would cost more than a second read.
            page = (
                min(self._page_steps, spans[name].width) if self._fields[name].is_image else self._page_steps
            )
            first, last = spans[name].first.tolist(), spans[name].last.tolist()
            pages = zip(rows[which].tolist(), (spans[name].first[which] // page).tolist(), strict=True)
            ordered = sorted(zip(pages, which.tolist(), strict=True))
            for (row, _), run in itertools.groupby(ordered, lambda pair: pair[0]):
                slots = [slot for _, slot in run]
                start, stop = min(first[slot] for slot in slots), max(last[slot] for slot in slots) + 1
                jobs.append((Piece(row, name, start, stop), slots))
        jobs.sort(key=lambda job: job[0].row)  # So that each file is opened once.
        outputs = {name: batch[name].numpy() for name in members}
        blocks = self._data.read_pieces([piece for piece, _ in jobs])
        for (piece, slots), block in zip(jobs, blocks, strict=True):
            out, steps = outputs[piece.field], spans[piece.field].steps
            if len(slots) == 1 and len(block) == out.shape[1]:
                out[slots[0]] = block
            else:
                out[slots] = block[steps[slots] - piece.start]
