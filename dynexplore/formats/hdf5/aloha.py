"""ALOHA and ACT: one HDF5 file per episode."""

import dataclasses
from pathlib import Path

from dynexplore.data.catalog import Problem
from dynexplore.data.meaning import Role
from dynexplore.formats._shared.locations import Encoded
from dynexplore.formats.hdf5.episodes import list_episodes
from dynexplore.formats.listing import Episode, Listing
from dynexplore.io.hdf5 import Hdf5File, Tree

ROLES: dict[str, Role] = {"action": "action", "observations/qpos": "state"}


def read(file: Hdf5File, tree: Tree) -> Listing | None:
    """A single episode's file."""
    if not (
        tree.get("observations/qpos") or (tree.get("action") and is_named_like_an_episode(file.file.path))
    ):
        return None
    problems: list[Problem] = []
    return Listing("aloha", file.file.path, _episodes(file, tree, problems), {}, problems, roles=ROLES)


def is_named_like_an_episode(path: Path) -> bool:
    return path.match("episode_[0-9]*.h*5")


def _episodes(file: Hdf5File, tree: Tree, problems: list[Problem]) -> list[Episode]:
    episodes = list_episodes(file, tree, {file.file.path.stem: ""}, problems)
    for episode in episodes:
        if episode.arrays.pop("compress_len", None):
            problems.append(Problem("compress_len", "left out: it holds only the byte counts of the JPEGs"))
        for name, array in episode.arrays.items():
            # OpenCV encoded them, so they are read in the order of colours that its decoder gives.
            if isinstance(array.where, Encoded):
                where = dataclasses.replace(array.where, reverse=True)
                episode.arrays[name] = dataclasses.replace(array, where=where)
    return episodes
