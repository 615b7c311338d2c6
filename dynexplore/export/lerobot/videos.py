"""A camera's video for LeRobot: its own packets where they can be kept, and encoded afresh where not."""

import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm.auto import tqdm

from dynexplore._base.jsontext import Json
from dynexplore._base.pool import default_threads
from dynexplore.data.layered import stored_reader
from dynexplore.export.lerobot.encoding import ENCODERS, Encoder, encode
from dynexplore.export.lerobot.packets import Cuttable, PacketRange, join
from dynexplore.formats._shared.format_reader import FormatReader
from dynexplore.formats._shared.videos import VideoLocation
from dynexplore.formats.lerobot import declared
from dynexplore.sampling.as_lerobot.dataset import VIDEO_FILE_MB, AsLeRobot

EDITABLE = ("av1", "h264", "hevc")  # The codecs that LeRobot's tools can cut.


@dataclass
class _Excerpt:
    """Clips of video that play one after another, and which of their frames each of one or more episodes has."""

    clips: list[PacketRange]
    episodes: list[range]

    def absorb(self, following: "_Excerpt") -> bool:
        """Grow by the one episode of ``following``, if that comes next in the same video. Returns whether it did."""
        ours, theirs, [frames] = self.clips[0], following.clips[0], following.episodes
        ahead = theirs.start - ours.start
        is_adjacent = theirs.source is ours.source and theirs.start <= ours.stop
        if not is_adjacent or ahead + frames.start < self.episodes[-1].stop:
            return False
        self.clips = [ours._replace(stop=theirs.stop)]
        self.episodes.append(range(ahead + frames.start, ahead + frames.stop))
        return True


class CameraVideos(NamedTuple):
    """The videos that were written for one camera.

    Attributes:
        starts: For each episode, the number of its file and of its first frame there.
        info: What ``info.json`` says of them.
        why_encoded: Why they could not be copied, or None if they were.
        unused_frames: How many frames they hold of no episode, since a copy keeps a group of frames whole.
    """

    starts: list[tuple[int, int]]
    info: Json
    why_encoded: str | None
    unused_frames: int


