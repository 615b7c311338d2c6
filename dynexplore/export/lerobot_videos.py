"""A camera's video for LeRobot: its own packets where they can be kept, and encoded afresh where not."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dynexplore._base import extras, machine
from dynexplore.data.attached import stored_reader
from dynexplore.data.slots import Indices
from dynexplore.errors import DatasetError
from dynexplore.export.pieces import Outgoing, Stretch
from dynexplore.formats._shared.format_reader import FormatReader
from dynexplore.formats._shared.videos import VideoPlace
from dynexplore.io import files
from dynexplore.io.video import CONTAINERS, VideoFile, VideoIndex, for_ffmpeg

ENCODER = "libsvtav1", {"g": "2", "crf": "30", "preset": "12"}  # LeRobot's defaults.
FRAMES_PER_FILE = 20_000
TOLERANCE = 5e-5  # Seconds. LeRobot allows twice that.

NewFile = Callable[[int], Path]


class Located(NamedTuple):
    """An episode's video, and its first frame there."""

    file: int
    frame: int


def video_places(source: Outgoing, name: str, stretches: Sequence[Stretch]) -> list[VideoPlace] | None:
    """Each stretch's video, or None if the field is not stored as video."""
    data, reader = source.data, stored_reader(source.data.reader)
    if not isinstance(reader, FormatReader) or name not in reader.places:
        return None
    places = [reader.places[name][data.rows[data.index(stretch.id)]] for stretch in stretches]
    videos = [place for place in places if isinstance(place, VideoPlace)]
    return videos if len(videos) == len(places) else None


def write_videos(
    source: Outgoing, name: str, stretches: Sequence[Stretch], fps: float, new_file: NewFile
) -> list[Located]:
    places, field = video_places(source, name, stretches), source.data.fields[name]
    assert places
    numbers = [
        place.frame_numbers(np.arange(stretch.start, stretch.stop), field)
        for place, stretch in zip(places, stretches, strict=True)
    ]
    by_file: dict[VideoFile, list[int]] = defaultdict(list)
    for episode, place in enumerate(places):
        by_file[place.file].append(episode)
    is_frame_per_step = all((np.diff(frames) == 1).all() for frames in numbers)
    if (
        source.is_resized(name)
        or not is_frame_per_step
        or not all(_is_regular(video.index, fps) for video in by_file)
    ):
        if places[0].depth:
            raise DatasetError(
                f"{name} is depth, which can be copied but not encoded afresh. Leave it out with fields=."
            )
        return _encode(source, name, stretches, fps, new_file)
    located: dict[int, Located] = {}
    for number, (video, episodes) in enumerate(by_file.items()):
        keys = video.index.keys
        is_kept = np.isin(keys, keys[np.concatenate([numbers[episode] for episode in episodes])])
        _copy(video, is_kept, new_file(number))
        before = np.cumsum(is_kept) - 1
        located |= {episode: Located(number, int(before[numbers[episode][0]])) for episode in episodes}
    return [located[episode] for episode in range(len(stretches))]


def _is_regular(index: VideoIndex, fps: float) -> bool:
    """Whether frame n is shown at n / fps, and each group of frames can be decoded alone."""
    order: Indices = np.argsort(index.packets[:, 2])
    return (
        not index.is_truncated
        and len(order) == len(index.times)
        and bool(np.abs(index.times - np.arange(len(order)) / fps).max() < TOLERANCE)
        and bool((np.diff(index.keys[np.argsort(order)]) >= 0).all())
    )


def _copy(video: VideoFile, is_kept: NDArray[np.bool_], target: Path) -> None:
    """The groups of frames that are needed, moved up to close the gaps."""
    av, stamps = extras.require("av", "formats"), video.index.stamps
    with video.open() as source:
        if is_kept.all():
            files.copy(video.file.path, target)
            return
        shifts = stamps - stamps[np.cumsum(is_kept) - 1]
        with av.open(for_ffmpeg(source), options=CONTAINERS) as old, av.open(str(target), "w") as new:
            stream = new.add_stream_from_template(old.streams.video[0], opaque=True)
            for packet in old.demux(old.streams.video[0]):
                if packet.size and is_kept[frame := stamps.searchsorted(packet.pts)]:
                    shift = int(shifts[frame])
                    packet.pts, packet.dts, packet.stream = packet.pts - shift, packet.dts - shift, stream
                    new.mux(packet)


def _encode(
    source: Outgoing, name: str, stretches: Sequence[Stretch], fps: float, new_file: NewFile
) -> list[Located]:
    av, (height, width, _) = extras.require("av", "formats"), source.form(name).shape
    if height % 2 or width % 2:
        raise ValueError(
            f"A video needs an even height and width; {name} would be {height} x {width}. Pass such a size."
        )
    located, films = list[Located](), source.pictures(stretches, name)
    while len(located) < len(stretches):
        number, frames = located[-1].file + 1 if located else 0, 0
        with av.open(str(new_file(number)), "w") as video:
            rate = Fraction(fps).limit_denominator(10_000)
            stream = video.add_stream(
                ENCODER[0], rate, ENCODER[1], width=width, height=height, pix_fmt="yuv420p"
            )
            with machine.keeping_priority():  # As root, this encoder would take every core in real time.
                video.start_encoding()
            while len(located) < len(stretches) and frames < FRAMES_PER_FILE:
                stretch = stretches[len(located)]
                located.append(Located(number, frames))
                for picture in (picture for block in next(films) for picture in block):
                    video.mux(
                        stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(picture), "rgb24"))
                    )
                frames += stretch.stop - stretch.start
            video.mux(stream.encode())
    return located
