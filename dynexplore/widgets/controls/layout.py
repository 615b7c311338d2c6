"""The arrangement that the tabs share."""

from dynexplore.widgets.core.markup import Markup, tag


def body(before: object, main: object, after: object = None, more: object = None) -> Markup:
    """Controls beside a tab's content. In a narrow panel all four stand in this order, each near what it changes."""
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


def progress(words: str, share: float) -> Markup:
    return tag("div", words, css="dx-progress", style=f"--share:{100 * share:.0f}%")
