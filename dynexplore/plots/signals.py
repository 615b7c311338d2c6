"""Fields over time."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from dynexplore.analysis.overlays import Versus, checked_overlay, overlaid_signals, worst_place
from dynexplore.analysis.signals import FieldChoice, Signal, bucket_starts, choose_channels, envelope
from dynexplore.data.catalog import extra_rows
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.datasets.opening import DatasetLike, open_dataset
from dynexplore.plots import style
from dynexplore.plots.stack import Area, Panel, draw_stack
from dynexplore.plots.style import Legend

PANEL_HEIGHT = 116
LINE_PIXELS = 13  # The height of a line in a legend.
MARKED_POINTS = 60  # With so few steps on show, each gets a dot.
CHUNK_PIXELS = 8  # Narrower chunks are drawn as one line.


def trajectory(
    data: DatasetLike,
    id: str,
    fields: FieldChoice = None,
    *,
    steps: tuple[int, int] | None = None,
    overlay: Mapping[str, str] | None = None,
    versus: str | None = None,
    axes: Axes | Sequence[Axes] | None = None,
) -> Figure:
    """A panel per field of one trajectory, with excluded steps, NaNs and infinities marked.

    Args:
        fields: Names, or a mapping from names to channels. By default, up to three fields of eight channels.
        steps: The first and last step to show.
        overlay: Maps a field to one that is drawn over it, dashed. A panel of their difference follows.
            The worst step is marked, and by default the channels are those that are furthest off there.
        versus: Another trajectory, to draw over this one in the same way.
        axes: One per panel, to draw on in place of a new figure.
    """
    data = open_dataset(data)
    pairs = checked_overlay(data, overlay)
    worst, worst_channels = worst_place(data, id, pairs) if pairs and versus is None else (None, None)
    channels = choose_channels(data, fields if fields is not None else worst_channels or list(pairs) or None)
    signals = overlaid_signals(data, id, channels, pairs, None if versus is None else Versus(versus))
    signals = [dataclasses.replace(signal, worst=worst) for signal in signals]
    panels = signal_panels(signals, prefix=f"{id} · ")
    first, last = steps or (0, last_step(data, id))
    return style.figure_of(draw_stack(panels, Area(first, last, data.dt), axes)[0])


def last_step(data: TrajectorySet, id: str) -> int:
    """The last row that any field has: T where there are states, else T - 1."""
    return data.length_of(id) - 1 + any(map(extra_rows, data.fields))


def signal_panels(signals: Sequence[Signal], height: int = PANEL_HEIGHT, prefix: str = "") -> list[Panel]:
    """A panel for each signal. ``prefix`` goes before the title of the first."""
    return [_panel(signal, height, "" if number else prefix) for number, signal in enumerate(signals)]


def signal_title(signal: Signal) -> str:
    title = signal.name
    if len(signal.channels) < signal.field.channels:
        title += f"  ({len(signal.channels)} of {signal.field.channels:,} channels)"
    return title + (f"  (dashed: {signal.against[0]})" if signal.against else "")


def not_finite_steps(signal: Signal, first: int, last: int, pixels: int) -> np.ndarray:
    """The steps from ``first`` to ``last`` that hold a NaN or an infinity, at most one for each pixel."""
    shown = signal.values[first : last + 1]
    bad = np.flatnonzero((np.isinf(shown) if signal.is_sparse else ~np.isfinite(shown)).any(axis=1))
    bad = bad[bad + first >= signal.first]
    columns = np.searchsorted(bucket_starts(len(shown), pixels), bad, side="right")
    return np.asarray(bad[np.unique(columns, return_index=True)[1]] + first)


def _panel(signal: Signal, height: int, prefix: str) -> Panel:
    def draw(ax: Axes, area: Area) -> Legend:
        shown = signal.values[area.first : area.last + 1]
        rows, values = envelope(shown, area.pixels)
        marker = "o" if area.last - area.first < MARKED_POINTS else ""
        entries: Legend = []
        for number, label in enumerate(signal.labels):
            colour, dash = style.channel_look(number)
            look = {"color": colour, "linestyle": dash, "linewidth": 1, "marker": marker, "markersize": 2.5}
            if signal.is_sparse and not marker:
                look |= {"marker": "o", "markevery": _is_alone(values[:, number])}
            line = Line2D(rows + area.first, style.drawable(values[:, number]), **look)  # type: ignore[arg-type]
            entries.append((ax.add_line(line), label))  # Several times as fast as ax.plot.
        ax.autoscale_view()
        if signal.against:
            _draw_against(ax, signal.against[1], signal.chunk_starts, area)
        for cut in signal.cuts:
            tint = {
                "facecolor": (style.VIOLET, 0.13),
                "edgecolor": (style.VIOLET, 0.35),
                "hatch": "xx",
                "linewidth": 0,
            }
            shade = ax.axvspan(cut.start - 0.5, cut.stop - 0.5, **tint)  # type: ignore[arg-type]
            entries += [(shade, "excluded")] if cut is signal.cuts[0] else []
        if signal.worst is not None and area.first <= signal.worst <= area.last:
            mark = ax.axvline(signal.worst, color=style.RED, linestyle=":", linewidth=1.2)
            entries.append((mark, f"worst step, {signal.worst:,}"))
        ax.grid(axis="y", color=area.theme.rule, linewidth=0.6)
        return entries + _mark_not_finite(ax, not_finite_steps(signal, area.first, area.last, area.pixels))

    lines = [(label, *style.channel_look(number)) for number, label in enumerate(signal.labels)]
    return Panel(
        prefix + signal_title(signal),
        max(height, LINE_PIXELS * min(len(lines), 10)),
        draw,
        signal.field.unit or "value",
        signal.values,
        lines,
    )


def _draw_against(ax: Axes, against: np.ndarray, chunk_starts: Sequence[int], area: Area) -> None:
    """Dashed lines. Where chunks are wide enough to tell apart, each begins at a dot and is not joined to the last."""
    rows, values = envelope(against[area.first : area.last + 1], area.pixels)
    rows, values = rows + area.first, style.drawable(values)
    starts = [step for step in chunk_starts if area.first <= step <= area.last]
    if len(rows) > area.pixels or len(starts) * CHUNK_PIXELS > area.pixels:
        starts = []
    places = rows.searchsorted(starts)
    rows, values = np.insert(rows, places, starts), np.insert(values, places, np.nan, axis=0)
    dots = {"marker": "o", "markersize": 3, "markevery": (places + np.arange(len(places)) + 1).tolist()}
    for number, line in enumerate(values.T):
        colour = style.channel_look(number)[0]
        ax.plot(rows, line, color=colour, linestyle=(0, (2, 1.5)), linewidth=1.2, **(dots if starts else {}))


def _is_alone(values: np.ndarray) -> list[bool]:
    """Which values have a gap on both sides, so that no line shows them."""
    is_gap = np.pad(np.isnan(values), 1, constant_values=True)
    return list(~is_gap[1:-1] & is_gap[:-2] & is_gap[2:])


def _mark_not_finite(ax: Axes, steps: np.ndarray) -> Legend:
    if not len(steps):
        return []
    along = ax.get_xaxis_transform()
    ax.vlines(steps, 0, 1, transform=along, color=style.RED, alpha=0.35, linewidth=1)
    [marks] = ax.plot(steps, np.full(len(steps), 0.95), "x", transform=along, color=style.RED, markersize=5)
    return [(marks, "NaN or infinite")]
