"""A grid with the verdict of each check on each row of an EpisodeContext."""

from collections.abc import Mapping, Sequence
from typing import Any

import ipywidgets

from dynexplore._base.wording import count, shorten
from dynexplore.analysis.rejections import check_grid
from dynexplore.plots import style
from dynexplore.plots.style import Look
from dynexplore.widgets.core import markup
from dynexplore.widgets.core.markup import Markup, tag
from dynexplore.widgets.core.page import STYLE

LOOKS = {
    "accepted": Look(style.BLUE, "accepted"),
    "rejected": Look(style.RED, "rejected", "xxx"),
    "open": Look(style.ORANGE, "open", "..."),
}


class CheckGrid(ipywidgets.HTML):
    """Each row's verdicts, from EpisodeContext snapshots. With many rows, those held back come first."""

    def __init__(self, snapshots: Sequence[Mapping[str, Any]]) -> None:
        grid = check_grid(snapshots)
        order = sorted(
            range(len(grid)), key=lambda n: len(grid) > markup.MAX_ROWS and snapshots[n]["recordable"]
        )
        head = tag("tr", (tag("td", name) for name in ("row", "episode", "recordable", *grid.columns)))
        lines = [_line(snapshots[n], grid.iloc[n].to_dict()) for n in order[: markup.MAX_ROWS]]
        recordable = sum(snapshot["recordable"] for snapshot in snapshots)
        cut = f" The first {len(lines)} are shown." if len(lines) < len(grid) else ""
        summary = markup.note(f"{recordable:,} of {count(len(grid), 'row')} may be recorded.{cut}")
        super().__init__(
            f"<style>{STYLE}</style>" + summary + tag("table", head, lines, css="dx-grid dx-checks")
        )
        self.add_class("dx")
        self.errors: list[Exception] = []


def _line(snapshot: Mapping[str, Any], verdicts: Mapping[Any, str]) -> Markup:
    cells = [
        tag("td", value)
        for value in (snapshot["env_id"], snapshot["episode"], "yes" if snapshot["recordable"] else "no")
    ]
    for name, verdict in verdicts.items():
        evidence = snapshot["rejections"].get(name) or snapshot["sources"].get(name) or {}
        text = shorten(evidence.get("reason", verdict), 40)
        cells.append(
            tag("td", text, style=markup.fill(LOOKS[verdict]) if verdict else None, title=evidence or None)
        )
    return tag("tr", cells)
