"""The index of an MCAP file: its own where it has one, and otherwise what a pass over its chunks finds."""

import io
import struct
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from mcap import records
from mcap.data_stream import ReadDataStream
from mcap.exceptions import McapError
from mcap.opcode import Opcode
from numpy.typing import NDArray

from dynexplore.data.slots import Indices
from dynexplore.errors import DatasetError
from dynexplore.formats.bags.files.chunks import Chunk, ChunkedFile, cut_short, read_exactly, with_sizes
from dynexplore.formats.bags.files.index import (
    BATCH_BYTES,
    Bytes,
    Channel,
    FileIndex,
    Messages,
    Schema,
    new_messages,
    numbers_at,
)
from dynexplore.formats.bags.finding import MCAP_MAGIC
from dynexplore.io import files

_RECORD = struct.Struct("<BQ")  # Its kind and its length.
_FOOTER = struct.Struct("<BQQQI8s")
_CHUNK = struct.Struct("<16xQII")  # Its size, its checksum and the length of its compression's name.
_MESSAGE_START = struct.Struct("<H4xq")
_MESSAGE = np.dtype(
    [
        ("kind", "u1"),
        ("length", "<i8"),
        ("channel", "<u2"),
        ("sequence", "<u4"),
        ("log_time", "<i8"),
        ("sent", "<i8"),
    ]
)
_MALFORMED = (McapError, EOFError, ValueError, OverflowError, struct.error)


def read_index(file: files.WatchedFile) -> FileIndex:
    with file.open() as stream:
        found = _Contents(file, stream)
        try:
            if found.read_summary():
                return found.index()
        except _MALFORMED:
            found = _Contents(file, stream)  # The chunks say all that the summary does.
        found.scan()
        try:
            return found.index()
        except ValueError as error:
            raise DatasetError(f"{file.path} is damaged: {error}.") from error


