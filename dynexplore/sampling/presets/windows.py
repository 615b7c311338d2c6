"""DynamicsWindowDataset: EmbodiChain's windows of unbroken time, for dynamics models."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from dynexplore._base import arguments
from dynexplore._base.jsontext import Json
from dynexplore._base.wording import count
from dynexplore.data.catalog import bare_name, extra_rows
from dynexplore.data.decisions.scores import unscored
from dynexplore.data.reader import PAGE_STEPS
from dynexplore.data.slots import Indices, Offsets, Slots
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.datasets.opening import DatasetLike, open_dataset
from dynexplore.sampling.damage import warn_of_losses
from dynexplore.sampling.fetch.cache import DEFAULT_CACHE, Cache
from dynexplore.sampling.fetch.uploads import uploaded
from dynexplore.sampling.keys import as_stored
from dynexplore.sampling.loading.loader import Loader
from dynexplore.sampling.pipeline import Pipeline, Tensors
from dynexplore.sampling.plan.flags import read_step_flags
from dynexplore.sampling.plan.index import ChosenIndex, Plan, SampleIndex
from dynexplore.sampling.plan.reasons import PREFIX_PADDING, REAL
from dynexplore.sampling.plan.runs import Runs
from dynexplore.sampling.sampler import Sampler
from dynexplore.store.manifest import verify_shards
from dynexplore.store.reader import StoreReader

Batch = dict[str, Any]

MAX_HISTORY = 1 << 24


def number_windows(data: TrajectorySet, runs: Runs, history_length: int, include_prefix: bool) -> SampleIndex:
    """A window's anchor is its last step. Where there are states, the one after that step must be real."""
    first = runs.first if include_prefix else runs.first + (history_length - 1)
    return SampleIndex(runs, first, runs.last_state - 1 if any(map(extra_rows, data.fields)) else runs.last)


