"""The Overview's two pictures: one channel as a band, and the paths of two or three."""

from collections.abc import Callable
from typing import Any

import ipywidgets
from matplotlib.axes import Axes

from dynexplore._base.wording import shorten
from dynexplore.analysis.signals import plottable
from dynexplore.analysis.survey import Line, Survey, survey
from dynexplore.data.catalog import bare_name
from dynexplore.plots.style import Picture
from dynexplore.plots.survey import draw_band, draw_paths
from dynexplore.widgets.canvas import Canvas, Event
from dynexplore.widgets.parts import classed, column, heading, offer, row, show
from dynexplore.widgets.timeline import LISTED_CHANNELS
from dynexplore.widgets.view import View

HEIGHT = 330


class SurveyPlots:
    def __init__(self, view: View) -> None:
        self._view = view
        self.field = view.on(classed(ipywidgets.Dropdown(description="Field"), "dx-long"))
        self.channel = view.on(ipywidgets.Dropdown(description="Band of"))
        self.path = [
            view.on(classed(ipywidgets.Dropdown(description=words), "dx-short"))
            for words in ("Path of", "", "")
        ]
        self._band = Canvas(view, lambda event: self._open(self._band, event), "dx-band-plot dx-major", 560)
        self._paths = Canvas(view, lambda event: self._open(self._paths, event), "dx-paths", 420)
        controls = row(
            heading("All trajectories; click a line"),
            self.field,
            self.channel,
            row(*self.path),
            css="dx-section",
        )
        self.box = column(controls, row(self._band, self._paths, css="dx-top"))

    def render(self) -> None:
        state, data = self._view.state, self._view.selection
        names = plottable(data.fields)
        show(self.box, names and len(data))
        if not names or not len(data):
            return
        name = (
            self.field.value
            if self.field.value in names
            else next((plotted for plotted in state.channels if plotted in names), names[0])
        )
        offer(self.field, [(shorten(bare_name(field_name), 40), field_name) for field_name in names], name)
        field = data.fields[name]
        size = min(field.channels, LISTED_CHANNELS)
        options: list[tuple[str, int]] = [
            (shorten(field.label(channel), 30), channel) for channel in range(size)
        ]
        self._view.memo("survey channels", (name, size), lambda: self._offer_channels(options))
        band, path = self.channel.value, [control.value for control in self.path if control.value >= 0]
        key = data, name, band, path
        read: Survey = self._view.memo("survey", key, lambda: survey(data, name, [band, *path]))
        self._draw(
            self._band,
            (data, name, band),
            lambda ax: draw_band(ax, read, name, field, band, self._band.theme),
        )
        if len(path) < 2:
            self._paths.clear()
            return
        lines = Survey([Line(line.id, line.steps, line.values[:, 1:]) for line in read.lines], read.total)
        self._draw(
            self._paths,
            (data, name, path),
            lambda ax: draw_paths(ax, data, lines, name, path, self._paths.theme),
        )

    def _offer_channels(self, options: list[tuple[str, int]]) -> None:
        offer(self.channel, options, 0)
        for control, first in zip(self.path, (0, 1, -1), strict=True):
            offer(control, [("none", -1), *options], first if first < len(options) else -1)

    def _draw(self, canvas: Canvas, key: object, draw: Callable[[Axes], Any]) -> None:
        def figure() -> Any:
            width, rows = canvas.width, 2 if canvas.width >= 460 else 3
            below, picture = 48 + 16 * rows, Picture(width, HEIGHT, canvas.theme, layout="none")
            return draw(
                picture.add_axes((62 / width, below / HEIGHT, 1 - 82 / width, 1 - (below + 24) / HEIGHT))
            )

        canvas.draw(key, figure)

    def _open(self, canvas: Canvas, event: Event) -> None:
        if canvas.figure and (target := canvas.figure.target_at(event["x"], event["y"])):
            self._view.state.open(*target)
