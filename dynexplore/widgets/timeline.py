"""The base of the tabs that show one trajectory over time: channels, cursor, zoom and keys."""

from collections.abc import Callable, Sequence

import ipywidgets

from dynexplore._base.wording import ending
from dynexplore.analysis.signals import choose_channels, plottable
from dynexplore.data.catalog import bare_name, extra_rows
from dynexplore.plots.stack import Panel
from dynexplore.widgets import markup
from dynexplore.widgets.canvas import Event
from dynexplore.widgets.parts import button, classed, column, group, html, offer, row
from dynexplore.widgets.player import Band, Player
from dynexplore.widgets.view import View

LISTED_CHANNELS = 512
NEARBY = 100  # A list of trajectories offers at least this many on either side.
HINT = "Click the plot, then: Space plays · ← → step · ↑ ↓ trajectory · Shift-drag zooms"


class TimelineTab(View):
    """A tab whose picture is a stack of panels over the current trajectory's steps.

    Attributes:
        fields, channels: The lists that choose what is plotted.
        cursor, zoom, unzoom: The controls for the step and for the steps on show.
    """

    def build_picker(self) -> list[ipywidgets.Widget]:
        self.fields = self.on(classed(ipywidgets.SelectMultiple(rows=5), "dx-fields"), self._choose_fields)
        self.channels = self.on(
            classed(ipywidgets.SelectMultiple(rows=6), "dx-channels"), self._choose_channels
        )
        return [group("Fields (Ctrl-click for several)", self.fields), group("Channels", self.channels)]

    def build_timeline(self, label: str, *hints: str) -> ipywidgets.Widget:
        state = self.state
        self.cursor = self.on(Player(self, self.handle, label), self._move_to)
        zoom = ipywidgets.IntRangeSlider(description="Zoom", continuous_update=False)
        self.zoom = self.on(classed(zoom, "dx-zoom"), lambda steps: state.zoom_to(*steps))
        self.unzoom = self.on(button("All", "Show every step"), lambda _: state.update(zoom=None))
        return column(
            self.cursor,
            row(self.zoom, self.unzoom, css="dx-zooming"),
            html(markup.join(map(markup.note, (HINT, *hints))), "dx-hint"),
        )

    def nearby(self) -> list[str]:
        """The listed trajectories around the current one, for a short list."""
        listing = self.state.listing
        first = max(0, listing.places.get(self.state.trajectory or "", 0) // NEARBY * NEARBY - NEARBY)
        return self.memo(
            "nearby", (listing, first), lambda: listing.rows["id"][first : first + 3 * NEARBY].tolist()
        )

    def render_timeline(
        self, key: object, panels: Callable[[], Sequence[Panel]], bands: Sequence[Band] = ()
    ) -> None:
        """Draw ``panels()`` if the signals or ``key`` changed, and lay the cursor and the bands over them."""
        state = self.state
        self.memo("picker", (state.data.reader, state.channels), self._render_picker)
        self.zoom.max = state.last_step
        self.zoom.value = state.shown_steps
        self.unzoom.disabled = state.zoom is None
        self.cursor.draw((key, state.signals_key(state.trajectory)), panels, bands)

    def handle(self, event: Event) -> None:
        state = self.state
        match event["type"]:
            case "zoom":
                state.zoom_to(int(event["first"]), int(event["last"]))
            case "unzoom":
                state.update(zoom=None)
            case "turn":
                state.go(state.listing.neighbour(state.trajectory, int(event["by"])))

    def _move_to(self, step: int) -> None:
        self.state.go(step=step)
        self.cursor.value = self.state.step  # The page may have counted in a longer trajectory.

    def _render_picker(self) -> None:
        fields, chosen = self.state.data.fields, self.state.channels
        names = list(
            dict.fromkeys(
                [*sorted(plottable(fields), key=lambda name: not fields[name].is_measured), *chosen]
            )
        )
        labels = [ending(bare_name(name), 29) + (" (state)" if extra_rows(name) else "") for name in names]
        offer(self.fields, list(zip(labels, names, strict=True)), tuple(chosen))
        options = [
            (f"{ending(bare_name(name), 16)} {fields[name].label(channel)}", (name, channel))
            for name in chosen
            for channel in sorted({*range(min(fields[name].channels, LISTED_CHANNELS)), *chosen[name]})
        ]
        offer(self.channels, options, tuple((name, channel) for name in chosen for channel in chosen[name]))

    def _choose_fields(self, names: Sequence[str]) -> None:
        defaults = choose_channels(self.state.data, names)
        self.state.update(channels={name: self.state.channels.get(name) or defaults[name] for name in names})

    def _choose_channels(self, pairs: Sequence[tuple[str, int]]) -> None:
        chosen = {name: tuple(c for field, c in pairs if field == name) for name in self.state.channels}
        self.state.update(channels=chosen)
