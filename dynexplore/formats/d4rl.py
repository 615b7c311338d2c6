"""D4RL: flat arrays of N rows, cut into episodes at their flags."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore._base.wording import count, some
from dynexplore.data.catalog import MAX_READ_BYTES, Field, Problem
from dynexplore.errors import DatasetError
from dynexplore.formats.assembly import Array, assemble, cut_episodes, is_numeric
from dynexplore.formats.hdf5_episodes import list_arrays
from dynexplore.formats.places import PlacedReader
from dynexplore.io.hdf5 import Hdf5File, Tree

MAX_ROWS = MAX_READ_BYTES // 8


def read(file: Hdf5File, tree: Tree) -> PlacedReader | None:
    if not all(
        (node := tree.get(name)) and node.is_array and node.id.shape for name in ("observations", "actions")
    ):
        return None
    problems: list[Problem] = []
    arrays, metadata = list_arrays(file, tree, "", problems)
    rows = arrays["actions"].shape[0]
    if rows > MAX_ROWS:
        raise DatasetError(f"{file.file.path} has {rows:,} rows; the limit is {MAX_ROWS:,}.")
    usable = {
        name: array for name, array in arrays.items() if array.shape[0] == rows and is_numeric(array.dtype)
    }
    endings: dict[str, NDArray[np.bool_]] = {
        name: _flags(tree, usable[name]) for name in ("terminals", "timeouts") if name in usable
    }
    if "next_observations" in usable and usable["next_observations"].shape == arrays["observations"].shape:
        endings["next_observations"] = _jumps(tree, arrays["observations"], usable["next_observations"])
    if not endings:
        raise DatasetError(
            f"{file.file.path} looks like D4RL, but has no terminals or timeouts to end episodes."
        )
    ends = np.flatnonzero(np.logical_or.reduce(list(endings.values()))) + 1
    if tail := rows - int(ends.max(initial=0)):
        problems.append(
            Problem(
                f"episode {len(ends)}",
                f"no flag ends these last {count(tail, 'row')}; they are kept as an episode",
            )
        )
        ends = np.append(ends, rows)
    if endings.keys() == {"terminals"}:
        problems.append(
            Problem("timeouts", "it is absent, so an episode that ran out of time is joined to the next")
        )
    episodes = cut_episodes(arrays, np.append(0, ends)[:-1], ends, rows, problems)
    for episode, end in zip(episodes, ends, strict=True):
        episode.metadata["ended_by"] = next(
            (name for name, flags in endings.items() if flags[end - 1]), "nothing"
        )
    if unflagged := [
        episode.id for episode in episodes if episode.metadata["ended_by"] == "next_observations"
    ]:
        said = (
            f"{count(len(unflagged), 'episode')} with no flag were cut where it jumps: {some(unflagged, 4)}"
        )
        problems.append(Problem("next_observations", said))
    return assemble("d4rl", file.file.path, episodes, metadata, problems)


def _rows(tree: Tree, array: Array, start: int, stop: int) -> NDArray[Any]:
    return np.reshape(
        array.where.read(tree, start, stop, Field(array.shape[1:], array.dtype)), (stop - start, -1)
    )


def _flags(tree: Tree, array: Array) -> NDArray[np.bool_]:
    blocks = Field(array.shape[1:], array.dtype).blocks(array.shape[0])
    return np.concatenate([np.empty(0, bool), *(_rows(tree, array, *block).any(axis=1) for block in blocks)])


def _jumps(tree: Tree, observations: Array, following: Array) -> NDArray[np.bool_]:
    """The rows whose next observation is not the observation of the next row."""
    tolerance = max(
        [1e-5, *(2 * np.finfo(a.dtype).eps for a in (observations, following) if a.dtype.kind == "f")]
    )
    jumps = np.zeros(observations.shape[0], bool)
    for start, stop in Field(observations.shape[1:], observations.dtype).blocks(len(jumps) - 1):
        pair = _rows(tree, following, start, stop), _rows(tree, observations, start + 1, stop + 1)
        same = (
            np.isclose(*pair, rtol=tolerance, atol=tolerance / 100)
            | ~np.isfinite(pair[0])
            | ~np.isfinite(pair[1])
        )
        jumps[start:stop] = ~same.all(axis=1)
    return jumps
