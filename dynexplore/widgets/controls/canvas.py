"""A matplotlib picture in a tab."""

from collections.abc import Callable

from matplotlib.figure import Figure

from dynexplore.plots import style
from dynexplore.widgets.core.markup import Markup, tag
from dynexplore.widgets.core.view import Tab


class Canvas:
    """``on_click`` gets the figure, and the place as fractions from its top left."""

    def __init__(
        self, tab: Tab, name: str, on_click: Callable[[style.PixelFigure, float, float], object] | None = None
    ) -> None:
        self._tab, self._name = tab, name
        self.figure: style.PixelFigure | None = None
        if on_click:
            tab.handlers[name] = lambda place: self.figure and on_click(self.figure, place["x"], place["y"])

    def show(self, key: object, draw: Callable[[], Figure]) -> Markup | None:
        """``draw()`` is called unless ``key`` and the screen are what they were for the picture on show."""
        return self._tab.guarded(lambda: self._show(key, draw))

    def _show(self, key: object, draw: Callable[[], Figure]) -> Markup:
        tab, name, screen = self._tab, self._name, self._tab.window.screen

        def png() -> bytes:
            with style.DRAWING:
                figure = draw()
                assert isinstance(figure, style.PixelFigure)
                self.figure = figure
                return figure.png(screen.pixel_ratio)

        tab.attach(f"picture/{tab.title}/{name}", tab.memo(f"picture {name}", (key, screen), png))
        clicks = {"data_name": name, "data_label": "a click on the plot"} if name in tab.handlers else {}
        return tag("div", tag("img", css="dx-picture", data_picture=name, alt="", **clicks), css=f"dx-{name}")
