"""NeRD: time-major arrays ``[T, B, ...]`` that hold B trajectories side by side."""

import dataclasses

from dynexplore.data.catalog import Problem
from dynexplore.errors import DatasetError
from dynexplore.formats.assembly import check_declared, check_episode_count, check_required
from dynexplore.formats.hdf5_episodes import list_arrays, values
from dynexplore.formats.listing import Array, Episode, Listing
from dynexplore.io.hdf5 import Hdf5File, Tree


def read(file: Hdf5File, tree: Tree) -> Listing | None:
    data, states = tree.get("data"), tree.get("data/states")
    if data is None or states is None or not states.is_array or "mode" not in data.attributes():
        return None
    problems = [
        Problem(name, "left out: it is outside data") for name in tree.root.children() if name != "data"
    ]
    path, (arrays, metadata) = file.file.path, list_arrays(file, tree, "data", problems)
    if metadata["mode"] != "trajectory" or len(states.id.shape) < 2:
        raise DatasetError(
            f"{path} is a NeRD file in {metadata['mode']!r} mode, which holds single samples and no trajectories."
        )
    check_required(["joint_acts"], arrays, problems)
    steps, count = states.id.shape[:2]
    check_episode_count(count)
    lengths = (
        values(tree, node)
        if arrays.pop("traj_lengths", None) and (node := tree.get("data/traj_lengths"))
        else [steps] * count
    )
    if len(lengths) != count or not all(length in range(steps + 1) for length in lengths):
        raise DatasetError(f"{path}: traj_lengths must hold {count} whole numbers from 0 to {steps}.")
    for name in [name for name, array in arrays.items() if array.shape[:2] != (steps, count)]:
        problems.append(
            Problem(
                name, f"left out: it is {arrays.pop(name).shape}, not ({steps}, {count}, ...)", is_damage=True
            )
        )
    episodes = [
        Episode(
            str(column),
            length,
            {
                name: Array((length, *a.shape[2:]), a.dtype, dataclasses.replace(a.where, column=column))
                for name, a in arrays.items()
            },
        )
        for column, length in enumerate(map(int, lengths))
    ]
    check_declared("data", metadata, "total_trajectories", count, problems)
    check_declared("data", metadata, "total_transitions", int(sum(lengths)), problems)
    return Listing("nerd", path, episodes, metadata, problems)
