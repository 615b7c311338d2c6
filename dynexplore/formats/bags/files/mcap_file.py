"""The records of an MCAP file, as far as they tell where its messages lie."""

import io
import struct
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import numpy as np
from mcap import records
from mcap.data_stream import ReadDataStream
from mcap.exceptions import McapError
from mcap.opcode import Opcode
from numpy.typing import NDArray

from dynexplore.data.slots import Indices
from dynexplore.formats.bags.files.chunks import Chunk, Unframe
from dynexplore.formats.bags.files.index import (
    BATCH_BYTES,
    Bytes,
    Channel,
    Messages,
    Schema,
    new_messages,
    numbers_at,
)
from dynexplore.formats.bags.files.indexing import Errors, Indexer
from dynexplore.formats.bags.finding import MCAP_MAGIC
from dynexplore.io import files

_RECORD = struct.Struct("<BQ")  # Its kind and its length.
_FOOTER = struct.Struct("<B8xQ8xI8s")  # Its kind, the summary's start and checksum, and the magic.
_CHUNK = struct.Struct("<16xQII")  # Its size, its checksum and the length of its compression's name.
_MESSAGE_START = struct.Struct("<H4xq")  # Its channel, and when it was logged.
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


class McapIndexer(Indexer):
    MALFORMED: ClassVar[Errors] = (*Indexer.MALFORMED, McapError)
    REPAIR = "mcap recover"

    def __init__(self, file: files.WatchedFile, stream: files.Stream) -> None:
        super().__init__(file, stream)
        self._schemas: dict[int, records.Schema] = {}
        self._channels: dict[int, records.Channel] = {}
        self._messages: list[Messages] = [new_messages(log_time=[])]

    def found(self) -> tuple[dict[int, Channel], Messages, Unframe]:
        channels = {}
        for number, channel in self._channels.items():
            schema = self._schemas.get(channel.schema_id)
            name, language, definition = (
                (schema.name, schema.encoding, schema.data) if schema else ("", "", b"")
            )
            channels[number] = Channel(
                channel.topic, Schema(name, channel.message_encoding, language, definition)
            )
        return channels, np.concatenate(self._messages), _unframe

    def read_own_index(self) -> None:
        """The footer leads to the summary, which has the schemas, the channels and the place of each chunk."""
        end = self.file.size - _FOOTER.size
        kind, start, crc, magic = _FOOTER.unpack(footer := self.read(_FOOTER.size, end))
        if kind != Opcode.FOOTER or magic != MCAP_MAGIC or not start:
            raise ValueError("the file has no summary")
        summary = self.read(end - start, start)
        if crc and zlib.crc32(footer[:-12], zlib.crc32(summary)) != crc:  # It covers the footer up to itself.
            raise ValueError("the summary fails its checksum")
        listed, declared = [], None
        for kind, _, body in _records(summary):
            if kind == Opcode.CHUNK_INDEX:
                listed.append(_parsed(records.ChunkIndex, body))
            elif kind == Opcode.STATISTICS:
                declared = _parsed(records.Statistics, body).message_count
            elif kind == Opcode.METADATA_INDEX:
                entry = _parsed(records.MetadataIndex, body)
                self._note(Opcode.METADATA, self.read(entry.length, entry.offset)[_RECORD.size :])
            else:
                self._note(kind, body)
        messages = self._read_message_indexes(listed)
        known = [
            number
            for number, channel in self._channels.items()
            if not channel.schema_id or channel.schema_id in self._schemas
        ]
        has_all = listed and declared in (None, len(messages))
        if not has_all or not np.isin(messages["channel"], known).all():
            raise ValueError("the summary leaves messages out")
        self._messages = [messages]

    def _read_message_indexes(self, listed: list[records.ChunkIndex]) -> Messages:
        """Each chunk is followed by the time and place of its messages, channel by channel."""
        entries, owners = [], []
        for number, chunk in enumerate(listed):
            if not chunk.message_index_length and chunk.message_end_time:
                raise ValueError("a chunk has no index")
            self.chunks.append(self._chunk_at(chunk.chunk_start_offset + _RECORD.size))
            following = self.read(chunk.message_index_length, chunk.chunk_start_offset + chunk.chunk_length)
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
                kind, length = _RECORD.unpack(self.read(_RECORD.size, at))
                if not kind or (end := at + _RECORD.size + length) > self.file.size:
                    raise EOFError
                if loose and (kind == Opcode.CHUNK or at - loose[0][2] > BATCH_BYTES):
                    self._add_loose(loose, at)
                if kind == Opcode.CHUNK:
                    self.scan_chunk(self._chunk_at(at + _RECORD.size))
                elif kind == Opcode.MESSAGE:
                    loose.append((*_MESSAGE_START.unpack(self.read(_MESSAGE_START.size, end - length)), at))
                elif kind in (Opcode.SCHEMA, Opcode.CHANNEL, Opcode.METADATA):
                    self._note(kind, self.read(length, end - length))
                at = end
        except self.MALFORMED:
            self.note_cut_short(at)
        if loose:
            self._add_loose(loose, at)

    def add_chunk(self, chunk: Chunk, content: bytes) -> None:
        found = []
        for kind, at, body in _records(content):
            if kind == Opcode.MESSAGE:
                found.append((*_MESSAGE_START.unpack_from(body), at))
            else:
                self._note(kind, body)
        self._add(chunk, found)

    def _add_loose(self, loose: list[tuple[int, ...]], end: int) -> None:
        """Add messages that lie outside any chunk, and empty the list. Their stretch of the file serves as a chunk."""
        start = loose[0][2]
        found = [(channel, time, at - start) for channel, time, at in loose]
        self._add(Chunk(start, end - start, end - start), found)
        loose.clear()

    def _add(self, chunk: Chunk, found: Sequence[tuple[int, ...]]) -> None:
        """``found`` has each message's channel, time and place in the chunk."""
        channels, times, offsets = np.array(found, np.int64).reshape(-1, 3).T
        self._messages.append(
            new_messages(log_time=times, channel=channels, offset=offsets, chunk=len(self.chunks))
        )
        self.chunks.append(chunk)

    def _chunk_at(self, at: int) -> Chunk:
        head = files.read_at(self.stream, _CHUNK.size + 40, at)  # Enough for that name, and a size after it.
        size, crc, letters = _CHUNK.unpack_from(head)
        name, stored = struct.unpack_from(f"<{letters}sQ", head, _CHUNK.size)
        return Chunk(at + _CHUNK.size + letters + 8, stored, size, name.decode(), crc)

    def _note(self, kind: int, body: Any) -> None:
        """Keep a schema, a channel or the user's metadata. ROS 2's own record only repeats metadata.yaml."""
        if kind == Opcode.SCHEMA:
            schema = _parsed(records.Schema, body)
            self._schemas[schema.id] = schema
        elif kind == Opcode.CHANNEL:
            channel = _parsed(records.Channel, body)
            self._channels[channel.id] = channel
        elif kind == Opcode.METADATA and (entry := _parsed(records.Metadata, body)).name != "rosbag2":
            self.metadata[entry.name] = entry.metadata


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
