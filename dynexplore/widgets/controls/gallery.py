"""Moments side by side, each with its picture. A click opens one."""

import base64
from collections.abc import Callable, Sequence
from typing import NamedTuple

from dynexplore.analysis.pictures import Shown, read_shown
from dynexplore.analysis.signals import read_signals
from dynexplore.data.catalog import extra_rows
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.errors import DatasetChangedError, DatasetError
from dynexplore.widgets.controls import sketches
from dynexplore.widgets.controls.channels import camera_options
from dynexplore.widgets.controls.inputs import Select
from dynexplore.widgets.core import markup
from dynexplore.widgets.core.clips import encode_picture
from dynexplore.widgets.core.markup import Markup, tag
from dynexplore.widgets.core.view import Tab

THUMBNAIL_PIXELS = 240
KEPT_PICTURES = 64


class Moment(NamedTuple):
    id: str
    step: int
    remark: str = ""


def image_tag(shown: Shown, side: int, **attributes: object) -> Markup:
    kind, data = encode_picture(shown, side)
    return tag(
        "img", css="dx-thumb", src=f"data:image/{kind};base64,{base64.b64encode(data).decode()}", **attributes
    )


def camera_thumbnail(data: TrajectorySet, id: str, camera: str, step: int) -> Markup:
    row = min(step, data.length_of(id) + extra_rows(camera) - 1)
    return _unless_damaged(lambda: image_tag(read_shown(data, id, camera, [row])[0], THUMBNAIL_PIXELS))


def _unless_damaged(picture: Callable[[], Markup]) -> Markup:
    """One damaged trajectory must not hide the pictures of the others."""
    try:
        return picture()
    except DatasetChangedError:
        raise
    except DatasetError as error:
        return tag("div", "cannot be read", css="dx-warning", title=error)


class Gallery:
    """Shows the chosen ``camera``. For a dataset without one, it sketches the first signal and marks the moment."""

    def __init__(self, tab: Tab) -> None:
        self._state = tab.state
        self._pictures: dict[object, Markup] = {}  # The most recently shown come last.
        self.camera = Select(tab, "camera", "Camera", options=lambda: camera_options(tab.state.data))

    def controls(self) -> Markup | None:
        return self.camera.show() if len(self.camera.options) > 1 else None

    def show(self, moments: Sequence[Moment], camera: str | None = None, css: str = "") -> Markup:
        state, camera = self._state, camera or self.camera.value
        shared = state.data.reader, camera or repr(state.channels)
        keys = [(shared, id, step) for id, step, _ in moments]
        pictures = {
            key: self._pictures.pop(key, Markup()) or self._picture(camera, *key[1:])
            for key in dict.fromkeys(keys)
        }
        self._pictures = dict([*self._pictures.items(), *pictures.items()][-KEPT_PICTURES:])
        tiles = (
            tag(
                "figure",
                pictures[key],
                tag("figcaption", tag("b", id), tag("span", f"step {step:,}")),
                tag("div", remark, css="dx-remark") if remark else None,
                css="dx-moment" + (" dx-dropped" if id in state.history.now.dropped else ""),
                title=f"{id} at step {step:,}. {remark}",
                **markup.opens(id, step),
            )
            for key, (id, step, remark) in zip(keys, moments, strict=True)
        )
        return tag("div", tiles, css=f"dx-gallery {css}")

    def _picture(self, camera: str | None, id: str, step: int) -> Markup:
        if camera is None:
            return _unless_damaged(lambda: self._sketch(id, step))
        return camera_thumbnail(self._state.data, id, camera, step)

    def _sketch(self, id: str, step: int) -> Markup:
        signals = read_signals(self._state.data, id, dict(list(self._state.channels.items())[:1]))
        return markup.join(sketches.lines(signal.values, step) for signal in signals)
