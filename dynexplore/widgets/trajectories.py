"""The Trajectories tab: what is in here?"""

from collections.abc import Sequence

import ipywidgets

from dynexplore._base.wording import count, shorten
from dynexplore.data.catalog import bare_name
from dynexplore.plots.signals import signal_panels
from dynexplore.plots.style import SPLIT_LOOKS
from dynexplore.widgets import markup
from dynexplore.widgets.browser import Browser
from dynexplore.widgets.cameras import Cameras
from dynexplore.widgets.markup import Markup, tag
from dynexplore.widgets.timeline import TimelineTab
from dynexplore.widgets.view import classed, column, html, row, show

FRAME_SECONDS = 0.04


class TrajectoriesTab(TimelineTab):
    """A list to search, sort and filter, and the chosen trajectory's fields over time.

    Attributes:
        browser: The controls ``search``, ``split``, ``shortest``, ``longest``, ``key``, ``condition``,
            ``sort``, ``descending``, ``list``, ``previous`` and ``next``.
        cameras, play: The frames at the cursor, and the control that moves it in real time.
    """

    def build(self) -> Sequence[ipywidgets.Widget]:
        self.browser = Browser(self)
        self._title, self._values, self._metadata = html(css="dx-title"), html(css="dx-values"), html()
        self._nothing = html()
        self.cameras = Cameras(self)
        dt = self.state.data.dt or 0.1
        stride = max(1, round(FRAME_SECONDS / dt))  # Faster data plays in real time, by skipping steps.
        play = ipywidgets.Play(step=stride, interval=round(1000 * dt * stride), show_repeat=False)
        self.play = self.on(classed(play, "dx-play"), lambda step: self.state.go(step=step))
        self._detail = column(
            self._title,
            self.cameras.box,
            self.build_timeline("Step", self.play),
            self._values,
            self._metadata,
        )
        side = column(self.browser.pages, self.cameras.picker, self.build_picker(), css="dx-side")
        return [
            self.browser.filters,
            row(side, column(self._nothing, self._detail, css="dx-main"), css="dx-body"),
        ]

    @property
    def code(self) -> str:
        """The line of Python that reads what is plotted first or, if nothing is, opens the dataset."""
        if self.state.trajectory is None:
            return self.state.data_code()
        field = next(iter(self.state.channels), next(iter(self.state.data.fields), ""))
        return f"{self.state.data_code()}.read({self.state.trajectory!r}, {field!r})"

    def order(self) -> Sequence[str]:
        return self.browser.ordered()[1]

    def render(self) -> None:
        state, id = self.state, self.state.trajectory
        self.browser.render()
        show(self._detail, len(self.selection))
        if id is None or not len(self.selection):
            why = (
                "No trajectory passes the filters. Loosen them above."
                if id
                else "The dataset has no trajectories."
            )
            self._nothing.value = markup.warning(why)
            return
        self._title.value = self._describe(id)
        self.memo("metadata", (state.data, id), lambda: self._render_metadata(id))
        with self.canvas.cleared_on_error(self._values):
            signals = state.signals()
        self.cameras.render(id)
        self._nothing.value = "" if signals else markup.note("Choose a field and its channels to plot them.")
        self.render_timeline(None, signal_panels(signals), self.readouts())
        self.play.max, self.play.value = state.last_step, state.step
        exact = [
            (
                shorten(bare_name(s.name), 22),
                ", ".join(map(str, s.values[state.step])) if state.step < len(s.values) else "–",
            )
            for s in signals
        ]
        self._values.value = markup.table((f"step {state.step:,}", "exact values"), exact, "dx-exact")

    def _describe(self, id: str) -> Markup:
        data, step = self.state.data, self.state.step
        length = data.length_of(id)
        task = data.reader.catalog.trajectory_metadata[data.rows[data.index(id)]].get("task")
        return markup.join(
            tag("b", id),
            markup.chip(SPLIT_LOOKS[data.split_of(id)]),
            tag("span", count(length, "step"), f", {length * data.dt:.4g} s" if data.dt else None),
            tag("span", f"cursor at step {step:,}", f", {step * data.dt:.6g} s" if data.dt else None),
            tag("q", task) if isinstance(task, str) else None,
        )

    def _render_metadata(self, id: str) -> None:
        data = self.state.data
        fields = [
            (name, field.shape, field.dtype.name, field.unit or "") for name, field in data.fields.items()
        ]
        forms = markup.table(
            ("field", "row", "dtype", "unit"), ([str(cell) for cell in row] for row in fields)
        )
        self._metadata.value = markup.join(
            markup.details("Metadata of this trajectory", markup.json_tree(data.metadata_of(id)), open=True),
            markup.details("Metadata of the dataset", markup.json_tree(data.reader.catalog.metadata)),
            markup.details(count(len(fields), "field"), forms),
        )
