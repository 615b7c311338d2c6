"""Filling a batch's slots: from the cache where it has room, and otherwise from the format."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import get_worker_info

from dynexplore._base.crew import MAX_DEFAULT_THREADS, Job, spread
from dynexplore.data.catalog import MAX_READ_BYTES
from dynexplore.data.reader import PAGE_STEPS, Request, stand_ins, take_rest
from dynexplore.data.slots import Indices, Slots
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.sampling import buffers
from dynexplore.sampling.cache import Cache, checked_cache, reserving
from dynexplore.sampling.feeds import Feed, delivered_form
from dynexplore.sampling.supply import Supply
from dynexplore.sampling.uploads import upload, uploaded

MAX_BATCH_BYTES = 4 * MAX_READ_BYTES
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
        self._data, self._cache, self._page_steps = data, checked_cache(cache), page_steps
        self._used = np.ones(len(data), bool) if used is None else used
        self._forms = {feed: delivered_form(data.fields[feed.field], feed.size) for feed in feeds}
        self._row_bytes = {feed: form.row_bytes for feed, form in self._forms.items()}
        self._supplies: dict[int, dict[Feed, Supply]] = {}  # By process.
        self._preloaded: Cache | None = None
        self._pid = os.getpid()

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_supplies": {}, "_preloaded": None}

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
        return sum(
            int(supply.sizes.sum()) * supply.form.row_bytes for supply in self._new_supplies().values()
        )

    @property
    def is_preloaded(self) -> bool:
        return self._preloaded is not None and self._pid == os.getpid()

    def preload(self, cache: Cache) -> None:
        """Read everything into ``cache`` now, also what could be mapped. Only this process will use it."""
        supplies = self._new_supplies()
        for supply in supplies.values():
            if supply.form.row_bytes and self._used.any():
                supply.table = cache.table(supply.form, supply.sizes)
                supply.fill_whole(np.flatnonzero(self._used), strictly=True)
        self._supplies, self._preloaded, self._pid = {os.getpid(): supplies}, cache, os.getpid()

    def release(self) -> None:
        """Free the format's decoders and mappings, and idle batch memory. The cache stays."""
        self._data.reader.release()
        buffers.release()

    def gather(self, positions: Indices, asked: Sequence[tuple[Feed, Slots]]) -> list[torch.Tensor]:
        """An owned tensor ``[B, W, ...]`` for each feed and its slots. Sample b is of ``positions[b]``."""
        size = len(positions) * sum(slots.width * self._row_bytes[feed] for feed, slots in asked)
        if size > MAX_BATCH_BYTES:
            raise ValueError(f"This batch would take {size:,} bytes; the limit is {MAX_BATCH_BYTES:,}.")
        supplies = self._supplies.get(os.getpid()) or self._reserve()
        if (device := self.device) != CPU:
            upload(positions, [slots for _, slots in asked], device)
        batch: dict[int, torch.Tensor] = {}
        others: dict[int, tuple[Supply, Slots]] = {}
        for number, (feed, slots) in enumerate(asked):
            if (table := supplies[feed].table) and table.is_whole[positions].all():
                batch[number] = table.copy(positions, slots)
            else:
                others[number] = supplies[feed], slots
        if others:
            batch.update(zip(others, self._read(positions, list(others.values())), strict=True))
        return [batch[number] for number in range(len(asked))]

    def is_known_finite(self, feed: Feed, positions: Indices) -> bool:
        """Whether what ``gather`` gave for these trajectories surely has no NaN or infinity."""
        table = self._supplies[os.getpid()][feed].table
        return bool(table and table.is_finite and table.has_room[positions].all())

    def mask(self, positions: Indices, slots: Slots) -> torch.Tensor:
        """bool ``[B, W]``, owned and where batches are delivered: which slots are real."""
        if (device := self.device) == CPU:
            return torch.from_numpy(slots.real.copy())
        return uploaded(positions, slots, device).real.clone()

    def _new_supplies(self) -> dict[Feed, Supply]:
        return {feed: Supply(self._data, feed, self._used) for feed in self._forms}

    def _reserve(self) -> dict[Feed, Supply]:
        """Room is reserved at the first read, so that samples that are never read take none."""
        with reserving():
            if os.getpid() not in self._supplies:
                supplies = self._new_supplies()
                if self._cache and self._cache.device == self.device and self._used.any():
                    for supply in sorted(
                        supplies.values(), key=lambda supply: (supply.is_large, supply.form.row_bytes)
                    ):
                        supply.reserve(self._cache)
                self._supplies[os.getpid()] = supplies
        return self._supplies[os.getpid()]

    def _read(self, positions: Indices, asked: Sequence[tuple[Supply, Slots]]) -> list[torch.Tensor]:
        """First each table gets the rows that it has room for. What is still lacking goes straight to the batch."""
        _spread(
            [job for supply, slots in asked if supply.table for job in supply.filling_jobs(positions, slots)]
        )
        trajectories, everyone = self._data.rows[positions], np.arange(len(positions))
        batch, jobs, requests = [], list[Job](), []
        for supply, slots in asked:
            table, form, lacking = supply.table, supply.form, everyone
            if table and (is_held := table.holds(positions, slots).all(axis=1)).all():
                batch.append(table.copy(positions, slots))
                continue
            if table and table.device == CPU and is_held.any():
                chosen, lacking = stand_ins(np.asarray(is_held)), everyone[~is_held]
                out = table.copy(positions[chosen], slots[chosen]).numpy()
            else:
                out = buffers.empty((len(positions), slots.width, *form.shape), form.dtype)
            if supply.decodes:
                jobs += supply.delivering_jobs(positions, slots, out, lacking)
            else:
                requests.append((Request(supply.feed.field, trajectories, slots, out), lacking))
            batch.append(torch.from_numpy(out))
        take_rest(lambda parts: self._data.reader.take(parts, self._page_steps), requests)
        _spread(jobs)
        return batch if (device := self.device) == CPU else [values.to(device) for values in batch]


def _spread(jobs: Sequence[Job]) -> None:
    """A DataLoader's workers are as many as there are cores already."""
    if jobs:
        spread(jobs, 1 if get_worker_info() else MAX_DEFAULT_THREADS)
