"""LeRobot v2 and v3, and GR00T's variant. Episodes are found in the data, or taken from a sound ``meta``."""

import itertools
import re
from collections.abc import Callable, Collection, Mapping
from functools import cache, partial
from pathlib import Path

import numpy as np

from dynexplore._base.garbage import collector_paused
from dynexplore._base.jsontext import Json
from dynexplore._base.wording import count, some
from dynexplore.data.catalog import Problem
from dynexplore.errors import DatasetError
from dynexplore.formats._shared.locations import Encoded
from dynexplore.formats._shared.tables import BLOBS, Tables
from dynexplore.formats.assembly import check_declared, dig, parsed, positive, sidecar
from dynexplore.formats.lerobot import declared, language, meta
from dynexplore.formats.lerobot.cameras import Camera
from dynexplore.formats.lerobot.listed import entries_of, local_episodes, remote_episodes
from dynexplore.formats.lerobot.rows import Rows, data_files, find_episodes
from dynexplore.formats.lerobot.unread import PictureBytes
from dynexplore.formats.listing import Array, Episode, Listing
from dynexplore.io import files
from dynexplore.io.video import Decoders

# The members of an entry in meta/episodes that only say where the episode is.
_LOCATOR = re.compile(r"videos/|data[/_](chunk|file)_index|meta/|dataset_(from|to)_index")


@collector_paused()
def read(root: Path, *, scan: bool = False) -> Listing:
    info, problems = meta.load_info(root), list[Problem]()
    if (storage := info.get("storage_format") or "lerobot") != "lerobot":
        raise DatasetError(
            f"{root} is a LeRobot dataset whose storage_format is {storage!r}. Only the default, Parquet with "
            "MP4, can be read."
        )
    features, meta_problems = info["features"], list[Problem]()
    listed = meta.records(root, "episodes", "episode_index", meta_problems)
    texts = meta.task_texts(root, meta_problems)
    modality = sidecar(root / meta.MODALITY, meta_problems)
    tasks, is_groot, tables, decoders = texts.get("task", {}), bool(modality), Tables(), Decoders()

    # The rows are taken from a sound meta where that saves time, and are otherwise found by a scan.
    entries = None if scan or meta_problems else entries_of(info, listed, tasks, is_groot)
    found = remote_episodes(root, info, entries, tables) if entries and files.is_remote(root) else None
    trusts_meta = found is not None
    if found is None:
        names = data_files(root)
        found = local_episodes(root, names, entries, tables) if entries else None
        found = found or find_episodes(root, names, problems)
    problems += meta_problems

    cameras = declared.cameras(features)
    text_columns = [*language.COLUMNS, *declared.string_features(features)]
    locators = {"length", "episode_index", *filter(_LOCATOR.match, set().union(*listed.values()))}
    fps = positive(info.get("fps")) or 1
    episodes, later = [], dict[str, Callable[[], Json]]()
    for number, rows in found.items():
        entry = listed.get(number, {})
        episode = Episode(
            str(number), rows.length, _arrays(rows, tables, cameras), _metadata(entry, locators)
        )
        check_declared(episode.id, entry, "length", rows.length, problems, episode.id)
        if columns := [name for name in text_columns if name in episode.arrays]:
            episode.arrays = {name: array for name, array in episode.arrays.items() if name not in columns}
            later[episode.id] = partial(_texts_of, rows, tables, columns, fps, episode.metadata.get("spans"))
        episodes.append(episode)
    _add_tasks(episodes, found, tasks, problems)
    for key in cameras:
        if episodes and dig(features[key], "dtype") == "video" and key not in episodes[0].arrays:
            camera = Camera(root, info, key, decoders, by_index=is_groot, trusts_meta=trusts_meta)
            camera.attach(episodes, found, listed, problems)

    _compare(root, info, found, listed, problems)
    meta.compare_features({k: f for k, f in features.items() if k not in text_columns}, episodes, problems)
    meta.apply_splits(info.get("splits"), episodes, problems)
    channel_names = meta.channel_names(features)
    meta.apply_modality(modality, episodes, channel_names, problems)
    if "task" in texts:
        texts |= dict.fromkeys(declared.annotations(features), texts["task"])
    return Listing(
        "lerobot",
        root,
        episodes,
        info | {name: value for name, value in {"language": texts, "modality": modality}.items() if value},
        problems,
        channel_names,
        units={key: unit for key, feature in features.items() if (unit := declared.depth_unit(feature))},
        keeps=(tables, decoders),
        kinds=declared.kinds(features, texts),
        roles=declared.ROLES,
        options={"scan": True} if scan else {},
        later_metadata=later,
    )


def _arrays(rows: Rows, tables: Tables, pictures: Collection[str]) -> dict[str, Array]:
    arrays, columns = tables.arrays(rows.segments, pictures), rows.segments[0].table.columns
    for key, form in columns.pictures.items() if isinstance(columns, declared.DeclaredColumns) else ():
        blobs = PictureBytes(tables, (key,), tuple(rows.segments))
        arrays[key] = Array((rows.length, *form.shape), form.dtype, Encoded(blobs, BLOBS))
    return arrays


