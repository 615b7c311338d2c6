"""What MCAP files and ROS 1 bags share in being indexed: use the file's own index, or else scan its chunks."""

import struct
from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from dynexplore._base.jsontext import Json
from dynexplore.errors import DatasetError
from dynexplore.formats.bags.files.chunks import Chunk, ChunkedFile, Unframe, file_order
from dynexplore.formats.bags.files.index import MAX_CHUNK_BYTES, Channel, FileIndex, Messages
from dynexplore.io import files

Errors = tuple[type[Exception], ...]


class Indexer(ABC):
    """One attempt at finding the messages of a file. A format says how to read its own index, and how to scan.

    Attributes:
        MALFORMED: What parsing raises on bytes that are damaged or missing.
        REPAIR: The command that makes a sound file of one that was cut short.
    """

    MALFORMED: ClassVar[Errors] = (EOFError, OverflowError, ValueError, struct.error)
    REPAIR: ClassVar[str]

    def __init__(self, file: files.WatchedFile, stream: files.Stream) -> None:
        self.file, self.stream = file, stream
        self.chunks: list[Chunk] = []
        self.losses: list[str] = []
        self.metadata: Json = {}

    @classmethod
    def read_index(cls, file: files.WatchedFile) -> FileIndex:
        with file.open() as stream:
            indexer = cls(file, stream)
            try:
                indexer.read_own_index()
                return indexer._index()
            except cls.MALFORMED:
                indexer = cls(file, stream)  # The chunks say all that the index does, so nothing is lost yet.
            indexer.scan()
            try:
                return indexer._index()
            except cls.MALFORMED as error:
                raise DatasetError(f"{file.path} is damaged: {error}.") from error

    @abstractmethod
    def read_own_index(self) -> None:
        """Find the messages by the index that the recorder wrote. Raises one of MALFORMED if that lacks any."""

    @abstractmethod
    def scan(self) -> None:
        """Find the messages by going through the file, with ``scan_chunk`` for each chunk."""

    @abstractmethod
    def add_chunk(self, chunk: Chunk, content: bytes) -> None:
        """Add a chunk with the messages in its unpacked content. If this raises, it has added neither."""

    @abstractmethod
    def found(self) -> tuple[dict[int, Channel], Messages, Unframe]:
        """The channels, the messages without their sizes, and how to take a message out of its record."""

    def read(self, size: int, offset: int) -> bytes:
        """Raises EOFError if the file ends first, and does so before it takes any memory."""
        if not 0 <= size <= min(self.file.size - offset, MAX_CHUNK_BYTES) or offset < 0:
            raise EOFError(f"the file has no {size:,} bytes at byte {offset:,}")
        return files.read_at(self.stream, size, offset)

    def scan_chunk(self, chunk: Chunk) -> None:
        """Add a chunk's messages, or note their loss."""
        try:
            # Unpacking checks the checksum, so no later read has to.
            self.add_chunk(chunk._replace(crc=0), chunk.unpack(self.stream))
        except DatasetError as error:
            self.losses.append(f"{error} Its messages are lost.")
        except self.MALFORMED:
            self.losses.append(
                f"the chunk at byte {chunk.start:,} of {self.file.path} is damaged, and is lost."
            )

    def note_cut_short(self, kept: int) -> None:
        self.losses.append(
            f"{self.file.path} was cut short, and has no index. It is read up to byte {kept:,} of "
            f"{self.file.size:,}, where its last whole chunk ends, and what followed is lost. `{self.REPAIR}` makes "
            "a sound file of the rest."
        )

    def _index(self) -> FileIndex:
        channels, messages, unframe = self.found()
        file = ChunkedFile(self.file, self.chunks, unframe)
        return FileIndex(file, channels, self._with_sizes(messages), self.losses, self.metadata)

    def _with_sizes(self, messages: Messages) -> Messages:
        """The messages in the order of the file, each reaching up to the next. ValueError if they cannot lie there."""
        for chunk in self.chunks:
            is_whole = chunk.compression or chunk.stored == chunk.size
            if not is_whole or chunk.start + chunk.stored > self.file.size or chunk.size > MAX_CHUNK_BYTES:
                raise ValueError(f"it has a chunk of {chunk.size:,} bytes at byte {chunk.start:,}")
        messages = messages.take(file_order(messages))
        offsets = messages["offset"]
        ends = np.array([chunk.size for chunk in self.chunks], np.int64)[messages["chunk"]]
        if ((offsets < 0) | (offsets >= ends)).any():
            raise ValueError("it puts a message outside its chunk")
        is_followed = messages["chunk"][1:] == messages["chunk"][:-1]
        ends[:-1][is_followed] = offsets[1:][is_followed]
        messages["size"] = ends - offsets
        return messages
