"""EpisodeContext: which rows of a vectorised simulator may be recorded, and the evidence."""

import copy
import dataclasses
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from dynexplore._base import arguments
from dynexplore._base.arrays import as_array, is_on_a_device, on_host
from dynexplore._base.jsontext import Json
from dynexplore.recording.reports import Report, Rows, selected_rows

RESET = "reset"
MAX_UNREAD = 64  # How many reports may wait on a GPU before they are fetched.


class _Verdicts:
    """One source's verdicts, as columns over the rows, so that a check costs no Python per row."""

    def __init__(self, count: int) -> None:
        self.pending = np.zeros(count, bool)
        self.accepted = np.zeros(count, bool)
        self.metadata = np.full(count, None, object)  # Of the latest verdict. None where there is none.
        self.rejected_at = np.zeros(count, np.int64)  # Orders a row's rejections. 0 where there is none.
        self.reason = np.full(count, None, object)
        self.rejection_metadata = np.full(count, None, object)


class EpisodeContext:
    """A row is recordable when it is initialised, not rejected and under no open check.

    That says nothing about task success. The object belongs to the thread that made it; give other threads
    snapshots. ``env_ids`` is None for all rows, a slice, or distinct integers in a sequence, array or tensor.
    """

    def __init__(self, num_envs: int, device: str | torch.device = "cpu") -> None:
        self.num_envs = arguments.integer("num_envs", num_envs, 1)
        self.device = torch.empty(0, device=device).device
        self._thread = threading.current_thread()
        self._episode = np.full(self.num_envs, -1)
        self._initialized = np.zeros(self.num_envs, bool)
        self._sources: dict[str, _Verdicts] = {}
        self._clock = 0  # Counts up, to give `rejected_at` its order.
        self._unread: list[tuple[_Verdicts, Rows, Report]] = []

    def rows(self, env_ids: Any = None) -> Rows:
        """``env_ids`` as a checked array."""
        self._check_thread()
        return selected_rows(env_ids, self.num_envs)

    def episodes(self, env_ids: Any = None) -> Rows:
        """The rows' episode numbers, which start at -1."""
        return self._episode[self.rows(env_ids)]

    def begin_episode(self, env_ids: Any) -> None:
        """Start the rows' next episodes: uninitialised, with no verdicts. Open checks stay open."""
        rows = self.rows(env_ids)
        self._read_verdicts()
        self._episode[rows] += 1
        self._initialized[rows] = False
        for verdicts in self._sources.values():
            verdicts.metadata[rows] = verdicts.reason[rows] = verdicts.rejection_metadata[rows] = None
            verdicts.rejected_at[rows] = 0

    def finish_initialization(self, env_ids: Any) -> None:
        """Mark these environments as initialised, once their reset has succeeded."""
        self._initialized[self.rows(env_ids)] = True

    def abort_initialization(self, env_ids: Any, error: BaseException) -> None:
        """Leave the rows uninitialised, and rejected under ``reset``."""
        rows = self.rows(env_ids)
        self._read_verdicts()
        self._initialized[rows] = False
        self._reject(
            self._verdicts(RESET),
            rows,
            np.full(len(rows), _describe(error), object),
            np.full(len(rows), None),
        )

    @contextmanager
    def reset(self, env_ids: Any = None) -> Iterator[None]:
        """Put this around the simulator's own reset. An exception aborts the rows, and is raised again."""
        rows = self.rows(env_ids)
        self.begin_episode(rows)
        try:
            yield
        except BaseException as error:
            self.abort_initialization(rows, error)
            raise
        self.finish_initialization(rows)

    @contextmanager
    def check(self, source: str, env_ids: Any = None) -> Iterator[Callable[..., None]]:
        """Hold the rows back while ``source`` judges them. Yields ``finish``, to be called exactly once.

        ``finish(*, accepted, metadata=None, reasons=None)`` takes a bool or a mask over the rows; a JSON
        mapping, or one per row ID; and a string, or one per row ID. The verdict is published when the block
        closes. Any exception, or a missing report, rejects every row and is raised again.
        """
        rows = self.rows(env_ids)
        if not isinstance(source, str) or not source or source != source.strip():
            raise ValueError(f"source must be a nonempty string without outer spaces; got {source!r}.")
        verdicts = self._verdicts(source)
        if (busy := verdicts.pending[rows]).any():
            raise RuntimeError(f"Check {source!r} is already open on row {rows[busy][0]}.")
        reports: list[Report] = []
        is_open = True

        def finish(*, accepted: Any, metadata: Any = None, reasons: Any = None) -> None:
            self._check_thread()
            if reports or not is_open:
                raise RuntimeError(f"Check {source!r} takes one report, inside its block.")
            reports.append(Report.of(rows, accepted, metadata, reasons))

        verdicts.pending[rows] = True
        try:
            yield finish
            if not reports:
                raise RuntimeError(f"Check {source!r} closed without a report. Call finish(accepted=...).")
            self._publish(verdicts, rows, reports[0])
        except BaseException as error:
            failed = Report.of(rows, False, None, _describe(error))
            if reports:  # The rows are rejected whatever it said, but its evidence is kept.
                failed = dataclasses.replace(failed, metadata=reports[0].metadata)
            self._publish(verdicts, rows, failed)
            raise
        finally:
            is_open = False
            verdicts.pending[rows] = False

    def filter_recordable(self, env_ids: Any = None) -> torch.Tensor:
        """The recordable rows in the order asked, as an owned int64 tensor on the context's device."""
        rows = self.rows(env_ids)
        return torch.from_numpy(rows[self._recordable(rows)]).to(self.device)

    def snapshot(self, env_ids: Any = None) -> list[Json]:
        """An owned JSON dict per row. A row's ``rejections`` are in the order they happened."""
        rows = self.rows(env_ids)
        return [
            self._snapshot(row, ok)
            for row, ok in zip(rows.tolist(), self._recordable(rows).tolist(), strict=True)
        ]

    def _check_thread(self) -> None:
        if threading.current_thread() is not self._thread:
            raise RuntimeError(f"An EpisodeContext belongs to the thread that made it, {self._thread.name}.")

    def _snapshot(self, row: int, recordable: bool) -> Json:
        sources = self._sources.items()
        rejections: Json = {}
        for name, verdicts in sorted(sources, key=lambda item: item[1].rejected_at[row]):
            if verdicts.rejected_at[row]:
                rejections[name] = {"reason": verdicts.reason[row]}
                if (metadata := verdicts.rejection_metadata[row]) is not None:
                    rejections[name]["metadata"] = copy.deepcopy(metadata)
        return {
            "schema_version": 1,
            "env_id": row,
            "episode": int(self._episode[row]),
            "initialized": bool(self._initialized[row]),
            "recordable": recordable,
            "pending_sources": sorted(name for name, verdicts in sources if verdicts.pending[row]),
            "rejections": rejections,
            "sources": {
                name: {
                    "accepted": bool(verdicts.accepted[row]),
                    "metadata": copy.deepcopy(metadata) if metadata else {},
                }
                for name, verdicts in sources
                if (metadata := verdicts.metadata[row]) is not None
            },
        }

    def _recordable(self, rows: Rows) -> Any:
        self._read_verdicts()
        recordable = self._initialized[rows]
        for verdicts in self._sources.values():
            recordable &= ~verdicts.pending[rows] & (verdicts.rejected_at[rows] == 0)
        return recordable

    def _verdicts(self, source: str) -> _Verdicts:
        if source not in self._sources:
            self._sources[source] = _Verdicts(self.num_envs)
        return self._sources[source]

    def _publish(self, verdicts: _Verdicts, rows: Rows, report: Report) -> None:
        """A mask on a GPU is not fetched until its verdict is needed, so that many checks share one wait."""
        self._unread.append((verdicts, rows, report))
        if len(self._unread) > MAX_UNREAD or not is_on_a_device(self._unread[0][2].accepted):
            self._read_verdicts()

    def _read_verdicts(self) -> None:
        masks = on_host([report.accepted for *_, report in self._unread])
        for (verdicts, rows, report), mask in zip(self._unread, masks, strict=True):
            refused = ~np.broadcast_to(as_array(mask), rows.shape).astype(bool)
            verdicts.accepted[rows], verdicts.metadata[rows] = ~refused, report.metadata
            self._reject(verdicts, rows[refused], report.reasons[refused], report.metadata[refused])
        self._unread.clear()

    def _reject(self, verdicts: _Verdicts, rows: Rows, reasons: Any, metadata: Any) -> None:
        first = verdicts.rejected_at[rows] == 0
        self._clock += 1
        verdicts.reason[rows[first]] = reasons[first]
        verdicts.rejection_metadata[rows[first]] = metadata[first]
        verdicts.rejected_at[rows[first]] = self._clock


def _describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"