def _metadata(entry: Json, locators: Collection[str]) -> Json:
    """What ``meta/episodes`` says of an episode, apart from where it is. A gap in the table says nothing."""
    metadata = {key: value for key, value in entry.items() if key not in locators and value is not None}
    if meta.OTHER_METADATA in metadata:
        other = parsed({meta.OTHER_METADATA: metadata.pop(meta.OTHER_METADATA)})
        metadata |= other[meta.OTHER_METADATA] if isinstance(other[meta.OTHER_METADATA], dict) else other
    if (spans := language.from_sub_tasks(metadata.get(language.SUB_TASKS))) is not None:
        del metadata[language.SUB_TASKS]
        metadata = {"spans": spans} | metadata
    return metadata


def _texts_of(rows: Rows, tables: Tables, columns: Collection[str], fps: float, listed: object) -> Json:
    """The metadata that an episode's columns of language and strings give, with the spans ``listed`` in its entry."""
    found: Json = {}
    spans: list[Json] = []
    for name in columns:
        cells = tables.cells(rows.segments, name, 1 if name == language.PERSISTENT else rows.length)
        if name == language.PERSISTENT:
            found[name] = language.persistent_rows(cells[0], rows.times(fps))
            spans += language.spans_of(found[name], rows.length)
        elif name == language.EVENTS:
            found[name] = language.event_rows(cells)
        else:
            start = 0
            for text, steps in itertools.groupby(cells):
                stop = start + len(list(steps))
                if text:
                    spans.append({"start": start, "stop": stop, "name": name, "value": text})
                start = stop
    return found | ({"spans": spans + (listed if isinstance(listed, list) else [])} if spans else {})


def _add_tasks(
    episodes: list[Episode], found: Mapping[int, Rows], texts: Mapping[str, str], problems: list[Problem]
) -> None:
    """Put each episode's task in its metadata. The rows' ``task_index`` wins over its entry, as in LeRobot."""
    undefined: dict[str, str] = {}
    contradicted = []
    for episode, rows in zip(episodes, found.values(), strict=True):
        listed = episode.metadata.get("tasks") or []
        listed = listed if isinstance(listed, list) else [listed]
        indices = rows.columns.get("task_index", np.empty(0))
        is_single = not np.count_nonzero(indices != indices[:1])
        numbers = [
            f"{number:.0f}" for number in dict.fromkeys((indices[:1] if is_single else indices).tolist())
        ]
        if task := texts.get(numbers[0] if numbers else "") or next(iter(listed), None):
            episode.metadata["task"] = task
        if unknown := [number for number in numbers if number not in texts]:
            undefined[episode.id] = unknown[0]
        if listed and any(texts[number] not in listed for number in numbers if number in texts):
            contradicted.append(episode.id)
    if undefined and not texts:
        problems.append(
            Problem("meta/tasks", "it is missing or empty, so no task_index has a text", is_damage=True)
        )
    elif undefined:
        which = some(dict.fromkeys(undefined.values()))
        reason = f"it has no text for task_index {which}, used in {_episodes(undefined)}"
        problems.append(Problem("meta/tasks", reason, is_damage=True, ids=tuple(undefined)))
    if contradicted:
        reason = (
            f"it lists other tasks than task_index gives for {_episodes(contradicted)}. task_index is used"
        )
        problems.append(Problem("meta/episodes", reason, ids=tuple(contradicted)))


def _compare(
    root: Path, info: Json, found: Mapping[int, Rows], listed: Mapping[int, Json], problems: list[Problem]
) -> None:
    """Report where ``meta`` disagrees with the episodes that were found."""
    dropped = {int(problem.place) for problem in problems if problem.episodes}
    if absent := sorted(listed.keys() - found.keys() - dropped):
        problems.append(
            Problem("meta/episodes", f"it lists the absent {_episodes(absent)}", len(absent), is_damage=True)
        )
    if unlisted := sorted(found.keys() - listed.keys()):
        is_lost = len(listed) < (positive(info.get("total_episodes")) or 0)
        problems.append(
            Problem("meta/episodes", f"it does not list {_episodes(unlisted)}", is_damage=is_lost)
        )
    check_declared(meta.INFO, info, "total_episodes", len(found), problems)
    check_declared(meta.INFO, info, "total_frames", sum(rows.length for rows in found.values()), problems)
    template, misplaced, path_of = info.get("data_path"), [], cache(lambda name: root / name)
    for number, rows in found.items():
        entry = listed.get(number, {})
        chunk, file = entry.get("data/chunk_index"), entry.get("data/file_index")
        if isinstance(template, str) and isinstance(chunk, int) and isinstance(file, int):
            named = path_of(meta.fill_template(template, "", chunk, file, number))
            if named != rows.segments[0].table.file.path:
                misplaced.append(str(number))
    if misplaced:
        reason = (
            f"its data/file_index names the wrong file for {_episodes(misplaced)}. The rows were found anyway"
        )
        problems.append(Problem("meta/episodes", reason, ids=tuple(misplaced)))


def _episodes(ids: Collection[object]) -> str:
    return f"{count(len(ids), 'episode')}: {some(ids)}"
