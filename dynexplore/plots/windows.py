"""A window on its trajectory, and its slots."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dynexplore.analysis.coverage import WindowCoverage
from dynexplore.analysis.explanations import explain_window
from dynexplore.analysis.signals import FieldChoice, choose_channels, envelope, read_signals
from dynexplore.data.slots import Indices
from dynexplore.plots import style
from dynexplore.plots.signals import last_step, signal_panels
from dynexplore.plots.slots import draw_slots
from dynexplore.plots.stack import Frame, Legend, Panel, draw_stack
from dynexplore.sampling.windows import DynamicsWindowDataset


def window(
    dataset: DynamicsWindowDataset,
    index: int,
    fields: FieldChoice = None,
    *,
    steps: tuple[int, int] | None = None,
    axes: Sequence[Axes] | None = None,
) -> Figure:
    """``dataset[index]`` as a band over its trajectory, with the windows per step beneath.

    The arguments are as for ``trajectory``; ``axes`` needs one more than there are fields.
    """
    data, plan = dataset.trajectories, dataset.plan([index])
    id, slots = data.ids[plan.anchors.positions[0]], plan.slots["transitions"]
    if fields is None and len(dataset.fields) < len(data.fields):
        fields = dataset.fields
    signals = read_signals(data, id, choose_channels(data, fields))
    panels = [
        *signal_panels(signals, prefix=f"sample {index:,} of {dataset.split or 'all splits'}, in {id} · "),
        coverage_panel(WindowCoverage(dataset)[id]),
    ]
    figure = draw_stack(panels, Frame(*(steps or (0, last_step(data, id))), data.dt), axes)
    for ax in figure.axes if axes is None else axes:
        ax.axvspan(slots.first[0] - 0.5, slots.last[0] + 0.5, color=style.SKY, alpha=0.3, linewidth=0)
    return figure


def window_slots(dataset: DynamicsWindowDataset, index: int, *, ax: Axes | None = None) -> Figure:
    """The slots of ``dataset[index]``: which step each holds, and whether it is real or repeated."""
    table: pd.DataFrame = explain_window(dataset, index)
    title = f"Slots of sample {index:,}, each with the step it holds"
    return draw_slots(ax, table.index, table["step"], table["reason"], title, "slot")


def coverage_panel(counts: Indices) -> Panel:
    def draw(ax: Axes, frame: Frame) -> Legend:
        rows, values = envelope(counts[frame.first : frame.last + 1, None], frame.pixels)
        if len(rows):
            edges = np.append(rows, rows[-1] + 1) + frame.first - 0.5
            ax.stairs(values[:, 0], edges, fill=True, color=style.GREY, alpha=0.6)
        ax.set_ylim(0, max(1, int(counts.max())) * 1.08)
        ax.yaxis.set_major_locator(style.whole_numbers(2))
        return []

    return Panel("windows over each step", 40, draw, "count")
