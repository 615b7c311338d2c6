"""A context on its episode: flags, masks for every anchor, coverage and slots."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, PercentFormatter
from numpy.typing import NDArray

from dynexplore.analysis.coverage import ContextCoverage
from dynexplore.analysis.explanations import REASON_NAMES, explain_context, layout_of, masked_slots
from dynexplore.analysis.signals import FieldChoice, bucket_starts, choose_channels, envelope, read_signals
from dynexplore.datasets.opening import open_dataset
from dynexplore.plots import style
from dynexplore.plots.signals import signal_panels
from dynexplore.plots.slots import draw_batch, draw_slots, paint_reasons, reason_legend
from dynexplore.plots.stack import Frame, Legend, Panel, draw_stack
from dynexplore.sampling.runs import Anchors, Reason
from dynexplore.sources.layout import SourceLayout
from dynexplore.sources.source import eligible_anchors
from dynexplore.sources.spec import SequenceSpecCfg

MAP_HEIGHT = 136
STRIPS = {
    "valid": "valid",
    "continuity_id": "continuity",
    "segment_id": "segment",
    "generations": "generation",
}
STRIP_HEIGHT = 15


def masks(
    source: Any,
    spec: SequenceSpecCfg,
    row: int,
    anchor: int | None = None,
    fields: FieldChoice = None,
    *,
    steps: tuple[int, int] | None = None,
    axes: Sequence[Axes] | None = None,
) -> Figure:
    """One episode's signal, its flags, the slots of every anchor by reason, and its coverage.

    ``source`` may be a dataset. The other arguments are as for ``trajectory``; ``axes`` needs three more
    than there are fields.
    """
    source = source.snapshot() if hasattr(source, "snapshot") else source
    if hasattr(source, "trajectories"):
        data, episode = source.trajectories, source.layout.episode(row)
    else:
        data = open_dataset(source)
        episode = layout_of(data.select([data.ids[row]]))
    signals = read_signals(data, data.ids[row], choose_channels(data, fields))
    panels = [*signal_panels(signals, 80, f"{data.ids[row]} · "), *mask_panels(episode, spec)]
    first, last = steps or (0, int(data.lengths[row]) - 1)
    figure = draw_stack(panels, Frame(first, last, data.dt), axes)
    if anchor is not None:
        for ax in figure.axes if axes is None else axes:
            ax.axvline(anchor, color=style.LIGHT.ink, linewidth=0.8)
    return figure


def context_slots(
    source: Any, spec: SequenceSpecCfg, row: int, anchor: int, *, ax: Axes | None = None
) -> Figure:
    """The slots of one context, each with its frame and its reason."""
    table = explain_context(source, spec, row, anchor)
    title = f"Row {row}, anchor {anchor}: each slot's frame"
    return draw_slots(ax, table["offset"], table["frame"], table["reason"], title, "offset from the anchor")


def context_batch(
    source: Any, spec: SequenceSpecCfg, rows: Any, anchors: Any, *, ax: Axes | None = None
) -> Figure:
    """A row of slots for each of the given anchors."""
    layout = layout_of(source)
    chosen = eligible_anchors(layout, spec, rows, anchors)
    labels = [f"row {row} at {frame:,}" for row, frame in zip(chosen.positions, chosen.steps, strict=True)]
    return draw_contexts(ax, labels, layout, spec, chosen, Frame(0, 0))


def draw_contexts(
    ax: Axes | None,
    labels: Sequence[str],
    layout: SourceLayout,
    spec: SequenceSpecCfg,
    anchors: Anchors,
    frame: Frame,
) -> Figure:
    runs = layout.runs(spec)
    grid = runs.reasons(anchors, runs.slots(anchors, spec.offsets))
    titles = f"{len(grid)} contexts, {np.mean(grid > Reason.target):.0%} padding", "offset from the anchor"
    return draw_batch(ax, labels, grid, REASON_NAMES, spec.offsets[0], titles, frame)


def padding(source: Any, spec: SequenceSpecCfg, *, ax: Axes | None = None) -> Figure:
    """The expected share of a batch that is padding, by reason."""
    shares = ContextCoverage(layout_of(source), spec).padding
    ax = style.axes_or_new(ax, 560, 220)
    style.dress(ax, style.LIGHT, f"Padding: {shares.sum():.1%} of a batch", "share of all slots")
    looks = [style.REASON_LOOKS[str(name)] for name in shares.index]
    colours, hatches = [look.colour for look in looks], [look.hatch for look in looks]
    ax.barh(range(len(looks)), shares, color=colours, hatch=hatches, edgecolor="white")
    ax.set_yticks(range(len(looks)), [look.words for look in looks])
    ax.invert_yaxis()
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    return style.figure_of(ax)


def mask_panels(episode: SourceLayout, spec: SequenceSpecCfg) -> list[Panel]:
    return [_strips_panel(episode), _map_panel(episode, spec), _coverage_panel(episode, spec)]


def strip_keys(episode: SourceLayout) -> list[str]:
    return [key for key in STRIPS if key in episode.columns]


def _strips_panel(episode: SourceLayout) -> Panel:
    keys = strip_keys(episode)

    def draw(ax: Axes, frame: Frame) -> Legend:
        shown = slice(frame.first, frame.last + 1)
        for level, key in enumerate(keys):
            values = episode.columns[key][shown].astype(np.int64)
            bad = values == 0 if key == "valid" else values < 0
            if key == "segment_id" and "segment_accepted" in episode.columns:
                bad |= ~episode.columns["segment_accepted"][shown]
            if len(values):
                _draw_strip(ax, frame, level, key, values, bad)
        ax.set(ylim=(len(keys), 0))
        ax.set_yticks(np.arange(len(keys)) + 0.5, [STRIPS[key] for key in keys], size=7.5)
        ax.tick_params(axis="y", length=0)
        ax.spines[["left", "bottom"]].set_visible(False)
        return []

    return Panel("flags of each frame", STRIP_HEIGHT * len(keys), draw)


def _draw_strip(
    ax: Axes, frame: Frame, level: int, key: str, values: NDArray[Any], bad: NDArray[Any]
) -> None:
    """Stretches of one value alternate in shade. A bad frame or a change always gets at least a pixel."""
    starts = bucket_starts(len(values), frame.pixels)
    changes = np.diff(values, prepend=values[0]) != 0
    shade = np.array([to_rgb(frame.theme.rule), to_rgb(frame.theme.shade)])[np.cumsum(changes)[starts] % 2]
    if key == "valid":
        shade[:] = to_rgb(frame.theme.rule)
    reason = {"valid": "invalid_frame", "continuity_id": "continuity_break", "segment_id": "segment_rejected"}
    shade[np.logical_or.reduceat(bad, starts)] = to_rgb(
        style.REASON_LOOKS[reason.get(key, "generation_filtered")].colour
    )
    left, right = frame.first - 0.5, frame.first + len(values) - 0.5
    ax.imshow(
        shade[None], extent=(left, right, level + 0.92, level + 0.08), aspect="auto", interpolation="nearest"
    )
    if key == "valid":
        return
    opens = np.flatnonzero(changes)
    edges = opens[np.unique(opens * frame.pixels // len(values), return_index=True)[1]]
    ax.vlines(left + edges, level + 0.08, level + 0.92, color=frame.theme.ink, linewidth=0.6)
    opens = np.append(0, opens)
    sizes = np.diff(opens, append=len(values))
    for start, size in zip(
        *(a[sizes * frame.pixels > 16 * len(values)] for a in (opens, sizes)), strict=True
    ):
        rejected = bad[start] and values[start] >= 0 and size * frame.pixels > 70 * len(values)
        label = f"{values[start]}{' rejected' * bool(rejected)}"
        ax.text(
            left + start + size / 2,
            level + 0.55,
            label,
            ha="center",
            va="center",
            **style.literal(frame.theme, 7),
        )


def _map_panel(episode: SourceLayout, spec: SequenceSpecCfg) -> Panel:
    def draw(ax: Axes, frame: Frame) -> Legend:
        masked = masked_slots(episode, spec)[frame.first : frame.last + 1]
        if not len(masked):
            return []
        # Where a pixel spans several anchors it shows the most masked one, so that none goes unseen.
        starts = bucket_starts(len(masked), frame.pixels)
        worst = np.maximum.reduceat(masked * len(masked) + np.arange(len(masked)), starts) % len(masked)
        frames, runs = worst + frame.first, episode.runs(spec)
        rows = np.zeros_like(frames)
        refused = runs.why(rows, frames, frames)
        eligible = refused == Reason.target
        grid = np.repeat(refused[:, None], spec.slots, axis=1)
        anchors = runs.at(rows[eligible], frames[eligible])
        grid[eligible] = runs.reasons(anchors, runs.slots(anchors, spec.offsets))
        extent = (
            frame.first - 0.5,
            frame.first + len(masked) - 0.5,
            spec.offsets[0] - 0.5,
            spec.offsets[-1] + 0.5,
        )
        paint_reasons(
            ax, grid.T, REASON_NAMES, extent, (frame.pixels, MAP_HEIGHT), frame.theme, solid=~eligible
        )
        ax.yaxis.set_major_locator(style.whole_numbers(5))
        ax.yaxis.set_major_formatter(
            FuncFormatter(lambda offset, _: f"{offset:+.0f}" if offset else "anchor")
        )
        return reason_legend(REASON_NAMES[np.unique(grid)])

    return Panel("slots of the context at each anchor  (solid: never an anchor)", MAP_HEIGHT, draw, "offset")


def _coverage_panel(episode: SourceLayout, spec: SequenceSpecCfg) -> Panel:
    def draw(ax: Axes, frame: Frame) -> Legend:
        coverage = ContextCoverage(episode, spec)
        chances = np.stack([coverage.seen[0], coverage.supervised[0]], axis=1)
        rows, values = envelope(chances[frame.first : frame.last + 1], frame.pixels)
        entries: Legend = []
        for number, label in enumerate(("in a real slot", "under the loss")):
            colour, dash = style.COVERAGE_LINES[number]
            [line] = ax.plot(
                rows + frame.first, values[:, number], color=colour, linestyle=dash, linewidth=1.1
            )
            entries.append((line, label))
        ax.set_ylim(0, max(chances.max(), 1e-9) * 1.1)
        ax.yaxis.set_major_locator(MaxNLocator(2))
        ax.yaxis.set_major_formatter(FuncFormatter(lambda chance, _: f"{100 * chance:.3g}%"))
        return entries

    return Panel("chance per draw from this episode", 42, draw)
