"""The one loader: a DataLoader that counts what was consumed, so that a run can resume exactly."""

import functools
import time
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from typing import Any, Protocol

import torch
from torch.utils.data import DataLoader, Dataset

from dynexplore._base import arguments
from dynexplore._base.crew import Crew, default_threads, result_of
from dynexplore._base.jsontext import Json
from dynexplore.sampling.nesting import pinned, to_device
from dynexplore.sampling.order import Order
from dynexplore.sampling.ranks import placement

BATCHES_AHEAD = 2
QUICK_SECONDS, QUICK_TURNS = 0.003, 8  # For reading a batch and using it, so many times in a row.


class Loadable(Protocol):
    """What a loader needs of a dataset. ``BatchedDataset`` says what each member means."""

    def get_batch(self, indices: Any) -> Any: ...

    def read_batch(self, indices: Any) -> Any: ...

    def transformed(self, batch: Any) -> Any: ...

    def settings(self) -> Json: ...

    def release(self) -> None: ...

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
        generator = options.setdefault("generator", torch.Generator())
        if generator is not None and generator.device.type != "cpu":  # DataLoader draws its seeds on the CPU.
            options["generator"] = torch.Generator().manual_seed(generator.initial_seed())
        super().__init__(_Batches(samples), batch_size=None, sampler=order, **options)
        self.samples = samples
        self.device = None if device is None else torch.device(device)
        if self.device and self.device.type == "cuda" and not torch.cuda.is_available():
            raise ValueError(f"device is {device!r}, but this PyTorch sees no CUDA device.")
        can_use_threads = samples.reads_in_threads and not self.num_workers and not self.pin_memory
        if threads is None:
            threads = default_threads() if can_use_threads and samples.has_pictures else 0
        self.threads = arguments.integer("threads", threads, 0)
        if self.threads and not can_use_threads:
            raise ValueError(
                "threads cannot be combined with num_workers, pin_memory, a source's contexts or a subclass's "
                "own get_batch. Leave it out."
            )
        weakref.finalize(self, samples.release).atexit = False
        self._consumed = (0, 0)  # The epoch and batch that a resumed run would start from.
        self._next_epoch: int | None = 0  # None while a resumed epoch is unfinished.
        if placement(None, None)[1] > 1:
            # The first state hashes the data. Later, on the one rank that saves, that would keep all others waiting.
            self.state_dict()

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
        stream = torch.cuda.Stream(self.device) if self.device and self.device.type == "cuda" else None
        with closing(self._batches()) as batches:
            for done, batch in enumerate(batches, start + 1):
                delivered = batch if self.device is None else to_device(batch, self.device, stream)
                if self.sampler.batches is None or done < self.sampler.batches:
                    self._consumed = (epoch, done)
                else:
                    self._consumed, self._next_epoch = (epoch + 1, 0), max(epoch + 1, self._next_epoch or 0)
                yield delivered

    def _batches(self) -> Generator[Any]:
        if self.num_workers or self.pin_memory:
            with torch.device("cpu"):  # Whatever the default device is. A forked worker keeps this one.
                from_workers = super().__iter__()
            yield from from_workers
            return
        if not self.threads:  # DataLoader's own iterator would add a fifth to the time of a small batch.
            yield from (self.collate_fn(self.samples.get_batch(indices)) for indices in self.sampler)
            return
        read = self.samples.read_batch
        if self.device and self.device.type == "cuda":
            read = functools.partial(_read_pinned, read, self.device)
        # The transform runs here, in order, so that one that draws random numbers stays repeatable.
        with closing(_read_ahead(read, iter(self.sampler), self.threads)) as batches:
            for batch in batches:
                yield self.collate_fn(self.samples.transformed(batch))


def _read_ahead(read: Callable[[Any], Any], jobs: Iterable[Any], threads: int) -> Generator[Any]:
    """``map(read, jobs)``, with a few results in the making and ``threads`` decoding. All threads end with it."""
    crew, ahead = Crew(threads), max(BATCHES_AHEAD, threads // 4)
    pool = ThreadPoolExecutor(min(threads, ahead), "dynexplore-loader", crew.serve_this_thread)
    pending: deque[Future[Any]] = deque()
    quick_turns, before = 0, time.perf_counter()
    try:
        for job in jobs:
            now = time.perf_counter()
            quick_turns, before = quick_turns + 1 if now - before < QUICK_SECONDS else 0, now
            if quick_turns > QUICK_TURNS:  # A thread's handing over would cost more than it hides.
                while pending:
                    yield result_of(pending.popleft())
                yield read(job)
                continue
            pending.append(pool.submit(read, job))
            if len(pending) > ahead:
                yield result_of(pending.popleft())
        while pending:
            yield result_of(pending.popleft())
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        crew.close()
        pool.shutdown()


def _read_pinned(read: Callable[[Any], Any], device: torch.device, indices: Any) -> Any:
    with torch.cuda.device(device):
        return pinned(read(indices))


def _unchanged(batch: Any) -> Any:
    """The ``collate_fn`` for batches that are whole already."""
    return batch
