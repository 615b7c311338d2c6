"""The base of the explorer and of each tab.

A view has one way to change what it shows: ``render`` sets every widget from the shared state. Controls
only change that state. So Python, the pointer and the stock controls cannot disagree. Words and pictures
are sent together when ``render`` ends, so no new title stands over an old picture while the next is drawn.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib.resources import files
from typing import Any

import ipywidgets
import traitlets

from dynexplore.data.trajectories import TrajectorySet
from dynexplore.widgets import markup
from dynexplore.widgets.state import Memo, State

FOLLOW_SECONDS = 1
_HELD = (
    ipywidgets.HTML,
    ipywidgets.Image,
    ipywidgets.IntSlider,
    ipywidgets.IntRangeSlider,
    ipywidgets.BoundedIntText,
    ipywidgets.Play,
)
STYLE = f"<style>{files(__package__).joinpath('style.css').read_text('utf-8')}</style>"


class View(ipywidgets.VBox):
    """A widget over a dataset, or over the state of the explorer that it is part of.

    Attributes:
        trajectory: The ID being looked at. A trait, like ``step``; both can be set and observed.
        errors: The exceptions of failed callbacks, which the widget shows as well.
    """

    trajectory = traitlets.Unicode(None, allow_none=True)
    step = traitlets.CInt(0)

    def __init__(self, subject: Any, spec: Any = None) -> None:
        self._owns_state = not isinstance(subject, State)
        self.state: State = State(subject, spec) if self._owns_state else subject
        super().__init__()
        self.memo = Memo()
        self.shown = True
        self._rendering = False
        self._holding = ExitStack()
        self._closing = threading.Event()
        self._banner = html()
        self.add_class("dx")
        body = self.build()
        self.children = [*([html(STYLE, "dx-hidden")] if self._owns_state else []), self._banner, *body]
        self._held = [part for part in _parts(self) if isinstance(part, _HELD)]
        self.state.listeners.append(self.refresh)
        self.refresh()

    def build(self) -> Sequence[ipywidgets.Widget]:
        """Create the view's widgets, once."""
        raise NotImplementedError

    def render(self) -> None:
        """Make the widgets show the state. It must not change the state."""
        raise NotImplementedError

    @property
    def errors(self) -> list[Exception]:
        return self.state.errors

    @property
    def selection(self) -> TrajectorySet:
        """The trajectories that pass the filters, in their current splits: ready to train on."""
        return self.state.selection

    @property
    def source(self) -> Any:
        """The source on show, if one was given. For an engine, the snapshot of its episodes."""
        return self.state.source

    def refresh(self) -> None:
        with self.state.lock:
            if self._rendering or self._closing.is_set():
                return
            self._rendering = True
            try:
                with self.hold_trait_notifications():
                    self.trajectory, self.step = self.state.trajectory, self.state.step
                if self.shown:
                    with self._holding, self._reporting():
                        for widget in self._held:
                            self._holding.enter_context(widget.hold_sync())
                        self._banner.value = ""
                        self.render()
            finally:
                self._rendering = False

    def flush(self) -> None:
        """Send what this render has changed so far, ahead of some long work."""
        self._holding.close()

    def act(self, action: Callable[[], object]) -> None:
        """Run what a control asked for. A failure is shown and kept, never swallowed."""
        with self.state.lock:
            if not self._rendering:
                with self._reporting():
                    action()

    def on(self, control: Any, action: Callable[[Any], object] | None = None) -> Any:
        """Call ``action`` with a control's new value, or for a click. The default only renders again."""
        run = action or (lambda _: self.refresh())
        if isinstance(control, ipywidgets.Button):
            control.on_click(lambda _: self.act(lambda: run(None)))
        else:
            control.observe(lambda change: self.act(lambda: run(change["new"])), "value")
        return control

    def follow(self, probe: Callable[[], object]) -> None:
        """Render again whenever ``probe()`` changes, also while a cell runs, until the view is closed."""

        def watch(seen: object) -> None:
            while not self._closing.wait(FOLLOW_SECONDS):
                try:
                    now = probe() if self.shown else seen
                except Exception as error:  # Rendering meets it too, and reports it once.
                    now = repr(error)
                if now != seen:
                    seen = now
                    self.act(self.refresh)

        threading.Thread(target=watch, args=(probe(),), name="dynexplore-follow", daemon=True).start()

    def close(self) -> None:
        """Free the view and every widget in it."""
        if self.comm is not None and hasattr(self, "_banner"):
            self._closing.set()
            if self.refresh in self.state.listeners:
                self.state.listeners.remove(self.refresh)
            self.memo.clear()
            if self._owns_state:
                self.state.memo.clear()
            for part in list(_parts(self)):
                part.close()
        super().close()

    def _repr_mimebundle_(self, **options: Any) -> Any:
        return super()._repr_mimebundle_(**options) if self.comm else {"text/plain": repr(self)}

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.state.data.name!r}: run this cell in JupyterLab to use it>"

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.state.record(error)
            self._banner.value = markup.tag(
                "div", f"{type(error).__name__}: {error}", css="dx-error", role="alert"
            )

    @traitlets.validate("trajectory")
    def _known_trajectory(self, proposal: Any) -> Any:
        if proposal["value"] != self.state.trajectory:
            self.state.data.index(proposal["value"])
        return proposal["value"]

    @traitlets.validate("step")
    def _clamped_step(self, proposal: Any) -> int:
        return int(max(0, min(proposal["value"], self.state.last_step)))

    @traitlets.observe("trajectory", "step")
    def _go(self, change: Any) -> None:
        self.state.go(**{change["name"]: change["new"]})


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


def _parts(widget: ipywidgets.Widget) -> Iterator[ipywidgets.Widget]:
    """Every widget in ``widget``. An inner view counts as one, since it looks after its own."""
    own = *getattr(widget, "children", ()), getattr(widget, "layout", None), getattr(widget, "style", None)
    for part in own:
        if isinstance(part, ipywidgets.Widget):
            if not isinstance(part, View):
                yield from _parts(part)
            yield part
