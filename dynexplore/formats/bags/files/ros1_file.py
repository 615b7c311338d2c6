"""The index of a ROS 1 bag: its own where it has one, and otherwise what a pass over its chunks finds."""

import struct
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from rosbags.rosbag1.reader import RecordType

from dynexplore.data.slots import Indices
from dynexplore.errors import DatasetError
from dynexplore.formats.bags.files.chunks import (
    FRAMING_BYTES,
    Chunk,
    ChunkedFile,
    cut_short,
    read_exactly,
    with_sizes,
)
from dynexplore.formats.bags.files.index import (
    Bytes,
    Channel,
    FileIndex,
    Messages,
    Schema,
    new_messages,
    numbers_at,
)
from dynexplore.io import files

MAGIC = b"#ROSBAG V2.0\n"
_MALFORMED = (EOFError, KeyError, OverflowError, ValueError, struct.error)

Read = Callable[[int, int], bytes]  # So many bytes, from there on.


class _Record(NamedTuple):
    """A header of named values, and then ``size`` bytes from ``start`` on."""

    header: dict[bytes, bytes]
    start: int
    size: int

    @classmethod
    def at(cls, read: Read, at: int) -> "_Record":
        length = int.from_bytes(read(4, at), "little")
        head = read(length + 4, at + 4)
        return cls(_named_values(head[:-4]), at + length + 8, int.from_bytes(head[-4:], "little"))

    @property
    def end(self) -> int:
        return self.start + self.size

    def number(self, name: bytes) -> int:
        return int.from_bytes(self.header[name], "little")


def read_index(file: files.WatchedFile) -> FileIndex:
    with file.open() as stream:
        if (head := files.read_at(stream, len(MAGIC), 0)) != MAGIC:
            raise DatasetError(f"{file.path} starts with {head!r}, and only bags of version 2.0 are read.")
        found = _Contents(file, stream)
        try:
            first = _Record.at(found.read, len(MAGIC))
        except _MALFORMED as error:
            raise DatasetError(f"{file.path} is damaged or was cut short within its header.") from error
        if first.header.get(b"encryptor", b"") not in (b"", b"rosbag/NoEncryptor"):
            raise DatasetError(f"{file.path} is encrypted. Run `rosbag decrypt` on it.")
        try:
            found.read_own_index(first)
            return found.index()
        except _MALFORMED:
            found = _Contents(file, stream)  # The chunks say all that the index does.
        found.scan(first)
        try:
            return found.index()
        except _MALFORMED as error:
            raise DatasetError(f"{file.path} is damaged: {error}.") from error


class _Contents:
    def __init__(self, file: files.WatchedFile, stream: files.Stream) -> None:
        self._file, self._stream = file, stream
        self._channels: dict[int, Channel] = {}
        self._chunks: list[Chunk] = []
        self._entries: list[
            bytes
        ] = []  # Of 12 bytes a message: seconds, nanoseconds and its place in the chunk.
        self._owners: list[
            tuple[int, int, int]
        ] = []  # The channel, the chunk and the messages of each entry.
        self._losses: list[str] = []

    def read(self, size: int, offset: int) -> bytes:
        return read_exactly(self._stream, size, offset, self._file.size)

    def index(self) -> FileIndex:
        seconds, rest, offsets = (
            np.frombuffer(b"".join(self._entries), "<u4").reshape(-1, 3).T.astype(np.int64)
        )
        channels, chunks, counts = np.array(self._owners, np.int64).reshape(-1, 3).T
        messages = new_messages(
            log_time=seconds * 10**9 + rest,
            offset=offsets,
            channel=channels.repeat(counts),
            chunk=chunks.repeat(counts),
        )
        file = ChunkedFile(self._file, self._chunks, _unframe)
        return FileIndex(file, self._channels, with_sizes(messages, self._chunks, self._file), self._losses)

    def read_own_index(self, first: _Record) -> None:
        """The file ends with its connections and the places of its chunks. Each chunk is followed by its messages'."""
        if not (at := first.number(b"index_pos")):
            raise ValueError("the recorder did not finish")
        for _ in range(first.number(b"conn_count") + first.number(b"chunk_count")):
            at = (record := _Record.at(self.read, at)).end
            if record.number(b"op") == RecordType.CONNECTION:
                self._note_connection(record, self.read)
                continue
            following = _Record.at(self.read, record.number(b"chunk_pos"))
            self._chunks.append(_chunk_of(following))
            for _ in range(record.number(b"count")):
                following = _Record.at(self.read, following.end)
                self._entries.append(self.read(following.size, following.start))
                self._owners.append((following.number(b"conn"), len(self._chunks) - 1, following.size // 12))

    def scan(self, first: _Record) -> None:
        at = kept = first.end
        try:
            while at != first.number(b"index_pos"):
                record = _Record.at(self.read, at)
                is_chunk = record.number(b"op") == RecordType.CHUNK
                if record.end > self._file.size or (
                    is_chunk and not record.size
                ):  # Its size is written last.
                    raise EOFError
                if is_chunk:
                    self._scan_chunk(_chunk_of(record))
                    kept = record.end
                at = record.end
        except _MALFORMED:
            self._losses.append(cut_short(self._file, kept, "rosbag reindex"))

    def _scan_chunk(self, chunk: Chunk) -> None:
        at, found = 0, []
        try:
            content = chunk.unpack(self._stream)

            def read(size: int, offset: int) -> bytes:
                return content[offset : offset + size]

            while at < len(content):
                record = _Record.at(read, at)
                if record.number(b"op") == RecordType.CONNECTION:
                    self._note_connection(record, read)
                else:
                    found.append((record.number(b"conn"), struct.pack("<8sI", record.header[b"time"], at)))
                at = record.end
        except DatasetError as error:
            self._losses.append(f"{error} Its messages are lost.")
        except _MALFORMED:
            self._losses.append(
                f"the chunk at byte {chunk.start:,} of {self._file.path} is damaged, and is lost."
            )
        else:
            self._entries += [entry for _, entry in found]
            self._owners += [(channel, len(self._chunks), 1) for channel, _ in found]
            self._chunks.append(chunk)

    def _note_connection(self, record: _Record, read: Read) -> None:
        said = _named_values(read(record.size, record.start))
        schema = Schema(said[b"type"].decode(), "ros1", "ros1msg", said.get(b"message_definition", b""))
        self._channels[record.number(b"conn")] = Channel(record.header[b"topic"].decode(), schema)


def _chunk_of(record: _Record) -> Chunk:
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