class DynamicsWindowDataset(Sampler):
    """Every window of H steps in one split of a dataset, as it was when opened. None crosses a break in time.

    An item is a dict of ``trajectory_id``, ``start``, ``length``, ``valid_mask`` (bool ``[H]``), ``states``
    (name to ``[H+1, ...]``) and ``transitions`` (name to ``[H, ...]``), in the stored dtypes. A window
    shorter than H repeats each field's last real row.

    Args:
        root: A path or a TrajectorySet. A store, or a selection of one, is read at memory speed.
        split: ``"train"``, ``"validation"``, ``"test"``, or None for every trajectory.
        history_length: H.
        include_prefix: Also give the shorter windows at the start of each run, so that one ends at every step.
        fields: Read only these.
        max_open_shards: A bound on open files. Each thread has one open at most, and none between calls.
        read_page_steps: The most rows in one read of an array that cannot be mapped.
        verify: Check a store's checksums first.
        cache: Where rows that cannot be mapped are kept once read, or None to read them every time.
        nan: ``"error"``, or ``"keep"`` to let NaNs and infinities through.

    Attributes:
        data: The whole set that was given.
        trajectories: The part of it that is in ``split``.
    """

    noun = "Window"
    unsampled = "is not usable, or has too few steps of unbroken time before it"

    def __init__(
        self,
        root: DatasetLike,
        split: str | None,
        history_length: int,
        *,
        include_prefix: bool = False,
        fields: Iterable[str] | None = None,
        max_open_shards: int = 4,
        read_page_steps: int = PAGE_STEPS,
        verify: bool = False,
        cache: Cache | None = DEFAULT_CACHE,
        nan: str = "error",
    ) -> None:
        arguments.integer("max_open_shards", max_open_shards, 1)
        self._page_steps = arguments.integer("read_page_steps", read_page_steps, 1)
        self.split, self.include_prefix = split, bool(include_prefix)
        self.history_length = arguments.integer("history_length", history_length, 1)
        if self.history_length > MAX_HISTORY:
            raise ValueError(f"history_length must be at most {MAX_HISTORY:,}; got {history_length:,}.")
        self.data = open_dataset(root)
        if verify:
            if not isinstance(store := unscored(self.data.reader), StoreReader):
                raise ValueError(f"verify needs a store's checksums; {self.data.name} is {self.data.format}.")
            verify_shards(store.root, store.manifest)
        self.trajectories = self.data.select(split=split)
        self.fields = tuple(self.data.full_names(fields))
        warn_of_losses(self.data)
        self.step_flags = read_step_flags(self.trajectories, fields=self.fields)
        self.runs = self.step_flags.runs()
        self.sample_index = number_windows(self.data, self.runs, self.history_length, self.include_prefix)
        self._ids = np.array(self.trajectories.ids, object)
        self._cache, self._nan = cache, nan
        self.pipeline = self._new_pipeline()

    @property
    def counts(self) -> Indices:
        """How many windows each of ``trajectories`` has."""
        return self.sample_index.counts

    @property
    def manifest(self) -> Json | None:
        """The store's manifest as of opening, or None for another format."""
        return store.manifest if isinstance(store := unscored(self.data.reader), StoreReader) else None

    @property
    def fingerprint(self) -> str:
        """``dataset_fingerprint(manifest)`` for a whole store; see ``TrajectorySet.fingerprint_of``."""
        return self.data.fingerprint_of(self.fields)

    @property
    def breaks(self) -> int:
        """How many trajectories are not one unbroken run."""
        runs, lengths = self.runs, self.trajectories.lengths
        is_whole = (runs.first == 0) & (runs.last_state == lengths[runs.positions])
        return len(lengths) - int(is_whole.sum())

    def __repr__(self) -> str:
        return f"<DynamicsWindowDataset {self.data.name!r}: {self.summary()}>"

    def summary(self) -> str:
        """The number of windows, with the counts that explain it."""
        steps = count(self.history_length, "step")
        text = f"{count(len(self), 'window')} of {f'up to {steps}' if self.include_prefix else steps}"
        if not len(self.trajectories):
            splits = self.data.split_counts()
            return f"{text}, because {self.split or 'it'} has 0 trajectories (the dataset has {splits})"
        text += f" from {count(len(self.trajectories), f'{self.split} trajectory' if self.split else 'trajectory')}"
        if short := int(np.count_nonzero(self.counts == 0)):
            text += f", {short:,} of them {'not chosen' if isinstance(self.sample_index, ChosenIndex) else 'too short'}"
        if self.breaks:
            text += f", skipping breaks in {self.breaks:,}"
        longest = int((self.runs.last - self.runs.first + 1).max(initial=0))
        return text if len(self) else f"{text} (the longest run has {longest:,} steps)"

    def settings(self) -> Json:
        names = ("fingerprint", "split", "history_length", "include_prefix")
        # Breaks change which window an index stands for. Data without any has no such entry.
        settings = {name: getattr(self, name) for name in names} | {"breaks": self.breaks or None}
        return settings | (
            {"anchors": self.sample_index.digest()} if isinstance(self.sample_index, ChosenIndex) else {}
        )

    def plan(self, indices: Any) -> Plan:
        """The last step of each window, and the rows in the slots of its ``transitions`` and ``states``."""
        anchors, steps = self.sample_index.anchors(self._checked(indices)), self.history_length
        # A short window is left-aligned: it starts at slot 0, and is clipped at its last step.
        start = np.maximum(anchors.steps + (1 - steps), self.runs.first[anchors.runs])
        slots = {
            "transitions": Slots(start, start, anchors.steps, range(steps)),
            "states": Slots(start, start, anchors.steps + 1, range(steps + 1)),
        }
        return Plan(anchors, slots)

    @property
    def slot_offsets(self) -> Mapping[str, Offsets]:
        """It has the group ``transitions`` even if only states are read, since ``valid_mask`` describes that group."""
        return {"transitions": range(1 - self.history_length, 1), **super().slot_offsets}

    @property
    def mask_names(self) -> Mapping[str, tuple[str, ...]]:
        return {"transitions": ("valid_mask",)}

    def reasons(self, plan: Plan, group: str) -> NDArray[np.int8]:
        return np.where(plan.slots[group].real, REAL, PREFIX_PADDING)

    def repeats(self, plan: Plan, group: str) -> NDArray[np.bool_]:
        return np.ones_like(plan.slots[group].real)

    def arrange(self, values: Tensors, plan: Plan) -> Batch:
        steps, positions = plan.slots["transitions"], plan.anchors.positions
        if (device := self.device).type == "cpu":
            start, length, real = map(
                torch.from_numpy, (steps.first, steps.last - steps.first + 1, steps.real)
            )
        else:
            on_gpu = uploaded(positions, steps, device)
            start, length, real = on_gpu.first.clone(), on_gpu.last - on_gpu.first + 1, on_gpu.real
        batch: Batch = {
            "trajectory_id": self._ids[positions].tolist(),
            "start": start,
            "length": length,
            "valid_mask": real,
            "states": {},
            "transitions": {},
        }
        for name, tensor in values.items():
            batch[self.pipeline.keys[name].group][bare_name(name)] = tensor
        return batch

    def loader(
        self, batch_size: int, *, shuffle: bool | str = True, seed: int = 0, **options: Any
    ) -> "WindowLoader":
        """The loader of these windows. The options are as for ``Samples.loader``."""
        return WindowLoader(self, batch_size, shuffle=shuffle, seed=seed, **options)

    def enable_device_cache(self, device: str | torch.device, max_bytes: float) -> int:
        """Copy the trajectories that have windows to a CPU or CUDA device, and return their size in bytes.

        Batches then come from there, with no file access. The cache belongs to this process.

        Raises:
            ValueError: They take more than ``max_bytes``, or a cache is enabled already.
        """
        cache = Cache(device, max_bytes)
        if self.fetcher.is_preloaded:
            raise ValueError(f"A cache is already enabled on {self.device}. Call close() to release it.")
        pipeline = self._new_pipeline()
        if (size := pipeline.fetcher.nbytes) > cache.max_bytes:
            raise ValueError(
                f"The cache needs {size} bytes, but max_bytes is {cache.max_bytes}. Raise it, or choose fewer fields."
            )
        pipeline.fetcher.preload(cache)
        self.pipeline = pipeline
        return size

    def close(self) -> None:
        """Release the cache and the mappings. A later read maps the files again."""
        self.pipeline = self._new_pipeline()
        self.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _new_pipeline(self) -> Pipeline:
        first = 1 - self.history_length
        keys = {
            name: as_stored(self.data, name, range(first, 1 + extra_rows(name)), group=name.partition("/")[0])
            for name in self.fields
        }
        return Pipeline(
            self.trajectories,
            keys,
            self._cache,
            used=self.counts > 0,
            nan=self._nan,
            page_steps=self._page_steps,
        )

    def _items(self, indices: Sequence[int]) -> list[Batch]:
        return [
            item | {key: int(item[key]) for key in ("start", "length")} for item in super()._items(indices)
        ]


class WindowLoader(Loader):
    """The ``Loader`` of ``windows``. The arguments are as for ``Samples.loader``."""

    def __init__(
        self,
        windows: DynamicsWindowDataset,
        batch_size: int,
        *,
        shuffle: bool | str = True,
        seed: int = 0,
        drop_last: bool = False,
        weights: Any = None,
        balance: str | None = None,
        pool_size: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        **options: Any,
    ) -> None:
        if "sampler" not in options:  # Lightning hands it back when it makes the loader anew.
            options["sampler"] = windows.order(
                batch_size,
                shuffle=shuffle,
                seed=seed,
                drop_last=drop_last,
                weights=weights,
                balance=balance,
                pool_size=pool_size,
                rank=rank,
                world_size=world_size,
            )
        super().__init__(windows, **options)
        self.windows = windows  # Lightning finds the arguments for a new loader among the attributes.
