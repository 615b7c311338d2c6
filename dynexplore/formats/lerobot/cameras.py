"""LeRobot's video features: each episode's video, its span there, and depth."""

import itertools
import math
import re
from bisect import bisect_right, insort
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dynexplore._base.jsontext import Json
from dynexplore.data.catalog import Problem
from dynexplore.errors import DatasetError
from dynexplore.formats._shared.locations import ArrayLocation, Lost
from dynexplore.formats._shared.videos import Depth, FrameTimes, VideoLocation
from dynexplore.formats.assembly import dig, positive
from dynexplore.formats.lerobot import declared, meta
from dynexplore.formats.lerobot.rows import Rows
from dynexplore.formats.listing import Array, Episode
from dynexplore.io.video import Decoders, VideoFile

LONG_SPAN = 1.5  # Times its episode. The steps may then belong to other frames than the first.
SIZES_COMPARED = 3  # Videos whose headers are read, so that one odd video cannot set the size of all.


class _Where(NamedTuple):
    """An episode's video and its span there. If that is a guess, the video must have ``frames`` frames."""

    path: str  # From the dataset's folder.
    start: float = 0
    stop: float = math.inf
    frames: int | None = None


class _UnreadTiming(FrameTimes):
    """The timing of an episode whose data file is read only when it is needed."""

    def __init__(self, rows: Rows, fps: float, start: float, *spans: tuple[float, float]) -> None:
        self._rows, self._fps, self._start = rows, fps, start
        vars(self).update(zip(("span", "shared_span"), spans, strict=False), period=1 / fps)

    @property
    def identity(self) -> object:
        table, first, _ = self._rows.segments[0]
        return table.file.identity, first, self._fps, self._start, self.span

    @property
    def times(self) -> NDArray[np.float64]:
        return self._start + self._rows.times(self._fps)


def _with_last_frame(where: _Where, rows: Rows, fps: float, starts: Sequence[float]) -> _Where:
    """Some writers end a span on its last frame. That frame is its own, unless another span starts there."""
    if where.stop == math.inf or abs(where.start + rows.last_time(fps) - where.stop) > 0.5 / fps:
        return where
    is_free = bisect_right(starts, where.start) == bisect_right(starts, where.stop + 0.5 / fps)
    return where._replace(stop=where.stop + 1 / fps) if is_free else where


