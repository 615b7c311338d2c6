"""What samples, windows and mixtures share: items that come from batches, and one loader."""

import copy
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import Dataset

from dynexplore._base import arguments
from dynexplore._base.arrays import as_array
from dynexplore._base.jsontext import Json
from dynexplore.data.slots import Indices
from dynexplore.sampling.fetch.decoding import DecodedField
from dynexplore.sampling.fetch.fetcher import Asked, Fetcher
from dynexplore.sampling.fetch.prefetcher import Need, Prefetcher
from dynexplore.sampling.loading.blocks import Blocks
from dynexplore.sampling.loading.given_weights import as_numbers, in_order_of, is_by_step
from dynexplore.sampling.loading.loader import Loader
from dynexplore.sampling.loading.nesting import split_batch
from dynexplore.sampling.loading.order import WindowSampler
from dynexplore.sampling.loading.weights import Weights

if TYPE_CHECKING:
    import pandas as pd

Transform = Callable[[Any], Any]


class Part(Protocol):
    """One dataset's samples, alone or in a mixture. ``Sampler`` says what each member means."""

    @property
    def fetcher(self) -> Fetcher: ...

    @property
    def first_asked(self) -> Asked: ...

    def __len__(self) -> int: ...

    def blocks(self) -> Blocks: ...

    def weights_of(self, weights: Any, balance: str | None) -> NDArray[np.float64]: ...


