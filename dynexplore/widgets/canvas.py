"""A matplotlib picture that fits its place on the page, under a light overlay and a pointer layer.

The picture and the overlay are stock widgets, so they also work where the pointer layer cannot load.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.resources import files
from typing import Any

import anywidget
import ipywidgets
import traitlets
from matplotlib.figure import Figure

from dynexplore.plots import style
from dynexplore.widgets.state import Screen
from dynexplore.widgets.view import View, classed, html, show

Event = dict[str, Any]

MIN_WIDTH, MAX_WIDTH = 320, 3000


class Pointer(anywidget.AnyWidget):
    _esm = files(__package__).joinpath("pointer.js").read_text("utf-8")
    interactive = traitlets.Bool(False).tag(sync=True)
    edges = traitlets.Tuple(default_value=(0.0, 1.0)).tag(
        sync=True
    )  # Of the axes, as fractions of the width.


class Canvas(ipywidgets.Box):
    """A picture in ``view``. ``handle`` gets the pointer's and the keys' events."""

    def __init__(self, view: View, handle: Callable[[Event], None] | None = None, width: int = 780) -> None:
        self.image = classed(ipywidgets.Image(format="png"), "dx-picture")
        self.overlay = html(css="dx-overlay")
        self.pointer = classed(Pointer(interactive=handle is not None), "dx-pointer")
        super().__init__([self.image, self.pointer, self.overlay])
        classed(self, "dx-canvas dx-interactive" if handle else "dx-canvas")
        self.width = width
        self._view, self._handle = view, handle
        self._drawn: object = None
        self.pointer.on_msg(self._receive)

    @property
    def theme(self) -> style.Theme:
        return style.DARK if self._view.state.screen.dark else style.LIGHT

    def draw(self, key: object, figure: Callable[[], Figure]) -> None:
        """Show ``figure()``, unless ``key`` and the screen are what they were for the picture on show."""
        screen = self._view.state.screen
        if (key, self.width, screen) == self._drawn:
            return
        with self.cleared_on_error(), style.DRAWING:
            picture = figure()
            assert isinstance(picture, style.Picture)
            self.image.value = picture.png(screen.pixel_ratio)
            # A figure is all cycles, so megabytes of pixels would wait for a full garbage collection.
            vars(picture.canvas.renderer).clear()  # type: ignore[attr-defined]
        self._drawn = (key, self.width, screen)
        show(self, True)

    def clear(self) -> None:
        self._drawn = None
        show(self, False)

    @contextmanager
    def cleared_on_error(self, *texts: ipywidgets.HTML) -> Iterator[None]:
        """If the block fails, the old picture and ``texts`` must not pass for new ones."""
        try:
            yield
        except Exception:
            self.clear()
            for text in texts:
                text.value = ""
            raise

    def _receive(self, _: object, event: Event, __: object) -> None:
        try:
            self._view.act(lambda: self._dispatch(event))
        finally:
            self.pointer.send({})  # Ready for the next.

    def _dispatch(self, event: Event) -> None:
        if event["type"] == "screen":
            self.width = max(MIN_WIDTH, min(int(event["width"]), MAX_WIDTH))
            self._view.state.update(screen=Screen(bool(event["dark"]), max(1, min(float(event["ratio"]), 3))))
        elif self._handle:
            self._handle(event)
