"""Starting the producer's process, hearing from it, and making sure that it ends."""

import multiprocessing
import os
import signal
import subprocess
import sys
import time
import weakref
from contextlib import suppress
from typing import Any

import cloudpickle

from dynexplore.errors import ProducerError

# The guardian is a tiny process that leads the producer's process group. It kills the group once its input, the
# lifeline, is closed, which the system does however this process ends. So even a producer that hangs is ended.
_GUARDIAN = "import os, sys; sys.stdin.read(); os.killpg(0, 9)"
_WORKER = (
    "import sys; from multiprocessing.connection import Connection; connection = Connection(int(sys.argv[1])); "
    "sys.path[:] = sys.argv[2:]; from dynexplore.online.worker import main; main(connection)"
)
POLL_SECONDS = 0.2

_running: "weakref.WeakSet[ProducerProcess]" = weakref.WeakSet()


def _close_lifelines() -> None:
    """A forked child must not keep a guardian waiting after its parent has died."""
    for process in _running:
        process.lifeline.close()


os.register_at_fork(after_in_child=_close_lifelines)


class ProducerProcess:
    """Runs ``producer``, which writes into the ring of ``places`` episodes in the file ``descriptor``."""

    def __init__(self, producer: Any, descriptor: int, places: int, steps: int) -> None:
        self._job = descriptor, places, steps, cloudpickle.dumps(producer)
        self._guardian = subprocess.Popen(
            [sys.executable, "-ISc", _GUARDIAN], stdin=subprocess.PIPE, process_group=0
        )
        assert self._guardian.stdin
        self.lifeline = self._guardian.stdin
        _running.add(self)
        self._connection, theirs = multiprocessing.Pipe()
        with theirs:
            self._worker = subprocess.Popen(
                [sys.executable, "-c", _WORKER, str(theirs.fileno()), *map(os.fspath, sys.path)],
                stdin=subprocess.DEVNULL,
                pass_fds=(theirs.fileno(), descriptor),
                process_group=self._guardian.pid,
            )
        self.pid = self._worker.pid

    def begin(self) -> None:
        """Send the producer over. That can block until the process has started, so the constructor does not."""
        self.send(self._job)

    def send(self, message: object) -> None:
        with suppress(OSError):  # It has died, and `receive` will say how.
            self._connection.send(message)

    def receive(self, deadline: float) -> tuple[str, Any] | None:
        """The next message, or None at the ``time.monotonic()`` deadline. ProducerError if none can come."""
        try:
            while not self._connection.poll(max(0, min(POLL_SECONDS, deadline - time.monotonic()))):
                if self._worker.poll() is not None and not self._connection.poll():
                    raise EOFError  # A child of the producer may still hold the connection open.
                if time.monotonic() >= deadline:
                    return None
            kind, content = self._connection.recv()
        except (EOFError, OSError):
            raise ProducerError(f"The producer {self._how_it_ended()}.") from None
        if kind == "failed":
            raise ProducerError(f"The producer raised an exception:\n\n{content}")
        return kind, content

    def kill(self) -> None:
        """End the producer and all that it started. Any thread may call this, at any time."""
        if self._guardian.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._guardian.pid, signal.SIGKILL)

    def reap(self) -> None:
        self.kill()
        self._worker.kill()  # In case it left the group.
        self._worker.wait()
        self._guardian.wait()
        self.lifeline.close()
        self._connection.close()

    def _how_it_ended(self) -> str:
        try:
            status = self._worker.wait(5)
        except subprocess.TimeoutExpired:
            return "closed its connection"
        return (
            f"was killed by signal {-status} ({signal.strsignal(-status)})"
            if status < 0
            else f"exited with status {status}"
        )
