"""ALOHA and ACT: one HDF5 file per episode."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from dynexplore.data.catalog import Problem
from dynexplore.errors import DatasetError
from dynexplore.formats.assembly import Episode, assemble, left_out_if_damaged, natural_key
from dynexplore.formats.hdf5_episodes import list_episodes
from dynexplore.formats.places import Encoded, PlacedReader
from dynexplore.io import files
from dynexplore.io.hdf5 import Hdf5File, Tree


def read(file: Hdf5File, tree: Tree) -> PlacedReader | None:
    """A single episode's file."""
    problems: list[Problem] = []
    return (
        assemble("aloha", file.file.path, _episodes(file, tree, problems), {}, problems)
        if _fits(tree)
        else None
    )


def read_folder(folder: Path, paths: Sequence[Path], others: Sequence[Path]) -> PlacedReader:
    problems = [Problem(path.name, "left out: it is not named like an episode") for path in others]
    episodes = []
    for path in sorted(paths, key=lambda path: natural_key(path.name)):
        with left_out_if_damaged(path.name, problems, episodes=1):
            file = Hdf5File(files.open_whole(path), folder)
            with file.open() as tree:
                if not _fits(tree):
                    raise DatasetError(f"{path} has no observations/qpos, as an ALOHA episode would.")
                episodes += _episodes(file, tree, problems)
    if not episodes:
        raise DatasetError(f"No episode in {folder} can be read. {problems[-1]}")
    return assemble("aloha", folder, episodes, {}, problems)


def _fits(tree: Tree) -> bool:
    return tree.get("observations/qpos") is not None


def _episodes(file: Hdf5File, tree: Tree, problems: list[Problem]) -> list[Episode]:
    episodes = list_episodes(file, tree, {file.file.path.stem: ""}, problems)
    for episode in episodes:
        if episode.arrays.pop("compress_len", None):
            problems.append(Problem("compress_len", "left out: it holds only the byte counts of the JPEGs"))
        for name, array in episode.arrays.items():
            if isinstance(
                array.where, Encoded
            ):  # OpenCV encoded them, and its decoder gives what was recorded.
                episode.arrays[name] = dataclasses.replace(
                    array, where=dataclasses.replace(array.where, reverse=True)
                )
    return episodes
