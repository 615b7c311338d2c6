"""A batch drawn for show, with a generator of its own and no charge."""

from dataclasses import dataclass
from typing import Any

import ipywidgets
import torch

from dynexplore.data.trajectories import TrajectorySet
from dynexplore.plots.sampling import draw_contexts
from dynexplore.plots.slots import batch_row
from dynexplore.plots.stack import Area
from dynexplore.sampling.plan.runs import Anchors
from dynexplore.sources.dataset_flags import dataset_flags
from dynexplore.sources.draws import Pool
from dynexplore.sources.flags import SourceFlags
from dynexplore.sources.quota import Quota
from dynexplore.sources.spec import SequenceSpecCfg
from dynexplore.widgets import markup
from dynexplore.widgets.canvas import Canvas, Event
from dynexplore.widgets.parts import button, column, html, offer, row, show
from dynexplore.widgets.view import View

ROWS = 16


@dataclass(frozen=True, eq=False)
class _Draw:
    step_flags: SourceFlags
    anchors: Anchors
    places: list[tuple[str, int]]


class DrawnBatch:
    def __init__(self, view: View) -> None:
        self._view, self._seed = view, 0
        self._split: str | None = None
        self._places: list[tuple[str, int]] = []
        tip = "Sample as training would, without charging a quota"
        self.draw = view.on(button("Draw a batch", tip, "dx-draw"), self._redraw)
        self.sample = view.on(ipywidgets.Dropdown(description="Open"), self._open)
        self._note, self._canvas = html(), Canvas(view, self._handle, "dx-batch")
        self.box = column(row(self.draw, self.sample, self._note), self._canvas)

    def render(self, spec: SequenceSpecCfg) -> None:
        state, memo, drawn = self._view.state, self._view.memo, None
        if self._seed:
            data: TrajectorySet = state.data
            if state.source is None:
                data = memo(
                    "drawn from",
                    (state.selection, self._split),
                    lambda: state.selection.select(split=self._split),
                )
            step_flags = (
                state.source.step_flags
                if state.source
                else memo("step_flags", data, lambda: dataset_flags(data, data.dt))
            )
            drawn = memo("draw", (step_flags, spec, self._seed), lambda: self._sample(data, step_flags, spec))
        show(self.sample, drawn)
        if drawn is None:
            self._note.value = markup.note("No step is eligible, or no credit is left.") if self._seed else ""
            self._canvas.clear()
            return
        self._places = drawn.places
        labels = [f"{id} at {step:,}" for id, step in drawn.places]
        here = (state.trajectory, state.step)
        offer(
            self.sample,
            list(zip(labels, range(len(labels)), strict=True)),
            drawn.places.index(here) if here in drawn.places else None,
        )
        self._note.value = markup.note(
            "Click a row to open it.", None if state.source else f" Drawn from {self._split}."
        )
        area = Area(0, 0, None, self._canvas.width, self._canvas.theme)
        self._canvas.draw(
            drawn, lambda: draw_contexts(None, labels, drawn.step_flags, spec, drawn.anchors, area)
        )

    def _sample(self, data: TrajectorySet, step_flags: SourceFlags, spec: SequenceSpecCfg) -> _Draw | None:
        runs = step_flags.runs(spec)
        generator, quota = torch.Generator().manual_seed(self._seed), self._quota(step_flags)
        size = ROWS if quota is None else min(ROWS, quota.credit(runs))
        if not len(runs.usable) or not size:
            return None
        if quota is None:
            anchors = runs.nth(*Pool.of(runs, spec).draw(runs, size, spec.weighting, generator))
        else:
            anchors = quota.draw(runs, size, spec, generator)
        places = zip(anchors.positions.tolist(), anchors.steps.tolist(), strict=True)
        return _Draw(step_flags, anchors, [(data.ids[row], step) for row, step in places])

    def _quota(self, step_flags: SourceFlags) -> Quota | None:
        """A copy of the credit that the episodes on show have left. One that an engine has replaced has none."""
        subject = self._view.state.subject
        if subject.sampler is None or (subject.engine and subject.engine.get_stats()["state"] != "running"):
            return None
        if (live := subject.sampler.quota_copy()[1]) is None:
            return None
        left = dict(zip(map(tuple, live.identities.tolist()), live.remaining.tolist(), strict=True))
        quota = Quota(step_flags, live.budget, live.hard_limit)
        quota.restore(
            quota.assigned, [left.get(tuple(identity), 0) for identity in step_flags.identities.tolist()], 0
        )
        return quota

    def _redraw(self, _: Any) -> None:
        state = self._view.state
        self._seed, self._split = self._seed + 1, state.data.splits[state.position]
        self._view.refresh()

    def _open(self, number: int) -> None:
        self._view.state.go(*self._places[number])

    def _handle(self, event: Event) -> None:
        self._open(batch_row(self._canvas.pixels_down(event), len(self._places)))
