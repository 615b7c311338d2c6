"""Controls. Each is a few lines of HTML, and has a ``value`` that Python can read and set as the page does."""

import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from dynexplore.widgets.core import markup
from dynexplore.widgets.core.markup import Markup, tag
from dynexplore.widgets.core.view import Tab

Options = Sequence[tuple[str, Any]]  # Words, and the value that they stand for, which is plain JSON.


def plain_options(names: Iterable[str]) -> Options:
    """Options whose words are their values."""
    return [(name, name) for name in names]


class Control:
    """A control keeps its own value, unless it is given ``get`` and ``set`` for one that is kept elsewhere.

    Args:
        name: Tells it from the tab's other controls. It is also its CSS class, after ``dx-``.
    """

    def __init__(
        self,
        tab: Tab,
        name: str,
        label: str = "",
        value: Any = None,
        *,
        get: Callable[[], Any] | None = None,
        set: Callable[[Any], object] | None = None,
        tip: str | None = None,
    ) -> None:
        self._tab, self.name, self.label, self._tip, self._own = tab, name, label, tip, value
        self._get = get or (lambda: self._own)
        self._set = set or (lambda new: setattr(self, "_own", new))
        tab.handlers[name] = self._receive

    @property
    def value(self) -> Any:
        return self._get()

    @value.setter
    def value(self, new: Any) -> None:
        with self._tab.window.acting():
            self._set(new)

    def _receive(self, sent: Any) -> None:
        self._set(sent)

    def _element(self, name: str, *children: object, **attributes: Any) -> Markup:
        own = {"data_name": self.name, "data_label": self.label, "data_value": json.dumps(self.value)}
        return tag(name, *children, **own, **attributes)

    def _labelled(self, element: Markup) -> Markup:
        words = tag("span", self.label) if self.label else None
        return tag("label", words, element, css=f"dx-field dx-{self.name}", title=self._tip)


class Text(Control):
    def show(self, placeholder: str, *, is_search: bool = False) -> Markup:
        """A search is sent as it is typed, and any other text when it is finished."""
        kind = "search" if is_search else "text"
        return self._labelled(
            self._element("input", type=kind, placeholder=placeholder, aria_label=placeholder)
        )


class Number(Control):
    """A whole number. What is typed is brought within ``low`` and ``high``."""

    def __init__(self, *arguments: Any, low: int = 0, high: int = 10**9, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._low, self._high = low, high

    def show(self, *, disabled: bool = False) -> Markup:
        return self._labelled(self._element("input", type="number", min=self._low, disabled=_flag(disabled)))

    def _receive(self, sent: float | None) -> None:
        if sent is not None:
            self._set(max(self._low, min(round(sent), self._high)))


class Check(Control):
    def show(self) -> Markup:
        box = self._element("input", type="checkbox")
        return tag("label", box, self.label, css=f"dx-check dx-{self.name}", title=self._tip)


class Select(Control):
    """One of ``options()``. If its value is none of them, it is ``default()``, or else the first."""

    def __init__(
        self,
        *arguments: Any,
        options: Callable[[], Options],
        default: Callable[[], Any] = lambda: None,
        **others: Any,
    ) -> None:
        super().__init__(*arguments, **others)
        self._options, self._default = options, default
        get_wanted = self._get
        self._get = lambda: self._among_options(get_wanted())

    @property
    def options(self) -> Options:
        return self._options()

    def show(self, *, disabled: bool = False) -> Markup:
        options = (tag("option", words, value=json.dumps(value)) for words, value in self.options)
        return self._labelled(self._element("select", options, disabled=_flag(disabled)))

    def show_as_list(self, row: Callable[[str, Any], object] = lambda words, _: words) -> Markup:
        """All options at once, each as ``row(words, value)``."""
        chosen = self.value
        rows = (
            tag(
                "div",
                row(words, value),
                css="dx-option",
                role="option",
                title=words,
                aria_selected=json.dumps(value == chosen),
                **markup.sends(self.name, value, words),
            )
            for words, value in self.options
        )
        return tag("div", rows, css=f"dx-rows dx-{self.name}", role="listbox")

    def _among_options(self, wanted: Any) -> Any:
        values = [value for _, value in self.options]
        if wanted in values:
            return wanted
        return default if (default := self._default()) in values else next(iter(values), None)

    def _receive(self, sent: Any) -> None:
        self._set(_as_option(sent))


class Chips(Control):
    """Any number of options. The page sends which one is to be on or off, so no late click undoes another."""

    def show(self, options: Options) -> Markup:
        return tag("div", (self.chip(*option) for option in options), css=f"dx-chips dx-{self.name}")

    def chip(self, words: object, value: Any, css: str = "") -> Markup:
        is_on = value in self.value
        return markup.sending(words, self.name, [value, not is_on], css, aria_pressed=json.dumps(is_on))

    def _receive(self, sent: Any) -> None:
        option, is_on = _as_option(sent[0]), sent[1]
        others = [value for value in self.value if value != option]
        self._set((*others, option) if is_on else tuple(others))


class Button:
    """A button that runs ``action`` in the kernel.

    For a decision use ``markup.deciding``, whose command the page keeps until the kernel has confirmed it.
    """

    def __init__(
        self, tab: Tab, name: str, label: str, action: Callable[[], object], tip: str | None = None
    ) -> None:
        self._tab, self.name, self.label, self._action, self._tip = tab, name, label, action, tip
        tab.handlers[name] = lambda _: action()

    def click(self) -> None:
        with self._tab.window.acting():
            self._action()

    def show(self, label: str = "", *, disabled: bool = False) -> Markup:
        words, css = label or self.label, f"dx-{self.name}"
        return markup.sending(words, self.name, css=css, title=self._tip, disabled=_flag(disabled))


def _as_option(sent: Any) -> Any:
    """JSON has turned an option that was a tuple into a list."""
    return tuple(sent) if isinstance(sent, list) else sent


def _flag(is_set: bool) -> str | None:
    """The value of an HTML attribute that is either there or not."""
    return "" if is_set else None
