"""Two datasets in one picture."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from numpy.typing import NDArray

from dynexplore.analysis.survey import band, survey
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.plots import style
from dynexplore.plots.signals import HUGE
from dynexplore.plots.splits import draw_histograms
from dynexplore.plots.stack import NARROW, Legend
from dynexplore.plots.style import DATASET_LOOKS, PixelFigure, Theme

HEIGHT, BINS = 250, 40


def compared_channel(
    datasets: Mapping[str, TrajectorySet], field: str, channel: int, *, theme: Theme, width: int
) -> Figure:
    """A channel's course through the trajectories of each, and its distribution.

    ``channel`` is the first dataset's number. The other's channel is that of the same name, if it has names.
    """
    is_narrow = width < NARROW
    figure = PixelFigure(width, HEIGHT * (1 + is_narrow), theme, layout="constrained")
    course, spread = figure.subplots(2) if is_narrow else figure.subplots(1, 2, width_ratios=(3, 2))
    first = next(iter(datasets.values()))
    form = first.fields[first.full_name(field)]
    label, values, entries = form.label(channel), {}, Legend()
    for (name, data), look in zip(datasets.items(), DATASET_LOOKS, strict=True):
        names = data.fields[data.full_name(field)].names or ()
        lines = survey(data, data.full_name(field), [names.index(label) if label in names else channel]).lines
        own = band(lines)
        low, middle, high = (level.clip(-HUGE, HUGE) for level in (own.low, own.middle, own.high))
        course.fill_between(own.progress, low, high, color=look.colour, alpha=0.25, linewidth=0)
        entries.append((course.plot(own.progress, middle, color=look.colour, linestyle=look.dash)[0], name))
        values[name] = np.concatenate([np.empty(0), *(line.values[:, 0] for line in lines)])
    title = f"{field} {label}: median, and 10 to 90%"
    style.dress(course, theme, title, "progress through the trajectory", form.unit or "value")
    course.set_xlim(0, 1)
    course.xaxis.set_major_formatter(PercentFormatter(1))
    style.legend(course, entries, theme)
    style.dress(spread, theme, "Its distribution", form.unit or "value", "share of the steps")
    _histograms(spread, values, theme)
    return figure


def compared_lengths(datasets: Mapping[str, TrajectorySet], *, theme: Theme, width: int) -> Figure:
    ax = style.axes_or_new(None, width, HEIGHT, theme)
    style.dress(ax, theme, "Lengths", "steps", "share of trajectories")
    _histograms(ax, {name: data.lengths for name, data in datasets.items()}, theme)
    return style.figure_of(ax)


def _histograms(ax: Axes, values: Mapping[str, NDArray[Any]], theme: Theme) -> None:
    known = {name: own[np.isfinite(own)] for name, own in values.items()}
    draw_histograms(ax, known, dict(zip(values, DATASET_LOOKS, strict=True)), theme, BINS)
