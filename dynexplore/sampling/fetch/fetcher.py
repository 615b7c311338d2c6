"""Filling a batch's slots. For each field: what is missing is read, kept where there is room, and copied out."""

import os
from collections.abc import Iterable, Sequence
from contextlib import closing
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import get_worker_info

from dynexplore._base.pool import default_threads
from dynexplore.data.catalog import MAX_READ_BYTES, extra_rows
from dynexplore.data.reader import PAGE_STEPS, Piece, Request
from dynexplore.data.slots import Indices, Slots
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.errors import DatasetError
from dynexplore.sampling.fetch import buffers
from dynexplore.sampling.fetch.array_cache import ArrayCache
from dynexplore.sampling.fetch.cache import DEFAULT_CACHE, Cache, checked_cache, reserving
from dynexplore.sampling.fetch.decoding import DecodedField
from dynexplore.sampling.fetch.prefetcher import Need, Prefetcher
from dynexplore.sampling.fetch.resized_field import ResizedField, delivered_form, is_photo
from dynexplore.sampling.fetch.uploads import on_device, upload, uploaded

MAX_BATCH_BYTES = 4 * MAX_READ_BYTES
SMALL_ROW_BYTES = 4096  # A whole trajectory of such rows costs little more to read than one.
CPU = torch.device("cpu")

Asked = Sequence[tuple[ResizedField, Slots]]  # What a batch reads: some fields, each with its slots.


