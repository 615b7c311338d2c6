"""The Overview's two pictures: one channel as a band, and the paths of two or three."""

from collections.abc import Callable

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dynexplore.analysis.survey import Line, Survey, survey
from dynexplore.plots.style import PixelFigure
from dynexplore.plots.survey import draw_band, draw_paths
from dynexplore.widgets.controls.canvas import Canvas
from dynexplore.widgets.controls.channels import OneChannel, channel_options
from dynexplore.widgets.controls.inputs import Select
from dynexplore.widgets.controls.layout import section
from dynexplore.widgets.core import markup
from dynexplore.widgets.core.markup import Markup, tag
from dynexplore.widgets.core.screen import NARROW
from dynexplore.widgets.core.view import Tab

HEIGHT, GAP = 330, 16


class SurveyPlots:
    """The band is of ``field`` and ``channel``. ``path`` has three controls, each with a channel or -1 for none."""

    def __init__(self, tab: Tab) -> None:
        self._tab, chosen = tab, OneChannel(tab, "Band of")
        self.field, self.channel = chosen.field, chosen.channel
        self.path = [self._path_control(place, label) for place, label in enumerate(("Path of", "", ""))]
        self._band, self._paths = Canvas(tab, "band-plot", self._open), Canvas(tab, "paths", self._open)

    def show(self) -> Markup | None:
        tab, name = self._tab, self.field.value
        if name is None or not len(data := tab.selection):
            return None
        band, path = self.channel.value, [control.value for control in self.path if control.value >= 0]
        # The key leaves out labels, so that giving one does not draw the pictures anew.
        drawn = data.reader, data.ids, data.splits, data.decisions.cuts, name
        read = tab.memo("survey", (drawn, band, path), lambda: survey(data, name, [band, *path]))
        lines = Survey([Line(line.id, line.steps, line.values[:, 1:]) for line in read.lines], read.total)
        whole = tab.window.screen.width
        left = whole if whole < NARROW or len(path) < 2 else whole * 4 // 7
        right = whole if whole < NARROW else whole - left - GAP
        pictures = [
            self._draw(
                self._band,
                (drawn, band),
                left,
                lambda ax: draw_band(ax, read, name, data.fields[name], band, tab.theme),
            ),
            self._draw(
                self._paths,
                (drawn, path),
                right,
                lambda ax: draw_paths(ax, data, lines, name, path, tab.theme),
            )
            if len(path) > 1
            else None,
        ]
        paths = tag("span", (control.show() for control in self.path), css="dx-pair")
        heading = section("All trajectories; click a line", self.field.show(), self.channel.show(), paths)
        return markup.join(heading, tag("div", pictures, css="dx-survey"))

    def _path_control(self, place: int, label: str) -> Select:
        state = self._tab.state

        def default() -> int:
            """The first two channels that the timeline would plot, which are ones that move."""
            plotted = state.channels.get(self.field.value, (0, 1))
            return plotted[place] if place < min(2, len(plotted)) else -1

        return Select(
            self._tab,
            f"path-{place}",
            label,
            options=lambda: [("none", -1), *channel_options(state.data, self.field.value)],
            default=default,
        )

    def _draw(self, canvas: Canvas, key: object, width: int, draw: Callable[[Axes], Figure]) -> Markup | None:
        def figure() -> Figure:
            # The margins are fixed, in pixels. The legend under the axes has two rows, or three if it is narrow.
            below = 48 + 16 * (2 if width >= 460 else 3)
            picture = PixelFigure(width, HEIGHT, self._tab.theme, layout="none")
            return draw(
                picture.add_axes((62 / width, below / HEIGHT, 1 - 82 / width, 1 - (below + 24) / HEIGHT))
            )

        return canvas.show((key, width), figure)

    def _open(self, figure: PixelFigure, x: float, y: float) -> None:
        if target := figure.target_at(x, y):
            self._tab.window.open(*target)
