"""Writing LeRobot v3. Each run of usable steps becomes an episode, and the splits lie one after another."""

import dataclasses
import io
import itertools
import json
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image
from tqdm.auto import tqdm

from dynexplore._base import extras
from dynexplore._base.jsontext import Json
from dynexplore.data.catalog import bare_name
from dynexplore.data.meaning import colour_axis
from dynexplore.data.splits import SPLITS
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.datasets.opening import open_dataset
from dynexplore.errors import DatasetError
from dynexplore.export.lerobot_videos import video_places, write_videos
from dynexplore.export.pieces import Outgoing, Stretch
from dynexplore.formats.assembly import dig
from dynexplore.io import files
from dynexplore.io.video import VideoFile
from dynexplore.sampling.fetch.resized_field import fit_bytes
from dynexplore.sampling.normalize.statistics import describe
from dynexplore.sampling.plan.flags import read_step_flags
from dynexplore.sampling.tasks import Tasks

INDEX_COLUMNS = {
    "timestamp": "float32",
    **dict.fromkeys(("frame_index", "episode_index", "index", "task_index"), "int64"),
}
FILES_PER_CHUNK, DATA_FILE_MB = 1000, 100
SAMPLED_FRAMES = 300  # Of each camera, at least, for its statistics.
DATA_PATH = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
VIDEO_PATH = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"


