"""LeRobot's name for each field. Its policies find their inputs by name."""

import json
import shlex
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

from dynexplore._base.wording import some
from dynexplore.data.catalog import bare_name
from dynexplore.data.meaning import Role
from dynexplore.data.trajectories import TrajectorySet

ACTION, STATE, ENVIRONMENT = "action", "observation.state", "observation.environment_state"
CAMERAS = "observation.images."
OWN = "source."  # The prefix for a field of the source whose name LeRobot uses for something else.
INDEX_COLUMNS = {
    "timestamp": "float32",
    **dict.fromkeys(("frame_index", "episode_index", "index", "task_index"), "int64"),
}
NEEDED: dict[str, Role] = {STATE: "state", ACTION: "action"}

Names = str | Iterable[str] | None
Keys = dict[str, tuple[str, ...]]


def keys_of(
    data: TrajectorySet,
    fields: Names,
    state: Names,
    action: Names,
    environment_state: Names,
    *,
    renames: bool,
) -> Keys:
    """The full names of the fields behind each of LeRobot's keys. Several are joined, in that order.

    LeRobot's index columns are not among the keys: a field that has the name of one is ``source.<name>``.

    Args:
        state, action, environment_state: The fields of these keys, whether or not they are among ``fields``.
        renames: Give the only state and the only action LeRobot's names, and put cameras where policies look.
    """
    names = [n for n in data.full_names(fields) if data.fields[n].channels and not _is_made_afresh(data, n)]
    given = {STATE: state, ACTION: action, ENVIRONMENT: environment_state}
    chosen = {key: _parts(data, key, parts) for key, parts in given.items() if parts is not None}
    taken = {name for parts in chosen.values() for name in parts}
    names = [name for name in names if name not in taken]
    wanted = _usual_keys(data, names, chosen) if renames else {}
    own = {name: bare_name(name).replace("/", ".") for name in names}
    keys = {key: parts for key, parts in chosen.items() if parts}
    for name in names:
        key = wanted[name] if name in wanted and wanted[name] not in own.values() else own[name]
        key = OWN + key if key in INDEX_COLUMNS or chosen.get(key) else key
        if key in keys:
            raise ValueError(
                f"{keys[key][0]} and {name} would both be called {key} in LeRobot. Choose one with fields=."
            )
        keys[key] = (name,)
    return keys


def is_flattened(data: TrajectorySet, key: str, parts: Sequence[str]) -> bool:
    """Whether a key is its fields' channels in one row. A policy needs that of what became its input or output."""
    is_renamed = key in (STATE, ACTION, ENVIRONMENT) and bare_name(parts[0]) != key
    return len(parts) > 1 or (is_renamed and len(data.fields[parts[0]].shape) > 1)


def missing_inputs(data: TrajectorySet, keys: Keys) -> dict[str, list[str]]:
    """For ``"state"`` and ``"action"``, if the keys lack it: the bare names of the fields that it could be."""
    free = [name for key, parts in keys.items() if key not in (STATE, ACTION, ENVIRONMENT) for name in parts]
    numbers = [name for name in free if data.fields[name].kind == "numbers"]
    missing = {}
    for key, role in NEEDED.items():
        if key not in keys:
            found = ([name for name in numbers if data.fields[name].role == own] for own in (role, None))
            missing[str(role)] = [bare_name(name) for name in next(filter(None, found), [])]
    return missing


def check_trainable(data: TrajectorySet, keys: Keys, given: Collection[str]) -> None:
    """Refuse to leave out a state or an action that some field could be, unless that argument was ``given``."""
    missing = {
        name: found for name, found in missing_inputs(data, keys).items() if found and name not in given
    }
    if not missing:
        return
    absent = [key for key, role in NEEDED.items() if role in missing]
    # Fields without the role are only listed. Pasted into a call, they could put the command into the state.
    roles = {bare_name(name): str(field.role) for name, field in data.fields.items()}
    likely = {name: own for name, own in missing.items() if roles[own[0]] == name}
    call = ", ".join(f"{name}={json.dumps(likely.get(name, ['FIELD']))}" for name in missing)
    flags = " ".join(
        f"--{name} {shlex.quote(own)}" for name in missing for own in likely.get(name, ["FIELD"])
    )
    others = dict.fromkeys(own for name in missing if name not in likely for own in missing[name])
    choice = f" FIELD may be {some(others, 20)}." if others else ""
    raise ValueError(
        f"LeRobot's policies read {' and '.join(absent)}, and it is not clear which fields of {data.name} that is. "
        f"Name one, or several to join, as in {call} ({flags}).{choice} To go without, pass "
        f"{', '.join(f'{name}=[]' for name in missing)}."
    )


def _is_made_afresh(data: TrajectorySet, name: str) -> bool:
    """LeRobot's own counters, also in a store that was made of it, and numbers that only stand for the task."""
    is_lerobots = data.format == "lerobot" or "codebase_version" in data.reader.catalog.metadata
    if (bare := bare_name(name)) == "task_index" and data.fields[name].kind == "text":
        return True
    return is_lerobots and bare in INDEX_COLUMNS and bare != "timestamp"


def _parts(data: TrajectorySet, key: str, given: str | Iterable[str]) -> tuple[str, ...]:
    parts = data.full_names(filter(None, [given] if isinstance(given, str) else given))
    if others := [bare_name(name) for name in parts if data.fields[name].kind != "numbers"]:
        raise ValueError(f"{key} is a row of numbers, which cannot hold pictures or texts: {some(others)}.")
    return tuple(parts)


def _usual_keys(data: TrajectorySet, names: Sequence[str], chosen: Collection[str]) -> dict[str, str]:
    cameras = [
        n for n in names if data.fields[n].is_image and not bare_name(n).startswith(("observation.", "next"))
    ]
    wanted = {name: CAMERAS + short for name, short in _short_names(cameras).items()}
    for key, role in NEEDED.items():
        if key not in chosen and len(found := [n for n in names if data.fields[n].role == role]) == 1:
            wanted[found[0]] = key
    return wanted


def _short_names(names: Sequence[str]) -> Mapping[str, str]:
    """As few of each name's last parts as tell it from the others: ``left_rgb`` for ``obs.left.rgb``."""
    parts, short = {name: bare_name(name).split(".") for name in names}, dict[str, str]()
    for depth in range(1, 1 + max(map(len, parts.values()), default=0)):
        ends = {name: "_".join(own[-depth:]) for name, own in parts.items()}
        uses = Counter(ends.values())
        short = {name: end for name, end in ends.items() if uses[end] == 1} | short
    return short
