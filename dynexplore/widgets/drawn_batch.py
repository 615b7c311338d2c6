"""A batch drawn for show, with a generator of its own and no charge."""

from dataclasses import dataclass
from typing import Any

import ipywidgets
import torch

from dynexplore.analysis.explanations import layout_of
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.plots.contexts import draw_contexts
from dynexplore.plots.slots import batch_row
from dynexplore.plots.stack import Frame
from dynexplore.sampling.runs import Anchors
from dynexplore.sources.draws import Pool
from dynexplore.sources.layout import SourceLayout
from dynexplore.sources.spec import SequenceSpecCfg
from dynexplore.widgets import markup
from dynexplore.widgets.canvas import Canvas, Event
from dynexplore.widgets.view import View, button, classed, column, html, offer, row, show

ROWS = 16


@dataclass(frozen=True, eq=False)
class _Draw:
    layout: SourceLayout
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
        self._note, self._canvas = html(), classed(Canvas(view, self._handle), "dx-batch")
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
            layout = state.source.layout if state.source else memo("layout", data, lambda: layout_of(data))
            drawn = memo("draw", (layout, spec, self._seed), lambda: self._sample(data, layout, spec))
        show(self.sample, drawn)
        if drawn is None:
            self._note.value = markup.note("No frame is eligible.") if self._seed else ""
            self._canvas.clear()
            return
        self._places = drawn.places
        labels = [f"{id} at {frame:,}" for id, frame in drawn.places]
        here = (state.trajectory, state.step)
        offer(
            self.sample,
            list(zip(labels, range(ROWS), strict=True)),
            drawn.places.index(here) if here in drawn.places else None,
        )
        self._note.value = markup.note(
            "Click a row to open it.", None if state.source else f" Drawn from {self._split}."
        )
        frame = Frame(0, 0, None, self._canvas.width, self._canvas.theme)
        self._canvas.draw(
            drawn, lambda: draw_contexts(None, labels, drawn.layout, spec, drawn.anchors, frame)
        )

    def _sample(self, data: TrajectorySet, layout: SourceLayout, spec: SequenceSpecCfg) -> _Draw | None:
        runs = layout.runs(spec)
        if not len(runs.usable):
            return None
        generator = torch.Generator().manual_seed(self._seed)
        anchors = runs.nth(*Pool.of(runs, spec).draw(runs, ROWS, spec.weighting, generator))
        places = zip(anchors.positions.tolist(), anchors.steps.tolist(), strict=True)
        return _Draw(layout, anchors, [(data.ids[row], frame) for row, frame in places])

    def _redraw(self, _: Any) -> None:
        state = self._view.state
        self._seed, self._split = self._seed + 1, state.data.splits[state.position]
        self._view.refresh()

    def _open(self, number: int) -> None:
        self._view.state.go(*self._places[number])

    def _handle(self, event: Event) -> None:
        if event["type"] == "point":
            self._open(batch_row(event["down"], ROWS))
