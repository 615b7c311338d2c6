"""The panels under a signal that show how its trajectory is sampled: flags, masks and coverage."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.ticker import FuncFormatter, MaxNLocator
from numpy.typing import NDArray

from dynexplore._base.wording import ending
from dynexplore.analysis.signals import bucket_starts, envelope
from dynexplore.analysis.trajectory_plan import TrajectoryPlan
from dynexplore.plots import style
from dynexplore.plots.slots import paint_reasons, reason_legend
from dynexplore.plots.stack import Area, Panel
from dynexplore.plots.style import Legend
from dynexplore.sampling.plan.reasons import NAMES, NOT_CHOSEN

MAP_HEIGHT = 112
STRIPS = {
    "valid": "valid",
    "continuity_id": "continuity",
    "segment_id": "segment",
    "generations": "generation",
}
BAD_STEP_REASONS = {  # Whose colour a flag's strip has where the flag makes a step unusable.
    "valid": "invalid_frame",
    "continuity_id": "continuity_break",
    "segment_id": "segment_rejected",
    "generations": "generation_filtered",
}
STRIP_HEIGHT = 15
MAP_COLUMNS = 2000


def flags_panel(plan: TrajectoryPlan) -> Panel:
    """A strip for each flag that the data has."""
    keys = _flags_of(plan)
    columns = np.stack([plan.column(key).astype(np.int64) for key in keys], axis=1)

    def draw(ax: Axes, area: Area) -> Legend:
        shown = slice(area.first, area.last + 1)
        for level, key in enumerate(keys):
            values = columns[shown, level]
            bad = values == 0 if key == "valid" else values < 0
            if key == "segment_id" and "segment_accepted" in plan.view.step_flags.columns:
                bad |= plan.column("segment_accepted")[shown] == 0
            if len(values):
                _draw_strip(ax, area, level, key, values, bad)
        ax.set(ylim=(len(keys), 0))
        ax.set_yticks(np.arange(len(keys)) + 0.5, [STRIPS[key] for key in keys], size=7.5)
        ax.tick_params(axis="y", length=0)
        ax.spines[["left", "bottom"]].set_visible(False)
        return []

    return Panel("flags of each step", STRIP_HEIGHT * len(keys), draw, "", columns, [(key,) for key in keys])


def has_flags(plan: TrajectoryPlan) -> bool:
    """Whether any flag differs from its usual value in this trajectory."""
    return any((plan.column(key) != (1 if key == "valid" else 0)).any() for key in _flags_of(plan))


def map_panel(plan: TrajectoryPlan, key: str) -> Panel:
    """A column of the key's slots for every step as the anchor."""
    offsets = plan.view.slot_offsets[key]
    inside = plan.anchors < plan.length
    # How many slots are masked at each step. A step that cannot be an anchor counts as worse than any that can.
    masked = np.full(plan.length, len(offsets) + 1)
    masked[plan.refusals(np.arange(plan.length)) == NOT_CHOSEN] = -1  # Pale, so that the chosen stand out.
    masked[plan.anchors[inside]] = plan.masked_counts(key)[inside]

    def columns(first: int, last: int, pixels: int) -> tuple[NDArray[np.int8], NDArray[np.bool_]]:
        """Where a pixel spans several steps it shows the most masked one, so that none goes unseen.

        Gives the reasons, and which of the columns are of steps that cannot be an anchor.
        """
        shown = masked[first : last + 1]
        ranks = shown * len(shown) + np.arange(len(shown))  # A maximum of these also tells its own step.
        steps = first + np.maximum.reduceat(ranks, bucket_starts(len(shown), pixels)) % len(shown)
        is_refused = masked[steps] > len(offsets)
        is_anchor = ~is_refused & (masked[steps] >= 0)
        grid = np.repeat(plan.refusals(steps)[:, None], len(offsets), axis=1)
        if is_anchor.any():
            indices = plan.indices[plan.anchors.searchsorted(steps[is_anchor])]
            grid[is_anchor] = plan.view.reasons(plan.view.plan(indices), key)
        return grid, is_refused

    def label(slot: float, _: object) -> str:
        if not 0 <= slot < len(offsets):
            return ""
        return f"{offsets[int(slot)]:+}" if offsets[int(slot)] else "anchor"

    def draw(ax: Axes, area: Area) -> Legend:
        if area.first >= plan.length:
            return []
        grid, is_refused = columns(area.first, area.last, area.pixels)
        extent = area.first - 0.5, min(area.last + 1, plan.length) - 0.5, -0.5, len(offsets) - 0.5
        paint_reasons(ax, grid.T, NAMES, extent, (area.pixels, MAP_HEIGHT), area.theme, solid=is_refused)
        anchor = offsets.index(0) if 0 in offsets else 0
        # The first and the last slot get a tick unless it would touch the anchor's.
        ends = [end for end in (0, len(offsets) - 1) if abs(end - anchor) * MAP_HEIGHT > 11 * len(offsets)]
        ax.set_yticks([anchor, *ends])
        ax.set_ylim(extent[2:])
        ax.yaxis.set_major_formatter(FuncFormatter(label))
        return reason_legend(NAMES[np.unique(grid)])

    whole, is_refused = columns(0, plan.length - 1, MAP_COLUMNS)
    title = f"{ending(key, 24)} at each anchor"
    if is_refused.any():
        title = f"{ending(key, 14)} at each anchor  (solid: no {plan.noun})"
    return Panel(title, MAP_HEIGHT, draw, "offset", reasons=NAMES[np.unique(whole)].tolist())


