"""The Samples tab: every slot of every key of the sample at the cursor, and why it is masked."""

from collections.abc import Sequence
from typing import Any

import ipywidgets
import pandas as pd

from dynexplore._base.wording import count, shorten
from dynexplore.plots.signals import signal_panels
from dynexplore.plots.style import REASON_LOOKS
from dynexplore.widgets import markup, slot_grid
from dynexplore.widgets.markup import Markup, tag
from dynexplore.widgets.timeline import Band, TimelineTab
from dynexplore.widgets.view import classed, column, html, row


class SamplesTab(TimelineTab):
    """The sample that is anchored at the cursor, with the step in each slot of each key.

    Attributes:
        sample: The control for the sample's index.
    """

    def build(self) -> Sequence[ipywidgets.Widget]:
        if self.state.samples is None:
            raise TypeError("This tab shows samples. Make dx.Samples of the dataset, or use a preset.")
        self.samples, self._index = self.state.samples, None
        sample = ipywidgets.BoundedIntText(description="Sample", max=len(self.samples) - 1)
        self.sample = self.on(classed(sample, "dx-sample"), self._go_to)
        self._title, self._why = html(css="dx-title"), html(css="dx-reasons")
        self._grid, self._code = html(css="dx-slots"), html()
        summary = html(markup.note(self.samples.summary(), "."))
        side = column(self.build_chooser(), self.sample, summary, self.build_picker(), css="dx-side dx-form")
        main = column(
            self._title, self._grid, self._why, self.build_timeline("Anchor"), self._code, css="dx-main"
        )
        return [row(side, main, css="dx-body")]

    @property
    def code(self) -> str:
        """The line of Python that gives the sample on show or, if there is none, the samples."""
        return "explorer.state.samples" + ("" if self._index is None else f"[{self._index}]")

    def render(self) -> None:
        state = self.state
        self.render_chooser()
        with self.canvas.cleared_on_error(self._grid, self._why):
            signals = state.signals()
        self._index = None
        try:
            self._index = self.samples.index_of(state.trajectory, state.step)
        except (KeyError, IndexError) as absent:
            self._title.value = markup.warning(absent.args[0])
            self._grid.value = self._why.value = self._code.value = ""
        bands = [] if self._index is None else self._render_sample(self._index)
        self.render_timeline(None, signal_panels(signals, 84), self.readouts(), bands)

    def _render_sample(self, index: int) -> list[Band]:
        state, table = self.state, self.samples.explain(index)
        self.sample.value = index
        self._title.value = markup.join(
            tag("b", f"Sample {index:,}"),
            tag("span", f"anchored at step {state.step:,} of trajectory {state.trajectory}"),
        )
        self._grid.value, self._why.value = _grid(table), _sentences(table)
        self._code.value = markup.code(self.code)
        held = table["step"][table["valid"]]
        return [Band(int(held.min()), int(held.max()))] if len(held) else []

    def _go_to(self, index: int) -> None:
        anchors = self.samples.plan([index]).anchors
        self.state.go(self.samples.trajectories.ids[anchors.positions[0]], int(anchors.steps[0]))


def _grid(table: pd.DataFrame) -> Markup:
    """A row per key and a column per offset. Each cell has the step that its slot holds."""
    offsets = sorted(set(table["offset"]))
    lines = [slot_grid.line("offset", (f"{offset:+}" if offset else "0" for offset in offsets))]
    for key, own in table.groupby("key", sort=False):
        slots: dict[int, Any] = {slot.offset: slot for slot in own.itertuples()}  # type: ignore[misc]
        cells = [
            _cell(slots[offset]) if offset in slots else tag("td")
            for offset in offsets[: slot_grid.MAX_SLOTS]
        ]
        lines.append(tag("tr", tag("th", shorten(str(key), 30), title=key), cells, data_row=key))
    return slot_grid.grid(lines, len(offsets))


def _cell(slot: Any) -> Markup:
    look = REASON_LOOKS[slot.reason]
    return tag("td", "pad" if slot.step is pd.NA else slot.step, style=markup.fill(look), title=look.words)


def _sentences(table: pd.DataFrame) -> Markup:
    lines = []
    for (reason, blocked_at), own in table[~table["valid"]].groupby(["reason", "blocked_at"], sort=False):
        keys = ", ".join(
            f"{count(size, 'slot')} of {key}" for key, size in own["key"].value_counts(sort=False).items()
        )
        where = "" if reason in ("before_start", "after_end") else f", at step {blocked_at:,}"
        lines.append(
            tag("div", markup.chip(REASON_LOOKS[str(reason)]), f" masks {keys}{where}.", css="dx-why")
        )
    whole = tag("div", "Every slot is real.", css="dx-why")
    return markup.join(markup.note("Each cell shows the step that its slot holds."), lines or [whole])
