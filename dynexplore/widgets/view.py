"""The base of the explorer and of each tab.

A view has one way to change what it shows: ``render`` sets every widget from the shared state. Controls
only change that state. So Python, the pointer and the controls cannot disagree. Words and pictures are
sent together when ``render`` ends, so no new title stands over an old picture while the next is drawn.
"""

import secrets
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from importlib.resources import files
from typing import Any

import anywidget
import ipywidgets
import traitlets
from IPython.display import display

from dynexplore.data.trajectories import TrajectorySet
from dynexplore.widgets import markup
from dynexplore.widgets.memo import Memo
from dynexplore.widgets.parts import OnceButton, html
from dynexplore.widgets.saving import SaveBar
from dynexplore.widgets.state import State

FOLLOW_SECONDS = 1
FOLLOW_SHARE = 0.05  # Of the kernel's time, at most, goes into keeping a view current.
# No slider is held back: in one message with its value, a new bound can reach the page too late and clamp it.
_HELD = (ipywidgets.HTML, anywidget.AnyWidget)
STYLE = f"<style>{files(__package__).joinpath('style.css').read_text('utf-8')}</style>"
NO_KERNEL = (
    "Run this cell to use the explorer. It needs a running kernel, and is not saved with the notebook."
)


class Displayed(ipywidgets.VBox):
    """A widget that leaves a hint in a saved notebook. The hint is hidden for as long as the widget is on the page."""

    def style_sheet(self) -> ipywidgets.HTML:
        self._hint = f"dx-hint-{secrets.token_hex(4)}"
        hiding = f"<style>.{self._hint}, .jp-OutputArea-child:has(.{self._hint}) {{ display: none }}</style>"
        return html(STYLE + hiding, "dx-hidden")

    def _ipython_display_(self) -> None:
        if self.comm is None:
            display({"text/plain": repr(self)}, raw=True)  # type: ignore[no-untyped-call]
            return
        if hasattr(self, "_hint"):
            display(
                {"text/html": markup.tag("p", markup.tag("b", NO_KERNEL), css=self._hint), "text/plain": ""},
                raw=True,
            )  # type: ignore[no-untyped-call]
        display(self._repr_mimebundle_(), raw=True)  # type: ignore[no-untyped-call]


class View(Displayed):
    """A widget over a dataset, or over the state of the explorer that it is part of.

    Attributes:
        trajectory: The ID being looked at. A trait, like ``step``; both can be set and observed.
        saving: The controls ``undo``, ``path`` and ``save``, which appear with the first decision.
    """

    trajectory = traitlets.Unicode(None, allow_none=True)
    step = traitlets.CInt(0)

    def __init__(self, subject: Any, spec: Any = None, *, overlay: Mapping[str, str] | None = None) -> None:
        self._owns_state = not isinstance(subject, State)
        self.state: State = State(subject, spec, overlay) if self._owns_state else subject
        super().__init__()
        self.memo = Memo()
        self.shown = True
        self._rendering = self._is_stale = False
        self._holding = ExitStack()
        self._closing = threading.Event()
        self._followers: list[threading.Thread] = []
        self._banner = html()
        self.add_class("dx")
        self.saving = SaveBar(self) if self._owns_state else None
        self.children = [*([self.style_sheet()] if self._owns_state else []), self._banner, *self.build()]
        if self.saving and self.saving.box not in self.children:
            self.children += (self.saving.box,)
        self._held = [part for part in parts_of(self) if isinstance(part, _HELD)]
        self.state.listeners.append(self.refresh)
        self.refresh()
        for follower in self._followers:
            follower.start()

    def build(self) -> Sequence[ipywidgets.Widget]:
        """Create the view's widgets, once."""
        raise NotImplementedError

    def render(self) -> None:
        """Make the widgets show the state. It must not change the state."""
        raise NotImplementedError

    @property
    def errors(self) -> list[Exception]:
        """The exceptions of failed callbacks, which the widget shows as well."""
        return self.state.errors

    @property
    def cleaned(self) -> TrajectorySet:
        """The whole dataset with every decision that was made here, whatever the filters."""
        return self.state.cleaned

    @property
    def selection(self) -> TrajectorySet:
        """The trajectories of ``cleaned`` that pass the filters: ready to train on."""
        return self.state.selection

    @property
    def source(self) -> Any:
        """The source on show, if one was given. For an engine, the snapshot of its episodes."""
        return self.state.source

    def refresh(self, *, even_if_hidden: bool = False) -> None:
        with self.state.lock:
            if self._rendering or self._closing.is_set():
                return
            self._rendering = True
            try:
                with self.hold_trait_notifications():
                    self.trajectory, self.step = self.state.trajectory, self.state.step
                # The page can switch tabs while the kernel is busy, so a hidden one says that it is out of date.
                self._is_stale = not (self.shown or even_if_hidden)
                if self._is_stale:
                    self.add_class("dx-stale")
                    return
                with self._holding, self._reporting():
                    for widget in self._held:
                        self._holding.enter_context(widget.hold_sync())
                    self._banner.value = ""
                    if self.saving:
                        self.saving.render()
                    self.render()
                if "dx-stale" in self._dom_classes:
                    self.remove_class("dx-stale")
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
        if isinstance(control, ipywidgets.Button | OnceButton):
            control.on_click(lambda _: self.act(lambda: run(None)))
        else:
            control.observe(lambda change: self.act(lambda: run(change["new"])), "value")
        return control

    def follow(self, probe: Callable[[], object]) -> None:
        """Render again whenever ``probe()`` changes, until the view is closed.

        That goes on while a cell runs, and while the tab is hidden: a busy kernel does not hear that it was opened.
        """

        def watch(seen: object) -> None:
            pause: float = FOLLOW_SECONDS
            while not self._closing.wait(pause):
                try:
                    now = probe()
                except Exception as error:  # Rendering meets it too, and reports it once.
                    now = repr(error)
                if (now != seen or self._is_stale) and self.state.lock.acquire(timeout=FOLLOW_SECONDS):
                    seen, start = now, time.thread_time()
                    try:
                        self.refresh(even_if_hidden=True)
                    finally:
                        self.state.lock.release()
                    pause = max(FOLLOW_SECONDS, (time.thread_time() - start) / FOLLOW_SHARE)

        self._followers.append(
            threading.Thread(target=watch, args=(probe(),), name="dynexplore-follow", daemon=True)
        )

    def close(self) -> None:
        """Free the view and every widget and thread in it."""
        if self.comm is not None and hasattr(self, "_held"):
            self._closing.set()
            for follower in self._followers:
                if follower.is_alive() and follower is not threading.current_thread():
                    follower.join()
            if self.refresh in self.state.listeners:
                self.state.listeners.remove(self.refresh)
            if self._owns_state:
                self.state.close()
            self.memo.clear()
            for part in list(parts_of(self)):
                part.close()
        super().close()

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


def parts_of(widget: ipywidgets.Widget) -> Iterator[ipywidgets.Widget]:
    """Every widget in ``widget``. An inner view counts as one, since it looks after its own."""
    members = (
        *getattr(widget, "children", ()),
        getattr(widget, "layout", None),
        getattr(widget, "style", None),
    )
    for part in members:
        if isinstance(part, ipywidgets.Widget):
            if not isinstance(part, View):
                yield from parts_of(part)
            yield part
