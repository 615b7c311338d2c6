"""The Overview's table and bars, as HTML with links."""

import numpy as np
import pandas as pd

from dynexplore._base.wording import shorten
from dynexplore.analysis.listing import Listing
from dynexplore.plots.style import REASON_LOOKS, SPLIT_LOOKS
from dynexplore.widgets import markup
from dynexplore.widgets.browser import brief
from dynexplore.widgets.markup import Markup, tag

MAX_COLUMNS = 40
TASKS, LENGTH_BINS = 6, 8


def listed(listing: Listing, page: pd.DataFrame, current: str | None, unsaved: set[str]) -> Markup:
    """One page of the table. What was measured comes before the metadata, since that is what one sorts by."""
    measured = (
        []
        if listing.measured is None
        else [str(name) for name in listing.columns.columns[len(listing.table.columns) :]]
    )
    varying = sorted(listing.varying, key=lambda name: name not in measured)
    names = ["id", "length", "split", *varying[:MAX_COLUMNS]]
    cuts = listing.data.decisions.cuts
    has_decisions = bool(listing.dropped or cuts)
    heads = [_head(listing, name) for name in names]
    rows = []
    for record in page[names].to_dict("records"):
        id = record["id"]
        cells = [
            tag(
                "td",
                shorten(id, 24),
                tag("mark", "*", title="Not saved") if id in unsaved else None,
                title=id,
            ),
            tag("td", f"{record['length']:,}", css="dx-number"),
            tag("td", markup.chip(SPLIT_LOOKS[record["split"]])),
        ]
        if has_decisions:
            steps = sum(cut.stop - cut.start for cut in cuts.get(id, ()))
            words = "all" if id in listing.dropped else f"{steps:,} steps" if steps else ""
            cells.append(
                tag(
                    "td",
                    markup.chip(REASON_LOOKS["excluded"], words) if words else None,
                    title=listing.dropped.get(id),
                )
            )
        for name in names[3:]:
            value = record[name]
            css = "" if isinstance(value, str) else "dx-number"
            if pd.isna(value) or value == 0:
                css += " dx-zero"
            cells.append(
                tag("td", brief(value, 32), css=css, title=value if isinstance(value, str) else None)
            )
        marks = {"dx-current": id == current, "dx-dropped": id in listing.dropped}
        css = " ".join(mark for mark, applies in marks.items() if applies)
        rows.append(tag("tr", cells, css=css, data_action="open", data_value=id))
    head = tag("tr", heads[:3], tag("th", "excluded") if has_decisions else None, heads[3:])
    alike = [
        f"{name} {brief(listing.columns[name].iloc[0]) or 'none'}"
        for name in measured
        if name not in listing.varying and not pd.isna(listing.columns[name].iloc[0])
    ]
    return markup.join(
        tag("div", tag("table", head, rows, css="dx-table"), css="dx-scroll"),
        markup.note(f"The same in all: {', '.join(alike)}.") if alike else None,
        markup.note(f"{len(varying) - MAX_COLUMNS:,} more columns are in the tab's .table.")
        if len(varying) > MAX_COLUMNS
        else None,
    )


def bars(listing: Listing) -> Markup:
    """The selection's tasks and lengths. A click on a bar filters by it."""
    rows, parts = listing.rows[~listing.rows["id"].isin(listing.dropped)], []
    if "task" in rows and len(tasks := rows["task"].dropna().astype(str).value_counts()):
        parts += [
            tag("h6", f"Tasks ({len(tasks):,})"),
            _bars("task", [(str(text), str(text), n) for text, n in tasks[:TASKS].items()]),
        ]
        if len(tasks) > TASKS:
            parts.append(
                markup.note(f"and {len(tasks) - TASKS:,} more, in {tasks[TASKS:].sum():,} trajectories")
            )
    if len(lengths := rows["length"].to_numpy()):
        edges = np.unique(np.linspace(lengths.min(), lengths.max() + 1, LENGTH_BINS + 1).astype(int))
        bins = zip(edges[:-1], edges[1:] - 1, np.histogram(lengths, edges)[0], strict=True)
        labelled = [
            (f"{low:,}" if low == high else f"{low:,}–{high:,}", f"{low} {high}", n) for low, high, n in bins
        ]
        parts += [tag("h6", "Lengths, in steps"), _bars("lengths", labelled)]
    return markup.join(parts)


def _head(listing: Listing, name: str) -> Markup:
    arrow = (" ▼" if listing.descending else " ▲") if listing.sort == name else ""
    css = "dx-number" if pd.api.types.is_numeric_dtype(listing.columns[name]) else ""
    words = shorten(name, 28).replace("_", " ")
    return tag("th", words, arrow, css=css, title=f"Sort by {name}", data_action="sort", data_value=name)


def _bars(action: str, entries: list[tuple[str, str, int]]) -> Markup:
    most = max(size for *_, size in entries)
    return markup.join(
        tag(
            "div",
            tag("span", shorten(label, 90), style=f"--share:{100 * size / most:.1f}%"),
            tag("b", f"{size:,}"),
            css="dx-bar",
            title=label,
            data_action=action,
            data_value=value,
        )
        for label, value, size in entries
    )
