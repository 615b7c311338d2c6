"""A dataset's episodes, columns and ``info.json`` in LeRobot's terms, with every decision applied."""

import itertools
import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore._base.jsontext import Json
from dynexplore.data.catalog import Field, bare_name
from dynexplore.data.splits import SPLITS
from dynexplore.data.texts import StepTexts
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.formats.assembly import dig
from dynexplore.formats.lerobot import language
from dynexplore.formats.lerobot.declared import string_features
from dynexplore.sampling.as_lerobot import features
from dynexplore.sampling.as_lerobot.keys import CAMERAS, INDEX_COLUMNS, OWN, Keys, is_flattened
from dynexplore.sampling.fetch.resized_field import delivered_form
from dynexplore.sampling.stretches import metadata_within, stretches_of

TOLERANCE = 1e-4  # Seconds by which LeRobot lets a timestamp miss its frame.
EPISODES_AT_ONCE = 256
FILES_PER_CHUNK, DATA_FILE_MB, VIDEO_FILE_MB = 1000, 100, 200
DATA_PATH = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
VIDEO_PATH = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"

Columns = dict[str, NDArray[Any]]


class AsLeRobot:
    """Each run of usable steps is an episode, and the splits lie one after another.

    Args:
        keys: From ``keys_of``.
        size: The height and width of every camera.
        as_video: Whether colour cameras are ``"video"`` or ``"image"``. By default the source decides.

    Attributes:
        episodes: The source of each episode.
        starts: int64 ``[E + 1]``, the ``index`` of each episode's first frame, and then the number of frames.
        keys: Those given, less texts that become strings or language, and timestamps that only repeat the rate.
        cameras: ``"video"`` or ``"image"``, for each key that LeRobot takes for a camera.
    """

    def __init__(
        self,
        data: TrajectorySet,
        keys: Keys,
        *,
        size: tuple[int, int] | None = None,
        as_video: bool | None = None,
    ) -> None:
        if (dt := data.dt) is None:
            raise ValueError(
                f"{data.name} does not store its rate, which LeRobot needs. Pass dt (--dt), in seconds."
            )
        self.data, self.size = data, size
        self.fps = round(1 / dt) if math.isclose(1 / dt, round(1 / dt), rel_tol=1e-6) else 1 / dt
        stretches = stretches_of(data, [name for parts in keys.values() for name in parts])
        self.episodes = sorted(stretches, key=lambda stretch: SPLITS.index(data.split_of(stretch.id)))
        if not self.episodes:
            raise ValueError(f"{data.name} has no usable step.")
        self.starts = np.cumsum([0, *(stretch.length for stretch in self.episodes)])
        self.keys, self.cameras = Keys(), dict[str, str]()
        self._strings = string_features(data.reader.catalog.metadata.get("features"))
        for key, parts in keys.items():
            field = data.fields[parts[0]]
            if field.is_image and (kind := features.camera_kind(data, parts[0], self.episodes[0], as_video)):
                self.cameras[key] = kind
            elif field.is_image and key.startswith(CAMERAS):  # A policy would take it for a camera.
                key = bare_name(parts[0])
            if field.kind != "text" or self._is_annotation(parts[0]):
                self.keys[key] = parts
            elif (name := key.removesuffix("_index")) not in language.SPAN_STYLES:
                self._strings.append(name)
        if (clock := keys.get(OWN + "timestamp")) and self._is_on_the_rate(clock[0]):
            del self.keys[OWN + "timestamp"]

    def form(self, key: str) -> Field:
        """One row of a key, with any colours where they are stored."""
        if is_flattened(self.data, key, parts := self.keys[key]):
            return features.joined_form(self.data, parts)
        field = self.data.fields[parts[0]]
        return delivered_form(field, self.size) if field.is_image else field

    @cached_property
    def features(self) -> dict[str, Json]:
        found = {}
        for key, parts in self.keys.items():
            said = features.declared(self.data, bare_name(parts[0])) if len(parts) == 1 else {}
            found[key] = (
                features.camera_feature(self.form(key), self.cameras[key], said)
                if key in self.cameras
                else features.numbers_feature(self.form(key), said)
            )
        for key in self._strings:
            found[key] = (
                {"shape": [1], "names": None} | features.declared(self.data, key) | {"dtype": "string"}
            )
        for key, dtype in INDEX_COLUMNS.items():
            found[key] = features.numbers_feature(
                Field((), np.dtype(dtype)), features.declared(self.data, key)
            )
        if features.declared(self.data, language.PERSISTENT) or any(
            any(self.language(episode)) for episode in range(len(self.episodes))
        ):
            found |= {key: {"dtype": "language", "shape": [1], "names": None} for key in language.COLUMNS}
        return found

    @property
    def tasks(self) -> list[str]:
        """The text of each ``task_index``."""
        return self._numbered_texts[0]

    def info(self) -> Json:
        """``info.json`` of version 3."""
        metadata = self.data.reader.catalog.metadata
        splits = [self.data.split_of(own.id) for own in self.episodes]
        return {
            "codebase_version": "v3.0",
            "robot_type": metadata.get("robot_type"),
            "fps": self.fps,
            "features": self.features,
            "total_episodes": len(self.episodes),
            "total_frames": int(self.starts[-1]),
            "total_tasks": len(self.tasks),
            "chunks_size": FILES_PER_CHUNK,
            "data_files_size_in_mb": DATA_FILE_MB,
            "video_files_size_in_mb": VIDEO_FILE_MB,
            "data_path": DATA_PATH,
            "video_path": VIDEO_PATH if "video" in self.cameras.values() else None,
            "splits": {
                s: f"{splits.index(s)}:{splits.index(s) + splits.count(s)}" for s in SPLITS if s in splits
            },
        } | ({"tools": metadata["tools"]} if metadata.get("tools") else {})

    def entry(self, episode: int) -> Json:
        """What ``meta/episodes`` says of an episode, apart from where its files are."""
        start, stop = self.starts[episode : episode + 2].tolist()
        numbers = dict.fromkeys(self._numbered_texts[1]["task_index"][start:stop].tolist())
        return {
            "episode_index": episode,
            "tasks": [self.tasks[number] for number in numbers],
            "length": stop - start,
            "dataset_from_index": start,
            "dataset_to_index": stop,
        }

    def metadata(self, episode: int) -> Json:
        """The source's metadata, labels and spans for an episode, less the spans that are columns."""
        return metadata_within(self.data, self.episodes[episode], without=[*self.keys, *self._strings])

    def strings(self, episode: int) -> dict[str, list[str]]:
        """Each frame's text in each column of strings. It is empty where there is none."""
        id, start, stop = self.episodes[episode]
        found = {name: np.full(stop, "", object) for name in self._strings}
        for span in self.data.spans(id) if found else ():
            if span.name in found and isinstance(span.value, str):
                found[span.name][span.start : span.stop] = span.value
        return {name: texts[start:].tolist() for name, texts in found.items()}

    def language(self, episode: int) -> language.Language:
        return language.columns_of(self.metadata(episode), self.episodes[episode].length, self.fps)

    def index_columns(self, episode: int) -> Columns:
        start, stop = self.starts[episode : episode + 2].tolist()
        frames = np.arange(stop - start)
        return {
            "timestamp": (frames / self.fps).astype(np.float32),
            "frame_index": frames,
            "episode_index": np.full(len(frames), episode),
            "index": start + frames,
            "task_index": self._numbered_texts[1]["task_index"][start:stop],
        }

    def columns(self) -> Iterator[Columns]:
        """For each episode, the rows of every key that holds no pictures, and the index columns."""
        texts, fields = self._numbered_texts[1], self.data.fields
        forms = {key: self.form(key) for key, parts in self.keys.items() if not fields[parts[0]].is_image}
        names = list(dict.fromkeys(name for key in forms for name in self.keys[key]))
        for episode, rows in enumerate(self._read(names)):
            start, stop = self.starts[episode : episode + 2].tolist()
            columns = {}
            for key, form in forms.items():
                parts = [rows[name].reshape(stop - start, -1) for name in self.keys[key]]
                values = texts[key][start:stop] if key in texts else np.concatenate(parts, axis=1)
                columns[key] = values.astype(form.dtype, copy=False).reshape(stop - start, *form.shape)
            yield columns | self.index_columns(episode)

    def _read(self, names: list[str]) -> Iterator[Columns]:
        """Each episode's rows of these fields. Many are asked for at once, so that a file is opened seldom."""
        for first in range(0, len(self.episodes), EPISODES_AT_ONCE):
            some = self.episodes[first : first + EPISODES_AT_ONCE]
            arrays = self.data.read_pieces([own.piece(self.data, name) for own in some for name in names])
            for _ in some:
                yield dict(zip(names, itertools.islice(arrays, len(names)), strict=True))

    def _is_on_the_rate(self, clock: str) -> bool:
        """Whether the source's timestamps say no more than those that are made from the rate."""
        return self.data.fields[clock].channels == 1 and all(
            np.abs(rows[clock].reshape(-1) - np.arange(own.start, own.stop) / self.fps).max() <= TOLERANCE
            for own, rows in zip(self.episodes, self._read([clock]), strict=True)
        )

    def _is_annotation(self, name: str) -> bool:
        """Whether a text field is one of GR00T's, whose numbers stand for texts among the tasks."""
        tables = self.data.reader.catalog.metadata.get("language")
        texts = dig(tables, bare_name(name))
        return texts is not None and texts == dig(tables, "task")

    @cached_property
    def _numbered_texts(self) -> tuple[list[str], Columns]:
        """The tasks, and every frame's number among them in ``task_index`` and in each annotation."""
        data, numbers, columns = self.data, dict[str, int](), Columns()
        firsts = np.cumsum(data.lengths) - data.lengths
        offsets = [firsts[data.index(own.id)] + own.start for own in self.episodes] - self.starts[:-1]
        # The number of each frame among all steps of the source.
        steps = np.arange(self.starts[-1]) + np.repeat(offsets, np.diff(self.starts))
        annotations = {
            key: parts[0] for key, parts in self.keys.items() if data.fields[parts[0]].kind == "text"
        }
        for key in ("task_index", *annotations):
            own, table = StepTexts(data, key.removesuffix("_index")).numbered()
            used, first, places = np.unique(own[steps], return_index=True, return_inverse=True)
            for number in used[first.argsort()].tolist():
                numbers.setdefault(table.get(number, ""), len(numbers))
            columns[key] = np.array([numbers[table.get(number, "")] for number in used.tolist()])[places]
        stored_tasks = data.column("task_index") if annotations and data.has_field("task_index") else ()
        for key, name in annotations.items():
            # An annotation that only repeats the task follows it, since that is where GR00T reads a corrected one.
            if np.array_equal(data.column(name), stored_tasks) and not StepTexts(data, key).is_labelled:
                columns[key] = columns["task_index"]
        return list(numbers), columns
