"""Episodes that are in memory already, as dicts of arrays or as a dict per step."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from dynexplore._base import jsontext
from dynexplore._base.arrays import as_array
from dynexplore._base.jsontext import Json
from dynexplore.data.catalog import Field, Problem
from dynexplore.formats.assembly import is_numeric
from dynexplore.formats.listing import Array, Episode, Listing
from dynexplore.formats.memory.back_to_back import END_FLAGS, ENDS, separated


@dataclass(frozen=True, slots=True, eq=False)
class _ArrayPlace:
    array: NDArray[Any]

    @property
    def file(self) -> "_ArrayPlace":
        return self

    def open(self) -> AbstractContextManager[None]:
        return nullcontext()

    def read(self, handle: None, start: int, stop: int, field: Field) -> NDArray[Any]:
        return self.array[start:stop].copy()


def episode_of(id: str, arrays: dict[str, Array], metadata: Json) -> Episode:
    """Its length is that of the shortest array, except one so short that it is plainly no row per step."""
    rows = sorted(array.shape[0] for array in arrays.values() if array.shape and is_numeric(array.dtype))
    usual = rows[len(rows) // 2] if rows else 0
    return Episode(id, min((size for size in rows if size >= usual - 1), default=0), arrays, metadata)


def list_episodes(given: Any, dt: float | None) -> Listing:
    if isinstance(given, str | bytes) or not isinstance(given, Mapping | Sequence | Iterator):
        raise TypeError(
            f"episodes must be a list of dicts of arrays, or a mapping of them by ID; got {type(given).__name__}."
        )
    if isinstance(given, Mapping) and given.keys() == {"data", "meta"} and ENDS in given["meta"]:
        given = {**given["data"], ENDS: given["meta"][ENDS]}  # Diffusion Policy's replay buffer.
    if isinstance(given, Mapping) and any(map(_is_array, given.values())):
        given = [given]
    has_ids = isinstance(given, Mapping)  # Whoever names the episodes has said what they are.
    episodes = episodes_of(given.items() if has_ids else enumerate(given))
    if not has_ids and _are_steps(episodes):
        raise ValueError(
            f"These {len(episodes):,} dicts look like the steps of one episode. If they are, pass [steps]. "
            "If they are episodes, give them IDs, as in dict(enumerate(episodes))."
        )
    problems: list[Problem] = []
    episodes = separated(episodes, problems, by_flags=not has_ids and len(episodes) == 1)
    return Listing("memory", None, episodes, {} if dt is None else {"dt": dt}, problems)


def _is_array(value: Any) -> bool:
    return not isinstance(value, Mapping) and (
        hasattr(value, "shape") or (isinstance(value, list) and not _is_step_list(value))
    )


def _is_step_list(value: Any) -> bool:
    return (
        isinstance(value, list | tuple)
        and len(value) > 0
        and all(isinstance(step, Mapping) for step in value)
    )


def _are_steps(episodes: Sequence[Episode]) -> bool:
    """A step has vectors, single pictures and single numbers, in the same shapes as every other step."""
    forms = {tuple(array.shape for array in episode.arrays.values()) for episode in episodes}
    if len(episodes) < 2 or len(forms) > 1 or any(len(shape) not in (1, 3) for shape in min(forms)):
        return False
    shapes = min(forms)
    rows = [shape[0] for shape in shapes] or [0]
    has_picture, all_differ = any(len(shape) == 3 for shape in shapes), len(set(rows)) == len(rows)
    has_step_values = not episodes[0].metadata.keys().isdisjoint(("action", "reward", *END_FLAGS))
    return has_step_values or (max(rows) - min(rows) > 1 and (has_picture or all_differ))


def _stacked(id: object, steps: Sequence[Mapping[Any, Any]]) -> dict[str, Any]:
    """An episode from a dict per step.

    A key that the last step lacks, as its action, has one row fewer. One that only the last has is kept as it is.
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
    return {name: one_text(values) or values for name, values in columns.items()} | final


def one_text(cells: Sequence[Any]) -> str | None:
    """The text that every step has, which is then metadata of the episode."""
    return cells[0] if all(isinstance(cell, str) for cell in cells) and len(set(cells)) == 1 else None


def episodes_of(given: Iterable[tuple[object, Any]]) -> list[Episode]:
    episodes = []
    for id, content in given:
        content = _stacked(id, content) if _is_step_list(content) else content
        if not isinstance(content, Mapping):
            raise TypeError(
                f"episode {id!r} must be a dict of arrays or a list of steps; got {type(content).__name__}."
            )
        arrays, metadata = {}, {}
        for name, value in _leaves(content, ""):
            try:
                array = as_array(value)
            except ValueError:
                raise ValueError(f"episode {id!r}: {name} has rows of different shapes.") from None
            if array.ndim and array.dtype.kind not in "US":
                arrays[name] = Array(array.shape, array.dtype, _ArrayPlace(array))
            else:
                metadata[name] = jsontext.plain(array, name, accepting="anything")
        episodes.append(episode_of(str(id), arrays, metadata))
    return episodes


def _leaves(content: Mapping[Any, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    if prefix.count("/") > jsontext.MAX_DEPTH:
        raise ValueError(f"An episode is nested more than {jsontext.MAX_DEPTH} deep, or contains itself.")
    for key, value in content.items():
        if type(value).__name__ == "NonTensorData":  # How a TensorDict holds a text.
            value = value.data
        yield from (
            _leaves(value, f"{prefix}{key}/") if isinstance(value, Mapping) else [(f"{prefix}{key}", value)]
        )
