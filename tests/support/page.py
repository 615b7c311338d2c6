"""Reading what a widget shows, without a browser."""

import html
import re

import ipywidgets


def widgets_in(widget):
    if widget.layout.display != "none":
        yield widget
        children = getattr(widget, "children", ())
        if isinstance(widget, ipywidgets.Tab):
            children = [children[widget.selected_index]]
        for child in children:
            yield from widgets_in(child)


def markup_of(widget):
    parts = (w.value for w in widgets_in(widget) if isinstance(w, ipywidgets.HTML))
    return re.sub("<style>.*?</style>", "", "".join(parts), flags=re.DOTALL)


def plain(markup):
    markup = re.sub(r"<span>([$\\])</span>", r"\1", markup)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def text_of(widget):
    return plain(markup_of(widget))


def grid_row(widget, name):
    [row] = re.findall(rf'<tr data-row="{re.escape(name)}">(.*?)</tr>', markup_of(widget))
    return [plain(cell) for cell in re.findall(r"<td[^>]*>(.*?)</td>", row)]


def open_widgets():
    return len(ipywidgets.widgets.widget._instances)
