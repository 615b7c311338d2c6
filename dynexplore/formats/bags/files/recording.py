"""A recording: the topics of one file, or of all the files into which it was split."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np
import zstandard
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from dynexplore._base.jsontext import Json
from dynexplore._base.wording import count
from dynexplore.data.slots import Indices
from dynexplore.errors import DatasetChangedError, DatasetError
from dynexplore.formats.assembly import dig
from dynexplore.formats.bags import finding
from dynexplore.formats.bags.files import mcap_file, ros1_file, sqlite_file
from dynexplore.formats.bags.files.index import (
    WHOLE,
    Damage,
    FileIndex,
    MessageBatch,
    MessageFile,
    Messages,
    Schema,
)
from dynexplore.io import files

MAX_METADATA_BYTES = 16 << 20
_FORMATS = {
    finding.MCAP_MAGIC: mcap_file.McapIndexer.read_index,
    finding.ROS1_MAGIC: ros1_file.Ros1Indexer.read_index,
    finding.SQLITE_MAGIC: sqlite_file.read_index,
}


class Topic(NamedTuple):
    """Its ``messages`` are in the order in which they were logged."""

    name: str
    schema: Schema
    messages: Messages


@dataclass(frozen=True, eq=False)
class Storage:
    """The files of a recording. With ``compresses_messages``, each message in them is a zstd frame."""

    parts: Sequence[MessageFile]
    compresses_messages: bool

    @property
    def identity(self) -> object:
        return [part.file.identity for part in self.parts]

    def fetch(self, messages: Messages, limits: Indices | int = WHOLE) -> Iterator[MessageBatch | Damage]:
        """As ``MessageFile.fetch``."""
        limits = np.broadcast_to(WHOLE if self.compresses_messages else limits, len(messages))
        for part, rows in self._by_part(messages):
            for found in part.fetch(messages.take(rows), limits[rows]):
                found = found._replace(rows=rows[found.rows])
                if self.compresses_messages and isinstance(found, MessageBatch):
                    yield from _unpacked(found, part)
                else:
                    yield found

    def verify(self, messages: Messages) -> None:
        for part, rows in self._by_part(messages):
            part.verify(messages.take(rows))

    def _by_part(self, messages: Messages) -> Iterator[tuple[MessageFile, Indices]]:
        for number in np.flatnonzero(np.bincount(messages["file"])).tolist():
            yield self.parts[number], np.flatnonzero(messages["file"] == number)


class _FolderMetadata(NamedTuple):
    """What we use of a ROS 2 folder's metadata.yaml."""

    file_names: Sequence[str] = ()
    message_count: int = 0
    compresses_messages: bool = False
    custom_data: Json | None = None


@dataclass
class Recording:
    """``topics`` has only the topics that have a message. ``losses`` say what is missing from the files."""

    id: str
    storage: Storage
    topics: dict[str, Topic]
    losses: list[str]
    metadata: Json


def open_recording(found: finding.Found) -> Recording:
    """Reads the indexes, and no message. DatasetError if no file can be read."""
    losses: list[str] = []
    declared = _read_metadata(found.metadata, losses) if found.metadata else _FolderMetadata()
    indexes = []
    for path in _listed_files(found, declared.file_names, losses):
        try:
            indexes.append(_read_index(path))
            losses += indexes[-1].losses
        except DatasetChangedError:
            raise
        except (DatasetError, FileNotFoundError, PermissionError) as error:
            losses.append(str(error))
    if not (total := sum(len(index.messages) for index in indexes)):
        raise DatasetError(" ".join(losses) or f"{found.metadata or found.files[0]} has no messages.")
    if not losses and declared.message_count > total:
        counted = count(declared.message_count, "message")
        losses.append(f"{found.metadata} counts {counted}, but its files have {total:,}.")
    metadata = {name: value for index in indexes for name, value in index.metadata.items()}
    metadata |= declared.custom_data or {}
    storage = Storage([index.file for index in indexes], declared.compresses_messages)
    return Recording(found.id, storage, _topics(indexes, losses), losses, metadata)


def _listed_files(found: finding.Found, names: Sequence[str], losses: list[str]) -> list[Path]:
    """The files that the metadata lists. Any other in the folder is a copy or a repair, and would repeat messages."""
    present, listed, absent = {path.name: path for path in found.files}, [], []
    for name in dict.fromkeys(names):
        if path := present.get(name.removesuffix(".zstd")) or present.get(name):
            listed.append(path)
        else:
            absent.append(name)
    if listed or not present:  # If there are files and it lists none of them, they were renamed.
        losses += [f"{found.metadata} lists {name}, which is missing." for name in absent]
    return listed or found.files


