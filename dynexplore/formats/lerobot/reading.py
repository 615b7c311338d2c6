"""LeRobot v2 and v3, and GR00T's variant. Episodes are found in the data, or taken from a sound ``meta``."""

import re
from collections.abc import Collection, Mapping
from functools import cache
from pathlib import Path

import numpy as np

from dynexplore._base import jsontext
from dynexplore._base.garbage import collector_paused
from dynexplore._base.jsontext import Json
from dynexplore._base.wording import count, some
from dynexplore.data.catalog import Problem
from dynexplore.errors import DatasetError
from dynexplore.formats._shared.tables import Tables
from dynexplore.formats.assembly import check_declared, dig, left_out_if_damaged, positive, sidecar
from dynexplore.formats.lerobot import meta
from dynexplore.formats.lerobot.cameras import Camera, depth_unit
from dynexplore.formats.lerobot.listed import listed_episodes
from dynexplore.formats.lerobot.meta import LANGUAGE_COLUMNS
from dynexplore.formats.lerobot.rows import Rows, data_files, find_episodes
from dynexplore.formats.listing import Episode, Listing
from dynexplore.io.video import Decoders

_LOCATOR = re.compile(r"videos/|data[/_](chunk|file)_index|meta/|dataset_(from|to)_index")


@collector_paused()
def read(root: Path, *, scan: bool = False) -> Listing:
    info, problems = meta.load_info(root), list[Problem]()
    if (storage := info.get("storage_format") or "lerobot") != "lerobot":
        raise DatasetError(
            f"{root} is a LeRobot dataset whose storage_format is {storage!r}. Only the default, Parquet with "
            "MP4, can be read."
        )
    features = info["features"]
    of_meta: list[Problem] = []
    listed = meta.records(root, "episodes", "episode_index", of_meta)
    language = meta.task_texts(root, of_meta)
    modality, data = sidecar(root / meta.MODALITY, of_meta), data_files(root)
    found = None
    if not scan and not of_meta:
        found = listed_episodes(root, data, info, listed, language.get("task", {}), is_groot=bool(modality))
    found = found or find_episodes(root, data, problems)
    problems += of_meta
    pictures = [key for key, feature in features.items() if dig(feature, "dtype") in ("image", "video")]
    locators = {"length", "episode_index", *filter(_LOCATOR.match, set().union(*listed.values()))}
    tables, decoders, episodes = Tables(), Decoders(), []
    for number, rows in found.items():
        entry = listed.get(number, {})
        metadata = {key: value for key, value in entry.items() if key not in locators}
        episode = Episode(str(number), rows.length, tables.arrays(rows.segments, pictures), metadata)
        check_declared(episode.id, entry, "length", rows.length, problems, episode.id)
        _add_language(episode, rows, tables, problems)
        episodes.append(episode)
    _add_tasks(episodes, found, language.get("task", {}), problems)
    for key in pictures:
        if episodes and dig(features[key], "dtype") == "video" and key not in episodes[0].arrays:
            Camera(root, info, key, decoders, by_index=bool(modality)).attach(
                episodes, found, listed, problems
            )
    _compare(root, info, found, listed, problems)
    meta.compare_features(
        {k: f for k, f in features.items() if k not in LANGUAGE_COLUMNS}, episodes, problems
    )
    meta.apply_splits(info.get("splits"), episodes, problems)
    names = meta.channel_names(features)
    meta.apply_modality(modality, episodes, names, problems)
    units = {key: unit for key, feature in features.items() if (unit := depth_unit(feature))}
    metadata = info | ({"language": language} if language else {})
    return Listing("lerobot", root, episodes, metadata, problems, names, units, keeps=(tables, decoders))


def _add_language(episode: Episode, rows: Rows, tables: Tables, problems: list[Problem]) -> None:
    """Every row repeats the persistent notes. An event stands only in the row of its ``step``."""
    for name in LANGUAGE_COLUMNS:
        if episode.arrays.pop(name, None):
            with left_out_if_damaged(f"{episode.id}/{name}", problems):
                is_persistent = name == LANGUAGE_COLUMNS[0]
                cells = tables.cells(rows.segments, name, 1 if is_persistent else rows.length)
                notes = [
                    note if is_persistent or not isinstance(note, dict) else {"step": step, **note}
                    for step, cell in enumerate(cells)
                    for note in (cell if isinstance(cell, list) else ())
                ]
                episode.metadata[name] = jsontext.plain(notes, name, accepting="anything")


def _add_tasks(
    episodes: list[Episode], found: Mapping[int, Rows], texts: Mapping[str, str], problems: list[Problem]
) -> None:
    """The rows' ``task_index`` wins over the episode's entry, as it does in LeRobot."""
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
        said = f"it has no text for task_index {which}, used in {_episodes(undefined)}"
        problems.append(Problem("meta/tasks", said, is_damage=True, ids=tuple(undefined)))
    if contradicted:
        said = f"it lists other tasks than task_index gives for {_episodes(contradicted)}. task_index is used"
        problems.append(Problem("meta/episodes", said, ids=tuple(contradicted)))


def _compare(
    root: Path, info: Json, found: Mapping[int, Rows], listed: Mapping[int, Json], problems: list[Problem]
) -> None:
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
        said = f"its data/file_index names the wrong file for {_episodes(misplaced)}. The rows were found all the same"
        problems.append(Problem("meta/episodes", said, ids=tuple(misplaced)))


def _episodes(ids: Collection[object]) -> str:
    return f"{count(len(ids), 'episode')}: {some(ids)}"
