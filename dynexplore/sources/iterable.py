"""SequenceDataset: any source as a torch IterableDataset, and under the one loader."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase
from torch.utils.data import BatchSampler, IterableDataset, get_worker_info

from dynexplore._base import arguments, jsontext
from dynexplore._base.jsontext import Json
from dynexplore.errors import DataBudgetExhaustedError
from dynexplore.sampling.loading.collectives import gathered
from dynexplore.sampling.loading.loader import Loader
from dynexplore.sampling.loading.order import Order
from dynexplore.sampling.loading.ranks import OwnRank, placement
from dynexplore.sources.flags import padding_of
from dynexplore.sources.source import BatchSource, ContextSource
from dynexplore.sources.spec import SequenceSpecCfg


def restore_padding(batch: TensorDictBase, valid: torch.Tensor) -> None:
    """Put each key's padding back wherever ``valid`` is false."""
    for key, leaf in list(batch.items(include_nested=True, leaves_only=True)):
        if isinstance(leaf, torch.Tensor):
            real = valid.to(leaf.device).reshape(*valid.shape, *[1] * (leaf.ndim - valid.ndim))
            padding = padding_of(key) if leaf.dtype.is_signed else 0
            batch[key] = torch.where(real, leaf, leaf.new_full((), padding))


class SequenceDataset(IterableDataset[TensorDict]):
    """An endless stream of contexts. ``loader`` puts it under a DataLoader that can resume.

    Ranks that seed alike still get different contexts. Under a quota, every rank of a process group must
    iterate, and all raise DataBudgetExhaustedError at the step where the first of them runs out.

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
        self.rank = OwnRank()
        # A worker cannot use a GPU's generator, so it gets one of the CPU's with the same seed.
        self._gpu_seed = generator.initial_seed() if generator and generator.device.type != "cpu" else None

    def loader(self, **options: Any) -> Loader:
        """The loader of this stream, with ``state_dict`` and ``load_state_dict``. It takes DataLoader's options.

        Its seed is drawn from ``generator`` now. Each item then depends only on that seed, the rank, the
        epoch and its number, and on a quota's credit, which the state holds too.
        """
        if type(self).__iter__ is not SequenceDataset.__iter__:
            raise TypeError(
                "loader() does not call a subclass's __iter__. Use transform=, or "
                "DataLoader(dataset, batch_size=None, collate_fn=lambda item: item)."
            )
        seed = _drawn_seed(self.generator or options.get("generator"))
        return Loader(_SeededDraws(self), **{"sampler": _Seeds(self, seed), **options})

    def __getstate__(self) -> dict[str, object]:
        """A generator cannot cross to a spawned worker, but its state can."""
        generator = self._workers_generator()
        return {**self.__dict__, "generator": generator and generator.get_state().numpy()}

    def __setstate__(self, state: dict[str, object]) -> None:
        self.__dict__.update(state)
        if state["generator"] is not None:
            self.generator = torch.Generator().set_state(torch.from_numpy(state["generator"]))

    def __iter__(self) -> Iterator[TensorDict]:
        generator, first, stride = self.generator, 0, 1
        if worker := get_worker_info():
            seed = _mixed_seed(_drawn_seed(self._workers_generator()), self.rank(), worker.seed, worker.id)
            generator, first, stride = torch.Generator().manual_seed(seed), worker.id, worker.num_workers
        elif self.rank():
            generator = torch.Generator().manual_seed(_mixed_seed(_drawn_seed(generator), self.rank()))
        return (self.draw(generator) for _ in self.steps(first, stride))

    def steps(self, first: int, stride: int = 1) -> Iterator[int]:
        """The numbers of an iteration's items, each given only once all ranks have the credit for it."""
        end, affordable = self.max_batches, 0
        for step in itertools.count(first, stride) if end is None else range(first, end, stride):
            if not affordable:
                affordable = self._affordable_by_all()
            affordable -= 1
            yield step

    def draw(self, generator: torch.Generator | None) -> TensorDict:
        """One item of the stream."""
        batch = self.source.sample_context(self.batch_size or 1, self.spec, generator=generator)
        item: TensorDict = batch if self.batch_size else batch[0]
        if self.transform is None:
            return item
        valid = item["valid"].clone()
        result = self.transform(item)
        if not isinstance(result, TensorDictBase) or result.batch_size != valid.shape:
            raise ValueError(f"A transform must return a TensorDict with the batch size {list(valid.shape)}.")
        restore_padding(result, valid)
        return result

    def _workers_generator(self) -> torch.Generator | None:
        return self.generator if self._gpu_seed is None else torch.Generator().manual_seed(self._gpu_seed)

    def _affordable_by_all(self) -> int:
        """How many items can be drawn before the ranks have to compare their credit again."""
        credit_of = getattr(self.source, "credit_in_group", None)
        if placement(None, None)[1] == 1 or get_worker_info() or not credit_of:
            return 1
        if (credit := credit_of(self.spec, self.batch_size or 1)) is None:
            return 1
        credits: list[int] = gathered(credit)
        if not (least := min(credits) // (self.batch_size or 1)):
            raise DataBudgetExhaustedError(
                f"A batch of {self.batch_size or 1:,} needs more credit than the {min(credits):,} that rank "
                f"{credits.index(min(credits))} can reach, so every rank stops here."
            )
        return least


@dataclasses.dataclass(frozen=True)
class _SeededDraws:
    """The stream as the loader reads it: each item from a seed of its own."""

    stream: SequenceDataset
    device = torch.device("cpu")
    has_pictures = False
    transform = augment = None  # The stream applies its own.
    readable = None  # Reading ahead would spend credit on batches that are never consumed.

    def release(self) -> None:
        """The source outlives its loaders."""

    def get_batch(self, indices: int) -> TensorDict:
        """What the loader passes as ``indices`` is a seed from ``_Seeds``."""
        return self.stream.draw(torch.Generator().manual_seed(indices))

    def settings(self) -> Json:
        stream = self.stream
        return {
            "source_id": stream.source.source_id,
            "spec": jsontext.plain(dataclasses.asdict(stream.spec), "spec"),
            "batch_size": stream.batch_size,
            "max_batches": stream.max_batches,
        }


class _Seeds(Order, BatchSampler):
    """A seed for each item of an epoch. As a BatchSampler, it lets the loader explain why Accelerate cannot skip."""

    def __init__(self, stream: SequenceDataset, seed: int) -> None:
        super().__init__()
        self._stream, self.seed = stream, seed

    @property
    def batches(self) -> int | None:
        return self._stream.max_batches

    @property
    def own_batch_size(self) -> int:
        return self._stream.batch_size or 1

    def __iter__(self) -> Iterator[int]:  # type: ignore[override]
        # torch keeps 32 bits of a seed, so hashed seeds would repeat within a long run. Counted ones do not.
        first = _mixed_seed(self.seed, self._stream.rank(), self.epoch)
        return (first + step for step in self._stream.steps(self.start))

    def state_dict(self) -> Json:
        source = self._stream.source
        quota = source.state_dict() if isinstance(source, ContextSource) and source.quota else None
        return {"seed": self.seed, "quota": quota}

    def load_state_dict(self, state: Mapping[str, Any], settings: Json) -> None:
        arguments.same_settings("This loader", state, settings)
        seed, source = arguments.integer("The state's seed", state.get("seed"), 0), self._stream.source
        if isinstance(source, ContextSource) and (state.get("quota") or source.quota):
            if not state.get("quota"):
                raise ValueError("This loader cannot take that state: it was saved without a quota.")
            source.load_state_dict(state["quota"])
        self.seed = seed


def _drawn_seed(generator: torch.Generator | None) -> int:
    return int(torch.randint(2**62, (), generator=generator, device=generator.device if generator else "cpu"))


def _mixed_seed(*numbers: int) -> int:
    return int(np.random.SeedSequence(numbers).generate_state(1)[0])
