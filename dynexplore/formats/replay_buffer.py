"""Diffusion Policy's replay buffer: a Zarr folder or zip with ``data/*`` and ``meta/episode_ends``."""

import math
import os
import posixpath
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore._base import extras, jsontext
from dynexplore.data.catalog import MAX_READ_BYTES, Field, Problem
from dynexplore.errors import DatasetError
from dynexplore.formats.assembly import (
    Array,
    assemble,
    check_episode_count,
    cut_episodes,
    is_numeric,
    left_out_if_damaged,
)
from dynexplore.formats.places import PlacedReader
from dynexplore.io import files

MARKERS = (".zgroup", "zarr.json")
ENDS = "meta/episode_ends"


class _Buffer:
    def __init__(self, path: Path, root: str, watched: files.WatchedFile) -> None:
        self.path, self._root, self._watched = path, root, watched

    @contextmanager
    def open(self) -> Iterator[Callable[[str], Any]]:
        """A function from a name to its Zarr array or group."""
        zarr = extras.require("zarr", "formats")
        store = (
            zarr.storage.LocalStore(self.path, read_only=True)
            if self.path.is_dir()
            else zarr.storage.ZipStore(self.path, mode="r")
        )
        with self._watched.open(), closing(store):

            @cache
            def member(name: str) -> Any:
                with _damage_named(f"{self.path}: {name or 'its root'}"):
                    return zarr.open(store, mode="r", path=posixpath.join(self._root, name))

            member("")
            yield member


@dataclass(frozen=True, slots=True)
class _ZarrPlace:
    file: _Buffer
    name: str

    def read(self, handle: Callable[[str], Any], start: int, stop: int, field: Field) -> NDArray[Any]:
        array = _checked(handle(self.name))
        with _damage_named(f"{self.file.path}: {self.name}"):
            return np.asarray(array[start:stop])


def read(path: Path) -> PlacedReader:
    names = _file_names(path)
    suffixes = [f"{ENDS}/{leaf}" for leaf in (".zarray", "zarr.json")]
    marker = min((name for name in names if name.endswith(tuple(suffixes))), key=len, default=None)
    if marker is None:
        raise DatasetError(f"{path} has no {ENDS}, as a Diffusion Policy replay buffer would.")
    root = marker.rpartition(ENDS)[0]
    buffer = _Buffer(path, root.rstrip("/"), files.WatchedFile(path / marker if path.is_dir() else path))
    problems: list[Problem] = []
    with buffer.open() as member:
        arrays = _list_arrays(buffer, member, [name.removeprefix(root) for name in names], problems)
        if ENDS not in arrays or len(arrays[ENDS].shape) != 1 or not is_numeric(arrays[ENDS].dtype):
            raise DatasetError(f"{path}: {ENDS} cannot be read. {' '.join(map(str, problems))}")
        check_episode_count(count := arrays[ENDS].shape[0])
        ends = arrays.pop(ENDS).where.read(member, 0, count, Field((), np.dtype(int))).astype(np.int64)
        metadata = jsontext.plain(dict(member("").attrs), "attrs", accepting="anything")
        extra = {name: arrays.pop(name) for name in list(arrays) if not name.startswith("data/")}
        per_episode = _per_episode(member, extra, count, problems)
    arrays = {name.removeprefix("data/"): array for name, array in arrays.items()}
    lengths = Counter(array.shape[0] for array in arrays.values() if array.shape)
    rows = ends[-1] if count and ends[-1] in lengths else max(lengths, key=lengths.__getitem__, default=0)
    if (np.diff(ends, prepend=0) < 0).any():
        raise DatasetError(f"{path}: {ENDS} must not decrease.")
    if ends.max(initial=0) != rows:
        problems.append(
            Problem(
                ENDS,
                f"it ends at {ends.max(initial=0):,}, but there are {rows:,} rows; only whole episodes are kept",
                int((ends > rows).sum()),
            )
        )
    ends = ends[ends <= rows]
    episodes = cut_episodes(arrays, np.append(0, ends)[:-1], ends, int(rows), problems)
    for number, episode in enumerate(episodes):
        episode.metadata |= {name: values[number] for name, values in per_episode.items()}
    return assemble("zarr", path, episodes, metadata, problems)


def _file_names(path: Path) -> list[str]:
    if path.is_dir():
        walk = os.walk(path, followlinks=True)
        return [os.path.relpath(f"{folder}/{name}", path) for folder, _, names in walk for name in names]
    with _damage_named(str(path)), zipfile.ZipFile(path) as archive:
        return [
            name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")
        ]


def _list_arrays(
    buffer: _Buffer, member: Callable[[str], Any], names: list[str], problems: list[Problem]
) -> dict[str, Array]:
    arrays = {}
    for name in sorted(
        {posixpath.dirname(n) for n in names if posixpath.basename(n) in (".zarray", "zarr.json")}
    ):
        with left_out_if_damaged(name, problems):
            if hasattr(array := member(name), "dtype"):
                arrays[name] = Array(_checked(array).shape, array.dtype, _ZarrPlace(buffer, name))
                stored = sum(n.startswith(f"{name}/") and n[-1].isdigit() for n in names)
                if (
                    stored
                    < (
                        wanted := math.prod(
                            -(-a // b) for a, b in zip(array.shape, array.shards or array.chunks, strict=True)
                        )
                    )
                    and array.shape
                ):
                    problems.append(
                        Problem(
                            name,
                            f"{wanted - stored:,} of its chunks are not stored, and read as {array.fill_value}",
                        )
                    )
    return arrays


def _per_episode(
    member: Callable[[str], Any], arrays: dict[str, Array], count: int, problems: list[Problem]
) -> dict[str, Any]:
    values = {}
    for name, array in arrays.items():
        form = Field(array.shape[1:], array.dtype)
        if array.shape[:1] == (count,) and is_numeric(array.dtype) and form.channels <= 256:
            values[name.removeprefix("meta/")] = jsontext.plain(
                array.where.read(member, 0, count, form), name, accepting="anything"
            )
        else:
            problems.append(Problem(name, "left out: it is outside data, and has no small row per episode"))
    return values


def _checked(array: Any) -> Any:
    """Zarr would run whatever codec the metadata names, and one of them unpickles."""
    described = array.metadata.to_dict()
    if "pickle" in str([described.get(key) for key in ("filters", "compressor", "codecs")]).lower():
        raise DatasetError("it is pickled, and nothing in a dataset is unpickled")
    if (size := math.prod(array.chunks) * array.dtype.itemsize) > MAX_READ_BYTES:
        raise DatasetError(f"one chunk takes {size:,} bytes; the limit is {MAX_READ_BYTES:,}")
    return array


@contextmanager
def _damage_named(place: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Zarr and its codecs share no base class of errors.
        raise DatasetError(
            f"{place} is damaged, truncated or needs a codec that is not installed: {error!r}"
        ) from error
