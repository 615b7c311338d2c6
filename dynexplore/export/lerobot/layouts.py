"""Where LeRobot's two versions keep their rows and videos, and what their ``meta`` folders hold."""

import itertools
import json
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dynexplore._base import extras
from dynexplore._base.jsontext import Json
from dynexplore.export.lerobot.modality import modality_of
from dynexplore.export.lerobot.tables import as_lists
from dynexplore.export.lerobot.videos import CameraVideos
from dynexplore.formats.lerobot import language, meta
from dynexplore.sampling.as_lerobot import dataset
from dynexplore.sampling.as_lerobot.dataset import FILES_PER_CHUNK, AsLeRobot
from dynexplore.sampling.as_lerobot.statistics import Measured

# Metadata of these names would be taken for LeRobot's own members of an episode's entry.
_RESERVED = ("episode_index", "length", "dataset_from_index", "dataset_to_index", meta.OTHER_METADATA)


class _VersionWriter:
    """What both versions share."""

    def __init__(self, view: AsLeRobot, root: Path) -> None:
        self._view, self._root = view, root
        self.features = dict(view.features)

    def _new(self, name: str) -> Path:
        (self._root / name).parent.mkdir(parents=True, exist_ok=True)
        return self._root / name

    def _dump(self, name: str, content: Json) -> None:
        self._new(name).write_text(json.dumps(content, indent=4, default=np.ndarray.tolist))

    def _info(self, videos: Mapping[str, CameraVideos]) -> Json:
        features = dict(self.features)
        for key, camera in videos.items():
            features[key] = features[key] | {"info": camera.info}
            if camera.why_encoded:  # Older releases describe the video here, and that is no longer true.
                features[key].pop("video_info", None)
        return self._view.info() | {"features": features}

    def _metadata(self, episode: int) -> Json:
        """An episode's metadata, with its labels and origin. Tasks are left to ``task_index``."""
        stretch, metadata = self._view.episodes[episode], self._view.metadata(episode)
        origin = {"origin_id": stretch.id, "origin_start": stretch.start}
        return {name: value for name, value in metadata.items() if name not in ("task", "tasks")} | origin


class Version3Writer(_VersionWriter):
    """Many episodes share a file, and ``meta/episodes`` says where each is."""

    def video_path(self, key: str, number: int) -> Path:
        return self._new(dataset.VIDEO_PATH.format(video_key=key, **_indices(number)))

    def write_rows(self, tables: Iterable[Any]) -> None:
        """Write each episode as a row group, and start a new file whenever one is full."""
        parquet = extras.require("pyarrow.parquet", "formats")
        self._data_files: list[int] = []  # The number of each episode's file.
        numbers, size = itertools.count(), np.inf
        with ExitStack() as stack:
            for table in tables:
                if size >= dataset.DATA_FILE_MB << 20:
                    stack.close()
                    number, size = next(numbers), 0
                    path = self._new(dataset.DATA_PATH.format(**_indices(number)))
                    writer = stack.enter_context(
                        parquet.ParquetWriter(path, table.schema, write_page_checksum=True)
                    )
                writer.write_table(table, row_group_size=len(table))
                size += table.nbytes
                self._data_files.append(number)

    def write_meta(self, videos: Mapping[str, CameraVideos], measured: Mapping[str, Measured]) -> None:
        arrow, parquet = (extras.require(name, "formats") for name in ("pyarrow", "pyarrow.parquet"))
        view, entries = self._view, []
        for episode, file in enumerate(self._data_files):
            entry = view.entry(episode) | _indices(file, "data/") | _indices(0, "meta/episodes/")
            for key, camera in videos.items():
                number, frame = camera.starts[episode]
                entry |= _indices(number, f"videos/{key}/")
                entry[f"videos/{key}/from_timestamp"] = frame / view.fps
                entry[f"videos/{key}/to_timestamp"] = (frame + entry["length"]) / view.fps
            entries.append(entry)
        columns = {name: [entry[name] for entry in entries] for name in entries[0]}
        columns |= _in_columns([self._metadata(episode) for episode in range(len(entries))])
        for key, feature in measured.items():
            columns |= {
                f"stats/{key}/{name}": as_lists(values) for name, values in feature.episodes().items()
            }
        parquet.write_table(arrow.table(columns), self._new("meta/episodes/chunk-000/file-000.parquet"))
        tasks = pd.DataFrame({"task_index": range(len(view.tasks))}, pd.Index(view.tasks, name="task"))
        tasks.to_parquet(self._new("meta/tasks.parquet"))
        self._dump("meta/stats.json", {key: feature.overall() for key, feature in measured.items()})
        self._dump(meta.INFO, self._info(videos))

    def _metadata(self, episode: int) -> Json:
        """An episode's metadata, less what the language columns hold."""
        metadata = {k: v for k, v in super()._metadata(episode).items() if k not in language.COLUMNS}
        spans = [span for span in metadata.pop("spans", ()) if not language.is_language(span)]
        return metadata | ({"spans": spans} if spans else {})


