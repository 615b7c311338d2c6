"""The Masks and Windows tabs: what is in the sample at the cursor, and why is a slot masked?"""

import itertools
from collections.abc import Sequence

import ipywidgets
import numpy as np

from dynexplore._base.wording import shorten
from dynexplore.analysis.trajectory_plan import TrajectoryPlan, main_group
from dynexplore.data.splits import SPLITS
from dynexplore.plots.mask_panels import coverage_panel, flags_panel, has_flags, map_panel, weights_panel
from dynexplore.plots.signals import signal_panels
from dynexplore.plots.stack import Panel
from dynexplore.plots.style import REASON_LOOKS
from dynexplore.sampling.plan.index import Chosen
from dynexplore.sampling.plan.reasons import SlotRow
from dynexplore.sources.spec import SequenceSpecCfg
from dynexplore.widgets import markup, mask_words
from dynexplore.widgets.drawn_batch import DrawnBatch
from dynexplore.widgets.markup import tag
from dynexplore.widgets.parts import body, button, classed, column, group, html, offer, row, show
from dynexplore.widgets.player import Band
from dynexplore.widgets.sample_view import SampleView
from dynexplore.widgets.sampling import NothingToShow, Sampling
from dynexplore.widgets.sampling_controls import SamplingControls
from dynexplore.widgets.timeline import TimelineTab


