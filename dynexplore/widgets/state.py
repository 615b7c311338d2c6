"""What the tabs of one explorer share."""

import dataclasses
import threading
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from dynexplore.analysis.listing import Filter, varying_columns
from dynexplore.analysis.signals import (
    DEFAULT_FIELDS,
    Channels,
    Signal,
    choose_channels,
    plottable,
    read_signals,
)
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.datasets.opening import open_dataset
from dynexplore.plots.signals import last_step

if TYPE_CHECKING:
    from dynexplore.sources.spec import SequenceSpecCfg

MAX_ERRORS = 100


@dataclass(frozen=True)
class Screen:
    """What the browser says of itself."""

    dark: bool = False
    pixel_ratio: float = 2


@dataclass(frozen=True, eq=False)
class Listing:
    """A dataset under a filter."""

    data: TrajectorySet
    table: pd.DataFrame
    filter: Filter = dataclasses.field(default_factory=Filter)

    @cached_property
    def rows(self) -> pd.DataFrame:
        return self.table if self.filter == Filter() else self.table[self.filter.keeps(self.table)]

    @cached_property
    def group_keys(self) -> list[str]:
        """The metadata that every trajectory has, and that could group them."""
        return [key for key in varying_columns(self.table) if self.table[key].notna().all()]

    @cached_property
    def selection(self) -> TrajectorySet:
        return self.data if len(self.rows) == len(self.data) else self.data.select(self.rows["id"].tolist())


class Memo:
    """Remembers the last result of each named computation, until its key changes."""

    def __init__(self) -> None:
        self._kept: dict[str, tuple[object, Any]] = {}

    def __call__(self, name: str, key: object, compute: Callable[[], Any]) -> Any:
        if not self.has(name, key):
            self._kept.pop(name, None)
            self._kept[name] = (key, compute())
        return self._kept[name][1]

    def has(self, name: str, key: object) -> bool:
        return name in self._kept and self._kept[name][0] == key

    def clear(self) -> None:
        self._kept.clear()


def is_a(subject: object, name: str) -> bool:
    """``isinstance`` with one of our classes by its name, since importing it would import PyTorch."""
    return any(
        own.__name__ == name and own.__module__.startswith("dynexplore.") for own in type(subject).__mro__
    )


