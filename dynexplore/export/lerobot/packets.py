"""Making videos of the packets of other videos, without decoding them."""

from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dynexplore._base import extras
from dynexplore.data.slots import Indices
from dynexplore.io import files
from dynexplore.io.video import CONTAINERS, VideoFile, for_ffmpeg

TOLERANCE = 5e-5  # Seconds. LeRobot allows twice that.
LEAST_TICKS = (
    10_000  # Per second. For an MP4's unit of time, FFmpeg doubles the frame rate until it has so many.
)


class Cuttable:
    """A video, and the places at which it can be cut.

    Attributes:
        is_sound: Whether each group of frames can be decoded alone. If not, it cannot be cut.
        shown: For each packet, the number of its frame.
        lead: By how many frames decoding runs ahead of showing. LeRobot joins only videos that agree in it.
        pixel_format, codec: As LeRobot names them.
    """

    def __init__(self, video: VideoFile) -> None:
        self.video, self.index = video, (index := video.index)
        self.shown: Indices = index.stamps.searchsorted(index.packets[:, 2])
        numbers = np.arange(len(self.shown))
        self.is_sound = (
            not index.is_truncated
            and len(self.shown) == len(index.stamps)
            and bool((np.diff(index.keys[self.shown]) >= 0).all())
        )
        # A clip may end only after n packets that hold just the first n frames.
        self._ends = np.flatnonzero(np.maximum.accumulate(self.shown) == numbers) + 1
        with video.open() as stream, _opened(stream) as container:
            context = container.streams.video[0].codec_context
            self.pixel_format, self.codec = context.pix_fmt, context.codec.canonical_name
            self._time_base = container.streams.video[0].time_base
            self._is_plain = "mp4" in container.format.name and len(container.streams) == 1
            first = next(container.demux(container.streams.video[0]))
            ahead = 0 if None in (first.pts, first.dts) else (first.pts - first.dts) * self._time_base
        self.lead = max(round(ahead / index.period), int((numbers - self.shown).max()))

    def around(self, first: int, stop: int) -> "PacketRange":
        """The fewest packets from which frames ``first:stop`` can be decoded."""
        return PacketRange(self, int(self.index.keys[first]), int(self._ends[self._ends.searchsorted(stop)]))

    def is_as_lerobot_writes(self, rate: Fraction) -> bool:
        """Whether it is an MP4 with nothing else in it, with frame n at n / rate, in LeRobot's unit of time."""
        ticks, times = rate.numerator, self.index.times
        while ticks < LEAST_TICKS:
            ticks *= 2
        is_regular = np.abs(times - np.arange(len(times)) / float(rate)).max() < TOLERANCE
        return bool(self._is_plain and is_regular and self._time_base == Fraction(1, ticks))


class PacketRange(NamedTuple):
    """Packets ``start:stop`` of a video, which hold its frames of the same numbers."""

    source: Cuttable
    start: int
    stop: int

    @property
    def size(self) -> int:
        return int(self.source.index.packets[self.start : self.stop, 1].sum())


def join(clips: Sequence[PacketRange], rate: Fraction, target: Path) -> None:
    """Write clips of one codec one after another, with frame n at n / rate."""
    first = clips[0].source
    if list(clips) == [(first, 0, len(first.shown))] and first.is_as_lerobot_writes(rate):
        with first.video.open():
            files.copy(first.video.file.path, target)
        return
    av, tick, written = extras.require("av", "formats"), 1 / rate, 0
    lead = max(clip.source.lead for clip in clips)
    with av.open(str(target), "w") as container:
        with first.video.open() as stream, _opened(stream) as template:
            new = container.add_stream_from_template(template.streams.video[0], opaque=True)
        new.time_base = tick  # LeRobot can merge only videos that agree in it.
        for source, start, stop in clips:
            shown, places = source.shown[start:stop], source.index.packets[start:stop, :2].tolist()
            are_keys = (source.index.keys[shown] == np.arange(start, stop)).tolist()
            stamps = (shown - start + written).tolist()
            with source.video.open() as stream:
                for (place, size), stamp, is_key in zip(places, stamps, are_keys, strict=True):
                    packet = av.Packet(size)
                    files.read_into(stream, memoryview(packet), place)
                    packet.pts, packet.dts, packet.duration = stamp, written - lead, 1
                    packet.stream, packet.time_base, packet.is_keyframe = new, tick, is_key
                    container.mux_one(packet)
                    written += 1


def _opened(stream: files.Stream) -> Any:
    return extras.require("av", "formats").open(for_ffmpeg(stream), options=CONTAINERS)
