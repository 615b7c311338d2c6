"""What samples, windows and mixtures share: items that come from batches, and one loader."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils.data import Dataset

from dynexplore._base import arguments
from dynexplore._base.jsontext import Json
from dynexplore.data.slots import Indices
from dynexplore.sampling.gather import Gather
from dynexplore.sampling.loader import Loader
from dynexplore.sampling.nesting import split_batch
from dynexplore.sampling.order import WindowSampler

Transform = Callable[[Any], Any]


class BatchedDataset(Dataset[Any]):
    """A map-style Dataset that reads a whole batch at once.

    A subclass supplies ``__len__``, ``read_batch``, ``summary``, ``settings`` and ``_gather``.
    """

    noun = "Sample"
    transform: Transform | None = None
    _gather: Gather

    def __len__(self) -> int:
        raise NotImplementedError

    def read_batch(self, indices: Any) -> Any:
        """``get_batch`` without the transform. Threads may call it at once."""
        raise NotImplementedError

    def summary(self) -> str:
        """The number of samples, with the counts that explain it."""
        raise NotImplementedError

    def settings(self) -> Json:
        """All that decides what each index gives, as the plain JSON that a loader's state is checked against."""
        raise NotImplementedError

    @property
    def device(self) -> torch.device:
        """Where ``get_batch`` delivers."""
        return self._gathers()[0].device

    @property
    def has_pictures(self) -> bool:
        return any(gather.has_pictures for gather in self._gathers())

    def release(self) -> None:
        """Free what reading keeps besides the cache, such as decoders. A loader calls it when it ends."""
        for gather in self._gathers():
            gather.release()

    def get_batch(self, indices: Any) -> Any:
        """The items at ``indices`` as one batch, in memory that the batch owns for good.

        Raises:
            ValueError: ``indices`` is empty.
            TypeError: They are not integers.
            IndexError: One is out of range.
        """
        return self.transformed(self.read_batch(indices))

    def transformed(self, batch: Any) -> Any:
        return batch if self.transform is None else self.transform(batch)

    def __getitem__(self, index: int) -> Any:
        return self._items([operator.index(index)])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        """Many items from one read. A plain DataLoader finds this method by its name."""
        if self.transform is not None or self._overrides("__getitem__"):
            return [self[index] for index in indices]
        return self._items(indices)

    def loader(
        self,
        batch_size: int,
        *,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
        device: str | torch.device | None = None,
        threads: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        **options: Any,
    ) -> Loader:
        """A DataLoader that gives every sample once an epoch, and resumes exactly.

        Args:
            batch_size: The global batch size, which the ranks divide.
            shuffle, seed: The order is a pure function of the seed and the epoch.
            drop_last: Leave out a last batch that is short.
            device: Move each batch there, after the transform.
            threads: How many decode, while two batches or more are read ahead. By default one per core, up to
                16, where there are pictures. With 0, as for numbers, each batch is read when it is asked for.
            rank, world_size: By default those of the process group, if there is one.
            options: Passed to DataLoader: ``num_workers``, ``pin_memory``, ``persistent_workers`` and so on.
        """
        order = self.order(
            batch_size, shuffle=shuffle, seed=seed, drop_last=drop_last, rank=rank, world_size=world_size
        )
        return Loader(self, order, device=device, threads=threads, **options)

    def order(self, batch_size: int, **options: Any) -> WindowSampler:
        """The indices of each batch, for a loader."""
        if self._overrides("__getitem__") and not self._overrides("get_batch"):
            raise TypeError(
                "loader() reads whole batches. Override get_batch too, or use a plain DataLoader."
            )
        order = self._order(batch_size, **options)
        if not len(order):
            dropped = f", and drop_last drops a batch of under {batch_size:,}" if len(self) else ""
            raise ValueError(f"There is nothing to load: {self.summary()}{dropped}.")
        return order

    @property
    def reads_in_threads(self) -> bool:
        """False for a subclass with its own ``get_batch``, which need not be safe in threads."""
        return not self._overrides("get_batch")

    def _gathers(self) -> list[Gather]:
        return [self._gather]

    def _order(self, batch_size: int, **options: Any) -> WindowSampler:
        return WindowSampler(len(self), batch_size, **options)

    def _items(self, indices: Sequence[int]) -> list[Any]:
        return split_batch(self.get_batch(indices), len(indices))

    def _overrides(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(BatchedDataset, method)

    def _checked(self, indices: Any) -> Indices:
        """The indices as a new array, with negative ones counted from the end."""
        checked, size = arguments.integers("indices", indices), len(self)
        low, high = int(checked.min()), int(checked.max())
        if low < -size or high >= size:
            outside = high if high >= size else low
            raise IndexError(f"{self.noun} {outside:,} is out of range: there are {self.summary()}.")
        if low < 0:
            checked[checked < 0] += size
        return checked