class Version2Writer(_VersionWriter):
    """Each episode has files of its own. There are no language columns, so its entry holds the language."""

    DATA_PATH = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
    VIDEO_PATH = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"

    def __init__(self, view: AsLeRobot, root: Path) -> None:
        super().__init__(view, root)
        self.features = {
            key: feature for key, feature in self.features.items() if key not in language.COLUMNS
        }
        if depth := [key for key in view.cameras if view.form(key).unit]:
            raise ValueError(
                f"LeRobot v2.1 cannot hold the depth video {depth[0]}. Leave it out with fields=."
            )

    def video_path(self, key: str, number: int) -> Path:
        return self._episode_file(self.VIDEO_PATH, number, video_key=key)

    def write_rows(self, tables: Iterable[Any]) -> None:
        parquet = extras.require("pyarrow.parquet", "formats")
        for episode, table in enumerate(tables):
            parquet.write_table(table, self._episode_file(self.DATA_PATH, episode), write_page_checksum=True)

    def write_meta(self, videos: Mapping[str, CameraVideos], measured: Mapping[str, Measured]) -> None:
        view, numbers = self._view, range(len(self._view.episodes))
        info = {name: value for name, value in self._info(videos).items() if not name.endswith("_in_mb")} | {
            "codebase_version": "v2.1",
            "total_videos": len(videos) * len(numbers),
            "total_chunks": -(-len(numbers) // FILES_PER_CHUNK),
            "data_path": self.DATA_PATH,
            "video_path": self.VIDEO_PATH if videos else None,
        }
        summaries = {key: feature.episodes() for key, feature in measured.items()}
        self._lines("meta/episodes.jsonl", map(self._entry, numbers))
        self._lines("meta/episodes_stats.jsonl", (_episode_statistics(summaries, n) for n in numbers))
        tasks = ({"task_index": n, "task": task} for n, task in enumerate(view.tasks))
        self._lines("meta/tasks.jsonl", tasks)
        # Only GR00T reads stats.json. It slices every statistic by channel, and so would fail on a count.
        overall = {
            key: {name: values for name, values in feature.overall().items() if name != "count"}
            for key, feature in measured.items()
        }
        self._dump("meta/stats.json", overall)
        self._dump(meta.MODALITY, modality_of(view))
        self._dump(meta.INFO, info)

    def _entry(self, episode: int) -> Json:
        entry, metadata = self._view.entry(episode), self._metadata(episode)
        reserved = {name: metadata.pop(name) for name in _RESERVED if name in metadata}
        if subtasks := language.as_sub_tasks(metadata.get("spans", ())):
            metadata[language.SUB_TASKS] = subtasks
        if reserved:
            metadata[meta.OTHER_METADATA] = reserved
        return {name: entry[name] for name in ("episode_index", "tasks", "length")} | metadata

    def _episode_file(self, template: str, episode: int, **more: str) -> Path:
        return self._new(
            template.format(episode_chunk=episode // FILES_PER_CHUNK, episode_index=episode, **more)
        )

    def _lines(self, name: str, records: Iterable[Json]) -> None:
        with self._new(name).open("w") as stream:
            stream.writelines(json.dumps(record, default=np.ndarray.tolist) + "\n" for record in records)


def _episode_statistics(summaries: Mapping[str, Mapping[str, Any]], episode: int) -> Json:
    """An episode's line in ``meta/episodes_stats.jsonl``."""
    statistics = {
        key: {name: values[episode] for name, values in summary.items()} for key, summary in summaries.items()
    }
    return {"episode_index": episode, "stats": statistics}


def _indices(number: int, prefix: str = "") -> Json:
    """Where the file of this number lies."""
    chunk, file = divmod(number, FILES_PER_CHUNK)
    return {f"{prefix}chunk_index": chunk, f"{prefix}file_index": file}


def _in_columns(records: list[Json]) -> dict[str, list[Any]]:
    """A column for each name whose values are plain and of one type, and one of JSON for all the others."""
    columns = {}
    for name in dict.fromkeys(name for record in records for name in record):
        kinds = {_plain_type(record[name]) for record in records if name in record}
        if len(kinds) == 1 and None not in kinds and name not in _RESERVED and "/" not in name:
            columns[name] = [record.get(name) for record in records]
    others = [{name: value for name, value in record.items() if name not in columns} for record in records]
    return columns | ({meta.OTHER_METADATA: list(map(json.dumps, others))} if any(others) else {})


def _plain_type(value: object) -> type | None:
    is_plain = isinstance(value, str | float) or (isinstance(value, int) and abs(value) < 2**63)
    return type(value) if is_plain else None
