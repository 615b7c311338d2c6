"""A file whose messages lie in chunks, as in MCAP and ROS 1. Of an uncompressed chunk, only what is needed is read."""

import bz2
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import lz4.frame
import numpy as np
import zstandard
from numpy.typing import NDArray

from dynexplore._base.pool import default_threads
from dynexplore.data.slots import Indices
from dynexplore.errors import DatasetError
from dynexplore.formats.bags.files.index import (
    BATCH_BYTES,
    MAX_CHUNK_BYTES,
    Bytes,
    Damage,
    MessageBatch,
    Messages,
)
from dynexplore.io import files

FRAMING_BYTES = 64  # More than either format puts before a message.
# Reading through a gap of fewer bytes than these is quicker than beginning another read.
LOCAL_GAP, REMOTE_GAP = 8 << 10, 4 << 20
THREADS_FROM = 8  # Fewer compressed chunks than this are unpacked on the calling thread.

_DECOMPRESS: dict[str, Callable[[bytes, int], bytes]] = {
    "": lambda stored, size: stored,
    "zstd": lambda stored, size: (
        zstandard.ZstdDecompressor().stream_reader(stored, read_across_frames=True).read(size)
    ),
    "lz4": lambda stored, size: lz4.frame.LZ4FrameDecompressor().decompress(stored, size),
    "bz2": lambda stored, size: bz2.BZ2Decompressor().decompress(stored, size),
}

# Given a buffer, the places of records in it and the messages that the index expects there, this gives where each
# message begins, its size, and whether the record matches the index.
Unframe = Callable[[Bytes, Indices, Messages], tuple[Indices, Indices, NDArray[np.bool_]]]


class Chunk(NamedTuple):
    """``stored`` bytes from ``start`` on, which unpack to ``size``. A ``crc`` of 0 means that it has no checksum."""

    start: int
    stored: int
    size: int
    compression: str = ""
    crc: int = 0

    def unpack(self, stream: files.Stream, *, check: bool = True) -> bytes:
        place = f"the chunk at byte {self.start:,} of {stream.name}"
        if self.compression not in _DECOMPRESS:
            raise DatasetError(
                f"{place} is compressed with {self.compression!r}; zstd, lz4 and bz2 are read."
            )
        if (size := max(self.size, self.stored)) > MAX_CHUNK_BYTES:
            raise DatasetError(f"{place} claims {size:,} bytes; the limit is {MAX_CHUNK_BYTES:,}.")
        stored = files.read_at(stream, self.stored, self.start)
        try:
            content = _DECOMPRESS[self.compression](stored, self.size + 1)
        except (OSError, RuntimeError, EOFError, zstandard.ZstdError) as error:
            raise DatasetError(f"{place} is damaged: it cannot be unpacked as {self.compression}.") from error
        if len(content) != self.size:
            raise DatasetError(
                f"{place} is damaged: it does not have the {self.size:,} bytes that it claims."
            )
        if check and self.crc and zlib.crc32(content) != self.crc:
            raise DatasetError(f"{place} is damaged: its checksum does not match.")
        return content


