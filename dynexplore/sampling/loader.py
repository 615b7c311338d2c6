"""The one loader: a DataLoader that counts what was consumed, so that a run can resume exactly."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from typing import Any, Protocol

import torch
from torch.utils.data import DataLoader, Dataset

from dynexplore._base import arguments
from dynexplore._base.jsontext import Json
from dynexplore.sampling.nesting import to_device
from dynexplore.sampling.order import Order

MAX_DEFAULT_THREADS = 8


class Loadable(Protocol):
    """What a loader needs of a dataset. ``BatchedDataset`` says what each member means."""

    def get_batch(self, indices: Any) -> Any: ...

    def read_batch(self, indices: Any) -> Any: ...

    def transformed(self, batch: Any) -> Any: ...

    def settings(self) -> Json: ...

    @property
    def device(self) -> torch.device: ...

    @property
    def has_pictures(self) -> bool: ...

    @property
    def reads_in_threads(self) -> bool: ...


class _Batches(Dataset[Any]):
    """The samples, indexed a batch at a time."""

    def __init__(self, samples: Any) -> None:
        self.samples = samples

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, indices: Any) -> Any:
        return self.samples.get_batch(indices)


class Loader(DataLoader[Any]):
    """What ``loader()`` returns for samples, mixtures, windows and contexts.

    Each new iteration is the next epoch. The exception is an epoch that ``load_state_dict`` took up, which
    goes on until it is finished. The order does not use torch's random state.
    """

    sampler: Order

    def __init__(
        self,
        samples: Loadable,
        order: Order,
        *,
        device: str | torch.device | None = None,
        threads: int | None = None,
        **options: Any,
    ) -> None:
        if not options.get("in_order", True):
            raise ValueError("in_order=False would make the order of batches, and so resuming, inexact.")
        options.setdefault("collate_fn", _unchanged)
        self._seeds_workers = "generator" not in options
        options.setdefault("generator", torch.Generator())
        super().__init__(_Batches(samples), batch_size=None, sampler=order, **options)
        self.samples = samples
        self.device = None if device is None else torch.device(device)
        if self.device and self.device.type == "cuda" and not torch.cuda.is_available():
            raise ValueError(f"device is {device!r}, but this PyTorch sees no CUDA device.")
        can_use_threads = samples.reads_in_threads and not self.num_workers and not self.pin_memory
        if threads is None:
            threads = min(_cores(), MAX_DEFAULT_THREADS) if can_use_threads and samples.has_pictures else 0
        self.threads = arguments.integer("threads", threads, 0)
        if self.threads and not can_use_threads:
            raise ValueError(
                "threads cannot be combined with num_workers, pin_memory, a source's contexts or a subclass's "
                "own get_batch. Leave it out."
            )
        self._consumed = (0, 0)  # The epoch and batch that a resumed run would start from.
        self._next_epoch: int | None = 0  # None while a resumed epoch is unfinished.

    @property
    def epoch(self) -> int:
        """The epoch that the next batch belongs to."""
        return self._consumed[0]

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        if self.samples.device.type == "cuda" and (self.num_workers or self.pin_memory):
            raise ValueError("Batches come from a CUDA cache, so leave out num_workers and pin_memory.")
        return self._one_epoch()

    def state_dict(self) -> Json:
        """Plain JSON that says how many batches were consumed, however many were read ahead."""
        epoch, batch = self._consumed
        return {**self.samples.settings(), **self.sampler.state_dict(), "epoch": epoch, "batch": batch}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next iteration give the rest of the saved epoch, on any number of workers and ranks.

        Raises:
            ValueError: The state was saved with other data or settings.
        """
        if not isinstance(state, Mapping):
            raise TypeError(f"state must be what state_dict() returned; got {state!r}.")
        epoch, batch = (
            arguments.integer(f"The state's {key}", state.get(key), 0) for key in ("epoch", "batch")
        )
        self.sampler.load_state_dict(state, self.samples.settings())
        self._consumed, self._next_epoch = (epoch, batch), None

    def _one_epoch(self) -> Iterator[Any]:
        """A generator, so that nothing moves until the first batch is asked for."""
        asked, self.sampler.asked_epoch = self.sampler.asked_epoch, None
        if asked is not None and (self._next_epoch is not None or asked != self.epoch):
            self._next_epoch = asked
        if self._next_epoch is not None:
            self._consumed, self._next_epoch = (self._next_epoch, 0), self._next_epoch + 1
        epoch, start = self.sampler.epoch, self.sampler.start = self._consumed
        if self._seeds_workers and self.generator:  # So that a resumed run repeats no earlier augmentations.
            self.generator.manual_seed(hash((self.sampler.seed, self.sampler.rank, epoch, start)) % 2**32)
        with closing(self._batches()) as batches:
            for done, batch in enumerate(batches, start + 1):
                delivered = batch if self.device is None else to_device(batch, self.device)
                if self.sampler.batches is None or done < self.sampler.batches:
                    self._consumed = (epoch, done)
                else:
                    self._consumed, self._next_epoch = (epoch + 1, 0), max(epoch + 1, self._next_epoch or 0)
                yield delivered

    def _batches(self) -> Generator[Any]:
        if not self.threads:
            yield from super().__iter__()
            return
        # The transform runs here, in order, so that one that draws random numbers stays repeatable.
        with closing(_read_ahead(self.samples.read_batch, iter(self.sampler), self.threads)) as batches:
            for batch in batches:
                yield self.collate_fn(self.samples.transformed(batch))


def _read_ahead(read: Callable[[Any], Any], jobs: Iterable[Any], threads: int) -> Generator[Any]:
    """``map(read, jobs)``, with up to ``threads`` results in the making. The threads end with it."""
    pool = ThreadPoolExecutor(threads, "dynexplore-loader")
    pending: deque[Future[Any]] = deque()
    try:
        for job in jobs:
            pending.append(pool.submit(read, job))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def _unchanged(batch: Any) -> Any:
    """The ``collate_fn`` for batches that are whole already."""
    return batch


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
