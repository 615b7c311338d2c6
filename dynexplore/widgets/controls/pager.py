"""Turning the pages of a long list."""

from collections.abc import Callable

from dynexplore.widgets.controls.inputs import Button
from dynexplore.widgets.controls.layout import row
from dynexplore.widgets.core.markup import Markup
from dynexplore.widgets.core.view import Tab


class Pager:
    """Two buttons, which call ``turn`` with -1 and 1."""

    def __init__(self, tab: Tab, turn: Callable[[int], object]) -> None:
        self.previous = Button(tab, "previous", "‹", lambda: turn(-1), "The previous page")
        self.next = Button(tab, "next", "›", lambda: turn(1), "The next page")

    def show(self, between: Markup, *, is_first: bool, is_last: bool) -> Markup:
        return row(self.previous.show(disabled=is_first), between, self.next.show(disabled=is_last))
