"""The Overview's table and bars, as HTML with links."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from dynexplore._base.wording import count, shorten
from dynexplore.analysis.listing import TrajectoryList
from dynexplore.plots.style import REASON_LOOKS, SPLIT_LOOKS
from dynexplore.widgets.controls.layout import scrolling_table, share_cell
from dynexplore.widgets.core import markup
from dynexplore.widgets.core.markup import Markup, brief, tag
from dynexplore.widgets.core.state import State

MAX_COLUMNS = 40
TASKS, LENGTH_BINS = 6, 8
LEADING = ("suspicion", "why")
# A number stands out at this many median absolute deviations from the median, or 4.7 standard deviations.
FAR = 7


def listed(state: State, ids: Sequence[str], step_to_open: Callable[[str], int | None]) -> Markup:
    """One page of the table."""
    listing = state.listing
    columns, changes = listing.columns, state.history.changes
    measured = [str(name) for name in columns.columns[len(listing.table.columns) :]]
    leading = [name for name in LEADING if name in measured]
    varying = _by_interest(listing, [name for name in listing.varying if name not in leading], measured)
    names = ["id", *leading, "length", "split", *varying[:MAX_COLUMNS]]
    has_exclusions = bool(listing.dropped or listing.data.decisions.cuts)
    usual = state.memo("usual", listing, lambda: _usual(columns[["length", *varying[:MAX_COLUMNS]]]))
    rows = []
    for record in columns.iloc[list(map(listing.data.index, ids))][names].to_dict("records"):
        own = record["id"]
        unsaved = tag("i", "*", title="Not saved") if own in changes else None
        why = _why_they_stand_out(listing, record, usual, measured)
        cells = [_cell(name, record[name], why.get(name)) for name in names[1:]]
        marks = {"dx-current": own == state.trajectory, "dx-dropped": own in listing.dropped}
        rows.append(
            tag(
                "tr",
                tag("td", shorten(own, 40), unsaved, title=own),
                tag("td", _exclusion(listing, own), title=listing.dropped.get(own))
                if has_exclusions
                else None,
                cells,
                css=" ".join(["dx-line", *(mark for mark, applies in marks.items() if applies)]),
                **markup.opens(own, step_to_open(own)),
                **(markup.sends("worst", own, f"the worst channels of {own}") if state.overlay else {}),
            )
        )
    heads = [_head(listing, name) for name in names]
    head = heads[0], tag("th", "excluded") if has_exclusions else None, heads[1:]
    alike = [
        f"{name} {brief(columns[name].iloc[0]) or 'none'}"
        for name in measured
        if name not in listing.varying and name not in leading and not pd.isna(columns[name].iloc[0])
    ]
    hidden = len(varying) - MAX_COLUMNS
    return markup.join(
        scrolling_table(head, rows),
        markup.note(f"The same in all: {', '.join(alike)}.") if alike else None,
        markup.note(f"{hidden:,} more columns are in the tab's .table.") if hidden > 0 else None,
    )


def topics(table: pd.DataFrame) -> Markup:
    """A click on a row opens the recording with that topic's longest gap."""
    head = ("topic", "type", "messages", "rate, Hz", "longest gap, s", "in", "delay, s", "stale steps")
    rows = (
        tag(
            "tr",
            (_cell(str(name), value, None) for name, value in own.items() if name != "fields"),
            title=own["fields"] or "No field holds this topic.",
            **(markup.opens(own["gap_in"], 0) if isinstance(own["gap_in"], str) else {}),
        )
        for own in table.to_dict("records")
    )
    heads = (tag("th", words, css="" if words in ("topic", "type", "in") else "dx-number") for words in head)
    return scrolling_table(heads, rows)


