"""The base of the explorer and of each tab.

A tab has one way to change what it shows: ``render`` writes all of it from the state, as HTML. Controls only
change that state. So Python, the pointer and the controls cannot disagree.
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import traitlets

from dynexplore._base.jsontext import Json
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.io import files
from dynexplore.plots import style
from dynexplore.widgets.core.markup import Markup
from dynexplore.widgets.core.memo import Memo
from dynexplore.widgets.core.page import Page
from dynexplore.widgets.core.state import State
from dynexplore.widgets.core.subject import subjects_of
from dynexplore.widgets.core.window import Window, WindowTab


class View(Page):
    """A widget over a dataset.

    Attributes:
        trajectory: The ID being looked at. A trait, like ``step``; both can be set and observed.
    """

    trajectory = traitlets.Unicode(None, allow_none=True)
    step = traitlets.CInt(0)
    window: Window

    @property
    def state(self) -> State:
        return self.window.state

    @property
    def errors(self) -> list[Exception]:
        """The exceptions of failed callbacks, which the widget shows as well."""
        return self.window.errors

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

    def close(self) -> None:
        """Free the widget, its pictures and its threads. Unsaved decisions stay in their draft."""
        if self.comm is not None:
            self.window.close()
            self.layout.close()
        super().close()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.state.data.name!r}: run this cell in JupyterLab to use it>"

    def _new_window(
        self,
        subject: Any,
        spec: Any,
        overlay: Mapping[str, str] | None,
        titles_of: Callable[[State], tuple[Sequence[str], str]],
        make_tab: Callable[[str], WindowTab],
    ) -> Window:
        subjects = {
            name: dataclasses.replace(own, spec=spec or own.spec)
            for name, own in subjects_of(subject).items()
        }
        return Window(self, subjects, overlay, titles_of, make_tab)

    def _show_place(self) -> None:
        with self.hold_trait_notifications():
            self.trajectory, self.step = self.state.trajectory, self.state.step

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
        if change["new"] != getattr(self.state, change["name"]):
            with self.window.acting():
                self.state.go(**{change["name"]: change["new"]})


class Tab(View):
    """One tab of an explorer's ``Window`` or, given anything else, a widget of its own.

    Attributes:
        handlers: What each of its controls does with a value from the page, by its name.
    """

    title: ClassVar[str]

    def __init__(self, subject: Any, spec: Any = None, *, overlay: Mapping[str, str] | None = None) -> None:
        is_alone = not isinstance(subject, Window)
        super().__init__(None if is_alone else subject.page)
        self.window = (
            self._new_window(subject, spec, overlay, lambda _: ([self.title], self.title), lambda _: self)
            if is_alone
            else subject
        )
        if is_alone:  # It has no control that would lead to a mixture's other parts.
            self.window.subjects = {self.window.part: self.window.subjects[self.window.part]}
        self._state, self.memo = self.window.state, Memo()
        self.handlers: dict[str, Callable[[Any], object]] = {}
        self._attached: Json = {}
        self._page_facts: Json = {}
        self.build()
        self.window.watchers.append(self._show_place)
        if is_alone:
            self.window.start()

    def build(self) -> None:
        """Create the tab's controls, once."""

    def render(self) -> Markup:
        """The tab's HTML. It must not change the state."""
        raise NotImplementedError

    def on_opening(self) -> None:
        """Called when the tab is first shown."""

    def probe(self) -> object:
        """For a tab that stays current while a cell runs: something that changes whenever the tab should."""
        return None

    @property
    def is_drawn_ahead(self) -> bool:
        """Whether it is drawn while hidden too, so that it can be opened while a cell runs."""
        return False

    @property
    def state(self) -> State:
        return self._state

    @property
    def theme(self) -> style.Theme:
        return self.window.screen.theme

    @property
    def width(self) -> int:
        """The pixels of the main column."""
        return self.window.screen.main_width

    def draw(self) -> Json:
        """The parts that make up the tab."""
        self._attached, self._page_facts = {}, {"isLive": self.is_drawn_ahead}
        html = self.guarded(self.render)
        return self._attached | {f"tab/{self.title}": self._page_facts | {"html": html}}

    def attach(self, name: str, part: object) -> None:
        """During ``render``: send a large part beside the HTML, which is then sent again only if it changes."""
        self._attached[name] = part

    def tell_page(self, **facts: object) -> None:
        """During ``render``: add to what the page's scripts know of this tab."""
        self._page_facts |= facts

    def guarded(self, render: Callable[[], Markup | None]) -> Markup | None:
        """A section, or its error in its place. The controls around it then still lead elsewhere."""
        try:
            return render()
        except Exception as error:
            return self.window.report(error)

    def code_of(self, data: TrajectorySet) -> str:
        """Python for a dataset: by its path where that is enough."""
        # A URL may need options that must not be written out.
        if data.path is None or not data.is_whole or files.is_remote(data.path):
            return self.window.references.code(data)
        here = Path.cwd()
        path = data.path.relative_to(here) if data.path.is_relative_to(here) else data.path
        return f"dx.open_dataset({str(path)!r})"

    def close(self) -> None:
        if hasattr(self, "memo"):
            self.memo.clear()
            self._attached = {}
        super().close()
