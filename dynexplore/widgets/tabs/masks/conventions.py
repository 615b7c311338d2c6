"""The controls that choose a way of sampling, and another to compare it with."""

from dataclasses import dataclass
from typing import Any

from dynexplore.analysis.comparison import compare
from dynexplore.analysis.conventions import Call, conventions
from dynexplore.analysis.trajectory_plan import TrajectoryPlan
from dynexplore.sampling.plan.index import Chosen
from dynexplore.sampling.plan.reasons import SlotRow, slot_rows
from dynexplore.sampling.presets.windows import DynamicsWindowDataset
from dynexplore.sources.contexts import Contexts
from dynexplore.widgets.controls.inputs import Options, Select
from dynexplore.widgets.controls.layout import group
from dynexplore.widgets.controls.specs import SpecControls, WindowControls
from dynexplore.widgets.core import markup
from dynexplore.widgets.core.view import Tab
from dynexplore.widgets.tabs.masks import words
from dynexplore.widgets.tabs.masks.sampling import NothingToShow, Sampling, of_call, of_contexts, of_dataset

GIVEN, CONTEXTS, WINDOWS = "Your samples", "Contexts", "Windows"


@dataclass(frozen=True)
class Other:
    """The convention that is compared, on the same trajectory, with the table of what differs."""

    name: str
    plan: TrajectoryPlan | None
    table: markup.Markup

    def rows_at(self, step: int) -> dict[str, SlotRow]:
        if self.plan is None or (index := self.plan.index_at(step)) is None:
            return {}
        return slot_rows(self.plan.view, index)


class Conventions:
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
        self.convention = Select(
            tab, "convention", "Convention", options=lambda: [(own, own) for own in names]
        )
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

    def other(self, sampling: Sampling, id: str) -> Other | None:
        if not (name := self.compared.value):
            return None
        memo, names = self._tab.memo, (self.convention.value, name)
        try:
            other = self._numbered("other sampling", name, id)
            plan = memo("other plan", (other, id), lambda: other.trajectory(id))
        except NothingToShow as why:
            return Other(name, None, markup.warning(why))
        both: Any = sampling.view, other.view
        return Other(name, plan, memo("compared", both, lambda: words.comparison(compare(*both), names)))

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

    def _numbered(self, slot: str, name: str, id: str) -> Sampling:
        """Any but contexts. ``slot`` names where it is kept."""
        state, subject, spec = self._state, self._state.subject, self.spec.spec
        if name == GIVEN:
            whole = subject.samples if subject.mixture is None else subject.mixture
            first = 0 if subject.mixture is None else subject.mixture.first_index(subject.part)
            return self._tab.memo(
                slot,
                GIVEN,
                lambda: of_dataset(
                    subject.samples,
                    lambda: self._tab.window.references.code(whole),
                    first,
                    subject.weights,
                    subject.mixture,
                ),
            )
        # The controls cannot make the user's choice of windows anew, nor their weights.
        if (
            name == WINDOWS
            and (windows := subject.windows) is not None
            and (subject.weights is not None or isinstance(windows.numbering, Chosen))
            and (windows.history_length, windows.include_prefix)
            == (state.history_length, state.include_prefix)
        ):
            return self._tab.memo(
                slot,
                GIVEN,
                lambda: of_dataset(
                    windows, lambda: self._tab.window.references.code(windows), 0, subject.weights
                ),
            )
        # Beside the user's samples, another convention gets the same trajectories as they have.
        is_beside_given = self.involves_given
        data, split = (
            (subject.data, subject.samples.split)
            if is_beside_given
            else (state.selection, state.data.split_of(id))
        )
        if id not in data:
            raise NothingToShow(
                f"Trajectory {id} is excluded or filtered out. Pick another in the Trajectories tab."
            )
        if name == WINDOWS:
            options = {
                "include_prefix": state.include_prefix,
                "fields": list(subject.windows.fields) if subject.windows is not None else self._plotted(),
            }
            split = (
                subject.windows.split
                if subject.windows is not None and subject.windows.split is None
                else split
            )
            call = Call(DynamicsWindowDataset, (split, state.history_length), options)
        else:
            settings = data, split, spec.history_length, spec.prediction_horizon
            call = self._tab.memo("calls", settings, lambda: conventions(*settings))[name]
        return self._tab.memo(slot, (data, call), lambda: of_call(call, data, self._tab))
