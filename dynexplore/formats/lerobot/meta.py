"""The ``meta`` folder of a LeRobot dataset. Any of it can be wrong, so each row is checked against the data."""

import json
import math
import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Any

from dynexplore._base import jsontext
from dynexplore._base.jsontext import Json
from dynexplore._base.wording import count, some
from dynexplore.data.catalog import Problem
from dynexplore.errors import DatasetError
from dynexplore.formats._shared.locations import Blank
from dynexplore.formats._shared.tables import TableFile
from dynexplore.formats.assembly import apply_declared_splits, dig, left_out_if_damaged, positive
from dynexplore.formats.lerobot.declared import CAMERA_TYPES
from dynexplore.formats.listing import Episode
from dynexplore.io import files

INFO, MODALITY = "meta/info.json", "meta/modality.json"
OTHER_METADATA = "other_metadata"  # A column of meta/episodes, with JSON for what no plain column can hold.
MODALITY_KEYS = {"state": "observation.state", "action": "action"}
SPLIT_NAMES = {"train": "train", "test": "test"} | dict.fromkeys(
    ("validation", "valid", "val", "eval"), "validation"
)
_WHOLE = re.compile(r"\s*\d{1,18}(\.0*)?\s*")


def load_info(root: Path) -> Json:
    files.open_whole(root / INFO)
    info = jsontext.plain(jsontext.load(root / INFO), INFO, accepting="anything")
    if not isinstance(dig(info, "features"), dict):
        raise DatasetError(f"{root / INFO} has no features, as a LeRobot dataset's would.")
    for template in (info.get("data_path"), info.get("video_path")):
        if isinstance(template, str):
            _refuse_escape(template)
    return dict(info)


def fill_template(template: str, key: str, chunk: int, file: int, episode: int) -> str:
    """A file's path from the dataset's folder, by one of the templates in ``info.json``."""
    return _safe_format(template, key).format(chunk=chunk, file=file, episode=episode)


def episode_file(info: Json, template: str, key: str, episode: int) -> str:
    """The path of an episode's own file, as version 2 has one for each."""
    chunk = episode // max(1, int(positive(info.get("chunks_size")) or 1000))
    return fill_template(template, key, chunk, 0, episode)


@lru_cache(64)
def _safe_format(template: str, key: str) -> str:
    """The template as a format string that takes only ``chunk``, ``file`` and ``episode``.

    A dataset's own template could reach into the objects that ``str.format`` is given. Its variables are known by
    what their names contain, since datasets spell them differently.
    """

    def replaced(match: re.Match[str]) -> str:
        name, width = match.groups()
        if name is None:
            return match[0] * 2
        if "key" in name:
            return key.replace("{", "{{").replace("}", "}}")
        variable = next((word for word in ("chunk", "file") if word in name), "episode")
        return f"{{{variable}:0{width or 1}d}}"

    pattern = re.sub(r"\{(\w+)(?::0?(\d)d)?\}|[{}]", replaced, template)
    _refuse_escape(pattern.format(chunk=0, file=0, episode=0))
    return pattern


def records(root: Path, name: str, key: str, problems: list[Problem]) -> dict[int, Json]:
    """``meta/<name>`` by the number under ``key``, from JSON lines or Parquet, whichever there is."""
    found: list[Any] = []
    meta = root / "meta"
    for path in [
        *meta.glob(f"{name}.jsonl"),
        *meta.glob(f"{name}.parquet"),
        *sorted(meta.glob(f"{name}/*/*.parquet")),
    ]:
        with left_out_if_damaged(str(path.relative_to(root)), problems, (ValueError, RecursionError)):
            files.fetch_whole(path)
            if path.suffix == ".parquet":
                found += TableFile(files.open_whole(path)).records()
            elif path.stat().st_size <= jsontext.MAX_FILE_BYTES:
                found += [
                    json.loads(line) for line in path.read_text("utf-8-sig").split("\n") if line.strip()
                ]
    numbered = [record for record in found if _WHOLE.fullmatch(str(dig(record, key)))]
    if odd := len(found) - len(numbered):
        problems.append(Problem(f"meta/{name}", f"left out: {count(odd, 'entry')} without a whole {key}"))
    return {
        int(float(record[key])): jsontext.plain(record, name, accepting="anything") for record in numbered
    }


def task_texts(root: Path, problems: list[Problem]) -> dict[str, dict[str, str]]:
    """The texts of the tasks and of the subtasks by their numbers, as ``metadata["language"]`` has them."""
    language = {}
    for kind in ("task", "subtask"):
        entries = records(root, f"{kind}s", f"{kind}_index", problems)
        texts = {
            str(number): entry.get(kind, entry.get("__index_level_0__")) for number, entry in entries.items()
        }
        language[kind] = {number: text for number, text in texts.items() if isinstance(text, str)}
    return {kind: texts for kind, texts in language.items() if texts}