class Camera:
    """One video feature. Before a frame is asked for, only the headers of its first videos are read.

    Args:
        by_index: Step i has frame i of an episode's own video, whatever its timestamp, as in GR00T.
        is_late: Take the videos and their size on the word of ``meta``, and touch none.
    """

    def __init__(
        self, root: Path, info: Json, key: str, decoders: Decoders, *, by_index: bool, is_late: bool
    ) -> None:
        self._root = root
        self._info = info
        self._key = key
        self._decoders = decoders
        self._by_index, self._is_late = by_index, is_late
        self._files: dict[str, VideoFile] = {}
        self.depth = depth_of(info["features"][key])

    def attach(
        self,
        episodes: Sequence[Episode],
        found: Mapping[int, Rows],
        listed: Mapping[int, Json],
        problems: list[Problem],
    ) -> None:
        fps, template = positive(self._info.get("fps")), self._info.get("video_path")
        if not fps or not isinstance(template, str):
            problems.append(
                Problem(self._key, f"left out: {meta.INFO} has no fps or no video_path", is_damage=True)
            )
            return
        wheres = [
            self._locate(template, number, rows, listed.get(number, {}), fps)
            for number, rows in found.items()
        ]
        shared: dict[str, tuple[float, float]] = {}
        starts = defaultdict[str, list[float]](list)
        for entry in listed.values():
            if where := self._listed(template, entry):
                insort(starts[where.path], where.start)
                begin, end = shared.get(where.path, (math.inf, -math.inf))
                shared[where.path] = min(begin, where.start), max(end, where.stop)
        wheres = [
            _with_last_frame(where, rows, fps, starts[where.path])
            for where, rows in zip(wheres, found.values(), strict=True)
        ]
        places = [
            self._place(where, rows, fps, shared) for where, rows in zip(wheres, found.values(), strict=True)
        ]
        if (size := self._declared_size(places) if self._is_late else self._usual_size(places)) is None:
            reason = next(place.reason for place in places if isinstance(place, Lost))
            problems.append(Problem(self._key, f"left out: {reason}", is_damage=True))
            return
        shape, dtype = ((*size, 1), np.float32) if self.depth else ((*size, 3), np.uint8)
        for episode, place, where, rows in zip(episodes, places, wheres, found.values(), strict=True):
            episode.arrays[self._key] = Array((episode.length, *shape), np.dtype(dtype), place)
            if isinstance(place, VideoLocation) and place.timing and where.stop < math.inf:
                span, needed = where.stop - where.start, rows.last_time(fps) + 1 / fps
                is_short = needed > span + 0.5 / fps + 1e-3
                if is_short or span > LONG_SPAN * needed + 2 / fps:
                    said = (
                        f"in episode {episode.id}, its span of {span:.4g} s in the video is "
                        f"{'too short for' if is_short else 'much longer than'} its {episode.length:,} steps"
                    )
                    problems.append(Problem(self._key, said, is_damage=bool(is_short), ids=(episode.id,)))

    def _place(
        self, where: _Where, rows: Rows, fps: float, shared: Mapping[str, tuple[float, float]]
    ) -> ArrayLocation:
        try:
            video = self._video(where)
        except (DatasetError, PermissionError) as error:
            return Lost(str(error))
        is_own = where == _Where(where.path)
        spans = () if is_own else ((where.start, where.stop), shared.get(where.path, (-math.inf, math.inf)))
        timing: FrameTimes | None
        if is_own and self._by_index:
            timing = None
        elif rows.read_timestamps:
            timing = _UnreadTiming(rows, fps, where.start, *spans)
        else:
            timing = FrameTimes(where.start + rows.times(fps), 1 / fps, *spans)
        return VideoLocation(video, self._decoders, timing, self.depth)

    def _declared_size(self, places: list[ArrayLocation]) -> tuple[int, ...] | None:
        """None, with every place ``Lost``, for a camera that is declared and has no folder."""
        if not any(video.file.path.parent.is_dir() for video in itertools.islice(self._files.values(), 1)):
            places[:] = [Lost(f"its video {next(iter(self._files), '')} is missing.")] * len(places)
            return None
        return (declared.picture_shape(self._info["features"][self._key]) or ())[:2]

    def _usual_size(self, places: list[ArrayLocation]) -> tuple[int, int] | None:
        """A video whose header turns out to be damaged becomes ``Lost`` in ``places``."""
        sizes: Counter[tuple[int, int]] = Counter()
        for video in self._files.values():
            try:
                codec, _ = video.header()
                sizes[codec.height, codec.width] += 1
            except (DatasetError, PermissionError) as error:
                places[:] = [Lost(str(error)) if place.file is video else place for place in places]
            if sizes.total() == SIZES_COMPARED:
                break
        return sizes.most_common(1)[0][0] if sizes else None

    def _listed(self, template: str, entry: Json) -> _Where | None:
        if "episode_index" in template:
            return None
        names = "chunk_index", "file_index", "from_timestamp", "to_timestamp"
        chunk, file, start, stop = (entry.get(f"videos/{self._key}/{name}") for name in names)
        if not all(isinstance(value, int | float) for value in (chunk, file, start)):
            return None
        path = meta.fill_template(template, self._key, int(chunk), int(file), 0)  # type: ignore[arg-type]
        return _Where(path, start, stop if isinstance(stop, int | float) else math.inf)  # type: ignore[arg-type]

    def _locate(self, template: str, number: int, rows: Rows, entry: Json, fps: float) -> _Where:
        if "episode_index" in template:
            return _Where(meta.episode_file(self._info, template, self._key, number))
        if where := self._listed(template, entry):
            return where
        # With no entry in meta, the video is taken to mirror the data file, in its name and its frames.
        table, first, _ = rows.segments[0]
        numbers = re.findall(r"\d{1,9}", f"{table.file.path.parent.name} {table.file.path.stem}")
        *_, chunk, file = 0, 0, *map(int, numbers)
        path = meta.fill_template(template, self._key, chunk, file, number)
        return _Where(path, first / fps, (first + rows.length) / fps, table.rows)

    def _video(self, where: _Where) -> VideoFile:
        if where.path not in self._files:
            try:
                video = VideoFile(self._root / where.path, is_late=self._is_late)
            except (FileNotFoundError, NotADirectoryError):
                raise DatasetError(f"its video {where.path} is missing.") from None
            if where.frames is not None and where.frames != video.header()[1]:
                raise DatasetError(f"meta does not say where its episodes are in {video.file.path.name}.")
            self._files[where.path] = video
        return self._files[where.path]


def depth_unit(feature: Any) -> str | None:
    """``"m"`` or ``"mm"`` for a depth camera, and None for any other feature."""
    about = _about(feature)
    if not (about.get("is_depth_map") or about.get("video.is_depth_map")):
        return None
    return "m" if about.get("depth_unit") == "m" else "mm"


def _about(feature: Any) -> Json:
    parts = dig(feature, "video_info"), dig(feature, "info")
    return {key: value for part in parts if isinstance(part, dict) for key, value in part.items()}


def depth_of(feature: Any) -> Depth | None:
    """The defaults are LeRobot's own."""
    if (unit := depth_unit(feature)) is None:
        return None
    about = _about(feature)
    with suppress(TypeError, ValueError):
        near, far = float(about.get("video.depth_min", 0.01)), float(about.get("video.depth_max", 10))
        shift = float(about.get("video.shift", 3.5)) if about.get("video.use_log", True) else None
        if near < far < math.inf and (shift is None or near + shift > 0):
            return Depth(near, far, shift, unit)
    raise DatasetError(f"{meta.INFO} gives a depth camera limits that make no sense: {about}.")