class ChunkedFile:
    """A MessageFile. Each chunk's checksum is checked once, when the chunk is first unpacked."""

    def __init__(self, file: files.WatchedFile, chunks: Sequence[Chunk], unframe: Unframe) -> None:
        self.file, self._chunks, self._unframe = file, chunks, unframe
        self._is_verified = np.array([not chunk.crc for chunk in chunks], bool)
        self._is_compressed = np.array([bool(chunk.compression) for chunk in chunks], bool)

    def fetch(self, messages: Messages, limits: Indices) -> Iterator[MessageBatch | Damage]:
        order = file_order(messages)
        chunks, lows = messages["chunk"][order], messages["offset"][order]
        sizes = np.minimum(messages["size"], limits + FRAMING_BYTES)[order]
        # A span is one read: neighbours in a chunk, with the bytes between them.
        gap = REMOTE_GAP if files.is_remote(self.file.path) else LOCAL_GAP
        opens = np.append(True, (chunks[1:] != chunks[:-1]) | (lows[1:] > (lows + sizes)[:-1] + gap))
        firsts, span_of = np.flatnonzero(opens), np.cumsum(opens) - 1
        span_lows, span_highs = lows[firsts], np.maximum.reduceat(lows + sizes, firsts)
        # Laid end to end, span n would begin at byte before[n], and message n at byte starts[n].
        before = np.cumsum(np.append(0, span_highs - span_lows))
        starts = before[span_of] + lows - span_lows[span_of]
        spans = list(zip(span_lows.tolist(), span_highs.tolist(), strict=True))
        used, bounds = np.unique(chunks[firsts], return_index=True)
        # The spans of chunk used[n] begin at bounds[n], and its messages at rows[n].
        bounds = np.append(bounds, len(firsts))
        rows = np.append(firsts, len(order))[bounds]
        is_read = np.ones(len(order), bool)
        is_parallel = np.count_nonzero(self._is_compressed[used]) >= THREADS_FROM
        with self.file.open() as stream, ThreadPoolExecutor(default_threads()) as pool:

            def read(n: int) -> list[bytes] | str:
                return self._read_spans(stream, used[n], spans[bounds[n] : bounds[n + 1]])

            cuts = np.flatnonzero(np.diff(before[bounds[:-1]] // BATCH_BYTES)) + 1
            for group in np.split(np.arange(len(used)), cuts):
                pieces: list[bytes] = []
                for n, found in zip(group, (pool.map if is_parallel else map)(read, group), strict=True):
                    if isinstance(found, str):
                        yield Damage(order[rows[n] : rows[n + 1]], found)
                        is_read[rows[n] : rows[n + 1]] = False
                        # Zeros stand in for the lost bytes, so that the other messages keep their places.
                        found = [bytes(before[bounds[n + 1]] - before[bounds[n]])]
                    pieces += found
                kept = np.arange(rows[group[0]], rows[group[-1] + 1])
                kept, buffer = kept[is_read[kept]], np.frombuffer(b"".join(pieces), np.uint8)
                places = starts[kept] - before[bounds[group[0]]]
                records = MessageBatch(order[kept], buffer, places, sizes[kept])
                yield from self._unframed(records, messages.take(records.rows))

    def verify(self, messages: Messages) -> None:
        with self.file.open() as stream:
            for number in np.unique(messages["chunk"][~self._is_verified[messages["chunk"]]]):
                self._unpacked(stream, number)

    def _unpacked(self, stream: files.Stream, number: int) -> bytes:
        content = self._chunks[number].unpack(stream, check=not self._is_verified[number])
        self._is_verified[number] = True
        return content

    def _read_spans(
        self, stream: files.Stream, number: int, spans: list[tuple[int, int]]
    ) -> list[bytes] | str:
        """Their bytes, or why they are lost. A chunk that is mostly needed is read whole, to check it on the way."""
        chunk = self._chunks[number]
        is_checked = not self._is_verified[number] and 2 * sum(high - low for low, high in spans) > chunk.size
        if not chunk.compression and not is_checked:
            return [files.read_at(stream, high - low, chunk.start + low) for low, high in spans]
        try:
            content = self._unpacked(stream, number)
        except DatasetError as error:
            return str(error)
        return [content[low:high] for low, high in spans]

    def _unframed(self, records: MessageBatch, messages: Messages) -> Iterator[MessageBatch | Damage]:
        starts, sizes, is_sound = self._unframe(records.buffer, records.starts, messages)
        framing = starts - records.starts
        is_sound &= (sizes >= 0) & (sizes <= messages["size"] - framing)
        if not is_sound.all():
            start = self._chunks[messages["chunk"][is_sound.argmin()]].start
            said = f"the chunk at byte {start:,} of {self.file.path} is damaged: it does not match the index."
            yield Damage(records.rows[~is_sound], said)
        if is_sound.any():
            fetched = np.minimum(sizes, records.sizes - framing)
            yield MessageBatch(records.rows, records.buffer, starts, fetched).only(is_sound)


def file_order(messages: Messages) -> Indices:
    """The indices that sort messages by their chunk, and by their place in it."""
    return np.argsort(messages["chunk"].astype(np.int64) << 32 | messages["offset"], kind="stable")
