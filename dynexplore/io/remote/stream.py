"""A remote file as a stream. Only the blocks that are read are fetched, and they are kept in the cache folder."""

import io
import itertools
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

import xxhash

from dynexplore.io.remote import cache_folder
from dynexplore.io.remote.host import Entry, Host

BLOCK_BYTES = 16 << 10
SUM_BYTES = 8
# A segment is a sparse file: a checksum for each of its blocks, and then the blocks. A block that was never
# fetched, or never fully written, fails its checksum.
SEGMENT_BLOCKS = 512
SUMS_BYTES = SUM_BYTES * SEGMENT_BLOCKS
MAX_REQUEST_BLOCKS = (1 << 30) // BLOCK_BYTES  # TFDS writes no larger shard. A request is held in memory.


class RemoteStream(io.RawIOBase):
    """One version of a file. ``read_at`` is safe in threads.

    Attributes:
        failure: Why a read failed. A library that reads from this stream may report it as damage.
    """

    def __init__(self, host: Host, path: PurePosixPath, entry: Entry) -> None:
        self._host, self._path, self._entry = host, path, entry
        self.name, self.size = host.url(path), entry.size
        self._key = host.content_key(path, entry)
        self.failure: Exception | None = None
        self._position = 0
        self._streak = self._streak_end = 0  # The blocks that were fetched in a row, and where they end.
        self._latest: tuple[int, bytes] = -1, b""  # The block that was read last, with its number.

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if (position := offset + (0, self._position, self.size)[whence]) < 0:
            raise OSError(f"{self.name} has no byte {position}.")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        data = self.read_at(len(view), self._position)
        view[: len(data)] = data
        self._position += len(data)
        return len(data)

    def readall(self) -> bytes:
        return self.read(max(0, self.size - self._position)) or b""

    def read_at(self, size: int, offset: int) -> bytes:
        """Like ``os.pread``."""
        if (stop := min(offset + size, self.size)) <= offset:
            return b""
        wanted = range(offset // BLOCK_BYTES, (stop - 1) // BLOCK_BYTES + 1)
        number, data = self._latest
        if wanted != range(number, number + 1):  # Parsers make many small reads of one block.
            try:
                groups = itertools.groupby(wanted, lambda block: block // SEGMENT_BLOCKS)
                blocks = [block for _, group in groups for block in self._blocks(list(group))]
            except Exception as error:
                self.failure = error
                raise
            data, self._latest = b"".join(blocks), (wanted[-1], blocks[-1])
        return data[offset - wanted[0] * BLOCK_BYTES : stop - wanted[0] * BLOCK_BYTES]

    def fetch_whole(self) -> None:
        """Put the file in the cache folder, with one request for all that it lacks."""
        blocks = range(-(-self.size // BLOCK_BYTES))
        lacking = [
            segment
            for first in blocks[::SEGMENT_BLOCKS]
            if len(self._kept(segment := blocks[first : first + SEGMENT_BLOCKS])) < len(segment)
        ]
        wanted = range(lacking[0].start, lacking[-1].stop) if lacking else range(0)
        for first in wanted[::MAX_REQUEST_BLOCKS]:
            self._fetch(first, min(first + MAX_REQUEST_BLOCKS, wanted.stop))

    def _blocks(self, numbers: list[int]) -> list[bytes]:
        """Neighbouring blocks of one segment. Each stretch that is lacking takes one request."""
        kept = self._kept(numbers)
        blocks = dict(kept)
        for is_lacking, group in itertools.groupby(numbers, lambda number: number not in kept):
            if is_lacking:
                stretch = list(group)
                data = self._fetch(stretch[0], self._read_ahead(stretch[0], stretch[-1] + 1))
                blocks |= {
                    n: data[place * BLOCK_BYTES : (place + 1) * BLOCK_BYTES]
                    for place, n in enumerate(stretch)
                }
        return [blocks[number] for number in numbers]

    def _segment_of(self, block: int) -> Path:
        return cache_folder.path_of([self._key, block // SEGMENT_BLOCKS], ".blocks")

    def _kept(self, numbers: Sequence[int]) -> dict[int, bytes]:
        """Those of these blocks of one segment that the cache folder has."""
        blocks = {}
        with suppress(OSError), self._segment_of(numbers[0]).open("rb", buffering=0) as segment:
            sums = segment.read(SUMS_BYTES)
            for number in numbers:
                place, size = number % SEGMENT_BLOCKS, min(BLOCK_BYTES, self.size - number * BLOCK_BYTES)
                block = os.pread(segment.fileno(), size, SUMS_BYTES + place * BLOCK_BYTES)
                if sums[place * SUM_BYTES : (place + 1) * SUM_BYTES] == xxhash.xxh3_64_digest(block, number):
                    blocks[number] = block
            os.utime(segment.fileno())
        return blocks

    def _read_ahead(self, first: int, stop: int) -> int:
        """Where a request should stop. A reader that goes straight on gets more and more at once."""
        self._streak = self._streak if first == self._streak_end else 0
        stop = min(max(stop, first + self._streak // 2), (first // SEGMENT_BLOCKS + 1) * SEGMENT_BLOCKS)
        self._streak, self._streak_end = self._streak + stop - first, stop
        return stop

    def _fetch(self, first: int, stop: int) -> bytes:
        """Blocks ``first:stop``, which are kept too. They lie in one segment, or start where one does."""
        data = self._host.fetch(
            self._path, self._entry, first * BLOCK_BYTES, min(stop * BLOCK_BYTES, self.size)
        )
        for start in range(0, len(data), SEGMENT_BLOCKS * BLOCK_BYTES):
            self._keep(
                first + start // BLOCK_BYTES, memoryview(data)[start : start + SEGMENT_BLOCKS * BLOCK_BYTES]
            )
        return data

    def _keep(self, first: int, data: memoryview) -> None:
        sums = b"".join(
            xxhash.xxh3_64_digest(data[start : start + BLOCK_BYTES], number)
            for number, start in enumerate(range(0, len(data), BLOCK_BYTES), first)
        )
        with (
            suppress(OSError),
            os.fdopen(cache_folder.open_for_writing(self._segment_of(first)), "wb") as segment,
        ):
            os.pwrite(segment.fileno(), data, SUMS_BYTES + first % SEGMENT_BLOCKS * BLOCK_BYTES)
            os.pwrite(segment.fileno(), sums, first % SEGMENT_BLOCKS * SUM_BYTES)
        cache_folder.note_written(len(data))
