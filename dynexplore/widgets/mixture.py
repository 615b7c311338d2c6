"""A mixture in the explorer: its shares, and one part at a time."""

from collections.abc import Callable
from typing import Any

import ipywidgets

from dynexplore.widgets import markup
from dynexplore.widgets.view import classed, html


class MixtureExplorer(ipywidgets.VBox):
    """The parts of a mixture in a table, over the explorer of the one that is chosen.

    Attributes:
        part: The control that chooses the part.
        explorer: That part's explorer.
    """

    def __init__(self, mixture: Any, explorer_of: Callable[[Any], Any]) -> None:
        self._mixture, self._explorer_of = mixture, explorer_of
        rows = [
            (
                name,
                f"{len(part):,}",
                f"{mixture.weights[name]:.1%}",
                f"{mixture.weights[name] * len(mixture) / len(part):.3g}",
            )
            for name, part in mixture.parts.items()
        ]
        self._table = html(markup.table(("part", "samples", "share", "passes per epoch"), rows, "dx-numbers"))
        self.part = classed(ipywidgets.Dropdown(description="Part", options=list(mixture.parts)), "dx-part")
        self.explorer = explorer_of(mixture.parts[self.part.value])
        super().__init__([self._table, self.part, self.explorer])
        classed(self, "dx")
        self.part.observe(self._show_part, "value")

    @property
    def errors(self) -> list[Exception]:
        return list(self.explorer.errors)

    def close(self) -> None:
        """Free the view and every widget in it."""
        for child in self.children:
            child.close()
        super().close()

    def _show_part(self, change: Any) -> None:
        before, self.explorer = self.explorer, self._explorer_of(self._mixture.parts[change["new"]])
        self.children = [self._table, self.part, self.explorer]
        before.close()
