"""Helpers with which the formats of other tools list a dataset, and report what is wrong with it."""

import json
import re
from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore._base import jsontext
from dynexplore._base.jsontext import Json
from dynexplore._base.wording import some
from dynexplore.data.catalog import Problem
from dynexplore.data.splits import SPLITS
from dynexplore.errors import DatasetChangedError, DatasetError
from dynexplore.formats._shared.locations import InMemory, SharedChunks, Shifted, chunking
from dynexplore.formats.listing import Array, Episode

MAX_EPISODES = 1_000_000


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
    """Parse, in place, each value of the metadata that is a JSON object written as text."""
    for key, value in metadata.items():
        if isinstance(value, str) and value.lstrip().startswith("{"):
            with suppress(ValueError, RecursionError):  # It is text after all.
                metadata[key] = jsontext.plain(json.loads(value), key, accepting="anything")
    return metadata


def sidecar(path: Path, problems: list[Problem]) -> Json:
    """The object in a JSON file beside the data. It is empty if the file is absent or damaged."""
    with left_out_if_damaged(path.name, problems, (ValueError,)):
        if path.exists():
            content = jsontext.plain(jsontext.load(path), path.name, accepting="anything")
            if not isinstance(content, dict):
                raise DatasetError("it is not a JSON object")
            return content
    return {}


def named_files(opened: Path, paths: Iterable[Path]) -> dict[str, Path]:
    """The files of a dataset in natural order, by their names from the folder or file that was opened."""
    return {
        path.name if path == opened else path.relative_to(opened).as_posix(): path
        for path in sorted(paths, key=lambda path: natural_key(str(path)))
    }


@contextmanager
def left_out_if_damaged(
    place: str,
    problems: list[Problem],
    also: tuple[type[Exception], ...] = (),
    *,
    episodes: int | None = None,
) -> Iterator[None]:
    """Report an error in the block as the loss of ``place``, so that the rest of the dataset stays readable.

    Args:
        also: Further exceptions that mean damage.
        episodes: How many episodes the place holds, if it holds any. It is 0 where their number is unknown.
    """
    damage: tuple[type[Exception], ...] = (DatasetError, FileNotFoundError, PermissionError, *also)
    try:
        yield
    except DatasetChangedError:
        raise
    except damage as error:
        problems.append(
            Problem(place, f"left out: {error}", episodes or 0, is_damage=True, is_count=episodes == 0)
        )


def first_damage(problems: Sequence[Problem]) -> DatasetError:
    """The error for a dataset of which ``left_out_if_damaged`` has left nothing."""
    return DatasetError(problems[0].reason.removeprefix("left out: "))


def check_declared(
    place: str, metadata: Json, key: str, found: int, problems: list[Problem], id: str | None = None
) -> None:
    """Report a count in the metadata that is not what was ``found``. Finding fewer is a loss, in episode ``id``."""
    if (declared := metadata.get(key, found)) not in (found, str(found)):
        is_short = isinstance(declared, int | float) and declared > found
        reason = f"{key} says {declared}, but the data has {found:,}"
        problems.append(
            Problem(place, reason, is_damage=is_short, ids=(id,) if id else (), is_count=id is None)
        )


def check_numbering(place: str, names: Iterable[str], problems: list[Problem]) -> None:
    """Where no total is declared, a gap in names such as ``demo_3`` is the only trace of a lost episode."""
    matches = [match for name in names if (match := re.fullmatch(r"(\D*)(\d{1,7})", name))]
    numbers = {int(match[2]) for match in matches}
    span = range(min(numbers, default=0), max(numbers, default=0))
    if len(span) >= 2 * len(numbers):  # Seeds or dates, not a count.
        return
    if absent := [f"{matches[0][1]}{number}" for number in span if number not in numbers]:
        problems.append(Problem(place, f"its numbering skips {some(absent)}", len(absent), is_damage=True))


def check_required(names: Iterable[str], found: Container[str], problems: list[Problem]) -> None:
    """Report each absent array that the format's own loader needs. The dataset opens without it."""
    problems += [
        Problem(name, "it is absent, although this format always has it", finding="absent_array")
        for name in names
        if name not in found
    ]


def check_episode_count(episodes: int) -> None:
    if episodes > MAX_EPISODES:
        raise DatasetError(
            f"The dataset has {episodes:,} episodes; the limit outside a store is {MAX_EPISODES:,}."
        )


