"""Threads that decode for one loader, or for one call, and end with it."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import closing
from typing import TypeVar

from dynexplore._base import machine

MAX_DEFAULT_THREADS = 16
WAKE_SECONDS = 0.05

T = TypeVar("T")
Job = Callable[[], object]

_thread = threading.local()


class Crew:
    def __init__(self, threads: int) -> None:
        self.is_stopped = False
        self._pool = ThreadPoolExecutor(threads, "dynexplore-decoder", self.serve_this_thread)

    def serve_this_thread(self) -> None:
        """Make ``spread`` on the calling thread use this crew."""
        _thread.crew = self

    def run(self, jobs: Sequence[Job]) -> None:
        futures = [self._pool.submit(job) for job in jobs]
        try:
            for future in futures:
                result_of(future)
        except Exception:  # No job may outlive the call, since it writes to the caller's memory.
            wait([future for future in futures if not future.cancel()])
            raise

    def close(self) -> None:
        self.is_stopped = True
        self._pool.shutdown(cancel_futures=True)


def default_threads() -> int:
    return min(machine.cores(), MAX_DEFAULT_THREADS)


def spread(jobs: Sequence[Job], most_threads: int = MAX_DEFAULT_THREADS) -> None:
    """Run the jobs, several at once. The first error, in their order, reaches the caller."""
    if crew := getattr(_thread, "crew", None):
        crew.run(jobs)
    elif (threads := min(len(jobs), most_threads, default_threads())) > 1:
        with closing(Crew(threads)) as crew:
            crew.run(jobs)
    else:
        for job in jobs:
            job()


def result_of(future: Future[T]) -> T:
    """It wakes now and then, since a signal that the system gives to another thread does not end a wait."""
    while not future.done():
        wait([future], WAKE_SECONDS)
    return future.result()


def stop_if_asked() -> None:
    """A long job calls this now and then, so that Ctrl-C does not wait for it."""
    if (crew := getattr(_thread, "crew", None)) and crew.is_stopped:
        raise CancelledError
