"""D4RL: flat arrays of N rows, cut into episodes at their flags."""

from collections import Counter

import numpy as np
from numpy.typing import NDArray

from dynexplore._base.wording import count, some
from dynexplore.data.catalog import MAX_READ_BYTES, Problem
from dynexplore.data.meaning import Role
from dynexplore.errors import DatasetError
from dynexplore.formats.assembly import check_required, cut_episodes, find_jumps, flat_rows, is_numeric
from dynexplore.formats.hdf5.episodes import list_arrays
from dynexplore.formats.listing import Array, Listing
from dynexplore.io.hdf5 import Hdf5File, Tree

ROLES: dict[str, Role] = {
    "actions": "action",
    "rewards": "reward",
    "terminals": "terminated",
    "timeouts": "truncated",
}
MAX_ROWS = MAX_READ_BYTES // 8
FLAGS = ("terminals", "timeouts", "episode_terminals")
PER_STEP = ("observations", "next_observations", "actions", "rewards", *FLAGS)
RESET_FACTOR = 3  # A reset moves the observation this many times as far as nearly any step does.


def read(file: Hdf5File, tree: Tree) -> Listing | None:
    if not all(
        (node := tree.get(name)) and node.is_array and node.id.shape for name in ("observations", "actions")
    ):
        return None
    problems: list[Problem] = []
    arrays, metadata = list_arrays(file, tree, "")
    per_step = [name for name in arrays if name in PER_STEP or name.startswith("infos/")]
    [(rows, _)] = Counter(arrays[name].shape[0] for name in sorted(per_step)).most_common(1)
    if rows > MAX_ROWS:
        raise DatasetError(f"{file.file.path} has {rows:,} rows; the limit is {MAX_ROWS:,}.")
    usable = {
        name: array for name, array in arrays.items() if array.shape[0] == rows and is_numeric(array.dtype)
    }
    if damaged := [name for name in FLAGS if name in arrays and name not in usable]:
        raise DatasetError(
            f"{file.file.path}: {damaged[0]} says where episodes end, but does not have {rows:,} sound rows."
        )
    endings = _endings(tree, usable)
    if not endings or (endings.keys() == {"terminals"} and not endings["terminals"].any()):
        raise DatasetError(
            f"{file.file.path} looks like D4RL, but has no terminals or timeouts to end episodes."
        )
    check_required(("rewards", "terminals"), arrays, problems)
    ends = np.flatnonzero(np.logical_or.reduce(list(endings.values()))) + 1
    if tail := rows - int(ends.max(initial=0)):
        reason = f"no flag ends these last {count(tail, 'row')}; they are kept as an episode"
        problems.append(Problem(f"episode {len(ends)}", reason))
        ends = np.append(ends, rows)
    if endings.keys() == {"terminals"}:
        reason = "it is absent, so nothing tells an episode that ran out of time from the next"
        problems.append(Problem("timeouts", reason))
    episodes = cut_episodes(arrays, np.append(0, ends)[:-1], ends, rows, problems, per_step)
    for episode, end in zip(episodes, ends, strict=True):
        episode.metadata["ended_by"] = next(
            (name for name, flags in endings.items() if flags[end - 1]), "nothing"
        )
    if unflagged := [e.id for e in episodes if e.metadata["ended_by"] == "next_observations"]:
        reason = (
            f"{count(len(unflagged), 'episode')} with no flag were cut where it jumps: {some(unflagged, 4)}"
        )
        problems.append(Problem("next_observations", reason))
    return Listing("d4rl", file.file.path, episodes, metadata, problems, roles=ROLES)


def _endings(tree: Tree, arrays: dict[str, Array]) -> dict[str, NDArray[np.bool_]]:
    """The rows at which an episode ends, by what ends it."""
    if "episode_terminals" in arrays:
        return {"episode_terminals": _flags(tree, arrays["episode_terminals"])}
    endings: dict[str, NDArray[np.bool_]] = {
        name: _flags(tree, arrays[name]) for name in ("terminals", "timeouts") if name in arrays
    }
    observations, following = arrays.get("observations"), arrays.get("next_observations")
    if observations and len(endings) == 2:
        endings["terminals"] = _true_terminals(tree, observations, endings["terminals"], endings["timeouts"])
    if observations and following and following.shape == observations.shape:
        endings["next_observations"] = find_jumps(tree, observations, following)
    return endings


def _true_terminals(
    tree: Tree, observations: Array, terminals: NDArray[np.bool_], timeouts: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """AntMaze flags every step near the goal while the rollout goes on. Such a stretch ends only at a reset."""
    pairs = terminals[:-1] & terminals[1:] & ~timeouts[:-1]
    in_stretch = np.append(pairs, False) | np.append(False, pairs)
    if not in_stretch.any():
        return terminals
    moves = np.full(len(terminals), np.inf)
    for start, stop in observations.form.blocks(len(moves) - 1):
        rows = flat_rows(tree, observations, start, stop + 1).astype(float)
        moves[start:stop] = np.linalg.norm(np.diff(rows, axis=0), axis=1)
    ordinary = moves[~terminals & ~timeouts & np.isfinite(moves)]
    is_reset = moves > (RESET_FACTOR * np.quantile(ordinary, 0.99) if len(ordinary) else np.inf)
    return np.where(in_stretch, is_reset, terminals)


def _flags(tree: Tree, array: Array) -> NDArray[np.bool_]:
    blocks = (flat_rows(tree, array, *block).any(axis=1) for block in array.form.blocks(array.shape[0]))
    return np.concatenate([np.empty(0, bool), *blocks])
