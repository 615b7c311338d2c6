"""A window: on its trajectory, and slot by slot."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dynexplore.analysis.explanations import explain_window
from dynexplore.analysis.signals import FieldChoice, choose_channels, read_signals
from dynexplore.analysis.trajectory_plan import TrajectoryPlan
from dynexplore.plots import style
from dynexplore.plots.mask_panels import coverage_panel
from dynexplore.plots.signals import last_step, signal_panels
from dynexplore.plots.slots import draw_slots
from dynexplore.plots.stack import Area, draw_stack
from dynexplore.sampling.presets.windows import DynamicsWindowDataset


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
        coverage_panel(TrajectoryPlan(dataset, data.index(id)), "transitions"),
    ]
    first, last = steps or (0, last_step(data, id))
    axes = draw_stack(panels, Area(first, last, data.dt), axes)
    for ax in axes:
        ax.axvspan(slots.first[0] - 0.5, slots.last[0] + 0.5, color=style.SKY, alpha=0.3, linewidth=0)
    return style.figure_of(axes[0])


def window_slots(dataset: DynamicsWindowDataset, index: int, *, ax: Axes | None = None) -> Figure:
    """The slots of ``dataset[index]``: which step each holds, and whether it is real or repeated."""
    table = explain_window(dataset, index)
    title = f"Slots of sample {index:,}, each with the step it holds"
    return draw_slots(ax, table.index, table["step"], table["reason"], title, "slot")
