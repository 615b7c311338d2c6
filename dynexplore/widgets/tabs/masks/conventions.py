"""The controls that choose a way of sampling, and another to compare it with."""

from dataclasses import dataclass
from typing import Any

from dynexplore.analysis.comparison import compare
from dynexplore.analysis.conventions import Call, conventions
from dynexplore.analysis.trajectory_plan import TrajectoryPlan
from dynexplore.sampling.plan.index import ChosenIndex
from dynexplore.sampling.plan.reasons import SlotRow, slot_rows
from dynexplore.sampling.presets.windows import DynamicsWindowDataset
from dynexplore.sources.contexts import Contexts
from dynexplore.widgets.controls.inputs import Options, Select, plain_options
from dynexplore.widgets.controls.layout import group
from dynexplore.widgets.controls.specs import SpecControls, WindowControls
from dynexplore.widgets.core import markup
from dynexplore.widgets.core.view import Tab
from dynexplore.widgets.tabs.masks import words
from dynexplore.widgets.tabs.masks.sampling import NothingToShow, Sampling, of_call, of_contexts, of_dataset

GIVEN, CONTEXTS, WINDOWS = "Your samples", "Contexts", "Windows"


@dataclass(frozen=True)
class ComparedConvention:
    """The convention that is compared, on the same trajectory, with the table of what differs."""

    name: str
    plan: TrajectoryPlan | None
    table: markup.Markup

    def rows_at(self, step: int) -> dict[str, SlotRow]:
        if self.plan is None or (index := self.plan.index_at(step)) is None:
            return {}
        return slot_rows(self.plan.view, index)


class Conventions:
    """``convention`` is the way of sampling on show, and ``compared`` another. ``spec`` and ``windows`` size them."""

    def __init__(self, tab: Tab, *, only_windows: bool) -> None:
        self._tab, self._state = tab, tab.state
        state, names = tab.state, list(conventions(tab.state.data, None, 1, 1))
        if only_windows or state.source:
            names = [WINDOWS if only_windows else CONTEXTS]
        elif state.subject.samples is not None:
            names = [GIVEN, *names]
        elif state.data.format == "lerobot" and "LeRobot" in names and state.subject.spec is None:
            names = ["LeRobot", *(name for name in names if name != "LeRobot"), CONTEXTS]
        else:
            names = [CONTEXTS, *names]
        self.convention = Select(tab, "convention", "Convention", options=lambda: plain_options(names))
        self.compared = Select(tab, "compare", "Compare", options=self._comparable)
        self.spec, self.windows = SpecControls(tab), WindowControls(tab)

    @property
    def shows_given(self) -> bool:
        return bool(self.convention.value == GIVEN)

    @property
    def shows_contexts(self) -> bool:
        return bool(self.convention.value == CONTEXTS)

    @property
    def involves_given(self) -> bool:
        return GIVEN in (self.convention.value, self.compared.value)

    def show(self, id: str) -> markup.Markup:
        name = self.convention.value
        return group(
            "Sampling",
            self.convention.show() if len(self.convention.options) > 1 else None,
            self.compared.show() if len(self.compared.options) > 1 else None,
            self.windows.show() if name == WINDOWS else None,
            self.spec.show_reach() if name != WINDOWS and (name != GIVEN or self.compared.value) else None,
            self._tab.guarded(lambda: self.spec.show_eligibility(self._contexts(id).step_flags))
            if name == CONTEXTS
            else None,
        )

    def sampling(self, id: str) -> Sampling:
        """The way of sampling on show. NothingToShow if it has nothing for this trajectory."""
        if not self.shows_contexts:
            return self._numbered("sampling", self.convention.value, id)
        contexts = self._contexts(id)
        return self._tab.memo("sampling", contexts, lambda: of_contexts(contexts, self._tab))

    def other(self, sampling: Sampling, id: str) -> ComparedConvention | None:
        if not (name := self.compared.value):
            return None
        memo, names = self._tab.memo, (self.convention.value, name)
        try:
            other = self._numbered("other sampling", name, id)
            plan = memo("other plan", (other, id), lambda: other.trajectory(id))
        except NothingToShow as why:
            return ComparedConvention(name, None, markup.warning(why))
        both: Any = sampling.view, other.view
        return ComparedConvention(
            name, plan, memo("compared", both, lambda: words.comparison(compare(*both), names))
        )

    def _comparable(self) -> Options:
        name = self.convention.value
        others = [] if name in (CONTEXTS, WINDOWS) else self.convention.options
        return [("with nothing", ""), *(own for own in others if own[1] not in (name, CONTEXTS))]

    def _contexts(self, id: str) -> Contexts:
        state, spec, fields = self._state, self.spec.spec, self._plotted()
        return self._tab.memo(
            "contexts",
            (state.source.step_flags if state.source else (state.data, id, fields), spec),
            lambda: Contexts(state.source or state.data.select([id]), spec, fields),
        )

    def _plotted(self) -> list[str]:
        """The fields to read where the user gave none. Cameras stay unread."""
        return [field for field, channels in self._state.channels.items() if channels]

    def _numbered(self, memo_name: str, name: str, id: str) -> Sampling:
        """Samples or windows, which unlike contexts have indices. The result is kept under ``memo_name``."""
        tab = self._tab
        if name == GIVEN:
            return tab.memo(memo_name, GIVEN, self._given_samples)
        if name == WINDOWS and self._keeps_given_windows():
            return tab.memo(memo_name, GIVEN, self._given_windows)
        state = self._state
        if self.involves_given:  # Beside the user's samples, another convention gets the same trajectories.
            data, split = state.subject.data, state.subject.samples.split
        else:
            data, split = state.selection, state.data.split_of(id)
        if id not in data:
            raise NothingToShow(
                f"Trajectory {id} is excluded or filtered out. Pick another in the Trajectories tab."
            )
        if name == WINDOWS:
            call = self._call_for_windows(split)
        else:
            spec = self.spec.spec
            settings = data, split, spec.history_length, spec.prediction_horizon
            call = tab.memo("calls", settings, lambda: conventions(*settings))[name]
        return tab.memo(memo_name, (data, call), lambda: of_call(call, data, tab))

    def _given_samples(self) -> Sampling:
        subject, code = self._state.subject, self._tab.window.references.code
        samples, mixture = subject.samples, subject.mixture
        if mixture is None:
            return of_dataset(samples, lambda: code(samples), weights=subject.weights)
        return of_dataset(
            samples, lambda: code(mixture), mixture.first_index(subject.part), subject.weights, mixture
        )

    def _given_windows(self) -> Sampling:
        subject, code = self._state.subject, self._tab.window.references.code
        return of_dataset(subject.windows, lambda: code(subject.windows), weights=subject.weights)

    def _keeps_given_windows(self) -> bool:
        """Windows that were chosen or weighted cannot be made anew, so they are shown until a control changes."""
        state, windows = self._state, self._state.subject.windows
        return (
            windows is not None
            and (state.subject.weights is not None or isinstance(windows.sample_index, ChosenIndex))
            and (windows.history_length, windows.include_prefix)
            == (state.history_length, state.include_prefix)
        )

    def _call_for_windows(self, split: str | None) -> Call:
        """What the controls do not set is as in the given windows, if there are any."""
        state, given = self._state, self._state.subject.windows
        options: dict[str, Any] = {"include_prefix": state.include_prefix, "fields": self._plotted()}
        if given is not None:
            split = None if given.split is None else split
            options["fields"] = list(given.fields)
            if given.pipeline.nan != "error":
                options["nan"] = given.pipeline.nan
        return Call(DynamicsWindowDataset, (split, state.history_length), options)
