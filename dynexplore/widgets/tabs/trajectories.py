"""The Trajectories tab: what happened in this one?"""

from collections.abc import Sequence
from contextlib import suppress

import ipywidgets

from dynexplore._base.wording import count, shorten
from dynexplore.analysis.overlays import Versus
from dynexplore.analysis.signals import Signal
from dynexplore.data.catalog import bare_name
from dynexplore.errors import DatasetError
from dynexplore.plots.signals import PANEL_HEIGHT, last_step, signal_panels
from dynexplore.plots.stack import Area, Panel
from dynexplore.plots.style import REASON_LOOKS, SPLIT_LOOKS
from dynexplore.widgets import markup
from dynexplore.widgets.browser import Browser
from dynexplore.widgets.cameras import Cameras
from dynexplore.widgets.canvas import Event
from dynexplore.widgets.cleaning import KEYS, Cleaning
from dynexplore.widgets.markup import Markup, tag
from dynexplore.widgets.parts import body, classed, column, group, html, offer, show
from dynexplore.widgets.timeline import TimelineTab

EXACT_CHANNELS = 256
PLOT_PIXELS = 420
DRAWN_AHEAD_STEPS = 50_000


class TrajectoriesTab(TimelineTab):
    """A list to search, sort and filter, and the chosen trajectory's cameras and fields over time.

    Attributes:
        browser: The controls ``search``, ``split``, ``shortest``, ``longest``, ``key``, ``condition``,
            ``sort``, ``descending``, ``list``, ``previous`` and ``next``.
        cameras: ``chosen`` lists those on show.
        versus: Another trajectory to draw over this one.
        cleaning: The controls ``reason``, ``exclude``, ``trim``, ``text`` and ``label``.
    """

    def build(self) -> Sequence[ipywidgets.Widget]:
        state, self.browser = self.state, Browser(self)
        self._title, self._nothing, self._metadata = html(css="dx-title"), html(), html()
        timeline = self.build_timeline("Step", *([] if state.subject.sampler else [KEYS]))
        self.cameras, self.cleaning = Cameras(self, self.cursor), Cleaning(self, self.cursor)
        versus = classed(ipywidgets.Dropdown(), "dx-versus")
        self.versus = self.on(versus, lambda id: state.update(versus=None if id == () else Versus(id)))
        self.exact = self.on(
            classed(ipywidgets.Checkbox(description="Exact values at the cursor", indent=False), "dx-exactly")
        )
        self._values = html(css="dx-values")
        self._detail = column(
            self._title, self.cleaning.box, timeline, self.exact, self._values, self._metadata
        )
        side = (
            self.browser.pages,
            group("Compare with", self.versus),
            self.cameras.picker,
            *self.build_picker(),
        )
        return [self.browser.filters, body(side, [self._nothing, self._detail])]

    @property
    def code(self) -> str:
        """The line of Python that reads what is plotted first or, if nothing is, opens the dataset."""
        state, data = self.state, self.state.code_of(self.state.data)
        if state.trajectory is None:
            return data
        field = next(iter(state.channels), next(iter(state.data.fields), ""))
        return f"{data}.read({state.trajectory!r}, {field!r})"

    def render(self) -> None:
        state, id = self.state, self.state.trajectory
        self.browser.render()
        show(self._detail, len(state.listing.rows))
        if id is None or not len(state.listing.rows):
            why = (
                "No trajectory passes the filters. Loosen them above."
                if id
                else "The dataset has no trajectories."
            )
            self._nothing.value = markup.warning(why)
            return
        self._title.value = self.memo("title", (state.listing, id, state.versus), lambda: self._describe(id))
        self.memo("metadata", (state.data, id), lambda: self._render_metadata(id))
        other = [state.versus.id] if state.versus else []
        others = dict.fromkeys([*self.nearby(), *other])
        offer(
            self.versus,
            [("nothing", ()), *((other_id, other_id) for other_id in others)],
            other[0] if other else (),
        )
        self.cleaning.render(id)
        with self.cursor.cleared_on_error(self._values):
            signals = state.signals()
            self.cameras.render(id)
        self._nothing.value = "" if signals else markup.note("Choose a field and its channels to plot them.")
        self.render_timeline(bool(self.cameras.chosen.value), lambda: self._panels(signals))
        self._values.value = self._exact_values(id) if self.exact.value else ""

    def handle(self, event: Event) -> None:
        if event["type"] == "frames":
            self.cameras.send_frames(event)
        elif event["type"] == "key":
            self.cleaning.press(event)
        elif event["type"] == "idle":
            self._draw_the_next()
        else:
            super().handle(event)
            if event["type"] == "turn":
                self.cleaning.follow_arrow()

    def _panels(self, signals: Sequence[Signal]) -> list[Panel]:
        room = PLOT_PIXELS // 2 if self.cameras.chosen.value else PLOT_PIXELS
        return signal_panels(signals, max(PANEL_HEIGHT, room // max(2, len(signals))))

    def _draw_the_next(self) -> None:
        """While the user looks at this trajectory, draw the one that the down key leads to."""
        state, id = self.state, self.state.listing.neighbour(self.state.trajectory, 1)
        if id is None or state.data.length_of(id) > DRAWN_AHEAD_STEPS:
            return
        area = Area(0, last_step(state.data, id), state.data.dt, self.cursor.width, self.cursor.theme)
        key = bool(self.cameras.chosen.value), state.signals_key(id)
        with suppress(DatasetError):  # It is reported when that trajectory is opened.
            self.cursor.picture(key, lambda: self._panels(state.signals_of(id)), area)

    def _describe(self, id: str) -> Markup:
        state, data = self.state, self.state.data
        length, task = data.length_of(id), data.metadata_of(id).get("task")
        cuts, look = data.decisions.cuts.get(id, ()), REASON_LOOKS["excluded"]
        excluded = [
            f"steps {cut.start:,}–{cut.stop - 1:,}" + (f" ({cut.reason})" if cut.reason else "")
            for cut in cuts
        ]
        if id in state.listing.dropped:
            excluded = [f"the whole trajectory ({state.listing.dropped[id] or 'no reason given'})"]
        shift = state.versus.shift if state.versus else 0
        return markup.join(
            tag("b", id),
            markup.chip(SPLIT_LOOKS[data.split_of(id)]),
            tag("span", count(length, "step"), f", {length * data.dt:.4g} s" if data.dt else None),
            tag("q", task) if isinstance(task, str) else None,
            tag("span", markup.chip(look), ": ", shorten(", ".join(excluded), 120)) if excluded else None,
            tag("span", f"the other is moved by {count(-shift, 'step')}") if shift else None,
        )

    def _exact_values(self, id: str) -> Markup:
        """Every channel of the plotted fields, in all its digits."""
        data, step, rows = self.state.data, self.state.step, []
        for name in self.state.channels:
            field, values = data.fields[name], data.read(id, name, step, step + 1).ravel()
            cells = [
                tag("span", tag("i", field.label(c)), " ", str(value))
                for c, value in enumerate(values[:EXACT_CHANNELS])
            ]
            if len(values) > EXACT_CHANNELS:
                cells.append(tag("span", f"and {len(values) - EXACT_CHANNELS:,} more"))
            rows.append(
                (shorten(bare_name(name), 22), markup.join(cells) or "the last state has no transition")
            )
        return markup.table((f"step {step:,}", "channel and value"), rows, "dx-exact")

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
