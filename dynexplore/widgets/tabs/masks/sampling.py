"""The sampler that the Masks tab has on show, with its line of Python and its summary."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from dynexplore._base.wording import some
from dynexplore.analysis.conventions import Call
from dynexplore.analysis.coverage import Coverage
from dynexplore.analysis.trajectory_plan import TrajectoryPlan, Weights
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.errors import DataLossWarning, DatasetChangedError
from dynexplore.sampling.plan.index import ChosenIndex
from dynexplore.sampling.view import SamplerView
from dynexplore.sources.contexts import Contexts
from dynexplore.widgets.core import markup
from dynexplore.widgets.core.view import Tab
from dynexplore.widgets.tabs.masks.words import padding_table, weights_table

COUNTED_ITEMS = 2_000_000  # The padding of more would take seconds to count.


class NothingToShow(Exception):
    """Its message says why, and what to change."""


@dataclass(frozen=True, eq=False)
class Sampling:
    """A way of sampling: its ``SamplerView``, and what the tab says of it.

    Attributes:
        data: The set that its trajectories were taken from.
        code: Gives the Python for the item at an index or, for None, for all of them.
        counted: The sampler's own summary, if it has one.
        scope: What the shares of padding are shares of.
        first_index: The user's index of its first item, or None if items are drawn and have none.
        weights: How often each item is expected per epoch, under a loader's weights.
        chances: Each item's chance per draw, if they are drawn.
        mixture: The mixture that it is a part of.
    """

    view: SamplerView
    data: TrajectorySet
    code: Callable[[int | None], str]
    counted: str = ""
    scope: str = "of an epoch"
    first_index: int | None = 0
    weights: Weights | None = None
    chances: Weights | None = None
    mixture: Any = None

    @property
    def whole(self) -> Any:
        """What the user trains on: the mixture if there is one. ``first_index`` is an index of this."""
        return self.view if self.mixture is None else self.mixture

    def trajectory(self, id: str) -> TrajectoryPlan:
        if id not in self.view.trajectories:
            where = f"is in {self.data.split_of(id)}" if id in self.data else "is excluded or filtered out"
            splits = set(self.view.trajectories.splits)
            own = splits.pop() if len(splits) == 1 and id in self.data else "the others"
            raise NothingToShow(f"Trajectory {id} {where}, and these {self.view.noun.lower()}s are of {own}.")
        return TrajectoryPlan(self.view, self.view.trajectories.index(id), self.weights)

    @cached_property
    def summary(self) -> markup.Markup:
        view, counted = self.view, markup.note(self.counted, ".") if self.counted else None
        weights = None if self.weights is None else weights_table(self.weights, view.noun.lower())
        if len(view.sample_index) > COUNTED_ITEMS:
            return markup.join(counted, weights, markup.note("dx.coverage counts their padding."))
        if not len(view.sample_index) and not counted:
            return markup.warning(f"No step {self.scope} can be an anchor.")
        coverage = Coverage(view, self.chances if self.weights is None else self.weights)
        short = coverage.too_short if counted and not isinstance(view.sample_index, ChosenIndex) else ()
        never_trained = int(coverage.never_trained["steps"].sum())
        return markup.join(
            counted,
            markup.warning(f"Too short for a {view.noun.lower()}: {some(short, 12)}") if short else None,
            weights,
            padding_table(self.scope, coverage.padding_by_reason, never_trained)
            if len(view.sample_index)
            else None,
        )


def of_dataset(
    dataset: Any,
    whole: Callable[[], str],
    first_index: int = 0,
    weights: Weights | None = None,
    mixture: Any = None,
) -> Sampling:
    """Samples or windows. ``whole`` gives the Python for them, or for the mixture that they are a part of."""

    def code(index: int | None) -> str:
        return whole() if index is None else f"{whole()}[{first_index + index}]"

    return Sampling(
        dataset,
        dataset.data,
        code,
        dataset.summary(),
        first_index=first_index,
        weights=weights,
        mixture=mixture,
    )


def of_call(call: Call, data: TrajectorySet, tab: Tab) -> Sampling:
    with warnings.catch_warnings(action="ignore", category=DataLossWarning):  # The header lists the losses.
        try:
            return of_dataset(call.run(data), lambda: call.code(tab.code_of(data)))
        except DatasetChangedError:
            raise
        except (ValueError, KeyError) as error:
            raise NothingToShow(error.args[0]) from error


def of_contexts(contexts: Contexts, tab: Tab) -> Sampling:
    """Those of a source or, on a dataset, those of one trajectory alone."""
    spec, source, data = contexts.spec, contexts.source, tab.state.data
    settings = [spec.history_length, spec.prediction_horizon, spec.sampling_mode, spec.generations]
    written = f"dx.SequenceSpecCfg({', '.join(map(repr, settings))}, weighting={spec.weighting!r})"

    def code(index: int | None) -> str:
        ids = contexts.trajectories.ids
        whole = tab.window.references.code(source) if source else f"{tab.code_of(data)}.select([{ids[0]!r}])"
        if index is None:
            return f"dx.coverage({whole}, {written})"
        anchors = contexts.plan([index]).anchors
        if source:
            return f"{whole}.peek_context([{anchors.positions[0]}], [{anchors.steps[0]}], {written})"
        return f"dx.explain_context({whole}, {written}, 0, {anchors.steps[0]})"

    try:
        chances = contexts.chances()
    except ValueError as absent:
        raise NothingToShow(str(absent)) from absent
    scope = "of a batch" if source else "of this trajectory"
    return Sampling(contexts, data, code, scope=scope, first_index=None, chances=chances)
