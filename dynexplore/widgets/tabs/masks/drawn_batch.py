"""A batch drawn for show, with a generator of its own and no charge."""

from dataclasses import dataclass

import torch

from dynexplore.data.trajectories import TrajectorySet
from dynexplore.plots.contexts import draw_contexts
from dynexplore.plots.slots import batch_row
from dynexplore.plots.style import PixelFigure
from dynexplore.sampling.plan.runs import Anchors
from dynexplore.sources.dataset_flags import dataset_flags
from dynexplore.sources.draws import EligibleEpisodes
from dynexplore.sources.flags import SourceFlags
from dynexplore.sources.quota import Quota
from dynexplore.sources.spec import SequenceSpecCfg
from dynexplore.widgets.controls.canvas import Canvas
from dynexplore.widgets.controls.inputs import Button, Select
from dynexplore.widgets.controls.layout import row
from dynexplore.widgets.core import markup
from dynexplore.widgets.core.header import engine_state
from dynexplore.widgets.core.view import Tab

ROWS = 16


@dataclass(frozen=True, eq=False)
class _Draw:
    anchors: Anchors
    places: list[tuple[str, int]]


class DrawnBatch:
    """``draw`` is the button that draws a batch of contexts, and ``sample`` opens one of its rows."""

    def __init__(self, tab: Tab) -> None:
        self._tab = tab
        self._seed = 0  # Until the first click, nothing is drawn.
        self._split: str | None = None
        self._places: list[tuple[str, int]] = []
        tip = "Sample as training would, without charging a quota"
        self.draw = Button(tab, "draw", "Draw a batch", self._redraw, tip)
        self.sample = Select(tab, "drawn", "Open", options=self._rows, get=self._current_row, set=self._open)
        self._canvas = Canvas(tab, "batch", self._click)

    def show(self, spec: SequenceSpecCfg) -> markup.Markup:
        state, tab = self._tab.state, self._tab
        if not self._seed:
            return row(self.draw.show())
        if state.source:
            data, step_flags = state.data, state.source.step_flags
        else:
            selection, split = state.selection, self._split
            data = tab.memo("drawn from", (selection, split), lambda: selection.select(split=split))
            step_flags = tab.memo("step_flags", data, lambda: dataset_flags(data, data.dt))
        drawn = tab.memo("draw", (step_flags, spec, self._seed), lambda: self._sample(data, step_flags, spec))
        if drawn is None:
            return row(self.draw.show(), markup.note("No step is eligible, or no credit is left."))
        self._places = drawn.places
        labels = [words for words, _ in self._rows()[1:]]
        note = markup.note("Click a row to open it.", None if state.source else f" Drawn from {self._split}.")
        return markup.join(
            row(self.draw.show(), self.sample.show(), note),
            self._canvas.show(
                drawn,
                lambda: draw_contexts(
                    None, labels, step_flags, spec, drawn.anchors, theme=tab.theme, width=tab.width
                ),
            ),
        )

    def _sample(self, data: TrajectorySet, step_flags: SourceFlags, spec: SequenceSpecCfg) -> _Draw | None:
        runs = step_flags.runs(spec)
        generator, quota = torch.Generator().manual_seed(self._seed), self._quota(step_flags)
        size = ROWS if quota is None else min(ROWS, quota.credit(runs))
        if not len(runs.usable) or not size:
            return None
        if quota is None:
            anchors = runs.nth(*EligibleEpisodes.of(runs, spec).draw(runs, size, spec.weighting, generator))
        else:
            anchors = quota.draw(runs, size, spec, generator)
        places = zip(anchors.positions.tolist(), anchors.steps.tolist(), strict=True)
        return _Draw(anchors, [(data.ids[row], step) for row, step in places])

    def _quota(self, step_flags: SourceFlags) -> Quota | None:
        """A copy of the credit that the episodes on show have left.

        An episode that an engine has replaced since the snapshot has none.
        """
        subject = self._tab.state.subject
        if subject.sampler is None or engine_state(self._tab.state) not in (None, "running"):
            return None
        if (live := subject.sampler.quota_copy()[1]) is None:
            return None
        left = dict(zip(map(tuple, live.identities.tolist()), live.remaining.tolist(), strict=True))
        quota = Quota(step_flags, live.budget, live.hard_limit)
        quota.restore(
            quota.assigned, [left.get(tuple(identity), 0) for identity in step_flags.identities.tolist()], 0
        )
        return quota

    def _redraw(self) -> None:
        state = self._tab.state
        if engine_state(state) == "running":  # The credit belongs to its present episodes.
            state.source = state.subject.live.snapshot()
            state.catch_up()
        self._seed, self._split = self._seed + 1, state.data.splits[state.position]

    def _rows(self) -> list[tuple[str, int | None]]:
        return [
            ("a row…", None),
            *((f"{id} at {step:,}", number) for number, (id, step) in enumerate(self._places)),
        ]

    def _current_row(self) -> int | None:
        here = self._tab.state.trajectory, self._tab.state.step
        return next((number for number, place in enumerate(self._places) if place == here), None)

    def _open(self, number: int | None) -> None:
        if number is not None:
            self._tab.state.go(*self._places[number])

    def _click(self, figure: PixelFigure, _: float, down: float) -> None:
        self._open(batch_row(down * figure.bbox.height, len(self._places)))
