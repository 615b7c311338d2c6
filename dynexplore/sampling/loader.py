"""WindowLoader: a DataLoader that counts what was consumed, so that a run can resume exactly."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import torch
from torch.utils.data import DataLoader, Dataset

from dynexplore._base import arguments
from dynexplore._base.jsontext import Json
from dynexplore.data.catalog import Indices
from dynexplore.sampling.buffers import as_it_is
from dynexplore.sampling.order import WindowSampler

if TYPE_CHECKING:
    from dynexplore.sampling.windows import Batch, DynamicsWindowDataset


class _Batches(Dataset["Batch"]):
    """The windows, indexed a batch at a time."""

    def __init__(self, windows: DynamicsWindowDataset) -> None:
        self.windows = windows

    def __len__(self) -> int:
        return len(self.windows)

    def __getitem__(self, indices: Indices) -> Batch:
        return self.windows.get_batch(indices) if len(indices) else self.windows.empty_batch()


class WindowLoader(DataLoader["Batch"]):
    """Batches of ``windows``. Each new iteration is the next epoch. torch's random state is not used.

    Args:
        batch_size: The global batch size, which the ranks divide.
        shuffle, seed, drop_last, rank, world_size: As for ``WindowSampler``. By default the rank and world
            size are those of the process group, if there is one.
        options: Passed to DataLoader: ``num_workers``, ``pin_memory``, ``persistent_workers`` and so on.
    """

    sampler: WindowSampler

    def __init__(
        self,
        windows: DynamicsWindowDataset,
        batch_size: int,
        *,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
        **options: Any,
    ) -> None:
        sampler = WindowSampler(
            len(windows),
            batch_size,
            shuffle=shuffle,
            seed=seed,
            drop_last=drop_last,
            rank=rank,
            world_size=world_size,
        )
        if not len(sampler):
            dropped = f", and drop_last drops a batch of under {batch_size:,}" if len(windows) else ""
            raise ValueError(f"There is nothing to load: {windows.summary()}{dropped}.")
        if windows.has_own_items:
            raise TypeError(
                "loader() reads whole batches. Override get_batch too, or use a plain DataLoader."
            )
        if not options.get("in_order", True):
            raise ValueError("in_order=False would make the order of batches, and so resuming, inexact.")
        options.setdefault("collate_fn", as_it_is)
        options.setdefault(
            "generator", torch.Generator().manual_seed((sampler.seed * 65_537 + sampler.rank) % 2**63)
        )
        super().__init__(_Batches(windows), batch_size=None, sampler=sampler, **options)
        self.windows = windows
        self._consumed = (0, 0)  # The epoch and batch that a resumed run would start from.
        self._upcoming = (0, 0)  # Where this loader's next iteration starts.

    @property
    def epoch(self) -> int:
        """The epoch that the next batch belongs to."""
        return self._consumed[0]

    def __iter__(self) -> Iterator[Batch]:  # type: ignore[override]
        if self.windows.device.type == "cuda" and (self.num_workers or self.pin_memory):
            raise ValueError("Batches come from a CUDA cache, so leave out num_workers and pin_memory.")
        epoch, start = self.sampler.epoch, self.sampler.start = self._consumed = self._upcoming
        self._upcoming = (epoch + 1, 0)
        return self._counting(super().__iter__(), epoch, start)

    def _counting(self, batches: Iterator[Batch], epoch: int, start: int) -> Iterator[Batch]:
        for done, batch in enumerate(batches, start + 1):
            self._consumed = (epoch, done) if done < len(self) else (epoch + 1, 0)
            yield batch

    def state_dict(self) -> Json:
        """Plain JSON that says how many batches were consumed, however many were prefetched."""
        return {**self._settings(), "epoch": self._consumed[0], "batch": self._consumed[1]}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next iteration give the rest of the saved epoch, on any number of workers and ranks.

        Raises:
            ValueError: The state was saved with other data or settings.
        """
        arguments.same_settings("This loader", state, self._settings())
        epoch, batch = (
            arguments.integer(f"The state's {key}", state.get(key), 0) for key in ("epoch", "batch")
        )
        if batch >= len(self):
            raise ValueError(f"The state is at batch {batch:,}, but an epoch has {len(self):,}.")
        self._consumed = self._upcoming = (epoch, batch)

    def _settings(self) -> Json:
        windows = ("fingerprint", "split", "history_length", "include_prefix")
        sampler = ("batch_size", "shuffle", "seed", "drop_last")
        return {key: getattr(self.windows, key) for key in windows} | {
            key: getattr(self.sampler, key) for key in sampler
        }
