"""The ways of sampling that the Masks tab can show, each with its data and its line of Python."""

import warnings
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from dynexplore._base.wording import some
from dynexplore.analysis.contents import Contents, sample_contents, window_contents
from dynexplore.analysis.conventions import Call
from dynexplore.analysis.coverage import ContextCoverage, SampleCoverage, WindowCoverage
from dynexplore.analysis.explanations import layout_of
from dynexplore.analysis.sampled import OfContexts, OfSamples, OfWindows, Sampled
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.errors import DataLossWarning, DatasetChangedError
from dynexplore.sampling.samples import Samples
from dynexplore.sources.layout import SourceLayout
from dynexplore.sources.spec import SequenceSpecCfg
from dynexplore.widgets import markup
from dynexplore.widgets.mask_words import padding_table
from dynexplore.widgets.state import State

COUNTED_SAMPLES = 300_000  # The padding of more would take seconds to count.


class NothingToShow(Exception):
    """Its message says why, and what to change."""


class Way:
    """``dataset`` is what has the samples under indices, if anything does. They start at ``first_index``."""

    dataset: Any = None
    first_index = 0

    def sampled(self, id: str) -> Sampled:
        raise NotImplementedError

    def contents(self, sampled: Sampled, number: int) -> Contents:
        return Contents()

    def code(self, sampled: Sampled | None, number: int | None) -> str:
        """Python for the sample at an anchor or, where there is none, for all of them."""
        raise NotImplementedError

    @cached_property
    def summary(self) -> markup.Markup:
        raise NotImplementedError


class Indexed(Way):
    """Samples or windows. ``whole`` gives the Python for them."""

    def __init__(self, dataset: Any, whole: Callable[[], str], first_index: int = 0) -> None:
        self.dataset, self._whole, self.first_index = dataset, whole, first_index

    @classmethod
    def made_by(cls, call: Call, data: TrajectorySet, state: State) -> "Indexed":
        # The header lists the losses.
        with warnings.catch_warnings(action="ignore", category=DataLossWarning):
            try:
                return cls(call.run(data), lambda: call.code(state.code_of(data)))
            except (ValueError, KeyError) as error:
                if isinstance(error, DatasetChangedError):
                    raise
                raise NothingToShow(error.args[0]) from error

    def sampled(self, id: str) -> Sampled:
        dataset = self.dataset
        if id not in dataset.trajectories:
            where = (
                f"is in {dataset.data.split_of(id)}" if id in dataset.data else "is excluded or filtered out"
            )
            raise NothingToShow(
                f"Trajectory {id} {where}, and these samples are of {dataset.split or 'the others'}."
            )
        return OfSamples(dataset, id) if isinstance(dataset, Samples) else OfWindows(dataset, id)

    def contents(self, sampled: Sampled, number: int) -> Contents:
        assert sampled.indices is not None
        index = int(sampled.indices[number])
        return (
            sample_contents(self.dataset, index)
            if isinstance(self.dataset, Samples)
            else window_contents(self.dataset, index)
        )

    def code(self, sampled: Sampled | None, number: int | None) -> str:
        if sampled is None or sampled.indices is None or number is None:
            return self._whole()
        return f"{self._whole()}[{self.first_index + sampled.indices[number]}]"

    @cached_property
    def summary(self) -> markup.Markup:
        dataset = self.dataset
        counted = markup.note(dataset.summary(), ".")
        if not isinstance(dataset, Samples):
            short = WindowCoverage(dataset).too_short
            warning = markup.warning(f"Too short for H = {dataset.history_length:,}: {some(short, 12)}")
            return markup.join(counted, warning if short else None)
        if len(dataset) > COUNTED_SAMPLES:
            return markup.join(counted, markup.note("dx.coverage(samples) counts their padding."))
        coverage = SampleCoverage(dataset)
        widths = np.array([len(key.offsets) for key in dataset.keys.values()])
        shares = pd.Series(widths @ coverage.padding.to_numpy() / widths.sum(), coverage.padding.columns)
        return markup.join(
            counted, padding_table("of an epoch", shares, int(coverage.never_trained["steps"].sum()))
        )


class Contexts(Way):
    """Those of the state's source or, on a dataset, those of trajectory ``id`` alone, which is all that is read."""

    def __init__(self, state: State, spec: SequenceSpecCfg, id: str) -> None:
        self._state, self._spec, self._source, self._data = state, spec, state.source, state.data
        self.layout: SourceLayout = (
            self._source.layout if self._source else layout_of(self._data.select([id]))
        )
        self._id = id

    def sampled(self, id: str) -> Sampled:
        try:
            return OfContexts(self.layout, self._spec, self._data.index(id) if self._source else 0)
        except ValueError as absent:
            raise NothingToShow(str(absent)) from absent

    def code(self, sampled: Sampled | None, number: int | None) -> str:
        spec, state = self._spec, self._state
        settings = [spec.history_length, spec.prediction_horizon, spec.sampling_mode, spec.generations]
        written = f"dx.SequenceSpecCfg({', '.join(map(repr, settings))}, weighting={spec.weighting!r})"
        source = (
            state.offers.code(self._source)
            if self._source
            else f"{state.code_of(self._data)}.select([{self._id!r}])"
        )
        if sampled is None:
            return source
        if number is None:
            return f"dx.coverage({source}, {written})"
        if self._source:
            return f"{source}.peek_context([{sampled.position}], [{sampled.anchors[number]}], {written})"
        return f"dx.explain_context({source}, {written}, 0, {sampled.anchors[number]})"

    @cached_property
    def summary(self) -> markup.Markup:
        coverage = ContextCoverage(self.layout, self._spec)
        if not coverage.anchors:
            return markup.warning(f"No step {'' if self._source else 'of this trajectory '}can be an anchor.")
        scope = "of a batch" if self._source else "in this trajectory"
        return padding_table(scope, coverage.padding, int(coverage.never_trained["frames"].sum()))
