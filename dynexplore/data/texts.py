"""What is said of each step: stored texts such as the task, with the labels of trajectories and spans on top."""

import itertools
from collections.abc import Collection
from functools import cached_property
from typing import Any

import numpy as np

from dynexplore._base.jsontext import Json
from dynexplore.data.catalog import bare_name
from dynexplore.data.decisions.record import Decisions, Span, with_spans
from dynexplore.data.selection import Selection
from dynexplore.data.slots import Indices


def spans_of(data: Selection, id: str) -> tuple[Span, ...]:
    """The stretches of a trajectory's text fields, with the spans of its metadata and its labels on top."""
    length = data.length_of(id)
    in_fields = []
    for name, field in _text_fields(data).items():
        numbers, table = data.read(id, field, 0, length).reshape(-1), _table(data, name)
        edges = [0, *(np.flatnonzero(numbers[1:] != numbers[:-1]) + 1).tolist(), length]
        stretches = ((*edge, numbers[edge[0]].item()) for edge in itertools.pairwise(edges))
        in_fields += [
            Span(start, stop, name, table[number]) for start, stop, number in stretches if number in table
        ]
    listed = _listed_spans(data.metadata_of(id), length)
    names = {span.name for span in (*in_fields, *listed)}
    return with_spans(tuple(in_fields), _on_top(listed, data.decisions, id, length, names))


class StepTexts:
    """The text of one ``name`` at every step, as in ``spans_of``, or else its trajectory's, or else none.

    Attributes:
        is_labelled: Whether a label or a span lies over any stored text of the whole dataset.
    """

    def __init__(self, data: Selection, name: str = "task") -> None:
        self._data, self._starts = data, np.cumsum(data.lengths) - data.lengths
        field, layers = _text_fields(data).get(name), _layers(data, name)
        self._table = {} if field is None else _table(data, name)
        self.is_labelled, stored_numbers = bool(layers), list(self._table)

        # Texts are numbered over the whole dataset, so that all its selections agree.
        own = [_text(metadata.get(name)) for metadata in data.reader.catalog.trajectory_metadata]
        labelled = {_text(span.value) for spans in layers.values() for span in spans}
        numbers = self._numbers_of([*own, *sorted(text for text in labelled if text is not None)])
        self._of_trajectories = np.array([numbers[own[row]] for row in data.rows.tolist()], np.int64)

        # A number for each step takes memory, so there is one only where a text can change within a trajectory.
        self._of_steps: Indices | None = None
        layers = {id: spans for id, spans in layers.items() if id in data}
        if field is None and all(spans[-1][:2] == (0, data.length_of(id)) for id, spans in layers.items()):
            for id, spans in layers.items():
                self._of_trajectories[data.index(id)] = numbers[_text(spans[-1].value)]
            return
        self._of_steps = self._of_trajectories.repeat(data.lengths)
        if field is not None:
            is_known = np.isin(stored := data.column(field), stored_numbers)
            self._of_steps[is_known] = stored[is_known]
        for id, spans in layers.items():
            steps = self._of_steps[self._starts[data.index(id)] :]
            for span in spans:
                steps[span.start : span.stop] = numbers[_text(span.value)]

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


def _on_top(
    listed: list[Span], decisions: Decisions, id: str, length: int, names: Collection[str]
) -> list[Span]:
    """Lowest first: the metadata's spans, the whole trajectory's labels of these names, and its labelled spans."""
    whole = [Span(0, length, *label) for label in decisions.labels.get(id, {}).items() if label[0] in names]
    return [*listed, *whole, *decisions.spans.get(id, ())]


def _layers(data: Selection, name: str) -> dict[str, list[Span]]:
    """What lies on top of the stored texts of one name, for each trajectory of the whole dataset that has any."""
    catalog, decisions, layers = data.reader.catalog, data.decisions, {}
    decided = decisions.labels.keys() | decisions.spans.keys()
    for row, (id, metadata) in enumerate(zip(catalog.ids, catalog.trajectory_metadata, strict=True)):
        if id in decided or "spans" in metadata:
            length = int(catalog.lengths[row])
            spans = _on_top(_listed_spans(metadata, length), decisions, id, length, [name])
            if named := [span for span in spans if span.name == name]:
                layers[id] = named
    return layers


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


def _listed_spans(metadata: Json, length: int) -> list[Span]:
    """Another tool may use the key ``spans`` for something else, which is passed over."""
    listed = metadata.get("spans")
    entries = [entry for entry in listed if isinstance(entry, dict)] if isinstance(listed, list) else []
    spans = [Span(**entry) for entry in entries if entry.keys() == set(Span._fields)]
    return [
        span
        for span in spans
        if [type(part) for part in span[:3]] == [int, int, str] and 0 <= span.start < span.stop <= length
    ]