class State:
    """The dataset, its filter and the place being looked at. Views change it only through its methods.

    Attributes:
        windows, sampler, engine: What was given, if it was a window dataset; a source or engine; an engine.
        samples: What was given, if it was samples.
        batch: What was given, if it was the audit of a batch.
        open_tab: Shows another tab, where there is an explorer.
        source: The source whose episodes are on show. For an engine, a snapshot of it.
        lock: Held while anything changes or is drawn, since callbacks may come from several threads.
    """

    def __init__(self, subject: Any, spec: "SequenceSpecCfg | None" = None) -> None:
        self.batch: Any = subject if is_a(subject, "BatchAudit") else None
        self.open_tab: Callable[[str], object] | None = None
        subject = subject.data if self.batch else subject
        engine = subject.engine if is_a(subject, "OnlineDataSource") else subject
        self.engine: Any = engine if is_a(engine, "OnlineDataEngine") else None
        self._live = subject
        self.spec = spec
        self.windows: Any = subject if is_a(subject, "DynamicsWindowDataset") else None
        self.samples: Any = subject if is_a(subject, "Samples") else None
        self.sampler: Any = engine if self.engine or is_a(subject, "ContextSource") else None
        self.source: Any = subject.snapshot() if self.engine else self.sampler
        if self.source:
            data = self.source.trajectories
        else:
            data = open_dataset(subject.data if is_a(subject, "BatchedDataset") else subject)
        self.lock = threading.RLock()
        self.listeners: list[Callable[[], None]] = []
        self.errors: list[Exception] = []
        self.listing = Listing(data, data.table())
        self.channels: Channels = choose_channels(data)
        if self.samples is not None:
            taken = [feed.field for key in self.samples.keys.values() for feed in key.feeds]
            self.channels = choose_channels(
                data, [n for n in plottable(data.fields) if n in taken][:DEFAULT_FIELDS]
            )
        self.screen = Screen()
        self.history_length: int = getattr(subject, "history_length", _fitting_history(data))
        self.include_prefix: bool = getattr(subject, "include_prefix", False)
        split = getattr(subject, "split", "train")
        first = data.splits.index(split) if split in data.splits else 0
        self.trajectory: str | None = data.ids[first] if len(data) else None
        self.step = 0
        self.zoom: tuple[int, int] | None = None
        self.memo = Memo()

    @property
    def data(self) -> TrajectorySet:
        return self.listing.data

    @property
    def selection(self) -> TrajectorySet:
        return self.listing.selection

    @property
    def position(self) -> int:
        """The current trajectory's place in ``data``, which is also its row in a source."""
        return self.data.index(self.trajectory or "")

    @property
    def last_step(self) -> int:
        return 0 if self.trajectory is None else last_step(self.data, self.trajectory)

    @property
    def shown_steps(self) -> tuple[int, int]:
        return self.zoom or (0, self.last_step)

    def signals(self) -> list[Signal]:
        id = self.trajectory
        if id is None:
            return []
        key = (self.data.reader, id, self.channels)
        signals: list[Signal] = self.memo("signals", key, lambda: read_signals(self.data, id, self.channels))
        return signals

    def data_code(self, *, selected: bool = False) -> str:
        """Python for the dataset or, if ``selected``, the selection: by its path where that is enough."""
        if path := self.path_code(self.selection if selected else self.data):
            return f"dx.open_dataset({path})"
        return (
            "explorer.selection" if selected or self.trajectory in self.selection else "explorer.state.data"
        )

    def selection_code(self) -> str:
        """Like ``data_code``, for the selection as an argument."""
        return self.path_code(self.selection) or "explorer.selection"

    def path_code(self, data: TrajectorySet) -> str | None:
        if data.path is None or not data.is_whole:
            return None
        here = Path.cwd()
        return repr(str(data.path.relative_to(here) if data.path.is_relative_to(here) else data.path))

    def go(self, trajectory: str | None = None, step: int | None = None) -> None:
        """Look at another place. The step is clamped, and a zoomed view follows it."""
        with self.lock:
            before = (self.trajectory, self.step)
            if trajectory is not None and trajectory != self.trajectory:
                self.data.index(trajectory)
                self.trajectory, self.zoom = trajectory, None
            self.step = max(0, min(self.step if step is None else step, self.last_step))
            if self.zoom and not self.zoom[0] <= self.step <= self.zoom[1]:
                span = self.zoom[1] - self.zoom[0]
                first = max(0, min(self.step - span // 2, self.last_step - span))
                self.zoom = (first, first + span)
            if (self.trajectory, self.step) != before:
                self.update()

    def zoom_to(self, first: int, last: int) -> None:
        last = min(max(last, first + 1), self.last_step)
        first = max(0, min(first, last - 1))
        zoom = None if (first, last) == (0, self.last_step) else (first, last)
        self.update(zoom=zoom, step=max(first, min(self.step, last)))

    def refilter(self, **changes: Any) -> None:
        filter = dataclasses.replace(self.listing.filter, **changes)
        self._relist(dataclasses.replace(self.listing, filter=filter))

    def replace_data(self, data: TrajectorySet) -> None:
        """Take the same trajectories in other splits, or a live source's newer ones."""
        table, filter = data.table(), self.listing.filter
        self._relist(
            Listing(data, table, filter if filter.key in table else dataclasses.replace(filter, key=""))
        )

    def fetch(self) -> None:
        """Take a new snapshot of the engine."""
        self.update(source=self._live.snapshot())

    def update(self, **changes: Any) -> None:
        with self.lock:
            for name, value in changes.items():
                setattr(self, name, value)
            if self.source and (data := self.source.trajectories).reader is not self.data.reader:
                self.channels = {
                    name: chosen for name, chosen in self.channels.items() if name in data.fields
                }
                self.zoom = None
                self.replace_data(data)  # The source was edited, or an engine has newer episodes.
                return
            for listener in list(self.listeners):
                listener()

    def record(self, error: Exception) -> None:
        traceback.clear_frames(error.__traceback__)
        self.errors.append(error)
        del self.errors[:-MAX_ERRORS]

    def _relist(self, listing: Listing) -> None:
        selection = listing.selection  # A condition that makes no sense raises here, before any change.
        with self.lock:
            self.listing = listing
            if self.trajectory not in (pool := selection if len(selection) else listing.data) and len(pool):
                self.trajectory, self.zoom = pool.ids[0], None
            self.update(step=min(self.step, self.last_step))


def _fitting_history(data: TrajectorySet) -> int:
    return max(1, min(10, int(np.median(data.lengths)) // 2)) if len(data) else 1
