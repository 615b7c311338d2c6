"""The Masks tab: why is this slot masked?"""

from collections.abc import Sequence

import ipywidgets
import numpy as np

from dynexplore.analysis.coverage import ContextCoverage
from dynexplore.analysis.explanations import REASON_NAMES, explain_context, layout_of, masked_slots, refusals
from dynexplore.plots import style
from dynexplore.plots.contexts import STRIP_HEIGHT, mask_panels, strip_keys
from dynexplore.plots.signals import signal_panels
from dynexplore.plots.style import REASON_LOOKS
from dynexplore.sampling.runs import Reason
from dynexplore.sources.layout import SourceLayout
from dynexplore.sources.spec import SequenceSpecCfg
from dynexplore.widgets import markup, mask_words
from dynexplore.widgets.drawn_batch import DrawnBatch
from dynexplore.widgets.markup import Markup, tag
from dynexplore.widgets.spec_controls import SpecControls
from dynexplore.widgets.timeline import Band, TimelineTab
from dynexplore.widgets.view import button, column, html, row, show


class MasksTab(TimelineTab):
    """The context anchored at the cursor, with the reason for each masked slot.

    On a plain dataset it reads only the chosen trajectory, until a batch is drawn.

    Attributes:
        controls: The spec's controls.
        previous_masked, next_masked: Buttons that go to where other slots are masked.
        fetch: For an engine, the button that takes a new snapshot.
        batch: ``draw``, a button, and ``sample``, which opens one of the rows drawn.
    """

    def build(self) -> Sequence[ipywidgets.Widget]:
        self.controls, self.batch = SpecControls(self), DrawnBatch(self)
        self.previous_masked = self.on(
            button("‹ masked", "The previous anchor with padding"), lambda _: self._seek(-1)
        )
        self.next_masked = self.on(
            button("masked ›", "The next anchor with padding"), lambda _: self._seek(1)
        )
        self._title, self._why = html(css="dx-title"), html(css="dx-reasons")
        self._grid, self._padding, self._code = html(css="dx-slots dx-masks"), html(), html()
        timeline = self.build_timeline("Anchor", self.previous_masked, self.next_masked)
        self._detail = column(self._why, self._grid, timeline, self._code, self.batch.box)
        self.fetch = self.on(
            button("Fetch the newest episodes", "The view holds a copy of the ring"),
            lambda _: self.state.fetch(),
        )
        show(self.fetch, self.state.engine)
        controls = self.fetch, self.build_chooser(), self.controls.reach, self.controls.eligibility
        side = column(*controls, self._padding, self.build_picker(), css="dx-side dx-form")
        return [row(side, column(self._title, self._detail, css="dx-main"), css="dx-body")]

    @property
    def spec(self) -> SequenceSpecCfg:
        return self.controls.spec

    @property
    def code(self) -> str:
        """The line of Python that gives the context on show or, on a plain dataset, its table."""
        state, spec = self.state, self.spec
        if state.trajectory is None:
            return state.data_code()
        settings = [spec.history_length, spec.prediction_horizon, spec.sampling_mode, spec.generations]
        written = f"dx.SequenceSpecCfg({', '.join(map(repr, settings))})"
        if state.source is not None:
            return f"explorer.source.peek_context([{state.position}], [{state.step}], {written})"
        data = f"{state.data_code()}.select([{state.trajectory!r}])"
        return f"dx.explain_context({data}, {written}, 0, {state.step})"

    def render(self) -> None:
        state, id = self.state, self.state.trajectory
        self.render_chooser()
        if id is None:
            show(self._detail, False)
            self._title.value = markup.warning("The dataset has no trajectories.")
            return
        with self.canvas.cleared_on_error(self._why, self._grid):
            episode, spec, signals = self._episode(), self.spec, state.signals()
        self.controls.render(state.source.layout if state.source else episode)
        try:
            refused = self.memo("refused", (episode, spec), lambda: refusals(episode, spec))
        except ValueError as absent:
            self._title.value = markup.warning(absent)
            show(self._detail, False)
            return
        show(self._detail, True)
        coverage = self.memo("coverage", (episode, spec), lambda: ContextCoverage(episode, spec))
        self._padding.value = self.memo("padding", coverage, lambda: self._summarise(coverage))
        self._title.value = markup.join(
            tag("b", f"Anchor at frame {state.step:,}"), tag("span", f"of trajectory {id}")
        )
        reason = Reason(refused[state.step]) if state.step < len(refused) else Reason.after_end
        bands = self._render_context(episode, reason)
        margins = [*self.readouts(), self._flags(episode), self._legend(episode), self._chances(coverage)]
        self.render_timeline(
            (episode, spec), [*signal_panels(signals, 84), *mask_panels(episode, spec)], margins, bands
        )
        self.batch.render(spec)

    def _episode(self) -> SourceLayout:
        state, id = self.state, self.state.data.ids[self.state.position]
        whole = state.source.layout if state.source else None

        def compute() -> SourceLayout:
            return layout_of(state.data.select([id])) if whole is None else whole.episode(state.position)

        episode: SourceLayout = self.memo("episode", (whole, state.data.reader, id), compute)
        return episode

    def _render_context(self, episode: SourceLayout, reason: Reason) -> list[Band]:
        anchor, spec, panels = self.state.step, self.spec, len(self.state.signals()) + 1
        if reason != Reason.target:
            self._why.value = mask_words.refusal(episode, spec, reason.name, anchor)
            self._grid.value = self._code.value = ""
            return []
        table = explain_context(episode, spec, 0, anchor)
        self._why.value, self._grid.value = mask_words.sentences(episode, spec, table, anchor)
        self._code.value = markup.code(self.code)
        frames, reasons = table["frame"].to_numpy(), table["reason"].to_numpy()
        opens = np.flatnonzero(np.append(True, reasons[1:] != reasons[:-1]))
        closes = np.append(opens[1:], len(frames)) - 1
        return [
            Band(frames[first], frames[last], REASON_LOOKS[reasons[first]].colour, panels)
            for first, last in zip(opens, closes, strict=True)
        ]

    def _summarise(self, episode: ContextCoverage) -> Markup:
        source, spec = self.state.source, self.spec
        whole = (
            self.memo("whole", (source.layout, spec), lambda: ContextCoverage(source.layout, spec))
            if source
            else episode
        )
        rows = [
            (markup.chip(REASON_LOOKS[str(name)]), f"{share:.1%}")
            for name, share in whole.padding.items()
            if share
        ]
        header = (f"Padding {'of a batch' if source else 'in this episode'}", f"{whole.padded_share:.1%}")
        never = int(whole.never_trained["frames"].sum())
        return markup.join(
            markup.table(header, rows, "dx-numbers dx-wide"),
            markup.note(f"Frames never trained on: {never:,}") if never else None,
        )

    def _flags(self, episode: SourceLayout) -> Markup:
        step = min(self.state.step, int(episode.lengths[0]) - 1)
        height = f"height:{STRIP_HEIGHT}px"
        return markup.join(
            tag("div", tag("span", key), tag("b", episode.columns[key][step]), style=height)
            for key in strip_keys(episode)
        )

    def _legend(self, episode: SourceLayout) -> Markup:
        def compute() -> Markup:
            present = {
                Reason.history,
                Reason.target,
                *np.concatenate(episode.runs(self.spec).endings).tolist(),
            }
            present |= set(np.unique(refusals(episode, self.spec)).tolist())
            return markup.join(
                tag("div", markup.chip(REASON_LOOKS[REASON_NAMES[code]])) for code in sorted(present)
            )

        legend: Markup = self.memo("legend", (episode, self.spec), compute)
        return legend

    def _chances(self, coverage: ContextCoverage) -> Markup:
        lines = []
        for (colour, dash), label, chances in zip(
            style.COVERAGE_LINES,
            ("in a real slot", "under the loss"),
            (coverage.seen, coverage.supervised),
            strict=True,
        ):
            chance = chances[0, self.state.step] if self.state.step < chances.shape[1] else 0
            swatch = tag("i", style=f"border-top:2px {dash} {colour}")
            lines.append(tag("div", swatch, tag("span", label), tag("b", f"{100 * chance:.3g}%")))
        return markup.join(lines)

    def _seek(self, direction: int) -> None:
        """Go to the nearest eligible anchor, in that direction, whose context has padding."""
        masked, step = masked_slots(self._episode(), self.spec), self.state.step
        anchors = np.flatnonzero((masked > 0) & (masked < self.spec.slots))
        ahead = anchors[anchors > step] if direction > 0 else anchors[anchors < step][::-1]
        if len(ahead):
            self.state.go(step=int(ahead[0]))
