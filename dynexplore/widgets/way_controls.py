"""The controls that choose a way of sampling, and another to compare it with."""

from dataclasses import dataclass

import ipywidgets

from dynexplore.analysis.comparison import compare
from dynexplore.analysis.conventions import Call, conventions
from dynexplore.analysis.sampled import Sampled, SlotRow
from dynexplore.sampling.samples import Samples
from dynexplore.widgets import markup, mask_words
from dynexplore.widgets.parts import classed, group, offer, show
from dynexplore.widgets.spec_controls import SpecControls
from dynexplore.widgets.view import View
from dynexplore.widgets.ways import Contexts, Indexed, NothingToShow, Way
from dynexplore.widgets.window_controls import WindowControls

GIVEN, CONTEXTS, WINDOWS = "Your samples", "Contexts", "Windows"


@dataclass(frozen=True)
class Other:
    """The convention that is compared, on the same trajectory, with the table of what differs."""

    name: str
    sampled: Sampled | None
    table: markup.Markup

    def rows_at(self, step: int) -> dict[str, SlotRow]:
        if self.sampled is None or (number := self.sampled.number_at(step)) is None:
            return {}
        return self.sampled.rows(number)


class WayControls:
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
    def involves_given(self) -> bool:
        return GIVEN in (self.convention.value, self.compared.value)

    def render(self, id: str) -> Way:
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
            return self._way("way", name, id)
        spec = self.spec.spec
        way: Contexts = memo(
            "way",
            (state.source.layout if state.source else (state.data, id), spec),
            lambda: Contexts(state, spec, id),
        )
        self.spec.render(way.layout)
        return way

    def other(self, way: Way, id: str) -> Other | None:
        if not (name := self.compared.value):
            return None
        memo = self._view.memo
        try:
            other = self._way("other way", name, id)
            sampled = memo("other sampled", (other, id), lambda: other.sampled(id))
        except NothingToShow as why:
            return Other(name, None, markup.warning(why))
        assert isinstance(way.dataset, Samples)
        names = self.convention.value, name
        return Other(
            name,
            sampled,
            memo(
                "compared",
                (way, other),
                lambda: mask_words.comparison(compare(way.dataset, other.dataset), names),
            ),
        )

    def _way(self, slot: str, name: str, id: str) -> Way:
        """Any but contexts. ``slot`` names where it is kept."""
        state, subject, spec = self._state, self._state.subject, self.spec.spec
        if name == GIVEN:
            whole = subject.samples if subject.mixture is None else subject.mixture
            first = 0 if subject.mixture is None else subject.mixture.first_index(subject.part)
            return self._view.memo(
                slot, GIVEN, lambda: Indexed(subject.samples, lambda: state.offers.code(whole), first)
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
            # Cameras stay unread.
            plotted = [field for field, channels in state.channels.items() if channels]
            options = {
                "include_prefix": state.include_prefix,
                "fields": list(subject.windows.fields) if subject.windows is not None else plotted,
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
        return self._view.memo(slot, (data, call), lambda: Indexed.made_by(call, data, state))
