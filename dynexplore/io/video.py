"""Exact frames from a video file: its packets are indexed once, and a decoder is fed only those it needs."""

import itertools
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore._base import extras, machine
from dynexplore.errors import DatasetError
from dynexplore.io import files
from dynexplore.io.files import Stream
from dynexplore.io.remote import cache_folder
from dynexplore.io.remote.stream import RemoteStream

# FFmpeg also knows playlists, which would open other files and addresses.
CONTAINERS = {"format_whitelist": "mov,mp4,matroska,webm,avi"}
PACKET_HEADER_BYTES = 64  # Matroska and AVI give the place of a packet's header, not of its data.
KEPT_FROM_FRAMES = 2000  # The index of a shorter video is not saved, since making it takes only milliseconds.
IDLE_DECODERS = (
    512  # For all cores together. A loader that reads in blocks keeps one for each block and camera.
)
RESERVED_FROM = (
    4  # A decoder that is fewer frames into a group is not reserved, as starting again costs little.
)
MAX_REFERENCES = 16  # The frames that an H.264 decoder may have to hold.
ROTATION_PACKETS = (
    1000  # If a video's start is damaged, so many packets are tried for a frame with its rotation.
)
RGB = "rgb24"


@dataclass(frozen=True)
class Codec:
    """All that a decoder must be told. Videos that agree in it can share decoders.

    Attributes:
        height, width: Of an upright frame.
        rotation: The degrees by which a stored frame is turned counter-clockwise to be upright: 0, 90, 180 or 270.
    """

    name: str
    extradata: bytes | None
    height: int
    width: int
    colorspace: int
    color_range: int
    rotation: int

    @property
    def stored_size(self) -> tuple[int, int]:
        """The height and width of the frames in the packets."""
        return (self.width, self.height) if self.rotation % 180 else (self.height, self.width)


@dataclass(frozen=True, eq=False)
class VideoIndex:
    """A video's packets in the order of decoding, and its frames in the order of showing.

    Attributes:
        packets: int64 ``[P, 3]``, each packet's place in the file, its size and its time stamp.
        stamps, times: ``[F]``, each frame's time stamp, and that in seconds.
        keys: int64 ``[F]``, the packet from which each frame can be decoded.
        is_truncated: Whether the file ends before its last packet does.
    """

    codec: Codec
    packets: NDArray[np.int64]
    stamps: NDArray[np.int64]
    times: NDArray[np.float64]
    keys: NDArray[np.int64]
    period: float
    is_truncated: bool


def for_ffmpeg(stream: Stream) -> Any:
    """What to give ``av.open``. It reads a local file faster by its name."""
    return stream if isinstance(stream, RemoteStream) else str(stream.name)


class _Blanked:
    """Stands for a remote stream. Once ``is_on``, it gives zeros in place of fetching the real bytes."""

    is_on = False

    def over(self, stream: Any) -> "_Blanked":
        self._stream, self.seek, self.tell = stream, stream.seek, stream.tell
        return self

    def read(self, size: int) -> bytes:
        if not self.is_on:
            return bytes(self._stream.read(size))
        size = max(0, min(size, self._stream.size - self.tell()))
        self.seek(size, os.SEEK_CUR)
        return bytes(size)