class CameraWriter:
    """Writes one camera of ``view``, with its episodes in their order.

    Args:
        codec: The codec that the videos must have. By default any that LeRobot knows will do.
        is_v2: Give each episode a file with just its frames. Any that is encoded is H.264, which GR00T reads.
    """

    def __init__(self, view: AsLeRobot, key: str, codec: str | None, *, is_v2: bool) -> None:
        self._view, self._key, self._codec, self._is_v2 = view, key, codec, is_v2
        [self._name] = view.keys[key]
        self._rate = Fraction(view.fps).limit_denominator(10_000)
        self._depth = declared.depth_of(view.features[key])

    def write(self, root: Path, path_of: Callable[[int], Path], *, progress: bool) -> CameraVideos:
        """Write video number n to ``path_of(n)``. Parts that are encoded lie in ``root`` until they are joined."""
        feature = self._view.features[self._key]
        info = declared.video_info(feature)
        if not isinstance(stored := self._stored_excerpts(), str):
            return self._join(stored, path_of, info, why_encoded=None)
        height, width, _ = feature["shape"]
        if height % 2 or width % 2:
            raise ValueError(
                f"A video needs an even height and width; {self._name} would be {height} x {width}. "
                'Pass such a size, or cameras="png".'
            )
        if self._depth:  # Its limits in ``info`` still hold, and it is encoded as LeRobot encoded it.
            encoder = Encoder.of_depth(self._depth)
        else:
            encoder = ENCODERS[self._codec or ("h264" if self._is_v2 else "av1")]
            settings = encoder.settings | {"fast_decode": 0, "video_backend": "pyav", "extra_options": {}}
            info = {f"video.{name}": value for name, value in settings.items()}
        with tempfile.TemporaryDirectory(dir=root) as folder:
            encoded = self._encoded_excerpts(encoder, Path(folder), progress=progress)
            return self._join(encoded, path_of, info, why_encoded=stored)

    def _encoded_excerpts(self, encoder: Encoder, folder: Path, *, progress: bool) -> list[_Excerpt]:
        view, excerpts = self._view, []
        pieces = [stretch.piece(view.data, self._name) for stretch in view.episodes]
        with closing(encode(view.data.reader, pieces, view.size, encoder, self._rate, folder)) as parts:
            title = f"Encoding {self._key}"
            bar = tqdm(parts, title, len(pieces), unit=" episodes", disable=not progress, delay=0.5)
            for videos, stretch in zip(bar, view.episodes, strict=True):
                clips = [PacketRange(video, 0, len(video.shown)) for video in map(Cuttable, videos)]
                excerpts.append(_Excerpt(clips, [range(stretch.length)]))
        return excerpts

    def _stored_excerpts(self) -> list[_Excerpt] | str:
        """Each episode in the source's own videos, or why they cannot be used."""
        data, name, excerpts = self._view.data, self._name, list[_Excerpt]()
        reader, cuttable = stored_reader(data.reader), cache(Cuttable)
        locations = reader.locations.get(name) if isinstance(reader, FormatReader) else None
        for stretch in self._view.episodes:
            location = locations[stretch.piece(data, name).trajectory] if locations else None
            if not isinstance(location, VideoLocation):
                return "it is not stored as video"
            if self._view.size not in (None, data.fields[name].shape[:2]):
                return "it is resized"
            steps = np.arange(stretch.start, stretch.stop) - data.decisions.shift_of(stretch.id, name)
            frames, source = location.frame_numbers(steps, data.fields[name]), cuttable(location.file)
            if why := self._obstacle(source, excerpts[0].clips[0].source if excerpts else source):
                return why
            if (np.diff(frames) != 1).any():
                return "its video does not have one frame for each step"
            first, stop = int(frames[0]), int(frames[-1]) + 1
            clip = source.around(first, stop)
            if self._is_v2 and clip.stop - clip.start > stretch.length:
                return "an episode begins or ends inside a group of frames"
            excerpts.append(_Excerpt([clip], [range(first - clip.start, stop - clip.start)]))
        return excerpts

    def _obstacle(self, source: Cuttable, first: Cuttable) -> str | None:
        """Why a video's packets cannot be copied into one dataset with those of ``first``, if they cannot."""
        if source.codec not in (EDITABLE if self._codec is None or self._depth else [self._codec]):
            return f"its codec is {source.codec}"
        if (source.codec, source.pixel_format) != (first.codec, first.pixel_format):
            return "its videos differ in their codec or pixel format"
        if source.index.codec.rotation:
            return "its video is turned by a tag, which not every decoder obeys"
        return None if source.is_sound else "its video has open groups of frames"

    def _join(
        self,
        excerpts: Sequence[_Excerpt],
        path_of: Callable[[int], Path],
        info: Json,
        *,
        why_encoded: str | None,
    ) -> CameraVideos:
        if self._is_v2:
            videos = [excerpt.clips for excerpt in excerpts]
            starts = [(number, 0) for number in range(len(excerpts))]
        else:
            videos, starts = _in_files(excerpts)
        with ThreadPoolExecutor(default_threads()) as pool:
            list(pool.map(lambda n: join(videos[n], self._rate, path_of(n)), range(len(videos))))
        first, (height, width, channels) = videos[0][0].source, self._view.features[self._key]["shape"]
        found = {"height": height, "width": width, "codec": first.codec, "pix_fmt": first.pixel_format}
        found |= {"fps": self._view.fps, "channels": channels}
        info = {name: value for name, value in info.items() if not name.startswith("audio.")}
        info |= {f"video.{name}": value for name, value in found.items()}
        info |= {"has_audio": False, "is_depth_map": bool(self._depth)}
        frames = sum(clip.stop - clip.start for clips in videos for clip in clips)
        return CameraVideos(starts, info, why_encoded, frames - int(self._view.starts[-1]))


def _in_files(excerpts: Sequence[_Excerpt]) -> tuple[list[list[PacketRange]], list[tuple[int, int]]]:
    """The clips of each file, and each episode's file and first frame.

    Episodes that follow one another in their source stay one clip, so a video that is kept whole is only copied.
    """
    joined = [excerpts[0]]
    for excerpt in excerpts[1:]:
        if not joined[-1].absorb(excerpt):
            joined.append(excerpt)
    videos, starts, frames, size = list[list[PacketRange]](), list[tuple[int, int]](), 0, 0
    for excerpt in joined:
        added, codec = sum(clip.size for clip in excerpt.clips), excerpt.clips[0].source.index.codec
        if not videos or size + added > VIDEO_FILE_MB << 20 or codec != videos[-1][0].source.index.codec:
            videos.append([])
            frames = size = 0
        videos[-1] += excerpt.clips
        starts += [(len(videos) - 1, frames + episode.start) for episode in excerpt.episodes]
        frames += sum(clip.stop - clip.start for clip in excerpt.clips)
        size += added
    return videos, starts
