"""The columns of LeRobot's items that hold no numbers: its strings, and its rows of language."""

import copy
from typing import Any

from dynexplore.data.decisions.record import Span
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.formats.lerobot import language
from dynexplore.formats.lerobot.declared import string_features
from dynexplore.sampling.as_lerobot.features import declared
from dynexplore.sampling.plan.runs import Anchors
from dynexplore.sampling.stretches import Stretch, metadata_within


class TextColumns:
    """The texts at each anchor, with the user's labels applied. A trajectory's are read when it is first used.

    Args:
        data: The whole set. It decides which columns there are, so that all splits agree.
        trajectories: The part of it that the anchors' positions refer to.

    Attributes:
        features: LeRobot's description of each column.
    """

    def __init__(self, data: TrajectorySet, trajectories: TrajectorySet) -> None:
        self._data = trajectories
        self._spans, self._language = dict[int, tuple[Span, ...]](), dict[int, language.Language]()
        self._strings = [
            key for key in string_features(data.reader.catalog.metadata.get("features")) if key != "task"
        ]
        labelled = (span._asdict() for spans in data.decisions.spans.values() for span in spans)
        self.has_language = bool(data.dt) and (
            bool(declared(data, language.PERSISTENT)) or any(map(language.is_language, labelled))
        )
        dtypes = dict.fromkeys(self._strings, "string")
        dtypes |= dict.fromkeys(language.COLUMNS if self.has_language else (), "language")
        self.features = {key: {"dtype": dtype, "shape": (1,), "names": None} for key, dtype in dtypes.items()}

    def at(self, anchors: Anchors) -> dict[str, list[Any]]:
        """Each column as a list. A batch owns its rows, since LeRobot's processors may change them."""
        if not self.features:
            return {}
        places = list(zip(anchors.positions.tolist(), anchors.steps.tolist(), strict=True))
        columns: dict[str, list[Any]] = {
            key: [self._string(key, *place) for place in places] for key in self._strings
        }
        if self.has_language:
            found = [(self._language_of(position), step) for position, step in places]
            columns[language.PERSISTENT] = [copy.deepcopy(own.persistent) for own, _ in found]
            columns[language.EVENTS] = [copy.deepcopy(own.events.get(step, [])) for own, step in found]
        return columns

    def _string(self, key: str, position: int, step: int) -> str:
        if position not in self._spans:
            self._spans[position] = self._data.spans(self._data.ids[position])
        covering = (
            span for span in self._spans[position] if span.name == key and span.start <= step < span.stop
        )
        return next((str(span.value) for span in covering), "")

    def _language_of(self, position: int) -> language.Language:
        if position not in self._language:
            data, length = self._data, int(self._data.lengths[position])
            assert data.dt
            metadata = metadata_within(data, Stretch(data.ids[position], 0, length))
            self._language[position] = language.columns_of(metadata, length, 1 / data.dt)
        return self._language[position]
