"""A finding's evidence, and an audited batch."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dynexplore._base.wording import shorten
from dynexplore.analysis.audits.batch import BatchAudit
from dynexplore.analysis.audits.report import Finding
from dynexplore.analysis.signals import DEFAULT_CHANNELS, choose_channels, plottable, read_signals
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.datasets.opening import DatasetLike, open_dataset
from dynexplore.plots import style
from dynexplore.plots.evidence import draw_evidence
from dynexplore.plots.signals import last_step, signal_panels
from dynexplore.plots.slots import LABELLED_SLOTS, draw_batch
from dynexplore.plots.stack import PAPER_WIDTH, Area, draw_stack
from dynexplore.plots.style import LIGHT, Theme

SHOWN_SAMPLES = 16


def can_draw(data: TrajectorySet, finding: Finding) -> bool:
    """Whether ``finding`` has a picture."""
    signals = plottable(data.fields)
    has_signal = finding.field in signals if finding.field else bool(signals)
    return bool(finding.charts or finding.frames) or (finding.trajectory in data and has_signal)


def finding(
    data: DatasetLike,
    finding: Finding,
    *,
    axes: Sequence[Axes] | None = None,
    theme: Theme = LIGHT,
    width: int = PAPER_WIDTH,
) -> Figure:
    """A finding's evidence: its charts and frames, or else a panel for each trajectory, with its steps marked.

    Args:
        axes: One for each chart, frame or panel, to draw on in place of a new figure.
    """
    data = open_dataset(data)
    if not can_draw(data, finding):
        raise ValueError(f"This finding has nothing to draw from {data.name}: {finding.message}")
    if finding.charts or finding.frames:
        return draw_evidence(data, finding, axes, theme, width)
    channels = dict(list(choose_channels(data, finding.field).items())[:1])
    if finding.field and finding.channels:
        channels = {finding.field: finding.channels[:DEFAULT_CHANNELS]}
    places = [
        (id, steps)
        for id, steps in ((finding.trajectory, finding.steps), (finding.other, finding.other_steps))
        if id
    ]
    panels = [
        panel
        for id, _ in places
        for panel in signal_panels(read_signals(data, id, channels), 104, f"{id} ({data.split_of(id)}) · ")
    ]
    area = Area(0, max((last_step(data, id) for id, _ in places), default=0), data.dt, width, theme)
    axes = draw_stack(panels, area, axes)
    for ax, (_, steps) in zip(axes, places, strict=True):
        if steps:
            ax.axvspan(
                steps[0] - 0.5,
                steps[1] + 0.5,
                facecolor=(style.RED, 0.15),
                edgecolor=style.RED,
                linestyle="dashed",
            )
    return style.figure_of(axes[0])


def batch_audit(
    report: BatchAudit,
    samples: Sequence[int] | None = None,
    *,
    ax: Axes | None = None,
    theme: Theme = LIGHT,
    width: int = PAPER_WIDTH,
) -> Figure:
    """An audited batch as a mask grid, with each slot's source step. By default 16 samples, faulty ones first.

    A row is labelled with its episode, or with the two that it crosses between.
    """
    samples = shown_samples(report) if samples is None else samples
    rows = [pd.DataFrame(report.slots.xs(sample)) for sample in samples]
    kinds = [
        row["fault"].where(row["fault"] != "", np.where(row["marked_real"], "real", "masked")) for row in rows
    ]
    names, grid = np.unique(np.array(kinds, str), return_inverse=True)
    episodes = [" → ".join(shorten(id, 14) for id in row["trajectory"].dropna().unique()[:2]) for row in rows]
    labels = [f"{sample}: {ids or 'unknown'}" for sample, ids in zip(samples, episodes, strict=True)]
    title = "sample and episode, with each slot's step"
    ax = draw_batch(
        ax, labels, grid.reshape(len(rows), -1), names, title=title, xlabel="slot", theme=theme, width=width
    )
    for y, row in enumerate(rows if len(rows[0]) <= LABELLED_SLOTS else ()):
        for x, (step, fault) in enumerate(zip(row["step"], row["fault"], strict=True)):
            if step is not pd.NA:
                backing = {"facecolor": theme.paper, "alpha": 0.8 if fault else 0, "linewidth": 0, "pad": 0.4}
                ax.text(
                    x, y + 0.05, step, ha="center", va="center", bbox=backing, **style.literal(theme, 6.5)
                )
    return style.figure_of(ax)


def shown_samples(report: BatchAudit, around: int | None = None) -> list[int]:
    """The page of faulty samples that holds ``around``, filled up with the batch's first samples."""
    faulty = list(dict.fromkeys(f.sample for f in report.findings if f.sample is not None))
    first = faulty.index(around) // SHOWN_SAMPLES * SHOWN_SAMPLES if around in faulty else 0
    batch_size = int(report.slots.index[-1][0]) + 1
    candidates = [*faulty[first : first + SHOWN_SAMPLES], *range(min(batch_size, SHOWN_SAMPLES))]
    return list(dict.fromkeys(candidates))[:SHOWN_SAMPLES]
