"""Reading what a widget shows, without a browser."""

import base64
import html
import io
import re

import ipywidgets
import numpy as np
from PIL import Image

from dynexplore.widgets.canvas import Links


def widgets_in(widget):
    if widget.layout.display != "none":
        yield widget
        children = getattr(widget, "children", ())
        if isinstance(widget, ipywidgets.Tab):
            children = [children[widget.selected_index]]
        for child in children:
            yield from widgets_in(child)


def markup_of(widget):
    parts = (w.value for w in widgets_in(widget) if isinstance(w, ipywidgets.HTML | Links))
    return re.sub("<style>.*?</style>", "", "".join(parts), flags=re.DOTALL)


def plain(markup):
    markup = re.sub(r"<span>([$\\])</span>", r"\1", markup)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def text_of(widget):
    return plain(markup_of(widget))


def grid_row(widget, name):
    row = re.search(rf'<tr[^>]* data-row="{re.escape(name)}">(.*?)</tr>', markup_of(widget))[1]
    return [plain(cell) for cell in re.findall(r"<td[^>]*>(.*?)</td>", row)]


def open_widgets():
    return len(ipywidgets.widgets.widget._instances)


def pictures_in(widget):
    """The pixels of each picture of a sample, by its key and slot."""
    found = re.findall(r'base64,([^"]+)" data-key="([^"]+)" data-slot="(\d+)"', markup_of(widget))
    return {
        (key, int(slot)): np.asarray(Image.open(io.BytesIO(base64.b64decode(data))))
        for data, key, slot in found
    }


def measured(explorer):
    """The Overview's table, once its slow columns are there."""
    tab = explorer.open_tab("Overview")
    tab.measure.click()
    explorer.state.measuring.wait()
    return tab.table.set_index("id")
