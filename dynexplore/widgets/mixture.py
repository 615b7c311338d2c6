"""A mixture in the explorer: its shares, and one part at a time."""

from collections.abc import Callable
from typing import Any

import ipywidgets

from dynexplore.widgets import markup
from dynexplore.widgets.parts import classed, html, row
from dynexplore.widgets.subject import part_of
from dynexplore.widgets.view import Displayed, parts_of


class MixtureExplorer(Displayed):
    """The parts of a mixture in a table, over the explorer of the one that is chosen.

    Attributes:
        part: The control that chooses the part.
        explorer: That part's explorer.
    """

    def __init__(self, mixture: Any, weights: Any, explorer_of: Callable[[Any], Any]) -> None:
        self._mixture, self._weights, self._explorer_of = mixture, weights, explorer_of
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
        self.explorer = explorer_of(part_of(mixture, self.part.value, weights))
        self._explorers = {self.part.value: self.explorer}  # Each is kept, with the decisions made in it.
        self._top = self.style_sheet(), row(self.part, self._table, css="dx-parts")
        super().__init__([*self._top, self.explorer])
        classed(self, "dx")
        self.part.observe(self._show_part, "value")

    @property
    def errors(self) -> list[Exception]:
        return [error for explorer in self._explorers.values() for error in explorer.errors]

    @property
    def code(self) -> str:
        """The line of Python that reproduces what is on show."""
        return str(self.explorer.code)

    def close(self) -> None:
        """Free the view and every widget in it."""
        for part in [*parts_of(self), *getattr(self, "_explorers", {}).values()]:
            part.close()
        super().close()

    def _show_part(self, change: Any) -> None:
        if (name := change["new"]) not in self._explorers:
            self._explorers[name] = self._explorer_of(part_of(self._mixture, name, self._weights))
        self.explorer = self._explorers[name]
        self.children = [*self._top, self.explorer]
