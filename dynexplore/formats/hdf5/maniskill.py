"""ManiSkill: an HDF5 file of ``traj_<n>`` groups, with a JSON file of the same stem beside it."""

from dynexplore._base.wording import some
from dynexplore.data.catalog import Problem
from dynexplore.data.meaning import Role
from dynexplore.formats.assembly import check_declared, dig, natural_key, positive, sidecar
from dynexplore.formats.hdf5.episodes import attributes, list_episodes, numbered_groups
from dynexplore.formats.listing import Listing
from dynexplore.io.hdf5 import Hdf5File, Tree

ROLES: dict[str, Role] = {
    "actions": "action",
    "obs/agent/qpos": "state",
    "rewards": "reward",
    "terminated": "terminated",
    "truncated": "truncated",
    "success": "flag",
    "fail": "flag",
}


def read(file: Hdf5File, tree: Tree) -> Listing | None:
    problems: list[Problem] = []
    groups, beside = numbered_groups(tree, "traj_", problems), file.file.path.with_suffix(".json")
    if not groups and (tree.root.children() or not beside.exists()):
        return None
    if not beside.exists():
        problems.append(
            Problem(beside.name, "it is absent, so seeds and the environment are unknown", is_damage=True)
        )
    metadata = attributes(tree.root) | sidecar(beside, problems)
    listed = metadata.pop("episodes", None)
    entries = {
        f"traj_{dig(entry, 'episode_id')}": entry
        for entry in (listed if isinstance(listed, list) else ())
        if isinstance(entry, dict)
    }
    if absent := sorted(entries.keys() - groups.keys(), key=natural_key):
        reason = f"it lists episodes that are not there: {some(absent, 3)}"
        problems.append(Problem(beside.name, reason, len(absent), is_damage=True))
    if listed is not None and (unlisted := sorted(groups.keys() - entries.keys())):
        problems.append(Problem(beside.name, f"it does not list {some(unlisted, 3)}"))
    episodes = list_episodes(file, tree, groups, problems)
    for episode in episodes:
        episode.metadata |= entries.get(episode.id, {})
        check_declared(episode.id, episode.metadata, "elapsed_steps", episode.length, problems, episode.id)
    settings = dig(metadata, "env_info", "env_kwargs")
    rate = positive(dig(settings, "sim_config", "control_freq")) or positive(dig(settings, "control_freq"))
    if rate:
        metadata.setdefault("dt", 1 / rate)
    return Listing("maniskill", file.file.path, episodes, metadata, problems, roles=ROLES)
