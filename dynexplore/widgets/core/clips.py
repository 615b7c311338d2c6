"""A camera's pictures for the browser.

A clip holds a stretch of rows: the stored video's own packets if the browser can play them, and otherwise stills.
"""

import io
import tempfile
from collections.abc import Collection
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import numpy as np

from dynexplore._base.jsontext import Json
from dynexplore.analysis.pictures import Shown, read_shown
from dynexplore.data.catalog import extra_rows
from dynexplore.data.layered import stored_reader
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.errors import DatasetError
from dynexplore.export.lerobot.packets import Cuttable, join
from dynexplore.formats._shared.format_reader import FormatReader
from dynexplore.formats._shared.videos import VideoLocation
from dynexplore.plots.cameras import thumbnail

VIDEO_ROWS = 1800  # In one clip. Going on to the next clip can drop a frame, so most trajectories fit in one.
STILL_BYTES = 32 * 480 * 640 * 3  # The raw pixels of one clip of stills. They take about 0.1 s to encode.
MAX_STILLS = 128
KEPT_VIDEOS = 256  # The indexes of so many video files stay in memory.
MAX_SIDE = 960
LOSSLESS_PIXELS = 128 * 128


@dataclass(frozen=True)
class Footage:
    """One camera of one trajectory."""

    id: str
    field: str

    @property
    def key(self) -> str:
        return f"{self.field} of {self.id}"

    def rows(self, data: TrajectorySet) -> int:
        return data.length_of(self.id) + extra_rows(self.field)


class ClipMaker:
    """Makes the clips of one dataset, for a browser that can play ``codecs``."""

    def __init__(self, data: TrajectorySet, codecs: Collection[str]) -> None:
        self._data, self._codecs = data, codecs
        self._videos: dict[object, Cuttable] = {}

    def stretches(self, footage: Footage) -> list[tuple[int, int]]:
        """The rows of each clip."""
        rows, row_bytes = footage.rows(self._data), self._data.fields[footage.field].row_bytes
        size = (
            max(1, min(STILL_BYTES // row_bytes, MAX_STILLS)) if self._video(footage) is None else VIDEO_ROWS
        )
        return [(first, min(first + size, rows)) for first in range(0, rows, size)]

    def make(self, footage: Footage, first: int, stop: int) -> Json:
        """The clip of rows ``first:stop``. If they are damaged it holds the error, so the other cameras still show."""
        try:
            video = self._video(footage)
            content = (
                self._stills(footage, first, stop)
                if video is None
                else self._packets(footage, *video, first, stop)
            )
        except (DatasetError, OSError) as error:
            content = {"error": str(error)}
        return {"first": first, "stop": stop, **content}

    def _video(self, footage: Footage) -> tuple[VideoLocation, Cuttable] | None:
        """None unless the browser would show the very pictures that a sample holds."""
        data, reader = self._data, stored_reader(self._data.reader)
        if not isinstance(reader, FormatReader) or footage.field not in reader.locations:
            return None
        place = reader.locations[footage.field][data.rows[data.index(footage.id)]]
        if not isinstance(place, VideoLocation) or place.depth:
            return None
        try:
            if (video := self._videos.pop(place.file, None)) is None:
                video = Cuttable(place.file)
        except (DatasetError, OSError):
            return None  # Reading its stills names the damage.
        self._videos = dict([*self._videos.items(), (place.file, video)][-KEPT_VIDEOS:])
        is_playable = video.is_sound and video.codec in self._codecs and not video.index.codec.rotation
        return (place, video) if is_playable else None

    def _packets(
        self, footage: Footage, place: VideoLocation, video: Cuttable, first: int, stop: int
    ) -> Json:
        data = self._data
        rows = np.arange(first, stop) - data.decisions.shift_of(footage.id, footage.field)
        frames = place.frame_numbers(rows.clip(0, footage.rows(data) - 1), data.fields[footage.field])
        packets = video.around(int(frames.min()), int(frames.max()) + 1)
        rate = max(1, round(1 / video.index.period))
        with tempfile.TemporaryDirectory() as folder:
            join([packets], Fraction(rate), path := Path(folder) / "clip.mp4")
            content = path.read_bytes()
        return {
            "data": content,
            "codec": video.codec,
            "rate": rate,
            "frames": (frames - packets.start).tolist(),
        }

    def _stills(self, footage: Footage, first: int, stop: int) -> Json:
        shown = read_shown(self._data, footage.id, footage.field, range(first, stop))
        return {"stills": [encode_picture(own)[1] for own in shown], "remarks": [own.remark for own in shown]}


def encode_picture(shown: Shown, side: int = MAX_SIDE) -> tuple[str, bytes]:
    """The kind and the bytes of a picture's file. A small one stays exact."""
    picture, buffer = thumbnail(shown, side), io.BytesIO()
    kind = "png" if shown.pixels.shape[0] * shown.pixels.shape[1] <= LOSSLESS_PIXELS else "jpeg"
    picture.save(buffer, kind, quality=88, compress_level=1)
    return kind, buffer.getvalue()
