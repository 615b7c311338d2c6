"""The splits side by side."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import NDArray

from dynexplore.analysis.signals import channel_number
from dynexplore.analysis.splits import channel_values, split_summary
from dynexplore.datasets.opening import DatasetLike, open_dataset
from dynexplore.plots import style
from dynexplore.plots.style import LIGHT, SPLIT_LOOKS, Legend, Theme


def split_sizes(
    data: DatasetLike,
    history_length: int = 1,
    *,
    include_prefix: bool = False,
    ax: Axes | None = None,
    theme: Theme = LIGHT,
) -> Figure:
    """Each split's share of the trajectories, the steps and the windows."""
    table = split_summary(data, history_length, include_prefix=include_prefix).drop(columns="too_short")
    shares = table / table.sum().clip(lower=1)
    ax = style.axes_or_new(ax, 560, 170, theme)
    style.dress(ax, theme, "Share of each split", "share of the dataset")
    left = np.zeros(len(table.columns))
    entries: Legend = []
    for split, look in SPLIT_LOOKS.items():
        widths = np.asarray(shares.loc[split], float)
        bars = ax.barh(
            range(3), widths, 0.7, left, color=look.colour, hatch=look.hatch, edgecolor=theme.paper
        )
        entries.append((bars[0], split))
        left += widths
    ax.set_yticks(range(3), ["trajectories", "steps", f"windows of {history_length}"])
    ax.set(xlim=(0, 1), ylim=(2.5, -0.5))
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    style.legend_beside(ax, entries, theme)
    return style.figure_of(ax)


def split_lengths(data: DatasetLike, *, ax: Axes | None = None, theme: Theme = LIGHT) -> Figure:
    """The distribution of trajectory lengths in each split."""
    data = open_dataset(data)
    splits = np.array(data.splits, str)
    ax = style.axes_or_new(ax, 460, 260, theme)
    style.dress(ax, theme, "Lengths", "steps per trajectory", "share of the split")
    lengths = {split: data.lengths[splits == split] for split in SPLIT_LOOKS}
    draw_histograms(ax, lengths, SPLIT_LOOKS, theme, min(30, max(8, len(data) // 6)))
    return style.figure_of(ax)


def split_channel(
    data: DatasetLike, field: str, channel: int | str = 0, *, ax: Axes | None = None, theme: Theme = LIGHT
) -> Figure:
    """The distribution of one channel in each split, over the usable steps of up to 300 trajectories."""
    data = open_dataset(data)
    name = data.full_name(field)
    form = data.fields[name]
    channel = channel_number(name, form, channel)
    ax = style.axes_or_new(ax, 460, 260, theme)
    label = form.label(channel) if form.names or not form.shape else f"channel {form.label(channel)}"
    style.dress(ax, theme, name, label + (f" ({form.unit})" if form.unit else ""), "share of the split")
    draw_histograms(ax, channel_values(data, name, channel), SPLIT_LOOKS, theme, 40)
    return style.figure_of(ax)


def draw_histograms(
    ax: Axes, samples: Mapping[str, NDArray[Any]], looks: Mapping[str, style.Look], theme: Theme, bins: int
) -> None:
    """Several distributions over the same bins, each as shares of its own values."""
    samples = {name: style.drawable(values) for name, values in samples.items() if len(values)}
    if not samples:
        style.say(ax, "no finite values", theme)
        return
    low, high = min(v.min() for v in samples.values()), max(v.max() for v in samples.values())
    is_whole = all(values.dtype.kind in "iu" for values in samples.values())
    edges = _whole_edges(int(low), int(high), bins) if is_whole else _float_edges(low, high, bins)
    entries: Legend = []
    for name, values in samples.items():
        look, shares = looks[name], np.histogram(values, edges)[0] / len(values)
        ax.stairs(shares, edges, fill=True, color=look.colour, alpha=0.15)
        outline = ax.stairs(shares, edges, color=look.colour, linestyle=look.dash, linewidth=1.5)
        entries.append((outline, f"{name} ({len(values):,})"))
    ax.margins(y=0.35)  # Room for the legend.
    ax.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=is_whole))
    ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    style.legend(
        ax, entries, theme, loc="upper right", ncols=2, columnspacing=0.8, handletextpad=0.4, borderaxespad=0
    )


def _whole_edges(low: int, high: int, bins: int) -> NDArray[Any]:
    """Every bin holds equally many whole numbers, or some would stand out for no reason. The outer two are empty."""
    width = math.ceil((high - low + 1) / bins)
    return np.arange(low - width, high + 2 * width + 1, width) - 0.5


def _float_edges(low: float, high: float, bins: int) -> NDArray[Any]:
    """The bins are wide enough for a float to tell their edges apart, even if all values are equal."""
    margin = max(0.5 if high == low else 0, 1e-9 * abs(high))
    return np.linspace(low - margin, high + margin, bins + 1)
