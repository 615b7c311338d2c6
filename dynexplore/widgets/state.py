"""What the tabs of one explorer share."""

import dataclasses
import threading
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from dynexplore.analysis.listing import Listing
from dynexplore.analysis.overlays import Versus, checked_overlay, overlaid_signals
from dynexplore.analysis.signals import DEFAULT_FIELDS, Channels, Signal, choose_channels, plottable
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.io import files
from dynexplore.plots.signals import last_step
from dynexplore.widgets.history import History
from dynexplore.widgets.measuring import Measuring
from dynexplore.widgets.memo import Memo
from dynexplore.widgets.recall import Offers
from dynexplore.widgets.subject import subject_of

if TYPE_CHECKING:
    from dynexplore.sources.spec import SequenceSpecCfg

MAX_ERRORS = 100


@dataclass(frozen=True)
class Screen:
    """What the browser says of itself."""

    dark: bool = False
    pixel_ratio: float = 1


class State:
    """The dataset, its filter and the place being looked at. Views change it only through its methods.

    Attributes:
        source: The source whose episodes are on show. For an engine, a snapshot of it.
        overlay, versus: What is drawn over the signals: other fields, or another trajectory.
        open_tab: Shows another tab, where there is an explorer.
        lock: Held while anything changes or is drawn, since callbacks may come from several threads.
    """

    def __init__(self, given: Any, spec: Any = None, overlay: Mapping[str, str] | None = None) -> None:
        subject = subject_of(given)
        self.subject = subject = dataclasses.replace(subject, spec=spec or subject.spec)
        data = subject.data
        self.source = subject.source
        self.spec: SequenceSpecCfg | None = subject.spec
        self.overlay = checked_overlay(data, overlay)
        self.versus: Versus | None = None
        self.open_tab: Callable[[str], Any] | None = None
        self.lock = threading.RLock()
        self.listeners: list[Callable[[], None]] = []
        self.errors: list[Exception] = []
        self.listing = Listing(data, data.table())
        self.memo, self.offers, self.screen = Memo(), Offers(), Screen()
        self.history, self.measuring = History(self), Measuring(self)
        self.channels: Channels = choose_channels(data, list(self.overlay) or self._sampled_fields() or None)
        usual_history = max(1, min(10, int(np.median(data.lengths)) // 2)) if len(data) else 1
        self.history_length: int = (
            subject.windows.history_length if subject.windows is not None else usual_history
        )
        self.include_prefix: bool = subject.windows is not None and subject.windows.include_prefix
        given = subject.samples if subject.windows is None else subject.windows
        split = "train" if given is None else given.split
        first = data.splits.index(split) if split in data.splits else 0
        self.trajectory: str | None = data.ids[first] if len(data) else None
        self.step = 0
        if given is not None and len(given):
            anchors = given.plan([0]).anchors
            self.trajectory = given.trajectories.ids[anchors.positions[0]]
            self.step = max(0, min(int(anchors.steps[0]), self.last_step))
        self.zoom: tuple[int, int] | None = None

    @property
    def data(self) -> TrajectorySet:
        """Every trajectory that can be looked at, those that were excluded here too."""
        return self.listing.data

    @property
    def cleaned(self) -> TrajectorySet:
        listing = self.listing
        return self.memo("cleaned", (listing.data, listing.dropped), listing.cleaned)

    @property
    def selection(self) -> TrajectorySet:
        listing, cleaned = self.listing, self.cleaned
        return self.memo("selection", (cleaned, listing.filter), lambda: listing.selected(cleaned))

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

    def signals_key(self, id: str | None) -> object:
        """Changes whenever a trajectory's signals do."""
        return self.data.reader, id, self.data.decisions.cuts.get(id or ""), self.channels, self.versus

    def signals(self) -> list[Signal]:
        id = self.trajectory
        return [] if id is None else self.memo("signals", self.signals_key(id), lambda: self.signals_of(id))

    def signals_of(self, id: str) -> list[Signal]:
        return overlaid_signals(self.data, id, self.channels, self.overlay, self.versus)

    def code_of(self, data: TrajectorySet) -> str:
        """Python for a dataset: by its path where that is enough."""
        # A URL may need options that must not be written out.
        if data.path is None or not data.is_whole or files.is_remote(data.path):
            return self.offers.code(data)
        here = Path.cwd()
        return f"dx.open_dataset({str(data.path.relative_to(here) if data.path.is_relative_to(here) else data.path)!r})"

    def go(self, trajectory: str | None = None, step: int | None = None) -> None:
        """Look at another place. The step is clamped, and a zoomed view follows it."""
        with self.lock:
            before = (self.trajectory, self.step)
            if trajectory is not None and trajectory != self.trajectory:
                self.data.index(trajectory)
                self.trajectory, self.zoom = trajectory, None
                if self.versus and (self.versus.shift or self.versus.id == trajectory):
                    self.versus = None
            self.step = max(0, min(self.step if step is None else step, self.last_step))
            if self.zoom and not self.zoom[0] <= self.step <= self.zoom[1]:
                span = self.zoom[1] - self.zoom[0]
                first = max(0, min(self.step - span // 2, self.last_step - span))
                self.zoom = (first, first + span)
            if (self.trajectory, self.step) != before:
                self.update()

    def open(self, trajectory: str, step: int = 0) -> None:
        """Go to a place, in the Trajectories tab if there is one."""
        self.go(trajectory, step)
        if self.open_tab:
            self.open_tab("Trajectories")

    def zoom_to(self, first: int, last: int) -> None:
        last = min(max(last, first + 1), self.last_step)
        first = max(0, min(first, last - 1))
        zoom = None if (first, last) == (0, self.last_step) else (first, last)
        self.update(zoom=zoom, step=max(first, min(self.step, last)))

    def refilter(self, **changes: Any) -> None:
        self.relist(filter=dataclasses.replace(self.listing.filter, **changes))

    def sort_by(self, column: str, descending: bool) -> None:
        """Sort the list, and go to its top."""
        self.listing = dataclasses.replace(self.listing, sort=column, descending=descending)
        self.go(self.listing.neighbour(None, 0))
        self.update()

    def relist(self, **changes: Any) -> None:
        """Change the listing's data, filter or columns. If the trajectory on show leaves the list, go to another."""
        old = self.listing
        data = changes.get("data", old.data)
        are_scores_cut = data.score_fields and data.decisions.cuts != old.data.decisions.cuts
        if are_scores_cut or (data.reader, data.splits, data.decisions.labels) != (
            old.data.reader,
            old.data.splits,
            old.data.decisions.labels,
        ):
            changes["table"] = data.table()
        if (measured := changes.get("measured", old.measured)) is not None:
            changes["measured"] = self.measuring.with_current_errors(measured, data)
        listing = dataclasses.replace(old, **changes)
        if listing.filter.key and listing.filter.key not in listing.columns:
            listing = dataclasses.replace(listing, filter=dataclasses.replace(listing.filter, key=""))
        if listing.sort and listing.sort not in listing.columns:
            listing = dataclasses.replace(listing, sort="")
        try:
            places = listing.places
        except ValueError:
            if "filter" in changes:
                raise  # A condition that makes no sense, before any change.
            # A label has changed what its column holds.
            listing = dataclasses.replace(listing, filter=dataclasses.replace(listing.filter, condition=""))
            places = listing.places
        with self.lock:
            self.listing, id = listing, self.trajectory
            if places and id not in places and "filter" in changes:
                id = next(iter(places))
            elif places and id not in places and id in old.places:
                id = listing.neighbour(None, old.places[id])  # The one that has moved up to its place.
            if len(data) and id not in data:
                id = data.ids[0]
            if id != self.trajectory:
                self.trajectory, self.zoom, self.versus = id, None, None
            self.update(step=min(self.step, self.last_step))

    def update(self, **changes: Any) -> None:
        with self.lock:
            for name, value in changes.items():
                setattr(self, name, value)
            if self.source and (data := self.source.trajectories).reader is not self.data.reader:
                # The source was edited, or an engine has newer episodes.
                self.channels = {
                    name: chosen for name, chosen in self.channels.items() if name in data.fields
                }
                self.zoom = self.versus = None
                self.relist(data=data)
                return
            for listener in list(self.listeners):
                listener()

    def record(self, error: Exception) -> None:
        traceback.clear_frames(error.__traceback__)
        self.errors.append(error)
        del self.errors[:-MAX_ERRORS]

    def close(self) -> None:
        self.measuring.stop()
        self.memo.clear()
        self.offers.clear()
        self.data.reader.release()

    def _sampled_fields(self) -> list[str]:
        """The signals that the given samples take, those with the most slots first, after any score."""
        if self.subject.samples is None:
            return []
        keys = sorted(self.subject.samples.keys.values(), key=lambda key: -len(key.offsets))
        taken = dict.fromkeys(
            [*self.data.score_fields[-1:], *(feed.field for key in keys for feed in key.feeds)]
        )
        return [name for name in taken if name in plottable(self.data.fields)][: DEFAULT_FIELDS - 1]
