"""The controls for a context spec, which the Masks and Quotas tabs share."""

import dataclasses
from typing import Any

import ipywidgets
import numpy as np

from dynexplore.sources.layout import SourceLayout
from dynexplore.sources.spec import SequenceSpecCfg
from dynexplore.widgets.view import View, classed, column, heading, offer, show

MAX_REACH = 10_000
LISTED_GENERATIONS = 200


class SpecControls:
    """``history_length``, ``prediction_horizon``, ``sampling_mode``, ``weighting`` and ``generations``."""

    def __init__(self, view: View) -> None:
        self._view = view

        def reach(name: str, label: str, css: str) -> Any:
            box = ipywidgets.BoundedIntText(
                description=label, min=1, max=max(MAX_REACH, getattr(self.spec, name))
            )
            return self._bind(classed(box, css), name)

        self.history_length = reach("history_length", "H (history)", "dx-history")
        self.prediction_horizon = reach("prediction_horizon", "F (horizon)", "dx-horizon")
        self.sampling_mode = self._bind(
            classed(ipywidgets.Dropdown(description="Mode"), "dx-mode"), "sampling_mode"
        )
        weighting = ipywidgets.Dropdown(description="Weight by", options=["episode", "frame"])
        self.weighting = self._bind(weighting, "weighting")
        self.generations = view.on(ipywidgets.SelectMultiple(rows=2), self._choose_generations)
        self._filter = column(heading("Generations"), self.generations)
        self._offered: tuple[int, ...] = ()
        self.reach = column(self.history_length, self.prediction_horizon, css="dx-form")
        self.eligibility = column(self.sampling_mode, self.weighting, self._filter, css="dx-form")

    @property
    def spec(self) -> SequenceSpecCfg:
        state = self._view.state
        if state.spec is None:
            state.spec = SequenceSpecCfg(4, 12)
        return state.spec

    def render(self, layout: SourceLayout) -> None:
        spec = self.spec
        self.history_length.value, self.prediction_horizon.value = (
            spec.history_length,
            spec.prediction_horizon,
        )
        self.weighting.value = spec.weighting
        has_segments = "segment_id" in layout.columns or spec.sampling_mode == "segment"
        offer(self.sampling_mode, ["episode", "segment"][: 1 + has_segments], spec.sampling_mode)
        present = self._view.memo("generations", layout, lambda: _generations(layout))
        self._offered = tuple(sorted({*present, *(spec.generations or ()), *self._offered}))[
            -LISTED_GENERATIONS:
        ]
        offered = tuple(sorted({*self._offered, *(spec.generations or ())}))
        offer(self.generations, offered, spec.generations or offered)
        show(self._filter, offered)

    def _bind(self, control: Any, name: str) -> Any:
        return self._view.on(control, lambda value: self._change(**{name: value}))

    def _choose_generations(self, chosen: tuple[int, ...]) -> None:
        self._change(
            generations=chosen
            if 0 < len(chosen) < len(self.generations.options) or len(chosen) == 1
            else None
        )

    def _change(self, **changes: Any) -> None:
        self._view.state.update(spec=dataclasses.replace(self.spec, **changes))


def _generations(layout: SourceLayout) -> list[int]:
    numbers = (
        np.unique(layout.columns["generations"][layout.columns["valid"]])
        if "generations" in layout.columns
        else np.empty(0)
    )
    return [int(number) for number in numbers[numbers > 0][-LISTED_GENERATIONS:]]
