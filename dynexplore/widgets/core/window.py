"""One explorer: its datasets and tabs. It carries out the browser's events, and sends back what has changed."""

import threading
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

from dynexplore._base.jsontext import Json
from dynexplore._base.wording import some
from dynexplore.widgets.core import header, markup
from dynexplore.widgets.core.commands import checked_labels
from dynexplore.widgets.core.follower import follow
from dynexplore.widgets.core.history import REFUSALS
from dynexplore.widgets.core.markup import Markup
from dynexplore.widgets.core.page import Page
from dynexplore.widgets.core.review import review_parts
from dynexplore.widgets.core.screen import Screen
from dynexplore.widgets.core.sender import Sender
from dynexplore.widgets.core.state import State
from dynexplore.widgets.core.subject import Subject
from dynexplore.widgets.recall import CodeReferences

MAY_BE_DRAWN_AHEAD = ("Trajectories", "Quotas", "Rejections")
MAX_ERRORS = 100
MAX_PAGES = 8  # For so many browser windows, the number of the last answered event is kept.


class WindowTab(Protocol):
    """What a window needs of a tab. ``Tab`` says what each member means."""

    handlers: dict[str, Callable[[Any], object]]

    @property
    def is_drawn_ahead(self) -> bool: ...

    def draw(self) -> Json: ...

    def probe(self) -> object: ...

    def on_opening(self) -> None: ...

    def close(self) -> None: ...


