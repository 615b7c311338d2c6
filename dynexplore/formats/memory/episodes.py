"""Buffers from what people have in memory: dicts of arrays, TensorDicts, Minari's episodes, or a dict per step."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from dynexplore._base import jsontext
from dynexplore._base.arrays import as_array
from dynexplore.data.meaning import guess_roles
from dynexplore.formats.assembly import is_numeric
from dynexplore.formats.listing import Array, Episode, Listing
from dynexplore.formats.memory.buffers import cut_buffers
from dynexplore.formats.memory.markers import Markers


def list_episodes(given: Any, markers: Markers, dt: float | None) -> Listing:
    if hasattr(given, "columns"):
        raise TypeError("episodes is a table. Open it with dx.from_dataframe(frame, episode=column).")
    if len(getattr(given, "batch_size", ())) > 1:  # TorchRL's environments side by side. Time is last.
        given = given.reshape(-1, given.batch_size[-1]).unbind(0)
    if (
        isinstance(given, str | bytes)
        or not isinstance(given, Iterable)
        or (_is_array(given) and not isinstance(given, list))
    ):
        raise TypeError(
            f"episodes must be a dict of arrays, a list of them or a mapping by ID; got {type(given).__name__}."
        )
    if isinstance(given, Mapping) and given.keys() == {"data", "meta"} and "episode_ends" in given["meta"]:
        given = {**given["meta"], **given["data"]}  # Diffusion Policy's replay buffer.
    if not isinstance(given, Mapping):
        buffers = [_buffer(str(number), content) for number, content in enumerate(given)]
        is_alone = len(buffers) == 1
        _check_are_not_steps(buffers)
    elif is_alone := any(map(_is_array, given.values())) or bool(getattr(given, "batch_size", ())):
        buffers = [_buffer("", given)]
    else:
        buffers = [_buffer(str(id), content) for id, content in given.items()]
    listing = Listing("memory", None, buffers, {} if dt is None else {"dt": dt}, [])
    return cut_buffers(listing, markers, is_alone=is_alone)


def _is_array(value: Any) -> bool:
    if isinstance(value, list):
        return not _is_step_list(value)
    return hasattr(value, "shape") and not isinstance(value, Mapping)


def _is_step_list(value: Any) -> bool:
    return (
        isinstance(value, list | tuple)
        and len(value) > 0
        and all(isinstance(step, Mapping) for step in value)
    )


def _check_are_not_steps(buffers: Sequence[Episode]) -> None:
    """Refuse a list of dicts that look like the steps of one episode.

    A step has vectors, single pictures and single numbers, in the same shapes as every other step.
    """
    forms = {tuple(a.shape for a in buffer.arrays.values() if is_numeric(a.dtype)) for buffer in buffers}
    if len(buffers) < 2 or len(forms) > 1 or any(len(shape) not in (1, 3) for shape in min(forms)):
        return
    shapes = min(forms)
    rows = [shape[0] for shape in shapes] or [0]
    has_picture, all_differ = any(len(shape) == 3 for shape in shapes), len(set(rows)) == len(rows)
    single_values = guess_roles(dict.fromkeys(buffers[0].metadata, 1), ()).values()
    has_step_values = not {"action", "reward", "terminated", "truncated", "last"}.isdisjoint(single_values)
    if has_step_values or (max(rows) - min(rows) > 1 and (has_picture or all_differ)):
        raise ValueError(
            f"These {len(buffers):,} dicts look like the steps of one episode. If they are, pass [steps]. "
            "If they are episodes, give them IDs, as in dict(enumerate(episodes))."
        )


def _buffer(id: str, content: Any) -> Episode:
    """One buffer, whose arrays are not copied. Single values become its metadata."""
    if _is_step_list(content):
        content = _stacked(id, content)
    elif dataclasses.is_dataclass(content) and not hasattr(content, "batch_size"):
        content = {
            field.name: _numbered(getattr(content, field.name)) for field in dataclasses.fields(content)
        }
    if not isinstance(content, Mapping):
        raise TypeError(
            f"episode {id!r} must be a dict of arrays or a list of steps; got {type(content).__name__}."
        )
    buffer = Episode(id, 0, {})
    for name, value in _leaves(content, ""):
        try:
            array = as_array(value)
        except ValueError:
            raise ValueError(f"episode {id or '0'!r}: {name} has rows of different shapes.") from None
        if array.ndim:
            buffer.arrays[name] = Array.of(array)
        else:
            buffer.metadata[name] = jsontext.plain(array, name, accepting="anything")
    return buffer


def _numbered(value: Any) -> Any:
    """In Minari's episodes, a tuple has an array for each part of a space."""
    if isinstance(value, tuple):
        value = dict(enumerate(value))
    return {key: _numbered(part) for key, part in value.items()} if isinstance(value, dict) else value


def _stacked(id: str, steps: Sequence[Mapping[Any, Any]]) -> dict[str, Any]:
    """A buffer from a dict per step.

    A key that the last step lacks, as its action, has one row fewer. One that only the first or only the last step
    has is kept as it is.
    """
    columns: dict[str, list[Any]] = defaultdict(list)
    final = {}
    for number, step in enumerate(steps):
        for name, value in _leaves(step, ""):
            if value is None:
                continue
            if name not in columns and 0 < number == len(steps) - 1:
                final[name] = value
            elif (found := len(columns[name])) < number:
                raise ValueError(f"episode {id!r}: step {found:,} has no {name}, and step {number:,} has.")
            else:
                columns[name].append(value if isinstance(value, str) else as_array(value))
    return {
        name: rows[0] if len(rows) == 1 < len(steps) - 1 else rows for name, rows in columns.items()
    } | final


def _leaves(content: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    if prefix.count("/") > jsontext.MAX_DEPTH:
        raise ValueError(f"An episode is nested more than {jsontext.MAX_DEPTH} deep, or contains itself.")
    if hasattr(content, "batch_size"):  # A TensorDict wraps its texts, and this unwraps them.
        content = content.to_dict()
    for key, value in content.items():
        if isinstance(value, Mapping):
            yield from _leaves(value, f"{prefix}{key}/")
        else:
            yield f"{prefix}{key}", value
