"""LeRobot's two language columns, and the spans that they stand for.

Every frame of an episode repeats its ``language_persistent`` rows. Each holds from its ``timestamp`` until the next
one of its style. A row of ``language_events`` stands only in the frame at which it happens.

A trajectory's metadata has each row once, under its column's name, with the ``step`` at which it starts.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dynexplore._base import jsontext
from dynexplore._base.jsontext import Json

PERSISTENT, EVENTS = COLUMNS = ("language_persistent", "language_events")
SUB_TASKS = "sub_tasks"  # GR00T's name for the subtasks in an episode's entry.
SPAN_STYLES = ("subtask", "plan", "memory", "motion")  # Those of which one row holds at a time.
MEMBERS = {
    PERSISTENT: ("role", "content", "style", "timestamp", "camera", "tool_calls"),
    EVENTS: ("role", "content", "style", "camera", "tool_calls"),
}


class Language(NamedTuple):
    """An episode's columns, with the rows that LeRobot's items have. ``events`` go by frame."""

    persistent: list[Json]
    events: dict[int, list[Json]]


def persistent_rows(cell: Any, times: NDArray[Any]) -> list[Json]:
    """The rows in the first frame's cell, each with the ``step`` that its timestamp has among these times."""
    rows = _rows(cell, PERSISTENT)
    for row in rows:
        if isinstance(time := row.get("timestamp"), int | float):
            row["step"] = int(times.astype(np.float32).searchsorted(np.float32(time)))
    return rows


def event_rows(cells: Iterable[Any]) -> list[Json]:
    return [{"step": step, **row} for step, cell in enumerate(cells) if cell for row in _rows(cell, EVENTS)]


def spans_of(rows: Sequence[Json], length: int) -> list[Json]:
    """The spans of persistent rows. A row without a text only ends the one before it."""
    spans = []
    for style in SPAN_STYLES:
        ordered = sorted((row for row in rows if row.get("style") == style and "step" in row), key=_start)
        for row, stop in zip(ordered, [*map(_start, ordered[1:]), length], strict=False):
            if row.get("content") and row["step"] < stop:
                spans.append({"start": row["step"], "stop": stop, "name": style, "value": row["content"]})
    return spans


def rows_within(metadata: Json, start: int, stop: int) -> Json:
    """The metadata's columns for steps ``start:stop``, counted from there. What holds at ``start`` is kept."""
    found = {}
    if isinstance(rows := metadata.get(PERSISTENT), list):
        latest: dict[object, int] = defaultdict(int)
        for row in rows:
            if row.get("step", 0) <= start:
                latest[_track(row)] = max(latest[_track(row)], row.get("step", 0))
        found[PERSISTENT] = [
            row | ({"step": max(0, row["step"] - start)} if "step" in row else {})
            for row in rows
            if latest[_track(row)] <= row.get("step", 0) < stop
        ]
    if isinstance(rows := metadata.get(EVENTS), list):
        found[EVENTS] = [row | {"step": row["step"] - start} for row in rows if start <= row["step"] < stop]
    return found


def is_language(span: Json) -> bool:
    """Whether the persistent column can hold this span."""
    return span["name"] in SPAN_STYLES and isinstance(span["value"], str)


def as_sub_tasks(spans: Iterable[Json]) -> list[Json]:
    """The subtasks among these spans, in the form that GR00T keeps in an episode's entry."""
    subtasks = (span for span in spans if span["name"] == "subtask" and is_language(span))
    return [{"start": span["start"], "end": span["stop"], "text": span["value"]} for span in subtasks]


def from_sub_tasks(listed: object) -> list[Json] | None:
    """GR00T's subtasks as spans, or None if ``listed`` has another form."""
    members = {"start", "end", "text"}
    if not isinstance(listed, list) or not all(isinstance(s, dict) and s.keys() == members for s in listed):
        return None
    return [{"start": s["start"], "stop": s["end"], "name": "subtask", "value": s["text"]} for s in listed]


def columns_of(metadata: Json, length: int, fps: float) -> Language:
    """The columns of an episode with this metadata. Where its ``spans`` differ from its rows, they win."""
    rows, spans = metadata.get(PERSISTENT, []), list(filter(is_language, metadata.get("spans", ())))
    stored = spans_of(rows, length)
    for style in SPAN_STYLES:
        wanted, found = ([span for span in some if span["name"] == style] for some in (spans, stored))
        if wanted != found:
            others = [row for row in rows if row.get("style") != style]
            rows = sorted([*others, *_as_rows(wanted, length)], key=_start)
    events = defaultdict(list)
    for row in metadata.get(EVENTS, ()):
        events[row["step"]].append({member: row.get(member) for member in MEMBERS[EVENTS]})
    timed = [row | {"timestamp": _time_of(row, fps)} for row in rows]
    return Language(
        [{member: row.get(member) for member in MEMBERS[PERSISTENT]} for row in timed], dict(events)
    )


def _as_rows(spans: Sequence[Json], length: int) -> list[Json]:
    """A row holds until the next, so a span that no other follows is ended by an empty text."""
    texts = {span["stop"]: "" for span in spans} | {span["start"]: span["value"] for span in spans}
    return [
        {"role": "assistant", "content": text, "style": spans[0]["name"], "step": step}
        for step, text in sorted(texts.items())
        if step < length
    ]


def _time_of(row: Json, fps: float) -> float:
    """The row's own time if that still leads to its step, and otherwise the time of the step."""
    before, at = (float(np.float32(step / fps)) for step in (_start(row) - 1, _start(row)))
    stored = row.get("timestamp")
    return float(stored) if stored is not None and before < stored <= at else at


def _start(row: Json) -> int:
    return int(row.get("step", 0))


def _track(row: Json) -> tuple[Any, ...]:
    """A row holds until the next one of its track: that of the same style, role and camera."""
    return row.get("style"), row.get("role"), row.get("camera")


def _rows(cell: Any, column: str) -> list[Json]:
    rows = [row for row in cell if isinstance(row, dict)] if isinstance(cell, list) else []
    for row in rows:
        # Some writers store each call as JSON text, and some as a struct.
        with suppress(TypeError, ValueError):
            row["tool_calls"] = [json.loads(call) for call in row.get("tool_calls")]  # type: ignore[union-attr]
    return list(jsontext.plain(rows, column, accepting="anything"))
