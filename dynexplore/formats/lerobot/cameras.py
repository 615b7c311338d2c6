"""LeRobot's video features: each episode's video, and its span there."""

import math
import re
from bisect import bisect_right, insort
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dynexplore._base.jsontext import Json
from dynexplore._base.wording import rounded
from dynexplore.data.catalog import Problem
from dynexplore.errors import DatasetError
from dynexplore.formats._shared.locations import ArrayLocation, Lost
from dynexplore.formats._shared.videos import FrameTimes, VideoLocation
from dynexplore.formats.assembly import positive
from dynexplore.formats.lerobot import declared, meta
from dynexplore.formats.lerobot.rows import Rows
from dynexplore.formats.listing import Array, Episode
from dynexplore.io.video import Decoders, VideoFile

# If a span is this many times as long as its episode, the steps may belong to other frames than its first.
LONG_SPAN = 1.5
SIZES_COMPARED = 3  # Videos whose headers are read, so that one odd video cannot set the size of all.

# By a video's path, where its first episode starts and its last stops.
_Extents = dict[str, tuple[float, float]]


class _VideoSpan(NamedTuple):
    """An episode's video, and its seconds there. If those are a guess, the video must have ``frames`` frames."""

    path: str  # From the dataset's folder.
    start: float = 0
    stop: float = math.inf
    frames: int | None = None


class _UnreadTiming(FrameTimes):
    """The timing of an episode whose data file is read only when it is needed."""

    def __init__(self, rows: Rows, fps: float, start: float, *spans: tuple[float, float]) -> None:
        self._rows, self._fps, self._start = rows, fps, start
        # FrameTimes is frozen, and its own constructor would ask for the times at once.
        vars(self).update(zip(("span", "shared_span"), spans, strict=False), period=1 / fps)

    @property
    def identity(self) -> object:
        table, first, _ = self._rows.segments[0]
        return table.file.identity, first, self._fps, self._start, self.span

    @property
    def times(self) -> NDArray[np.float64]:
        return self._start + self._rows.times(self._fps)