def channel_names(features: Json) -> dict[str, list[str]]:
    """``names`` is a list, a list in a list, a mapping to lists such as ``{"motors": [...]}``, or one to indices."""

    def flat(names: Any) -> list[str]:
        if isinstance(names, dict) and all(type(value) is int for value in names.values()):
            return sorted(names, key=names.__getitem__)
        if isinstance(names, dict):
            return flat(list(names.values()))
        if isinstance(names, list):
            return [name for part in names for name in flat(part)]
        return [] if names is None else [str(names)]

    return {key: flat(dig(f, "names")) for key, f in features.items() if dig(f, "dtype") not in CAMERA_TYPES}


def compare_features(features: Json, episodes: Sequence[Episode], problems: list[Problem]) -> None:
    """Report each declared feature that the data lacks, or stores in another shape or type."""
    arrays = {name: array for episode in reversed(episodes) for name, array in episode.arrays.items()}
    retyped = []
    for key, feature in features.items() if episodes else ():
        dtype, shape, array = dig(feature, "dtype"), dig(feature, "shape"), arrays.get(key)
        if array is None:
            if dtype != "video" and not any(name.startswith(f"{key}/") for name in arrays):
                problems.append(Problem(key, "it is declared, but is not in the data", is_damage=True))
        elif array.dtype != object and not isinstance(array.where, Blank):
            sizes = [size for size in shape if type(size) is int] if isinstance(shape, list) else []
            if math.prod(sizes) != math.prod(array.shape[1:]):
                problems.append(
                    Problem(key, f"it is declared as {shape}, and stored as {list(array.shape[1:])}")
                )
            if dtype not in (*CAMERA_TYPES, array.dtype.name):
                retyped.append(f"{key} ({dtype} as {array.dtype.name})")
    if retyped:
        problems.append(
            Problem(INFO, f"{count(len(retyped), 'feature')} not stored as declared: {some(retyped, 20)}")
        )


def apply_splits(splits: Any, episodes: Sequence[Episode], problems: list[Problem]) -> None:
    """Ranges such as ``"0:50"``. Nearly every dataset declares all as ``train``, which holds nothing out."""
    ranges: list[tuple[str, range]] = []
    end = max((int(episode.id) + 1 for episode in episodes), default=0)
    for name, text in splits.items() if isinstance(splits, dict) else ():
        match = re.fullmatch(r"\s*(\d{1,18})\s*:\s*(\d{1,18})\s*", str(text))
        if match and int(match[2]) > end:
            problems.append(Problem(INFO, f"split {name} is {text}, but the episodes end at {end}"))
        if match and name in SPLIT_NAMES:
            ranges.append((SPLIT_NAMES[name], range(int(match[1]), int(match[2]))))
        else:
            problems.append(Problem(INFO, f"split {name!r}: {text!r} is not understood, and is unused"))
    ids = [episode.id for episode in episodes]
    members = {
        split: {id for id in ids if any(its_split == split and int(id) in r for its_split, r in ranges)}
        for split, _ in ranges
    }
    apply_declared_splits(INFO, episodes, members, problems)


def apply_modality(
    modality: Json, episodes: Sequence[Episode], names: dict[str, list[str]], problems: list[Problem]
) -> None:
    """GR00T's slices of the state and the action name the channels that ``info.json`` leaves unnamed."""
    widths = {
        name: math.prod(a.shape[1:])
        for e in reversed(episodes)
        for name, a in e.arrays.items()
        if a.dtype != object
    }
    labels: dict[str, list[str]] = {}
    for section, usual_key in MODALITY_KEYS.items():
        parts = modality.get(section)
        for part, about in parts.items() if isinstance(parts, dict) else ():
            key, start, end = dig(about, "original_key") or usual_key, dig(about, "start"), dig(about, "end")
            width = widths.get(key) if isinstance(key, str) else None
            if (
                width is None
                or type(start) is not int
                or type(end) is not int
                or not 0 <= start < end <= width
            ):
                has = "is not in the data" if width is None else f"has {count(width, 'channel')}"
                problems.append(
                    Problem(MODALITY, f"{section}.{part} is the slice {start}:{end} of {key}, which {has}")
                )
                continue
            channels = labels.setdefault(key, [str([channel]) for channel in range(width)])
            channels[start:end] = [part] if end - start == 1 else [f"{part}[{n}]" for n in range(end - start)]
    names |= {key: channels for key, channels in labels.items() if len(names.get(key, ())) != len(channels)}


def _refuse_escape(path: str) -> None:
    if PurePosixPath(path).is_absolute() or ".." in PurePosixPath(path).parts:
        raise DatasetError(f"{INFO} gives the path {path!r}, which could lead outside the dataset's folder.")
