"""A sample's slots as a row of boxes, coloured and hatched by reason."""

from collections.abc import Iterable

from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from dynexplore.plots import style
from dynexplore.plots.stack import PAPER_WIDTH, Legend

LABELLED_SLOTS = 32


def reason_patch(reason: str) -> Patch:
    look = style.REASON_LOOKS[reason]
    return Patch(facecolor=to_rgba(look.colour, 0.4), edgecolor=look.colour, hatch=look.hatch)


def reason_legend(reasons: Iterable[str]) -> Legend:
    present = set(reasons)
    return [(reason_patch(name), look.words) for name, look in style.REASON_LOOKS.items() if name in present]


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
    slots = list(zip(places, labels, reasons, strict=True))
    for reason in dict.fromkeys(reason for _, _, reason in slots):
        patch = reason_patch(reason)
        look = {
            "facecolor": patch.get_facecolor(),
            "edgecolor": patch.get_edgecolor(),
            "hatch": patch.get_hatch(),
        }
        ax.bar([place for place, _, own in slots if own == reason], 1, 0.94, **look)  # type: ignore[arg-type]
    for place, label, _ in slots if len(slots) <= LABELLED_SLOTS else ():
        backing = {"facecolor": "white", "linewidth": 0, "pad": 1.5}
        ax.text(place, 0.5, str(label), ha="center", va="center", bbox=backing, **style.literal(size=7.5))
    ax.set(yticks=[], xlim=(slots[0][0] - 0.5, slots[-1][0] + 0.5), ylim=(0, 1))
    ax.spines["left"].set_visible(False)
    ax.xaxis.set_major_locator(style.whole_numbers(20))
    entries = reason_legend(reason for _, _, reason in slots)
    style.legend(ax, entries, style.LIGHT, loc="center left", bbox_to_anchor=(1.005, 0.5))
    return style.figure_of(ax)