class VideoFile:
    """A video and its index. With ``is_late``, the file is first looked for when it is needed."""

    def __init__(self, path: Path, *, is_late: bool = False) -> None:
        self.file = files.LateFile(path) if is_late else files.open_whole(path)
        self._index: VideoIndex | None = None

    @property
    def identity(self) -> object:
        return self.file.identity

    def open(self) -> Any:
        return self.file.open()

    def header(self) -> tuple[Codec, int]:
        """The codec, and the number of frames that the container declares. It decodes one frame."""
        with self._container() as (_, container, video):
            return _codec_and_packets(container, video)[0], video.frames

    @property
    def index(self) -> VideoIndex:
        """Built at first use by one pass over the file, without decoding."""
        if self._index is None and files.is_remote(self.file.path):
            self._index = self._indexed_by_header()
        if self._index is None:
            with self._container() as (stream, container, video):
                self._index = self._indexed(stream, video, *_codec_and_packets(container, video))
        return self._index

    @contextmanager
    def _container(
        self, source: Callable[[Stream], Any] = for_ffmpeg, **options: str
    ) -> Iterator[tuple[Stream, Any, Any]]:
        path = self.file.path
        with (
            self.file.open() as stream,
            _damage_named(path),
            _av().open(source(stream), options=CONTAINERS | options) as container,
        ):
            if not container.streams.video:
                raise DatasetError(f"{path} has no video stream.")
            yield stream, container, container.streams.video[0]

    def _indexed_by_header(self) -> VideoIndex | None:
        """An MP4's header lists its packets, so FFmpeg can go through them without their bytes being fetched."""
        blank = _Blanked()
        with self._container(blank.over, fflags="noparse+nofillin") as (stream, container, video):
            if "mp4" not in container.format.name or not video.frames:
                return None
            codec, packets = _codec_and_packets(container, video)
            blank.is_on = True
            index = self._indexed(stream, video, codec, packets)
            return index if len(index.packets) == video.frames else None

    def _table(self, stream: Stream, video: Any, packets: Iterable[Any]) -> tuple[NDArray[np.int64], bool]:
        """A row for each packet, and whether the file is truncated. A long video's rows are kept in the cache folder.

        A row has the packet's place and size, the stamps at which it is shown and decoded, whether it is a key frame,
        and whether the container says to discard its frame.
        """
        key = "packets", self.identity, _av().__version__
        is_long = video.frames >= KEPT_FROM_FRAMES
        if is_long and (kept := cache_folder.load(key)):
            return np.array(kept, np.int64).reshape(-1, 6), False
        rows, is_truncated, has_headers = list[int](), False, "mp4" not in video.container.format.name
        for packet in packets:
            if packet.is_corrupt:
                is_truncated = True
                break
            if packet.size:
                place = packet.pos + (_header_bytes(stream, packet) if has_headers else 0)
                stamp = packet.dts if packet.pts is None else packet.pts
                due = stamp if packet.dts is None else packet.dts
                rows += place, packet.size, stamp, due, int(packet.is_keyframe), int(packet.is_discard)
        if is_long and len(rows) == 6 * video.frames:
            cache_folder.save(key, rows)
        lacks_packets = not has_headers and len(rows) < 6 * video.frames  # Only MP4's count can be trusted.
        return np.array(rows, np.int64).reshape(-1, 6), is_truncated or lacks_packets

    def _indexed(self, stream: Stream, video: Any, codec: Codec, packets: Iterable[Any]) -> VideoIndex:
        table, is_truncated = self._table(stream, video, packets)
        _, _, stamps, decoded_at, is_key, is_discarded = table.T
        keys = np.flatnonzero(is_key)
        shown = (is_discarded == 0) & (stamps >= stamps[keys].min(initial=2**62))
        if is_truncated:  # A frame that is shown later than this may follow one that is missing.
            shown &= stamps <= decoded_at.max(initial=0)
        if not shown.any():
            raise DatasetError(
                f"{self.file.path} is damaged or truncated: it has no frame that can be decoded."
            )
        frames = np.sort(stamps[shown])
        times = frames * video.time_base.numerator / video.time_base.denominator
        # By time stamp, since in an open group a frame that is shown before a key frame needs the key before.
        own_keys = keys[stamps[keys].searchsorted(frames, side="right") - 1]
        period = float(np.median(np.diff(times))) if len(times) > 1 else 1 / float(video.guessed_rate or 1)
        return VideoIndex(codec, table[:, :3].copy(), frames, times, own_keys, period, is_truncated)


class PixelConverter:
    """Turns decoded frames into arrays. It keeps its scaler from one frame to the next."""

    def __init__(self) -> None:
        self._scaler = _av().video.reformatter.VideoReformatter()

    def pixels(self, frame: Any, form: str) -> NDArray[Any]:
        """The frame in the pixel format ``form``, by its own colour matrix and range."""
        if frame.format.name != form:
            # PyAV 14 and 15 ignore a frame's tags unless told, and convert only between two that differ.
            tags = {"src_colorspace": frame.colorspace, "src_color_range": frame.color_range}
            frame = self._scaler.reformat(frame, format=form, dst_colorspace=5, **tags, **_one_thread())
        return np.asarray(frame.to_ndarray())


