"""Contexts: on their trajectory, and slot by slot."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from dynexplore.analysis.coverage import coverage
from dynexplore.analysis.explanations import explain_context
from dynexplore.analysis.signals import FieldChoice, choose_channels, read_signals
from dynexplore.analysis.trajectory_plan import TrajectoryPlan
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.datasets.opening import open_dataset
from dynexplore.plots import style
from dynexplore.plots.mask_panels import coverage_panel, flags_panel, map_panel
from dynexplore.plots.signals import signal_panels
from dynexplore.plots.slots import draw_batch, draw_slots
from dynexplore.plots.stack import PAPER_WIDTH, Area, draw_stack
from dynexplore.sampling.plan.reasons import NAMES
from dynexplore.sampling.plan.runs import Anchors, Reason
from dynexplore.sources.contexts import Contexts
from dynexplore.sources.flags import SourceFlags
from dynexplore.sources.source import GROUP, eligible_anchors
from dynexplore.sources.spec import SequenceSpecCfg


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
    if isinstance(source, str | os.PathLike | TrajectorySet):  # Of a dataset, only this row is read.
        whole = open_dataset(source)
        source, row = whole.select([whole.ids[row]]), 0
    contexts = Contexts(source, spec)
    data = contexts.trajectories
    id = data.ids[row]
    plan = TrajectoryPlan(contexts, data.index(id))
    panels = signal_panels(read_signals(data, id, choose_channels(data, fields)), 80, f"{id} · ")
    panels += [flags_panel(plan), map_panel(plan, GROUP), coverage_panel(plan, GROUP)]
    first, last = steps or (0, data.length_of(id) - 1)
    axes = draw_stack(panels, Area(first, last, data.dt), axes)
    if anchor is not None:
        for ax in axes:
            ax.axvline(anchor, color=style.LIGHT.ink, linewidth=0.8)
    return style.figure_of(axes[0])


def context_slots(
    source: Any, spec: SequenceSpecCfg, row: int, anchor: int, *, ax: Axes | None = None
) -> Figure:
    """The slots of one context, each with its step and its reason."""
    table = explain_context(source, spec, row, anchor)
    title = f"Row {row}, anchor {anchor}: each slot's step"
    return draw_slots(ax, table["offset"], table["frame"], table["reason"], title, "offset from the anchor")


def context_batch(
    source: Any, spec: SequenceSpecCfg, rows: Any, anchors: Any, *, ax: Axes | None = None
) -> Figure:
    """A row of slots for each of the given anchors."""
    step_flags = Contexts(source, spec).step_flags
    chosen = eligible_anchors(step_flags, spec, rows, anchors)
    labels = [f"row {row} at {step:,}" for row, step in zip(chosen.positions, chosen.steps, strict=True)]
    return draw_contexts(ax, labels, step_flags, spec, chosen)


def draw_contexts(
    ax: Axes | None,
    labels: Sequence[str],
    step_flags: SourceFlags,
    spec: SequenceSpecCfg,
    anchors: Anchors,
    *,
    theme: style.Theme = style.LIGHT,
    width: int = PAPER_WIDTH,
) -> Figure:
    runs = step_flags.runs(spec)
    grid = runs.reasons(anchors, runs.slots(anchors, spec.offsets))
    ax = draw_batch(
        ax,
        labels,
        grid,
        NAMES,
        title=f"{len(grid)} contexts, {np.mean(grid > Reason.target):.0%} padding",
        xlabel="offset from the anchor",
        first_slot=spec.offsets[0],
        theme=theme,
        width=width,
    )
    return style.figure_of(ax)


def padding(source: Any, spec: SequenceSpecCfg, *, ax: Axes | None = None) -> Figure:
    """The expected share of a batch that is padding, by reason."""
    covered = coverage(source, spec)
    shares = covered.padding_by_reason
    has_anchors = covered.weights is not None and len(covered.weights)
    title = f"Padding: {shares.sum():.1%} of a batch" if has_anchors else "No step can be an anchor"
    ax = style.axes_or_new(ax, 560, 220)
    style.dress(ax, style.LIGHT, title, "share of all slots")
    looks = [style.REASON_LOOKS[str(name)] for name in shares.index]
    colours, hatches = [look.colour for look in looks], [look.hatch for look in looks]
    ax.barh(range(len(looks)), shares, color=colours, hatch=hatches or None, edgecolor="white")
    ax.set_yticks(range(len(looks)), [look.words for look in looks])
    ax.invert_yaxis()
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    return style.figure_of(ax)
