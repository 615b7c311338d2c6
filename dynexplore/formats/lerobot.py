"""LeRobot v2 and v3. Episodes are found in the data itself, by ``episode_index``, and compared with ``meta``."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore._base.jsontext import Json
from dynexplore._base.wording import count, some
from dynexplore.data.catalog import Problem
from dynexplore.errors import DatasetError
from dynexplore.formats import lerobot_meta as meta
from dynexplore.formats.assembly import (
    Array,
    Episode,
    assemble,
    check_declared,
    dig,
    left_out_if_damaged,
    natural_key,
    positive,
)
from dynexplore.formats.places import Lost, Place, PlacedReader, VideoPlace
from dynexplore.formats.tables import Segment, TableFile, Tables
from dynexplore.io.video import VideoFile

INDEX_COLUMNS = ("episode_index", "frame_index", "timestamp", "task_index")
_LOCATOR = re.compile(r"videos/|data[/_](chunk|file)_index|meta/|dataset_(from|to)_index")


@dataclass(frozen=True)
class _Rows:
    """Where an episode's frames are, in order, with those of the index columns that it has."""

    segments: list[Segment]
    columns: dict[str, NDArray[Any]]


def read(root: Path) -> PlacedReader:
    info, problems = meta.load_info(root), list[Problem]()
    features = info["features"]
    found = _find_episodes(root, problems)
    listed, language = (
        meta.records(root, "episodes", "episode_index", problems),
        meta.task_texts(root, problems),
    )
    pictures = [key for key, feature in features.items() if dig(feature, "dtype") in ("image", "video")]
    tables, episodes = Tables(), []
    for number, rows in found.items():
        length, entry = len(rows.columns["episode_index"]), listed.get(number, {})
        metadata = {
            key: value
            for key, value in entry.items()
            if not _LOCATOR.match(key) and key not in ("length", "episode_index")
        }
        tasks = entry.get("tasks") or [None]
        first_task = rows.columns.get("task_index", [np.nan])[0]
        if task := language.get("task", {}).get(f"{first_task:.0f}") or (
            tasks[0] if isinstance(tasks, list) else tasks
        ):
            metadata["task"] = task
        check_declared(str(number), entry, "length", length, problems)
        episodes.append(Episode(str(number), length, tables.arrays(rows.segments, pictures), metadata))
    for key in pictures:
        if episodes and dig(features[key], "dtype") == "video" and key not in episodes[0].arrays:
            _Camera(root, info, key, problems).attach(episodes, found, listed)
    _compare(info, episodes, listed, problems)
    meta.apply_splits(info.get("splits"), episodes, problems)
    metadata = info | ({"language": language} if language else {})
    return assemble("lerobot", root, episodes, metadata, problems, meta.channel_names(features))


def _find_episodes(root: Path, problems: list[Problem]) -> dict[int, _Rows]:
    paths = sorted(
        {*root.glob("data/**/*.parquet"), *root.glob("data/*/*.parquet")}, key=lambda p: natural_key(str(p))
    )
    parts: dict[int, list[tuple[Segment, dict[str, NDArray[Any]]]]] = defaultdict(list)
    for path in paths:
        with left_out_if_damaged(str(path.relative_to(root)), problems, episodes=0):
            table = TableFile(path)
            columns = table.whole(INDEX_COLUMNS)
            numbers = columns.get("episode_index", np.full(table.rows, np.nan))
            if not (numbers == np.floor(numbers)).all() or not np.isfinite(numbers).all():
                raise DatasetError(f"{path} has no episode_index of whole numbers.")
            # A run of rows ends where the episode changes, or where its frames step back.
            opens = np.diff(numbers, prepend=np.nan) != 0
            opens[1:] |= np.diff(columns.get("frame_index", numbers).astype(float)) < 0
            edges = [*np.flatnonzero(opens).tolist(), table.rows]
            for start, stop in zip(edges, edges[1:], strict=False):  # noqa: RUF007
                own = {name: column[start:stop] for name, column in columns.items()}
                parts[int(numbers[start])].append((Segment(table, start, stop), own))
    if problems and not parts:
        raise DatasetError(problems[0].reason.removeprefix("left out: "))
    found = {}
    for number, runs in sorted(parts.items()):
        runs.sort(key=lambda run: run[1].get("frame_index", [0])[0])
        shared = [name for name in INDEX_COLUMNS if all(name in own for _, own in runs)]
        columns = {name: np.concatenate([own[name] for _, own in runs]) for name in shared}
        if (
            len(runs) > 1
            and "frame_index" in columns
            and not (np.diff(columns["frame_index"].astype(float)) > 0).all()
        ):
            problems.append(
                Problem(str(number), "left out: its frame_index repeats, as if it were stored twice", 1)
            )
        else:
            found[number] = _Rows([segment for segment, _ in runs], columns)
    return found


