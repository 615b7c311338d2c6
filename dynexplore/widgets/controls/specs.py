"""The controls for a context's spec and for a window's length, which several tabs share."""

import dataclasses
from typing import Any

import numpy as np

from dynexplore.data.step_columns import read_flag
from dynexplore.sources.flags import SourceFlags
from dynexplore.sources.spec import SequenceSpecCfg
from dynexplore.widgets.controls.inputs import Check, Chips, Number, Select, plain_options
from dynexplore.widgets.controls.layout import group
from dynexplore.widgets.core import markup
from dynexplore.widgets.core.markup import Markup
from dynexplore.widgets.core.view import Tab

MAX_REACH = 10_000
MAX_HISTORY = 100_000
LISTED_GENERATIONS = 200


class SpecControls:
    """``history_length``, ``prediction_horizon``, ``sampling_mode``, ``weighting`` and ``generations``."""

    def __init__(self, tab: Tab) -> None:
        self._tab = tab

        def bound(name: str) -> dict[str, Any]:
            return {"get": lambda: getattr(self.spec, name), "set": lambda new: self._change(**{name: new})}

        reach = {"low": 1, "high": MAX_REACH}
        self.history_length = Number(tab, "history", "H (history)", **reach, **bound("history_length"))
        self.prediction_horizon = Number(
            tab, "horizon", "F (horizon)", **reach, **bound("prediction_horizon")
        )
        self.sampling_mode = Select(
            tab,
            "mode",
            "Mode",
            options=lambda: plain_options(["episode", "segment"]),
            **bound("sampling_mode"),
        )
        self.weighting = Select(
            tab,
            "weighting",
            "Weight by",
            options=lambda: plain_options(["episode", "frame"]),
            **bound("weighting"),
        )
        self.generations = Chips(
            tab,
            "generations",
            get=lambda: self.spec.generations or (),
            set=lambda chosen: self._change(generations=tuple(sorted(chosen)) or None),
        )

    @property
    def spec(self) -> SequenceSpecCfg:
        state = self._tab.state
        if state.spec is None:
            state.spec = _first_spec(state.subject.samples)
        spec: SequenceSpecCfg = state.spec
        return spec

    def show_reach(self) -> Markup:
        return markup.join(self.history_length.show(), self.prediction_horizon.show())

    def show_eligibility(self, flags: SourceFlags) -> Markup:
        """The controls that decide which steps can be drawn, as far as the data has the flags for them."""
        spec, state = self.spec, self._tab.state
        key = flags if state.subject.sampler else state.data.reader
        present = self._tab.memo("generations", key, lambda: self._present(flags))
        offered = [
            (f"{n}" if n in present else f"{n} (gone)", n)
            for n in sorted({*present, *(spec.generations or ())})
        ]
        return markup.join(
            self.sampling_mode.show()
            if "segment_id" in flags.columns or spec.sampling_mode == "segment"
            else None,
            self.weighting.show(),
            group("Generations (none chosen: all)", self.generations.show(offered)) if offered else None,
        )

    def _present(self, flags: SourceFlags) -> list[int]:
        """The newest generations of the source, or of the whole dataset."""
        if "generations" not in flags.columns:
            return []
        state, columns = self._tab.state, flags.columns
        is_source = state.subject.sampler is not None
        found = (
            columns["generations"][columns["valid"]] if is_source else read_flag(state.data, "generations")
        )
        numbers = [int(number) for number in np.unique([] if found is None else found) if number > 0]
        return numbers[-LISTED_GENERATIONS:]

    def _change(self, **changes: Any) -> None:
        self._tab.state.spec = dataclasses.replace(self.spec, **changes)


def _first_spec(samples: Any) -> SequenceSpecCfg:
    """One that reaches as far back and ahead as the given samples do, if there are any."""
    if samples is None:
        return SequenceSpecCfg(4, 12)
    first = min(min(key.offsets) for key in samples.keys.values())
    last = max(max(key.offsets) for key in samples.keys.values())
    return SequenceSpecCfg(*np.clip([1 - first, last + 1], 1, MAX_REACH).tolist())


class WindowControls:
    """``history_length`` and ``include_prefix``."""

    def __init__(self, tab: Tab) -> None:
        def bound(name: str) -> dict[str, Any]:
            return {"get": lambda: getattr(tab.state, name), "set": lambda new: setattr(tab.state, name, new)}

        tip = "Also give the windows that end before step H - 1, padded on the right"
        self.history_length = Number(
            tab, "steps", "H (steps)", low=1, high=MAX_HISTORY, **bound("history_length")
        )
        self.include_prefix = Check(tab, "prefix", "Include the prefix", tip=tip, **bound("include_prefix"))

    def show(self) -> Markup:
        return markup.join(self.history_length.show(), self.include_prefix.show())
