"""Many trajectories in one picture."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from dynexplore._base.wording import rounded, shorten
from dynexplore.analysis.signals import choose_channels
from dynexplore.analysis.survey import Survey, band, survey
from dynexplore.data.catalog import Field, bare_name
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.datasets.opening import DatasetLike, open_dataset
from dynexplore.plots import style
from dynexplore.plots.style import LIGHT, SPLIT_LOOKS, Legend, PixelFigure, Target, Theme

OUTLIER_COLOURS = (style.RED, style.ORANGE, style.PINK, style.GREEN, style.SAND)


def episodes(
    data: DatasetLike, field: str | None = None, channel: int | str = 0, *, ax: Axes | None = None
) -> Figure:
    """One channel over many trajectories: a band from the 10th to the 90th percentile, with outliers named.

    Each trajectory is stretched to the same length. Of a large set, 200 are taken from all over it.
    """
    data = open_dataset(data)
    name, channels = _chosen(data, field, [channel])
    return draw_band(
        style.axes_or_new(ax, 640, 300), survey(data, name, channels), name, data.fields[name], channels[0]
    )


def paths(
    data: DatasetLike,
    field: str | None = None,
    channels: Sequence[int | str] = (0, 1),
    *,
    ax: Axes | None = None,
) -> Figure:
    """Two or three channels against each other, a line per trajectory, with a dot where it starts.

    Three channels are drawn in an oblique view. Of a large set, 200 trajectories are taken from all over it.
    """
    data = open_dataset(data)
    name, numbers = _chosen(data, field, channels)
    if len(numbers) not in (2, 3):
        raise ValueError(f"A path has two or three channels; got {list(channels)}.")
    return draw_paths(style.axes_or_new(ax, 480, 380), data, survey(data, name, numbers), name, numbers)


def draw_band(
    ax: Axes, surveyed: Survey, name: str, field: Field, channel: int, theme: Theme = LIGHT
) -> Figure:
    title = f"{shorten(bare_name(name), 24)} {field.label(channel)}, in {surveyed.scope()}"
    style.dress(ax, theme, _fitted(ax, title), "progress through the trajectory", field.unit or "value")
    spread = band(surveyed.lines)
    points = [np.stack([spread.progress, style.drawable(curve)], axis=1) for curve in spread.curves]
    ax.add_collection(LineCollection(points, colors=style.GREY, linewidths=0.5, alpha=_alpha(len(points))))
    low, middle, high = map(style.drawable, (spread.low, spread.middle, spread.high))
    area = ax.fill_between(spread.progress, low, high, color=style.SKY, alpha=0.3, linewidth=0)
    [median] = ax.plot(spread.progress, middle, color=style.BLUE, linewidth=1.5)
    entries: Legend = [(median, "median"), (area, "10 to 90%")]
    for number, colour in zip(spread.outliers, OUTLIER_COLOURS, strict=False):
        [line] = ax.plot(*points[number].T, color=colour, linewidth=1.1)
        entries.append((line, shorten(surveyed.lines[number].id, 12)))
    for surveyed_line, xy in zip(surveyed.lines, points, strict=True):
        _add_target(ax, surveyed_line.id, xy, (spread.progress * surveyed_line.steps[-1]).round())
    ax.autoscale_view()
    style.progress_axis(ax)
    _legend_below(ax, entries, theme)
    return style.figure_of(ax)


def draw_paths(
    ax: Axes, data: TrajectorySet, surveyed: Survey, name: str, channels: Sequence[int], theme: Theme = LIGHT
) -> Figure:
    labels = [shorten(data.fields[name].label(channel), 24) for channel in channels]
    title = f"Paths of {shorten(bare_name(name), 24)}, in {surveyed.scope()}"
    style.dress(ax, theme, _fitted(ax, title), *(labels if len(labels) == 2 else ()))
    points = [style.drawable(line.values) for line in surveyed.lines]
    if len(channels) == 3 and points:
        points = _oblique(ax, points, labels, theme)
    entries: Legend = []
    for split, look in SPLIT_LOOKS.items():
        if of_split := [
            xy for xy, line in zip(points, surveyed.lines, strict=True) if data.split_of(line.id) == split
        ]:
            alpha = min(1, 2 * _alpha(len(of_split)))
            ax.add_collection(LineCollection(of_split, colors=look.colour, linewidths=0.8, alpha=alpha))
            [starts] = ax.plot(
                *np.array([xy[0] for xy in of_split]).T, "o", color=look.colour, markersize=2.5
            )
            entries.append((starts, f"{split}, start"))
    for line, xy in zip(surveyed.lines, points, strict=True):
        _add_target(ax, line.id, xy, line.steps)
    ax.autoscale_view()
    if len(channels) == 2:
        ax.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    _legend_below(ax, entries, theme)
    return style.figure_of(ax)


def _oblique(ax: Axes, points: list[NDArray[Any]], labels: Sequence[str], theme: Theme) -> list[NDArray[Any]]:
    """The points of a box that holds them all, as seen from above a corner. Its three edges are drawn and named."""
    every = np.concatenate(points)
    low, high = np.fmin.reduce(every), np.fmax.reduce(every)
    view = np.array([[1, -0.18], [0.5, 0.42], [0, 0.9]])  # Where each edge of the box ends in the picture.
    for (x, y), label, first, last in zip(view, labels, low, high, strict=True):
        ax.plot([0, x], [0, y], color=style.GREY, linewidth=0.8)
        said = f"{label}\n{rounded(first)} to {rounded(last)}"
        words = ax.text(x + 0.02, y, said, va="center", **style.literal(theme, 7.5))
        words.set_bbox({"facecolor": theme.paper, "alpha": 0.85, "linewidth": 0, "pad": 1})
    ax.plot([1.45], [1], alpha=0)  # Room for the labels.
    ax.set_axis_off()
    return [(path - low) / np.where(high > low, high - low, 1) @ view for path in points]


def _chosen(
    data: TrajectorySet, field: str | None, channels: Sequence[int | str]
) -> tuple[str, tuple[int, ...]]:
    if (name := field or next(iter(choose_channels(data)), None)) is None:
        raise ValueError(f"{data.name} has no field with channels to draw.")
    return next(iter(choose_channels(data, {name: channels}).items()))


def _alpha(lines: int) -> float:
    """The more lines there are, the fainter each is."""
    return float(np.clip(12 / max(lines, 1), 0.15, 0.5))


def _fitted(ax: Axes, title: str) -> str:
    return style.fitted_title(title, ax.figure.bbox.width - 60)


def _legend_below(ax: Axes, entries: Legend, theme: Theme) -> None:
    place = {"loc": "upper left", "bbox_to_anchor": (0, -0.17), "borderaxespad": 0, "columnspacing": 0.9}
    style.legend(
        ax, entries, theme, ncols=max(2, int(ax.figure.bbox.width) // 115), handlelength=1.2, **place
    )


def _add_target(ax: Axes, id: str, points: NDArray[Any], steps: NDArray[Any]) -> None:
    if isinstance(figure := style.figure_of(ax), PixelFigure):
        figure.targets.append(Target(ax, id, points, steps))