class Decoder:
    """Decodes on the calling thread alone, so that no fork strands a thread of its own.

    Attributes:
        decoded: How many frames it has decoded.
        next_stamp: The earliest time stamp that it can still give. Frames before it are past, or unsound.
        is_reserved: Whether it waits in the middle of a group, for a reader that will go on from there.
    """

    def __init__(self, codec: Codec) -> None:
        self.codec, self._context = codec, _av().CodecContext.create(codec.name, "r")
        context = self._context
        context.extradata, (context.height, context.width) = codec.extradata, codec.stored_size
        context.colorspace, context.color_range = codec.colorspace, codec.color_range
        # Damage raises, and is not hidden.
        context.thread_count, context.options = 1, {"err_detect": "explode"}
        self._converter = PixelConverter()
        self._index: VideoIndex | None = None
        self._next_packet = self.next_stamp = 0
        self._key_stamp = 0  # The stamp of the key frame at which decoding began.
        self._ready: deque[Any] = deque()
        self.decoded, self.is_reserved = 0, False

    def can_go_on_to(self, index: VideoIndex, number: int) -> bool:
        """Whether decoding on from here reaches a frame sooner than starting at its key frame."""
        return (
            index is self._index
            and index.stamps[number] >= self.next_stamp
            and self._next_packet >= index.keys[number]
        )

    def frame(self, stream: Stream, index: VideoIndex, number: int) -> Any:
        key = int(index.keys[number])
        if not self.can_go_on_to(index, number):
            self._start(index, key)
        try:
            return self._go_on_to(stream, index, number)
        except _av().FFmpegError:
            # After an open key frame, H.264 may name frames from before it, only to drop them. So give it those.
            if not len(earlier := index.keys[index.keys < key]):
                raise
            self._start(index, int(earlier[earlier <= key - MAX_REFERENCES].max(initial=earlier[0])))
            while self._next_packet < key:
                with suppress(_av().FFmpegError):  # These are not shown, and may lack frames of their own.
                    self.decoded += len(self._context.decode(self._packet(stream, index, number)))
            self.next_stamp = int(index.packets[key, 2])
            return self._go_on_to(stream, index, number)

    def _start(self, index: VideoIndex, key: int) -> None:
        if self._index is not None:
            self._context.flush_buffers()
        self._ready.clear()
        self._index, self._next_packet = index, key
        self.next_stamp = self._key_stamp = int(index.packets[key, 2])

    def _go_on_to(self, stream: Stream, index: VideoIndex, number: int) -> Any:
        wanted = int(index.stamps[number])
        while self.next_stamp <= wanted:
            while not self._ready:
                self._ready.extend(self._context.decode(self._packet(stream, index, number)))
                self.decoded += len(self._ready)
            if (frame := self._ready.popleft()).pts < self.next_stamp:
                continue
            if frame.pts > wanted or frame.is_corrupt:
                raise DatasetError(f"{stream.name} is damaged: frame {number:,} cannot be decoded.")
            self.next_stamp = frame.pts + 1
        return frame

    def pixels(self, frame: Any, form: str) -> NDArray[Any]:
        """The upright frame in the pixel format ``form``."""
        pixels, turns = self._converter.pixels(frame, form), self.codec.rotation // 90
        return np.ascontiguousarray(np.rot90(pixels, turns)) if turns else pixels

    def _packet(self, stream: Stream, index: VideoIndex, number: int) -> Any:
        """The next packet, or None once, which makes the decoder give the frames that it still holds."""
        while (
            self._next_packet < len(index.packets) and index.packets[self._next_packet, 2] < self._key_stamp
        ):
            # In an open group, this packet is shown before the key frame and needs earlier ones.
            self._next_packet += 1
        self._next_packet += 1
        if self._next_packet > len(index.packets) + 1:
            raise DatasetError(f"{stream.name} is damaged: it ends before frame {number:,}.")
        if self._next_packet > len(index.packets):
            return None
        place, size, stamp = index.packets[self._next_packet - 1].tolist()
        packet = _av().Packet(size)
        files.read_into(stream, memoryview(packet), place)
        packet.pts = stamp
        return packet


