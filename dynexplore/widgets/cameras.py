"""Camera frames at the cursor, side by side."""

import io
from typing import Any

import ipywidgets
from PIL import Image

from dynexplore._base.wording import shorten
from dynexplore.analysis.pictures import as_shown, cameras
from dynexplore.data.catalog import BLOCK_BYTES, bare_name, extra_rows
from dynexplore.errors import DatasetChangedError, DatasetError
from dynexplore.plots.cameras import rgb
from dynexplore.widgets import markup
from dynexplore.widgets.view import View, classed, column, heading, html, row, show

AT_ONCE = 4
PAGE_FRAMES = 16  # Read together, since reaching a video's frame costs more than decoding its neighbours.
MAX_SIDE = 960
LOSSLESS_PIXELS = 128 * 128


class Cameras:
    """Up to four of a dataset's cameras. ``chosen`` lists them."""

    def __init__(self, view: View) -> None:
        self._view = view
        names = cameras(view.state.data)
        options = [(shorten(bare_name(name), 29), name) for name in names]
        self.chosen = view.on(
            ipywidgets.SelectMultiple(options=options, value=names[:AT_ONCE], rows=max(2, min(len(names), 4)))
        )
        self.images = [classed(ipywidgets.Image(), "dx-frame") for _ in names[:AT_ONCE]]
        self._captions = [html(css="dx-caption") for _ in self.images]
        self._tiles = [
            column(*pair, css="dx-camera") for pair in zip(self.images, self._captions, strict=True)
        ]
        self.picker, self.box = (
            column(heading(f"Cameras (up to {AT_ONCE})"), self.chosen),
            row(*self._tiles, css="dx-cameras"),
        )
        show(self.picker, len(names) > 1)

    def render(self, id: str) -> None:
        state = self._view.state
        for number, tile in enumerate(self._tiles):
            show(tile, number < len(self.chosen.value))
        for number, name in enumerate(self.chosen.value[:AT_ONCE]):
            step = min(state.step, state.data.length_of(id) + extra_rows(name) - 1)
            key = state.data.reader, id, name, step
            self._view.memo(f"camera {number}", key, lambda n=number, f=name, s=step: self._show(n, id, f, s))  # type: ignore[misc]

    def _show(self, number: int, id: str, name: str, step: int) -> None:
        data, image, caption = self._view.state.data, self.images[number], self._captions[number]
        try:
            frame = self._frame(number, id, name, step)
        except DatasetChangedError:
            raise
        except DatasetError as error:  # One damaged video must not hide the signals.
            show(image, False)
            caption.value = markup.warning(error)
            return
        shown = as_shown(data, frame)
        picture, buffer = Image.fromarray(rgb(shown)), io.BytesIO()
        kind = "png" if picture.width * picture.height <= LOSSLESS_PIXELS else "jpeg"
        picture.thumbnail((MAX_SIDE, MAX_SIDE))
        picture.save(buffer, kind, quality=90)
        image.format, image.value = kind, buffer.getvalue()
        show(image, True)
        facts = ", ".join(filter(None, [f"step {step:,}", "×".join(map(str, frame.shape)), shown.remark]))
        caption.value = markup.join(
            markup.tag("b", shorten(bare_name(name), 48)), markup.tag("div", facts, data_step=step)
        )

    def _frame(self, number: int, id: str, name: str, step: int) -> Any:
        data = self._view.state.data
        size = max(1, min(PAGE_FRAMES, BLOCK_BYTES // data.fields[name].row_bytes))
        first = step // size * size
        page = self._view.memo(
            f"frames {number}",
            (data.reader, id, name, first),
            lambda: data.read(id, name, first, first + size),
        )
        return page[step - first]
