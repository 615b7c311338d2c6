"""Gathering from a copy of the data that is kept on a device."""

import os
from collections.abc import Mapping, Sequence

import numpy as np
import torch

from dynexplore.data.catalog import BLOCK_BYTES, Indices, extra_rows
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.io import files
from dynexplore.sampling import buffers
from dynexplore.sampling.spans import Spans, copy_spans

_WORDS = {8: torch.int64, 4: torch.int32, 2: torch.int16, 1: torch.uint8}


def cache_bytes(data: TrajectorySet, fields: Sequence[str]) -> int:
    steps = int(data.lengths.sum())
    return sum((steps + len(data) * extra_rows(name)) * data.fields[name].row_bytes for name in fields)


class DeviceCache:
    """The ``fields`` of all of ``data`` on ``device``, each as its trajectories' bytes back to back."""

    def __init__(self, data: TrajectorySet, fields: Sequence[str], device: torch.device) -> None:
        self.device, self.pid = device, os.getpid()
        self._fields = {name: data.fields[name] for name in fields}
        self._first_rows = [np.cumsum([0, *(data.lengths + extra)]) for extra in (0, 1)]
        self._tables = {name: self._load(data, name) for name in fields}

    def gather(self, positions: Indices, spans: Mapping[str, Spans]) -> dict[str, torch.Tensor]:
        """An owned tensor ``[B, width, ...]`` per field, on the device."""
        batch = {}
        indices: dict[tuple[int, int], torch.Tensor] = {}  # Fields of one kind share one upload.
        for name, span in spans.items():
            field, table, extra = self._fields[name], self._tables[name], extra_rows(name)
            first_rows = self._first_rows[extra][positions]
            if self.device.type == "cpu" or not table.numel():
                raw = copy_spans(table, first_rows * field.row_bytes, field.row_bytes, span).to(self.device)
            else:
                if (key := (extra, id(span))) not in indices:
                    rows = (first_rows[:, None] + span.steps).reshape(-1)
                    indices[key] = torch.from_numpy(rows).to(self.device, non_blocking=True)
                raw = table.index_select(0, indices[key]).view(len(span), span.width * table.shape[1])
            batch[name] = buffers.typed(raw, span.width, field)
        return batch

    def _load(self, data: TrajectorySet, name: str) -> torch.Tensor:
        size = cache_bytes(data, [name])
        if self.device.type == "cpu":  # NumPy asks for huge pages, which random reads profit from.
            table = torch.from_numpy(np.empty(size, np.uint8))
        else:
            table = torch.empty(size, dtype=torch.uint8, device=self.device)
        if not size:
            return table
        filled, staged = 0, bytearray()
        for _, block in data.stream([name]):
            staged += files.bytes_of(block)
            if len(staged) >= BLOCK_BYTES or filled + len(staged) == size:
                table[filled : filled + len(staged)] = torch.frombuffer(staged, dtype=torch.uint8)
                filled, staged = filled + len(staged), bytearray()
        if self.device.type == "cpu":
            return table
        row_bytes = self._fields[name].row_bytes  # A GPU moves wide words faster than bytes.
        word = next(width for width in _WORDS if row_bytes % width == 0)
        return table.view(_WORDS[word]).view(-1, row_bytes // word)
