"""The Masks and Windows tabs: what is in the sample at the cursor, and why is a slot masked?"""

import itertools
from collections.abc import Sequence

import ipywidgets
import numpy as np

from dynexplore._base.wording import count, shorten
from dynexplore.analysis.sampled import NAMES, Sampled, SlotRow
from dynexplore.data.splits import SPLITS
from dynexplore.plots.mask_panels import coverage_panel, flags_panel, has_flags, map_panel
from dynexplore.plots.signals import signal_panels
from dynexplore.plots.stack import Panel
from dynexplore.plots.style import REASON_LOOKS
from dynexplore.sources.spec import SequenceSpecCfg
from dynexplore.widgets import markup, mask_words
from dynexplore.widgets.drawn_batch import DrawnBatch
from dynexplore.widgets.markup import tag
from dynexplore.widgets.parts import body, button, classed, column, group, html, offer, row, show
from dynexplore.widgets.player import Band
from dynexplore.widgets.sample_view import SampleView
from dynexplore.widgets.timeline import TimelineTab
from dynexplore.widgets.way_controls import WayControls
from dynexplore.widgets.ways import Contexts, NothingToShow, Way


class MasksTab(TimelineTab):
    """The sample that is anchored at the cursor, slot by slot, with the reason for each one that is masked.

    Attributes:
        convention, compared: The way of sampling on show, and another to set beside it.
        controls: The controls of the spec, which also give a convention its history and horizon.
        history_length, include_prefix: Those of windows.
        split, chooser, sample, key: Which sample is on show, and which of its keys in detail.
        previous_masked, next_masked: Buttons that go to where other slots are masked.
        fetch: For an engine, the button that takes a new snapshot.
        batch: For contexts, ``draw``, a button, and ``sample``, which opens one of the rows drawn.
    """

    only_windows = False

    def build(self) -> Sequence[ipywidgets.Widget]:
        state, self._ways = self.state, WayControls(self, only_windows=self.only_windows)
        self.convention = self._ways.convention
        self.compared = self._ways.compared
        self.controls = self._ways.spec
        self.history_length = self._ways.windows.history_length
        self.include_prefix = self._ways.windows.include_prefix
        self.split = self.on(ipywidgets.Dropdown(description="Split"), self._go_to_split)
        self.chooser = self.on(
            classed(ipywidgets.Dropdown(description="Trajectory"), "dx-chooser"), lambda id: state.go(id)
        )
        self.sample = self.on(classed(ipywidgets.IntText(description="Sample"), "dx-sample"), self._go_to)
        self.key = self.on(classed(ipywidgets.Dropdown(description="Key"), "dx-key"))
        self.previous_masked = self.on(
            button("‹ masked", "The previous anchor with padding"), lambda _: self._seek(-1)
        )
        self.next_masked = self.on(
            button("masked ›", "The next anchor with padding"), lambda _: self._seek(1)
        )
        self.fetch = self.on(
            button("Fetch the newest episodes", "The view holds a copy of the ring"),
            lambda _: state.update(source=state.subject.live.snapshot()),
        )
        show(self.fetch, state.subject.engine)
        self._view, self.batch = SampleView(self), DrawnBatch(self)
        self._title, self._summary, self._code = html(css="dx-title"), html(css="dx-group"), html()
        timeline = self.build_timeline("Anchor")
        self._detail = column(self._view.box, timeline, self._view.values_box, self._code, self.batch.box)
        self._on_show: tuple[Way | None, Sampled | None, int | None] = None, None, None
        self._beyond: tuple[Sampled | None, int | None] = None, 0
        seek = row(self.previous_masked, self.next_masked, css="dx-even")
        place = group("Go to", self.fetch, self.split, self.chooser, self.sample, self.key, seek)
        return [
            body([place, self._ways.box, self._summary, *self.build_picker()], [self._title, self._detail])
        ]

    @property
    def spec(self) -> SequenceSpecCfg:
        return self.controls.spec

    @property
    def dataset(self) -> object:
        """The samples or windows on show, or None for contexts."""
        way = self._on_show[0]
        return way and way.dataset

    @property
    def code(self) -> str:
        """The line of Python that gives the sample on show or, where there is none, all of them."""
        way, sampled, number = self._on_show
        return way.code(sampled, number) if way else self.state.code_of(self.state.data)

    def render(self) -> None:
        state, id = self.state, self.state.trajectory
        self._on_show = None, None, None
        self._render_place()
        try:
            with self.cursor.cleared_on_error(*self._view.texts):
                if id is None:
                    raise NothingToShow("The dataset has no trajectories.")
                way = self._ways.render(id)
                self._on_show = way, None, None
                sampled = self.memo("sampled", (way, id), lambda: way.sampled(id))
                signals = state.signals()
        except NothingToShow as why:
            self._title.value, self._summary.value = markup.warning(why), ""
            show(self._detail, False)
            return
        show(self._detail, True)
        self._summary.value = way.summary
        key = self.key.value if self.key.value in sampled.keys else sampled.widest_key
        offer(self.key, [(shorten(name, 40), name) for name in sampled.keys], key)
        show(self.key, len(sampled.keys) > 1)
        show(self.sample, way.dataset is not None)
        number = sampled.number_at(state.step)
        if self._beyond[0] is sampled and state.step == state.last_step:
            number = self._beyond[1]
        self._on_show = way, sampled, number
        rows = self._render_sample(way, sampled, number, key)
        self._code.value = markup.code(self.code)

        def panels() -> list[Panel]:
            flags = [flags_panel(sampled)] if has_flags(sampled) else []
            return [
                *signal_panels(signals, 76),
                *flags,
                map_panel(sampled, key),
                coverage_panel(sampled, key),
            ]

        self.render_timeline(
            (sampled, key), panels, _bands(rows[key], state.step, len(signals)) if rows else ()
        )
        show(self.batch.box, isinstance(way, Contexts))
        if isinstance(way, Contexts):
            self.batch.render(self.spec)

    def _render_place(self) -> None:
        state, id = self.state, self.state.trajectory
        given = state.subject.samples if self._ways.shows_given else None
        ids = [
            listed
            for listed in self.nearby()
            if given is None or listed in given.trajectories or listed == id
        ]
        offer(self.chooser, ids, id if id in ids else None)
        split = state.data.split_of(id) if id else "train"
        present = self.memo("splits", self.selection, lambda: set(self.selection.splits))
        offer(self.split, [name for name in SPLITS if name in present or name == split], split)
        show(self.split, len(self.split.options) > 1 and given is None)

    def _render_sample(self, way: Way, sampled: Sampled, number: int | None, key: str) -> dict[str, SlotRow]:
        state, id = self.state, self.state.trajectory or ""
        cuts = (state.data if way.dataset is None else way.dataset.data).decisions.cuts.get(id, ())
        is_outdated = self._ways.involves_given and state.history.decisions
        remark = markup.note(
            "This is the dataset of your samples, without the decisions made here. They are in .cleaned."
        )
        title = tag("b", f"Step {state.step:,}"), tag("span", f"of trajectory {id}")
        if number is not None and sampled.indices is not None:
            self.sample.value = index = way.first_index + int(sampled.indices[number])
            title = (
                tag("b", f"Sample {index:,}"),
                tag("span", f"at step {sampled.anchors[number]:,} of trajectory {id}"),
            )
        elif number is not None:
            title = tag("b", f"Anchor at step {state.step:,}"), title[1]
        self._title.value = markup.join(title, remark if is_outdated else None)
        if number is not None:
            return self._view.render(way, sampled, number, key, cuts, self._ways.other(way, id))
        if not len(sampled) and sampled.noun == "window":
            runs = sampled.runs
            longest = int((runs.last - runs.first + 1)[runs.positions == sampled.position].max(initial=0))
            unbroken = "" if longest == sampled.length else " in its longest run of unbroken time"
            self._view.explain(
                markup.warning(
                    f"{id} has {count(longest, 'step')}{unbroken}, too few for a window of "
                    f"{state.history_length:,}, so it is never trained on. Lower H, or include the prefix."
                )
            )
        else:
            [reason] = NAMES[sampled.refusals(np.array([state.step]))]
            self._view.explain(mask_words.refusal(sampled, cuts, reason, state.step))
        return {}

    def show_first_sample(self) -> None:
        """Move a cursor that stands before the trajectory's first anchor to that anchor."""
        sampled = self._on_show[1]
        if sampled is not None and len(sampled) and self.state.step < sampled.anchors[0]:
            self.state.go(step=int(sampled.anchors[0]))

    def _go_to(self, index: int) -> None:
        way = self._on_show[0]
        if way is None or way.dataset is None or not len(way.dataset):
            return
        anchors = way.dataset.plan([np.clip(index - way.first_index, 0, len(way.dataset) - 1)]).anchors
        id, step = way.dataset.trajectories.ids[anchors.positions[0]], int(anchors.steps[0])
        sampled = self.memo("sampled", (way, id), lambda: way.sampled(id))
        # A preset's anchor may lie past the end, where the cursor cannot follow it.
        self._beyond = (sampled, sampled.number_at(step)) if step >= sampled.length else (None, 0)
        self.state.go(id, step)
        self.refresh()

    def _go_to_split(self, split: str) -> None:
        self.state.go(self.selection.ids[self.selection.splits.index(split)], 0)
        self.show_first_sample()

    def _seek(self, direction: int) -> None:
        """Go to the nearest anchor, in that direction, whose sample has padding."""
        if (sampled := self._on_show[1]) is None:
            return
        anchors, step = sampled.anchors[sum(map(sampled.masked_counts, sampled.keys)) > 0], self.state.step
        ahead = anchors[anchors > step] if direction > 0 else anchors[anchors < step][::-1]
        if len(ahead):
            self.state.go(step=int(ahead[0]))


class WindowsTab(MasksTab):
    """The Masks tab, for the window of ``DynamicsWindowDataset`` that ends at the cursor."""

    only_windows = True


def _bands(row: SlotRow, anchor: int, panels: int) -> list[Band]:
    """The steps that the slots ask for, in the colours of their reasons."""
    bands = []
    for reason, slots in itertools.groupby(zip(row.offsets, row.reasons, strict=True), lambda slot: slot[1]):
        offsets = [offset for offset, _ in slots]
        bands.append(Band(anchor + min(offsets), anchor + max(offsets), REASON_LOOKS[reason].colour, panels))
    return bands
