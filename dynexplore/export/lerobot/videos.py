"""A camera's video for LeRobot: its own packets where they can be kept, and encoded afresh where not."""

import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from fractions import Fraction
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm.auto import tqdm

from dynexplore._base.jsontext import Json
from dynexplore._base.pool import default_threads
from dynexplore.data.attached import stored_reader
from dynexplore.export.lerobot.encoding import ENCODERS, Encoder, encode
from dynexplore.export.lerobot.packets import Cuttable, PacketRange, join
from dynexplore.formats._shared.format_reader import FormatReader
from dynexplore.formats._shared.videos import VideoLocation
from dynexplore.formats.lerobot.cameras import depth_of
from dynexplore.sampling.as_lerobot.dataset import VIDEO_FILE_MB, AsLeRobot

EDITABLE = ("av1", "h264", "hevc")  # The codecs that LeRobot's tools can cut.


class CopiedVideo(NamedTuple):
    """Clips, and the frames among them that each of one or more episodes has."""

    clips: list[PacketRange]
    episodes: list[range]

    def followed_by(self, other: "CopiedVideo") -> "CopiedVideo | None":
        """Both as one clip, if the other's episode comes next in the same video."""
        (ours, *_), (theirs, *_), [frames] = self.clips, other.clips, other.episodes
        ahead = theirs.start - ours.start
        if (
            theirs.source is not ours.source
            or theirs.start > ours.stop
            or ahead + frames.start < self.episodes[-1].stop
        ):
            return None
        self.episodes.append(range(ahead + frames.start, ahead + frames.stop))
        return CopiedVideo([ours._replace(stop=theirs.stop)], self.episodes)


class Written(NamedTuple):
    """A camera's videos.

    Attributes:
        places: For each episode, the number of its file and of its first frame there.
        info: What ``info.json`` says of them.
        why_encoded: None if they were copied.
    """

    places: list[tuple[int, int]]
    info: Json
    why_encoded: str | None


