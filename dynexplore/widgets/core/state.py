"""What the tabs show of one dataset: its decisions, its filter and the place being looked at."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from dynexplore._base.jsontext import Json
from dynexplore.analysis.listing import Filter, TrajectoryList
from dynexplore.analysis.overlays import Versus, checked_overlay, overlaid_signals
from dynexplore.analysis.signals import DEFAULT_FIELDS, Channels, Signal, moving_channels, plottable
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.plots.signals import last_step
from dynexplore.widgets.core.commands import parse_label
from dynexplore.widgets.core.history import History
from dynexplore.widgets.core.measuring import Measuring
from dynexplore.widgets.core.memo import Memo
from dynexplore.widgets.core.subject import Subject

CAMERAS_AT_FIRST = 4
DEFAULT_LABELS = ("verdict=good", "verdict=bad")


class State:
    """The state that all tabs of one dataset share.

    Args:
        notify: Called from another thread when the measuring has news.

    Attributes:
        source: The source whose episodes are on show. For an engine, a snapshot of it.
        overlay, versus: What is drawn over the signals: other fields, or another trajectory.
        labels: What the number keys give, as it would be typed.
        moves: How often the kernel has changed the place, which the page then has to follow.
    """

    def __init__(
        self, subject: Subject, overlay: Mapping[str, str] | None, notify: Callable[..., None]
    ) -> None:
        self.subject, self.source, self.spec, self.memo = subject, subject.source, subject.spec, Memo()
        self.can_decide = subject.sampler is None  # A source's episodes are fixed when it is made.
        self.history = History(subject.data, subject.saved_in, can_decide=self.can_decide)
        data = subject.data
        self.overlay = checked_overlay(data, overlay)
        # Predictions exist only for the trajectories that were given.
        self.measuring = Measuring(data if self.overlay else self.data, self.overlay, notify)
        self.measuring.is_possible &= self.can_decide
        self.versus: Versus | None = None
        self.labels: Sequence[str] = DEFAULT_LABELS
        self.filter, self.sort, self.descending = Filter(), "", False
        self._pinned = self.listing
        self.channels: Channels = moving_channels(data, list(self.overlay) or self._sampled_fields() or None)
        self.cameras = tuple(data.fields_of("picture")[:CAMERAS_AT_FIRST])
        windows = subject.windows
        # The Windows tab starts with the given windows' history, or else one that most trajectories can fill.
        usual_history = max(1, min(10, int(np.median(data.lengths)) // 2)) if len(data) else 1
        self.history_length: int = usual_history if windows is None else windows.history_length
        self.include_prefix: bool = windows is not None and windows.include_prefix
        given = subject.samples if windows is None else windows
        first = data.splits.index("train") if "train" in data.splits else 0
        self.trajectory: str | None = data.ids[first] if len(data) else next(iter(self.data.ids), None)
        self.step = self.moves = 0
        self.zoom: tuple[int, int] | None = None
        if given is not None and len(given):
            anchors = given.plan([0]).anchors
            self.go(given.trajectories.ids[anchors.positions[0]], int(anchors.steps[0]))

    @property
    def data(self) -> TrajectorySet:
        """Every trajectory that can be looked at, the excluded and the new ones too."""
        return self.history.now.data

    @property
    def cleaned(self) -> TrajectorySet:
        return self.history.cleaned

    @property
    def selection(self) -> TrajectorySet:
        listing = self.listing
        return self.memo("selection", listing, lambda: listing.selected(self.cleaned))

    @property
    def listing(self) -> TrajectoryList:
        """The table as it is now."""
        now, names = self.history.now, tuple(parse_label(text)[0] for text in self.labels)
        choices = self.filter, self.sort, self.descending, self.subject.data.decisions.new, names
        return self.memo(
            "listing",
            (now, self.measuring.result, choices),
            lambda: TrajectoryList(
                now.data, lambda: self._table(now.data), now.dropped, self._measured(), *choices
            ),
        )

    @property
    def order(self) -> TrajectoryList:
        """The table as it was when the filter or the sort was chosen.

        A decision moves no trajectory in it and takes none out, so that going through it skips none. For the same
        reason it takes up measured columns when they first come, but not when they are measured again.
        """
        pinned, measured = self._pinned.measured, self._measured()
        if measured is not None and (pinned is None or len(measured.columns) > len(pinned.columns)):
            self._pinned = dataclasses.replace(self._pinned, measured=measured)
        return self._pinned

    @property
    def is_subset(self) -> bool:
        """Whether the dataset has further trajectories, of which the decisions say nothing."""
        data, own = self.data, self.data.decisions
        return len(data) + len(own.dropped) + len(own.new) < len(data.reader.catalog.ids)

    @property
    def position(self) -> int:
        """The current trajectory's place in ``data``, which is also its row in a source."""
        return self.data.index(self.trajectory or "")

    @property
    def last_step(self) -> int:
        return 0 if self.trajectory is None else last_step(self.data, self.trajectory)

    def signals(self) -> list[Signal]:
        if (id := self.trajectory) is None:
            return []
        choices = id, self.channels, self.overlay, self.versus
        return self.memo(
            "signals", (self.data.reader, choices), lambda: overlaid_signals(self.data, *choices)
        )

    def follow(self, trajectory: str | None, step: int, zoom: Sequence[int] | None) -> None:
        """Take over the place that the page reports."""
        if trajectory != self.trajectory and trajectory in self.data:
            self.trajectory, self.versus = trajectory, None
        last = self.last_step
        self.step = max(0, min(step, last))
        self.zoom = (max(0, zoom[0]), min(zoom[1], last)) if zoom and zoom[0] < min(zoom[1], last) else None

    def go(self, trajectory: str | None = None, step: int | None = None) -> None:
        """Look at another place, and take the page there. The step is clamped."""
        if trajectory is not None:
            self.data.index(trajectory)
        step = self.step if step is None else step
        stays = trajectory in (None, self.trajectory) and self.zoom and self.zoom[0] <= step <= self.zoom[1]
        self.follow(self.trajectory if trajectory is None else trajectory, step, self.zoom if stays else None)
        self.moves += 1

    def decide(self, command: Json) -> None:
        before = self.history.now
        self.history.decide(command)
        if not self.history.now.is_split_like(before):
            self.relist(filter=dataclasses.replace(self.filter, split=""))
        elif self.filter != Filter() or self.sort:
            self._clear_invalid_sort_and_filter()

    def refilter(self, **changes: Any) -> None:
        """Change the filter. A condition that makes no sense raises ValueError, and changes nothing."""
        filter = dataclasses.replace(self.filter, **changes)
        filter.keeps(self.listing)
        self.relist(filter=filter)

    def relist(self, **changes: Any) -> None:
        """Change ``filter``, ``sort`` or ``descending``, and fix the order anew."""
        vars(self).update(changes)
        self._pinned = self.listing
        is_sorted_anew = bool(changes.keys() - {"filter"})
        if (is_sorted_anew or self.trajectory not in self.order.places) and len(self.order.ids):
            self.go(self.order.ids[0], 0)

    def catch_up(self) -> None:
        """Notice that a source was edited, or that an engine's snapshot is a newer one."""
        if not self.source or (data := self.source.trajectories).reader is self.data.reader:
            return
        self.history, self.versus = History(data, None, can_decide=False), None
        self.channels = {name: chosen for name, chosen in self.channels.items() if name in data.fields}
        self.cameras = tuple(name for name in self.cameras if name in data.fields)
        self._clear_invalid_sort_and_filter()
        self._pinned = self.listing
        if self.trajectory not in data:
            self.trajectory = next(iter(data.ids), None)
        self.go()

    def close(self) -> None:
        self.measuring.stop()
        self.memo.clear()
        self.data.reader.release()

    def _clear_invalid_sort_and_filter(self) -> None:
        """Clear a sort or a condition whose column has gone or changed its type, as when a label is taken back."""
        if not self.filter.key and not self.sort:
            return
        columns = self.listing.columns
        self.sort = self.sort if self.sort in columns else ""
        try:
            self.filter.keeps(self.listing)
        except (KeyError, ValueError):
            self.filter = dataclasses.replace(self.filter, key="", condition="")

    def _table(self, data: TrajectorySet) -> pd.DataFrame:
        own = data.decisions
        key = data.reader, data.ids, data.splits, own.labels, own.scores and own.cuts
        return self.memo("table", key, data.table)

    def _measured(self) -> pd.DataFrame | None:
        data, measuring = self.data, self.measuring
        key = measuring.result, self.overlay and data.decisions.cuts
        return self.memo("measured", key, lambda: measuring.table_for(data))

    def _sampled_fields(self) -> list[str]:
        """The signals that the given samples or windows take, those with the most slots first, after any score."""
        sampler = self.subject.windows if self.subject.samples is None else self.subject.samples
        if sampler is None:
            return []
        keys = sorted(sampler.pipeline.keys.values(), key=lambda key: -len(key.offsets))
        taken = dict.fromkeys(
            [*self.data.score_fields[-1:], *(field.name for key in keys for field in key.fields)]
        )
        return [name for name in taken if name in plottable(self.data.fields)][: DEFAULT_FIELDS - 1]
