"""The arrangement that the tabs share."""

from collections.abc import Iterable

from dynexplore.widgets.core.markup import Markup, join, tag


def body(before: object, main: object, after: object = None, more: object = None) -> Markup:
    """A side column of controls, ``before`` and ``after``, beside the content, ``main`` and ``more``.

    In a narrow panel the four stand under one another, in the order of the arguments.
    """
    side = tag("div", tag("div", before, css="dx-before"), tag("div", after, css="dx-after"), css="dx-side")
    content = tag("div", tag("div", main, css="dx-main"), tag("div", more, css="dx-more"), css="dx-content")
    return tag("div", side, content, css="dx-body")


def group(title: str, *children: object) -> Markup:
    """Controls under a heading."""
    return tag("div", tag("h6", title) if title else None, *children, css="dx-group")


def row(*children: object, css: str = "") -> Markup:
    return tag("div", *children, css=f"{css} dx-row".strip())


def section(title: str, *controls: object) -> Markup:
    """A heading across the tab, with its controls on the right."""
    return tag("div", tag("h5", title), *controls, css="dx-section")


def title(name: object, *facts: object) -> Markup:
    return tag("div", tag("b", name), *facts, css="dx-title")


def island(name: str) -> Markup:
    """A place that the page's scripts fill."""
    return tag("div", css=f"dx-island-{name}", data_island=name)


def placeholder(*children: object) -> Markup:
    """Words in the middle of a place that would otherwise be empty."""
    return tag("div", *children, css="dx-empty")


def list_entry(name: object, remark: object) -> Markup:
    """An entry for ``Select.show_as_list``: a name on the left, and a faint remark on the right."""
    return join(tag("span", name, css="dx-id"), tag("span", remark, css="dx-decided"))


def scrolling_table(head: Iterable[object], rows: Iterable[Markup], css: str = "") -> Markup:
    """A table as wide as the tab, from its ``th`` cells and its ``tr`` rows."""
    table = tag("table", tag("tr", head), rows, css="dx-table dx-wide")
    return tag("div", table, css=f"dx-scroll {css}".strip())


def share_cell(share: float) -> Markup:
    """A table's cell with a number from 0 to 1, over a bar of that length."""
    return tag("td", tag("span", f"{share:.2f}", style=f"--share:{100 * share:.0f}%"), css="dx-share")
