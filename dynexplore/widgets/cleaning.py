"""The controls that exclude, trim and label the trajectory on show."""

import json
from typing import Any

import ipywidgets
import pandas as pd

from dynexplore._base.wording import shorten
from dynexplore.analysis.quality.table import moving_steps
from dynexplore.widgets import markup
from dynexplore.widgets.canvas import Event
from dynexplore.widgets.parts import OnceButton, classed, column, html, row, show
from dynexplore.widgets.player import Player
from dynexplore.widgets.view import View

KEYS = "X excludes · T trims · L labels · U undoes · Ctrl-drag or [ ] marks steps"


class Cleaning:
    """``reason`` and ``exclude``; ``trim``; and ``text``, such as ``quality=2``, with ``label``."""

    def __init__(self, view: View, player: Player) -> None:
        self._state, self._player = view.state, player
        # A source's episodes are fixed when it is made.
        self.is_possible = view.state.subject.sampler is None
        self.reason = classed(ipywidgets.Text(placeholder="Reason"), "dx-reason-text")
        self.text = classed(ipywidgets.Text(placeholder="name=value"), "dx-label-text")
        self.exclude = view.on(
            OnceButton("Exclude", "X", "dx-exclude"), lambda _: self._exclude(player.marked)
        )
        self.trim = view.on(
            OnceButton("Trim", "Exclude the idle start and end (T)", "dx-trim"), lambda _: self._trim()
        )
        self.label = view.on(
            OnceButton("Label", "Add this to the trajectory's metadata (L)", "dx-label"),
            lambda _: self._label(),
        )
        self._complaint = html()
        controls = row(row(self.reason, self.exclude), self.trim, row(self.text, self.label))
        self.box = column(controls, self._complaint, css="dx-cleaning")
        show(self.box, self.is_possible)
        player.can_mark, player.letters = self.is_possible, list("xtlu") if self.is_possible else []
        player.observe(lambda _: view.act(view.refresh), "marked")
        self._shown: str | None = None
        self._arrow_went_to: str | None = None
        self._was_refused = False
        for control in (self.exclude, self.trim, self.label):
            control.on_late_click = self._refuse

    def render(self, id: str) -> None:
        state, marked = self._state, self._player.marked
        if marked and (marked[2] if marked[2:] else self._shown) != id:
            self._player.marked = None
        if id != self._arrow_went_to:
            self._arrow_went_to = None
        self._shown = id
        for control in (self.exclude, self.trim, self.label):
            control.is_about(id)
        if stretch := self._stretch(self._player.marked):
            self.exclude.description = f"Exclude steps {stretch[0]:,}–{stretch[1] - 1:,}"
        else:
            self.exclude.description = "Take it back" if id in state.listing.dropped else "Exclude trajectory"
        kept, share = self._kept(id), state.measuring.share
        show(self.trim, state.measuring.is_possible)
        self.trim.disabled = share is not None and kept is None
        if kept:
            self.trim.description = f"Trim to {kept[0]:,}–{kept[1] - 1:,}"
        else:
            self.trim.description = {None: "Measure idle ends", 1: "Nothing to trim"}.get(share, "Measuring…")  # type: ignore[arg-type]

    def follow_arrow(self) -> None:
        """The keys after an arrow are meant for where it went, even if the page does not show that yet."""
        self._arrow_went_to = self._state.trajectory

    def press(self, event: Event) -> None:
        """A key decides about the trajectory that was on the page or that an arrow went to, or about none."""
        if event["key"] == "u" and self._was_refused:  # It was meant for the key that did nothing.
            self._say(
                "Nothing was undone, since the key before did nothing. Press U again to undo the last decision."
            )
        elif event["key"] == "u":
            self._say("")
            self._state.history.undo()
        elif not self._is_meant(event):
            self._refuse()
        elif event["key"] == "x":
            self._exclude(event["marked"])
        elif event["key"] == "t":
            self._trim()
        elif event["key"] == "l":
            self._label()

    def _is_meant(self, event: Event) -> bool:
        """Whether a key was meant for the current trajectory. A mark belongs to the picture that it was made on."""
        if event["key"] == "x" and event["marked"]:
            return bool(event["id"] == self._state.trajectory)
        return self._state.trajectory in (event["id"], self._arrow_went_to)

    def _refuse(self) -> None:
        self._say(
            f"A key or click came before trajectory {self._state.trajectory} was on show, and did nothing."
        )
        self._was_refused = True

    def _say(self, complaint: str) -> None:
        """It stays until the next decision."""
        self._complaint.value, self._was_refused = markup.warning(complaint) if complaint else "", False

    def _stretch(self, marked: Any) -> tuple[int, int] | None:
        """The marked steps, if they are this trajectory's. A state's final row is no step, and counts as the last."""
        id = self._state.trajectory or ""
        if not marked or (marked[2] if marked[2:] else self._shown) != id:
            return None
        length = self._state.data.length_of(id)
        return min(marked[0], length - 1), min(marked[1], length)

    def _exclude(self, marked: Any) -> None:
        state, id, reason = self._state, self._state.trajectory or "", self.reason.value.strip()
        dropped, self._arrow_went_to = dict(state.listing.dropped), None  # An arrow counts for one X.
        self._say("")
        if stretch := self._stretch(marked):
            self._player.marked = None
            if not state.data.decisions.kept_of(id, *stretch):
                return
            words = f"excluded steps {stretch[0]:,} to {stretch[1] - 1:,} of {id}"
            state.history.decide(words, state.data.exclude(steps={id: [stretch]}, reason=reason))
        elif id in dropped:
            del dropped[id]
            state.history.decide(f"took {id} back", dropped=dropped)
        else:
            state.history.decide(f"excluded {id}", dropped=dropped | {id: reason})
            state.go(state.listing.neighbour(id, 1))

    def _kept(self, id: str) -> tuple[int, int] | None:
        """The steps between the idle ends, if those are measured and not yet excluded."""
        state, measured = self._state, self._state.listing.measured
        if measured is None or "idle_start" not in measured or pd.isna(measured["idle_start"][id]):
            return None
        idle = int(measured["idle_start"][id]), int(measured["idle_end"][id])
        kept = state.memo("moving", (id, idle), lambda: moving_steps(state.subject.data, id, *idle))
        left = state.data.decisions.kept(id, state.data.length_of(id))
        return kept if kept and left and (left[0][0] < kept[0] or left[-1][1] > kept[1]) else None

    def _trim(self) -> None:
        state, id = self._state, self._state.trajectory or ""
        state.measuring.start()
        self._say("")
        if kept := self._kept(id):
            state.history.decide(
                f"trimmed {id} to steps {kept[0]:,} to {kept[1] - 1:,}",
                state.data.trim({id: kept}, reason="idle"),
            )

    def _label(self) -> None:
        state, id = self._state, self._state.trajectory or ""
        name, equals, text = (part.strip() for part in self.text.value.partition("="))
        if not name or (equals and not text):
            self._say("Type a label first, such as quality=2, task=pick the cup or success.")
            return
        self._say("")
        value = _value(text) if equals else True
        state.history.decide(
            f"labelled {id} with {shorten(name, 30)} = {value!r}", state.data.label(id, **{name: value})
        )


def _value(text: str) -> object:
    """A finite number or a flag, where the text spells one. Otherwise the text."""
    try:
        value = json.loads(text.lower(), parse_constant=lambda _: text)
    except ValueError:
        return text
    return value if isinstance(value, int | float) and abs(value) < float("inf") else text
