"""robomimic's HDF5 layout, which robosuite, MimicGen, LIBERO and Isaac Lab share."""

import dataclasses
from collections import Counter

import numpy as np

from dynexplore.catalog import Problem
from dynexplore.errors import DatasetChangedError, DatasetError
from dynexplore.formats.assembly import Array, Episode, assemble, natural_key
from dynexplore.formats.hdf5_episodes import Hdf5Reader, attributes, dig, list_arrays, positive, values
from dynexplore.hdf5 import Hdf5File, Tree
from dynexplore.jsontext import Json
from dynexplore.wording import count, some


def read(file: Hdf5File, tree: Tree) -> Hdf5Reader | None:
    """The file's demos, or None if it has another layout."""
    data = tree.get("data")
    if data is None or not data.is_group:
        return None
    names = sorted((name for name in data.children() if name != "mask"), key=natural_key)
    problems: list[Problem] = []
    episodes = []
    for name in names:
        try:
            episodes.append(_demo(file, tree, name, problems))
        except DatasetChangedError:
            raise
        except (DatasetError, OSError, RuntimeError, KeyError) as error:
            problems.append(Problem(name, f"left out: {error}"))
    if names and not episodes and not any(name.startswith("demo") for name in names):
        return None
    if any("actions" in episode.arrays for episode in episodes):
        problems += [
            Problem(e.id, "left out: it has no actions") for e in episodes if "actions" not in e.arrays
        ]
        episodes = [episode for episode in episodes if "actions" in episode.arrays]
    others = [name for name in tree.root.children() if name not in ("data", "mask")]
    problems += [Problem(name, "left out: it is outside the demos") for name in others]
    metadata = {**attributes(tree.root), **attributes(data)}
    _describe(metadata, episodes, problems)
    if masks := _masks(tree, problems):
        metadata["masks"] = masks
        _apply_masks(masks, episodes, problems)
    return Hdf5Reader(*assemble("robomimic", file.file.path, episodes, metadata, problems))


def _demo(file: Hdf5File, tree: Tree, name: str, problems: list[Problem]) -> Episode:
    arrays, metadata = list_arrays(file, tree, f"data/{name}", problems)
    if "actions" in arrays:
        length = arrays["actions"].shape[0]
    else:
        rows = Counter(array.shape[0] for key, array in arrays.items() if not key.startswith("initial_state"))
        length = rows.most_common(1)[0][0] if rows else 0
    declared = metadata.get("num_samples", length)
    if "actions" in arrays and declared != length:
        problems.append(Problem(name, f"num_samples says {declared}, but it has {count(length, 'step')}"))
    _join_initial_state(arrays, length)
    return Episode(name, length, arrays, metadata)


def _join_initial_state(arrays: dict[str, Array], length: int) -> None:
    """Isaac Lab records ``states`` after each step. With the initial one first, row t precedes action t."""
    for name in [name for name in arrays if name.split("/")[0] == "initial_state"]:
        key = "states" + name.removeprefix("initial_state")
        head, body = arrays[name], arrays.get(key)
        if body and body.shape[0] == length and head.shape == (1, *body.shape[1:]):
            where = dataclasses.replace(body.where, head=head.where.name)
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
    steps = sum(episode.length for episode in episodes)
    if metadata.get("total", steps) != steps:
        problems.append(Problem("data", f"total says {metadata['total']}, but there are {steps:,} steps"))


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
