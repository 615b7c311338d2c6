"""The rules that every outside format shares: from arrays per episode to the fields of a dataset."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore._base import jsontext
from dynexplore._base.jsontext import Json
from dynexplore._base.wording import count, some
from dynexplore.data.catalog import Catalog, Field, Problem
from dynexplore.errors import DatasetChangedError, DatasetError
from dynexplore.formats.places import Lost, PlacedReader, Shifted

MAX_EPISODES = 1_000_000


@dataclass(frozen=True, slots=True)
class Array:
    """An array as a format found it. ``where`` is its Place."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    where: Any


@dataclass
class Episode:
    """An episode as a format found it, with its arrays under the source's names."""

    id: str
    length: int
    arrays: dict[str, Array]
    metadata: Json = field(default_factory=dict)
    split: str | None = None


def natural_key(name: str) -> list[Any]:
    """Sorts ``demo_2`` before ``demo_10``."""
    parts = re.split(r"([0-9]{1,100})", name)
    return [[int(part) if position % 2 else part for position, part in enumerate(parts)], name]


def is_numeric(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biuf" and dtype.itemsize <= 8


def dig(metadata: Any, *keys: str) -> Any:
    """``metadata[a][b]...``, or None where the path ends early."""
    for key in keys:
        metadata = metadata.get(key) if isinstance(metadata, dict) else None
    return metadata


def positive(value: Any) -> float | None:
    return float(value) if isinstance(value, int | float) and value > 0 else None


def parsed(metadata: Json) -> Json:
    """The metadata, with values that hold a JSON object as text parsed."""
    for key, value in metadata.items():
        if isinstance(value, str) and value.lstrip().startswith("{"):
            try:
                metadata[key] = jsontext.plain(json.loads(value), key, accepting="anything")
            except (ValueError, RecursionError):
                continue  # It is text after all.
    return metadata


def sidecar(path: Path, problems: list[Problem]) -> Json:
    """The object in a JSON file beside the data. The data can be read without it."""
    with left_out_if_damaged(path.name, problems, (ValueError,)):
        if path.exists():
            if not isinstance(
                content := jsontext.plain(jsontext.load(path), path.name, accepting="anything"), dict
            ):
                raise DatasetError("it is not a JSON object")
            return content
    return {}


@contextmanager
def left_out_if_damaged(
    place: str,
    problems: list[Problem],
    also: tuple[type[Exception], ...] = (),
    *,
    episodes: int | None = None,
) -> Iterator[None]:
    """One damaged part among many leaves the rest readable.

    If it holds episodes, ``episodes`` is their number, or 0 where that is unknown.
    """
    damage: tuple[type[Exception], ...] = (DatasetError, FileNotFoundError, PermissionError, *also)
    try:
        yield
    except DatasetChangedError:
        raise
    except damage as error:
        problems.append(Problem(place, f"left out: {error}", episodes or 0, is_damage=episodes is not None))


def check_declared(place: str, metadata: Json, key: str, found: int, problems: list[Problem]) -> None:
    if metadata.get(key, found) not in (found, str(found)):
        problems.append(Problem(place, f"{key} says {metadata[key]}, but the data has {found:,}"))


def check_episode_count(episodes: int) -> None:
    if episodes > MAX_EPISODES:
        raise DatasetError(
            f"The dataset has {episodes:,} episodes; the limit outside a store is {MAX_EPISODES:,}."
        )


def cut_episodes(
    arrays: Mapping[str, Array], starts: NDArray[Any], stops: NDArray[Any], rows: int, problems: list[Problem]
) -> list[Episode]:
    """Numbered episodes from arrays of ``rows`` rows that hold them back to back."""
    check_episode_count(len(starts))
    flat = {name: array for name, array in arrays.items() if array.shape[:1] == (rows,)}
    problems += [
        Problem(n, f"left out: it is {a.shape}, not {rows:,} rows")
        for n, a in arrays.items()
        if n not in flat
    ]
    return [
        Episode(
            str(number),
            stop - start,
            {
                name: Array((stop - start, *a.shape[1:]), a.dtype, Shifted(a.where, start))
                for name, a in flat.items()
            },
        )
        for number, (start, stop) in enumerate(zip(starts.tolist(), stops.tolist(), strict=True))
    ]


def assemble(
    format: str,
    path: Path,
    episodes: Sequence[Episode],
    metadata: Json,
    problems: Sequence[Problem],
    channel_names: Mapping[str, Sequence[str]] | None = None,
) -> PlacedReader:
    """The dataset that these episodes make.

    An array becomes a field if every episode has it, numeric and with one row shape, on the episode's own
    clock. Every other array is named in the problems.
    """
    problems = list(problems)
    episodes = _usable(episodes, problems)
    found: dict[str, list[Array]] = defaultdict(list)
    for episode in episodes:
        for name, array in episode.arrays.items():
            found[name].append(array)
    fields: dict[str, Field] = {}
    places: dict[str, list[Any]] = {}
    for name in sorted(found, key=natural_key):
        arrays = found[name]
        reason = _misfit(name, arrays, episodes)
        if reason is None:
            kind = "states" if arrays[0].shape[0] > episodes[0].length else "transitions"
            full_name = f"{kind}/{name.replace('/', '.')}"
            if full_name in fields:
                reason = f"another array is called {full_name} too"
        if reason:
            problems.append(Problem(name, f"left out: {reason}"))
            continue
        form = Field(arrays[0].shape[1:], _widest(arrays))
        names = tuple((channel_names or {}).get(name, ()))
        if names and len(names) != form.channels:
            problems.append(
                Problem(name, f"{count(len(names), 'name')} for {count(form.channels, 'channel')}")
            )
        fields[full_name] = Field(
            form.shape, form.dtype, names if names and len(names) == form.channels else None
        )
        places[full_name] = [array.where for array in arrays]
    if not episodes:
        problems.append(Problem(path.name, "the dataset has no episodes"))
    if rate := positive(metadata.get("fps")):
        metadata = {"dt": 1 / rate} | metadata
    splits = [episode.split for episode in episodes if episode.split]
    catalog = Catalog(
        format=format,
        path=path,
        ids=[episode.id for episode in episodes],
        lengths=np.array([episode.length for episode in episodes], np.int64),
        splits=splits or None,
        fields=dict(sorted(fields.items(), key=lambda item: natural_key(item[0]))),
        metadata=metadata,
        trajectory_metadata=[episode.metadata for episode in episodes],
        problems=list(dict.fromkeys(problems)),
    )
    return PlacedReader(catalog, places)


def _usable(episodes: Sequence[Episode], problems: list[Problem]) -> list[Episode]:
    kept: dict[str, Episode] = {}
    for episode in episodes:
        if episode.length < 1:
            problems.append(Problem(episode.id, "left out: it has no steps", 1))
        elif kept.setdefault(episode.id, episode) is not episode:
            problems.append(Problem(episode.id, "left out: a second episode of this name", 1))
    return list(kept.values())


def _fits_a_float(array: Array) -> bool:
    """Whether float64 holds the array exactly. Only 64-bit integers have to be read to tell."""
    if array.dtype.kind not in "iu" or array.dtype.itemsize < 8:
        return True
    form = Field(array.shape[1:], array.dtype)
    with suppress(DatasetError), array.where.file.open() as handle:  # Damage shows when it is read.
        for block in form.blocks(array.shape[0]):
            rows = array.where.read(handle, *block, form)
            if max(int(rows.max(initial=0)), -int(rows.min(initial=0))) > 2**53:
                return False
    return True


def _widest(arrays: Sequence[Array]) -> np.dtype[Any]:
    return np.dtype(np.result_type(*{array.dtype for array in arrays}).name)


def _misfit(name: str, arrays: Sequence[Array], episodes: Sequence[Episode]) -> str | None:
    """Why these arrays, one per episode that has ``name``, do not make a field."""
    if len(arrays) < len(episodes):
        lacking = [episode.id for episode in episodes if name not in episode.arrays]
        return f"absent from {len(lacking):,} of {count(len(episodes), 'episode')} ({some(lacking, 3)})"
    dtypes = {array.dtype for array in arrays}
    if not all(map(is_numeric, dtypes)):
        return next((a.where.reason for a in arrays if isinstance(a.where, Lost)), "it is not numeric")
    if not all(array.shape for array in arrays):
        return "it is a single value, not a row per step"
    extra = min(1, max(0, arrays[0].shape[0] - episodes[0].length))
    for episode, array in zip(episodes, arrays, strict=True):
        if array.shape[0] != episode.length + extra:
            rows, steps = count(array.shape[0], "row"), count(episode.length, "step")
            return f"it runs on another clock ({rows} for {steps} in {episode.id})"
        if array.shape[1:] != arrays[0].shape[1:]:
            return f"its rows are {array.shape[1:]} in {episode.id}, and {arrays[0].shape[1:]} before"
    if _widest(arrays).kind == "f" and not all(map(_fits_a_float, arrays)):
        return f"no one dtype holds all of {some(sorted(dtype.name for dtype in dtypes))} exactly"
    return None