def cut_episodes(
    arrays: Mapping[str, Array],
    starts: NDArray[Any],
    stops: NDArray[Any],
    rows: int,
    problems: list[Problem],
    per_step: Collection[str] = (),
) -> list[Episode]:
    """Numbered episodes from arrays of ``rows`` rows that hold them back to back.

    An array with another number of rows is left out. If it is among ``per_step``, that is damage: nothing tells
    which of its rows are missing, so none can be trusted.
    """
    check_episode_count(len(starts))
    flat = {name: array for name, array in arrays.items() if array.shape[:1] == (rows,)}
    problems += [
        Problem(name, f"left out: it is {array.shape}, not {rows:,} rows", is_damage=name in per_step)
        for name, array in arrays.items()
        if name not in flat
    ]
    episodes = [Episode(str(number), length, {}) for number, length in enumerate((stops - starts).tolist())]
    for name, array in flat.items():
        for episode, part in zip(episodes, split_rows(array, starts, stops), strict=True):
            episode.arrays[name] = part
    return episodes


def split_rows(array: Array, starts: NDArray[Any], stops: NDArray[Any]) -> list[Array]:
    """Rows ``start:stop`` of one array, for each start. Nothing is read."""
    bounds, whole = zip(starts.tolist(), stops.tolist(), strict=True), array.where
    if isinstance(whole, InMemory):
        return [Array.of(whole.array[start:stop]) for start, stop in bounds]
    if chunking(whole)[0] > 1:
        whole = SharedChunks(whole, array.shape[0])
    return [
        Array((stop - start, *array.shape[1:]), array.dtype, Shifted(whole, start)) for start, stop in bounds
    ]


def find_jumps(handle: Any, observations: Array, following: Array) -> NDArray[np.bool_]:
    """For each row, whether its next observation is not the observation of the next row, as after a reset."""
    floats = (array.dtype for array in (observations, following) if array.dtype.kind == "f")
    tolerance = max([1e-5, *(2 * np.finfo(dtype).eps for dtype in floats)])
    jumps = np.zeros(observations.shape[0], bool)
    for start, stop in observations.form.blocks(len(jumps) - 1):
        stored = flat_rows(handle, following, start, stop)
        seen = flat_rows(handle, observations, start + 1, stop + 1)
        unequal = np.flatnonzero((stored != seen).any(axis=1))
        stored, seen = stored[unequal], seen[unequal]
        is_close = np.isclose(stored, seen, rtol=tolerance, atol=tolerance / 100)
        jumps[start + unequal] = (~is_close & np.isfinite(stored) & np.isfinite(seen)).any(axis=1)
    return jumps


def flat_rows(handle: Any, array: Array, start: int, stop: int) -> NDArray[Any]:
    """``[stop - start, channels]``: some rows of an array, from its open file."""
    return np.reshape(array.where.read(handle, start, stop, array.form), (stop - start, array.form.channels))


def apply_declared_splits(
    place: str, episodes: Sequence[Episode], declared: Mapping[str, Container[str]], problems: list[Problem]
) -> None:
    """Put each episode in the split that lists its ID. A dataset that declares only ``train`` holds nothing out."""
    if not declared.keys() - {"train"}:
        return
    leaked, unlisted = {}, []
    for episode in episodes:
        splits = tuple(split for split in SPLITS if episode.id in declared.get(split, ()))
        episode.split = splits[0] if splits else "test"
        if len(splits) > 1:
            leaked[episode.id] = splits
        elif not splits:
            unlisted.append(episode.id)
    for splits in dict.fromkeys(leaked.values()):
        ids = tuple(id for id, its_splits in leaked.items() if its_splits == splits)
        reason = f"it lists {some(ids)} in both {' and '.join(splits)}. They are put in {splits[0]}"
        problems.append(Problem(place, reason, ids=ids, finding="split_leak"))
    if unlisted:
        reason = f"it lists {some(unlisted)} in no split, so they are put in test"
        problems.append(Problem(place, reason, ids=tuple(unlisted)))
    for split, members in declared.items():
        if split != "train" and not any(episode.id in members for episode in episodes):
            reason = f"it declares a {split} split with no episode in it"
            problems.append(Problem(place, reason, finding="empty_split"))
