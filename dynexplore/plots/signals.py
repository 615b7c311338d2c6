"""Fields over time."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dynexplore.analysis.signals import (
    FieldChoice,
    Signal,
    bucket_starts,
    choose_channels,
    envelope,
    read_signals,
)
from dynexplore.data.catalog import extra_rows
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.datasets.opening import DatasetLike, open_dataset
from dynexplore.plots import style
from dynexplore.plots.stack import Frame, Legend, Panel, draw_stack

PANEL_HEIGHT = 116
MARKED_POINTS = 60  # With so few steps on show, each gets a dot.
HUGE = 1e150  # matplotlib's arithmetic on axis limits overflows near the end of float64.


def trajectory(
    data: DatasetLike,
    id: str,
    fields: FieldChoice = None,
    *,
    steps: tuple[int, int] | None = None,
    axes: Axes | Sequence[Axes] | None = None,
) -> Figure:
    """A panel per field of one trajectory, with NaNs and infinities marked.

    Args:
        fields: Names, or a mapping from names to channels. By default, up to three fields of eight channels.
        steps: The first and last step to show.
        axes: One per field, to draw on in place of a new figure.
    """
    data = open_dataset(data)
    panels = signal_panels(read_signals(data, id, choose_channels(data, fields)), prefix=f"{id} · ")
    return draw_stack(panels, Frame(*(steps or (0, last_step(data, id))), data.dt), axes)


def last_step(data: TrajectorySet, id: str) -> int:
    """The last row that any field has: T where there are states, else T - 1."""
    return data.length_of(id) - 1 + any(map(extra_rows, data.fields))


def signal_panels(signals: Sequence[Signal], height: int = PANEL_HEIGHT, prefix: str = "") -> list[Panel]:
    return [_panel(signal, height, "" if number else prefix) for number, signal in enumerate(signals)]


def _panel(signal: Signal, height: int, prefix: str) -> Panel:
    def draw(ax: Axes, frame: Frame) -> Legend:
        shown = signal.values[frame.first : frame.last + 1]
        rows, values = envelope(shown, frame.pixels)
        marker = "o" if frame.last - frame.first < MARKED_POINTS else ""
        entries: Legend = []
        for number, label in enumerate(signal.labels):
            colour, dash = style.channel_look(number)
            look = {"color": colour, "linestyle": dash, "linewidth": 1, "marker": marker, "markersize": 2.5}
            [line] = ax.plot(rows + frame.first, values[:, number].clip(-HUGE, HUGE), **look)  # type: ignore[arg-type]
            entries.append((line, label))
        ax.grid(axis="y", color=frame.theme.rule, linewidth=0.6)
        return entries + _mark_nonfinite(ax, shown, frame)

    title = prefix + signal.name
    if len(signal.channels) < signal.field.channels:
        title += f"  ({len(signal.channels)} of {signal.field.channels:,} channels)"
    return Panel(title, height, draw, signal.field.unit or "value")


def _mark_nonfinite(ax: Axes, shown: np.ndarray, frame: Frame) -> Legend:
    if shown.dtype.kind != "f" or (finite := np.isfinite(shown)).all():
        return []
    bad = np.flatnonzero(~finite.all(axis=1))
    columns = np.searchsorted(bucket_starts(len(shown), frame.pixels), bad, side="right")
    steps = bad[np.unique(columns, return_index=True)[1]] + frame.first
    along = ax.get_xaxis_transform()
    ax.vlines(steps, 0, 1, transform=along, color=style.RED, alpha=0.35, linewidth=1)
    [marks] = ax.plot(steps, np.full(len(steps), 0.95), "x", transform=along, color=style.RED, markersize=5)
    return [(marks, "NaN or infinite")]
