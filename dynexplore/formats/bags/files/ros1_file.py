"""The records of a ROS 1 bag, as far as they tell where its messages lie."""

import struct
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray
from rosbags.rosbag1.reader import RecordType

from dynexplore.data.slots import Indices
from dynexplore.errors import DatasetError
from dynexplore.formats.bags.files.chunks import FRAMING_BYTES, Chunk, Unframe
from dynexplore.formats.bags.files.index import Bytes, Channel, Messages, Schema, new_messages, numbers_at
from dynexplore.formats.bags.files.indexing import Errors, Indexer
from dynexplore.io import files

MAGIC = b"#ROSBAG V2.0\n"
ENTRY_BYTES = 12  # For each message, the index has its seconds, its nanoseconds and its place in the chunk.

Read = Callable[[int, int], bytes]  # It takes a size and an offset, as os.pread does.


class _BagRecord(NamedTuple):
    """A header of named values, and then ``size`` bytes from ``start`` on."""

    header: dict[bytes, bytes]
    start: int
    size: int

    @classmethod
    def at(cls, read: Read, at: int) -> "_BagRecord":
        length = int.from_bytes(read(4, at), "little")
        head = read(length + 4, at + 4)
        return cls(_named_values(head[:-4]), at + length + 8, int.from_bytes(head[-4:], "little"))

    @property
    def end(self) -> int:
        return self.start + self.size

    def number(self, name: bytes) -> int:
        return int.from_bytes(self.header[name], "little")


class Ros1Indexer(Indexer):
    MALFORMED: ClassVar[Errors] = (*Indexer.MALFORMED, KeyError)
    REPAIR = "rosbag reindex"

    def __init__(self, file: files.WatchedFile, stream: files.Stream) -> None:
        super().__init__(file, stream)
        self._channels: dict[int, Channel] = {}
        self._entries: list[bytes] = []
        # For each item of _entries: its channel, its chunk, and how many messages it tells of.
        self._owners: list[tuple[int, int, int]] = []
        if (head := files.read_at(stream, len(MAGIC), 0)) != MAGIC:
            raise DatasetError(f"{file.path} starts with {head!r}, and only bags of version 2.0 are read.")
        try:
            self._first = _BagRecord.at(self.read, len(MAGIC))
        except self.MALFORMED as error:
            raise DatasetError(f"{file.path} is damaged or was cut short within its header.") from error
        if self._first.header.get(b"encryptor", b"") not in (b"", b"rosbag/NoEncryptor"):
            raise DatasetError(f"{file.path} is encrypted. Run `rosbag decrypt` on it.")

    def found(self) -> tuple[dict[int, Channel], Messages, Unframe]:
        entries = np.frombuffer(b"".join(self._entries), "<u4").reshape(-1, 3)
        seconds, nanoseconds, offsets = entries.T.astype(np.int64)
        channels, chunks, counts = np.array(self._owners, np.int64).reshape(-1, 3).T
        messages = new_messages(
            log_time=seconds * 10**9 + nanoseconds,
            offset=offsets,
            channel=channels.repeat(counts),
            chunk=chunks.repeat(counts),
        )
        return self._channels, messages, _unframe

    def read_own_index(self) -> None:
        """The file ends with its connections and the places of its chunks. Each chunk is followed by its entries."""
        if not (at := self._first.number(b"index_pos")):
            raise ValueError("the recorder did not finish")
        for _ in range(self._first.number(b"conn_count") + self._first.number(b"chunk_count")):
            at = (record := _BagRecord.at(self.read, at)).end
            if record.number(b"op") == RecordType.CONNECTION:
                self._note_connection(record, self.read)
                continue
            following = _BagRecord.at(self.read, record.number(b"chunk_pos"))
            self.chunks.append(_chunk_of(following))
            for _ in range(record.number(b"count")):
                following = _BagRecord.at(self.read, following.end)
                self._entries.append(self.read(following.size, following.start))
                messages = following.size // ENTRY_BYTES
                self._owners.append((following.number(b"conn"), len(self.chunks) - 1, messages))

    def scan(self) -> None:
        at = kept = self._first.end
        try:
            while at != self._first.number(b"index_pos"):
                record = _BagRecord.at(self.read, at)
                is_chunk = record.number(b"op") == RecordType.CHUNK
                # The recorder writes a chunk's size last, so one without a size was not finished.
                if record.end > self.file.size or (is_chunk and not record.size):
                    raise EOFError
                if is_chunk:
                    self.scan_chunk(_chunk_of(record))
                    kept = record.end
                at = record.end
        except self.MALFORMED:
            self.note_cut_short(kept)

    def add_chunk(self, chunk: Chunk, content: bytes) -> None:
        def read(size: int, offset: int) -> bytes:
            return content[offset : offset + size]

        at, found = 0, []
        while at < len(content):
            record = _BagRecord.at(read, at)
            if record.number(b"op") == RecordType.CONNECTION:
                self._note_connection(record, read)
            else:
                found.append((record.number(b"conn"), struct.pack("<8sI", record.header[b"time"], at)))
            at = record.end
        self._entries += [entry for _, entry in found]
        self._owners += [(channel, len(self.chunks), 1) for channel, _ in found]
        self.chunks.append(chunk)

    def _note_connection(self, record: _BagRecord, read: Read) -> None:
        values = _named_values(read(record.size, record.start))
        schema = Schema(values[b"type"].decode(), "ros1", "ros1msg", values.get(b"message_definition", b""))
        self._channels[record.number(b"conn")] = Channel(record.header[b"topic"].decode(), schema)


def _chunk_of(record: _BagRecord) -> Chunk:
    compression = record.header[b"compression"].decode()
    return Chunk(
        record.start, record.size, record.number(b"size"), "" if compression == "none" else compression
    )


def _named_values(content: bytes) -> dict[bytes, bytes]:
    at, values = 0, {}
    while at < len(content):
        [length] = struct.unpack_from("<I", content, at)
        name, value = content[at + 4 : at + 4 + length].split(b"=", 1)
        values[name], at = value, at + 4 + length
    return values


def _unframe(buffer: Bytes, at: Indices, messages: Messages) -> tuple[Indices, Indices, NDArray[np.bool_]]:
    header = numbers_at(buffer, at, "<u4").astype(np.int64)
    is_sound = (header > 0) & (header + 8 <= FRAMING_BYTES)
    return at + header + 8, numbers_at(buffer, at + header + 4, "<u4").astype(np.int64), is_sound
