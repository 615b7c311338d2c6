"""Which rows each shard of a motion library holds."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dynexplore._base.wording import shorten, some
from dynexplore.analysis.motions import motion_index_table
from dynexplore.motions.index import MotionIndex
from dynexplore.plots import style
from dynexplore.plots.style import Legend


def motion_index(index: MotionIndex, saved: Any = None, *, ax: Axes | None = None) -> Figure:
    """A bar over each shard's rows, with its ranks. With ``saved``, also its earlier rows and what changed."""
    table = motion_index_table(index, saved)
    ax = style.axes_or_new(ax, 720, 90 + min(34 * len(table), 1400))
    style.dress(ax, style.LIGHT, f"{index.num_motions:,} motions by shard", "row")
    layers: list[tuple[str, str, float, dict[str, str]]] = [("now", "", 0, {"color": style.BLUE})]
    if saved is not None:
        layers = [
            ("now", "", -0.19, {"color": style.BLUE}),
            ("saved", "saved_", 0.19, {"color": style.GREY, "hatch": "///", "edgecolor": "white"}),
        ]
    entries: Legend = []
    for label, prefix, shift, look in layers:
        known = table.dropna(subset=f"{prefix}offset")
        left, sizes = (known[prefix + key].to_numpy(float) for key in ("offset", "count"))
        bars = ax.barh(known.index + shift, sizes, 0.7 / len(layers), left - 0.5, **look)  # type: ignore[arg-type]
        entries.append((bars[0], label))
    labels = [_label(row) for row in table.to_dict("records")]
    ax.set_yticks(table.index, labels, **style.literal(size=7.5))
    ax.set_ylim(len(table) - 0.5, -0.5)
    ax.xaxis.set_major_locator(style.whole_numbers(10))
    if saved is not None:
        style.legend_beside(ax, entries)
    return style.figure_of(ax)


def _label(row: dict[Any, Any]) -> str:
    ranks = f"rank {some(row['ranks'], 4)}" if row["ranks"] else ""
    remark = ", ".join(filter(None, [ranks, row.get("change")]))
    return f"{shorten(row['shard'], 30)}\n{remark}".rstrip()
