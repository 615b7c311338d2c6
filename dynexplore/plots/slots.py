"""Slots as boxes, coloured and hatched by reason: of one sample, or of many."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb, to_rgba
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from numpy.typing import NDArray

from dynexplore._base.wording import shorten
from dynexplore.analysis.signals import bucket_starts
from dynexplore.plots import style
from dynexplore.plots.stack import NARROW, PAPER_WIDTH, right_margin
from dynexplore.plots.style import Legend

LABELLED_SLOTS = 32  # More have no room for their steps.
BATCH_LEFT, BATCH_TOP, BATCH_ROW, BATCH_BOTTOM = 160, 24, 15, 40  # In pixels.
BATCH_LEGEND = 64  # The height of the legend under a narrow figure.


def reason_legend(reasons: Iterable[str]) -> Legend:
    """An entry for each of these reasons, in the order that every figure uses."""
    present = set(reasons)
    return [(Patch(**_box(look)), look.words) for name, look in style.REASON_LOOKS.items() if name in present]


def _box(look: style.Look) -> dict[str, Any]:
    return {"facecolor": to_rgba(look.colour, 0.4), "edgecolor": look.colour, "hatch": look.hatch}


def draw_slots(
    ax: Axes | None,
    places: Iterable[int],
    labels: Iterable[object],
    reasons: Iterable[str],
    title: str,
    xlabel: str,
) -> Figure:
    ax = style.axes_or_new(ax, PAPER_WIDTH, 130)
    style.dress(ax, style.LIGHT, title, xlabel)
    listed = list(reasons)
    draw_boxes(ax, places, labels, listed)
    ax.set(yticks=[], ylim=(0, 1))
    style.legend_beside(ax, reason_legend(listed))
    return style.figure_of(ax)


def draw_boxes(
    ax: Axes, places: Iterable[int], labels: Iterable[object], reasons: Iterable[str], level: int = 0
) -> None:
    """A row of slots, from ``level`` to ``level + 1``."""
    slots = list(zip(places, labels, reasons, strict=True))
    for reason in dict.fromkeys(reason for _, _, reason in slots):
        chosen = [place for place, _, its_reason in slots if its_reason == reason]
        ax.bar(chosen, 0.92, 0.94, level + 0.04, **_box(style.REASON_LOOKS[reason]))
    for place, label, _ in slots if len(slots) <= LABELLED_SLOTS else ():
        backing = {"facecolor": "white", "linewidth": 0, "pad": 1.5}
        ax.text(
            place, level + 0.5, str(label), ha="center", va="center", bbox=backing, **style.literal(size=7.5)
        )
    ax.margins(x=0.002)
    ax.spines["left"].set_visible(False)
    ax.xaxis.set_major_locator(style.whole_numbers(20))


def paint_reasons(
    ax: Axes,
    grid: NDArray[Any],
    names: NDArray[Any],
    extent: tuple[float, float, float, float],
    size: tuple[int, int],
    theme: style.Theme,
    solid: NDArray[np.bool_] | None = None,
) -> None:
    """Show ``grid``, whose values index ``names``, as colours and stripes over about ``size`` pixels.

    Row 0 is at the bottom of ``extent``. Columns that are ``solid`` get their full colour.
    """
    down, across = _cells(grid.shape[0], 2 * size[1]), _cells(grid.shape[1], 2 * size[0])
    codes = grid[down][:, across]
    y, x = np.ogrid[: len(down), : len(across)]
    y, x = y * size[1] // len(down), x * size[0] // len(across)
    patterns = {
        "/": (x - y) % 6 < 2,
        "\\": (x + y) % 6 < 2,
        "|": x % 5 < 2,
        "-": y % 5 < 2,
        ".": (x % 5 < 2) & (y % 5 < 2),
    }
    patterns["x"] = ((x - y) % 7 < 1) | ((x + y) % 7 < 1)
    looks = [style.REASON_LOOKS[name] for name in names]
    strong = (
        np.zeros(codes.shape, bool) if solid is None else np.broadcast_to(solid[across], codes.shape).copy()
    )
    for code in np.unique(grid):
        if hatch := looks[code].hatch:
            strong |= (codes == code) & patterns[hatch[0]]
    colours = np.array([to_rgb(look.colour) for look in looks])
    palette = np.concatenate([0.4 * colours + 0.6 * np.array(to_rgb(theme.paper)), colours])
    image = (255 * palette).astype(np.uint8)[codes + strong * len(looks)]
    ax.imshow(image, extent=extent, origin="lower", aspect="auto", interpolation="nearest")


def _cells(cells: int, pixels: int) -> NDArray[Any]:
    """The cell under each of about ``pixels`` pixels, with equally many for every cell."""
    return np.arange(cells).repeat(round(pixels / cells)) if cells <= pixels else bucket_starts(cells, pixels)


def draw_batch(
    ax: Axes | None,
    labels: Sequence[str],
    grid: NDArray[Any],
    names: NDArray[Any],
    *,
    title: str,
    xlabel: str,
    first_slot: int = 0,
    theme: style.Theme,
    width: int,
) -> Axes:
    """A row of slots per sample, the first on top. A new figure has the geometry that ``batch_row`` reads.

    Args:
        grid: ``[samples, slots]``: each slot's reason, as a place in ``names``.
    """
    is_narrow, (samples, slots) = width < NARROW, grid.shape
    inner_width, inner_height = width - BATCH_LEFT - right_margin(width), BATCH_ROW * samples
    if ax is None:
        bottom = BATCH_BOTTOM + (BATCH_LEGEND if is_narrow else 0)
        height = BATCH_TOP + inner_height + bottom
        figure = style.PixelFigure(width, height, theme, layout="none")
        ax = figure.add_axes(
            (BATCH_LEFT / width, bottom / height, inner_width / width, inner_height / height)
        )
    style.dress(ax, theme, style.fitted_title(title, width - BATCH_LEFT), xlabel)
    extent = (first_slot - 0.5, first_slot + slots - 0.5, samples - 0.5, -0.5)
    paint_reasons(ax, grid[::-1], names, extent, (inner_width, inner_height), theme)
    ax.hlines(np.arange(1, samples) - 0.5, *extent[:2], color=theme.paper, linewidth=1.5)
    if slots <= 2 * LABELLED_SLOTS:
        ax.vlines(np.arange(1, slots) + extent[0], *extent[2:], color=theme.paper, linewidth=0.6)
    ax.set_yticks(range(samples), [shorten(label, 26) for label in labels], **style.literal(theme, 7.5))
    ax.set(xlim=extent[:2], ylim=extent[2:])
    ax.xaxis.set_major_locator(style.whole_numbers(4 if is_narrow else 12))
    entries = reason_legend(names[np.unique(grid)])
    if is_narrow:
        below = 1, -BATCH_BOTTOM / inner_height
        style.legend(ax, entries, theme, loc="upper right", bbox_to_anchor=below, ncols=2, borderaxespad=0)
    else:
        style.legend(ax, entries, theme, loc="upper left", bbox_to_anchor=(1.005, 1), borderaxespad=0.3)
    return ax


def batch_row(y: float, rows: int) -> int:
    """The row at ``y`` pixels from the top of a figure from ``draw_batch``."""
    return max(0, min(int((y - BATCH_TOP) // BATCH_ROW), rows - 1))