def _compare(info: Json, episodes: list[Episode], listed: dict[int, Json], problems: list[Problem]) -> None:
    check_declared(meta.INFO, info, "total_episodes", len(episodes), problems)
    check_declared(meta.INFO, info, "total_frames", sum(episode.length for episode in episodes), problems)
    numbers = {int(episode.id) for episode in episodes}
    dropped = {int(problem.place) for problem in problems if problem.episodes}
    for odd, what in (
        (numbers - listed.keys(), "does not list"),
        (listed.keys() - numbers, "lists the absent"),
    ):
        if odd:
            problems.append(
                Problem(
                    "meta/episodes",
                    f"it {what} {count(len(odd), 'episode')}: {some(sorted(odd))}",
                    len(odd - numbers - dropped),
                )
            )
    if episodes:
        meta.compare_features(info["features"], episodes[0].arrays, problems)


class _Camera:
    """One video feature. Only its first video is opened before a frame is asked for."""

    def __init__(self, root: Path, info: Json, key: str, problems: list[Problem]) -> None:
        self._root, self._info, self._key, self._problems = root, info, key, problems
        self._files: dict[Path, VideoFile] = {}
        self._shape: tuple[int, ...] | None = None

    def attach(self, episodes: list[Episode], found: dict[int, _Rows], listed: dict[int, Json]) -> None:
        fps, template = positive(self._info.get("fps")), self._info.get("video_path")
        if not fps or not isinstance(template, str):
            self._problems.append(Problem(self._key, f"left out: {meta.INFO} has no fps or no video_path"))
            return
        places = [self._place(template, n, rows, listed.get(n, {}), fps) for n, rows in found.items()]
        lost = {
            e.id: place.reason for e, place in zip(episodes, places, strict=True) if isinstance(place, Lost)
        }
        reason = next(iter(lost.values()), None)
        if self._shape is None or len(lost) == len(episodes):
            self._problems.append(Problem(self._key, f"left out: {reason}"))
            return
        if lost:
            said = (
                f"no frames in {len(lost):,} of {count(len(episodes), 'episode')} ({some(lost, 3)}): {reason}"
            )
            self._problems.append(Problem(self._key, said, is_damage=True, ids=tuple(lost)))
        for episode, place in zip(episodes, places, strict=True):
            episode.arrays[self._key] = Array((episode.length, *self._shape), np.dtype(np.uint8), place)

    def _place(self, template: str, number: int, rows: _Rows, entry: Json, fps: float) -> Place:
        path, start, frames = self._locate(template, number, rows, entry, fps)
        times = rows.columns.get("timestamp", np.arange(len(rows.columns["episode_index"])) / fps)
        try:
            return VideoPlace(self._video(path, frames), start + times.astype(np.float64), 1 / fps)
        except (DatasetError, PermissionError) as error:
            return Lost(str(error))

    def _locate(
        self, template: str, number: int, rows: _Rows, entry: Json, fps: float
    ) -> tuple[Path, float, int | None]:
        """The video, the episode's start in it, and, if those are a guess, the frames that it must then have."""
        locators = [
            entry.get(f"videos/{self._key}/{name}")
            for name in ("chunk_index", "file_index", "from_timestamp")
        ]
        table, first, _ = rows.segments[0]
        if "episode_index" in template:
            chunk, file, start, must = (
                number // int(positive(self._info.get("chunks_size")) or 1000),
                0,
                0.0,
                None,
            )
        elif all(isinstance(value, int | float) for value in locators):
            chunk, file, start, must = *locators, None  # type: ignore[assignment]
        else:  # The video is taken to mirror the data file, in name and in frames.
            digits = re.findall(r"\d{1,9}", f"0 0 {table.file.path.parent.name} {table.file.path.stem}")
            chunk, file, start, must = int(digits[-2]), int(digits[-1]), first / fps, table.rows
        return meta.fill_template(self._root, template, self._key, int(chunk), int(file), number), start, must

    def _video(self, path: Path, frames: int | None) -> VideoFile:
        if path not in self._files:
            if not path.is_file():
                raise DatasetError(f"its video {path.relative_to(self._root)} is missing.")
            video = VideoFile(path)
            if self._shape is None or frames is not None:
                with video.open() as decoder:
                    self._shape = self._shape or decoder.shape
                    if frames not in (None, decoder.count):
                        raise DatasetError(f"meta does not say where its episodes are in {path.name}.")
            self._files[path] = video
        return self._files[path]