class CameraWriter:
    """Writes one camera of ``view``, with its episodes in their order.

    Args:
        codec: The one that the videos must have. By default any that LeRobot knows will do.
        is_v2: Give each episode a file with just its frames. Any that is encoded is H.264, which GR00T reads.
    """

    def __init__(self, view: AsLeRobot, key: str, codec: str | None, *, is_v2: bool) -> None:
        self._view, self._key, self._codec, self._is_v2 = view, key, codec, is_v2
        [self._name] = view.keys[key]
        self._rate = Fraction(view.fps).limit_denominator(10_000)
        self._depth = depth_of(view.features[key])

    def write(self, root: Path, path_of: Callable[[int], Path], *, progress: bool) -> Written:
        feature = self._view.features[self._key]
        known = {**(feature.get("video_info") or {}), **(feature.get("info") or {})}
        if not isinstance(films := self._stored_films(), str):
            return self._joined(films, path_of, known, None)
        height, width, _ = feature["shape"]
        if height % 2 or width % 2:
            raise ValueError(
                f"A video needs an even height and width; {self._name} would be {height} x {width}. "
                'Pass such a size, or cameras="png".'
            )
        view, codec = self._view, self._codec or ("h264" if self._is_v2 else "av1")
        encoder = Encoder.of_depth(self._depth) if self._depth else ENCODERS[codec]
        pieces = [stretch.piece(view.data, self._name) for stretch in view.episodes]
        settings = encoder.settings | {"fast_decode": 0, "video_backend": "pyav", "extra_options": {}}
        # A depth camera's limits still hold, and its encoder is LeRobot's own again.
        known = known if self._depth else {f"video.{name}": value for name, value in settings.items()}
        with (
            tempfile.TemporaryDirectory(dir=root) as folder,
            closing(encode(view.data.reader, pieces, view.size, encoder, self._rate, Path(folder))) as parts,
        ):
            bar = tqdm(
                parts, f"Encoding {self._key}", len(pieces), unit=" episodes", disable=not progress, delay=0.5
            )
            encoded = [
                CopiedVideo(
                    [PacketRange(own, 0, len(own.shown)) for own in map(Cuttable, videos)],
                    [range(stretch.length)],
                )
                for videos, stretch in zip(bar, view.episodes, strict=True)
            ]
            return self._joined(encoded, path_of, known, films)

    def _stored_films(self) -> list[CopiedVideo] | str:
        """Each episode in the source's own videos, or why they cannot be used."""
        data, name, films = self._view.data, self._name, list[CopiedVideo]()
        reader, cuttable = stored_reader(data.reader), cache(Cuttable)
        places = reader.places.get(name) if isinstance(reader, FormatReader) else None
        for stretch in self._view.episodes:
            if not isinstance(
                place := places and places[stretch.piece(data, name).trajectory], VideoLocation
            ):
                return "it is not stored as video"
            if self._view.size not in (None, data.fields[name].shape[:2]):
                return "it is resized"
            steps = np.arange(stretch.start, stretch.stop) - data.decisions.shift_of(stretch.id, name)
            frames, source = place.frame_numbers(steps, data.fields[name]), cuttable(place.file)
            if why := self._obstacle(source, films[0].clips[0].source if films else source):
                return why
            if (np.diff(frames) != 1).any():
                return "its video does not have one frame for each step"
            clip = source.around(first := int(frames[0]), first + stretch.length)
            if self._is_v2 and clip.stop - clip.start > stretch.length:
                return "an episode begins or ends inside a group of frames"
            films.append(
                CopiedVideo([clip], [range(first - clip.start, first - clip.start + stretch.length)])
            )
        return films

    def _obstacle(self, source: Cuttable, first: Cuttable) -> str | None:
        if source.codec not in (EDITABLE if self._codec is None or self._depth else [self._codec]):
            return f"its codec is {source.codec}"
        if (source.codec, source.pixel_format) != (first.codec, first.pixel_format):
            return "its videos differ in their codec or pixel format"
        if source.index.codec.rotation:
            return "its video is turned by a tag, which not every decoder obeys"
        return None if source.is_sound else "its video has open groups of frames"

    def _joined(
        self,
        films: Sequence[CopiedVideo],
        path_of: Callable[[int], Path],
        known: Json,
        why_encoded: str | None,
    ) -> Written:
        if self._is_v2:
            reels, places = [film.clips for film in films], [(number, 0) for number in range(len(films))]
        else:
            reels, places = _in_files(films)
        with ThreadPoolExecutor(default_threads()) as pool:
            list(pool.map(lambda number: join(reels[number], self._rate, path_of(number)), range(len(reels))))
        first, (height, width, channels) = films[0].clips[0].source, self._view.features[self._key]["shape"]
        found = {"height": height, "width": width, "codec": first.codec, "pix_fmt": first.pixel_format}
        found |= {"fps": self._view.fps, "channels": channels}
        info = {name: value for name, value in known.items() if not name.startswith("audio.")}
        info |= {f"video.{name}": value for name, value in found.items()}
        return Written(places, info | {"has_audio": False, "is_depth_map": bool(self._depth)}, why_encoded)


def _in_files(films: Sequence[CopiedVideo]) -> tuple[list[list[PacketRange]], list[tuple[int, int]]]:
    """The clips of each file, and each episode's file and first frame.

    Episodes that follow one another in their source stay one clip, so a video that is kept whole is only copied.
    """
    joined = [films[0]]
    for film in films[1:]:
        joined[-1:] = [both] if (both := joined[-1].followed_by(film)) else [joined[-1], film]
    reels, places, frames, size = list[list[PacketRange]](), list[tuple[int, int]](), 0, 0
    for clips, episodes in joined:
        own_size, codec = sum(clip.size for clip in clips), clips[0].source.index.codec
        if not reels or size + own_size > VIDEO_FILE_MB << 20 or codec != reels[-1][0].source.index.codec:
            reels.append([])
            frames = size = 0
        reels[-1] += clips
        places += [(len(reels) - 1, frames + own.start) for own in episodes]
        frames, size = frames + sum(clip.stop - clip.start for clip in clips), size + own_size
    return reels, places
