"""A sample's masks in words."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from dynexplore._base.wording import count, ending, rounded, shorten, some
from dynexplore.analysis.trajectory_plan import TrajectoryPlan, Weights
from dynexplore.data.decisions.record import Cut
from dynexplore.plots.style import REASON_LOOKS
from dynexplore.sampling.plan.reasons import NAMES, SlotRow, gap_at, stale_at
from dynexplore.widgets.core import markup
from dynexplore.widgets.core.markup import Markup, tag


def _cause(plan: TrajectoryPlan, cuts: tuple[Cut, ...], reason: str, step: int, anchor: int) -> str:
    """What is the matter with ``step``, as seen from ``anchor``."""

    def unlike(key: str) -> str:
        found, at_anchor = plan.column(key)[[min(step, plan.length - 1), min(anchor, plan.length - 1)]]
        return f"{key} {found}" + ("" if found < 0 else f", not {at_anchor}")

    match reason:
        case "before_start":
            return "the trajectory starts at step 0"
        case "after_end":
            end = int(plan.view.step_flags.ends[plan.position])
            return (
                f"the trajectory's last valid step is {end - 1:,}"
                if end
                else "the trajectory has no valid step"
            )
        case "invalid_frame":
            return f"step {step:,} is marked not valid"
        case "stale":
            return f"step {step:,} is stale: {stale_at(plan.view, plan.position, step)}"
        case "generation_filtered":
            return f"step {step:,} is of generation {plan.column('generations')[step]}, which is not chosen"
        case "time_gap":
            after, size = gap_at(plan.view, plan.position, step, anchor)
            return f"the timestamp jumps by {rounded(size, 4)} between steps {after - 1:,} and {after:,}"
        case "continuity_break":
            return f"step {step:,} lies across a break in time ({unlike('continuity_id')})"
        case "segment_boundary":
            return f"step {step:,} is outside the segment ({unlike('segment_id')})"
        case "segment_rejected":
            return f"step {step:,} is in a segment that was rejected"
        case "excluded":
            why = next((cut.reason for cut in cuts if cut.start <= step < cut.stop), "")
            return f"step {step:,} was excluded" + (f" ({shorten(why, 60)})" if why else "")
        case "prefix_padding":
            return f"the window ends at step {anchor:,}, and repeats its last row"
        case "no_anchor":
            return f"step {step:,} is too near an end of its run"
        case "not_chosen":
            return f"step {step:,} is not among those chosen"
    return "the preset does not read them"


def refusal(plan: TrajectoryPlan, cuts: tuple[Cut, ...], anchor: int) -> Markup:
    """Why no item is anchored at this step."""
    [reason], runs = NAMES[plan.refusals(np.array([anchor]))], plan.view.runs
    if reason == "no_anchor" and not len(plan):
        longest = int((runs.last - runs.first + 1)[runs.positions == plan.position].max())
        unbroken = "" if longest == plan.length else " in its longest run of unbroken time"
        return markup.warning(
            f"{plan.view.trajectories.ids[plan.position]} has {count(longest, 'step')}{unbroken}, too few for a "
            f"{plan.noun}, so it is never trained on. Ask for fewer steps, or allow more padding."
        )
    said = f" No {plan.noun} is anchored here, because {_cause(plan, cuts, reason, anchor, anchor)}."
    return tag("div", markup.chip(REASON_LOOKS[reason]), said, css="dx-why")


def sentences(
    plan: TrajectoryPlan, cuts: tuple[Cut, ...], rows: Mapping[str, SlotRow], anchor: int
) -> Markup:
    """A line for each stretch of masked slots, naming the keys that share it."""
    stretches: dict[tuple[str, int, int, int, int], list[str]] = {}
    for key, row in rows.items():
        slots = zip(row.offsets, row.reasons, row.blocked_at, strict=True)
        masked = itertools.compress(slots, (not real for real in row.real))
        for (reason, blocked_at), group in itertools.groupby(masked, lambda slot: slot[1:]):
            offsets = [offset for offset, *_ in group]
            stretch = reason, blocked_at or 0, len(offsets), offsets[0], offsets[-1]
            stretches.setdefault(stretch, []).append(key)
    lines = []
    for (reason, blocked_at, size, first, last), keys in stretches.items():
        which = f"({first:+}) is" if size == 1 else f"({first:+} to {last:+}) are"
        whose = f" of {some([ending(key, 32) for key in keys], 3)}" if len(rows) > 1 else ""
        why = _cause(plan, cuts, reason, blocked_at, anchor)
        said = f" {count(size, 'slot')}{whose} {which} padding, because {why}."
        lines.append(tag("div", markup.chip(REASON_LOOKS[reason]), said, css="dx-why", data_reason=reason))
    return markup.join(lines or [tag("div", "Every slot holds a real step.", css="dx-why")])


def padding_table(scope: str, shares: pd.Series, never_trained: int) -> Markup:
    rows = [(markup.chip(REASON_LOOKS[str(name)]), f"{share:.1%}") for name, share in shares.items() if share]
    return markup.join(
        markup.table((f"Padding {scope}", f"{shares.sum():.1%}"), rows, "dx-numbers dx-wide"),
        markup.note(f"Steps never trained on: {never_trained:,}") if never_trained else None,
    )


def weights_table(weights: Weights, noun: str) -> Markup:
    lowest, median, highest = np.quantile(weights, [0, 0.5, 1])
    rows = [("lowest", rounded(lowest)), ("median", rounded(median)), ("highest", rounded(highest))]
    never = np.count_nonzero(weights == 0)
    return markup.join(
        markup.table((f"Weight of a {noun}", "per epoch"), rows, "dx-numbers dx-wide"),
        markup.note(f"Never drawn: {count(int(never), noun)}") if never else None,
    )


def widening(mixture: Any, part: str, key: str) -> str:
    """What a mixture does to a part's numeric key, and which keys the part lacks."""
    own, said = mixture.parts[part], []
    if key in own.paths and len(channels := mixture.channels_of(key, part)):
        shape, has_slots = mixture.shape_of(key), own.keys[key].has_slot_axis
        width = shape[-1] if len(shape) > has_slots else 1
        is_leading = np.array_equal(channels, np.arange(len(channels)))
        which = f"the first {len(channels)}" if is_leading else f"columns {some(channels.tolist(), 16)}"
        rest = "; the rest hold 0." if len(channels) < width else "."
        said.append(f"In the mixture, channel_mask is true for {which} of {count(width, 'channel')}{rest}")
        if has_slots and (more := shape[0] - len(own.keys[key].offsets)):
            said.append(f"It adds {count(more, 'masked slot')}.")
    keys = dict.fromkeys(name for other in mixture.parts.values() for name in other.paths)
    if lacking := [name for name in keys if name not in own.paths]:
        said.append(f"This part lacks {some(lacking)}, so it gives zeros with a false mask there.")
    return " ".join(said)


def comparison(table: pd.DataFrame, names: tuple[str, str]) -> Markup:
    """What ``compare`` gave."""
    rows = [
        (
            name,
            f"{row['samples']:,}",
            f"{row['anchors_only_here']:,}",
            f"{row['padded_share']:.1%}",
            f"{row['steps_never_trained']:,}",
        )
        for name, row in zip(names, table.to_dict("records"), strict=True)
    ]
    return markup.table(
        ("", "samples", "anchors only here", "padding", "steps never trained on"),
        rows,
        "dx-numbers dx-compared",
    )
