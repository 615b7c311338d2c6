"""DynamicsWindowDataset: the windows of one split, as a torch Dataset."""

import operator
import os
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
import torch
from torch.utils.data import Dataset

from dynexplore._base import arguments
from dynexplore._base.jsontext import Json
from dynexplore._base.wording import count
from dynexplore.data.catalog import Indices, bare_name, extra_rows
from dynexplore.data.splits import SPLITS
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.datasets.opening import DatasetLike, open_dataset
from dynexplore.sampling.arithmetic import WindowRule
from dynexplore.sampling.cache import DeviceCache, cache_bytes
from dynexplore.sampling.gather import DiskGather
from dynexplore.sampling.loader import WindowLoader
from dynexplore.sampling.spans import Spans
from dynexplore.store.manifest import KINDS, verify_shards
from dynexplore.store.reader import StoreReader

Batch = dict[str, Any]

MAX_HISTORY = 1 << 24


class DynamicsWindowDataset(Dataset[Batch]):
    """Every window of H steps in one split of a dataset, as it was when opened.

    An item is a dict of ``trajectory_id``, ``start``, ``length``, ``valid_mask`` (bool ``[H]``), ``states``
    (name to ``[H+1, ...]``) and ``transitions`` (name to ``[H, ...]``), in the stored dtypes. A window
    shorter than H repeats each field's last real row.

    Args:
        root: A path or a TrajectorySet. A store, or a selection of one, is read at memory speed.
        split: ``"train"``, ``"validation"`` or ``"test"``.
        history_length: H.
        include_prefix: Also give the windows that end before step H - 1, so that one ends at every step.
        fields: Read only these.
        max_open_shards: A bound on open files. Each thread has one open at most, and none between calls.
        read_page_steps: This plus H bounds one read of an array that cannot be mapped.
        verify: Check a store's checksums first.

    Attributes:
        data: The whole set that was given.
        trajectories: The part of it that is in ``split``.
        counts: int64, how many windows each of those has.
    """

    def __init__(
        self,
        root: DatasetLike,
        split: str,
        history_length: int,
        *,
        include_prefix: bool = False,
        fields: Iterable[str] | None = None,
        max_open_shards: int = 4,
        read_page_steps: int = 256,
        verify: bool = False,
    ) -> None:
        arguments.one_of("split", split, SPLITS)
        arguments.integer("max_open_shards", max_open_shards, 1)
        self._page_steps = arguments.integer("read_page_steps", read_page_steps, 1)
        self.split, self.include_prefix = split, bool(include_prefix)
        self.history_length = arguments.integer("history_length", history_length, 1)
        if self.history_length > MAX_HISTORY:
            raise ValueError(f"history_length must be at most {MAX_HISTORY:,}; got {history_length:,}.")
        self.rule = WindowRule(self.history_length, self.include_prefix)
        self.data = open_dataset(root)
        if verify:
            if not isinstance(self.data.reader, StoreReader):
                raise ValueError(f"verify needs a store's checksums; {self.data.name} is {self.data.format}.")
            verify_shards(self.data.reader.root, self.data.reader.manifest)
        self.trajectories = self.data.select(split=split)
        self.fields = tuple(self.data.full_names(fields))
        _refuse_breaks(self.trajectories)
        self.counts: Indices = self.rule.count(self.trajectories.lengths)
        self._firsts = np.cumsum(np.append(0, self.counts))
        self._ids = np.array(self.trajectories.ids, object)
        self._disk = DiskGather(self.trajectories, self._page_steps)
        self._cache: DeviceCache | None = None
        self._cached_positions = np.cumsum(self.counts > 0) - 1

    @property
    def manifest(self) -> Json | None:
        """The store's manifest as of opening, or None for another format."""
        return self.data.reader.manifest if isinstance(self.data.reader, StoreReader) else None

    @property
    def fingerprint(self) -> str:
        """``dataset_fingerprint(manifest)`` for a whole store; see ``TrajectorySet.fingerprint_of``."""
        return self.data.fingerprint_of(self.fields)

    @property
    def device(self) -> torch.device:
        """Where batches are delivered."""
        cache = self._own_cache()
        return cache.device if cache else torch.device("cpu")

    @property
    def has_own_items(self) -> bool:
        """Whether a subclass changes its items and not its batches, so that the two disagree."""
        own, base = type(self), DynamicsWindowDataset
        return own.__getitem__ is not base.__getitem__ and own.get_batch is base.get_batch

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def __repr__(self) -> str:
        return f"<DynamicsWindowDataset {self.data.name!r}: {self.summary()}>"

    def summary(self) -> str:
        """The number of windows, with the counts that explain it."""
        steps = count(self.history_length, "step")
        text = f"{count(len(self), 'window')} of {'up to ' * self.include_prefix}{steps}"
        if not len(self.trajectories):
            splits = ", ".join(f"{self.data.splits.count(split):,} {split}" for split in SPLITS)
            return f"{text}, because {self.split} has 0 trajectories (the dataset has {splits})"
        text += f" from {count(len(self.trajectories), f'{self.split} trajectory')}"
        if short := int(np.count_nonzero(self.counts == 0)):
            text += f", {short:,} of them too short"
        return text if len(self) else f"{text} (the longest has {self.trajectories.lengths.max():,} steps)"

    def locate(self, indices: Any) -> tuple[Indices, Spans]:
        """For each index, its trajectory's position in ``trajectories``, and the steps in its slots."""
        indices = arguments.integers("indices", indices)
        low, high = int(indices.min()), int(indices.max())
        if low < -len(self) or high >= len(self):
            outside = high if high >= len(self) else low
            raise IndexError(f"Window {outside:,} is out of range: there are {self.summary()}.")
        if low < 0:
            indices[indices < 0] += len(self)
        positions = np.searchsorted(self._firsts, indices, side="right") - 1
        first, last = self.rule.bounds(indices - self._firsts[positions])
        return positions, Spans(first, first, last, self.history_length)

    def index_of(self, id: str, step: int) -> int:
        """The window of trajectory ``id`` that ends at ``step``, or its nearest one."""
        position, length = self.trajectories.index(id), self.trajectories.length_of(id)
        if not self.counts[position]:
            raise IndexError(f"{id!r} has {count(length, 'step')}, too few for H = {self.history_length}.")
        return int(self._firsts[position]) + self.rule.ending_at(step, length)

    def __getitem__(self, index: int) -> Batch:
        return self._items([operator.index(index)])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Batch]:
        """Many items from one gather. A plain DataLoader finds this method by its name."""
        if type(self).__getitem__ is not DynamicsWindowDataset.__getitem__:  # A subclass changes its items.
            return [self[index] for index in indices]
        return self._items(indices)

    def _items(self, indices: Sequence[int]) -> list[Batch]:
        batch = self.get_batch(indices)
        rows = {kind: {name: values.unbind() for name, values in batch[kind].items()} for kind in KINDS}
        heads = (
            batch["trajectory_id"],
            batch["start"].tolist(),
            batch["length"].tolist(),
            batch["valid_mask"],
        )
        return [
            {"trajectory_id": id, "start": start, "length": length, "valid_mask": mask}
            | {kind: {name: values[i] for name, values in rows[kind].items()} for kind in KINDS}
            for i, (id, start, length, mask) in enumerate(zip(*heads, strict=True))
        ]

    def get_batch(self, indices: Any) -> Batch:
        """The default collation of the items at ``indices``, in memory that the batch owns for good.

        Raises:
            ValueError: ``indices`` is empty.
            TypeError: They are not integers.
            IndexError: One is out of range.
        """
        return self._assemble(*self.locate(indices))

    def empty_batch(self) -> Batch:
        """A batch of no windows, for a rank that a last, short batch does not reach."""
        none = np.empty(0, np.int64)
        return self._assemble(none, Spans(none, none, none, self.history_length))

    def loader(self, batch_size: int, *, shuffle: bool = True, seed: int = 0, **options: Any) -> WindowLoader:
        """A DataLoader on the batched path. See ``WindowLoader`` for the options."""
        return WindowLoader(self, batch_size, shuffle=shuffle, seed=seed, **options)

    def enable_device_cache(self, device: str | torch.device, max_bytes: float) -> int:
        """Copy the trajectories that have windows to a CPU or CUDA device, and return their size in bytes.

        Batches then come from there, with no file access. The cache belongs to this process.

        Raises:
            ValueError: They take more than ``max_bytes``, or a cache is enabled already.
        """
        device = torch.device(device)
        arguments.one_of("The cache's device type", device.type, ("cpu", "cuda"))
        if isinstance(max_bytes, float) and max_bytes.is_integer():  # As in max_bytes=2e9.
            max_bytes = int(max_bytes)
        budget = arguments.integer("max_bytes", max_bytes, 0)
        if cache := self._own_cache():
            raise ValueError(f"A cache is already enabled on {cache.device}. Call close() to release it.")
        used = self.trajectories.select(self._ids[self.counts > 0])
        if (size := cache_bytes(used, self.fields)) > budget:
            raise ValueError(
                f"The cache needs {size} bytes, but max_bytes is {budget}. Raise it, or choose fewer fields."
            )
        if device.type == "cuda":
            if not torch.cuda.is_available():
                raise ValueError("The cache cannot go on cuda: this PyTorch sees no CUDA device.")
            device = torch.empty(0, device=device).device  # "cuda" means whichever is current now.
        self._cache = DeviceCache(used, self.fields, device)
        return size

    def close(self) -> None:
        """Release the cache and the mappings. A later read maps the files again."""
        self._cache, self._disk = None, DiskGather(self.trajectories, self._page_steps)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_cache": None}

    def _own_cache(self) -> DeviceCache | None:
        cache = self._cache
        return cache if cache and cache.pid == os.getpid() else None

    def _assemble(self, positions: Indices, steps: Spans) -> Batch:
        by_extra_rows = steps, steps.with_next_row()
        spans = {name: by_extra_rows[extra_rows(name)] for name in self.fields}
        mask = torch.from_numpy(steps.real)
        if cache := self._own_cache():
            values = cache.gather(self._cached_positions[positions], spans)
            mask = mask.to(cache.device, non_blocking=True)
        else:
            values = self._disk.gather(positions, spans)
        batch: Batch = {
            "trajectory_id": self._ids[positions].tolist(),
            "start": torch.from_numpy(steps.first),
            "length": torch.from_numpy(steps.last - steps.first + 1),
            "valid_mask": mask,
            "states": {},
            "transitions": {},
        }
        for full_name, tensor in values.items():
            kind, _, name = full_name.partition("/")
            batch[kind][name] = tensor
        return batch


def _refuse_breaks(data: TrajectorySet) -> None:
    """A window promises unbroken time, so a field that records a break rules windows out."""
    flags = [
        n for n, f in data.fields.items() if bare_name(n) in ("valid", "continuity_id") and f.channels == 1
    ]
    opening = 0
    for piece, block in data.stream(flags) if flags else ():
        values = block.reshape(-1)
        opening = values[0] if piece.start == 0 else opening
        broken = values == 0 if bare_name(piece.field) == "valid" else (values != opening) | (values < 0)
        if broken.any():
            raise ValueError(
                f"trajectory {data.reader.catalog.ids[piece.row]!r}: {piece.field} shows a break at step "
                f"{piece.start + broken.argmax()}, and a window promises unbroken time. Sample contexts with "
                "TrajectorySource, which masks across a break, or select() the unbroken trajectories."
            )
