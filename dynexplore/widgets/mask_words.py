"""A sample's masks in words."""

import itertools
from collections.abc import Mapping

import pandas as pd

from dynexplore._base.wording import count, ending, shorten, some
from dynexplore.analysis.sampled import Sampled, SlotRow
from dynexplore.data.decisions import Cut
from dynexplore.plots.style import REASON_LOOKS
from dynexplore.widgets import markup
from dynexplore.widgets.markup import Markup, tag


def cause(sampled: Sampled, cuts: tuple[Cut, ...], reason: str, step: int, anchor: int) -> str:
    """What is the matter with ``step``, as seen from ``anchor``."""

    def unlike(key: str) -> str:
        found, anchors = sampled.column(key)[[min(step, sampled.length - 1), min(anchor, sampled.length - 1)]]
        return f"{key} {found}" + ("" if found < 0 else f", not {anchors}")

    match reason:
        case "before_start":
            return "the trajectory starts at step 0"
        case "after_end":
            end = int(sampled.layout.ends[sampled.position])
            return (
                f"the trajectory's last valid step is {end - 1:,}"
                if end
                else "the trajectory has no valid step"
            )
        case "invalid_frame":
            return f"step {step:,} is marked not valid"
        case "generation_filtered":
            return (
                f"step {step:,} is of generation {sampled.column('generations')[step]}, which is not chosen"
            )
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
            return f"the window ends at step {anchor:,}, whose row is repeated"
        case "no_anchor":
            return f"step {step:,} is too near an end of its run"
    return "the preset does not read them"


def refusal(sampled: Sampled, cuts: tuple[Cut, ...], reason: str, anchor: int) -> Markup:
    said = f" No {sampled.noun} is anchored here, because {cause(sampled, cuts, reason, anchor, anchor)}."
    return tag("div", markup.chip(REASON_LOOKS[reason]), said, css="dx-why")


def sentences(sampled: Sampled, cuts: tuple[Cut, ...], rows: Mapping[str, SlotRow], anchor: int) -> Markup:
    """A line for each stretch of masked slots, naming the keys that share it."""
    stretches: dict[tuple[str, int, int, int, int], list[str]] = {}
    for key, row in rows.items():
        slots = zip(row.offsets, row.reasons, row.blocked_at, strict=True)
        masked = itertools.compress(slots, (not real for real in row.real))
        for (reason, blocked_at), group in itertools.groupby(masked, lambda slot: slot[1:]):
            offsets = [offset for offset, *_ in group]
            stretches.setdefault((reason, blocked_at, len(offsets), offsets[0], offsets[-1]), []).append(key)
    lines = []
    for (reason, blocked_at, size, first, last), keys in stretches.items():
        which = f"({first:+}) is" if size == 1 else f"({first:+} to {last:+}) are"
        whose = f" of {some([ending(key, 16) for key in keys], 3)}" if len(rows) > 1 else ""
        why = cause(sampled, cuts, reason, blocked_at, anchor)
        said = f" {count(size, 'slot')}{whose} {which} padding, because {why}."
        lines.append(tag("div", markup.chip(REASON_LOOKS[reason]), said, css="dx-why", data_reason=reason))
    return markup.join(lines or [tag("div", "Every slot holds a real step.", css="dx-why")])


def padding_table(scope: str, shares: pd.Series, never_trained: int) -> Markup:
    rows = [(markup.chip(REASON_LOOKS[str(name)]), f"{share:.1%}") for name, share in shares.items() if share]
    return markup.join(
        markup.table((f"Padding {scope}", f"{shares.sum():.1%}"), rows, "dx-numbers dx-wide"),
        markup.note(f"Steps never trained on: {never_trained:,}") if never_trained else None,
    )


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
