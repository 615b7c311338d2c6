"""Episodes that are in memory already: dicts of arrays, or the rows of a DataFrame."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from dynexplore._base import jsontext
from dynexplore._base.arrays import as_array
from dynexplore._base.jsontext import Json
from dynexplore._base.wording import some
from dynexplore.data.catalog import Field
from dynexplore.formats.assembly import is_numeric
from dynexplore.formats.listing import Array, Episode, Listing

if TYPE_CHECKING:
    import pandas as pd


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
    episodes = []
    for id, content in given.items() if isinstance(given, Mapping) else enumerate(given):
        if not isinstance(content, Mapping):
            raise TypeError(
                f"episode {id!r} must be a dict of arrays; got {type(content).__name__}. Put one episode in a list."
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
    return Listing("memory", None, episodes, {} if dt is None else {"dt": dt}, [])


def list_frame(
    frame: "pd.DataFrame",
    episode: str,
    time: str | None,
    dt: float | None,
    fields: Mapping[str, Sequence[str]],
) -> Listing:
    grouped = [column for columns in fields.values() for column in columns]
    if absent := [
        name for name in (episode, *([time] if time else []), *grouped) if name not in frame.columns
    ]:
        raise KeyError(f"There is no column {absent[0]!r}. The columns are {some(list(frame.columns), 20)}.")
    for name in (episode, *([time] if time else [])):
        if (gaps := frame[name].isna()).any():
            raise ValueError(
                f"Column {name!r} has no value in row {gaps.idxmax()!r}, so that row has no place."
            )
    if time and frame[time].dtype.kind not in "iufMm":
        raise TypeError(
            f"Column {time!r} must hold numbers or times; it is {frame[time].dtype}. See pd.to_datetime."
        )
    episodes = {}
    for id, rows in frame.groupby(episode, sort=False, observed=True):
        rows = rows.sort_values(time, kind="stable") if time else rows
        content = {
            str(name): _values(rows[name]) for name in rows.columns if name not in (episode, time, *grouped)
        }
        content |= {
            name: np.column_stack([_values(rows[column]) for column in columns])
            for name, columns in fields.items()
        }
        if time:
            times = rows[time]
            content["timestamp"] = _values(
                (times - times.iloc[0]).dt.total_seconds() if times.dtype.kind in "Mm" else times
            )
        episodes[id] = content
    listing = list_episodes(episodes, dt)
    listing.channel_names = {name: list(map(str, columns)) for name, columns in fields.items()}
    return listing


def _values(column: "pd.Series[Any]") -> Any:
    """Numbers, with NaN for a gap; the arrays in its cells; or the one text that all its rows have."""
    if column.dtype.kind in "biuf":
        return (
            column.to_numpy(float, na_value=np.nan)
            if column.hasnans and not isinstance(column.dtype, np.dtype)
            else column.to_numpy()
        )
    cells = column.tolist()
    if all(isinstance(cell, str) for cell in cells) and len(set(cells)) == 1:
        return cells[0]
    return cells if all(np.ndim(cell) for cell in cells) else np.array(cells, object)


def _leaves(content: Mapping[Any, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    if prefix.count("/") > jsontext.MAX_DEPTH:
        raise ValueError(f"An episode is nested more than {jsontext.MAX_DEPTH} deep, or contains itself.")
    for key, value in content.items():
        if type(value).__name__ == "NonTensorData":  # How a TensorDict holds a text.
            value = value.data
        yield from (
            _leaves(value, f"{prefix}{key}/") if isinstance(value, Mapping) else [(f"{prefix}{key}", value)]
        )
