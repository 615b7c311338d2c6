"""Panels stacked over one axis of steps."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter
from numpy.typing import NDArray

from dynexplore.plots import style
from dynexplore.plots.style import Legend, PixelFigure, Theme

# Sizes in pixels.
LEFT, RIGHT = 68, 190  # The margins for ticks and for legends.
TITLE, GAP, BOTTOM = 20, 6, 54
PAPER_WIDTH = 860
NARROW = 560  # Below this width there is no room for legends beside the axes.
LEGEND_ABOVE = 30  # They then go above the axes, and get this height.


def right_margin(width: int) -> int:
    """The pixels right of the axes in a figure of this width. Legends go there, unless it is narrow."""
    return 14 if width < NARROW else RIGHT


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
    def pixels(self) -> int:
        """The width of the axes."""
        return self.width - LEFT - (right_margin(self.width) if self.has_legend else 0)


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


def draw_stack(panels: Sequence[Panel], area: Area, axes: Axes | Sequence[Axes] | None = None) -> list[Axes]:
    """Draw the panels on a new figure, or on the caller's ``axes``. Returns the axes, one for each panel."""
    if not panels:
        raise ValueError("There is nothing to draw: choose a field that has channels.")
    room = LEGEND_ABOVE if area.width < NARROW else 0
    if axes is None:
        axes = _new_axes(panels, area, room)
    axes = [axes] if isinstance(axes, Axes) else list(axes)
    if len(axes) != len(panels):
        raise ValueError(f"This figure has {len(panels)} panels and needs as many axes; got {len(axes)}.")
    for ax, panel in zip(axes, panels, strict=True):
        title = style.fitted_title(panel.title, area.width - LEFT)
        style.dress(ax, area.theme, title, ylabel=panel.ylabel, room=room)
        entries = panel.draw(ax, area)
        ax.set_xlim(area.first - 0.5, area.last + 0.5)
        ax.xaxis.set_major_locator(style.whole_numbers(max(2, area.pixels // 60)))
        ax.tick_params(labelbottom=ax is axes[-1], bottom=ax is axes[-1])
        if room:
            _legend_above(ax, entries, area.theme)
        else:
            style.legend_beside(ax, entries, area.theme, ncols=math.ceil(len(entries) / 9), labelspacing=0.2)
    _label_time(axes[-1], area)
    return axes


def _new_axes(panels: Sequence[Panel], area: Area, room: int) -> list[Axes]:
    """An axes for each panel, on a new figure. Each has ``room`` free pixels under its title."""
    bottoms, y = [], -GAP  # In pixels from the top.
    for panel in panels:
        y += GAP + TITLE + room + panel.height
        bottoms.append(y)
    height = y + BOTTOM
    figure = PixelFigure(area.width, height, area.theme, layout="none")
    x, width = LEFT / area.width, area.pixels / area.width
    return [
        figure.add_axes((x, 1 - bottom / height, width, panel.height / height))
        for bottom, panel in zip(bottoms, panels, strict=True)
    ]


def _legend_above(ax: Axes, entries: Legend, theme: Theme) -> None:
    """In two rows."""
    place = {"loc": "lower left", "bbox_to_anchor": (0, 1), "borderaxespad": 0}
    spacing = {"labelspacing": 0.2, "columnspacing": 0.8, "handlelength": 1}
    style.legend(ax, entries, theme, ncols=math.ceil(len(entries) / 2), **place, **spacing)


def _label_time(ax: Axes, area: Area) -> None:
    def label(step: float, _: object) -> str:
        if not area.dt:
            return f"{step:,.0f}"
        decimals = 1 - math.floor(math.log10(area.dt))  # Enough to tell two steps apart.
        return f"{step:,.0f}\n{round(step * area.dt, decimals):.10g} s"

    ax.xaxis.set_major_formatter(FuncFormatter(label))
    ax.set_xlabel("step and time" if area.dt else "step", labelpad=2, **style.literal(area.theme))
