"""A context's masks in words and as a grid."""

import itertools
from typing import Any

import pandas as pd

from dynexplore._base.wording import count, some
from dynexplore.plots.style import REASON_LOOKS
from dynexplore.sources.layout import SourceLayout
from dynexplore.sources.spec import SequenceSpecCfg
from dynexplore.widgets import markup, slot_grid
from dynexplore.widgets.markup import Markup, tag


def cause(episode: SourceLayout, spec: SequenceSpecCfg, reason: str, frame: int, anchor: int) -> str:
    """What is the matter with ``frame``, as seen from ``anchor``."""

    def unlike(key: str) -> str:
        own, anchors = episode.columns[key][[frame, anchor]]
        return f"{key} {own}" + ("" if own < 0 else f", not {anchors}")

    match reason:
        case "before_start":
            return "the episode starts at frame 0"
        case "after_end":
            end = int(episode.ends[0])
            return (
                f"the episode's last valid frame is {end - 1:,}" if end else "the episode has no valid frame"
            )
        case "invalid_frame":
            return f"frame {frame:,} is marked not valid"
        case "generation_filtered":
            own = episode.columns["generations"][frame]
            return (
                f"frame {frame:,} is of generation {own}, and the filter keeps {some(spec.generations or ())}"
            )
        case "continuity_break":
            return f"frame {frame:,} lies across a break in time ({unlike('continuity_id')})"
        case "excluded":
            return f"frame {frame:,} was excluded"
        case "segment_boundary":
            return f"frame {frame:,} is outside the segment ({unlike('segment_id')})"
    return f"frame {frame:,} is in a segment that was rejected"


def refusal(episode: SourceLayout, spec: SequenceSpecCfg, reason: str, anchor: int) -> Markup:
    why = cause(episode, spec, reason, anchor, anchor)
    return tag(
        "div",
        markup.chip(REASON_LOOKS[reason]),
        f" No context is anchored here, because {why}.",
        css="dx-why",
    )


def sentences(
    episode: SourceLayout, spec: SequenceSpecCfg, table: pd.DataFrame, anchor: int
) -> tuple[Markup, Markup]:
    """A line for each masked side of the context in ``table``, and the grid of its slots."""
    slots: list[Any] = list(table.itertuples(index=False))
    lines: list[Markup] = []
    tips: list[str] = []
    merged = []
    for (reason, _), group in itertools.groupby(slots, lambda slot: (str(slot.reason), slot.offset < 0)):
        run = list(group)
        look = REASON_LOOKS[reason]
        tip = "A real frame that the model sees" + " and is trained to predict" * (reason == "target")
        if not run[0].valid:
            why = cause(episode, spec, reason, int(run[0].blocked_at), anchor)
            which = f"{run[0].offset:+}" + f" to {run[-1].offset:+}" * (len(run) > 1)
            verb = "is" if len(run) == 1 else "are"
            tip = f"{reason}: {why}"
            said = f" {count(len(run), 'slot')} ({which}) {verb} padding, because {why}."
            lines.append(tag("div", markup.chip(look), said, css="dx-why", data_reason=reason))
        if (width := min(len(run), slot_grid.MAX_SLOTS - len(tips))) > 0:
            merged.append(
                tag("td", tag("span", look.words), colspan=width, style=markup.fill(look), title=tip)
            )
        tips += [tip] * len(run)
    reasons = table["reason"].tolist()
    grid = [
        slot_grid.line("offset", (f"{offset:+}" if offset else "0" for offset in table["offset"])),
        slot_grid.line("frame", table["frame"], reasons, tips),
        slot_grid.line("valid", table["valid"].astype(int), reasons, tips),
        slot_grid.line("loss_mask", table["loss_mask"].astype(int), reasons, tips),
        tag("tr", tag("th", "reason"), merged, css="dx-merged", data_row="reason"),
    ]
    whole = tag("div", "Every slot holds a real frame.", css="dx-why")
    return markup.join(lines or [whole]), slot_grid.grid(grid, len(slots))
