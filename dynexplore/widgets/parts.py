"""The small widgets that the tabs are made of."""

from collections.abc import Callable, Sequence
from importlib.resources import files
from typing import Any

import anywidget
import ipywidgets
import traitlets

from dynexplore.widgets import markup


def script(*names: str) -> str:
    """The JavaScript of a widget, from its files."""
    return "\n".join(
        files(__package__).joinpath(f"js/{name}.js").read_text("utf-8") for name in ("common", *names)
    )


class OnceButton(anywidget.AnyWidget):
    """A button for an action that must not happen twice by accident, such as excluding whatever comes next."""

    _esm = script("once")
    description = traitlets.Unicode().tag(sync=True)
    disabled = traitlets.Bool(False).tag(sync=True)
    turn = traitlets.Int(0).tag(sync=True)

    def __init__(self, description: str, tooltip: str = "", css: str = "") -> None:
        super().__init__(description=description, tooltip=tooltip)
        self._callbacks: list[Callable[[Any], object]] = []
        self._about: object = None
        self.on_late_click: Callable[[], object] = lambda: None
        classed(self, f"dx-once {css}")
        self.on_msg(self._receive)

    def on_click(self, callback: Callable[[Any], object]) -> None:
        self._callbacks.append(callback)

    def is_about(self, subject: object) -> None:
        """Say what a click would act on. Once that changes, a click from before the page knew does not count."""
        if subject != self._about:
            self._about, self.turn = subject, self.turn + 1

    def click(self) -> None:
        for callback in self._callbacks:
            callback(self)
        self.turn += 1  # The page learns of it after it has got the click's result.

    def _receive(self, _: object, event: dict[str, int], __: object) -> None:
        if event["turn"] == self.turn:
            self.click()
        else:
            self.on_late_click()


def html(value: str = "", css: str = "") -> ipywidgets.HTML:
    return classed(ipywidgets.HTML(value), css)


def row(*children: ipywidgets.Widget, css: str = "") -> ipywidgets.HBox:
    return classed(ipywidgets.HBox(children), f"dx-row {css}")


def column(*children: ipywidgets.Widget, css: str = "") -> ipywidgets.VBox:
    return classed(ipywidgets.VBox(children), css)


def heading(text: str) -> ipywidgets.HTML:
    return html(markup.escape(text), "dx-heading")


def button(description: str, tooltip: str = "", css: str = "") -> ipywidgets.Button:
    return classed(ipywidgets.Button(description=description, tooltip=tooltip or description), css)


def classed(widget: Any, css: str) -> Any:
    for name in css.split():
        widget.add_class(name)
    return widget


def show(widget: ipywidgets.Widget, visible: object) -> None:
    widget.layout.display = None if visible else "none"


def offer(control: Any, options: Sequence[Any], value: Any) -> None:
    """Set a list control's options and value, sending the options only if they changed."""
    with control.hold_sync():
        if control.options != tuple(options):
            control.options = tuple(options)
        control.value = value


def group(title: str, *children: ipywidgets.Widget, css: str = "") -> ipywidgets.VBox:
    """Controls under a heading, for a tab's side column."""
    return column(heading(title), *children, css=f"dx-form dx-group {css}")


def body(side: Sequence[ipywidgets.Widget], main: Sequence[ipywidgets.Widget]) -> ipywidgets.HBox:
    """A tab's controls beside its picture, or under it in a narrow window."""
    return row(column(*side, css="dx-side"), column(*main, css="dx-main"), css="dx-body")
