"""A stack of panels over one trajectory's steps, with a cursor that the browser moves by itself."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import traitlets
from matplotlib.axes import Axes

from dynexplore.plots import stack, style
from dynexplore.plots.stack import Area, Panel
from dynexplore.widgets import markup
from dynexplore.widgets.canvas import Event, Surface
from dynexplore.widgets.memo import Memo
from dynexplore.widgets.parts import script, show
from dynexplore.widgets.view import View

KEPT_PICTURES = 6
PAGE_VALUES = 250_000  # Sent to the browser at once, for the steps around the cursor.


class Band(NamedTuple):
    """Steps ``first`` to ``last``, tinted over the first ``panels`` panels."""

    first: int
    last: int
    colour: str
    panels: int


class Player(Surface):
    """The picture, its cursor and the controls for playback.

    Attributes:
        value: The step at the cursor.
        marked: The steps ``[start, stop]`` that were dragged over, or None. The page adds the trajectory's ID.
        letters: The keys that give an event of the type ``key``.
        scene: The picture and where its panels are. Positions are fractions or percentages of it.
        page: The panels' values for the steps ``first:stop``.
        still: The cameras at the cursor.
    """

    _esm = script("cameras", "readouts", "player")
    value = traitlets.CInt(0).tag(sync=True)
    marked: Any = traitlets.List(None, allow_none=True).tag(sync=True)
    is_playing = traitlets.Bool(False).tag(sync=True)
    can_mark = traitlets.Bool(False).tag(sync=True)
    mark_colour = traitlets.Unicode(style.VIOLET).tag(sync=True)
    letters: Any = traitlets.List().tag(sync=True)
    label = traitlets.Unicode().tag(sync=True)
    bands: Any = traitlets.List().tag(sync=True)
    scene = traitlets.Dict({"panels": [], "last_step": 0}).tag(sync=True)
    page = traitlets.Dict({"first": 0, "stop": 0, "arrays": []}).tag(sync=True)
    still: Any = traitlets.Dict({"key": ""}).tag(sync=True)

    def __init__(self, view: View, handle: Callable[[Event], None], label: str) -> None:
        super().__init__(view, handle, "dx-player")
        self.observe(lambda _: view.act(view.refresh), "is_playing")
        self.label, self.marked, self._memo = label, None, Memo()
        self._pictures: deque[tuple[object, bytes]] = deque(maxlen=KEPT_PICTURES)

    def draw(self, key: object, panels: Callable[[], Sequence[Panel]], bands: Sequence[Band] = ()) -> None:
        """Show the state's step. ``panels()`` is drawn if ``key``, the zoom or the screen has changed."""
        state = self._view.state
        area = Area(*state.shown_steps, state.data.dt, self.width, self.theme)
        with self.cleared_on_error():
            drawn = self._memo("panels", key, panels)
            self._memo("scene", (key, area, state.screen), lambda: self._draw(key, drawn, area))
        steps = max(2, PAGE_VALUES // max(1, sum(len(panel.lines) for panel in drawn)))
        first = 0 if state.last_step < steps else max(0, (state.step // (steps // 2) * 2 - 1) * (steps // 4))
        self._memo("page", (key, first), lambda: self._send_page(drawn, first, first + steps))
        self.value, self.bands = state.step, [list(band) for band in bands]
        show(self, True)

    def picture(self, key: object, panels: Callable[[], Sequence[Panel]], area: Area) -> bytes:
        """The PNG of ``panels()``. The last few are kept, so one can be drawn before it is asked for."""
        key = key, area, self._view.state.screen
        if (png := next((png for its_key, png in self._pictures if its_key == key), None)) is None:
            png = self._png(drawn, area) if (drawn := panels()) else b""
            self._pictures.append((key, png))
        return png

    def close(self) -> None:
        self._pictures.clear()
        self._memo.clear()
        super().close()

    def _draw(self, key: object, panels: Sequence[Panel], area: Area) -> None:
        state, (places, height) = self._view.state, stack.tops(panels)
        self.scene = {
            "png": self.picture(key, lambda: panels, area),
            "id": state.trajectory,
            "first": area.first,
            "last": area.last,
            "last_step": state.last_step,
            "dt": area.dt,
            "left": stack.LEFT / area.width,
            "right": 1 - area.right / area.width,
            "is_narrow": area.is_narrow,
            "panels": [
                {
                    "title": panel.title,
                    "top": 100 * top / height,
                    "height": 100 * panel.height / height,
                    "lines": [list(line) for line in panel.lines],
                    "chips": markup.join(
                        markup.tag("div", markup.chip(style.REASON_LOOKS[name])) for name in panel.reasons
                    ),
                }
                for top, panel in zip(places, panels, strict=True)
            ],
        }

    def _png(self, panels: Sequence[Panel], area: Area) -> bytes:
        """The axes of the last picture are used again if the same kinds of panels go in the same places."""
        shape = [(panel.height, panel.draw.__qualname__) for panel in panels], area.width, area.theme
        with style.DRAWING:
            axes: list[Axes] = self._memo("axes", shape, lambda: stack.new_axes(panels, area))
            stack.wipe(axes)
            figure = stack.draw_stack(panels, area, axes, legends=False)
            assert isinstance(figure, style.Picture)
            return figure.png(self._view.state.screen.pixel_ratio)

    def _send_page(self, panels: Sequence[Panel], first: int, stop: int) -> None:
        arrays: list[dict[str, Any]] = []
        for panel in panels:
            values = np.empty(0) if panel.values is None else panel.values[first:stop]
            dtype = {"f": "float64", "u": "uint64"}.get(values.dtype.kind, "int64")
            arrays.append({"dtype": dtype, "data": values.astype(dtype).tobytes()})
        self.page = {"first": first, "stop": stop, "arrays": arrays}
