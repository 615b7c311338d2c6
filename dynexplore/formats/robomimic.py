"""robomimic's HDF5 layout, which robosuite, MimicGen, LIBERO and Isaac Lab share."""

import numpy as np

from dynexplore._base.jsontext import Json
from dynexplore._base.wording import some
from dynexplore.data.catalog import Problem
from dynexplore.formats.assembly import Array, Episode, assemble, check_declared, dig, positive
from dynexplore.formats.hdf5_episodes import attributes, list_episodes, values
from dynexplore.formats.places import Joined, PlacedReader
from dynexplore.io.hdf5 import Hdf5File, Tree


def read(file: Hdf5File, tree: Tree) -> PlacedReader | None:
    """The file's demos, or None if it has another layout."""
    data = tree.get("data")
    if data is None or not data.is_group:
        return None
    names = [name for name in data.children() if name != "mask"]
    problems: list[Problem] = []
    episodes = list_episodes(file, tree, {name: f"data/{name}" for name in names}, problems)
    if names and not episodes and not any(name.startswith("demo") for name in names):
        return None
    acting = [e for e in episodes if any(name.split("/")[0] == "actions" for name in e.arrays)]
    if acting:
        ids = {episode.id for episode in acting}
        problems += [Problem(e.id, "left out: it has no actions", 1) for e in episodes if e.id not in ids]
        episodes = acting
    for episode in episodes:
        _join_initial_state(episode.arrays, episode.length)
        if acting:
            check_declared(episode.id, episode.metadata, "num_samples", episode.length, problems)
    others = [name for name in tree.root.children() if name not in ("data", "mask")]
    problems += [Problem(name, "left out: it is outside the demos") for name in others]
    metadata = {**attributes(tree.root), **attributes(data)}
    _describe(metadata, episodes, problems)
    if masks := _masks(tree, problems):
        metadata["masks"] = masks
        _apply_masks(masks, episodes, problems)
    return assemble("robomimic", file.file.path, episodes, metadata, problems)


def _join_initial_state(arrays: dict[str, Array], length: int) -> None:
    """Isaac Lab records ``states`` after each step. With the initial one first, row t precedes action t."""
    for name in [name for name in arrays if name.split("/")[0] == "initial_state"]:
        key = "states" + name.removeprefix("initial_state")
        head, body = arrays[name], arrays.get(key)
        if body and body.shape[0] == length and head.shape == (1, *body.shape[1:]):
            where = Joined(head.where, body.where)
            arrays[key] = Array((length + 1, *body.shape[1:]), np.result_type(head.dtype, body.dtype), where)
            del arrays[name]


def _describe(metadata: Json, episodes: list[Episode], problems: list[Problem]) -> None:
    """Add the rate and the task under the names that every format uses, and check the total."""
    rate = positive(dig(metadata, "env_args", "env_kwargs", "control_freq"))
    rate = rate or positive(dig(metadata, "env_info", "control_freq"))
    tick, ticks = (positive(dig(metadata, "env_args", "sim_args", key)) for key in ("dt", "decimation"))
    if rate:
        metadata.setdefault("dt", 1 / rate)
    elif tick and ticks:
        metadata.setdefault("dt", tick * ticks)
    instruction = dig(metadata, "problem_info", "language_instruction")
    for episode in episodes:
        if task := dig(episode.metadata, "ep_meta", "lang") or instruction:
            episode.metadata.setdefault("task", task)
    check_declared("data", metadata, "total", sum(episode.length for episode in episodes), problems)


def _masks(tree: Tree, problems: list[Problem]) -> dict[str, list[str]]:
    group = tree.get("mask") or tree.get("data/mask")
    masks = {}
    for name in group.children() if group and group.is_group else ():
        node = tree.get(name, group)
        members = values(tree, node) if node and node.is_array else None
        if isinstance(members, list) and all(isinstance(member, str) for member in members):
            masks[name] = members
        else:
            problems.append(Problem(f"mask/{name}", "left out: it is not a list of demo names"))
    return masks


def _apply_masks(masks: dict[str, list[str]], episodes: list[Episode], problems: list[Problem]) -> None:
    members = {name: set(demos) for name, demos in masks.items()}
    ids = {episode.id for episode in episodes}
    for name, demos in members.items():
        if unknown := sorted(demos - ids):
            problems.append(Problem(f"mask/{name}", f"names demos that are not there: {some(unknown, 3)}"))
    for episode in episodes:
        episode.metadata["masks"] = [name for name, demos in members.items() if episode.id in demos]
    if "train" not in members and "valid" not in members:
        return
    valid = members.get("valid", set())
    train = members.get("train", ids - valid)
    for episode in episodes:
        if (episode.id in train) != (episode.id in valid):
            episode.split = "train" if episode.id in train else "validation"
        else:
            episode.split = "test"
            which = "both mask/train and" if episode.id in train else "neither mask/train nor"
            problems.append(Problem(episode.id, f"it is in {which} mask/valid, so it is put in test"))