class Camera:
    """One video feature. Before a frame is asked for, only the headers of its first videos are read.

    Args:
        by_index: Step i has frame i of an episode's own video, whatever its timestamp, as in GR00T.
        trusts_meta: Take the videos and their size from ``meta``, and open none until it is read.
    """

    def __init__(
        self, root: Path, info: Json, key: str, decoders: Decoders, *, by_index: bool, trusts_meta: bool
    ) -> None:
        self._root, self._info, self._key, self._decoders = root, info, key, decoders
        self._by_index, self._trusts_meta = by_index, trusts_meta
        self._files: dict[str, VideoFile] = {}
        self._depth = declared.depth_of(info["features"][key])

    def attach(
        self,
        episodes: Sequence[Episode],
        found: Mapping[int, Rows],
        listed: Mapping[int, Json],
        problems: list[Problem],
    ) -> None:
        """Give each episode this camera's array.

        Args:
            found: The rows of each of the episodes, by its number.
            listed: The entries of ``meta/episodes``, by number.
        """
        fps, template = positive(self._info.get("fps")), self._info.get("video_path")
        if not fps or not isinstance(template, str):
            reason = f"left out: {meta.INFO} has no fps or no video_path"
            problems.append(Problem(self._key, reason, is_damage=True))
            return
        starts, extents = self._listed_videos(template, listed.values())
        spans, locations = [], []
        for number, rows in found.items():
            span = self._span(template, number, rows, listed.get(number, {}), fps)
            spans.append(_with_last_frame(span, rows, fps, starts.get(span.path, ())))
            locations.append(self._location(spans[-1], rows, fps, extents))
        size = self._declared_size(locations) if self._trusts_meta else self._usual_size(locations)
        if size is None:
            reason = next(location.reason for location in locations if isinstance(location, Lost))
            problems.append(Problem(self._key, f"left out: {reason}", is_damage=True))
            return
        shape, dtype = ((*size, 1), np.float32) if self._depth else ((*size, 3), np.uint8)
        for episode, location, span, rows in zip(episodes, locations, spans, found.values(), strict=True):
            episode.arrays[self._key] = Array((episode.length, *shape), np.dtype(dtype), location)
            if isinstance(location, VideoLocation) and location.timing and span.stop < math.inf:
                self._check_duration(episode, span.stop - span.start, rows, fps, problems)

    def _check_duration(
        self, episode: Episode, duration: float, rows: Rows, fps: float, problems: list[Problem]
    ) -> None:
        needed = rows.last_time(fps) + 1 / fps
        is_short = needed > duration + 0.5 / fps + 1e-3
        if is_short or duration > LONG_SPAN * needed + 2 / fps:
            reason = (
                f"in episode {episode.id}, its span of {rounded(duration, 4)} s in the video is "
                f"{'too short for' if is_short else 'much longer than'} its {episode.length:,} steps"
            )
            problems.append(Problem(self._key, reason, is_damage=bool(is_short), ids=(episode.id,)))

    def _location(self, span: _VideoSpan, rows: Rows, fps: float, extents: _Extents) -> ArrayLocation:
        try:
            video = self._video(span)
        except (DatasetError, PermissionError) as error:
            return Lost(str(error))
        is_whole_video = span == _VideoSpan(span.path)
        extent = extents.get(span.path, (-math.inf, math.inf))
        limits = () if is_whole_video else ((span.start, span.stop), extent)
        timing: FrameTimes | None
        if is_whole_video and self._by_index:
            timing = None
        elif rows.read_timestamps:
            timing = _UnreadTiming(rows, fps, span.start, *limits)
        else:
            timing = FrameTimes(span.start + rows.times(fps), 1 / fps, *limits)
        return VideoLocation(video, self._decoders, timing, self._depth)

    def _declared_size(self, locations: list[ArrayLocation]) -> tuple[int, ...] | None:
        """The size that ``meta`` gives. If the first video's folder is absent, all ``locations`` become ``Lost``."""
        first = next(iter(self._files), "")
        if not first or not self._files[first].file.path.parent.is_dir():
            locations[:] = [Lost(f"its video {first} is missing.")] * len(locations)
            return None
        return (declared.picture_shape(self._info["features"][self._key]) or ())[:2]

    def _usual_size(self, locations: list[ArrayLocation]) -> tuple[int, int] | None:
        """The commonest size among the first videos. One with a damaged header becomes ``Lost`` in ``locations``."""
        sizes: Counter[tuple[int, int]] = Counter()
        for video in self._files.values():
            try:
                codec, _ = video.header()
                sizes[codec.height, codec.width] += 1
            except (DatasetError, PermissionError) as error:
                locations[:] = [Lost(str(error)) if found.file is video else found for found in locations]
            if sizes.total() == SIZES_COMPARED:
                break
        return sizes.most_common(1)[0][0] if sizes else None

    def _listed_videos(
        self, template: str, entries: Iterable[Json]
    ) -> tuple[dict[str, list[float]], _Extents]:
        """For each video that episodes share, the sorted starts of their spans, and the time that they all cover."""
        starts, extents = defaultdict[str, list[float]](list), _Extents()
        for entry in entries:
            if span := self._listed_span(template, entry):
                insort(starts[span.path], span.start)
                begin, end = extents.get(span.path, (math.inf, -math.inf))
                extents[span.path] = min(begin, span.start), max(end, span.stop)
        return starts, extents

    def _listed_span(self, template: str, entry: Json) -> _VideoSpan | None:
        if "episode_index" in template:
            return None
        names = "chunk_index", "file_index", "from_timestamp", "to_timestamp"
        values: list[Any] = [entry.get(f"videos/{self._key}/{name}") for name in names]
        chunk, file, start, stop = values
        if not all(isinstance(value, int | float) for value in (chunk, file, start)):
            return None
        path = meta.fill_template(template, self._key, int(chunk), int(file), 0)
        return _VideoSpan(path, start, stop if isinstance(stop, int | float) else math.inf)

    def _span(self, template: str, number: int, rows: Rows, entry: Json, fps: float) -> _VideoSpan:
        if "episode_index" in template:
            return _VideoSpan(meta.episode_file(self._info, template, self._key, number))
        if span := self._listed_span(template, entry):
            return span
        # With no entry in meta, the video is taken to mirror the data file, in its name and its frames.
        table, first, _ = rows.segments[0]
        numbers = re.findall(r"\d{1,9}", f"{table.file.path.parent.name} {table.file.path.stem}")
        *_, chunk, file = 0, 0, *map(int, numbers)
        path = meta.fill_template(template, self._key, chunk, file, number)
        return _VideoSpan(path, first / fps, (first + rows.length) / fps, table.rows)

    def _video(self, span: _VideoSpan) -> VideoFile:
        if span.path not in self._files:
            try:
                video = VideoFile(self._root / span.path, is_late=self._trusts_meta)
            except (FileNotFoundError, NotADirectoryError):
                raise DatasetError(f"its video {span.path} is missing.") from None
            if span.frames is not None and span.frames != video.header()[1]:
                raise DatasetError(f"meta does not say where its episodes are in {video.file.path.name}.")
            self._files[span.path] = video
        return self._files[span.path]


def _with_last_frame(span: _VideoSpan, rows: Rows, fps: float, starts: Sequence[float]) -> _VideoSpan:
    """Some writers end a span on its last frame, and not after it. Add that frame, unless another span starts there."""
    if span.stop == math.inf or abs(span.start + rows.last_time(fps) - span.stop) > 0.5 / fps:
        return span
    is_free = bisect_right(starts, span.start) == bisect_right(starts, span.stop + 0.5 / fps)
    return span._replace(stop=span.stop + 1 / fps) if is_free else span
