"""OnlineDataEngine: contexts from episodes that a subprocess keeps producing."""

import os
import secrets
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self

import torch
from tensordict import TensorDict

from dynexplore._base import arguments
from dynexplore._base.jsontext import Json
from dynexplore.errors import DataBudgetExhaustedError, ProducerError
from dynexplore.online.config import OnlineDataEngineCfg
from dynexplore.online.ring import UNKNOWN_SCHEMA, Ring
from dynexplore.online.source import with_source_keys
from dynexplore.online.supervisor import Supervisor
from dynexplore.sources.flags import SourceFlags
from dynexplore.sources.quota import Quota
from dynexplore.sources.spec import SequenceSpecCfg
from dynexplore.sources.tensor_source import TensorDataSource
from dynexplore.store.ledger import RejectionLog


class OnlineDataEngine:
    """Runs ``producer()`` in a subprocess, and samples from a ring of its latest episodes.

    The producer returns an iterator of TensorDicts ``[T]`` or ``ProducedEpisode`` records. It may be defined
    in a notebook cell. Once it fails, sampling and waiting raise ProducerError. No process or shared memory
    outlives this one.

    Attributes:
        run_id: A random number that tells this engine's episodes from any other's.
    """

    def __init__(self, producer: Callable[[], Iterable[Any]], cfg: OnlineDataEngineCfg | None = None) -> None:
        if not callable(producer):
            raise TypeError(
                f"producer must be a function that returns an iterator; got {type(producer).__name__}."
            )
        self.producer, self.cfg = producer, cfg or OnlineDataEngineCfg()
        self.run_id = secrets.randbits(63)
        self._supervisor: Supervisor | None = None
        self._drawn = self._drawn_at_refill = 0

    def start(self) -> Self:
        """Start the producer, and wait until the ring is full."""
        if self._supervisor is not None:
            raise RuntimeError("An engine starts once. Make a new one.")
        self._supervisor = Supervisor(self.producer, self.cfg, self.run_id)
        weakref.finalize(self, self._supervisor.stop)
        try:
            self.wait_for_generation(1)
        except BaseException:
            self.stop()
            raise
        return self

    def stop(self) -> None:
        """End the producer and free the ring. The rejections and statistics can still be read."""
        if self._supervisor:
            self._supervisor.stop()

    def __enter__(self) -> Self:
        return self if self._supervisor else self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    def __getstate__(self) -> object:
        raise RuntimeError("An engine cannot be sent to another process. Use num_workers=0.")

    def request_refill(self) -> int:
        """Have every episode replaced, one at a time, and return the generation that will do it."""
        supervisor = self._running()
        with supervisor.changed:
            supervisor.wanted, self._drawn_at_refill = supervisor.filling + 1, self._drawn
            supervisor.changed.notify_all()
            return supervisor.wanted

    def wait_for_generation(self, generation: int, timeout: float | None = None) -> None:
        """Wait until ``generation`` has filled the ring. TimeoutError after ``timeout`` seconds."""
        generation, supervisor = arguments.integer("generation", generation, 1), self._running()
        with supervisor.changed:
            if timeout is None and generation > supervisor.wanted:
                raise ValueError(f"Generation {generation} has not been asked for. Call request_refill().")
            supervisor.changed.wait_for(
                lambda: supervisor.generation >= generation or supervisor.failure or supervisor.stopped,
                timeout,
            )
            if supervisor.generation < generation:
                self._running()
                raise TimeoutError(
                    f"Generation {generation} was not ready in {timeout} s; the last is {supervisor.generation}."
                )

    def sample_batch_with_context(
        self,
        batch_size: int,
        history_length: int,
        prediction_horizon: int,
        *,
        generator: torch.Generator | None = None,
        sampling_mode: str = "episode",
        generations: tuple[int, ...] | None = None,
        weighting: str = "episode",
    ) -> TensorDict:
        """Contexts as from any source, with their origin in the ``ods_`` keys. It never waits for production."""
        spec = SequenceSpecCfg(
            history_length, prediction_horizon, sampling_mode, generations, weighting=weighting
        )
        try:
            with self._ring() as ring:
                batch = ring.sample_context(batch_size, spec, generator=generator)
                self._drawn += batch_size
        except DataBudgetExhaustedError:
            self._refill_by_policy()  # A small budget runs out before the threshold asks for a refill.
            raise
        if self._drawn - self._drawn_at_refill >= self.cfg.refill_threshold * self.cfg.buffer_size:
            self._refill_by_policy()
        return batch

    def resolve_language(self, batch: TensorDict) -> dict[str, Any]:
        """The texts of a batch, however long ago its episodes were replaced."""
        ring = self._started().ring
        with ring.lock:
            return ring.resolve_language(batch)

    def get_sampling_budget_snapshot(self) -> Json:
        """As for any source. The delivered total includes episodes that have been replaced."""
        with self._ring() as ring:
            return ring.get_sampling_budget_snapshot()

    def get_stats(self) -> Json:
        """The state, the generations, and the counts of episodes and contexts."""
        supervisor = self._started()
        with supervisor.changed:
            return {
                "state": "failed" if supervisor.failure else "stopped" if supervisor.stopped else "running",
                "run_id": self.run_id,
                "producer_pid": supervisor.process.pid,
                "generation": supervisor.generation,
                "requested_generation": supervisor.wanted,
                "accepted_episodes": supervisor.accepted,
                "rejected_episodes": supervisor.rejected,
                "sampled_contexts": self._drawn,
            }

    @property
    def failure(self) -> str | None:
        """Why the producer failed, if it has."""
        return self._started().failure

    def snapshot(self, schema: Mapping[str, Any] | None = None) -> TensorDataSource:
        """A copy of the episodes that the ring holds now, as a resident source without a quota."""
        with self._ring() as ring:
            data = with_source_keys(ring.copy_episodes())
            metadata = ring.metadata | ({} if schema else {"dt": None})
            return TensorDataSource(
                data,
                schema=schema or UNKNOWN_SCHEMA,
                source_id=str(self.run_id),
                copy_data=False,
                metadata=metadata,
            )

    @property
    def step_flags(self) -> SourceFlags:
        with self._ring() as ring:
            return ring.step_flags

    def quota_copy(self) -> tuple[SourceFlags, Quota | None]:
        with self._ring() as ring:
            return ring.quota_copy()

    def credit_in_group(self, spec: SequenceSpecCfg, batch_size: int) -> int | None:
        """As for any source. Too little for a batch starts a refill, as a failed draw does."""
        with self._ring() as ring:
            credit = ring.credit_in_group(spec, batch_size)
        if credit is not None and credit < batch_size:
            self._refill_by_policy()
        return credit

    def rejection_log(self) -> RejectionLog:
        return self._started().rejection_log()

    def _refill_by_policy(self) -> None:
        supervisor = self._started()
        with supervisor.changed:
            if self.cfg.refill_policy == "sample_threshold" and supervisor.wanted == supervisor.generation:
                supervisor.wanted, self._drawn_at_refill = supervisor.generation + 1, self._drawn
                supervisor.changed.notify_all()

    @contextmanager
    def _ring(self) -> Iterator[Ring]:
        ring = self._started().ring
        with ring.lock:
            if not self._running().generation:
                raise RuntimeError("The engine is still filling its ring for the first time.")
            yield ring

    def _started(self) -> Supervisor:
        if self._supervisor is None:
            raise RuntimeError("The engine has not been started. Call start(), or use it in a `with` block.")
        if self._supervisor.pid != os.getpid():
            raise RuntimeError("An engine cannot be used from another process. Use num_workers=0.")
        return self._supervisor

    def _running(self) -> Supervisor:
        supervisor = self._started()
        if supervisor.failure:
            raise ProducerError(supervisor.failure)
        if supervisor.stopped:
            raise RuntimeError("The engine has been stopped.")
        return supervisor
