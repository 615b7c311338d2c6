"""The controls for a context spec, which the Masks and Quotas tabs share."""

import dataclasses
from typing import Any

import ipywidgets
import numpy as np

from dynexplore.data.step_columns import read_flag
from dynexplore.sources.flags import SourceFlags
from dynexplore.sources.spec import SequenceSpecCfg
from dynexplore.widgets.parts import classed, column, heading, offer, show
from dynexplore.widgets.view import View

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
        self.generations = view.on(
            classed(ipywidgets.SelectMultiple(rows=3), "dx-generations"),
            lambda chosen: self._change(generations=chosen or None),
        )
        self._filter = column(heading("Generations (none chosen: all)"), self.generations)
        self.reach = column(self.history_length, self.prediction_horizon, css="dx-form")
        self.eligibility = column(self.sampling_mode, self.weighting, self._filter, css="dx-form")

    @property
    def spec(self) -> SequenceSpecCfg:
        state = self._view.state
        if state.spec is None:
            state.spec = SequenceSpecCfg(4, 12)
            if (samples := state.subject.samples) is not None:
                offsets = [
                    offset for key in samples.keys.values() for offset in (min(key.offsets), max(key.offsets))
                ]
                reach = (
                    int(np.clip(length, 1, MAX_REACH)) for length in (1 - min(offsets), max(offsets) + 1)
                )
                state.spec = SequenceSpecCfg(next(reach), next(reach))
        return state.spec

    def render(self, layout: SourceFlags | None) -> None:
        """With no layout, only H and F are in use."""
        spec = self.spec
        self.history_length.value = spec.history_length
        self.prediction_horizon.value = spec.prediction_horizon
        if layout is None:
            return
        self.weighting.value = spec.weighting
        has_segments = "segment_id" in layout.columns or spec.sampling_mode == "segment"
        offer(self.sampling_mode, ["episode", "segment"][: 1 + has_segments], spec.sampling_mode)
        state = self._view.state
        present = self._view.memo(
            "generations",
            layout if state.subject.sampler else state.data.reader,
            lambda: self._present(layout),
        )
        offered = sorted({*present, *(spec.generations or ())})
        offer(
            self.generations,
            [(f"{number}" if number in present else f"{number} (gone)", number) for number in offered],
            spec.generations or (),
        )
        show(self._filter, offered)

    def _present(self, layout: SourceFlags) -> list[int]:
        """The newest generations of the source, or of the whole dataset."""
        if "generations" not in layout.columns:
            return []
        state = self._view.state
        found = (
            layout.columns["generations"][layout.columns["valid"]]
            if state.subject.sampler
            else read_flag(state.data, "generations")
        )
        return [int(number) for number in np.unique([] if found is None else found) if number > 0][
            -LISTED_GENERATIONS:
        ]

    def _bind(self, control: Any, name: str) -> Any:
        return self._view.on(control, lambda value: self._change(**{name: value}))

    def _change(self, **changes: Any) -> None:
        self._view.state.update(spec=dataclasses.replace(self.spec, **changes))
