"""The one loader: a DataLoader that counts what was consumed, so that a run can resume exactly."""

import functools
import time
import warnings
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from typing import TYPE_CHECKING, Any, NoReturn, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import DataLoader, Dataset

from dynexplore._base import arguments
from dynexplore._base.jsontext import Json
from dynexplore._base.pool import default_threads
from dynexplore.sampling.loading.nesting import cut_batch, pinned, to_device
from dynexplore.sampling.loading.order import Order
from dynexplore.sampling.loading.ranks import local_ranks, placement
from dynexplore.sampling.loading.reading import Readable, Reading
from dynexplore.sampling.loading.seeding import seeded_call
from dynexplore.sampling.loading.timing import PATIENCE_SECONDS, Timing

if TYPE_CHECKING:
    import pandas as pd

KEPT_TIMINGS = 5
TRIAL_SECONDS = 5
# What Lightning passes, beside the sampler, when it makes a loader anew. The order has settled all of it.
SETTLED = ("dataset", "batch_size", "shuffle", "batch_sampler")


class Loadable(Protocol):
    """What a loader needs of a dataset. ``BatchedDataset`` says what each member means."""

    def get_batch(self, indices: Any) -> Any: ...

    def settings(self) -> Json: ...

    def release(self) -> None: ...

    @property
    def transform(self) -> Any: ...

    @property
    def augment(self) -> Any: ...

    @property
    def device(self) -> torch.device: ...

    @property
    def has_pictures(self) -> bool: ...

    @property
    def readable(self) -> Readable | None: ...


class _Batches(Dataset[Any]):
    """The samples, indexed a batch at a time."""

    def __init__(self, samples: Any) -> None:
        self.samples = samples

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, job: tuple[Any, str]) -> Any:
        """The batch of some indices, transformed but not yet augmented. The key seeds its random numbers."""
        (indices, key), samples = job, self.samples
        if not samples.readable:
            return seeded_call(samples.get_batch, indices, key)
        batch = samples.read_batch(indices)
        return batch if samples.transform is None else seeded_call(samples.transform, batch, key)

    def __getitems__(self, _: Any) -> NoReturn:
        """Only another DataLoader calls this. It would neither move batches to the device nor count them."""
        raise TypeError(
            "A plain DataLoader cannot be made from this loader, as Accelerate's skip_first_batches tries to. Iterate "
            "over the loader itself: after accelerator.load_state it gives just the remaining batches. Without a saved "
            'state, first call loader.load_state_dict(loader.state_dict() | {"epoch": epoch, "batch": num_batches}). '
            "For a DataLoader of your own, use loader.samples."
        )


class _Jobs:
    """Each batch's indices, with the key of its random numbers."""

    def __init__(self, order: Order) -> None:
        self._order = order

    def __len__(self) -> int:
        return len(self._order)

    def __iter__(self) -> Iterator[tuple[Any, str]]:
        return zip(iter(self._order), self._order.random_keys(), strict=False)


