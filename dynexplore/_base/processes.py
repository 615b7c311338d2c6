"""A pool's processes: starting them, talking to them, and making sure that they end.

A fresh interpreter, the leader, imports what the jobs need and then forks the workers. So they share its memory,
and inherit nothing from the training process: no CUDA context, no thread and no script to run again. The leader
ends them all when one of them ends, or when the training process does.
"""

import importlib
import multiprocessing
import os
import pickle
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import Any

import cloudpickle

from dynexplore._base.shared_files import nameless_file

Job = Callable[[Any], Iterable[Any]]  # It gets the pool's context, and yields its results one by one.

POLL_SECONDS = 0.2
NICENESS = 5  # The training loop comes first.
ENVIRONMENT = {
    **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"),
    # Otherwise glibc hands each frame's memory back to the system, and faults it in again for the next.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
}
_LEADER = "import sys; sys.path[:] = sys.argv[1:]; from dynexplore._base.processes import lead; lead()"


def outcome_of(job: Job, context: Any, is_cancelled: Callable[[], bool] = bool) -> list[Any] | Exception:
    """All that the job yields, or its exception. It can be cancelled wherever it yields."""
    results: list[Any] = []
    try:
        running = iter(job(context))
        while not is_cancelled():
            results.append(next(running))
    except StopIteration:
        return results
    except Exception as error:
        return error
    return CancelledError()


class Processes:
    """The training process's side. Each worker is used by one thread."""

    def __init__(self, context: Any, count: int, imports: Sequence[str]) -> None:
        self._connections, theirs = zip(*(multiprocessing.Pipe() for _ in range(count)), strict=True)
        self._is_ready = [False] * count
        descriptors = [connection.fileno() for connection in theirs]
        with os.fdopen(nameless_file("dynexplore-context"), "w+b") as start:
            pickle.dump((os.getpid(), descriptors, imports), start)
            cloudpickle.dump(context, start)
            start.seek(0)
            self._leader = subprocess.Popen(
                [sys.executable, "-c", _LEADER, *map(os.fspath, sys.path)],
                stdin=start,
                env=os.environ | ENVIRONMENT,
                pass_fds=descriptors,
                process_group=0,  # So that Ctrl-C reaches the training process alone.
            )
        for connection in theirs:
            connection.close()

    def is_ready(self, number: int) -> bool:
        if not self._is_ready[number] and self._connections[number].poll():
            self._is_ready[number] = self._receive(number)
        return self._is_ready[number]

    def run(self, number: int, jobs: Sequence[Job]) -> list[list[Any] | Exception]:
        with suppress(OSError):  # It has died, and the answer will say how.
            self._connections[number].send(jobs)
        return list(self._receive(number))

    def stop(self) -> None:
        """End the processes, and wake every thread that waits for one."""
        for connection in self._connections:
            with suppress(OSError), socket.socket(fileno=os.dup(connection.fileno())) as twin:
                twin.shutdown(socket.SHUT_RDWR)
        self._signal(signal.SIGTERM)
        try:
            self._leader.wait(5)
        except subprocess.TimeoutExpired:
            self._signal(signal.SIGKILL)
            self._leader.wait()

    def close(self) -> None:
        for connection in self._connections:
            connection.close()

    def _signal(self, number: int) -> None:
        if self._leader.returncode is None:  # Once it has ended, another process may get its PID.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._leader.pid, number)

    def _receive(self, number: int) -> Any:
        try:
            return self._connections[number].recv()
        except (EOFError, OSError):
            with suppress(subprocess.TimeoutExpired):
                self._leader.wait(5)
        status = self._leader.returncode or 0
        killer = status - 128 if status > 128 else -status
        fate = f"was killed by {signal.Signals(killer).name}" if killer > 0 else "failed, and printed why"
        cause = " The system does that when memory runs out." if killer == signal.SIGKILL else ""
        raise RuntimeError(
            f"A decoding process {fate}.{cause} A loader with threads=0 needs no such process."
        )


def lead() -> None:
    """The leader's life. Its exit status is that of the first worker to end, as a shell would give it."""
    parent, descriptors, imports = pickle.load(sys.stdin.buffer)
    context = pickle.load(sys.stdin.buffer)
    for name in imports:
        importlib.import_module(name)
    os.nice(NICENESS)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # It must outlive its workers, to reap them.
    workers = []
    while descriptors:
        own = descriptors.pop()
        workers.append(
            multiprocessing.get_context("fork").Process(None, _serve, None, (own, descriptors, context))
        )
        workers[-1].start()
        os.close(own)
    ended: list[Any] = []
    while not ended and os.getppid() == parent:
        ended = wait([worker.sentinel for worker in workers], POLL_SECONDS)
    for worker in workers:
        if worker.sentinel not in ended:
            worker.kill()
    for worker in workers:
        worker.join()
    status = next((worker.exitcode or 0 for worker in workers if worker.sentinel in ended), 0)
    os._exit(128 - status if status < 0 else status)


def _serve(own: int, others: Sequence[int], context: Any) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    for descriptor in others:
        os.close(descriptor)
    with suppress(EOFError, ConnectionError), Connection(own) as connection:
        connection.send(True)
        while True:
            connection.send([outcome_of(job, context) for job in connection.recv()])
