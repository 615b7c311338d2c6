"""Widgets that Python fills and that tell it about the screen: a matplotlib picture, and HTML with links."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import anywidget
import ipywidgets
import traitlets
from matplotlib.figure import Figure

from dynexplore.plots import style
from dynexplore.widgets.parts import classed, script, show
from dynexplore.widgets.state import Screen
from dynexplore.widgets.view import View

Event = dict[str, Any]

MIN_WIDTH, MAX_WIDTH = 280, 3000


class Surface(anywidget.AnyWidget):
    """A part of ``view`` that knows its ``width`` on the page. ``handle`` gets its other events."""

    def __init__(
        self, view: View, handle: Callable[[Event], None] | None, css: str, width: int = 780
    ) -> None:
        super().__init__()
        classed(self, css)
        self.width, self._view, self._handle = width, view, handle
        self.on_msg(self._receive)

    @property
    def theme(self) -> style.Theme:
        return style.DARK if self._view.state.screen.dark else style.LIGHT

    def clear(self) -> None:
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
            self.send({"type": "ready"})

    def _dispatch(self, event: Event) -> None:
        if event["type"] == "screen":
            state = self._view.state
            self.width = max(MIN_WIDTH, min(int(event["width"]), MAX_WIDTH))
            state.update(screen=Screen(bool(event["dark"]), max(1, min(float(event["ratio"]), 3))))
            state.measuring.start_if_small()
        elif self._handle:
            self._handle(event)


class Links(Surface):
    """HTML in which a click on ``data-action`` gives an event of that type, with ``data-value``."""

    _esm = script("links")
    value = traitlets.Unicode().tag(sync=True)


class Canvas(Surface):
    """A picture. A click gives an event with ``x`` and ``y`` as fractions of it.

    Attributes:
        figure: The one on show.
    """

    _esm = script("canvas")
    png = traitlets.Bytes().tag(sync=True)

    def __init__(
        self, view: View, handle: Callable[[Event], None] | None = None, css: str = "", width: int = 780
    ) -> None:
        super().__init__(view, handle, f"dx-canvas {css} {'dx-clickable' if handle else ''}", width)
        self.figure: style.Picture | None = None
        self._drawn: object = None

    def draw(self, key: object, figure: Callable[[], Figure]) -> None:
        """Show ``figure()``, unless ``key`` and the screen are what they were for the picture on show."""
        screen = self._view.state.screen
        if (key, self.width, screen) == self._drawn:
            return
        with self.cleared_on_error(), style.DRAWING:
            picture = figure()
            assert isinstance(picture, style.Picture)
            self.figure, self.png = picture, picture.png(screen.pixel_ratio)
        self._drawn = (key, self.width, screen)
        show(self, True)

    def clear(self) -> None:
        self._drawn = self.figure = None
        super().clear()

    def pixels_down(self, event: Event) -> float:
        """How far a click is from the figure's top."""
        return float(event["y"] * self.figure.bbox.height) if self.figure else 0
