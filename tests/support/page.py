"""Reading what a widget shows, and sending it the page's events, without a browser."""

import base64
import html
import io
import itertools
import json
import re

import ipywidgets
import numpy as np
from PIL import Image

_numbers = itertools.count(1)


def markup_of(view):
    """The header, and the tab that is on show."""
    window = view.window
    common, tab = window.page.parts["common"], window.page.parts[f"tab/{window.title}"]
    return common["header"] + common["notices"] + tab["html"]


def plain(markup):
    markup = re.sub(r"<span>([$\\])</span>", r"\1", markup)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def text_of(view):
    return plain(view.value if isinstance(view, ipywidgets.HTML) else markup_of(view))


def send(view, type, **event):
    """An event as the page sends it, through JSON."""
    event = {"type": type, "part": view.window.part, "page": "test", "number": next(_numbers), **event}
    view.window.receive(json.loads(json.dumps(event)))


def decide(view, do, **command):
    send(view, "decide", command={"do": do, "key": str(next(_numbers)), **command})


def click(view, words, kinds="button|tr|th|div|figure"):
    """Click the first button, row or heading whose text starts with these words."""
    for _, attributes, content in re.findall(rf"(?=<({kinds})( [^>]*)>(.*?)</\1>)", markup_of(view)):
        data = {name: html.unescape(value) for name, value in re.findall(r'data-(\w+)="([^"]*)"', attributes)}
        if plain(content).startswith(words) and data.keys() & {"send", "decide", "open"}:
            break
    else:
        raise AssertionError(f"Nothing to click says {words!r}: {text_of(view)}")
    title = view.window.title
    if "open" in data:
        id, step = json.loads(data["open"])
        send(view, "go", id=id, step=step or 0, zoom=None, tab="Trajectories")
    if "decide" in data:
        decide(view, **json.loads(data["decide"]))
    if "send" in data:
        tab = "" if data["name"] in view.window.handlers else title
        send(view, "control", tab=tab, name=data["name"], value=json.loads(data["send"]))


def displayed(view, codecs=("av1", "h264")):
    """The parts that a page holds, once all that is sent ahead has come."""
    send(view, "screen", width=960, dark=False, ratio=1, codecs=codecs)
    view.state.measuring.wait()
    view.window.sender.wait()
    return view.window.page.parts


def camera_pictures(view, id, codecs=("av1", "h264")):
    """By camera, the pictures that the page would show at each step, or the error that it would show."""
    parts, pictures = displayed(view, codecs), {}
    for camera in parts[f"scene/{id}"]["cameras"]:
        clips = [parts[name] for *_, name in sorted(parts[f"clips/{camera['key']}"])]
        error = next((clip["error"] for clip in clips if "error" in clip), None)
        pictures[camera["name"]] = error or np.concatenate([_pictures_of(clip) for clip in clips])
    return pictures


def _pictures_of(clip):
    if "stills" in clip:
        return np.stack([Image.open(io.BytesIO(still)) for still in clip["stills"]])
    import av

    with av.open(io.BytesIO(clip["data"])) as video:
        frames = {
            round(own.time * clip["rate"]): own.to_ndarray(format="rgb24") for own in video.decode(video=0)
        }
    return np.stack([frames[number] for number in clip["frames"]])


def grid_row(view, name):
    row = re.search(rf'<tr[^>]* data-row="{re.escape(name)}">(.*?)</tr>', markup_of(view))[1]
    return [plain(cell) for cell in re.findall(r"<td[^>]*>(.*?)</td>", row)]


def open_widgets():
    return len(ipywidgets.widgets.widget._instances)


def pictures_in(view):
    """The pixels of each picture of a sample, by its key and slot, and of each stage, by its name."""
    found = re.findall(
        r'base64,([^"]+)" data-(?:key|stage)="([^"]+)"(?: data-slot="(\d+)")?', markup_of(view)
    )
    return {
        (name, int(slot)) if slot else name: np.asarray(Image.open(io.BytesIO(base64.b64decode(data))))
        for data, name, slot in found
    }


def measured(explorer):
    """The Overview's table, once its slow columns are there."""
    tab = explorer.open_tab("Overview")
    tab.measure.click()
    explorer.state.measuring.wait()
    return tab.table.set_index("id")