class Fetcher:
    """Delivers ``fields`` of ``data``. Threads may share it.

    Arrays that lie plainly in a file are copied from there. Other small rows are read by the trajectory, into this
    process's ``ArrayCache``. Large ones are decoded one by one, into a ``FileCache`` that processes share.
    A cache on a GPU is an ``ArrayCache`` in front of any of these.

    Args:
        used: bool ``[N]``, the trajectories that will be asked for. Only they take room in the cache.
        page_steps: The most rows that one read of the format may cover.

    Attributes:
        decoded: The fields of large rows that have to be decoded.
    """

    def __init__(
        self,
        data: TrajectorySet,
        fields: Iterable[ResizedField],
        cache: Cache | None = None,
        *,
        used: NDArray[np.bool_] | None = None,
        page_steps: int = PAGE_STEPS,
    ) -> None:
        self._data, self._cache, self._page_steps = data, checked_cache(cache), page_steps
        self._lengths = data.lengths if used is None else data.lengths * used
        self._forms = {field: delivered_form(data.fields[field.name], field.size) for field in fields}
        self._row_bytes = {field: form.row_bytes for field, form in self._forms.items()}
        self._arrays: dict[int, dict[ResizedField, ArrayCache]] = {}  # By process.
        # A number for each trajectory. The format decodes those with the same number together.
        self._together: dict[ResizedField, Indices] = {}
        self._preloaded: Cache | None = None
        self._pid = os.getpid()
        # Now, and not at the first read, so that a DataLoader's workers all get the same file.
        self.decoded = {field: own for field in self._forms if (own := self._decoded_field(field))}

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_arrays": {}, "_preloaded": None}

    @property
    def device(self) -> torch.device:
        """Where batches are delivered. Another process cannot use this one's GPU memory."""
        cache = self._preloaded or self._cache
        return cache.device if cache and self._pid == os.getpid() else CPU

    @property
    def has_pictures(self) -> bool:
        return bool(self.decoded) or any(form.is_image for form in self._forms.values())

    @property
    def nbytes(self) -> int:
        """What a cache needs to hold everything."""
        return sum(int(self._sizes(field).sum()) * size for field, size in self._row_bytes.items())

    @property
    def step_bytes(self) -> int:
        return sum(self._row_bytes.values())

    @property
    def is_preloaded(self) -> bool:
        return self._preloaded is not None and self._pid == os.getpid()

    def preload(self, cache: Cache) -> None:
        """Read everything into ``cache`` now, also what could be mapped. Only this process will use it."""
        arrays = {}
        for field, form in self._forms.items():
            if form.row_bytes and self._lengths.any():
                arrays[field] = ArrayCache(form, self._sizes(field), cache.device)
                self._keep_whole(field, arrays[field], np.flatnonzero(self._lengths), is_strict=True)
        self._arrays, self._preloaded, self._pid = {os.getpid(): arrays}, cache, os.getpid()

    def release(self) -> None:
        """Free the format's decoders and mappings, and idle batch memory. The cache stays."""
        self._data.reader.release()
        buffers.release()

    def nbytes_of(self, asked: Asked) -> int:
        return sum(len(slots) * slots.width * self._row_bytes[field] for field, slots in asked)

    def needs(self, positions: Indices, asked: Asked) -> list[Need]:
        """The rows that ``fetch`` would take from a prefetcher."""
        arrays = self._own_arrays()
        return [
            self._need(field, positions, slots)
            for field, slots in asked
            if field in self.decoded
            and (field not in arrays or arrays[field].missing(positions, slots) is not None)
        ]

    def fetch(
        self, positions: Indices, asked: Asked, prefetcher: Prefetcher | None = None
    ) -> list[torch.Tensor]:
        """An owned tensor ``[B, W, ...]`` for each field and its slots. Sample b is of ``positions[b]``."""
        if (size := self.nbytes_of(asked)) > MAX_BATCH_BYTES:
            raise ValueError(f"This batch would take {size:,} bytes; the limit is {MAX_BATCH_BYTES:,}.")
        if prefetcher is None and self.decoded and (needs := self.needs(positions, asked)):
            # A DataLoader's workers use the cores already, and one sample is not worth starting threads for.
            threads = 0 if get_worker_info() or len(positions) == 1 else default_threads()
            with closing(Prefetcher(self.decoded.values(), threads)) as own:
                own.request(needs, 0)
                return self.fetch(positions, asked, own)
        if (device := self.device) != CPU:
            upload(positions, [slots for _, slots in asked], device)
        arrays, trajectories = self._own_arrays(), self._data.rows.take(positions)
        batch, plain = list[torch.Tensor | NDArray[Any]](), []
        for field, slots in asked:
            array, form = arrays.get(field), self._forms[field]
            is_missing = self._still_missing(field, array, positions, slots) if array else None
            if array and is_missing is None:
                batch.append(array.copy(positions, slots))
                continue
            batch.append(out := buffers.empty((len(positions), slots.width, *form.shape), form.dtype))
            if field not in self.decoded:
                plain.append(Request(field.name, trajectories, slots, out))
                continue
            assert prefetcher
            prefetcher.take(self._need(field, positions, slots), out)
            if array and is_missing is not None:
                with array.filling:
                    for sample, slot in np.argwhere(is_missing).tolist():
                        array.keep(positions[sample], slots.steps[sample, slot], out[sample, slot : slot + 1])
        if plain:
            self._data.reader.take(plain, self._page_steps)
        return [on_device(own, device) if isinstance(own, np.ndarray) else own for own in batch]

    def is_known_finite(self, field: ResizedField, positions: Indices) -> bool:
        """Whether what ``fetch`` gave for these trajectories surely has no NaN or infinity."""
        if array := self._own_arrays().get(field):
            return array.is_finite and not array.is_damaged.take(positions).any()
        return self._data.reader.is_known_finite(self._data.rows.take(positions), field.name)

    def mask(self, positions: Indices, slots: Slots) -> torch.Tensor:
        """A new bool ``[B, W]``, on the batches' device, that says which slots are real."""
        if (device := self.device) == CPU:
            return torch.from_numpy(slots.real.copy())
        return uploaded(positions, slots, device).real.clone()

    def _still_missing(
        self, field: ResizedField, array: ArrayCache, positions: Indices, slots: Slots
    ) -> NDArray[np.bool_] | None:
        """``array.missing``, once the trajectories that lacked small rows have been read into it."""
        is_missing = array.missing(positions, slots)
        if is_missing is None or field in self.decoded:
            return is_missing
        self._keep_whole(field, array, np.unique(positions[is_missing.any(axis=1)]))
        return array.missing(positions, slots)

    def _sizes(self, field: ResizedField) -> Indices:
        return self._lengths + extra_rows(field.name) * (self._lengths > 0)

    def _need(self, field: ResizedField, positions: Indices, slots: Slots) -> Need:
        decoded = self.decoded[field]
        return Need(decoded, decoded.first_rows[self._data.rows[positions], None] + slots.steps)

    def _is_mapped(self, field: ResizedField) -> bool:
        return not field.size and self._data.reader.is_mapped(self._longest, field.name)

    @property
    def _longest(self) -> int:
        return int(self._data.rows[self._lengths.argmax()])

    def _decoded_field(self, field: ResizedField) -> DecodedField | None:
        stored, cache = self._data.fields[field.name], self._cache
        is_large = field.size or stored.row_bytes > SMALL_ROW_BYTES or stored.is_image
        if not is_large or not self._lengths.any():
            return None
        quality = cache.jpeg_quality if cache and is_photo(stored) else None
        if self._is_mapped(field) and not quality:
            return None
        # Decoders cannot write to a GPU. A folder is of no use for data in memory, which no later run can recognise.
        if cache and (cache.device != CPU or (cache.folder and self._data.path is None)):
            cache = DEFAULT_CACHE
        return DecodedField(self._data.reader, field, self._longest, cache.budget if cache else None, quality)

    def _own_arrays(self) -> dict[ResizedField, ArrayCache]:
        """This process's. They are made at the first read, so that samples that are never read take no room."""
        if (pid := os.getpid()) not in self._arrays:
            with reserving():
                if pid not in self._arrays:
                    self._arrays[pid] = self._new_arrays()
        return self._arrays[pid]

    def _new_arrays(self) -> dict[ResizedField, ArrayCache]:
        """One for each field that profits from it and fits. Those with small rows get room first."""
        cache = DEFAULT_CACHE if self._cache and self._cache.folder else self._cache
        if not cache or cache.device != self.device or not self._lengths.any():
            return {}
        arrays = {}
        for field in sorted(self._forms, key=self._row_bytes.__getitem__):
            if not self._row_bytes[field]:
                continue
            is_worth_it = cache.device != CPU or not (field in self.decoded or self._is_mapped(field))
            if is_worth_it and (array := cache.array(self._forms[field], self._sizes(field))):
                arrays[field] = array
        return arrays

    def _keep_whole(
        self, field: ResizedField, array: ArrayCache, positions: Indices, *, is_strict: bool = False
    ) -> None:
        """Keep these trajectories, and those that the format decodes along with them."""
        reader, rows = self._data.reader, self._data.rows
        with array.filling:
            if field not in self._together:
                self._together[field] = reader.read_together(field.name)[rows]
            is_wanted = np.isin(self._together[field], self._together[field][positions])
            while len(left := np.flatnonzero(is_wanted & ~array.is_whole & ~array.is_damaged)):
                owners = dict(zip(rows[left].tolist(), left.tolist(), strict=True))
                pieces = [
                    Piece(trajectory, field.name, *block)
                    for trajectory, position in sorted(owners.items())
                    for block in array.form.blocks(int(array.sizes[position]))
                ]
                blocks = reader.read(pieces)
                for piece in pieces:
                    try:
                        array.keep(owners[piece.trajectory], piece.start, next(blocks))
                    except DatasetError:
                        # Its rows are then read batch by batch, so only those that need damaged ones fail.
                        if is_strict:
                            raise
                        array.is_damaged[owners[piece.trajectory]] = True
                        break
                else:
                    next(blocks, None)  # The reader checks at its end that the file did not change.
