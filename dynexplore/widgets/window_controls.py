"""The controls for H and the prefix, which the Windows and Splits tabs share."""

import ipywidgets

from dynexplore.widgets.parts import classed
from dynexplore.widgets.view import View

MAX_HISTORY = 100_000


class WindowControls:
    def __init__(self, view: View) -> None:
        self._state = state = view.state
        history = ipywidgets.BoundedIntText(
            description="H (steps)", min=1, max=max(MAX_HISTORY, state.history_length)
        )
        prefix = ipywidgets.Checkbox(description="Include the prefix", indent=False)
        prefix.tooltip = "Also give the windows that end before step H - 1, padded on the right"
        self.history_length = view.on(
            classed(history, "dx-history"), lambda h: state.update(history_length=h)
        )
        self.include_prefix = view.on(
            classed(prefix, "dx-prefix"), lambda on: state.update(include_prefix=on)
        )

    def render(self) -> None:
        self.history_length.value = self._state.history_length
        self.include_prefix.value = self._state.include_prefix
