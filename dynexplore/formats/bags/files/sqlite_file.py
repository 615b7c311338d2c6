"""ROS 2's SQLite files."""

import secrets
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import apsw
import numpy as np

from dynexplore.data.slots import Indices
from dynexplore.errors import DatasetError
from dynexplore.formats.bags.files.index import (
    BATCH_BYTES,
    Channel,
    Damage,
    FileIndex,
    MessageBatch,
    Messages,
    Schema,
    new_messages,
)
from dynexplore.io import files

PAGE_SIZE_AT = 16  # The place in the header of the two bytes that give the size of a page.
ROWS_PER_QUERY = 20_000
# A message of fewer bytes than this is fetched whole, even if only its beginning is needed.
HEAD_FROM = 16 << 10


def read_index(file: files.WatchedFile) -> FileIndex:
    rows, losses = list[Any](), []
    with _connected(file) as database:
        definitions = {}
        if database.table_exists("main", "message_definitions"):  # ROS 2 writes it since Iron.
            query = "SELECT topic_type, encoding, CAST(encoded_message_definition AS BLOB) FROM message_definitions"
            definitions = {type: (language, text) for type, language, text in database.execute(query) if text}
        topics = database.execute("SELECT id, name, type, serialization_format FROM topics")
        channels = {
            id: Channel(str(topic), Schema(str(type), str(encoding), *definitions.get(type, ("", b""))))
            for id, topic, type, encoding in topics
        }
        try:
            rows.extend(database.execute("SELECT id, topic_id, timestamp, length(data) FROM messages"))
        except apsw.CorruptError:
            losses.append(
                f"{file.path} is damaged or was cut short. Its first {len(rows):,} messages are read, and the rest "
                "are lost. `sqlite3 FILE .recover` may find more."
            )
    if (log := file.path.with_name(f"{file.path.name}-wal")).exists() and log.stat().st_size:
        losses.append(
            f"{file.path} was not closed, and its latest messages are in {log.name}, which is not read. "
            "`sqlite3 FILE 'PRAGMA wal_checkpoint(TRUNCATE)'` brings them in."
        )
    try:
        ids, channel, times, sizes = np.array(rows, np.int64).reshape(-1, 4).T
    except (TypeError, ValueError) as error:
        raise DatasetError(f"{file.path} is damaged: a message's topic or time is no number.") from error
    messages = new_messages(log_time=times, channel=channel, offset=ids, size=sizes)
    return FileIndex(SqliteFile(file), channels, messages, losses)


class SqliteFile:
    def __init__(self, file: files.WatchedFile) -> None:
        self.file = file

    def fetch(self, messages: Messages, limits: Indices) -> Iterator[MessageBatch | Damage]:
        is_cut = messages["size"] > np.maximum(limits, HEAD_FROM)
        sizes = np.where(is_cut, limits, messages["size"])
        with _connected(self.file) as database:
            for rows, read in ((np.flatnonzero(~is_cut), _whole), (np.flatnonzero(is_cut), _beginnings)):
                rows = rows[np.argsort(messages["offset"][rows], kind="stable")]
                queries = np.cumsum(sizes[rows]) // BATCH_BYTES + np.arange(len(rows)) // ROWS_PER_QUERY
                for asked in np.split(rows, np.flatnonzero(np.diff(queries)) + 1) if len(rows) else ():
                    yield from self._fetched(database, read, asked, messages["offset"], sizes)

    def verify(self, messages: Messages) -> None:
        with self.file.open():  # SQLite has no checksums, so this only checks that the file is unchanged.
            return

    def _fetched(
        self, database: apsw.Connection, read: Any, rows: Indices, ids: Indices, sizes: Indices
    ) -> Iterator[MessageBatch | Damage]:
        """After an error, each half is tried alone, so that only the damaged messages are lost."""
        try:
            contents = read(database, ids[rows].tolist(), sizes[rows].tolist())
        except (apsw.Error, KeyError) as error:
            if len(rows) == 1:
                yield Damage(rows, f"message {ids[rows[0]]:,} of {self.file.path} is damaged ({error}).")
                return
            for half in np.array_split(rows, 2):
                yield from self._fetched(database, read, half, ids, sizes)
        else:
            yield MessageBatch.of(rows, contents)


def _whole(database: apsw.Connection, ids: list[int], sizes: list[int]) -> list[bytes]:
    query = "SELECT id, CAST(data AS BLOB) FROM messages WHERE id IN (SELECT value FROM json_each(?))"
    rows: Any = database.execute(query, (str(ids),)).fetchall()
    found = dict(rows)
    return [found[id] for id in ids]


def _beginnings(database: apsw.Connection, ids: list[int], sizes: list[int]) -> list[bytes]:
    contents = []
    for id, size in zip(ids, sizes, strict=True):
        with database.blob_open("main", "messages", "data", id, False) as blob:
            contents.append(blob.read(size))
    return contents


@contextmanager
def _connected(file: files.WatchedFile) -> Iterator[apsw.Connection]:
    """Read-only, with no lock taken and no journal made."""
    with file.open() as stream, ExitStack() as stack:
        address, system = "file:stream", None
        page = int.from_bytes(files.read_at(stream, 2, PAGE_SIZE_AT))
        # A last page that was cut short is hidden, since SQLite would fill it up with zeros. A size of 1 means 64 KiB.
        size = file.size - file.size % (page if page > 1 else 1 << 16)
        if files.is_remote(file.path) or size < file.size:
            stack.callback(_StreamSystem(system := secrets.token_hex(8), stream, size).unregister)
        else:
            address = file.path.as_uri()
        flags = apsw.SQLITE_OPEN_READONLY | apsw.SQLITE_OPEN_URI
        try:
            with closing(apsw.Connection(f"{address}?immutable=1", flags, system)) as database:
                database.config(apsw.SQLITE_DBCONFIG_ENABLE_VIEW, 0)  # A view could be a query without end.
                # Otherwise SQLite refuses a file that was cut short.
                database.pragma("writable_schema", True)
                yield database
        except (apsw.Error, UnicodeDecodeError) as error:
            raise DatasetError(f"{file.path} is damaged, or is no ROS 2 recording ({error}).") from error


class _StreamSystem(apsw.VFS):
    """A file system for SQLite whose only file is the first ``size`` bytes of a stream."""

    def __init__(self, name: str, stream: files.Stream, size: int) -> None:
        super().__init__(name, "")
        self._file = _StreamFile(stream, size)

    def xOpen(self, name: Any, flags: list[int]) -> Any:
        return self._file


class _StreamFile:
    def __init__(self, stream: files.Stream, size: int) -> None:
        self._stream, self._size = stream, size

    def xRead(self, amount: int, offset: int) -> bytes:
        return files.read_at(self._stream, amount, offset)

    def xFileSize(self) -> int:
        return self._size

    def xSectorSize(self) -> int:
        return 4096

    def xDeviceCharacteristics(self) -> int:
        return 0

    def xFileControl(self, operation: int, pointer: int) -> bool:
        return False

    def xClose(self) -> None:
        return
