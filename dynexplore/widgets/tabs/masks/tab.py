"""The Masks and Windows tabs: what is in the sample at the cursor, and why is a slot masked?"""

import itertools
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from dynexplore._base.jsontext import Json
from dynexplore._base.wording import rounded
from dynexplore.analysis.trajectory_plan import TrajectoryPlan, main_group
from dynexplore.data.splits import SPLITS
from dynexplore.plots.mask_panels import coverage_panel, flags_panel, has_flags, map_panel, weights_panel
from dynexplore.plots.style import REASON_LOOKS
from dynexplore.sampling.plan.index import ChosenIndex
from dynexplore.sampling.plan.reasons import SlotRow, slot_rows
from dynexplore.sources.spec import SequenceSpecCfg
from dynexplore.widgets.controls.channels import ChannelPicker
from dynexplore.widgets.controls.inputs import Button, Number, Options, Select, plain_options
from dynexplore.widgets.controls.layout import body, group, island, row, title
from dynexplore.widgets.core import markup, scenes
from dynexplore.widgets.core.markup import Markup, tag
from dynexplore.widgets.core.view import Tab
from dynexplore.widgets.tabs.masks import words
from dynexplore.widgets.tabs.masks.conventions import Conventions
from dynexplore.widgets.tabs.masks.drawn_batch import DrawnBatch
from dynexplore.widgets.tabs.masks.sample_details import SampleDetails
from dynexplore.widgets.tabs.masks.sampling import NothingToShow, Sampling

NEARBY = 50  # The list of trajectories offers at least this many on either side.
HINT = "Space plays · ← → step · ↑ ↓ trajectory · Shift-drag zooms"


class OnShow(NamedTuple):
    """The way of sampling, the current trajectory under it, and the sample at the cursor, as far as they exist."""

    sampling: Sampling | None = None
    plan: TrajectoryPlan | None = None
    number: int | None = None  # The sample's index in the view.
    why_not: str = ""


@dataclass
class Surroundings:
    """What goes around the main column. It is filled in as that is written, so an error there leaves the rest."""

    controls: list[Markup] = field(default_factory=list)
    summary: Markup | None = None
    below: Markup | None = None