class LeRobotExport:
    """The plan of an export, which ``write`` carries out.

    Attributes:
        stretches: The source of each episode.
        keys: LeRobot's name for each field. Its own index columns are made afresh.
    """

    def __init__(self, source: Outgoing, fields: Sequence[str], dt: float) -> None:
        self._source, data = source, source.data
        self._fps = round(1 / dt) if math.isclose(1 / dt, round(1 / dt), rel_tol=1e-6) else 1 / dt
        runs = read_step_flags(data, dt=dt).runs()
        spans = zip(runs.positions.tolist(), runs.first.tolist(), runs.last.tolist(), strict=True)
        stretches = [Stretch(data.ids[position], first, last + 1) for position, first, last in spans]
        self.stretches = sorted(stretches, key=lambda stretch: SPLITS.index(data.split_of(stretch.id)))
        if not self.stretches:
            raise ValueError(f"{data.name} has no usable step to export.")
        self.keys = _keys(
            data,
            [name for name in fields if bare_name(name) not in INDEX_COLUMNS and data.fields[name].channels],
        )
        self._kinds = {name: self._kind(name) for name in self.keys}
        self._texts: dict[str, int] = {}

    def cameras_as_numbers(self) -> list[str]:
        fields = self._source.data.fields
        return [n for n, kind in self._kinds.items() if fields[n].is_image and kind not in ("video", "image")]

    def write(self, root: Path, *, progress: bool) -> None:
        data, episodes = self._source.data, list[Json]()
        episodes += tqdm(
            self._write_tables(root),
            "Exporting",
            len(self.stretches),
            unit=" episodes",
            disable=not progress,
            delay=0.5,
        )
        features = {key: self._feature(name) for name, key in self.keys.items()}
        videos = [name for name, kind in self._kinds.items() if kind == "video"]
        for name in tqdm(videos, "Videos", unit=" cameras", disable=not progress, delay=0.5):
            features[self.keys[name]]["info"] = self._write_camera(root, name, episodes)
        sizes = {
            split: sum(data.split_of(stretch.id) == split for stretch in self.stretches) for split in SPLITS
        }
        ends = dict(zip(sizes, itertools.accumulate(sizes.values()), strict=True))
        info = {
            "codebase_version": "v3.0",
            "robot_type": data.reader.catalog.metadata.get("robot_type"),
            "fps": self._fps,
            "features": features
            | {key: {"dtype": kind, "shape": [1], "names": None} for key, kind in INDEX_COLUMNS.items()},
            "total_episodes": len(episodes),
            "total_frames": episodes[-1]["dataset_to_index"],
            "total_tasks": len(self._texts),
            "chunks_size": FILES_PER_CHUNK,
            "data_files_size_in_mb": DATA_FILE_MB,
            "video_files_size_in_mb": 200,
            "data_path": DATA_PATH,
            "video_path": VIDEO_PATH if videos else None,
            "splits": {split: f"{ends[split] - size}:{ends[split]}" for split, size in sizes.items() if size},
        }
        pd.DataFrame(episodes).to_parquet(_new(root, "meta/episodes/chunk-000/file-000.parquet"), index=False)
        tasks = pd.DataFrame(
            {"task_index": list(self._texts.values())}, pd.Index(list(self._texts), name="task")
        )
        tasks.to_parquet(root / "meta/tasks.parquet")
        (root / "meta/info.json").write_text(json.dumps(info, indent=4))
        (root / "meta/stats.json").write_text(
            json.dumps(_statistics(open_dataset(root), features, progress), indent=4)
        )
        for path in sorted(root.rglob("*"), reverse=True):
            files.sync(path)

    def _kind(self, name: str) -> str:
        """Video stays video. Other colour pictures become PNG, which keeps them exact."""
        form = self._source.form(name)
        if video_places(self._source, name, self.stretches):
            return "video"
        axis = colour_axis(form.shape)
        if self._source.data.fields[name].is_image and axis is not None and form.shape[axis] == 3:
            first = self.stretches[0]
            if fit_bytes(self._source.data.read(first.id, name, first.start, first.start + 1)):
                return "image"
        return form.dtype.name

    def _feature(self, name: str) -> Json:
        form, kind = self._source.form(name), self._kinds[name]
        if kind in ("video", "image"):
            shape = form.shape if colour_axis(form.shape) == 2 else (*form.shape[1:], form.shape[0])
            return {"dtype": kind, "shape": list(shape), "names": ["height", "width", "channels"]}
        return {"dtype": kind, "shape": list(form.shape or (1,)), "names": form.names and list(form.names)}

    def _write_tables(self, root: Path) -> Iterator[Json]:
        """A row group per episode. Yields each episode's entry."""
        arrow, parquet = (extras.require(name, "formats") for name in ("pyarrow", "pyarrow.parquet"))
        data, first, number, size = self._source.data, 0, -1, math.inf
        tasks = Tasks(data)
        pictures = {
            name: self._source.pictures(self.stretches, name, partial(_as_png, self._source.is_resized(name)))
            for name, kind in self._kinds.items()
            if kind == "image"
        }
        with ExitStack() as stack:
            for episode, stretch in enumerate(self.stretches):
                steps = np.arange(length := stretch.stop - stretch.start)
                texts = tasks.at(np.full(length, data.index(stretch.id)), stretch.start + steps)
                numbers = [self._texts.setdefault(text, len(self._texts)) for text in texts]
                indices = (
                    steps / self._fps,
                    steps,
                    np.full(length, episode),
                    first + steps,
                    np.array(numbers),
                )
                columns = {
                    key: _png_column(next(pictures[name]), stretch, name)
                    if name in pictures
                    else self._column(stretch, name)
                    for name, key in self.keys.items()
                    if self._kinds[name] != "video"
                }
                columns |= {
                    key: values.astype(kind)
                    for (key, kind), values in zip(INDEX_COLUMNS.items(), indices, strict=True)
                }
                table = arrow.table(columns)
                if size >= DATA_FILE_MB << 20:
                    stack.close()
                    number, size = number + 1, 0
                    path = _new(root, DATA_PATH.format(**_indices(number)))
                    writer = stack.enter_context(
                        parquet.ParquetWriter(path, table.schema, write_page_checksum=True)
                    )
                writer.write_table(table, row_group_size=length)
                size, first = size + table.nbytes, first + length
                yield {
                    "episode_index": episode,
                    "tasks": list(dict.fromkeys(texts)),
                    "length": length,
                    **_indices(number, "data/"),
                    "dataset_from_index": first - length,
                    "dataset_to_index": first,
                    **_indices(0, "meta/episodes/"),
                    "origin_id": stretch.id,
                    "origin_start": stretch.start,
                }

    def _column(self, stretch: Stretch, name: str) -> Any:
        arrow, blocks = extras.require("pyarrow", "formats"), self._source.blocks(stretch, name)
        rows = np.concatenate(list(blocks))
        column = arrow.array(rows.reshape(-1))
        for size in reversed(rows.shape[1:]) if rows.shape[1:] != (1,) else ():
            column = arrow.ListArray.from_arrays(np.arange(0, len(column) + 1, size, dtype=np.int32), column)
        return column

    def _write_camera(self, root: Path, name: str, episodes: list[Json]) -> Json:
        key = self.keys[name]

        def path_of(number: int) -> Path:
            return _new(root, VIDEO_PATH.format(video_key=key, **_indices(number)))

        located = write_videos(self._source, name, self.stretches, self._fps, path_of)
        for entry, (number, frame) in zip(episodes, located, strict=True):
            span = {"from": frame / self._fps, "to": (frame + entry["length"]) / self._fps}
            entry |= _indices(number, f"videos/{key}/") | {
                f"videos/{key}/{end}_timestamp": time for end, time in span.items()
            }
        codec, _ = VideoFile(path_of(0)).header()
        feature = dig(self._source.data.reader.catalog.metadata, "features", bare_name(name))
        known = (
            dig(feature, "info")
            or dig(feature, "video_info")
            or {"video.pix_fmt": "yuv420p", "is_depth_map": False}
        )
        found = {
            "height": codec.height,
            "width": codec.width,
            "fps": self._fps,
            "codec": codec.name.replace("libdav1d", "av1"),
        }
        return dict(known) | {f"video.{what}": value for what, value in found.items()}


