"""Showing how far long work has come."""

from collections.abc import Callable

from dynexplore.widgets.core.markup import Markup, tag
from dynexplore.widgets.core.view import Tab

UPDATES = 50  # The page is sent only what has changed, so it hears of the work at most this often.


def progress_bar(words: str, share: float) -> Markup:
    return tag("div", words, css="dx-progress", style=f"--share:{100 * share:.0f}%")


def progress_on(tab: Tab, words: str) -> Callable[[float], None]:
    """The ``progress`` argument for an analysis that a tab waits for."""
    return lambda share: tab.window.show_work(progress_bar(words, round(share * UPDATES) / UPDATES))
