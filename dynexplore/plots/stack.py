"""Panels stacked over one axis of steps."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter
from numpy.typing import NDArray

from dynexplore._base.wording import shorten
from dynexplore.plots import style
from dynexplore.plots.style import PixelFigure, Theme

LEFT, RIGHT = 68, 190
TITLE, GAP, BOTTOM = 20, 6, 54
PAPER_WIDTH = 860
NARROW = 560  # Below this width there is no room for legends beside the axes.
LEGEND_ROWS = 30  # They then get this many pixels above them.

Legend = list[tuple[Artist, str]]


@dataclass(frozen=True)
class Area:
    """What a panel is drawn into: steps ``first`` to ``last``, in a figure ``width`` pixels wide."""

    first: int
    last: int
    dt: float | None = None
    width: int = PAPER_WIDTH
    theme: Theme = style.LIGHT
    has_legend: bool = True

    @property
    def is_narrow(self) -> bool:
        return self.width < NARROW

    @property
    def right(self) -> int:
        """The margin for legends."""
        return (14 if self.is_narrow else RIGHT) if self.has_legend else 0

    @property
    def pixels(self) -> int:
        """The width of the axes."""
        return self.width - LEFT - self.right


@dataclass(frozen=True)
class Panel:
    """``draw`` fills the axes, with x in steps, and returns the legend's entries.

    Attributes:
        values: ``[steps, lines]``, for a view to show beside its cursor.
        lines: The label of each column of ``values``, with its colour and dash if it has any.
        reasons: The reasons that the panel's colours stand for.
    """

    title: str
    height: int
    draw: Callable[[Axes, Area], Legend]
    ylabel: str = ""
    values: NDArray[Any] | None = None
    lines: Sequence[tuple[str, ...]] = ()
    reasons: Sequence[str] = ()


def tops(panels: Sequence[Panel], room: int = 0) -> tuple[list[int], int]:
    """The pixels from the figure's top to each panel's axes, and the figure's height. Each gets ``room`` more above."""
    places: list[int] = []
    y = 0
    for panel in panels:
        y += TITLE + room + (GAP if places else 0)
        places.append(y)
        y += panel.height
    return places, y + BOTTOM


def new_axes(panels: Sequence[Panel], area: Area, room: int = 0) -> list[Axes]:
    """An axes for each panel, on a new figure."""
    places, height = tops(panels, room)
    figure = PixelFigure(area.width, height, area.theme, layout="none")
    x, width = LEFT / area.width, area.pixels / area.width
    return [
        figure.add_axes((x, 1 - (top + panel.height) / height, width, panel.height / height))
        for top, panel in zip(places, panels, strict=True)
    ]


def draw_stack(panels: Sequence[Panel], area: Area, axes: Axes | Sequence[Axes] | None = None) -> Figure:
    """Draw the panels on a new figure, or on the caller's ``axes``, one for each."""
    if not panels:
        raise ValueError("There is nothing to draw: choose a field that has channels.")
    room = LEGEND_ROWS if area.is_narrow else 0
    given = new_axes(panels, area, room) if axes is None else [axes] if isinstance(axes, Axes) else list(axes)
    if len(given) != len(panels):
        raise ValueError(f"This figure has {len(panels)} panels and needs as many axes; got {len(given)}.")
    for ax, panel in zip(given, panels, strict=True):
        title = shorten(panel.title, (area.width - LEFT) * 2 // 15)
        style.dress(ax, area.theme, title, ylabel=panel.ylabel, room=room)
        entries = panel.draw(ax, area)
        ax.set_xlim(area.first - 0.5, area.last + 0.5)
        ax.xaxis.set_major_locator(style.whole_numbers(max(2, area.pixels // 60)))
        ax.tick_params(labelbottom=ax is given[-1], bottom=ax is given[-1])
        if room:
            place = {"loc": "lower left", "bbox_to_anchor": (0, 1), "labelspacing": 0.2, "borderaxespad": 0}
            style.legend(
                ax,
                entries,
                area.theme,
                ncols=-(-len(entries) // 2),
                columnspacing=0.8,
                handlelength=1,
                **place,
            )
        else:
            place = {"loc": "center left", "bbox_to_anchor": (1.005, 0.5), "labelspacing": 0.2}
            style.legend(ax, entries, area.theme, ncols=1 + (len(entries) - 1) // 9, **place)
    _label_time(given[-1], area)
    return style.figure_of(given[0])


def _label_time(ax: Axes, area: Area) -> None:
    dt = area.dt
    ax.xaxis.set_major_formatter(
        FuncFormatter(
            lambda x, _: (
                f"{x:,.0f}" + (f"\n{round(x * dt, 1 - math.floor(math.log10(dt))):.10g} s" if dt else "")
            )
        )
    )
    ax.set_xlabel("step and time" if dt else "step", labelpad=2, **style.literal(area.theme))
