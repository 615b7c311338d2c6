"""One pass through a dataset: small batches are read many at a time, and pictures ahead of the consumer.

A *bundle* is some batches that are read as one. A *turn* is some bundles whose pictures are requested together.
It is one bundle, except under ``shuffle="blocks"``, where it is a whole round of ``blocks.py``.
"""

import atexit
import os
import queue
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch

from dynexplore._base.pool import WAKE_SECONDS, start_thread
from dynexplore.data.slots import Indices
from dynexplore.errors import DatasetError
from dynexplore.sampling.fetch.decoding import DecodedField
from dynexplore.sampling.fetch.prefetcher import Counts, Need, Prefetcher
from dynexplore.sampling.loading.order import Order

BYTES_AT_ONCE = {"cpu": 40 << 20, "cuda": 128 << 20}
DECODED_AT_ONCE = 8 << 20  # Less, since the first batch of a bundle waits for the pictures of the last.
SAMPLES_AT_ONCE = 1 << 15
BUNDLES_READY = 2
MAX_TURNS_AHEAD = 4096
TURNS_AT_ONCE = 8  # Planning further ahead must not hold up the batch that is due.
IDLE_SECONDS = 0.02


class Readable(Protocol):
    """What a pass needs of a dataset. ``BatchedDataset`` says what each member means."""

    def read_batch(self, indices: Any, prefetcher: Prefetcher | None = None) -> Any: ...

    def needs(self, indices: Any) -> list[Need]: ...

    @property
    def decoded_fields(self) -> Sequence[DecodedField]: ...

    @property
    def sample_bytes(self) -> int: ...

    @property
    def device(self) -> torch.device: ...


class Bundle(NamedTuple):
    """Batches of ``sizes``, as one."""

    batch: Any
    sizes: list[int]


class Reading:
    """Iterates over bundles, from where ``order`` stands. ``close`` ends its threads and processes.

    Args:
        threads: How many decode. With any, a further thread has the next bundles ready.
        finish: That thread calls it on each bundle's batch, such as to pin it.
    """

    def __init__(self, dataset: Readable, order: Order, threads: int, finish: Callable[[Any], Any]) -> None:
        self._dataset, self._finish, self._has_thread = dataset, finish, threads > 0
        most = DECODED_AT_ONCE if dataset.decoded_fields else BYTES_AT_ONCE.get(dataset.device.type, 0)
        self._bundle_samples = most // max(1, dataset.sample_bytes)
        self._turns = self._in_turns(order, enumerate(iter(order), order.start))
        self._ahead: deque[list[list[Indices]]] = deque()  # The turn that is being read, and those requested.
        self._least_ahead = 2 if threads or order.shuffle == "blocks" else 1
        self._turns_requested = 0
        self._prefetcher = None
        if fields := dataset.decoded_fields:
            self._prefetcher = Prefetcher(
                fields, threads, in_processes=True, reads_on=order.shuffle is not True
            )
        self.counts = self._prefetcher.counts if self._prefetcher else Counts()
        self._ready: queue.Queue[Bundle | BaseException | None] = queue.Queue(BUNDLES_READY)
        self._thread: threading.Thread | None = None
        self._is_closed, self._pid = False, os.getpid()

    def __iter__(self) -> Iterator[Bundle]:
        if not self._has_thread:
            yield from self._bundles()
            return
        _running.add(self)
        device = self._dataset.device
        stream = torch.cuda.current_stream(device) if device.type == "cuda" else None
        self._thread = start_thread("loader", self._work, stream)
        while True:
            try:
                ready = self._ready.get(timeout=WAKE_SECONDS)
            except queue.Empty:
                continue
            if isinstance(ready, BaseException):
                raise ready
            if ready is None:
                return
            yield ready

    def close(self) -> None:
        if os.getpid() != self._pid:
            return
        # The garbage collector may call this on one of the threads that it has to wait for.
        if threading.current_thread().name.startswith("dynexplore-"):
            threading.Thread(target=self.close).start()
            return
        self._is_closed = True
        with suppress(queue.Empty):
            self._ready.get_nowait()
        if self._prefetcher:
            self._prefetcher.close()
        if self._thread:
            self._thread.join()
        if self._prefetcher:
            self._prefetcher.free()
        # The generator refers back to this object, which would then live until the garbage collector runs.
        self._turns = iter(())

    def _in_turns(
        self, order: Order, batches: Iterator[tuple[int, Indices]]
    ) -> Iterator[list[list[Indices]]]:
        """Each turn's bundles of batches. The first bundles are small, so that a look at one batch reads no other."""
        turn, size, room = list[list[Indices]](), 0, 0
        for number, indices in batches:
            is_full = size + len(indices) > room
            if turn and order.begins_round(number) and (is_full or order.shuffle == "blocks"):
                yield turn
                turn = []
            if is_full or not turn:
                turn.append([])
                size, room = 0, min(4 * room or len(indices), self._bundle_samples, SAMPLES_AT_ONCE)
            turn[-1].append(indices)
            size += len(indices)
        if turn:
            yield turn

    def _look_ahead(self) -> None:
        """Request the next turn, and further ones while the decoders have time."""
        for _ in range(TURNS_AT_ONCE):
            has_time = self._prefetcher and self._prefetcher.wants_more
            wanted = MAX_TURNS_AHEAD if has_time else self._least_ahead
            if len(self._ahead) >= wanted or (turn := next(self._turns, None)) is None:
                return
            self._ahead.append(turn)
            if self._prefetcher:
                indices = np.concatenate([indices for bundle in turn for indices in bundle])
                self._prefetcher.request(self._dataset.needs(indices), self._turns_requested)
                self._turns_requested += 1

    def _bundles(self) -> Iterator[Bundle]:
        while True:
            self._look_ahead()
            if not self._ahead:
                return
            for batches in self._ahead[0]:
                try:
                    yield self._read(batches)
                except (DatasetError, ValueError):
                    if len(batches) == 1:
                        raise
                    # Read them one by one, so that the batches before the faulty one are still delivered.
                    yield from (self._read([indices]) for indices in batches)
            self._ahead.popleft()
            if self._prefetcher:
                self._prefetcher.end_turn()

    def _read(self, batches: list[Indices]) -> Bundle:
        batch = self._dataset.read_batch(np.concatenate(batches), self._prefetcher)
        return Bundle(batch, list(map(len, batches)))

    def _work(self, stream: torch.cuda.Stream | None) -> None:
        outcome: BaseException | None = None
        try:
            if stream:  # The consumer's, so that a batch from a GPU cache is whole before it is used.
                torch.cuda.set_stream(stream)
            for batch, sizes in self._bundles():
                bundle = Bundle(self._finish(batch), sizes)
                while not self._offer(bundle):
                    self._look_ahead()
                if self._is_closed:
                    return
        except BaseException as error:  # Even a SystemExit, or the consumer would wait for ever.
            outcome = None if self._is_closed else error
        finally:
            if self._prefetcher:  # A trainer that knows the length never asks for the end of the iterator.
                self._prefetcher.close()
        while not self._offer(outcome):
            pass

    def _offer(self, item: Bundle | BaseException | None) -> bool:
        """Hand an item to the consumer. False if there was no room for it yet."""
        with suppress(queue.Full):
            if not self._is_closed:
                self._ready.put(item, timeout=IDLE_SECONDS)
            return True
        return False


_running: "weakref.WeakSet[Reading]" = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    """A thread that is still inside PyTorch or FFmpeg when Python ends would abort the process."""
    for reading in list(_running):
        reading.close()