def _by_interest(listing: TrajectoryList, names: Sequence[str], measured: Sequence[str]) -> list[str]:
    """The user's verdicts, then the columns in which something stands out, the other measures, and the metadata.

    ``faults`` comes last, since ``why`` names them too.
    """
    judged = () if listing.measured is None else listing.measured.get("stands_out", ())
    marked = {name for standing_out in set(judged) for name in standing_out.split(", ")}
    return sorted(
        names,
        key=lambda name: (
            name == "faults",
            name not in listing.verdicts,
            name not in marked,
            name not in measured,
        ),
    )


def _usual(table: Any) -> dict[Any, tuple[float, float]]:
    """The median of each column of numbers, and how far from it is far."""
    numbers = (
        table.select_dtypes("number")
        .astype(float)
        .replace([np.inf, -np.inf], np.nan)
        .dropna(axis=1, how="all")
    )
    middles = numbers.median()
    reaches = FAR * (numbers - middles).abs().median()
    return {name: (middles[name], reaches[name]) for name in numbers if reaches[name] > 0}


def _why_they_stand_out(
    listing: TrajectoryList,
    record: dict[Any, Any],
    usual: dict[Any, tuple[float, float]],
    measured: Sequence[str],
) -> dict[str, str]:
    """Why each of a trajectory's cells stands out, by its column.

    ``quality`` has judged its own measures, within each task. Other numbers are held against their column's median.
    """
    table, id, why = listing.measured, record["id"], {}
    is_judged = table is not None and "stands_out" in table and id in table.index
    for name, (middle, reach) in usual.items():
        is_of_quality = is_judged and name in measured and name not in ("error", "worst_error")
        if not is_of_quality and not pd.isna(record[name]) and abs(record[name] - middle) > reach:
            why[name] = (
                f"Far {'above' if record[name] > middle else 'below'} the median, {brief(float(middle))}"
            )
    if table is not None and is_judged:
        why |= dict.fromkeys(filter(None, table["stands_out"][id].split(", ")), table["why"][id])
    return why


def _cell(name: str, value: Any, why: str | None) -> Markup:
    if name == "split":
        return tag("td", markup.chip(SPLIT_LOOKS[value]))
    if name == "suspicion" and isinstance(value, float) and not pd.isna(value):
        return share_cell(value)
    css = ["dx-words" if isinstance(value, str) else "dx-number"]
    css += ["dx-odd"] if why else ["dx-zero"] if pd.isna(value) or value == 0 else []
    text = f"{value:,}" if name == "length" else brief(value, 300)
    return tag("td", text, css=" ".join(css), title=why or (value if isinstance(value, str) else None))


def _exclusion(listing: TrajectoryList, id: str) -> Markup | None:
    steps = listing.data.decisions.excluded_steps(id)
    words = "all" if id in listing.dropped else count(steps, "step") if steps else ""
    return markup.chip(REASON_LOOKS["excluded"], words) if words else None


def bars(listing: TrajectoryList) -> Markup:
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
            (f"{low:,}" if low == high else f"{low:,}–{high:,}", [int(low), int(high)], n)
            for low, high, n in bins
        ]
        parts += [tag("h6", "Lengths, in steps"), _bars("lengths", labelled)]
    return markup.join(parts)


def _head(listing: TrajectoryList, name: str) -> Markup:
    arrow = (" ▼" if listing.descending else " ▲") if listing.sort == name else ""
    css = "dx-number" if pd.api.types.is_numeric_dtype(listing.columns[name]) else ""
    words = shorten(name, 40).replace("_", " ")
    return tag(
        "th",
        words,
        arrow,
        css=css,
        title=f"Sort by {name}",
        **markup.sends("column", name, f"sort by {name}"),
    )


def _bars(action: str, entries: Sequence[tuple[str, Any, int]]) -> Markup:
    most = max(size for *_, size in entries)
    return markup.join(
        tag(
            "div",
            tag("span", shorten(label, 90), style=f"--share:{100 * size / most:.1f}%"),
            tag("b", f"{size:,}"),
            css="dx-bar",
            title=label,
            **markup.sends(action, value, label),
        )
        for label, value, size in entries
    )