def coverage_panel(plan: TrajectoryPlan, key: str) -> Panel:
    counts = {"in a real slot": plan.holders(key)}
    if len(plan.view.mask_names.get(key, ())) > 1:
        counts["under the loss"] = plan.holders(key, from_anchor=True)
    if plan.weights is None:
        return _counts_panel(f"{plan.noun}s that hold each step", "count", counts)
    return _counts_panel("times per epoch that each step is held, under the weights", "times", counts)


def weights_panel(plan: TrajectoryPlan) -> Panel:
    return _counts_panel(
        "times per epoch that each step is the anchor", "times", {"weight": plan.as_anchor()}
    )


def _flags_of(plan: TrajectoryPlan) -> list[str]:
    return [key for key in STRIPS if key in plan.view.step_flags.columns]


def _counts_panel(title: str, unit: str, counts: dict[str, NDArray[Any]]) -> Panel:
    table = np.stack(list(counts.values()), axis=1)
    lines = [(label, *look) for label, look in zip(counts, style.COVERAGE_LINES[-len(counts) :], strict=True)]

    def draw(ax: Axes, area: Area) -> Legend:
        rows, values = envelope(table[area.first : area.last + 1], area.pixels)
        entries: Legend = []
        for (label, colour, dash), column in zip(lines, values.T, strict=True):
            [line] = ax.plot(rows + area.first, column, color=colour, linestyle=dash, drawstyle="steps-mid")
            entries.append((line, label))
        ax.set_ylim(0, (float(table.max()) or 1) * 1.15)
        ax.yaxis.set_major_locator(style.whole_numbers(2) if table.max() >= 1 else MaxNLocator(2))
        return entries

    return Panel(title, 40, draw, unit, table, lines)


def _draw_strip(ax: Axes, area: Area, level: int, key: str, values: NDArray[Any], bad: NDArray[Any]) -> None:
    """Stretches of one value alternate in shade. A bad step or a change always gets at least a pixel."""
    starts = bucket_starts(len(values), area.pixels)
    changes = np.diff(values, prepend=values[0]) != 0
    shade = np.array([to_rgb(area.theme.rule), to_rgb(area.theme.shade)])[np.cumsum(changes)[starts] % 2]
    if key == "valid":
        shade[:] = to_rgb(area.theme.rule)
    shade[np.logical_or.reduceat(bad, starts)] = to_rgb(style.REASON_LOOKS[BAD_STEP_REASONS[key]].colour)
    left, right = area.first - 0.5, area.first + len(values) - 0.5
    ax.imshow(
        shade[None], extent=(left, right, level + 0.92, level + 0.08), aspect="auto", interpolation="nearest"
    )
    if key == "valid":
        return
    opens = np.flatnonzero(changes)
    edges = opens[np.unique(opens * area.pixels // len(values), return_index=True)[1]]
    ax.vlines(left + edges, level + 0.08, level + 0.92, color=area.theme.ink, linewidth=0.6)
    opens = np.append(0, opens)
    sizes = np.diff(opens, append=len(values))
    pixels_per_step = area.pixels / len(values)
    has_room = sizes * pixels_per_step > 16
    for start, size in zip(opens[has_room], sizes[has_room], strict=True):
        rejected = bad[start] and values[start] >= 0 and size * pixels_per_step > 70
        label = f"{values[start]} rejected" if rejected else str(values[start])
        ax.text(
            left + start + size / 2,
            level + 0.55,
            label,
            ha="center",
            va="center",
            **style.literal(style.LIGHT if bad[start] else area.theme, 7),  # Dark ink on a colour.
        )