class MasksTab(Tab):
    """The sample that is anchored at the cursor, slot by slot, with the reason for each one that is masked.

    Attributes:
        convention, compared: The way of sampling on show, and another to set beside it.
        controls: Those of the spec, which also give a convention its history and horizon.
        history_length, include_prefix: Those of windows.
        split, chooser, sample, key: Which sample is on show, and which of its keys in detail.
        previous_sample, next_sample: Buttons that step through the samples in their own order.
        previous_masked, next_masked: Buttons that go to where other slots are masked.
        fetch: For an engine, the button that takes a new snapshot.
        batch: For contexts, ``draw``, a button, and ``sample``, which opens one of the rows drawn.
    """

    title = "Masks"
    _shows_only_windows = False

    def build(self) -> None:
        state = self.state
        self._choice = choice = Conventions(self, only_windows=self._shows_only_windows)
        self.convention, self.compared, self.controls = choice.convention, choice.compared, choice.spec
        self.history_length = choice.windows.history_length
        self.include_prefix = choice.windows.include_prefix
        self.split = Select(
            self, "split", "Split", options=self._splits, get=self._own_split, set=self._go_to_split
        )
        self.chooser = Select(
            self, "chooser", "Trajectory", options=self._nearby, get=lambda: state.trajectory, set=state.go
        )
        self.sample = Number(self, "sample", "Sample", high=2**62, get=self._users_index, set=self._go_to)
        self.key = Select(self, "key", "Key", options=self._keys, default=self._main_key)
        self.previous_sample = Button(
            self, "previous", "‹ sample", lambda: self._step(-1), "The previous index"
        )
        self.next_sample = Button(self, "next", "sample ›", lambda: self._step(1), "The next index")
        tip = "The nearest anchor whose sample has padding"
        self.previous_masked = Button(self, "previous-masked", "‹ masked", lambda: self._seek(-1), tip)
        self.next_masked = Button(self, "next-masked", "masked ›", lambda: self._seek(1), tip)
        self.fetch = Button(
            self,
            "fetch",
            "Fetch the newest episodes",
            lambda: setattr(state, "source", state.subject.live.snapshot()),
            "The view holds a copy of the ring",
        )
        self.details, self.batch, self.picker = SampleDetails(self), DrawnBatch(self), ChannelPicker(self)
        # A sample whose anchor lies past the end of its trajectory, where the cursor cannot follow it.
        self._beyond: tuple[TrajectoryPlan | None, int] = None, 0

    @property
    def spec(self) -> SequenceSpecCfg:
        return self.controls.spec

    @property
    def dataset(self) -> object:
        """The samples or windows on show, or None for contexts."""
        sampling = self._on_show().sampling
        return None if sampling is None or sampling.first_index is None else sampling.view

    @property
    def code(self) -> str:
        """The line of Python that gives the sample on show or, where there is none, all of them."""
        sampling, _, index, _ = self._on_show()
        return sampling.code(index) if sampling else self.code_of(self.state.data)

    def on_opening(self) -> None:
        """Move a cursor that stands at the start, before the trajectory's first anchor, to that anchor."""
        plan = self._on_show().plan if self.state.step == 0 else None
        if plan is not None and len(plan) and plan.anchors[0]:
            self.state.go(step=int(plan.anchors[0]))

    def render(self) -> Markup:
        if (id := self.state.trajectory) is None:
            return markup.warning("The dataset has no trajectories.")
        around = Surroundings()
        main = self.guarded(lambda: self._main(id, around))
        place = self.memo("place", (self.state.listing, id, self._choice.shows_given), self._place)
        before = [group("Go to", place, around.controls), self._choice.show(id)]
        return body(before, main, [around.summary, self.picker.show()], around.below)

    def _place(self) -> Markup:
        has_splits = len(self.split.options) > 1 and not self._choice.shows_given
        fetch = self.fetch.show() if self.state.subject.engine else None
        return markup.join(fetch, self.split.show() if has_splits else None, self.chooser.show())

    def _main(self, id: str, around: Surroundings) -> Markup:
        state, (sampling, plan, index, why_not) = self.state, self._on_show()
        is_numbered = sampling is not None and sampling.first_index is not None
        around.controls = [self.sample.show()] if is_numbered else []
        if sampling is None or plan is None:
            return markup.warning(why_not)
        key, other = self.key.value, self._choice.other(sampling, id)
        around.controls += [self.key.show()] if len(self.key.options) > 1 else []
        around.controls += [row(self.previous_masked.show(), self.next_masked.show(), css="dx-even")]
        around.summary = group("", sampling.summary)
        if index is None:
            refusal = words.refusal(plan, sampling.data.decisions.cuts.get(id, ()), state.step)
            above, below = (
                markup.join(refusal, other and self.details.show_other_alone(other, state.step)),
                None,
            )
        else:
            rows = slot_rows(sampling.view, index)
            above, below = self.details.show(sampling, plan, index, rows, key, other)
            self.tell_page(bands=list(_bands(rows[key], state.step)))
        self.attach(f"timeline/{self.title}", self._scene(id, plan, key))
        batch = self.batch.show(self.spec) if self._choice.shows_contexts else None
        around.below = markup.join(below, markup.code(self.code), batch)
        stepper = row(self.previous_sample.show(), self.next_sample.show()) if is_numbered else None
        return markup.join(
            row(self._title(sampling, id, index), stepper, css="dx-head"),
            tag("div", above, css="dx-above"),
            island("timeline"),
            tag("div", HINT, css="dx-hint"),
        )

    def _on_show(self) -> OnShow:
        state, id, sampling = self.state, self.state.trajectory, None
        if id is None:
            return OnShow()
        try:
            sampling = self._choice.sampling(id)
            plan = self._plan_of(sampling, id)
        except NothingToShow as why:
            return OnShow(sampling, why_not=str(why))
        is_beyond = self._beyond[0] is plan and state.step == state.last_step
        return OnShow(sampling, plan, self._beyond[1] if is_beyond else plan.index_at(state.step))

    def _plan_of(self, sampling: Sampling, id: str) -> TrajectoryPlan:
        return self.memo("plan", (sampling, id), lambda: sampling.trajectory(id))

    def _scene(self, id: str, plan: TrajectoryPlan, key: str) -> Json:
        state = self.state
        step = scenes.page_start(state.step) if plan.length > scenes.WHOLE_STEPS else 0
        view = scenes.Viewport(step, state.zoom, self.width, self.theme, self.window.screen.pixel_ratio)

        def scene() -> Json:
            pictures = [
                *([flags_panel(plan)] if has_flags(plan) else []),
                map_panel(plan, key),
                *([] if plan.weights is None else [weights_panel(plan)]),
                coverage_panel(plan, key),
            ]
            panels = [scenes.signal_panel(signal, 64, view) for signal in state.signals()]
            panels += [scenes.picture_panel(panel, state.data, id, view) for panel in pictures]
            return scenes.empty_scene(state.data, id) | {"panels": panels}

        return self.memo("scene", (plan, key, view, state.data.reader, state.channels, state.versus), scene)

    def _title(self, sampling: Sampling, id: str, index: int | None) -> Markup:
        state, sample_index, marks = self.state, sampling.view.sample_index, []
        name, place = f"{'Step' if index is None else 'Anchor at step'} {state.step:,}", f"of trajectory {id}"
        if index is not None and sampling.first_index is not None:
            name = f"Sample {sampling.first_index + index:,}"
            place = f"at step {sampling.view.plan([index]).anchors.steps[0]:,} {place}"
        if index is not None and isinstance(sample_index, ChosenIndex):
            marks.append(tag("mark", f"{index + 1:,} of {len(sample_index):,} chosen"))
        if index is not None and sampling.weights is not None:
            marks.append(tag("mark", f"drawn {rounded(sampling.weights[index])} times per epoch"))
        if self._choice.involves_given and state.cleaned is not state.subject.data:
            marks.append(
                markup.note("Your samples do not know the decisions made here, which are in .cleaned.")
            )
        return title(name, tag("span", place), marks)

    def _keys(self) -> Options:
        sampling = self._on_show().sampling
        return plain_options(sampling.view.slot_offsets) if sampling else []

    def _main_key(self) -> str | None:
        sampling = self._on_show().sampling
        return main_group(sampling.view) if sampling else None

    def _own_split(self) -> str:
        return self.state.data.split_of(self.state.trajectory) if self.state.trajectory else "train"

    def _splits(self) -> Options:
        present = self.memo("splits", self.selection, lambda: set(self.selection.splits))
        return plain_options(name for name in SPLITS if name in present or name == self._own_split())

    def _nearby(self) -> Options:
        state, id = self.state, self.state.trajectory or ""
        given = state.subject.samples if self._choice.shows_given else None
        _, ids = state.order.near(id, NEARBY)
        if given is not None:
            sampled, counts = given.trajectories, given.sample_index.counts
            ids = [own for own in ids if own == id or (own in sampled and counts[sampled.index(own)])]
        return plain_options(dict.fromkeys([*ids, id]))

    def _users_index(self) -> int | None:
        sampling, _, index, _ = self._on_show()
        if sampling is None or sampling.first_index is None or index is None:
            return None
        return sampling.first_index + index

    def _go_to(self, number: int) -> None:
        """Go to the sample of this index. In a mixture, that may be in another part."""
        sampling = self._on_show().sampling
        if sampling is None or sampling.first_index is None or not len(sampling.view.sample_index):
            return
        if (mixture := sampling.mixture) is not None:
            part = next(
                name for name in reversed(mixture.parts) if mixture.first_index(name) <= max(0, number)
            )
            if part != self.state.subject.part and part in self.window.subjects:
                self.window.show_part(part)
                self.window.tab(self.title).sample.value = number
                return
        view = sampling.view
        index = int(np.clip(number - sampling.first_index, 0, len(view.sample_index) - 1))
        anchors = view.plan([index]).anchors
        id, step = view.trajectories.ids[anchors.positions[0]], int(anchors.steps[0])
        plan = self._plan_of(sampling, id)
        self._beyond = (plan, index) if step >= plan.length else (None, 0)
        self.state.go(id, step)

    def _step(self, direction: int) -> None:
        if (number := self.sample.value) is not None:
            self._go_to(number + direction)
        elif (plan := self._on_show().plan) is not None:
            self._go_to_nearest(plan.anchors, direction)

    def _go_to_split(self, split: str) -> None:
        with suppress(ValueError):  # The filter has none of it any more.
            self.state.go(self.selection.ids[self.selection.splits.index(split)], 0)
            self.on_opening()

    def _seek(self, direction: int) -> None:
        if (plan := self._on_show().plan) is not None:
            masked_slots = sum(map(plan.masked_counts, plan.view.slot_offsets))
            self._go_to_nearest(plan.anchors[masked_slots > 0], direction)

    def _go_to_nearest(self, anchors: np.ndarray, direction: int) -> None:
        step = self.state.step
        if len(ahead := anchors[anchors > step] if direction > 0 else anchors[anchors < step][::-1]):
            self.state.go(step=int(ahead[0]))


class WindowsTab(MasksTab):
    """The Masks tab, for the window of ``DynamicsWindowDataset`` that ends at the cursor."""

    title = "Windows"
    _shows_only_windows = True


def _bands(slots: SlotRow, anchor: int) -> Iterator[list[object]]:
    """The steps ``start:stop`` that the slots ask for, in the colours of their reasons."""
    for reason, alike in itertools.groupby(
        zip(slots.offsets, slots.reasons, strict=True), lambda slot: slot[1]
    ):
        offsets = [int(offset) for offset, _ in alike]
        yield [anchor + min(offsets), anchor + max(offsets) + 1, REASON_LOOKS[reason].colour]
