"""What every kind of file gives: an index of its messages, and their bytes in batches."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from dynexplore._base.jsontext import Json
from dynexplore.data.slots import Indices
from dynexplore.io.files import WatchedFile

MAX_CHUNK_BYTES = 2 << 30  # It is also the limit for a message, and for a file's own index.
BATCH_BYTES = 16 << 20
WHOLE = MAX_CHUNK_BYTES  # The limit to give ``fetch`` for a message that is needed whole.

# Where one message lies. Its time is in nanoseconds, and its ``size`` may include the record around it. In SQLite,
# ``offset`` is the ID of its row.
MESSAGE = np.dtype(
    [("log_time", "i8"), ("channel", "u4"), ("file", "i4"), ("chunk", "i4"), ("size", "u4"), ("offset", "i8")]
)
Messages = NDArray[np.void]  # Of the dtype MESSAGE.
Bytes = NDArray[np.uint8]


class Schema(NamedTuple):
    """A ``type`` of message with its ``encoding``, and its ``definition`` in a ``language``, which may be empty."""

    type: str
    encoding: str
    language: str
    definition: bytes


class Channel(NamedTuple):
    """MCAP's word for one publisher of a topic. ROS 1 calls it a connection."""

    topic: str
    schema: Schema


class MessageBatch(NamedTuple):
    """Some of the messages that were asked for: number ``rows[n]`` has ``sizes[n]`` bytes from ``starts[n]`` on."""

    rows: Indices
    buffer: Bytes
    starts: Indices
    sizes: Indices

    @classmethod
    def of(cls, rows: Indices, contents: list[bytes]) -> "MessageBatch":
        sizes = np.array([len(content) for content in contents], np.int64)
        return cls(rows, np.frombuffer(b"".join(contents), np.uint8), np.cumsum(sizes) - sizes, sizes)

    def only(self, chosen: Any) -> "MessageBatch":
        return MessageBatch(self.rows[chosen], self.buffer, self.starts[chosen], self.sizes[chosen])

    def contents(self) -> Iterator[bytes]:
        for start, size in zip(self.starts.tolist(), self.sizes.tolist(), strict=True):
            yield self.buffer[start : start + size].tobytes()


class Damage(NamedTuple):
    """Messages that were asked for and cannot be had."""

    rows: Indices
    reason: str


class MessageFile(Protocol):
    file: WatchedFile

    def fetch(self, messages: Messages, limits: Indices) -> Iterator[MessageBatch | Damage]:
        """Each message once, in any order. One that is longer than its limit, in bytes, may be cut off after that."""

    def verify(self, messages: Messages) -> None:
        """Raise unless the file is unchanged, and the checksums that cover these messages hold."""


@dataclass
class FileIndex:
    """One file. ``losses`` say what is missing from it."""

    file: MessageFile
    channels: dict[int, Channel]
    messages: Messages
    losses: list[str] = field(default_factory=list)
    metadata: Json = field(default_factory=dict)


def new_messages(**columns: Any) -> Messages:
    messages = np.zeros(len(columns["log_time"]), MESSAGE)
    for name, values in columns.items():
        messages[name] = values
    return messages


def numbers_at(buffer: Bytes, places: Indices, dtype: Any) -> NDArray[Any]:
    """The value that begins at each of these bytes. Past the buffer's end there are zeros."""
    dtype = np.dtype(dtype)
    try:
        return _at_every_byte(buffer, dtype)[places]
    except IndexError:
        longer = np.append(buffer, np.zeros(dtype.itemsize, np.uint8))
        return _at_every_byte(longer, dtype)[np.minimum(places, len(buffer))]


def _at_every_byte(buffer: Bytes, dtype: np.dtype[Any]) -> NDArray[Any]:
    return np.ndarray(max(0, len(buffer) - dtype.itemsize + 1), dtype, buffer, strides=(1,))
