"""The slow columns of the table of trajectories, measured in the background."""

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

import pandas as pd

from dynexplore.analysis.overlays import prediction_errors
from dynexplore.analysis.quality.table import quality
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.io import files

if TYPE_CHECKING:
    from dynexplore.widgets.state import State

UNASKED_TRAJECTORIES = 2000
UNASKED_STEPS = 2_000_000


class _Stopped(Exception):
    pass


class Measuring:
    """``quality`` and ``prediction_errors`` of the dataset as it was given.

    Attributes:
        share: How much is done, or None before the start.
        watchers: Called as ``share`` grows.
    """

    def __init__(self, state: "State") -> None:
        self._state, self._data = state, state.subject.data
        self._has_quality = bool(self._data.fields_of("action") or self._data.fields_of("state"))
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="dynexplore-measure", daemon=True)
        self._recut: set[str] = set()
        self.share: float | None = None
        self.failure: Exception | None = None
        self.watchers: list[Callable[[float], object]] = []

    @property
    def is_possible(self) -> bool:
        has_columns = self._has_quality or bool(self._state.overlay)
        return has_columns and len(self._data) > 0 and self._state.subject.sampler is None

    def start(self) -> None:
        if self.share is None and self.is_possible:
            self.share = 0
            self._thread.start()
            self._state.update()

    def start_if_small(self) -> None:
        """For when a page first shows the dataset. A large or remote one waits to be asked."""
        if (
            not files.is_remote(self._data.path)
            and len(self._data) <= UNASKED_TRAJECTORIES
            and self._data.lengths.sum() <= UNASKED_STEPS
        ):
            self.start()

    def wait(self) -> None:
        if self._thread.is_alive():
            self._thread.join()

    def stop(self) -> None:
        self._stopping.set()
        self.wait()

    def with_current_errors(self, measured: pd.DataFrame, data: TrajectorySet) -> pd.DataFrame:
        """``measured``, with the errors of each trajectory whose excluded steps have changed measured again."""
        now, given = data.decisions.cuts, self._data.decisions.cuts
        self._recut |= {id for id in now if now[id] != given.get(id)}
        if not self._recut or "worst_step" not in measured:
            return measured
        measured = measured.copy()
        errors = prediction_errors(data.select(self._recut), self._state.overlay, progress=False)
        measured.loc[errors.index, errors.columns] = errors
        return measured

    def _run(self) -> None:
        state, tables = self._state, []
        try:
            if state.overlay:
                tables.append(
                    prediction_errors(self._data, state.overlay, progress=lambda _: self._advance(0))
                )
                self._publish(tables)
            if self._has_quality:
                table = quality(self._data, progress=self._advance)
                tables.append(
                    table.assign(stuck_channels=[", ".join(names) for names in table["stuck_channels"]])
                )
        except _Stopped:
            return
        except Exception as error:
            state.record(error)
            self.failure = error
        self.share = 1
        self._publish(tables)

    def _advance(self, share: float) -> None:
        if self._stopping.is_set():
            raise _Stopped
        if (share := min(round(share, 2), 0.99)) != self.share:
            self.share = share
            for watcher in self.watchers:
                watcher(share)

    def _publish(self, tables: list[pd.DataFrame]) -> None:
        # Whoever closes the explorer may hold the lock while it waits for this thread.
        while not self._stopping.is_set():
            if self._state.lock.acquire(timeout=0.1):
                try:
                    self._state.relist(measured=pd.concat(tables, axis=1) if tables else None)
                finally:
                    self._state.lock.release()
                return
