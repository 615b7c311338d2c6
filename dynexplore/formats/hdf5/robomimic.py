"""robomimic's HDF5 layout, which robosuite, MimicGen, LIBERO and Isaac Lab share."""

from contextlib import suppress
from typing import Any

import numpy as np

from dynexplore._base.jsontext import Json
from dynexplore._base.wording import count, some
from dynexplore.data.catalog import Problem
from dynexplore.data.meaning import Role
from dynexplore.errors import DatasetError
from dynexplore.formats._shared.locations import Joined
from dynexplore.formats.assembly import apply_declared_splits, check_declared, check_numbering, dig, positive
from dynexplore.formats.hdf5.episodes import attributes, list_episodes, values
from dynexplore.formats.listing import Array, Episode, Listing
from dynexplore.io import files
from dynexplore.io.hdf5 import LIBRARY_ERRORS, Hdf5File, Tree

ROLES: dict[str, Role] = {"actions": "action", "rewards": "reward", "dones": "terminated"}
MASK_SPLITS = {"train": "train", "valid": "validation", "test": "test"}
DEMOS_CHECKED_AT_A_URL = 8  # There, each demo's actions cost a request.
LIBERO_ORDER = (
    "LIBERO stores each observation after its action, so row t already shows what actions[t] did. The values "
    "are as stored. Take obs at offset -1, with margin=(1, 0), to pair each action with what came before it"
)


def read(file: Hdf5File, tree: Tree) -> Listing | None:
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
        problems += [
            Problem(e.id, "left out: it has no actions", 1, is_damage=True)
            for e in episodes
            if e.id not in ids
        ]
        episodes = acting
    for episode in episodes:
        _join_initial_state(episode.arrays, episode.length)
        if acting:
            check_declared(episode.id, episode.metadata, "num_samples", episode.length, problems, episode.id)
    others = [name for name in tree.root.children() if name not in ("data", "mask")]
    problems += [Problem(name, "left out: it is outside the demos") for name in others]
    metadata = {**attributes(tree.root), **attributes(data)}
    _describe(metadata, episodes, problems)
    _note_clipped_actions(file, tree, metadata, episodes, problems)
    if "total" not in metadata:
        check_numbering("data", names, problems)
    if "bddl_file_name" in metadata and any(name.startswith("obs/") for e in episodes for name in e.arrays):
        problems.append(Problem("obs", LIBERO_ORDER))
    if masks := _masks(tree, problems):
        metadata["masks"] = masks
        _apply_masks(masks, episodes, problems)
    return Listing("robomimic", file.file.path, episodes, metadata, problems, roles=ROLES)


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


def _note_clipped_actions(
    file: Hdf5File, tree: Tree, metadata: Json, episodes: list[Episode], problems: list[Problem]
) -> None:
    """robosuite clips an action to its controller's range, so the robot did less than such an action says."""
    settings = dig(metadata, "env_args", "env_kwargs") or metadata.get("env_info")
    if not (limit := _input_limit(dig(settings, "controller_configs"))):
        return
    looked_at = episodes[:DEMOS_CHECKED_AT_A_URL] if files.is_remote(file.file.path) else episodes
    largest = {}
    for episode in looked_at:
        array = episode.arrays.get("actions")
        if array and array.dtype.kind == "f" and array.shape[0] <= array.form.block_rows:
            with suppress(DatasetError, *LIBRARY_ERRORS):  # Damage shows when it is read.
                sizes = np.abs(array.read(tree))
                if len(past := sizes[(sizes > limit * (1 + 1e-6)) & np.isfinite(sizes)]):
                    largest[episode.id] = float(past.max())
    if largest:
        among = f"{'' if len(looked_at) == len(episodes) else 'the first '}{count(len(looked_at), 'demo')}"
        reason = (
            f"it reaches {max(largest.values()):.3g}, past the controller's input_max of {limit:g}, in "
            f"{len(largest):,} of {among} ({some(largest, 3)}). robosuite clips such actions; the values are as stored"
        )
        problems.append(Problem("actions", reason))


def _input_limit(config: Any) -> float | None:
    """The widest range of any of the controllers, if all of them clip. One that takes absolute targets does not."""
    if isinstance(parts := dig(config, "body_parts"), dict):  # Since robosuite 1.5.
        config = list(parts.values())
    if isinstance(config, dict) and "type" not in config:  # A group, such as the arms.
        config = list(config.values())
    if isinstance(config, list):
        limits = [_input_limit(part) for part in config]
        return max(filter(None, limits)) if limits and all(limits) else None
    if dig(config, "control_delta") is False or dig(config, "input_type") == "absolute":
        return None
    bounds = (dig(config, "input_max"), dig(config, "input_min"))
    numbers = [number for bound in bounds for number in (bound if isinstance(bound, list) else [bound])]
    return max((abs(number) for number in numbers if isinstance(number, int | float)), default=None)


def _masks(tree: Tree, problems: list[Problem]) -> dict[str, list[str]]:
    group = tree.get("mask") or tree.get("data/mask")
    masks = {}
    for name in group.children() if group and group.is_group else ():
        node = tree.get(name, group)
        members = values(tree, node) if node and node.is_array else None
        if isinstance(members, list) and all(isinstance(member, str) for member in members):
            masks[name] = members
        else:
            problems.append(
                Problem(f"mask/{name}", "left out: it is not a list of demo names", is_damage=True)
            )
    return masks


def _apply_masks(masks: dict[str, list[str]], episodes: list[Episode], problems: list[Problem]) -> None:
    members = {name: set(demos) for name, demos in masks.items()}
    ids = {episode.id for episode in episodes}
    for name, demos in members.items():
        if unknown := sorted(demos - ids - {problem.place for problem in problems}):
            reason = f"names demos that are not there: {some(unknown, 3)}"
            problems.append(Problem(f"mask/{name}", reason, is_damage=True, is_count=True))
    for episode in episodes:
        episode.metadata["masks"] = [name for name, demos in members.items() if episode.id in demos]
    declared = {split: members[name] for name, split in MASK_SPLITS.items() if name in members}
    if declared.keys() - {"train"}:
        declared.setdefault("train", ids.difference(*declared.values()))
    apply_declared_splits("mask", episodes, declared, problems)
