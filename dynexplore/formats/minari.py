"""Minari, with its HDF5, Arrow and Parquet backends."""

import dataclasses
import math
import re
from pathlib import Path

import numpy as np

from dynexplore._base.jsontext import Json
from dynexplore.data.catalog import Problem
from dynexplore.data.meaning import Role
from dynexplore.errors import DatasetError
from dynexplore.formats._shared.arrow_columns import Column
from dynexplore.formats._shared.tables import Segment, TableFile, Tables
from dynexplore.formats.assembly import (
    check_declared,
    check_numbering,
    dig,
    left_out_if_damaged,
    named_files,
    natural_key,
    parsed,
    sidecar,
)
from dynexplore.formats.hdf5.episodes import attributes, list_episodes, numbered_groups
from dynexplore.formats.listing import Episode, Listing
from dynexplore.io import files
from dynexplore.io.hdf5 import Hdf5File, Tree

HDF5_FILE, METADATA = "main_data.hdf5", "metadata.json"
ROLES: dict[str, Role] = {
    "actions": "action",
    "rewards": "reward",
    "terminations": "terminated",
    "truncations": "truncated",
}
PADDED = ("actions", "rewards", "terminations", "truncations")  # To T + 1 rows, in the Arrow backends.


def data_folder(folder: Path) -> Path | None:
    """The ``data`` folder of the Minari dataset at ``folder``, which may be that folder itself."""
    for data in (folder / "data", folder):
        if (data / HDF5_FILE).exists() or (data.name == "data" and (data / METADATA).exists()):
            return data
    return folder / "data" if any(folder.glob("data/[0-9]*/part-*")) else None


def read(file: Hdf5File, tree: Tree) -> Listing | None:
    problems: list[Problem] = []
    path, groups = file.file.path, numbered_groups(tree, "episode_", problems)
    if not groups and (path.name != HDF5_FILE or tree.root.children()):
        return None
    metadata = attributes(tree.root) | parsed(sidecar(path.with_name(METADATA), problems))
    home = path.parent.parent if (path.parent.name, path.name) == ("data", HDF5_FILE) else path
    return _listing(home, list_episodes(file, tree, groups, problems), metadata, problems)


def read_tables(data: Path) -> Listing:
    """The backends that keep a folder per episode."""
    problems: list[Problem] = []
    metadata, tables, episodes = parsed(sidecar(data / METADATA, problems)), Tables(), []
    for name in sorted((path.name for path in data.iterdir() if path.name.isdecimal()), key=natural_key):
        with left_out_if_damaged(f"episode_{name}", problems, episodes=1):
            episodes.append(_table_episode(data / name, metadata, tables, problems))
    return dataclasses.replace(_listing(data.parent, episodes, metadata, problems), keeps=(tables,))


def _table_episode(folder: Path, metadata: Json, tables: Tables, problems: list[Problem]) -> Episode:
    paths = named_files(folder, folder.glob("part-*")).values()
    if not (parts := [TableFile(files.open_whole(path)) for path in paths]):
        raise DatasetError(f"{folder} has no part file.")
    arrays = tables.arrays([Segment(part, 0, part.rows) for part in parts])
    id, length = f"episode_{folder.name}", sum(part.rows for part in parts) - 1
    for key, array in arrays.items():
        column = tuple(key.split("/"))
        shape = _declared_shape(metadata, parts[0], column)
        if shape is None or math.prod(shape) != array.form.channels:
            shape = array.form.shape
        rows = length if column[0] in PADDED else length + 1
        arrays[key] = dataclasses.replace(array, shape=(rows, *shape))
    if not (folder / METADATA).exists():
        reason = f"it is absent, so the seed and the totals of {id} are unknown"
        problems.append(Problem(f"{folder.name}/{METADATA}", reason, is_damage=True, ids=(id,)))
    return Episode(id, length, arrays, sidecar(folder / METADATA, problems))


def _declared_shape(metadata: Json, table: TableFile, column: Column) -> tuple[int, ...] | None:
    """Arrow holds each row flat. An info's own label, or else the serialised space, says what shape it had."""
    if re.fullmatch(rb"\d{1,9}(,\d{1,9})*", label := table.columns.labels.get(column, {}).get(b"shape", b"")):
        return tuple(map(int, label.split(b",")))
    top, *within = column
    space = metadata.get({"observations": "observation_space", "actions": "action_space"}.get(top, ""))
    for key in within:
        parts = dig(space, "subspaces")
        if isinstance(parts, list):  # A tuple's parts are named by their numbers.
            parts = {str(number): part for number, part in enumerate(parts)}
        space = dig(parts, key)
    shape = dig(space, "shape")
    if shape is None:  # MultiDiscrete has its counts, and MultiBinary its sizes.
        shape = list(np.array(counts, object).shape) if (counts := dig(space, "nvec")) else dig(space, "n")
    return tuple(shape) if isinstance(shape, list) and all(type(size) is int for size in shape) else None


def _listing(path: Path, episodes: list[Episode], metadata: Json, problems: list[Problem]) -> Listing:
    if not metadata and path.is_dir() and not any(problem.place == METADATA for problem in problems):
        problems.append(
            Problem(METADATA, "it is absent, so the spaces and the totals are unknown", is_damage=True)
        )
    if "total_episodes" not in metadata:
        check_numbering(
            path.name, [*(e.id for e in episodes), *(p.place for p in problems if p.episodes)], problems
        )
    check_declared(path.name, metadata, "total_episodes", len(episodes), problems)
    check_declared(path.name, metadata, "total_steps", sum(episode.length for episode in episodes), problems)
    for episode in episodes:
        check_declared(episode.id, episode.metadata, "total_steps", episode.length, problems, episode.id)
    return Listing("minari", path, episodes, metadata, problems, roles=ROLES)
