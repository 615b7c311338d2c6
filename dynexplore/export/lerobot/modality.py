"""GR00T's ``meta/modality.json``, which names the parts of the state and the action, the cameras and the texts."""

import itertools
import re
from collections import Counter

from dynexplore._base.jsontext import Json
from dynexplore.data.catalog import bare_name
from dynexplore.formats.assembly import dig
from dynexplore.formats.lerobot.declared import ANNOTATION
from dynexplore.formats.lerobot.meta import MODALITY_KEYS
from dynexplore.sampling.as_lerobot.dataset import AsLeRobot
from dynexplore.sampling.as_lerobot.keys import CAMERAS

TASK_KEYS = ("human.task_description", "human.action.task_description")  # GR00T's configurations use either.


def modality_of(view: AsLeRobot) -> Json:
    """The parts come from the channels' names, unless the source has a ``modality.json`` for the same fields."""
    stored = view.data.reader.catalog.metadata.get("modality")
    unchanged = {key for key, parts in view.keys.items() if [bare_name(name) for name in parts] == [key]}
    found = {}
    for section, key in MODALITY_KEYS.items():
        parts = dig(stored, section) if isinstance(dig(stored, section), dict) else {}
        kept = {name: part for name, part in parts.items() if (dig(part, "original_key") or key) in unchanged}
        found[section] = kept or (_parts(view, key) if key in view.keys else {})
    cameras = dig(stored, "video") if isinstance(dig(stored, "video"), dict) else {}
    names = {dig(camera, "original_key"): name for name, camera in cameras.items()}
    found["video"] = {
        names.get(key) or _camera_name(key): {"original_key": key}
        for key, kind in view.cameras.items()
        if kind == "video"
    }
    annotations = [key for key in view.keys if view.form(key).kind == "text"]
    found["annotation"] = {name: {"original_key": "task_index"} for name in TASK_KEYS} | {
        key.removeprefix(ANNOTATION): {"original_key": key} for key in annotations
    }
    return found


def _parts(view: AsLeRobot, key: str) -> Json:
    """Neighbouring channels of one part make a slice. Without names, the whole field is one."""
    form, parts, uses, start = view.form(key), {}, Counter[str](), 0
    whole = bare_name(view.keys[key][0]).rpartition(".")[2]
    part_of_each_channel = map(_part_of, form.names) if form.names else [whole] * form.channels
    for name, channels in itertools.groupby(part_of_each_channel):
        uses[name] += 1
        stop = start + len(list(channels))
        parts[name if uses[name] == 1 else f"{name}_{uses[name]}"] = {"start": start, "end": stop}
        start = stop
    return parts


def _part_of(channel: str) -> str:
    """``eef_pos`` for ``eef_pos[2]``. A channel without a number belongs to the gripper or the arm of its side."""
    if numbered := re.fullmatch(r"(.+?)(\[\d+\]|[._]?\d+)", channel):
        return _plain(numbered[1])
    side = re.search(r"(?<![a-z])(left|right)(?![a-z])", channel.lower())
    if re.search(r"grip|finger|jaw", channel.lower()):
        return f"{side[1]}_gripper" if side else "gripper"
    return f"{side[1]}_arm" if side else "single_arm"


def _camera_name(key: str) -> str:
    return _plain(key.removeprefix(CAMERAS).removeprefix("observation."))


def _plain(name: str) -> str:
    """The name without dots and the like, since GR00T splits its keys at dots."""
    return re.sub(r"\W+", "_", name)
