"""SequenceDataset: any source as a torch IterableDataset."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from dynexplore._base import arguments
from dynexplore.sampling.buffers import as_it_is
from dynexplore.sources.layout import padding_of
from dynexplore.sources.source import BatchSource
from dynexplore.sources.spec import SequenceSpecCfg


def restore_padding(batch: TensorDictBase, valid: torch.Tensor) -> None:
    """Put each key's padding back wherever ``valid`` is false."""
    for key, leaf in list(batch.items(include_nested=True, leaves_only=True)):
        if isinstance(leaf, torch.Tensor):
            real = valid.to(leaf.device).reshape(*valid.shape, *[1] * (leaf.ndim - valid.ndim))
            batch[key] = torch.where(real, leaf, leaf.new_full((), padding_of(key) * leaf.dtype.is_signed))


def _drawn_seed(generator: torch.Generator | None) -> int:
    return int(torch.randint(2**62, (), generator=generator, device="cpu"))


class SequenceDataset(IterableDataset[TensorDict]):
    """An endless stream of contexts. ``loader`` puts it under a DataLoader.

    Args:
        batch_size: Yield batches ``[B, slots]``. By default, single contexts ``[slots]``.
        transform: Applied to each item. Padding is put back afterwards, so normalising cannot fill it.
        generator: Draws the contexts. A worker derives its own from this and from the DataLoader's seed,
            so no worker repeats another or an earlier epoch.
        max_batches: End each iteration after this many items, over all workers together.
    """

    def __init__(
        self,
        source: BatchSource,
        spec: SequenceSpecCfg,
        *,
        batch_size: int | None = None,
        transform: Callable[[TensorDict], TensorDict] | None = None,
        generator: torch.Generator | None = None,
        max_batches: int | None = None,
    ) -> None:
        if not isinstance(source, BatchSource):
            raise TypeError(
                f"A source has schema, source_id and sample_context; {type(source).__name__} has not."
            )
        self.source, self.spec, self.transform, self.generator = source, spec, transform, generator
        self.batch_size = None if batch_size is None else arguments.integer("batch_size", batch_size, 1)
        self.max_batches = None if max_batches is None else arguments.integer("max_batches", max_batches, 0)

    def loader(self, **options: Any) -> DataLoader[TensorDict]:
        """A DataLoader that passes the items on as they are, since torch's own collation fails on TensorDicts."""
        if self.generator and options.get("num_workers") and "generator" not in options:
            options["generator"] = torch.Generator().manual_seed(_drawn_seed(self.generator))
        return DataLoader(self, batch_size=None, **{"collate_fn": as_it_is, **options})

    def __getstate__(self) -> dict[str, object]:
        """A generator cannot cross to a spawned worker, but its state can."""
        return {**self.__dict__, "generator": self.generator and self.generator.get_state().numpy()}

    def __setstate__(self, state: dict[str, object]) -> None:
        self.__dict__.update(state)
        if state["generator"] is not None:
            self.generator = torch.Generator().set_state(torch.from_numpy(state["generator"]))

    def __iter__(self) -> Iterator[TensorDict]:
        generator, first, stride = self.generator, 0, 1
        if worker := get_worker_info():
            own = _drawn_seed(generator)
            seed = np.random.SeedSequence([own, worker.seed, worker.id]).generate_state(1, np.uint64)[0]
            generator, first, stride = torch.Generator().manual_seed(int(seed)), worker.id, worker.num_workers
        for _ in itertools.count() if self.max_batches is None else range(first, self.max_batches, stride):
            batch = self.source.sample_context(self.batch_size or 1, self.spec, generator=generator)
            yield self._transformed(batch if self.batch_size else batch[0])

    def _transformed(self, item: TensorDict) -> TensorDict:
        if self.transform is None:
            return item
        valid = item["valid"].clone()
        result = self.transform(item)
        if not isinstance(result, TensorDictBase) or result.batch_size != valid.shape:
            raise ValueError(f"A transform must return a TensorDict with the batch size {list(valid.shape)}.")
        restore_padding(result, valid)
        return result
