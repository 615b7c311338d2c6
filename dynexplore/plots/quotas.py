"""A quota's accounts, and a what-if run."""

import math

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure

from dynexplore._base.wording import shorten
from dynexplore.analysis.quotas import QuotaPlan
from dynexplore.plots import style
from dynexplore.plots.stack import NARROW
from dynexplore.plots.style import LIGHT, Legend, Theme

MAX_BARS = 400
NAME_PIXELS = 17  # Between the names of two episodes, at least.


def quota(
    table: pd.DataFrame, *, title: str = "Credit per episode", ax: Axes | None = None, theme: Theme = LIGHT
) -> Figure:
    """A ``quota_table``: delivered, remaining and unreachable credit, against the expected.

    With more than 400 episodes, each bar is the mean of neighbouring episodes.
    """
    ax = style.axes_or_new(ax, 760, 240, theme)
    group = max(1, math.ceil(len(table) / MAX_BARS))
    style.dress(ax, theme, title, "episode" if group == 1 else f"episode (means of {group})", "contexts")
    parts = table[["delivered", "expected"]].astype(float)
    parts["remaining"] = table["remaining"] * table["reachable"].astype(float)
    parts["stranded"] = table["remaining"] - parts["remaining"]
    means = parts.groupby(np.arange(len(table)) // group).mean()
    means = means.reindex(range(max(1, len(means))), fill_value=0)  # No episodes give one empty bar.
    edges = np.arange(len(means) + 1) * group - 0.5
    looks = [
        ("delivered", "delivered", style.BLUE, None),
        ("remaining", "remaining", to_rgba(style.SKY, 0.35), None),
        ("stranded", "out of this spec's reach", to_rgba(style.RED, 0.25), "///"),
    ]
    entries: Legend = []
    base = np.zeros(len(means))
    for column, label, colour, hatch in looks:
        top = base + means[column].to_numpy()
        look = {"facecolor": colour, "hatch": hatch, "edgecolor": style.RED, "linewidth": 0}
        area = ax.stairs(top, edges, baseline=base, fill=True, **look)  # type: ignore[arg-type]
        entries += [(area, label)] if column != "stranded" or means[column].any() else []
        base = top
    if len(means) <= 100:
        ax.vlines(edges, 0, base.max(), color=theme.paper, linewidth=1)
    expected = ax.stairs(
        means["expected"], edges, baseline=None, color=theme.ink, linewidth=1.1, linestyle="dashed"
    )
    ax.set(xlim=(edges[0], edges[-1]), ylim=(0, max(1, base.max()) * 1.03))
    width = ax.figure.bbox.width
    named = range(0, len(table), max(1, math.ceil(len(table) * NAME_PIXELS / (width - 90))))
    names = [shorten(table["id"].iloc[place], 12) for place in named]
    ax.set_xticks(
        named, names, rotation=0 if max(map(len, names), default=0) <= 2 else 90, **style.literal(theme, 7.5)
    )
    entries.append((expected, "expected"))
    if width < NARROW:
        ax.set_ylim(top=ax.get_ylim()[1] * 1.4)  # Room for the legend.
        style.legend(ax, entries, theme, loc="upper left", ncols=2, borderaxespad=0)
    else:
        style.legend_beside(ax, entries, theme)
    return style.figure_of(ax)


def quota_plan(plan: QuotaPlan, *, ax: Axes | None = None, theme: Theme = LIGHT) -> Figure:
    """How many episodes still have credit as a planned run goes on. Late batches come from those alone."""
    ax = style.axes_or_new(ax, 560, 200, theme)
    style.dress(ax, theme, "Episodes that still have credit", "batch", "episodes")
    ax.plot(plan.history.index, plan.history["open_episodes"], color=style.BLUE)
    ax.set(xlim=(0, max(1, plan.batches)), ylim=(0, max(1, plan.history["open_episodes"].max()) * 1.05))
    ax.xaxis.set_major_locator(style.whole_numbers(8))
    ax.yaxis.set_major_locator(style.whole_numbers())
    return style.figure_of(ax)