class MasksTab(TimelineTab):
    """The sample that is anchored at the cursor, slot by slot, with the reason for each one that is masked.

    Attributes:
        convention, compared: The way of sampling on show, and another to set beside it.
        controls: The controls of the spec, which also give a convention its history and horizon.
        history_length, include_prefix: Those of windows.
        split, chooser, sample, key: Which sample is on show, and which of its keys in detail.
        previous_sample, next_sample: Buttons that step through the samples in their own order.
        previous_masked, next_masked: Buttons that go to where other slots are masked.
        fetch: For an engine, the button that takes a new snapshot.
        batch: For contexts, ``draw``, a button, and ``sample``, which opens one of the rows drawn.
    """

    only_windows = False

    def build(self) -> Sequence[ipywidgets.Widget]:
        state, self._choice = self.state, SamplingControls(self, only_windows=self.only_windows)
        self.convention = self._choice.convention
        self.compared = self._choice.compared
        self.controls = self._choice.spec
        self.history_length = self._choice.windows.history_length
        self.include_prefix = self._choice.windows.include_prefix
        self.split = self.on(ipywidgets.Dropdown(description="Split"), self._go_to_split)
        self.chooser = self.on(
            classed(ipywidgets.Dropdown(description="Trajectory"), "dx-chooser"), lambda id: state.go(id)
        )
        self.sample = self.on(classed(ipywidgets.IntText(description="Sample"), "dx-sample"), self._go_to)
        self.key = self.on(classed(ipywidgets.Dropdown(description="Key"), "dx-key"))
        self.previous_sample = self.on(button("‹ sample", "The previous index"), lambda _: self._step(-1))
        self.next_sample = self.on(button("sample ›", "The next index"), lambda _: self._step(1))
        self._stepper = row(self.previous_sample, self.next_sample, css="dx-even dx-stepper")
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
        self._on_show: tuple[Sampling | None, TrajectoryPlan | None, int | None] = None, None, None
        self._beyond: tuple[TrajectoryPlan | None, int] = None, 0
        seek = row(self.previous_masked, self.next_masked, css="dx-even")
        place = group("Go to", self.fetch, self.split, self.chooser, self.sample, self.key, seek)
        return [
            body(
                [place, self._choice.box, self._summary, *self.build_picker()],
                [row(self._title, self._stepper), self._detail],
            )
        ]

    @property
    def spec(self) -> SequenceSpecCfg:
        return self.controls.spec

    @property
    def dataset(self) -> object:
        """The samples or windows on show, or None for contexts."""
        sampling = self._on_show[0]
        return None if sampling is None or sampling.first_index is None else sampling.view

    @property
    def code(self) -> str:
        """The line of Python that gives the sample on show or, where there is none, all of them."""
        sampling, _, index = self._on_show
        return sampling.code(index) if sampling else self.state.code_of(self.state.data)

    def render(self) -> None:
        state, id = self.state, self.state.trajectory
        self._on_show = None, None, None
        self._render_place()
        try:
            with self.cursor.cleared_on_error(*self._view.texts):
                if id is None:
                    raise NothingToShow("The dataset has no trajectories.")
                sampling = self._choice.render(id)
                self._on_show = sampling, None, None
                plan = self._plan_of(sampling, id)
                signals = state.signals()
        except NothingToShow as why:
            self._title.value, self._summary.value = markup.warning(why), ""
            show(self._detail, False)
            return
        show(self._detail, True)
        self._summary.value, keys = sampling.summary, sampling.view.slot_offsets
        key = self.key.value if self.key.value in keys else main_group(sampling.view)
        offer(self.key, [(shorten(name, 40), name) for name in keys], key)
        show(self.key, len(keys) > 1)
        for control in (self.sample, self._stepper):
            show(control, sampling.first_index is not None)
        is_beyond = self._beyond[0] is plan and state.step == state.last_step
        index = self._beyond[1] if is_beyond else plan.index_at(state.step)
        self._on_show = sampling, plan, index
        self._render_title(sampling, id, index)
        cuts, rows = sampling.data.decisions.cuts.get(id, ()), {}
        if index is None:
            self._view.explain(mask_words.refusal(plan, cuts, state.step))
        else:
            rows = self._view.render(sampling, plan, index, key, cuts, self._choice.other(sampling, id))
        self._code.value = markup.code(self.code)

        def panels() -> list[Panel]:
            return [
                *signal_panels(signals, 76),
                *([flags_panel(plan)] if has_flags(plan) else []),
                map_panel(plan, key),
                *([] if plan.weights is None else [weights_panel(plan)]),
                coverage_panel(plan, key),
            ]

        self.render_timeline((plan, key), panels, _bands(rows[key], state.step, len(signals)) if rows else ())
        show(self.batch.box, self._choice.shows_contexts)
        if self._choice.shows_contexts:
            self.batch.render(self.spec)

    def _plan_of(self, sampling: Sampling, id: str) -> TrajectoryPlan:
        return self.memo("plan", (sampling, id), lambda: sampling.trajectory(id))

    def _render_place(self) -> None:
        state, id = self.state, self.state.trajectory
        given = state.subject.samples if self._choice.shows_given else None

        def has_samples(listed: str) -> bool:
            return given is None or (
                listed in given.trajectories and given.numbering.counts[given.trajectories.index(listed)] > 0
            )

        ids = [listed for listed in self.nearby() if listed == id or has_samples(listed)]
        offer(self.chooser, ids, id if id in ids else None)
        split = state.data.split_of(id) if id else "train"
        present = self.memo("splits", self.selection, lambda: set(self.selection.splits))
        offer(self.split, [name for name in SPLITS if name in present or name == split], split)
        show(self.split, len(self.split.options) > 1 and given is None)

    def _render_title(self, sampling: Sampling, id: str, index: int | None) -> None:
        state, numbering, marks = self.state, sampling.view.numbering, []
        title, place = (
            f"{'Step' if index is None else 'Anchor at step'} {state.step:,}",
            f"of trajectory {id}",
        )
        if index is not None and sampling.first_index is not None:
            self.sample.value = sampling.first_index + index
            title = f"Sample {sampling.first_index + index:,}"
            place = f"at step {sampling.view.plan([index]).anchors.steps[0]:,} {place}"
        if index is not None and isinstance(numbering, Chosen):
            marks.append(tag("mark", f"{index + 1:,} of {len(numbering):,} chosen"))
        if index is not None and sampling.weights is not None:
            marks.append(tag("mark", f"drawn {sampling.weights[index]:.3g} times per epoch"))
        is_outdated = self._choice.involves_given and state.history.decisions
        remark = markup.note(
            "This is the dataset of your samples, without the decisions made here. They are in .cleaned."
        )
        self._title.value = markup.join(
            tag("b", title), tag("span", place), marks, remark if is_outdated else None
        )

    def show_first_sample(self) -> None:
        """Move a cursor that stands before the trajectory's first anchor to that anchor."""
        plan = self._on_show[1]
        if plan is not None and len(plan) and self.state.step < plan.anchors[0]:
            self.state.go(step=int(plan.anchors[0]))

    def _go_to(self, number: int) -> None:
        sampling = self._on_show[0]
        if sampling is None or sampling.first_index is None or not len(sampling.view.numbering):
            return
        view = sampling.view
        index = int(np.clip(number - sampling.first_index, 0, len(view.numbering) - 1))
        anchors = view.plan([index]).anchors
        id, step = view.trajectories.ids[anchors.positions[0]], int(anchors.steps[0])
        plan = self._plan_of(sampling, id)
        # A preset's anchor may lie past the end, where the cursor cannot follow it.
        self._beyond = (plan, index) if step >= plan.length else (None, 0)
        self.state.go(id, step)
        self.refresh()

    def _step(self, direction: int) -> None:
        self._go_to(self.sample.value + direction)

    def _go_to_split(self, split: str) -> None:
        self.state.go(self.selection.ids[self.selection.splits.index(split)], 0)
        self.show_first_sample()

    def _seek(self, direction: int) -> None:
        """Go to the nearest anchor, in that direction, whose sample has padding."""
        if (plan := self._on_show[1]) is None:
            return
        anchors, step = (
            plan.anchors[sum(map(plan.masked_counts, plan.view.slot_offsets)) > 0],
            self.state.step,
        )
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
