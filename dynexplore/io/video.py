"""Exact frames from a video file, by their times."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore._base import extras
from dynexplore.errors import DatasetError
from dynexplore.io import files

# FFmpeg also knows playlists, which would open other files and addresses.
CONTAINERS = {"format_whitelist": "mov,mp4,matroska,webm,avi"}
DECODE_AHEAD_SECONDS = 1  # To a frame this near, decoding on is quicker than seeking.


class VideoFile:
    def __init__(self, path: Path) -> None:
        self.file = files.open_whole(path)

    @contextmanager
    def open(self) -> Iterator["Decoder"]:
        av = extras.require("av", "formats")
        with self.file.open() as stream:
            try:
                with av.open(stream, "r", options=CONTAINERS) as container:
                    if not container.streams.video:
                        raise DatasetError(f"{self.file.path} has no video stream.")
                    yield Decoder(container, self.file.path)
            except (av.FFmpegError, OSError) as error:
                raise DatasetError(
                    f"{self.file.path} is damaged or truncated. FFmpeg says: {error}"
                ) from error


class Decoder:
    """An open video. Frames asked for in order are decoded in one pass."""

    def __init__(self, container: Any, path: Path) -> None:
        self._container, self._stream, self._path = container, container.streams.video[0], path
        self._origin = self._stream.start_time or 0
        self._frames: Iterator[Any] = iter(())
        self._current: Any = None
        # PyAV's own scaler outlives the read, and its threads do not exist in a forked worker, which then hangs.
        self._scaler = extras.require("av.video.reformatter", "formats").VideoReformatter()
        self.shape = (self._stream.height, self._stream.width, 3)
        self.count = self._stream.frames

    def frame_at(self, time: float, tolerance: float) -> NDArray[np.uint8]:
        """The RGB frame that is shown within ``tolerance`` seconds of ``time``."""
        if np.isfinite(time):
            if self._current is None or not -tolerance < time - self._time() <= DECODE_AHEAD_SECONDS:
                self._seek(time, tolerance)
            while self._current is not None and self._time() <= time - tolerance:
                self._current = next(self._frames, None)
        if self._current is None or not abs(self._time() - time) <= tolerance:
            raise DatasetError(f"{self._path} has no frame at {time:.4f} s.")
        return np.asarray(self._scaler.reformat(self._current, format="rgb24").to_ndarray())

    def _time(self) -> float:
        return float((self._current.pts - self._origin) * self._stream.time_base)

    def _seek(self, time: float, tolerance: float) -> None:
        """With reordered frames, the key frame that a seek finds can be shown after the one wanted."""
        back = 0.0
        while True:
            self._container.seek(
                self._origin + int(min(time - back, 1e9) / self._stream.time_base), stream=self._stream
            )
            self._frames = self._container.decode(self._stream)
            self._current = next(self._frames, None)
            if back > time or (self._current is not None and self._time() < time + tolerance):
                return
            back = 4 * back + 0.25