class _Contents:
    def __init__(self, file: files.WatchedFile, stream: files.Stream) -> None:
        self._file, self._stream = file, stream
        self._schemas: dict[int, records.Schema] = {}
        self._channels: dict[int, records.Channel] = {}
        self._chunks: list[Chunk] = []
        self._messages: list[Messages] = [new_messages(log_time=[])]
        self._metadata: dict[str, Any] = {}
        self._losses: list[str] = []

    def index(self) -> FileIndex:
        channels = {}
        for number, channel in self._channels.items():
            schema = self._schemas.get(channel.schema_id)
            described = (schema.encoding, schema.data) if schema else ("", b"")
            name = schema.name if schema else ""
            channels[number] = Channel(channel.topic, Schema(name, channel.message_encoding, *described))
        messages = with_sizes(np.concatenate(self._messages), self._chunks, self._file)
        file = ChunkedFile(self._file, self._chunks, _unframe)
        return FileIndex(file, channels, messages, self._losses, self._metadata)

    def read_summary(self) -> bool:
        """Whether the file has a summary that tells of every message. If not, nothing is noted."""
        end = self._file.size - _FOOTER.size
        kind, _, start, _, crc, magic = _FOOTER.unpack(footer := self._read(_FOOTER.size, end))
        if kind != Opcode.FOOTER or magic != MCAP_MAGIC or not start:
            return False
        summary = self._read(end - start, start)
        if crc and zlib.crc32(footer[:-12], zlib.crc32(summary)) != crc:
            return False
        listed, declared = [], None
        for kind, _, body in _records(summary):
            if kind == Opcode.CHUNK_INDEX:
                listed.append(_parsed(records.ChunkIndex, body))
            elif kind == Opcode.STATISTICS:
                declared = _parsed(records.Statistics, body).message_count
            elif kind == Opcode.METADATA_INDEX:
                entry = _parsed(records.MetadataIndex, body)
                self._note(Opcode.METADATA, self._read(entry.length, entry.offset)[_RECORD.size :])
            else:
                self._note(kind, body)
        messages = self._read_message_indexes(listed)
        known = [
            n for n, own in self._channels.items() if not own.schema_id or own.schema_id in self._schemas
        ]
        if (
            not listed
            or declared not in (None, len(messages))
            or not np.isin(messages["channel"], known).all()
        ):
            raise ValueError("the summary leaves messages out")
        self._messages = [messages]
        return True

    def _read_message_indexes(self, listed: list[records.ChunkIndex]) -> Messages:
        """Each chunk is followed by the time and place of its messages, channel by channel."""
        entries, owners = [], []
        for number, own in enumerate(listed):
            if not own.message_index_length and own.message_end_time:
                raise ValueError("a chunk has no index")
            self._chunks.append(self._chunk_at(own.chunk_start_offset + _RECORD.size))
            following = self._read(own.message_index_length, own.chunk_start_offset + own.chunk_length)
            for _, _, body in _records(following):
                channel, size = struct.unpack_from("<HI", body)
                entries.append(body[6 : 6 + size])
                owners.append((channel, number, size // 16))
        times, offsets = np.frombuffer(b"".join(entries), "<i8").reshape(-1, 2).T
        channels, chunks, counts = np.array(owners, np.int64).reshape(-1, 3).T
        return new_messages(
            log_time=times, offset=offsets, channel=channels.repeat(counts), chunk=chunks.repeat(counts)
        )

    def scan(self) -> None:
        at, loose, kind = len(MCAP_MAGIC), list[tuple[int, ...]](), None
        try:
            while kind != Opcode.DATA_END:
                kind, length = _RECORD.unpack(self._read(_RECORD.size, at))
                if not kind or (end := at + _RECORD.size + length) > self._file.size:
                    raise EOFError
                if loose and (kind == Opcode.CHUNK or at - loose[0][2] > BATCH_BYTES):
                    self._add_loose(loose, at)
                if kind == Opcode.CHUNK:
                    self._scan_chunk(self._chunk_at(at + _RECORD.size))
                elif kind == Opcode.MESSAGE:
                    loose.append((*_MESSAGE_START.unpack(self._read(_MESSAGE_START.size, end - length)), at))
                elif kind in (Opcode.SCHEMA, Opcode.CHANNEL, Opcode.METADATA):
                    self._note(kind, self._read(length, end - length))
                at = end
        except _MALFORMED:
            self._losses.append(cut_short(self._file, at, "mcap recover"))
        if loose:
            self._add_loose(loose, at)

    def _add_loose(self, loose: list[tuple[int, ...]], end: int) -> None:
        """Messages outside any chunk. Their stretch of the file serves as one."""
        start = loose[0][2]
        self._add(
            Chunk(start, end - start, end - start), [(own, time, at - start) for own, time, at in loose]
        )
        loose.clear()

    def _scan_chunk(self, chunk: Chunk) -> None:
        found = []
        try:
            for kind, at, body in _records(chunk.unpack(self._stream)):
                if kind == Opcode.MESSAGE:
                    found.append((*_MESSAGE_START.unpack_from(body), at))
                else:
                    self._note(kind, body)
        except DatasetError as error:
            self._losses.append(f"{error} Its messages are lost.")
        except _MALFORMED:
            self._losses.append(
                f"the chunk at byte {chunk.start:,} of {self._file.path} is damaged, and is lost."
            )
        else:
            self._add(chunk._replace(crc=0), found)  # It has been checked.

    def _add(self, chunk: Chunk, found: list[tuple[int, ...]]) -> None:
        channels, times, offsets = np.array(found, np.int64).reshape(-1, 3).T
        self._messages.append(
            new_messages(log_time=times, channel=channels, offset=offsets, chunk=len(self._chunks))
        )
        self._chunks.append(chunk)

    def _chunk_at(self, at: int) -> Chunk:
        head = files.read_at(self._stream, _CHUNK.size + 40, at)
        size, crc, letters = _CHUNK.unpack_from(head)
        name, stored = struct.unpack_from(f"<{letters}sQ", head, _CHUNK.size)
        return Chunk(at + _CHUNK.size + letters + 8, stored, size, name.decode(), crc)

    def _note(self, kind: int, body: Any) -> None:
        if kind == Opcode.SCHEMA:
            schema = _parsed(records.Schema, body)
            self._schemas[schema.id] = schema
        elif kind == Opcode.CHANNEL:
            channel = _parsed(records.Channel, body)
            self._channels[channel.id] = channel
        elif kind == Opcode.METADATA and (entry := _parsed(records.Metadata, body)).name != "rosbag2":
            self._metadata[entry.name] = entry.metadata

    def _read(self, size: int, offset: int) -> bytes:
        return read_exactly(self._stream, size, offset, self._file.size)


def _records(content: bytes) -> Iterator[tuple[int, int, memoryview]]:
    """The kind, place and body of each record."""
    at, view = 0, memoryview(content)
    while at < len(content):
        kind, length = _RECORD.unpack_from(content, at)
        if (end := at + _RECORD.size + length) > len(content):
            raise EOFError
        yield kind, at, view[end - length : end]
        at = end


def _parsed(kind: Any, body: Any) -> Any:
    return kind.read(ReadDataStream(io.BytesIO(body)))


def _unframe(buffer: Bytes, at: Indices, messages: Messages) -> tuple[Indices, Indices, NDArray[np.bool_]]:
    found = numbers_at(buffer, at, f"V{_MESSAGE.itemsize}").view(_MESSAGE)
    is_sound = found["kind"] == Opcode.MESSAGE.value
    is_sound &= (found["channel"] == messages["channel"]) & (found["log_time"] == messages["log_time"])
    return at + _MESSAGE.itemsize, found["length"] + _RECORD.size - _MESSAGE.itemsize, is_sound