class BatchedDataset(Dataset[Any]):
    """A map-style Dataset that reads a whole batch at once.

    A subclass supplies ``__len__``, ``read_batch``, ``needs``, ``summary``, ``settings``, ``places`` and ``_parts``.
    """

    noun = "Sample"
    transform: Transform | None = None
    augment: Transform | None = None  # Outside the train split it is None, even if one was given.

    def __len__(self) -> int:
        raise NotImplementedError

    def read_batch(self, indices: Any, prefetcher: Prefetcher | None = None) -> Any:
        """``get_batch`` without the transform and the augmentation. Threads may call it at once."""
        raise NotImplementedError

    def needs(self, indices: Any) -> list[Need]:
        """The rows that have to be decoded for these samples, or found in a cache."""
        raise NotImplementedError

    def summary(self) -> str:
        """The number of samples, with the counts that explain it."""
        raise NotImplementedError

    def settings(self) -> Json:
        """All that decides what each index gives, as the plain JSON that a loader's state is checked against."""
        raise NotImplementedError

    def places(self) -> "pd.MultiIndex":
        """The trajectory and the step of each sample, as the index of a table."""
        raise NotImplementedError

    @property
    def device(self) -> torch.device:
        """Where ``get_batch`` delivers."""
        return self._parts()[0].fetcher.device

    @property
    def has_pictures(self) -> bool:
        return any(part.fetcher.has_pictures for part in self._parts())

    @property
    def decoded_fields(self) -> list[DecodedField]:
        return [field for part in self._parts() for field in part.fetcher.decoded.values()]

    @property
    def sample_bytes(self) -> int:
        """The most that is read for one sample."""
        return max(part.fetcher.nbytes_of(part.first_asked) for part in self._parts())

    @property
    def readable(self) -> Self | None:
        """This dataset, if a loader may call ``read_batch``. A subclass's own ``get_batch`` must not be bypassed."""
        return None if self._overrides("get_batch") else self

    def release(self) -> None:
        """Free what reading keeps besides the cache, such as decoders. A loader calls it when it ends."""
        for part in self._parts():
            part.fetcher.release()

    def get_batch(self, indices: Any) -> Any:
        """The items at ``indices`` as one batch, in memory that the batch owns for good.

        Raises:
            ValueError: ``indices`` is empty.
            TypeError: They are not integers.
            IndexError: One is out of range.
        """
        batch = self.read_batch(indices)
        for function in (self.transform, self.augment):
            batch = batch if function is None else function(batch)
        return batch

    def score(
        self,
        function: Callable[[Any], Any],
        batch_size: int = 256,
        *,
        device: str | torch.device | None = None,
    ) -> "pd.Series[float]":
        """``function(batch)``, a number for each sample, over all samples in order.

        The result is indexed by trajectory and step. The function runs without gradients or augmentation, and every
        rank scores all samples.
        """
        import pandas as pd

        plain, scores = copy.copy(self), list[NDArray[np.float64]]()
        plain.augment = None
        in_order = WindowSampler(len(self), batch_size, shuffle=False, rank=0, world_size=1)
        with torch.no_grad():
            for batch in Loader(plain, in_order, device=device):
                size, found = min(batch_size, len(self) - batch_size * len(scores)), as_array(function(batch))
                if found.shape != (size,):
                    raise ValueError(
                        f"The function must return one number for each of the batch's {size:,} samples; it returned "
                        f"{list(found.shape)}. Take the mean over every axis but the first."
                    )
                scores.append(found.astype(np.float64))
        return pd.Series(np.concatenate(scores), self.places(), name="score")

    def __getitem__(self, index: int) -> Any:
        return self._items([operator.index(index)])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        """Many items from one read. A plain DataLoader finds this method by its name."""
        if self.transform is not None or self.augment is not None or self._overrides("__getitem__"):
            return [self[index] for index in indices]
        return self._items(indices)

    def loader(
        self,
        batch_size: int,
        *,
        shuffle: bool | str = True,
        seed: int = 0,
        drop_last: bool = False,
        device: str | torch.device | None = None,
        threads: int | None = None,
        weights: Any = None,
        balance: str | None = None,
        pool_size: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        **options: Any,
    ) -> Loader:
        """A DataLoader that gives every sample once an epoch, and resumes exactly.

        Args:
            batch_size: The global batch size, which the ranks divide.
            shuffle: True, False, or ``"blocks"`` for pictures that no cache can hold. That reads neighbouring
                steps once, and shuffles them in a pool.
            seed: The order is a pure function of the seed and the epoch.
            drop_last: Leave out a last batch that is short.
            device: Move each batch there, after the transform.
            threads: How many cores decode, each in a process of its own, while batches are read ahead. By default
                this rank's share of them, up to 32. With 0, as for numbers, the caller's thread does all.
            weights: How often each sample comes, in any unit: a number for each, a field's name, or what ``score``
                gave. An epoch keeps its length. In a mixture they count within each part.
            balance: A metadata key, such as ``"task"``. Each of its values then comes equally often.
            pool_size: The samples that ``"blocks"`` shuffles at once. By default, those of 1 GiB of steps.
            rank, world_size: By default those of the process group when an iteration starts, if there is one.
            options: Passed to DataLoader: ``num_workers``, ``pin_memory``, ``persistent_workers`` and so on.
        """
        order = self.order(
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
        return Loader(self, **{"sampler": order, **options}, device=device, threads=threads)

    def order(
        self, batch_size: int, *, weights: Any = None, balance: str | None = None, **options: Any
    ) -> WindowSampler:
        """The indices of each batch, for a loader."""
        if self._overrides("__getitem__") and not self._overrides("get_batch"):
            raise TypeError(
                "loader() reads whole batches. Override get_batch too, or use a plain DataLoader."
            )
        if options.get("shuffle") == "blocks" and len(self):
            options["blocks"] = [part.blocks() for part in self._parts()]
        if (weights is not None or balance is not None) and len(self):
            options["weights"] = self._weights(weights, balance)
        order = self._order(batch_size, **options)
        if not len(order):
            dropped = f", and drop_last drops a batch of under {batch_size:,}" if len(self) else ""
            raise ValueError(f"There is nothing to load: {self.summary()}{dropped}.")
        return order

    def _parts(self) -> Sequence[Part]:
        raise NotImplementedError

    def _weights(self, given: Any, balance: str | None) -> list[Weights]:
        """The weights of each part, from what ``loader`` was given."""
        parts = self._parts()
        each: Sequence[Any] = [given] * len(parts)
        if given is not None and not isinstance(given, str):
            given = in_order_of(self.places(), given) if is_by_step(given) else given
            each = np.split(as_numbers(given, len(self)), np.cumsum([len(part) for part in parts])[:-1])
        return [Weights(part.weights_of(own, balance)) for part, own in zip(parts, each, strict=True)]

    def _order(self, batch_size: int, **options: Any) -> WindowSampler:
        return WindowSampler(len(self), batch_size, **options)

    def _items(self, indices: Sequence[int]) -> list[Any]:
        return split_batch(self.get_batch(indices), len(indices))

    def _overrides(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(BatchedDataset, method)

    def _selected(self, indices: Any) -> Indices:
        """What ``select`` was given, as indices."""
        if is_by_step(indices):
            places = getattr(indices, "index", indices)
            places = places[indices.to_numpy()] if as_array(indices).dtype == bool else places
            if (indices := self.places().get_indexer(places)).min(initial=0) < 0:
                raise KeyError(
                    f"There is no sample at {places[indices.argmin()]}. Select from the samples that were scored."
                )
        elif (flags := as_array(indices)).dtype == bool:
            if flags.shape != (len(self),):
                raise ValueError(f"There are {len(self):,} samples, and the bools are {list(flags.shape)}.")
            indices = np.flatnonzero(flags)
        if len(np.unique(chosen := self._checked(indices))) < len(chosen):
            raise ValueError(
                "indices names a sample twice. To draw some more often, give the loader weights=."
            )
        return chosen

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
