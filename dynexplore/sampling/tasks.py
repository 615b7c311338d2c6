"""The task text at each step of a dataset."""

import numpy as np

from dynexplore.data.slots import Indices
from dynexplore.data.step_columns import read_flag
from dynexplore.data.trajectories import TrajectorySet


class Tasks:
    """A step's text is its trajectory's label ``task``, that of its ``task_index``, its trajectory's own, or empty.

    Attributes:
        exist: Whether any trajectory of the whole dataset has a text, so that all its splits agree.
    """

    def __init__(self, data: TrajectorySet) -> None:
        catalog = data.reader.catalog
        texts = [metadata.get("task") for metadata in catalog.trajectory_metadata]
        labelled = {
            id: labels["task"]
            for id, labels in data.decisions.labels.items()
            if "task" in labels and id in data
        }
        for id, text in labelled.items():
            texts[data.rows[data.index(id)]] = text
        usual = [
            text if isinstance(text := texts[trajectory], str) else "" for trajectory in data.rows.tolist()
        ]
        self._of_trajectories = np.array(usual, object)
        language = catalog.metadata.get("language")
        listed = language.get("task") if isinstance(language, dict) else None
        by_number = (
            {int(n): text for n, text in listed.items() if str(n).isdecimal()}
            if isinstance(listed, dict)
            else {}
        )
        numbers = read_flag(data, "task_index") if by_number else None
        self._starts, self._lasts = np.cumsum(data.lengths) - data.lengths, data.lengths - 1
        self.exist = numbers is not None or any(isinstance(text, str) for text in texts)
        self._choices = None
        if numbers is not None:  # Each step's place among the trajectories' texts and then the numbered ones.
            opens = np.append(True, numbers[1:] != numbers[:-1])[: len(numbers)]
            opens[self._starts] = True
            firsts = np.flatnonzero(opens)  # Of the stretches of steps that share their text.
            owners = self._starts.searchsorted(firsts, side="right") - 1
            used, places = np.unique(numbers[firsts], return_inverse=True)
            self._texts = np.array([*usual, *(by_number.get(number) for number in used.tolist())], object)
            is_known = np.array([number in by_number for number in used.tolist()], bool)[places]
            is_known &= ~np.array([id in labelled for id in data.ids], bool)[owners]
            choices = np.where(is_known, places + len(usual), owners).astype(np.int32)
            self._choices = choices.repeat(np.diff(firsts, append=len(numbers)))

    def at(self, positions: Indices, steps: Indices) -> list[str]:
        if self._choices is None:
            return list(self._of_trajectories[positions])
        return list(
            self._texts[self._choices[self._starts[positions] + np.minimum(steps, self._lasts[positions])]]
        )
