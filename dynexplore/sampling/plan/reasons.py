"""Why each slot of a sample, a window or a context is masked."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from dynexplore.data.slots import Slots
from dynexplore.data.staleness import Staleness, staleness_at
from dynexplore.sampling.plan.runs import TIME_GAP, Anchors, Reason, Runs
from dynexplore.sampling.view import SamplerView

if TYPE_CHECKING:
    import pandas as pd

# The reasons besides those of a run. left_out is a step of the run that a preset's own rule does not use. The last
# three say why a step is in no sample, and not why a slot is masked.
_OTHERS = ("real", "left_out", "prefix_padding", "no_anchor", "not_chosen", "out_of_reach")
NAMES = np.array([*(reason.name for reason in Reason), *_OTHERS])
REAL, LEFT_OUT, PREFIX_PADDING, NO_ANCHOR, NOT_CHOSEN, OUT_OF_REACH = map(
    np.int8, range(len(Reason), len(NAMES))
)


@dataclass(frozen=True)
class SlotRow:
    """The W slots of one group of one item.

    Attributes:
        offsets: Each slot's distance from the anchor.
        steps: The step that it holds, or None where it holds a number as padding.
        blocked_at: For a masked slot, the step that its side of the item could not pass. Otherwise None.
    """

    offsets: tuple[int, ...]
    steps: tuple[int | None, ...]
    real: tuple[bool, ...]
    reasons: tuple[str, ...]
    blocked_at: tuple[int | None, ...]


def slot_reasons(runs: Runs, anchors: Anchors, slots: Slots) -> NDArray[np.int8]:
    """``[B, W]``: each slot's place in ``NAMES``, going by its run."""
    ending = runs.reasons(anchors, slots)
    in_run = (slots.wanted >= runs.first[anchors.runs, None]) & (
        slots.wanted <= runs.last[anchors.runs, None]
    )
    return np.select([slots.real, in_run], [REAL, LEFT_OUT], ending)


def slot_rows(view: SamplerView, index: int) -> dict[str, SlotRow]:
    plan, rows = view.plan([index]), {}
    [anchor], [run] = plan.anchors.steps, plan.anchors.runs
    for group in view.slot_offsets:
        slots, last = plan.slots[group], view.runs.last[run]
        wanted, real = slots.wanted[0], slots.real[0]
        # A preset's slots may stop short of the run's end. Those that lie past it have that end's reason.
        blocked_at = np.where(wanted > last, max(slots.last[0], last) + 1, slots.blocked_at[0])
        holds_a_step = real | view.repeats(plan, group)[0]
        rows[group] = SlotRow(
            offsets=tuple((wanted - anchor).tolist()),
            steps=tuple(np.ma.masked_array(slots.steps[0], ~holds_a_step).tolist()),
            real=tuple(real.tolist()),
            reasons=tuple(NAMES[view.reasons(plan, group)[0]].tolist()),
            blocked_at=tuple(np.ma.masked_array(blocked_at, real).tolist()),
        )
    return rows


def gap_at(view: SamplerView, position: int, blocked_at: int, anchor: int) -> tuple[int, float]:
    """The step after the gap in time that blocks an anchor's slots, and how far the timestamp jumps there."""
    step = blocked_at + (blocked_at < anchor)
    return step, float(view.step_flags.column(TIME_GAP, position)[step])


def stale_at(view: SamplerView, position: int, step: int) -> Staleness:
    """The topic that makes a step stale for this sampler, and the age of its message."""
    return staleness_at(view.trajectories, view.trajectories.ids[position], step, view.step_flags.fields)


def explain(view: SamplerView, index: int) -> "pd.DataFrame":
    """The table of ``Samples.explain``."""
    import pandas as pd

    tables = []
    for group, row in slot_rows(view, index).items():
        columns = {
            "key": group,
            "slot": np.arange(len(row.offsets)),
            "offset": row.offsets,
            "step": pd.array(list(row.steps), "Int64"),
            "valid": row.real,
            "reason": row.reasons,
            "blocked_at": pd.array(list(row.blocked_at), "Int64"),
        }
        tables.append(pd.DataFrame(columns))
    table, anchors = pd.concat(tables, ignore_index=True), view.plan([index]).anchors
    position, anchor = int(anchors.positions[0]), int(anchors.steps[0])
    if (is_gap := table["reason"] == Reason.time_gap.name).any():
        table["gap"] = table["blocked_at"][is_gap].map(lambda step: gap_at(view, position, step, anchor)[1])
    if (is_stale := table["reason"] == Reason.stale.name).any():
        steps = table["blocked_at"][is_stale]
        causes = {step: stale_at(view, position, step) for step in set(steps)}
        table[["topic", "age"]] = pd.DataFrame([causes[step] for step in steps], steps.index)
    return table
