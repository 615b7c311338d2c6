"""Panels stacked over one axis of steps, at places known to the pixel, so that an overlay can line up."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from dynexplore._base.wording import shorten
from dynexplore.plots import style
from dynexplore.plots.style import Picture, Theme

LEFT, RIGHT = 68, 190
TITLE, GAP, BOTTOM = 20, 6, 54
PAPER_WIDTH = 860

Legend = list[tuple[Artist, str]]


@dataclass(frozen=True)
class Frame:
    """What a panel is drawn into: steps ``first`` to ``last``, in a figure ``width`` pixels wide."""

    first: int
    last: int
    dt: float | None = None
    width: int = PAPER_WIDTH
    theme: Theme = style.LIGHT

    @property
    def right(self) -> int:
        """The margin for legends, which gives way in a narrow window."""
        return min(RIGHT, self.width // 4)

    @property
    def pixels(self) -> int:
        """The width of the axes."""
        return self.width - LEFT - self.right


@dataclass(frozen=True)
class Panel:
    """``draw`` fills the axes, with x in steps, and returns the legend's entries. No title, no gap above."""

    title: str
    height: int
    draw: Callable[[Axes, Frame], Legend]
    ylabel: str = ""


def tops(panels: Sequence[Panel]) -> tuple[list[int], int]:
    """The pixels from the figure's top to each panel's axes, and the figure's height."""
    places: list[int] = []
    y = 0
    for panel in panels:
        y += (TITLE + GAP * bool(places)) if panel.title else 3
        places.append(y)
        y += panel.height
    return places, y + BOTTOM


def new_axes(panels: Sequence[Panel], frame: Frame, extra: int = 0) -> tuple[Picture, list[Axes]]:
    """A figure with an axes for each panel, and ``extra`` free pixels at the bottom."""
    places, height = tops(panels)
    height += extra
    figure = Picture(frame.width, height, frame.theme, layout="none")
    x, width = LEFT / frame.width, frame.pixels / frame.width
    boxes = [
        (x, 1 - (top + p.height) / height, width, p.height / height)
        for top, p in zip(places, panels, strict=True)
    ]
    return figure, [figure.add_axes(box) for box in boxes]


def draw_stack(
    panels: Sequence[Panel],
    frame: Frame,
    axes: Axes | Sequence[Axes] | None = None,
    *,
    legends: bool = True,
) -> Figure:
    """Draw the panels on a new figure, or on the caller's ``axes``, one for each."""
    if not panels:
        raise ValueError("There is nothing to draw: choose a field that has channels.")
    given = new_axes(panels, frame)[1] if axes is None else [axes] if isinstance(axes, Axes) else list(axes)
    if len(given) != len(panels):
        raise ValueError(f"This figure has {len(panels)} panels and needs as many axes; got {len(given)}.")
    for ax, panel in zip(given, panels, strict=True):
        style.dress(
            ax, frame.theme, shorten(panel.title, (frame.width - LEFT) * 2 // 15), ylabel=panel.ylabel
        )
        entries = panel.draw(ax, frame)
        ax.set_xlim(frame.first - 0.5, frame.last + 0.5)
        ax.xaxis.set_major_locator(style.whole_numbers(max(2, frame.pixels // 60)))
        ax.tick_params(labelbottom=ax is given[-1], bottom=ax is given[-1])
        if legends:
            place = {"loc": "center left", "bbox_to_anchor": (1.005, 0.5), "labelspacing": 0.2}
            style.legend(ax, entries, frame.theme, ncols=1 + (len(entries) - 1) // 9, **place)
    _label_time(given[-1], frame)
    return style.figure_of(given[0])


def _label_time(ax: Axes, frame: Frame) -> None:
    dt = frame.dt
    ax.xaxis.set_major_formatter(
        FuncFormatter(
            lambda x, _: (
                f"{x:,.0f}" + (f"\n{round(x * dt, 1 - math.floor(math.log10(dt))):.10g} s" if dt else "")
            )
        )
    )
    ax.set_xlabel("step and time" if dt else "step", labelpad=2, **style.literal(frame.theme))
