"""NeRD: time-major arrays ``[T, B, ...]`` that hold B trajectories side by side."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from dynexplore.data.catalog import Field, Problem
from dynexplore.data.meaning import Role
from dynexplore.errors import DatasetError
from dynexplore.formats.assembly import check_declared, check_episode_count, check_required
from dynexplore.formats.hdf5.episodes import list_arrays, values
from dynexplore.formats.listing import Array, Episode, Listing
from dynexplore.io.hdf5 import LIBRARY_ERRORS, Hdf5File, Tree

ROLES: dict[str, Role] = {"joint_acts": "action", "states": "state"}
NEIGHBOURS_BYTES = 1 << 20


class _SideBySide:
    """An array ``[T, B, ...]``.

    One trajectory's rows lie far apart in the file. So a read from its start also reads its neighbours, and keeps
    them for the reads that follow.
    """

    def __init__(self, array: Array) -> None:
        self.location, self._shape = array.where, array.shape
        self._latest: tuple[int, NDArray[Any]] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_latest": None}

    def read(self, tree: Tree, column: int, start: int, stop: int, field: Field) -> NDArray[Any]:
        steps, count = self._shape[:2]
        width = max(1, NEIGHBOURS_BYTES // max(1, steps * field.row_bytes))
        first, latest = column - column % width, self._latest
        if start == 0 and width > 1 and not (latest and latest[0] == first):
            with suppress(*LIBRARY_ERRORS):  # The damage may be a neighbour's.
                block = self._block(tree, 0, steps, first, min(width, count - first), field)
                latest = self._latest = first, block
        if latest and latest[0] == first:
            return latest[1][start:stop, column - first].copy()
        return self._block(tree, start, stop, column, 1, field)[:, 0]

    def _block(self, tree: Tree, start: int, stop: int, first: int, width: int, field: Field) -> NDArray[Any]:
        node = tree.get(self.location.name)
        assert node is not None  # The file is as it was when it was listed, or it would not have opened.
        return tree.read(node, (start, first), (stop - start, width, *field.shape), field.dtype)


@dataclass(frozen=True, slots=True)
class _Column:
    array: _SideBySide
    column: int

    @property
    def file(self) -> Any:
        return self.array.location.file

    @property
    def chunk_rows(self) -> int:
        return int(self.array.location.chunk_rows)

    def read(self, handle: Tree, start: int, stop: int, field: Field) -> NDArray[Any]:
        return self.array.read(handle, self.column, start, stop, field)


def read(file: Hdf5File, tree: Tree) -> Listing | None:
    data, states = tree.get("data"), tree.get("data/states")
    if data is None or states is None or not states.is_array or "mode" not in data.attributes():
        return None
    problems = [
        Problem(name, "left out: it is outside data") for name in tree.root.children() if name != "data"
    ]
    path = file.file.path
    arrays, metadata = list_arrays(file, tree, "data")
    if metadata["mode"] != "trajectory" or len(states.id.shape) < 2:
        raise DatasetError(
            f"{path} is a NeRD file in {metadata['mode']!r} mode, which holds single samples and no trajectories."
        )
    check_required(["joint_acts"], arrays, problems)
    steps, count = states.id.shape[:2]
    check_episode_count(count)
    lengths = [steps] * count
    if arrays.pop("traj_lengths", None) and (node := tree.get("data/traj_lengths")):
        lengths = values(tree, node)
    if len(lengths) != count or not all(length in range(steps + 1) for length in lengths):
        raise DatasetError(f"{path}: traj_lengths must hold {count} whole numbers from 0 to {steps}.")
    for name in [name for name, array in arrays.items() if array.shape[:2] != (steps, count)]:
        reason = f"left out: it is {arrays.pop(name).shape}, not ({steps}, {count}, ...)"
        problems.append(Problem(name, reason, is_damage=True))
    episodes = [Episode(str(column), int(length), {}) for column, length in enumerate(lengths)]
    for name, array in arrays.items():
        whole = _SideBySide(array)
        for column, episode in enumerate(episodes):
            shape = (episode.length, *array.shape[2:])
            episode.arrays[name] = Array(shape, array.dtype, _Column(whole, column))
    check_declared("data", metadata, "total_trajectories", count, problems)
    check_declared("data", metadata, "total_transitions", int(sum(lengths)), problems)
    return Listing(
        "nerd", path, episodes, metadata, problems, kinds=dict.fromkeys(arrays, "numbers"), roles=ROLES
    )
