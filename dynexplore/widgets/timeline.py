"""The base of the tabs that show one trajectory over time: channels, cursor, zoom, pointer and keys."""

from collections.abc import Sequence
from dataclasses import dataclass

import ipywidgets
import numpy as np

from dynexplore._base.wording import shorten
from dynexplore.analysis.signals import Signal, choose_channels, plottable
from dynexplore.data.catalog import bare_name, extra_rows
from dynexplore.plots import stack, style
from dynexplore.plots.stack import Frame, Panel
from dynexplore.widgets import markup
from dynexplore.widgets.canvas import Canvas, Event
from dynexplore.widgets.markup import Markup, tag
from dynexplore.widgets.view import View, button, classed, column, heading, html, offer, row

LISTED_CHANNELS = 512
NEARBY = 100  # A chooser offers at least this many trajectories on either side.
HINT = "Drag to move the cursor · Shift-drag to zoom, double-click to undo · ← → step · ↑ ↓ trajectory"


@dataclass(frozen=True)
class Band:
    """Steps ``first`` to ``last``, tinted over the first ``panels`` panels."""

    first: int
    last: int
    colour: str = style.SKY
    panels: int = 1000


class TimelineTab(View):
    """A tab whose picture is a stack of panels over the current trajectory's steps.

    Attributes:
        fields, channels: The lists that choose what is plotted.
        cursor, zoom, unzoom: The controls for the step and for the steps on show.
    """

    def build_picker(self) -> ipywidgets.Widget:
        self.fields = self.on(classed(ipywidgets.SelectMultiple(rows=5), "dx-fields"), self._choose_fields)
        self.channels = self.on(
            classed(ipywidgets.SelectMultiple(rows=7), "dx-channels"), self._choose_channels
        )
        return column(
            heading("Fields (Ctrl-click for several)"), self.fields, heading("Channels"), self.channels
        )

    def build_timeline(self, label: str, *controls: ipywidgets.Widget) -> ipywidgets.Widget:
        state = self.state
        self.cursor = self.on(classed(ipywidgets.IntSlider(description=label), "dx-step"), self._move_to)
        zoom = ipywidgets.IntRangeSlider(description="Zoom", continuous_update=False)
        self.zoom = self.on(classed(zoom, "dx-zoom"), lambda steps: state.zoom_to(*steps))
        self.unzoom = self.on(button("All", "Show every step"), lambda _: state.update(zoom=None))
        self.canvas = classed(Canvas(self, self._handle), "dx-timeline")
        controls_row = row(*controls, self.cursor, row(self.zoom, self.unzoom, css="dx-zooming"))
        return column(controls_row, self.canvas, html(markup.note(HINT), "dx-hint"))

    def build_chooser(self) -> ipywidgets.Widget:
        """A short way to another trajectory, for the tabs that have no list."""
        chooser = classed(ipywidgets.Dropdown(description="Trajectory"), "dx-chooser")
        self.chooser = self.on(chooser, lambda id: self.state.go(id))
        return self.chooser

    def render_chooser(self) -> None:
        data, id = self.selection, self.state.trajectory
        here = data.index(id) if id and id in data else 0
        first = max(0, here // NEARBY * NEARBY - NEARBY)
        ids = data.ids[first : first + 3 * NEARBY]
        offer(self.chooser, ids, id if id in ids else None)

    def order(self) -> Sequence[str]:
        """The trajectories that the up and down keys go through."""
        return self.selection.ids

    def render_picker(self) -> None:
        fields, chosen = self.state.data.fields, self.state.channels
        names = list(dict.fromkeys([*plottable(fields), *chosen]))
        offer(
            self.fields,
            [(shorten(bare_name(name), 29) + " (state)" * extra_rows(name), name) for name in names],
            tuple(chosen),
        )
        options = [
            (f"{shorten(bare_name(name), 16)} {fields[name].label(channel)}", (name, channel))
            for name in chosen
            for channel in sorted({*range(min(fields[name].channels, LISTED_CHANNELS)), *chosen[name]})
        ]
        offer(self.channels, options, tuple((name, channel) for name in chosen for channel in chosen[name]))

    def render_timeline(
        self,
        key: object,
        panels: Sequence[Panel],
        margins: Sequence[Markup | None],
        bands: Sequence[Band] = (),
    ) -> None:
        """Draw ``panels`` if ``key`` changed, and lay the cursor, bands and each panel's margin over them."""
        state = self.state
        self.memo("picker", (state.data.reader, state.channels), self.render_picker)
        self.cursor.max = self.zoom.max = state.last_step
        self.cursor.value, self.zoom.value = state.step, state.shown_steps
        self.unzoom.disabled = state.zoom is None
        if not panels:
            self.canvas.clear()
            return
        first, last = state.shown_steps
        frame = Frame(first, last, state.data.dt, self.canvas.width, self.canvas.theme)
        key = (key, state.data.reader, state.trajectory, state.channels, frame)
        self.canvas.draw(key, lambda: stack.draw_stack(panels, frame, legends=False))
        self.canvas.pointer.edges = (stack.LEFT / frame.width, 1 - frame.right / frame.width)
        self.canvas.overlay.value = _overlay(panels, margins, bands, frame, state.step)

    def readouts(self) -> list[Markup | None]:
        """For each signal, its legend with the values at the cursor."""
        return [_readout(signal, self.state.step) for signal in self.state.signals()]

    def _choose_fields(self, names: Sequence[str]) -> None:
        defaults = choose_channels(self.state.data, names)
        self.state.update(channels={name: self.state.channels.get(name) or defaults[name] for name in names})

    def _choose_channels(self, pairs: Sequence[tuple[str, int]]) -> None:
        chosen = {name: tuple(c for field, c in pairs if field == name) for name in self.state.channels}
        self.state.update(channels=chosen)

    def _move_to(self, step: int) -> None:
        self.state.go(step=step)

    def _handle(self, event: Event) -> None:
        state = self.state
        first, last = state.shown_steps

        def step_at(along: float) -> int:
            return min(first + int(along * (last - first + 1)), last)

        match event["type"]:
            case "point":
                state.go(step=step_at(event["along"]))
            case "move":
                state.go(step=state.step + int(event["by"]))
            case "jump":
                state.go(step=state.last_step if event["last"] else 0)
            case "zoom":
                state.zoom_to(step_at(event["from"]), step_at(event["to"]))
            case "unzoom":
                state.update(zoom=None)
            case "turn" if order := self.order():
                here = order.index(state.trajectory) if state.trajectory in order else 0
                state.go(order[max(0, min(here + int(event["by"]), len(order) - 1))])


def _overlay(
    panels: Sequence[Panel], margins: Sequence[Markup | None], bands: Sequence[Band], frame: Frame, step: int
) -> Markup:
    """Places are percentages of the picture, so the overlay stays true while the picture is scaled."""
    places, height = stack.tops(panels)

    def x(position: float) -> float:
        along = np.clip((position - frame.first + 0.5) / (frame.last - frame.first + 1), 0, 1)
        return float(100 * (stack.LEFT + along * frame.pixels) / frame.width)

    def rows(top: int, pixels: int) -> str:
        return f"top:{100 * top / height:.3f}%;height:{100 * pixels / height:.3f}%"

    parts = []
    for number, (panel, top, margin) in enumerate(zip(panels, places, margins, strict=True)):
        place = rows(top, panel.height)
        for band in bands:
            left, right = x(band.first - 0.5), x(band.last + 0.5)
            if left < right and number < band.panels:
                sides = f"left:{left:.3f}%;right:{100 - right:.3f}%"
                parts.append(tag("div", css="dx-band", style=f"{place};{sides};--tint:{band.colour}"))
        parts.append(tag("div", css="dx-cursor", style=f"{place};left:{x(step):.3f}%", data_step=step))
        if margin:
            parts.append(tag("div", margin, css="dx-margin", style=f"{place};left:{x(np.inf):.3f}%"))
    return markup.join(parts)


def _readout(signal: Signal, step: int) -> Markup:
    lines = []
    for number, label in enumerate(signal.labels):
        colour, dash = style.channel_look(number)
        value = signal.values[step, number] if step < len(signal.values) else None
        lines.append(
            tag(
                "div",
                tag("i", style=f"border-top:2px {dash} {colour}"),
                tag("span", label),
                tag("b", "–" if value is None else markup.number(value)),
                title=f"{label}: {'the last state has no transition' if value is None else value!s}",
                css="dx-bad" if value is not None and not np.isfinite(value) else "",
            )
        )
    return markup.join(lines)
