"""The task text at each step of a dataset."""

import numpy as np

from dynexplore.data.slots import Indices
from dynexplore.data.step_columns import read_flag
from dynexplore.data.trajectories import TrajectorySet


class Tasks:
    """A step's text is that of its ``task_index``, or else its trajectory's ``task``, or else empty.

    Attributes:
        exist: Whether any trajectory of the whole dataset has a text, so that all its splits agree.
    """

    def __init__(self, data: TrajectorySet) -> None:
        catalog = data.reader.catalog
        texts = [metadata.get("task") for metadata in catalog.trajectory_metadata]
        self._of_trajectories = [
            text if isinstance(text := texts[row], str) else "" for row in data.rows.tolist()
        ]
        language = catalog.metadata.get("language")
        listed = language.get("task") if isinstance(language, dict) else None
        self._by_number = (
            {int(number): text for number, text in listed.items() if str(number).isdecimal()}
            if isinstance(listed, dict)
            else {}
        )
        self._numbers = read_flag(data, "task_index") if self._by_number else None
        self._starts, self._lengths = np.cumsum(data.lengths) - data.lengths, data.lengths
        self.exist = self._numbers is not None or any(isinstance(text, str) for text in texts)

    def at(self, positions: Indices, steps: Indices) -> list[str]:
        texts = [self._of_trajectories[position] for position in positions.tolist()]
        if self._numbers is None:
            return texts
        numbers = self._numbers[self._starts[positions] + np.minimum(steps, self._lengths[positions] - 1)]
        return [
            self._by_number.get(number, text) for number, text in zip(numbers.tolist(), texts, strict=True)
        ]
