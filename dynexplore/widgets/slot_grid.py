"""A sample's slots as an HTML grid, light enough to follow the cursor."""

from collections.abc import Iterable, Sequence
from typing import Any

from numpy.typing import NDArray

from dynexplore._base.wording import shorten
from dynexplore.plots import style
from dynexplore.widgets import markup
from dynexplore.widgets.markup import Markup, tag

MAX_SLOTS = 130
MAX_CELLS = 900  # Of values. The grid is sent again at every move of the cursor.


def line(name: str, cells: Iterable[object], reasons: Sequence[str] = (), tips: Sequence[str] = ()) -> Markup:
    """A row of the grid. With ``reasons``, each cell has its reason's colour and stripes."""
    written = [
        tag(
            "td",
            cell,
            style=markup.fill(style.REASON_LOOKS[reasons[slot]]) if reasons else None,
            title=tips[slot] if tips else None,
        )
        for slot, cell in zip(range(MAX_SLOTS), cells, strict=False)
    ]
    return tag("tr", tag("th", name), written, data_row=name)


def value_lines(name: str, labels: Sequence[str], values: NDArray[Any], real: Sequence[bool]) -> list[Markup]:
    """A row per channel of ``values``, which is ``[slot, channel]``. Padding is dimmed."""
    openings = ["<td>" if own else '<td class="dx-padding">' for own in real[:MAX_SLOTS]]
    spell = "{:.4g}".format if values.dtype.kind == "f" else str
    lines = []
    for label, channel in zip(labels, values[:MAX_SLOTS].T.tolist(), strict=True):
        cells = "".join(
            f"{opening}{spell(value)}</td>" for opening, value in zip(openings, channel, strict=True)
        )
        full = f"{name} {label}"
        lines.append(tag("tr", tag("th", shorten(full, 30), title=full), Markup(cells), data_row=full))
    return lines


def channels_that_fit(slots: int, fields: int) -> int:
    return max(1, MAX_CELLS // (min(slots, MAX_SLOTS) * max(fields, 1)))


def grid(lines: Iterable[Markup], slots: int) -> Markup:
    cut = markup.note(f"The first {MAX_SLOTS} of {slots:,} slots are shown.") if slots > MAX_SLOTS else None
    return markup.join(tag("table", lines, css="dx-grid"), cut)