def _read_index(path: Path) -> FileIndex:
    if path.suffix == ".zstd":
        raise DatasetError(
            f"{path} is compressed as a whole, so it cannot be read in place. Run `zstd -d` on it."
        )
    file = files.open_whole(path)
    with file.open() as stream:
        head = files.read_at(stream, 16, 0)
    for magic, read_index in _FORMATS.items():
        if head.startswith(magic):
            return read_index(file)
    raise DatasetError(f"{path} is damaged, or is no MCAP file or ROS bag. It starts with {head!r}.")


def _read_metadata(path: Path, losses: list[str]) -> _FolderMetadata:
    """Damage to it is a loss and no error, since the messages can be read without it."""
    try:
        if path.stat().st_size > MAX_METADATA_BYTES:
            raise ValueError(f"it is over the limit of {MAX_METADATA_BYTES:,} bytes")
        entries = dig(_parsed_without_topics(path.read_bytes()), "rosbag2_bagfile_information")
        custom = entries.get("custom_data") or {}
        return _FolderMetadata(
            [PurePosixPath(name).name for name in entries["relative_file_paths"] if isinstance(name, str)],
            entries["message_count"] if isinstance(entries["message_count"], int) else 0,
            str(entries.get("compression_mode")).lower() == "message",
            {str(key): value for key, value in custom.items() if isinstance(value, str)},
        )
    except (YAMLError, AttributeError, KeyError, TypeError, ValueError, RecursionError) as error:
        losses.append(
            f"{path} is damaged ({type(error).__name__}), so a missing file would go unnoticed. "
            "`ros2 bag reindex` writes it again."
        )
        return _FolderMetadata()


def _parsed_without_topics(text: bytes) -> Any:
    """The list of topics is nearly all of the file, and parsing it would take longer than reading the recording."""
    lines, is_skipped = [], False
    for line in text.splitlines():
        if line[:2].isspace() and line[2:3].isalpha():  # A key of the second level.
            is_skipped = line[2:].startswith((b"topics_with_message_count", b"files:"))
        if not is_skipped:
            lines.append(line)
    return YAML(typ="safe").load(b"\n".join(lines))


def _topics(indexes: Sequence[FileIndex], losses: list[str]) -> dict[str, Topic]:
    """Joins the channels of each topic, which has one for each publisher and each file."""
    parts: dict[str, dict[Schema, list[Messages]]] = defaultdict(lambda: defaultdict(list))
    for number, index in enumerate(indexes):
        index.messages["file"] = number
        for messages in _by_channel(index.messages):
            if (channel := index.channels.get(int(messages["channel"][0]))) is None:
                lost = count(len(messages), "message")
                losses.append(f"{index.file.file.path} has {lost} of a topic that it lacks.")
                continue
            by_schema = parts[channel.topic]
            schema = next(
                (known for known in by_schema if _is_one_ros1_type(known, channel.schema)), channel.schema
            )
            by_schema[schema].append(messages)
    return {name: _topic(name, by_schema, losses) for name, by_schema in sorted(parts.items())}


def _by_channel(messages: Messages) -> list[Messages]:
    messages = messages.take(np.argsort(messages["channel"], kind="stable"))
    return np.split(messages, np.flatnonzero(np.diff(messages["channel"])) + 1) if len(messages) else []


def _is_one_ros1_type(a: Schema, b: Schema) -> bool:
    """Publishers of one ROS 1 type can differ in the comments of its definition."""
    return a.type == b.type and a.encoding == b.encoding == "ros1"


def _topic(name: str, by_schema: dict[Schema, list[Messages]], losses: list[str]) -> Topic:
    """The messages of the schema that most of the topic's have."""
    counts = {schema: sum(map(len, parts)) for schema, parts in by_schema.items()}
    schema = max(counts, key=counts.__getitem__)
    if others := sum(counts.values()) - counts[schema]:
        losses.append(
            f"{name} has {count(others, 'message')} of another schema than the rest, which are left out."
        )
    messages = np.concatenate(by_schema[schema]) if len(by_schema[schema]) > 1 else by_schema[schema][0]
    if (np.diff(messages["log_time"]) < 0).any():
        messages = messages.take(np.argsort(messages["log_time"], kind="stable"))
    return Topic(name, schema, messages)


def _unpacked(batch: MessageBatch, part: MessageFile) -> Iterator[MessageBatch | Damage]:
    contents, is_sound, decompressor = [], np.ones(len(batch.rows), bool), zstandard.ZstdDecompressor()
    for number, content in enumerate(batch.contents()):
        try:
            if not 0 <= zstandard.frame_content_size(content) <= WHOLE:
                raise zstandard.ZstdError
            contents.append(decompressor.decompress(content))
        except zstandard.ZstdError:
            is_sound[number] = False
    if contents:
        yield MessageBatch.of(batch.rows[is_sound], contents)
    if not is_sound.all():
        yield Damage(
            batch.rows[~is_sound], f"{part.file.path} has a message that cannot be unpacked as zstd."
        )
