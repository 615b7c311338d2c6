"""What is said of each step: stored texts such as the task, with the labels of trajectories and spans on top."""

import itertools
from functools import cached_property
from typing import Any

import numpy as np

from dynexplore.data.catalog import bare_name
from dynexplore.data.decisions.record import Span, with_spans
from dynexplore.data.selection import Selection
from dynexplore.data.slots import Indices


def spans_of(data: Selection, id: str) -> tuple[Span, ...]:
    """From the bottom: text fields, the spans in the metadata, the trajectory's labels and those of its spans."""
    length = data.length_of(id)
    spans = []
    for name, field in _text_fields(data).items():
        numbers, table = data.read(id, field, 0, length).reshape(-1), _table(data, name)
        edges = [0, *(np.flatnonzero(numbers[1:] != numbers[:-1]) + 1).tolist(), length]
        stretches = ((*edge, numbers[edge[0]].item()) for edge in itertools.pairwise(edges))
        spans += [
            Span(start, stop, name, table[number]) for start, stop, number in stretches if number in table
        ]
    stored = with_spans(tuple(spans), _listed_spans(data.metadata_of(id).get("spans"), length))
    names = {span.name for span in stored}
    whole = [
        Span(0, length, *label) for label in data.decisions.labels.get(id, {}).items() if label[0] in names
    ]
    return with_spans(stored, [*whole, *data.decisions.spans.get(id, ())])


class StepTexts:
    """The text of one ``name`` at every step: that of its span, or else its trajectory's, or else none."""

    def __init__(self, data: Selection, name: str = "task") -> None:
        self._data, self._name, decisions = data, name, data.decisions
        self._starts = np.cumsum(data.lengths) - data.lengths
        field = _text_fields(data).get(name)
        self._stored = None if field is None else data.column(field)
        self._table = {} if field is None else _table(data, name)

        # Texts are numbered over the whole dataset, so that all its selections agree.
        own = [_text(metadata.get(name)) for metadata in data.reader.catalog.trajectory_metadata]
        labels = {id: _text(labels[name]) for id, labels in decisions.labels.items() if name in labels}
        spans = {id: [span for span in spans if span.name == name] for id, spans in decisions.spans.items()}
        labelled = {*labels.values(), *(_text(span.value) for each in spans.values() for span in each)}
        numbers = self._numbers_of([*own, *sorted(text for text in labelled if text is not None)])
        usual = (labels.get(id, own[row]) for id, row in zip(data.ids, data.rows.tolist(), strict=True))
        self._of_trajectories = np.array([numbers[text] for text in usual], np.int64)

        self._of_steps: Indices | None = None
        if self._stored is not None or any(spans.values()):
            self._of_steps = self._of_trajectories.repeat(data.lengths)
            if self._stored is not None:
                is_known = np.isin(self._stored, list(_table(data, name)))
                self._of_steps[is_known] = self._stored[is_known]
            for id in filter(data.__contains__, labels.keys() | spans.keys()):
                steps = self._of_steps[self._starts[data.index(id)] :][: data.length_of(id)]
                if id in labels:
                    steps[:] = numbers[labels[id]]
                for span in spans.get(id, ()):
                    steps[span.start : span.stop] = numbers[_text(span.value)]
        self.is_labelled = bool(labelled)

    @property
    def exist(self) -> bool:
        """Whether any trajectory of the whole dataset has a text, so that all its splits agree."""
        return bool(self._table)

    @property
    def texts(self) -> list[str]:
        """The distinct texts that the steps have. It is empty for a step that has none."""
        used = self._of_trajectories if self._of_steps is None else self._of_steps
        return list(dict.fromkeys(self._table.get(number, "") for number in np.unique(used).tolist()))

    def numbered(self) -> tuple[Indices, dict[int, str]]:
        """A number for every step, back to back, or -1, and each number's text. Stored texts keep their numbers."""
        numbers = (
            self._of_trajectories.repeat(self._data.lengths) if self._of_steps is None else self._of_steps
        )
        return numbers, dict(self._table)

    def at(self, positions: Indices, steps: Indices) -> list[str]:
        """The text, or an empty one, at these steps of the trajectories at these positions."""
        if self._of_steps is None:
            numbers = self._of_trajectories[positions]
        else:
            numbers = self._of_steps[
                self._starts[positions] + np.minimum(steps, self._data.lengths[positions] - 1)
            ]
        return list(map(self._lookup.__getitem__, numbers.tolist()))

    @cached_property
    def _lookup(self) -> dict[int, str]:
        return {-1: "", **self._table}

    def _numbers_of(self, texts: list[str | None]) -> dict[str | None, int]:
        """The number of each text. Those that the table lacks are added to it."""
        numbers: dict[str | None, int] = {None: -1} | {text: number for number, text in self._table.items()}
        unknown = [text for text in dict.fromkeys(texts) if text is not None and text not in numbers]
        for number, text in enumerate(unknown, max(self._table, default=-1) + 1):
            numbers[text], self._table[number] = number, text
        return numbers


def _text(value: Any) -> str | None:
    return value if isinstance(value, str) else None


def _text_fields(data: Selection) -> dict[str, str]:
    """Full names by the name of their texts, such as ``transitions/task_index`` by ``task``."""
    fields = [field for field in data.fields_of("text") if data.fields[field].channels == 1]
    return {bare_name(field).removesuffix("_index"): field for field in fields}


def _table(data: Selection, name: str) -> dict[int, str]:
    tables = data.reader.catalog.metadata.get("language")
    table = tables.get(name) if isinstance(tables, dict) else None
    entries = table.items() if isinstance(table, dict) else ()
    return {
        int(number): text for number, text in entries if str(number).isdecimal() and isinstance(text, str)
    }


def _listed_spans(listed: Any, length: int) -> list[Span]:
    """Another tool may use the key ``spans`` for something else, which is passed over."""
    entries = [entry for entry in listed if isinstance(entry, dict)] if isinstance(listed, list) else []
    spans = [Span(**entry) for entry in entries if entry.keys() == set(Span._fields)]
    return [
        span
        for span in spans
        if [type(part) for part in span[:3]] == [int, int, str] and 0 <= span.start < span.stop <= length
    ]