class Decoders:
    """The idle decoders of one dataset. One that stopped just before a wanted frame goes on from there."""

    def __init__(self) -> None:
        # Threads share it without a lock, since each operation on a deque is atomic.
        self._idle: deque[Decoder] = deque(maxlen=max(64, IDLE_DECODERS // machine.cores()))

    def __reduce__(self) -> tuple[Any, ...]:
        return Decoders, ()

    def release(self) -> None:
        self._idle.clear()

    def decode(
        self, video: VideoFile, stream: Stream, numbers: Sequence[int], form: str, will_go_on: bool
    ) -> Iterator[tuple[int, NDArray[Any], int]]:
        """Each of these rising frame numbers with its pixels, and with how many frames were decoded for it."""
        index = video.index
        with _damage_named(video.file.path):
            decoder = self._borrow(index, numbers[0])
            for number in numbers:
                before, frame = decoder.decoded, decoder.frame(stream, index, number)
                yield number, decoder.pixels(frame, form), decoder.decoded - before
        earlier, following = number - RESERVED_FROM, number + 1
        is_inside = (
            0 <= earlier < following < len(index.keys) and index.keys[earlier] == index.keys[following]
        )
        decoder.is_reserved = will_go_on and is_inside
        self._idle.append(decoder)  # One that failed, or was abandoned, is dropped.

    def _borrow(self, index: VideoIndex, number: int) -> Decoder:
        """The idle decoder that is nearest before the frame, or else the latest that nobody waits for."""
        idle = list(reversed(self._idle.copy()))
        near = [decoder for decoder in idle if decoder.can_go_on_to(index, number)]
        near.sort(key=lambda decoder: -decoder.next_stamp)
        free = [decoder for decoder in idle if not decoder.is_reserved and decoder.codec == index.codec]
        for decoder in (*near, *free):
            try:
                self._idle.remove(decoder)
            except (ValueError, IndexError):  # Another thread took it, or changed the deque meanwhile.
                continue
            return decoder
        return Decoder(index.codec)


def _codec_and_packets(container: Any, video: Any) -> tuple[Codec, Iterator[Any]]:
    """The first frame is decoded, since PyAV gives a stream's rotation only with a frame from its own decoder."""
    if (context := video.codec_context) is None:
        raise DatasetError(f"{container.name} needs a codec that this FFmpeg does not have.")
    name, extradata, size = context.codec.name, context.extradata, (context.height, context.width)
    colours, packets = (context.colorspace, context.color_range), container.demux(video)
    context.thread_count, seen, frames = 1, [], []
    for packet in itertools.islice(packets, ROTATION_PACKETS):
        seen.append(packet)
        with suppress(_av().FFmpegError):  # Damage is reported when a frame that it costs is read.
            frames = context.decode(packet)
        if frames:
            break
    rotation = round(frames[0].rotation / 90) % 4 * 90 if frames else 0
    height, width = size[::-1] if rotation % 180 else size
    return Codec(name, extradata, height, width, *colours, rotation), itertools.chain(seen, packets)


def _header_bytes(stream: Stream, packet: Any) -> int:
    """How far a packet's data lies after the place that its container gives."""
    size = files.read_at(stream, packet.size + PACKET_HEADER_BYTES, packet.pos).find(bytes(packet))
    if size < 0:
        raise DatasetError(f"{stream.name} stores its packets in a way that cannot be read. Remux it to MP4.")
    return size


@cache
def _av() -> Any:
    return extras.require("av", "formats")


@cache
def _one_thread() -> dict[str, int]:
    """A newer PyAV's scaler would start threads of its own. An older one has none, and no such option."""
    return {"threads": 1} if "threads" in _av().video.reformatter.VideoReformatter.reformat.__doc__ else {}


@contextmanager
def _damage_named(path: Path) -> Iterator[None]:
    try:
        yield
    except _av().FFmpegError as error:
        raise DatasetError(f"{path} is damaged or truncated. FFmpeg says: {error}") from error