class Window:
    """Whatever changes the state does so inside ``acting``, at whose end the page is brought up to date.

    Args:
        titles_of: The tabs that apply to a dataset, and the one to open first.
        make_tab: Builds the tab of a title, for the current dataset.

    Attributes:
        part: The name of the dataset on show, among ``subjects``.
        handlers: What the header's controls do, by their names.
        watchers: Called after each change.
        extra_header: Further HTML for the header.
    """

    def __init__(
        self,
        page: Page,
        subjects: Mapping[str, Subject],
        overlay: Mapping[str, str] | None,
        titles_of: Callable[[State], tuple[Sequence[str], str]],
        make_tab: Callable[[str], WindowTab],
    ) -> None:
        self.page, self.subjects, self._overlay = page, subjects, overlay
        self._titles_of, self._make_tab = titles_of, make_tab
        self.lock, self._closing = threading.RLock(), threading.Event()
        self.errors: list[Exception] = []
        self.screen, self.references, self.sender = Screen(), CodeReferences(), Sender(page)
        self.is_displayed = False
        self.given_labels: Sequence[str] | None = None
        self.watchers: list[Callable[[], None]] = []
        self.extra_header: Callable[[], Markup | None] = lambda: None
        self.handlers: dict[str, Callable[[Any], object]] = {
            "restore": self._restore,
            "discard": lambda name: self.state.history.discard(name),
        }
        self._states: dict[str, State] = {}
        self._titles: dict[str, tuple[Sequence[str], str]] = {}
        self._tabs: dict[tuple[str, str], WindowTab] = {}
        self._answered: dict[str, int] = {}  # By browser page, the number of its last event.
        self._viewers: set[str] = set()  # The browser pages that display the explorer.
        self._place: Json = {"moveId": None}
        self._depth = self._tab_changes = 0
        self._error_notice: Markup | None = None
        self._follower = threading.Thread(
            target=follow,
            args=(self._probe, self._refresh_from_thread, self._closing),
            name="dynexplore-follow",
            daemon=True,
        )
        self.part = next(iter(subjects))
        self.title = ""

    @property
    def state(self) -> State:
        return self.state_of(self.part)

    @property
    def titles(self) -> Sequence[str]:
        return self._titles_for(self.part)[0]

    def state_of(self, part: str) -> State:
        if part not in self._states:
            self._states[part] = State(self.subjects[part], self._overlay, self._refresh_from_thread)
            self._states[part].labels = self.given_labels or self._states[part].labels
        return self._states[part]

    def tab(self, title: str) -> Any:
        """A tab of the current dataset. It computes nothing until it is first asked for."""
        if (self.part, title) not in self._tabs:
            self._tabs[self.part, title] = self._make_tab(title)
        return self._tabs[self.part, title]

    def start(self) -> None:
        """Draw the first tab, and connect to the browser."""
        self.title = self._titles_for(self.part)[1]
        tab = self.tab(self.title)
        with self.acting():
            tab.on_opening()
        self.page.on_display = self._on_display
        self.page.connect(self.receive)
        if self.state.subject.sampler:
            self._follower.start()

    def open_tab(self, title: str) -> None:
        if title not in self.titles:
            raise KeyError(f"There is no tab {title!r} here. The tabs are {', '.join(self.titles)}.")
        with self.acting():
            self._show(title)
            self._tab_changes += 1

    def open(self, id: str, step: int = 0) -> None:
        """Go to a place, in the Trajectories tab if there is one."""
        self.state.go(id, step)
        if "Trajectories" in self.titles:
            self.open_tab("Trajectories")

    def show_part(self, part: str) -> None:
        """Show another dataset. Each keeps its place and its decisions."""
        if part not in self.subjects:
            raise KeyError(f"There is no part {part!r}. The parts are {some(self.subjects)}.")
        if part != self.part:
            self.part = part
            self.sender.clear()
            self.page.put({name: None for name in self.page.parts if name.startswith("tab/")})
            self._show(self.title if self.title in self.titles else self._titles_for(part)[1])
            if self.is_displayed:
                self.state.measuring.start_if_small()

    @contextmanager
    def acting(self) -> Iterator[None]:
        """Hold the lock, and refresh the page at the end. An exception inside is shown and added to ``errors``."""
        with self.lock:
            if not self._depth:
                self._error_notice = None
            self._depth += 1
            try:
                yield
            except Exception as error:
                self._error_notice = self.report(error)
            finally:
                self._depth -= 1
                self.refresh()

    def show_work(self, progress: Markup) -> None:
        """Show the progress of long work, until the next refresh."""
        self.page.put({"work": progress})

    def report(self, error: Exception) -> Markup:
        """Add an exception to ``errors``, and return the HTML that shows it."""
        traceback.clear_frames(error.__traceback__)
        self.errors.append(error)
        del self.errors[:-MAX_ERRORS]
        return markup.tag("div", f"{type(error).__name__}: {error}", css="dx-error", role="alert")

    def receive(self, event: Json) -> None:
        """Carry out an event of the page, for the dataset that was on show when it was made."""
        with self.lock:
            notice = self._error_notice
            with self.acting():
                # Merely looking around leaves an error on show.
                if event["type"] in ("step", "go", "screen"):
                    self._error_notice = notice
                # The page moves to the end, so that those which have been silent the longest are forgotten.
                self._answered.pop(event["page"], None)
                self._answered = dict(
                    [*self._answered.items(), (event["page"], event["number"])][-MAX_PAGES:]
                )
                self._carry_out(event, self.state_of(event["part"]))

    def refresh(self) -> None:
        """Send the page whatever has changed. Inside ``acting`` this is left to its end."""
        with self.lock:
            if self._depth or self._closing.is_set() or not self.title:
                return
            self._depth += 1
            try:
                self.state.catch_up()
                # A review excludes steps all the time, so those count only once the Overview shows the numbers.
                self.state.measuring.catch_up(self.state.data, with_cuts=self.title == "Overview")
                if failure := self.sender.failure:
                    self.sender.failure, self._error_notice = None, self.report(failure)
                self.page.put(self._parts())
            except Exception as error:
                # The page must still hear that its events were read, and why nothing else has changed.
                if "common" not in self.page.parts:
                    raise
                common = self.page.parts["common"] | {"notices": self.report(error)}
                self.page.put({"common": common, "answered": self._answered.copy(), "work": None})
            finally:
                self._depth -= 1
            for watcher in self.watchers:
                watcher()

    def close(self) -> None:
        if self._closing.is_set():
            return
        self._closing.set()
        if self._follower.is_alive() and self._follower is not threading.current_thread():
            self._follower.join()
        self.sender.close()
        for tab in self._tabs.values():
            tab.close()
        for state in self._states.values():
            state.close()
        self.references.clear()
        self.page.parts = {}

    def _carry_out(self, event: Json, state: State) -> None:
        is_on_show = event["part"] == self.part
        match event["type"]:
            case "go":
                state.follow(event["id"], event["step"], event["zoom"])
                if is_on_show and event["tab"] != self.title:
                    self._show(event["tab"])
            case "step" if event["moveId"] == self._move_id():  # Otherwise the page has yet to follow a move.
                state.follow(event["id"], event["step"], event["zoom"])
            case "control" if is_on_show or not event["tab"]:
                (self.tab(event["tab"]) if event["tab"] else self).handlers[event["name"]](event["value"])
            case "decide":
                with self._refusing(REFUSALS, " Nothing was decided."):
                    state.decide(event["command"])
            case "save":
                with self._refusing((OSError, ValueError), " Nothing was written."):
                    state.history.save(event["path"])
            case "leftovers":
                state.history.add_leftovers(event["name"], event["commands"])
            case "labels":
                state.labels = checked_labels(event["labels"])
            case "measure":
                state.measuring.start()
            case "screen":
                self.screen = Screen.of(event)
                self._viewers.add(event["page"])
                self._on_display()
            case "gone":  # The cell was run again or cleared. The pictures would only fill memory.
                self._viewers.discard(event["page"])
                if not self._viewers:
                    self.is_displayed = False
                    self.sender.clear()

    @contextmanager
    def _refusing(self, kinds: tuple[type[Exception], ...], consequence: str) -> Iterator[None]:
        """Show these exceptions as a warning. They come from the user's input, so they are not added to ``errors``."""
        try:
            yield
        except kinds as error:
            self._error_notice = markup.warning(error.args[0] if len(error.args) == 1 else error, consequence)

    def _restore(self, name: str) -> None:
        with self._refusing((ValueError,), " Nothing was restored."):
            self.state.history.restore(name)
        self.state.relist()

    def _titles_for(self, part: str) -> tuple[Sequence[str], str]:
        if part not in self._titles:
            self._titles[part] = self._titles_of(self.state_of(part))
        return self._titles[part]

    def _show(self, title: str) -> None:
        is_new, self.title = (self.part, title) not in self._tabs, title
        if is_new:
            self.tab(title).on_opening()

    def _on_display(self) -> None:
        if not self.is_displayed:
            with self.acting():
                self.is_displayed = True
                self.state.measuring.start_if_small()

    def _move_id(self) -> str:
        """A text that changes whenever the kernel moves to another place, which the page then has to follow."""
        return f"{self.part} {self.state.moves} {self._tab_changes}"

    def _probe(self) -> object:
        return header.engine_state(self.state), [tab.probe() for tab in list(self._tabs.values())]

    def _parts(self) -> Json:
        state, parts = self.state, dict[str, Any]()
        for title in self.titles:
            # A hidden tab that is drawn ahead can be opened while a cell runs.
            is_early = self.is_displayed and title in MAY_BE_DRAWN_AHEAD and self.tab(title).is_drawn_ahead
            if title == self.title or is_early:
                parts |= self.tab(title).draw()
        if self._place["moveId"] != self._move_id():
            self._place = {"moveId": self._move_id(), "part": self.part, "after": self._answered.copy()}
        place = {"id": state.trajectory, "step": state.step, "zoom": state.zoom, "tab": self.title}
        own = {"common": self._common(), "place": self._place | place, "answered": self._answered.copy()}
        return parts | review_parts(state) | own | {"work": None}

    def _common(self) -> Json:
        own = header.common_part(self.state)
        return own | {
            "part": self.part,
            "titles": list(self.titles),
            "header": markup.join(self.extra_header(), own["header"]),
            "notices": markup.join(own["notices"], self._error_notice),
            "areLabelsGiven": self.given_labels is not None,
        }

    def _refresh_from_thread(self, *, may_skip: bool = False) -> None:
        """With ``may_skip``, give up if the lock is taken, since its holder may be waiting for this thread's work."""
        # Whoever closes the explorer may hold the lock too while it waits for this thread.
        while not self._closing.is_set():
            if self.lock.acquire(timeout=0 if may_skip else 0.1):
                try:
                    self.refresh()
                finally:
                    self.lock.release()
                return
            if may_skip:
                return
