"""The bar that says what is not saved, with Undo and Save."""

from typing import TYPE_CHECKING

import ipywidgets

from dynexplore._base.wording import count, shorten
from dynexplore.widgets import markup
from dynexplore.widgets.markup import tag
from dynexplore.widgets.parts import OnceButton, button, classed, column, html, row, show

if TYPE_CHECKING:
    from dynexplore.widgets.view import View


class SaveBar:
    def __init__(self, view: "View") -> None:
        self._state = state = view.state
        self.undo = view.on(
            OnceButton("Undo", "Take back the last decision (U)", "dx-undo"), lambda _: state.history.undo()
        )
        self.path = classed(ipywidgets.Text(description="Save to"), "dx-path")
        self.save = view.on(
            button("Save", "Write the decisions to this file. The data is not touched.", "dx-save"),
            self._save,
        )
        self._status, self._refusal = html(css="dx-status"), html()
        self.box = column(
            row(self._status, self.undo, row(self.path, self.save)), self._refusal, css="dx-saving"
        )

    def render(self) -> None:
        history = self._state.history
        show(self.box, history.decisions or history.unsaved)
        if history.decisions and not self.path.value:
            self.path.value = history.suggested_path()
        self.undo.disabled, self._refusal.value = not history.decisions, ""
        can_save = self._state.data.path is not None
        for control in (self.path, self.save):
            show(control, can_save)
        self._status.value = markup.join(
            tag("mark", count(history.unsaved, "unsaved decision")) if history.unsaved else tag("b", "Saved"),
            tag("span", f" Last: {shorten(history.decisions[-1].words, 70)}.") if history.decisions else None,
            None
            if can_save
            else tag("span", " To keep data in memory, pass the explorer's .cleaned to dx.convert."),
        )

    def _save(self, _: object) -> None:
        try:
            self._state.history.save(self.path.value)
        except (OSError, ValueError) as error:  # A slip in the name, not a failure of the explorer.
            self._refusal.value = markup.warning(error, " Nothing was written.")