def _keys(data: TrajectorySet, fields: Sequence[str]) -> dict[str, str]:
    """LeRobot's policies find their inputs by name. A field keeps its own if another has the usual one."""
    wanted = {
        name: f"observation.images.{bare_name(name).rpartition('.')[2]}"
        for name in fields
        if data.fields[name].is_image and not bare_name(name).startswith(("observation.", "next"))
    }
    for key, usual in (("action", data.fields_of("action")), ("observation.state", data.fields_of("state"))):
        if len(usual) == 1:
            wanted[usual[0]] = key
    keys = {name: bare_name(name) for name in fields}
    for name in fields:
        if name in wanted and wanted[name] not in keys.values():
            keys[name] = wanted[name]
    if len(set(keys.values())) < len(keys):
        raise ValueError(
            "A state and a transition have one name, which LeRobot cannot hold. Choose one with fields=."
        )
    return keys


def _as_png(is_resized: bool, block: NDArray[Any]) -> list[bytes] | None:
    """None if PNG cannot hold the pixels."""
    block, pictures = block.round() if is_resized else block, []
    if block.dtype != np.uint8 and not fit_bytes(block):
        return None
    for picture in np.moveaxis(
        block.astype(np.uint8, copy=False), (colour_axis(block.shape[1:]) or 0) + 1, 3
    ):
        Image.fromarray(picture).save(buffer := io.BytesIO(), "png", compress_level=1)
        pictures.append(buffer.getvalue())
    return pictures


def _png_column(blocks: Iterable[list[bytes] | None], stretch: Stretch, name: str) -> Any:
    arrow, cells = extras.require("pyarrow", "formats"), []
    for pictures in blocks:
        if pictures is None:
            raise DatasetError(
                f"trajectory {stretch.id!r}: {name} has pixels that are no whole numbers from 0 to 255, unlike its "
                "first frame."
            )
        cells += [{"bytes": picture} for picture in pictures]
    return arrow.array(cells, arrow.struct({"bytes": arrow.binary(), "path": arrow.string()}))


def _statistics(written: TrajectorySet, features: Json, progress: bool) -> Json:
    """Of the result as it reads. As in LeRobot, those of colours are of a sample, from 0 to 1, as ``[C, 1, 1]``."""
    described, steps = dict[str, Any](), int(written.lengths.sum())
    for name, field in written.fields.items():
        is_picture = dig(features, bare_name(name), "dtype") in ("video", "image")
        chosen = np.full(steps, not is_picture)
        if is_picture:
            chosen[
                np.linspace(0, steps - 1, min(steps, max(SAMPLED_FRAMES, int(steps**0.6)))).astype(int)
            ] = True
        summary = describe(written, name, chosen, by_colour=field.is_image, progress=progress)
        scale = 255 if is_picture and field.dtype == np.uint8 else 1
        described[bare_name(name)] = {
            key: (np.reshape(values, (-1, 1, 1)) / scale if is_picture else np.atleast_1d(values)).tolist()
            for key, values in dataclasses.asdict(summary).items()
            if key not in ("count", "rank_error")
        } | {"count": [int(written.lengths.sum())]}
    return described


def _indices(number: int, prefix: str = "") -> Json:
    return dict(
        zip((f"{prefix}chunk_index", f"{prefix}file_index"), divmod(number, FILES_PER_CHUNK), strict=True)
    )


def _new(root: Path, name: str) -> Path:
    (root / name).parent.mkdir(parents=True, exist_ok=True)
    return root / name
