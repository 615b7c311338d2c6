"""Rejections by reason and over time, and one rejected episode."""

from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from dynexplore._base.wording import rounded, shorten
from dynexplore.analysis import rejections as analysis
from dynexplore.analysis.signals import FieldChoice, choose_channels, read_signals
from dynexplore.plots import style
from dynexplore.plots.signals import last_step, signal_panels
from dynexplore.plots.stack import PAPER_WIDTH, Area, draw_stack
from dynexplore.plots.style import LIGHT, Theme

SHOWN_REASONS = 8


def rejection_counts(subject: Any, *, ax: Axes | None = None, theme: Theme = LIGHT) -> Figure:
    """How many episodes of a store or an engine each check rejected, for each reason."""
    counts = analysis.reason_counts(analysis.rejections(subject))
    bars = [
        (f"{shorten(key[1], 30)}\n({shorten(key[0], 28)})", n)
        for key, n in zip(counts.index, counts, strict=True)
    ]
    if len(bars) > SHOWN_REASONS:
        bars[SHOWN_REASONS - 1 :] = [("all others", int(counts.iloc[SHOWN_REASONS - 1 :].sum()))]
    ax = style.axes_or_new(ax, 520, 80 + 34 * len(bars), theme)
    style.dress(ax, theme, "By reason and check", "episodes")
    drawn = ax.barh(range(len(bars)), [n for _, n in bars], 0.6, color=style.RED)
    ax.bar_label(drawn, padding=3, **style.literal(theme, 7.5))
    ax.set_yticks(range(len(bars)), [label for label, _ in bars], **style.literal(theme, 7.5))
    ax.set_ylim(max(len(bars), 2) - 0.5, -0.5)
    ax.margins(x=0.15)
    ax.xaxis.set_major_locator(style.whole_numbers())
    return style.figure_of(ax)


def rejection_rate(subject: Any, *, ax: Axes | None = None, theme: Theme = LIGHT) -> Figure:
    """The share of candidates rejected as the recording went on."""
    rate = analysis.rejection_rate(subject)
    ax = style.axes_or_new(ax, 520, 200, theme)
    style.dress(ax, theme, "Over time", "candidate, in order of starting", "rejected")
    if len(rate):
        edges = [rate.index[0].left, *(stretch.right for stretch in rate.index)]
        ax.stairs(rate.to_numpy(), edges, fill=True, color=style.RED, alpha=0.6)
        ax.set_xlim(edges[0], edges[-1])
    else:
        style.say(ax, "the ledger gives no order", theme)
    ax.set_ylim(0, 1)
    ax.xaxis.set_major_locator(style.whole_numbers(6))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    return style.figure_of(ax)


def rejected_episode(
    subject: Any,
    id: str,
    fields: FieldChoice = None,
    *,
    axes: Axes | Sequence[Axes] | None = None,
    theme: Theme = LIGHT,
    width: int = PAPER_WIDTH,
) -> Figure:
    """The kept data of a rejected episode, with the offending field first, and its step, channel and bound marked."""
    data = analysis.rejected_episode(subject, id)
    if data is None:
        raise KeyError(f"The data of {id!r} was not kept, or it is not in the ledger.")
    table = analysis.rejections(subject)
    entry = table[table["id"] == id].iloc[-1].dropna()
    channels = dict(choose_channels(data, fields))
    culprit = analysis.culprit(data, id, entry.to_dict())
    if fields is None and culprit:
        chosen = choose_channels(data, culprit.field)[culprit.field]
        if culprit.channel is not None and culprit.channel not in chosen:
            chosen = (culprit.channel, *chosen[:-1])
        others = {name: numbers for name, numbers in list(channels.items())[:3] if name != culprit.field}
        channels = {culprit.field: chosen} | others
    signals = read_signals(data, id, channels)
    panels = signal_panels(signals, 96, f"{id} · ")
    last = max(last_step(data, id), int(entry.get("step", 0)))
    drawn = draw_stack(panels, Area(0, last, data.dt, width, theme), axes)
    blamed = ""
    if culprit and culprit.channel is not None and culprit.channel in channels.get(culprit.field, ()):
        ax = drawn[[signal.name for signal in signals].index(culprit.field)]
        for channel, line in zip(channels[culprit.field], ax.lines, strict=False):
            is_blamed = channel == culprit.channel
            line.set(linewidth=2 if is_blamed else 1, alpha=1 if is_blamed else 0.35)
        blamed = f"\n{shorten(data.fields[culprit.field].label(culprit.channel), 20)}"
        if culprit.bound is not None:
            ax.axhline(culprit.bound, color=theme.ink, linewidth=0.9, linestyle="dotted", gid="bound")
            ax.margins(y=0.1)
            blamed += f" passes {rounded(culprit.bound, 4)}"
    if "step" in entry:
        _mark_step(drawn, entry["step"], last, f"rejected at step {entry['step']}{blamed}", theme)
    return style.figure_of(drawn[0])


def _mark_step(axes: Sequence[Axes], step: int, last: int, words: str, theme: Theme) -> None:
    """A line through all panels, with the words on the side that has more room."""
    for ax in axes:
        ax.axvline(step, color=style.RED, linewidth=1.4, linestyle="dashed", gid="offending step")
    side, shift = ("right", -4) if step > last / 2 else ("left", 4)
    axes[0].annotate(
        words,
        (step, 0.97),
        (shift, 0),
        xycoords=axes[0].get_xaxis_transform(),
        textcoords="offset points",
        ha=side,
        va="top",
        bbox={"facecolor": theme.paper, "edgecolor": style.RED, "linewidth": 0.6, "pad": 1.5},
        **style.literal(theme, 7.5),
    )