class Loader(DataLoader[Any]):
    """What ``loader()`` returns for samples, mixtures, windows and contexts.

    Each new iteration is the next epoch. The exception is an epoch that ``load_state_dict`` took up, which
    goes on until it is finished. The order does not use torch's random state.
    """

    sampler: Order
    use_stateful_dataloader = True  # Accelerate then saves and loads its state with the model's.

    def __init__(
        self,
        samples: Loadable,
        sampler: Order,
        *,
        device: str | torch.device | None = None,
        threads: int | None = None,
        **options: Any,
    ) -> None:
        if not isinstance(sampler, Order):
            raise TypeError(
                "This loader makes its own order, and cannot take another sampler. To draw some samples more often, "
                "pass weights=. For a sampler of your own, use DataLoader(samples, sampler=...)."
            )
        if not options.get("in_order", True):
            raise ValueError("in_order=False would make the order of batches, and so resuming, inexact.")
        options = {"collate_fn": _unchanged} | {key: options[key] for key in options if key not in SETTLED}
        self._seeds_workers = "generator" not in options
        generator = options.setdefault("generator", torch.Generator())
        if generator is not None and generator.device.type != "cpu":  # DataLoader draws its seeds on the CPU.
            options["generator"] = torch.Generator().manual_seed(generator.initial_seed())
        super().__init__(_Batches(samples), batch_size=None, sampler=sampler, **options)
        # Lightning records the arguments of a loader that is made in one of its hooks, to make it anew. If this class
        # is first imported there, it records DataLoader's instead. Without a record it reads the attributes.
        vars(self).pop("__pl_saved_args", None)
        self.samples = samples
        self.device = None if device is None else torch.device(device)
        if self.device and self.device.type == "cuda" and not torch.cuda.is_available():
            raise ValueError(f"device is {device!r}, but this PyTorch sees no CUDA device.")
        self.threads = None if threads is None else arguments.integer("threads", threads, 0)
        if self.threads and (self.num_workers or not samples.readable):
            raise ValueError(
                "threads cannot be combined with num_workers, a source's contexts or a subclass's own get_batch. "
                "Leave it out."
            )
        weakref.finalize(self, samples.release).atexit = False
        self._consumed = (0, 0)  # The epoch and batch that a resumed run would start from.
        self._next_epoch: int | None = 0  # None while a resumed epoch is unfinished.
        self._epochs_before = 0  # Those of earlier runs, for a trainer that counts from its own start.
        self._timings: deque[Timing] = deque(maxlen=KEPT_TIMINGS)
        self._has_advised = self._are_workers_busy = False
        self._hash_in_group()

    @property
    def epoch(self) -> int:
        """The epoch that the next batch belongs to."""
        return self._consumed[0]

    @property
    def weights(self) -> NDArray[np.float64] | None:
        """How often each sample is expected in an epoch under ``weights=`` or ``balance=``, or None without them."""
        return self.sampler.times

    @property
    def _index_sampler(self) -> Any:
        """What DataLoader hands to its workers."""
        return _Jobs(self.sampler)

    @property
    def _is_accelerate_prepared(self) -> bool:
        """``Accelerator.prepare`` asks this, and would otherwise divide the batches among the ranks once more."""
        return True

    @_is_accelerate_prepared.setter
    def _is_accelerate_prepared(self, _: bool) -> None:
        """``Accelerator.prepare`` sets this last. Its user then expects batches on the accelerator's device."""
        from accelerate import PartialState

        self.device = self.device or PartialState().device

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
        self._consumed, self._next_epoch, self._epochs_before = (epoch, batch), None, 0

    def profile(self) -> "pd.DataFrame":
        """Where the time went, in a row for each of the last five epochs. It may be called during one.

        The columns are ``samples_per_second``; ``waited``, the share of the time that the consumer spent waiting
        for a batch; ``cache_hits`` and ``decoded_per_frame``, of the frames delivered; and ``advice``. A loader
        that has not been used is tried alone for five seconds, without its transform, and keeps its place.
        """
        from dynexplore.sampling.loading.profile import Profile

        timings = [timing for timing in self._timings if timing.samples] or [self._trial()]
        return Profile(Profile([timing.row() for timing in timings]).set_index("epoch"))

    def _one_epoch(self) -> Iterator[Any]:
        """A generator, so that nothing moves until the first batch is asked for."""
        self._hash_in_group()
        self._choose_epoch()
        epoch, start = self._consumed
        self.sampler.epoch, self.sampler.start = epoch, start
        if self._seeds_workers and self.generator:  # So that a resumed run repeats no earlier augmentations.
            self.generator.manual_seed(hash((self.sampler.seed, self.sampler.rank, epoch, start)) % 2**32)
        self._timings.append(timing := self._new_timing())
        last, asked = self.sampler.batches, timing.began
        with closing(self._batches(timing)) as batches:
            for done, (batch, size) in enumerate(batches, start + 1):
                if last is None or done < last:
                    self._consumed = (epoch, done)
                else:
                    self._consumed, self._next_epoch = (epoch + 1, 0), max(epoch + 1, self._next_epoch or 0)
                timing.ended = time.perf_counter()
                timing.waited += timing.ended - asked
                timing.samples += size
                self._advise_once(timing)
                yield batch
                asked = time.perf_counter()

    def _advise_once(self, timing: Timing) -> None:
        if timing.waited > PATIENCE_SECONDS and not self._has_advised and timing.needs_blocks:
            self._has_advised = True
            said = f"Training waits for data {timing.waiting_share:.0%} of the time. {timing.advice()}"
            warnings.warn(said, RuntimeWarning, stacklevel=3)

    def _choose_epoch(self) -> None:
        """Start the epoch that ``set_epoch`` asked for, or else the next. An unfinished resumed epoch goes on."""
        asked, self.sampler.asked_epoch = self.sampler.asked_epoch, None
        if asked is not None:
            if self._next_epoch is None:  # Fabric, for one, counts from 0 again in a resumed run.
                self._epochs_before = max(self._epochs_before, self.epoch - asked)
            if self._next_epoch is not None or asked + self._epochs_before != self.epoch:
                self._next_epoch = asked + self._epochs_before
        if self._next_epoch is not None:
            self._consumed, self._next_epoch = (self._next_epoch, 0), self._next_epoch + 1

    def _hash_in_group(self) -> None:
        """Hash the data now, on every rank. The first ``state_dict`` would do it on one, while the others wait."""
        if placement(None, None)[1] > 1:
            self.samples.settings()

    def _new_timing(self) -> Timing:
        threads = self.threads
        if threads is None:
            threads = default_threads(local_ranks()) if self.samples.has_pictures else 0
        return Timing(self.epoch, self.sampler.shuffle, threads, self.num_workers, time.perf_counter())

    def _batches(self, timing: Timing) -> Generator[tuple[Any, int]]:
        """Each batch as it is delivered, with its number of samples."""
        stream = torch.cuda.Stream(self.device) if self.device and self.device.type == "cuda" else None
        is_pinning = self.pin_memory and torch.cuda.is_available()
        readable, keys = self.samples.readable, self.sampler.random_keys()
        device = self.device or self.samples.device
        transform, augment = self.samples.transform, self.samples.augment if readable else None

        def timed(function: Callable[[Any], Any], batch: Any, key: str) -> Any:
            before, result = time.perf_counter(), seeded_call(function, batch, key, device)
            timing.transforming += time.perf_counter() - before
            return result

        def moved(batch: Any) -> Any:
            batch = pinned(batch) if is_pinning else batch
            return batch if self.device is None else to_device(batch, self.device, stream)

        def augmented(batch: Any, key: str) -> Any:
            return batch if augment is None else timed(augment, batch, f"augment {key}")

        if self.num_workers or not readable:
            with closing(self._whole_batches()) as batches:
                for batch, key in zip(batches, keys, strict=False):
                    yield augmented(moved(batch), key), self.sampler.own_batch_size
            return
        finish = _unchanged
        if stream or is_pinning:
            finish = functools.partial(_pinned_for, stream.device if stream else torch.cuda.current_device())
        with closing(Reading(readable, self.sampler, timing.threads, finish)) as reading:
            timing.counts = reading.counts
            for bundle, sizes in reading:
                if transform is None and self.collate_fn is _unchanged:  # All its batches move in one copy.
                    pieces = zip(cut_batch(moved(bundle), sizes), sizes, strict=True)
                    if augment is None:
                        yield from pieces
                    else:
                        yield from ((augmented(batch, next(keys)), size) for batch, size in pieces)
                    continue
                for batch, size, key in zip(cut_batch(bundle, sizes), sizes, keys, strict=False):
                    batch = batch if transform is None else timed(transform, batch, key)
                    yield augmented(moved(self.collate_fn(batch)), key), size

    def _whole_batches(self) -> Generator[Any]:
        """Batches that are each read by themselves, in a DataLoader's workers or in this thread."""
        if not self.num_workers:
            yield from (self.collate_fn(self.dataset[job]) for job in self._index_sampler)
            return
        was_busy, self._are_workers_busy = self._are_workers_busy, True
        try:
            with torch.device("cpu"):  # A forked worker keeps the default device, and cannot use a GPU.
                # Persistent workers serve one iterator. A second one gets its own, or it would restart the first.
                batches = self._get_iterator() if was_busy else super().__iter__()
            yield from batches
        finally:
            self._are_workers_busy = was_busy and self._are_workers_busy

    def _trial(self) -> Timing:
        if not (readable := self.samples.readable):
            raise ValueError(
                "This loader has given no batch yet, so there is nothing to show. Iterate over it first."
            )
        self.sampler.epoch, self.sampler.start = self._consumed
        timing = self._new_timing()
        with closing(Reading(readable, self.sampler, timing.threads, _unchanged)) as reading:
            timing.counts = reading.counts
            for _, sizes in reading:
                timing.samples, timing.ended = timing.samples + sum(sizes), time.perf_counter()
                timing.waited = timing.ended - timing.began
                if timing.waited > TRIAL_SECONDS:
                    break
        return timing


def _pinned_for(device: torch.device | int, batch: Any) -> Any:
    """Pin with ``device`` as the current GPU. A new thread starts on the first, which may be another rank's."""
    with torch.cuda.device(device):
        return pinned(batch)


def _unchanged(batch: Any) -> Any:
    """The ``collate_fn`` for batches that are whole already."""
    return batch
