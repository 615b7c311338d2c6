"""The controls that choose a way of sampling, and another to compare it with."""

from dataclasses import dataclass
from typing import Any

import ipywidgets

from dynexplore.analysis.comparison import compare
from dynexplore.analysis.conventions import Call, conventions
from dynexplore.analysis.trajectory_plan import TrajectoryPlan
from dynexplore.sampling.plan.index import Chosen
from dynexplore.sampling.plan.reasons import SlotRow, slot_rows
from dynexplore.sources.contexts import Contexts
from dynexplore.widgets import markup, mask_words
from dynexplore.widgets.parts import classed, group, offer, show
from dynexplore.widgets.sampling import NothingToShow, Sampling, of_call, of_contexts, of_dataset
from dynexplore.widgets.spec_controls import SpecControls
from dynexplore.widgets.view import View
from dynexplore.widgets.window_controls import WindowControls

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


class SamplingControls:
    def __init__(self, view: View, *, only_windows: bool) -> None:
        self._view, self._state = view, view.state
        state, names = view.state, list(conventions(view.state.data, None, 1, 1))
        if only_windows or state.source:
            names = [WINDOWS if only_windows else CONTEXTS]
        elif state.subject.samples is not None:
            names = [GIVEN, *names]
        elif state.data.format == "lerobot" and "LeRobot" in names and state.subject.spec is None:
            names = ["LeRobot", *(name for name in names if name != "LeRobot"), CONTEXTS]
        else:
            names = [CONTEXTS, *names]
        self.convention = view.on(
            classed(ipywidgets.Dropdown(description="Convention", options=names), "dx-convention")
        )
        self.compared = view.on(classed(ipywidgets.Dropdown(description="Compare"), "dx-compare"))
        self.spec, self.windows = SpecControls(view), WindowControls(view)
        show(self.convention, len(names) > 1)
        settings = (
            self.windows.history_length,
            self.windows.include_prefix,
            self.spec.reach,
            self.spec.eligibility,
        )
        self.box = group("Sampling", self.convention, self.compared, *settings)

    @property
    def shows_given(self) -> bool:
        return bool(self.convention.value == GIVEN)

    @property
    def shows_contexts(self) -> bool:
        return bool(self.convention.value == CONTEXTS)

    @property
    def involves_given(self) -> bool:
        return GIVEN in (self.convention.value, self.compared.value)

    def render(self, id: str) -> Sampling:
        state, name, memo = self._state, self.convention.value, self._view.memo
        others = [option for option in self.convention.options if option not in (name, CONTEXTS)]
        others = [] if name in (CONTEXTS, WINDOWS) else others
        offer(
            self.compared,
            [("with nothing", ""), *((option, option) for option in others)],
            self.compared.value if self.compared.value in others else "",
        )
        show(self.compared, others)
        show(self.spec.reach, name != WINDOWS and (name != GIVEN or self.compared.value))
        show(self.spec.eligibility, name == CONTEXTS)
        for control in (self.windows.history_length, self.windows.include_prefix):
            show(control, name == WINDOWS)
        self.windows.render()
        if name != CONTEXTS:
            self.spec.render(None)
            return self._numbered("sampling", name, id)
        spec, fields = self.spec.spec, self._plotted()
        contexts = memo(
            "contexts",
            (state.source.step_flags if state.source else (state.data, id, fields), spec),
            lambda: Contexts(state.source or state.data.select([id]), spec, fields),
        )
        self.spec.render(contexts.step_flags)
        return memo("sampling", contexts, lambda: of_contexts(contexts, state))

    def other(self, sampling: Sampling, id: str) -> Other | None:
        if not (name := self.compared.value):
            return None
        memo, names = self._view.memo, (self.convention.value, name)
        try:
            other = self._numbered("other sampling", name, id)
            plan = memo("other plan", (other, id), lambda: other.trajectory(id))
        except NothingToShow as why:
            return Other(name, None, markup.warning(why))
        both: Any = sampling.view, other.view
        return Other(name, plan, memo("compared", both, lambda: mask_words.comparison(compare(*both), names)))

    def _plotted(self) -> list[str]:
        """The fields to read where the user gave none. Cameras stay unread."""
        return [field for field, channels in self._state.channels.items() if channels]

    def _numbered(self, slot: str, name: str, id: str) -> Sampling:
        """Any but contexts. ``slot`` names where it is kept."""
        state, subject, spec = self._state, self._state.subject, self.spec.spec
        if name == GIVEN:
            whole = subject.samples if subject.mixture is None else subject.mixture
            first = 0 if subject.mixture is None else subject.mixture.first_index(subject.part)
            return self._view.memo(
                slot,
                GIVEN,
                lambda: of_dataset(subject.samples, lambda: state.offers.code(whole), first, subject.weights),
            )
        # The controls cannot make the user's choice of windows anew, nor their weights.
        if (
            name == WINDOWS
            and (windows := subject.windows) is not None
            and (subject.weights is not None or isinstance(windows.numbering, Chosen))
            and (windows.history_length, windows.include_prefix)
            == (state.history_length, state.include_prefix)
        ):
            return self._view.memo(
                slot,
                GIVEN,
                lambda: of_dataset(windows, lambda: state.offers.code(windows), 0, subject.weights),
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
            call = Call("DynamicsWindowDataset", (split, state.history_length), options)
        else:
            settings = data, split, spec.history_length, spec.prediction_horizon
            call = self._view.memo("calls", settings, lambda: conventions(*settings))[name]
        return self._view.memo(slot, (data, call), lambda: of_call(call, data, state))
