"""Camera frames for the page."""

import base64
import io
import secrets
from collections.abc import Sequence
from typing import Any, NamedTuple

import ipywidgets

from dynexplore._base.wording import ending, shorten
from dynexplore.analysis.pictures import Shown, cameras, read_shown
from dynexplore.data.catalog import bare_name, extra_rows
from dynexplore.errors import DatasetChangedError, DatasetError
from dynexplore.plots.cameras import thumbnail
from dynexplore.widgets.canvas import Event
from dynexplore.widgets.markup import Markup, tag
from dynexplore.widgets.parts import group, show
from dynexplore.widgets.player import Player
from dynexplore.widgets.view import View

AT_ONCE = 4
MAX_SIDE = 960
MAX_ASKED = 32
LOSSLESS_PIXELS = 128 * 128


def encoded(shown: Shown, side: int = MAX_SIDE) -> tuple[str, bytes]:
    """The kind and the bytes of a picture's file. A small one stays exact."""
    picture, buffer = thumbnail(shown, side), io.BytesIO()
    kind = "png" if shown.pixels.shape[0] * shown.pixels.shape[1] <= LOSSLESS_PIXELS else "jpeg"
    picture.save(buffer, kind, quality=88, compress_level=1)
    return kind, buffer.getvalue()


def image_tag(shown: Shown, side: int, **attributes: object) -> Markup:
    kind, data = encoded(shown, side)
    return tag(
        "img", css="dx-thumb", src=f"data:image/{kind};base64,{base64.b64encode(data).decode()}", **attributes
    )


class _Tile(NamedTuple):
    id: str
    field: str
    shift: int


class Cameras:
    """Up to four cameras at the cursor of ``player``. ``chosen`` lists them."""

    def __init__(self, view: View, player: Player) -> None:
        self._view, self._player = view, player
        names = cameras(view.state.data)
        options = [(ending(bare_name(name), 29), name) for name in names]
        rows = max(2, min(len(names), 4))
        self.chosen = view.on(ipywidgets.SelectMultiple(options=options, value=names[:AT_ONCE], rows=rows))
        self.picker = group(f"Cameras (up to {AT_ONCE})", self.chosen)
        show(self.picker, len(names) > 1)
        self._tiles: list[_Tile] = []
        self._key = ""

    def render(self, id: str) -> None:
        state, memo = self._view.state, self._view.memo
        places = [(id, 0), *([state.versus] if state.versus else [])]
        fields = self.chosen.value[: AT_ONCE // len(places)]
        self._tiles = [_Tile(shown_id, field, shift) for field in fields for shown_id, shift in places]
        self._key = memo("tiles", (state.data.reader, self._tiles), lambda: secrets.token_hex(4))
        # During playback the page asks for its frames itself.
        memo(
            "still",
            (self._key, None if self._player.is_playing else state.step),
            lambda: self._send_still(state.step),
        )

    def send_frames(self, event: Event) -> None:
        """Answer the page, which asks for the frames ahead of its cursor while it plays."""
        steps = sorted(map(int, event["steps"][:MAX_ASKED])) if event["key"] == self._key else []
        frames, buffers = [], list[bytes]()
        for step, pictures in zip(steps, self._pictures(steps), strict=True):
            for picture in pictures:
                if data := picture.pop("data"):
                    picture["buffer"] = len(buffers)
                    buffers.append(data)
            frames.append({"step": step, "pictures": pictures})
        self._player.send({"type": "frames", "key": event["key"], "frames": frames}, buffers)

    def _send_still(self, step: int) -> None:
        is_compared = self._view.state.versus is not None
        names = [
            shorten(bare_name(t.field), 48) + (f" of {shorten(t.id, 20)}" if is_compared else "")
            for t in self._tiles
        ]
        pictures = self._pictures([step])[0]
        self._player.still = {
            "key": self._key,
            "names": names,
            "step": step if names else 0,
            "pictures": pictures,
        }

    def _pictures(self, steps: Sequence[int]) -> list[list[dict[str, Any]]]:
        """For each step, each tile's ``data`` and ``caption``."""
        tiles = [self._film(tile, steps) for tile in self._tiles] if steps else []
        return [[film[number] for film in tiles] for number in range(len(steps))]

    def _film(self, tile: _Tile, steps: Sequence[int]) -> list[dict[str, Any]]:
        data = self._view.state.data
        last = data.length_of(tile.id) + extra_rows(tile.field) - 1
        shifted = [max(0, min(step + tile.shift, last)) for step in steps]
        try:
            frames = read_shown(data, tile.id, tile.field, shifted)
        except DatasetChangedError:
            raise
        except DatasetError as error:  # One damaged video must not hide the signals.
            return [{"data": None, "caption": str(error)} for _ in steps]
        size = "×".join(map(str, data.fields[tile.field].shape))
        return [
            {
                "data": encoded(shown)[1],
                "caption": ", ".join(filter(None, [f"step {step:,}", size, shown.remark])),
            }
            for step, shown in zip(shifted, frames, strict=True)
        ]
