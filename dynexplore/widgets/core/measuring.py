"""The slow columns of the table of trajectories, measured in the background."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import pandas as pd

from dynexplore.analysis.audits.report import AuditReport
from dynexplore.analysis.audits.scan import audited_fields
from dynexplore.analysis.examination.budget import examined_bytes
from dynexplore.analysis.overlays import prediction_errors
from dynexplore.analysis.quality.table import audit_and_quality, quality
from dynexplore.data.decisions.record import Cut
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.io import files

# A dataset within all three limits is measured without being asked for.
UNASKED_TRAJECTORIES = 2000
UNASKED_STEPS = 2_000_000
UNASKED_PICTURE_BYTES = 20 << 30  # Decoded, which takes one core about a minute.
# With so many bytes of pictures for each byte of numbers, an audit in the same pass adds little time.
PICTURE_BYTES_PER_NUMBER_BYTE = 20


class _Cancelled(Exception):
    """Ends a pass whose result is no longer wanted."""


@dataclass(frozen=True, eq=False)
class Measurements:
    """The columns that were measured on ``data``, indexed by ID, and its audit if that shared the pass."""

    data: TrajectorySet
    table: pd.DataFrame
    report: AuditReport | None = None


class Measuring:
    """Runs ``quality`` and ``prediction_errors`` on a dataset, in a thread.

    Args:
        notify: Called from that thread when there is news. With ``may_skip=True`` it must not wait for a lock.

    Attributes:
        share: How much is done, or None before the start.
        result: The latest, which stays while the dataset is measured again.
    """

    def __init__(self, data: TrajectorySet, overlay: Mapping[str, str], notify: Callable[..., None]) -> None:
        self._data, self._overlay, self._notify = data, overlay, notify
        self._has_quality = bool(
            data.fields_of("action") or data.fields_of("state") or data.fields_of("picture")
        )
        self._lock, self._stopping, self._idle = threading.Lock(), threading.Event(), threading.Event()
        self._idle.set()
        self._thread: threading.Thread | None = None
        self.is_possible = len(data) > 0 and (self._has_quality or bool(overlay))
        self.share: float | None = None
        self.result: Measurements | None = None
        self.failure: Exception | None = None
        self.has_finished_once = False

    def start(self) -> None:
        if self.share is None and self.is_possible:
            self._begin(self._data)

    def start_if_small(self) -> None:
        """For when the dataset is first displayed. A large or remote one waits to be asked."""
        data = self._data
        is_small = len(data) <= UNASKED_TRAJECTORIES and data.lengths.sum() <= UNASKED_STEPS
        if is_small and examined_bytes(data) <= UNASKED_PICTURE_BYTES and not files.is_remote(data.path):
            self.start()

    def catch_up(self, data: TrajectorySet, *, with_cuts: bool) -> None:
        """Measure again if ``data`` has other shifts than were measured, or steps that were excluded then.

        Args:
            with_cuts: Whether steps that have been excluded since are a reason too.
        """
        now, then = data.decisions, self._data.decisions
        is_stale = _differ(now.shifts, then.shifts) or (
            _differ(now.cuts, then.cuts) and (with_cuts or _takes_back(now.cuts, then.cuts))
        )
        if is_stale and self.is_possible:
            data = data if data.ids == self._data.ids else data.select(self._data.ids)
            if self.share is None:
                self._data = data
            else:
                self._begin(data)

    def audit_of(self, data: TrajectorySet, progress: Callable[[float], object]) -> AuditReport | None:
        """The audit of ``data`` if the measuring makes it too, so that no camera is decoded twice. Waits for it."""
        would_wait_for_itself = threading.current_thread() is self._thread and not self._idle.is_set()
        if data is not self._data or not _is_mostly_pictures(data) or would_wait_for_itself:
            return None
        self.start()
        while not self._idle.wait(0.1):
            progress(self.share or 0)
        return self.result.report if self.result and self.result.data is data else None

    def table_for(self, data: TrajectorySet) -> pd.DataFrame | None:
        """The result's table, with fresh prediction errors for each trajectory whose excluded steps have changed."""
        if (result := self.result) is None:
            return None
        now, then, table = data.decisions.cuts, result.data.decisions.cuts, result.table
        if "worst_step" not in table:
            return table
        if recut := [id for id in {*now, *then} if now.get(id) != then.get(id) and id in table.index]:
            errors, table = prediction_errors(data.select(recut), self._overlay, progress=False), table.copy()
            table.loc[errors.index, errors.columns] = errors
        return table

    def wait(self) -> None:
        with self._lock:
            thread = self._thread
        if thread:
            thread.join()

    def stop(self) -> None:
        self._stopping.set()
        self.wait()

    def _begin(self, data: TrajectorySet) -> None:
        """A thread that is running notices the other dataset, and starts over."""
        with self._lock:
            self._data, self.share, self.failure = data, 0, None
            if self._idle.is_set():
                self._idle.clear()
                self._thread = threading.Thread(target=self._run, name="dynexplore-measure", daemon=True)
                self._thread.start()

    def _run(self) -> None:
        while True:
            data, failure = self._data, None
            try:
                self._measure(data)
            except _Cancelled:
                pass
            except Exception as error:
                failure = error
            with self._lock:
                if data is self._data or self._stopping.is_set():
                    self.share, self.failure, self.has_finished_once = 1, failure, True
                    self._idle.set()
                    break
        self._notify()

    def _measure(self, data: TrajectorySet) -> None:
        progress, tables, report = partial(self._advance, data), [], None
        if self._overlay:
            tables.append(prediction_errors(data, self._overlay, progress=lambda _: progress(0)))
            if self.result is None:  # The errors are shown while the slower columns are measured.
                self.result = Measurements(data, tables[0])
                self._notify(may_skip=True)
        if _is_mostly_pictures(data):
            report, table = audit_and_quality(data, every_finding=False, progress=progress)
            tables.append(_in_words(table))
        elif self._has_quality:
            tables.append(_in_words(quality(data, progress=progress)))
        self.result = Measurements(data, pd.concat(tables, axis=1), report)

    def _advance(self, data: TrajectorySet, share: float) -> None:
        if self._stopping.is_set() or data is not self._data:
            raise _Cancelled
        if (share := min(share // 0.05 * 0.05, 0.99)) != self.share:
            self.share = share
            self._notify(may_skip=True)


def _differ(one: object, other: object) -> bool:
    return one is not other and one != other


def _takes_back(now: Mapping[str, tuple[Cut, ...]], then: Mapping[str, tuple[Cut, ...]]) -> bool:
    return any(now.get(id) is not cuts and not {*cuts} <= {*now.get(id, ())} for id, cuts in then.items())


def _is_mostly_pictures(data: TrajectorySet) -> bool:
    audited_bytes = int(data.lengths.sum()) * sum(field.row_bytes for field in audited_fields(data).values())
    return examined_bytes(data) > PICTURE_BYTES_PER_NUMBER_BYTE * audited_bytes


def _in_words(table: pd.DataFrame) -> pd.DataFrame:
    """Cells that list names become text, which can be sorted and searched."""
    lists = [name for name in table if isinstance(table[name].iloc[0], tuple | list)]
    return table.assign(**{str(name): table[name].map(", ".join) for name in lists})
