"""Why each slot of a sample is masked."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from dynexplore.data.slots import Slots
from dynexplore.sampling.keys import Key
from dynexplore.sampling.plan import Plan
from dynexplore.sampling.runs import Anchors, Reason, Runs

if TYPE_CHECKING:
    import pandas as pd

LEFT_OUT = len(Reason)  # A step of the run that a preset's own rule does not use.
SLOT_REASONS = np.array(
    [*("real" if reason <= Reason.target else reason.name for reason in Reason), "left_out"]
)


def slot_reasons(runs: Runs, anchors: Anchors, slots: Slots) -> NDArray[np.int8]:
    """``[B, W]``: each slot's place in ``SLOT_REASONS``."""
    in_run = (slots.wanted >= runs.first[anchors.runs, None]) & (
        slots.wanted <= runs.last[anchors.runs, None]
    )
    return np.where(in_run & ~slots.real, np.int8(LEFT_OUT), runs.reasons(anchors, slots))


def explain_plan(runs: Runs, plan: Plan, keys: Mapping[str, Key]) -> "pd.DataFrame":
    """The table of ``Samples.explain``, for a plan of one sample."""
    import pandas as pd

    tables = []
    for name, slots in plan.slots.items():
        wanted, real = slots.wanted[0], slots.real[0]
        columns = {
            "key": name,
            "slot": np.arange(slots.width),
            "offset": wanted - plan.anchors.steps[0],
            "step": pd.arrays.IntegerArray(slots.steps[0], ~real & (keys[name].take.pad != "edge")),
            "valid": real,
            "reason": SLOT_REASONS[slot_reasons(runs, plan.anchors, slots)[0]],
            "blocked_at": pd.arrays.IntegerArray(slots.blocked_at[0], real.copy()),
        }
        tables.append(pd.DataFrame(columns))
    return pd.concat(tables, ignore_index=True)
