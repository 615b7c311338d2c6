"""The thread that runs refills, keeps the rejections, and notices when the producer fails."""

import os
import threading
import time
from collections import deque
from typing import Any

from dynexplore._base.jsontext import Json
from dynexplore._base.shared_files import nameless_file
from dynexplore.errors import ProducerError
from dynexplore.online.config import OnlineDataEngineCfg
from dynexplore.online.process import POLL_SECONDS, ProducerProcess
from dynexplore.online.ring import Ring
from dynexplore.store.ledger import Arrays, RejectionLog

KEPT_REJECTIONS = 10_000
STARTUP_SECONDS = 120  # For a new Python to import PyTorch, however short the producer's own time-out.


class Supervisor:
    """Runs the producer from a thread. Its attributes are read and written under the condition ``changed``.

    Attributes:
        generation: The last generation that has filled the ring.
        filling: The generation that is being produced. Between refills it equals ``generation``.
        wanted: The last generation that was asked for.
    """

    def __init__(self, producer: Any, cfg: OnlineDataEngineCfg, run_id: int) -> None:
        self._cfg, self._descriptor = cfg, nameless_file("dynexplore-ring")
        try:
            self.process = ProducerProcess(
                producer, self._descriptor, cfg.buffer_size + 1, cfg.max_episode_steps
            )
        except BaseException:
            os.close(self._descriptor)
            raise
        self.ring = Ring(cfg, run_id, self._descriptor)
        self.changed = threading.Condition()
        self.generation, self.filling, self.wanted = 0, 1, 1
        self.accepted = self.rejected = 0
        self.failure: str | None = None
        self.stopped = False
        self.pid = os.getpid()
        self._rejections: deque[tuple[Json, Json]] = deque(maxlen=KEPT_REJECTIONS)
        self._kept: dict[str, Arrays] = {}
        self._thread = threading.Thread(target=self._run, name="dynexplore-engine", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        if os.getpid() != self.pid:
            return
        with self.changed:
            self.stopped = True
            self.changed.notify_all()
        self.process.kill()
        if threading.current_thread() is not self._thread:
            self._thread.join()
            self.ring.release()

    def rejection_log(self) -> RejectionLog:
        with self.changed:
            records = {entry["id"]: record for entry, record in self._rejections}
            totals = {
                "next_candidate": self.accepted + self.rejected,
                "accepted": self.accepted,
                "rejected": self.rejected,
            }
            ledger = {**totals, "rejections": [dict(entry) for entry, _ in self._rejections]}
        return RejectionLog(ledger, lambda id: (records.get(id), self._kept.get(id)))

    def _run(self) -> None:
        failure = None
        try:
            self.process.begin()
            if (
                self.process.receive(time.monotonic() + max(STARTUP_SECONDS, self._cfg.producer_timeout))
                is None
            ):
                raise ProducerError("The producer's process did not start in time.")
            while self._wait_for_work():
                for position in range(self._cfg.buffer_size):
                    self.ring.publish(position, self.filling, self._produce())
                with self.changed:
                    self.generation = self.filling
                    self.changed.notify_all()
        except Exception as error:
            failure = str(error) if isinstance(error, ProducerError) else f"The engine failed: {error!r}"
        self.process.reap()
        os.close(self._descriptor)
        with self.changed:
            self.failure = None if self.stopped else failure
            self.changed.notify_all()

    def _wait_for_work(self) -> bool:
        while True:
            with self.changed:
                if self.changed.wait_for(lambda: self.stopped or self.wanted > self.generation, POLL_SECONDS):
                    self.filling = self.generation + 1
                    return not self.stopped
            self.process.receive(0)  # Raises if the idle producer has died.

    def _produce(self) -> dict[str, Any]:
        """Have the spare place filled with an accepted episode, and keep the rejections that come before it."""
        timeout, before = self._cfg.producer_timeout, self.rejected
        deadline = time.monotonic() + timeout
        self.process.send(self.ring.spare)
        while message := self.process.receive(deadline):
            kind, content = message
            with self.changed:
                if kind == "ended":
                    raise ProducerError(
                        f"The producer ended after {self.accepted} episodes, before generation {self.filling} was "
                        'full. For a producer that ends, set refill_policy="manual".'
                    )
                if kind == "accepted":
                    self.accepted += 1
                    return dict(content)
                entry, record, arrays = content
                self.rejected += 1
                self._rejections.append((entry, record))
                if arrays is not None:
                    self._kept[entry["id"]] = arrays
            if time.monotonic() >= deadline:
                break
        said = f"The producer gave no recordable episode in {timeout:g} s (cfg.producer_timeout), and was stopped."
        if self.rejected > before:
            last = self._rejections[-1][0]
            said += f" {self.rejected - before} were rejected, the last by check {last['source']!r} ({last['reason']})."
        raise ProducerError(said)
