"""HTML in which users' text stays text: every string is escaped unless it is ``Markup`` already."""

import functools
import html
import json
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

import pandas as pd

from dynexplore._base.wording import rounded, shorten
from dynexplore.plots.style import Look

MAX_ROWS = 200


class Markup(str):
    """Text that is HTML."""


def escape(value: object) -> str:
    if isinstance(value, Markup):
        return value
    # JupyterLab typesets what stands between dollar signs, unless they are in separate elements.
    return html.escape(str(value)).replace("$", "<span>$</span>").replace("\\", "<span>\\</span>")


def join(*children: object) -> Markup:
    """The children in a row. Iterables other than strings are flattened, and None is dropped."""
    return Markup(
        "".join(
            join(*child) if isinstance(child, Iterable) and not isinstance(child, str) else escape(child)
            for child in children
            if child is not None
        )
    )


def tag(name: str, *children: object, css: str = "", **attributes: object) -> Markup:
    """``tag("td", 3, css="number", data_slot=0)`` is ``<td class="number" data-slot="0">3</td>``."""
    pairs = {"class": css or None, **attributes}
    written = "".join(
        f' {key.replace("_", "-")}="{html.escape(str(value))}"'
        for key, value in pairs.items()
        if value is not None
    )
    return Markup(f"<{name}{written}>{join(*children)}</{name}>")


def note(*children: object) -> Markup:
    return tag("div", *children, css="dx-note")


def warning(*children: object) -> Markup:
    return tag("div", *children, css="dx-warning")


def code(text: str) -> Markup:
    return tag("code", text, css="dx-code")


def details(summary: object, *children: object, open: bool = False) -> Markup:
    return tag("details", tag("summary", summary), *children, open="" if open else None)


def table(header: Iterable[object], rows: Iterable[Iterable[object]], css: str = "") -> Markup:
    cells = [tag("th", cell) for cell in header]
    body = (tag("tr", (tag("td", cell) for cell in row)) for row in rows)
    return tag("table", tag("tr", cells) if cells else None, body, css=f"dx-table {css}")


def tiles(pairs: Iterable[tuple[object, object]]) -> Markup:
    """Large numbers under their labels, in a row that wraps."""
    return tag(
        "div", (tag("div", tag("span", label), tag("b", number)) for label, number in pairs), css="dx-tiles"
    )


def bullets(items: Iterable[object], total: int) -> Markup:
    shown = [tag("li", item) for item in islice(items, MAX_ROWS)]
    rest = tag("li", f"… and {total - len(shown):,} more") if total > len(shown) else None
    return tag("ul", shown, rest, css="dx-list")


@functools.cache
def fill(look: Look) -> str:
    """The CSS background of a category: its colour, with stripes where the figures hatch it."""
    tint = f"{look.colour}55"
    if look.hatch.startswith("."):
        return (
            f"background:radial-gradient({look.colour}99 1px,transparent 1.4px) 0 0/5px 5px,{look.colour}33"
        )
    if look.hatch.startswith("x"):
        lines = (
            f"repeating-linear-gradient({angle}deg,{look.colour}77 0 1px,transparent 1px 5px)"
            for angle in (45, 135)
        )
        return f"background:{','.join(lines)},{look.colour}2a"
    angle = {"/": 135, "\\": 45, "|": 90, "-": 0}.get(look.hatch[:1], 135)
    stripes = f"repeating-linear-gradient({angle}deg,{tint} 0 4px,{look.colour}18 4px 7px)"
    return f"background:{stripes if look.hatch else tint}"


def chip(look: Look, words: str | None = None) -> Markup:
    swatch = tag("i", css="dx-swatch", style=f"{fill(look)};border-color:{look.colour}")
    return tag("span", swatch, words or look.words, css="dx-chip")


def json_tree(value: Mapping[str, Any]) -> Markup:
    """Nested metadata as a table whose long parts fold away."""
    if not value:
        return note("None.")
    rows = [(key, _json_value(item)) for key, item in islice(value.items(), MAX_ROWS)]
    if len(value) > len(rows):
        rows.append(("…", f"{len(value) - len(rows):,} more"))
    return table((), rows, "dx-json")


def _json_value(value: Any) -> str:
    if isinstance(value, dict) and value:
        return details(shorten(", ".join(value), 70), json_tree(value))
    text = str(value)
    if len(text) <= 200:
        return text
    return details(f"{len(text):,} characters", tag("pre", text[:4000], " …" if len(text) > 4000 else None))


def brief(value: Any, limit: int = 24) -> str:
    """A cell of a table. A large number keeps its digits, since it may be a time."""
    if pd.isna(value):
        return "–"
    if isinstance(value, float):
        return rounded(value, keep_zeros=True)
    return shorten(str(value), limit)


def sending(words: object, name: str, value: object = None, css: str = "", **attributes: object) -> Markup:
    """A button that gives the control ``name`` this value."""
    return tag("button", words, css=css, **sends(name, value, str(words)), **attributes)


def sends(name: str, value: object, label: str = "") -> dict[str, Any]:
    """The attributes by which a click on any element gives the control ``name`` this value."""
    return {"data_name": name, "data_send": json.dumps(value), "data_label": label}


def deciding(words: object, command: Mapping[str, Any], css: str = "", **attributes: object) -> Markup:
    """A button that carries its whole decision, so it does what it said however late the kernel hears of it."""
    return tag("button", words, css=css, data_decide=json.dumps(command), **attributes)


def opens(id: str, step: int | None = None) -> dict[str, Any]:
    """The attributes by which a click opens a trajectory: at a step, or playing from its start."""
    return {"data_open": json.dumps([id, step])}
