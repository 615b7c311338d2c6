"""Two datasets in one picture."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from dynexplore.analysis.survey import band, survey
from dynexplore.data.catalog import bare_name
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.plots import style
from dynexplore.plots.splits import draw_histograms
from dynexplore.plots.stack import NARROW
from dynexplore.plots.style import DATASET_LOOKS, Legend, PixelFigure, Theme

HEIGHT, BINS = 250, 40


def compared_channel(
    datasets: Mapping[str, TrajectorySet], fields: tuple[str, str], channel: int, *, theme: Theme, width: int
) -> Figure:
    """A channel's course through the trajectories of each dataset, and its distribution.

    Args:
        fields: The field's full name in each dataset.
        channel: Its number in the first dataset. In the second, a channel of the same name is preferred.
    """
    is_narrow = width < NARROW
    figure = PixelFigure(width, HEIGHT * (2 if is_narrow else 1), theme, layout="constrained")
    course, distribution = figure.subplots(2) if is_narrow else figure.subplots(1, 2, width_ratios=(3, 2))
    field = next(iter(datasets.values())).fields[fields[0]]
    label, values, entries = field.label(channel), {}, Legend()
    for (name, data), field_name, look in zip(datasets.items(), fields, DATASET_LOOKS, strict=True):
        labels = data.fields[field_name].names or ()
        lines = survey(data, field_name, [labels.index(label) if label in labels else channel]).lines
        spread = band(lines)
        low, middle, high = map(style.drawable, (spread.low, spread.middle, spread.high))
        course.fill_between(spread.progress, low, high, color=look.colour, alpha=0.25, linewidth=0)
        [median] = course.plot(spread.progress, middle, color=look.colour, linestyle=look.dash)
        entries.append((median, name))
        values[name] = np.concatenate([np.empty(0), *(line.values[:, 0] for line in lines)])
    title = f"{bare_name(fields[0])} {label}: median, and 10 to 90%"
    style.dress(course, theme, title, "progress through the trajectory", field.unit or "value")
    style.progress_axis(course)
    style.legend(course, entries, theme)
    style.dress(distribution, theme, "Its distribution", field.unit or "value", "share of the steps")
    _histograms(distribution, values, theme)
    return figure


def compared_lengths(datasets: Mapping[str, TrajectorySet], *, theme: Theme, width: int) -> Figure:
    ax = style.axes_or_new(None, width, HEIGHT, theme)
    style.dress(ax, theme, "Lengths", "steps", "share of trajectories")
    _histograms(ax, {name: data.lengths for name, data in datasets.items()}, theme)
    return style.figure_of(ax)


def _histograms(ax: Axes, values: Mapping[str, NDArray[Any]], theme: Theme) -> None:
    known = {name: own[np.isfinite(own)] for name, own in values.items()}
    draw_histograms(ax, known, dict(zip(values, DATASET_LOOKS, strict=True)), theme, BINS)
