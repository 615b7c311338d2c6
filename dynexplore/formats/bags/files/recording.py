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

from dynexplore._base import jsontext
from dynexplore._base.jsontext import Json
from dynexplore._base.wording import count
from dynexplore.data.slots import Indices
from dynexplore.errors import DatasetChangedError, DatasetError
from dynexplore.formats.assembly import dig
from dynexplore.formats.bags import finding
from dynexplore.formats.bags.files import mcap_file, ros1_file, sqlite_file
from dynexplore.formats.bags.files.index import WHOLE, Batch, Damage, FileIndex, MessageFile, Messages, Schema
from dynexplore.io import files

MAX_METADATA_BYTES = 16 << 20
_FORMATS = {
    finding.MCAP_MAGIC: mcap_file.read_index,
    finding.ROS1_MAGIC: ros1_file.read_index,
    finding.SQLITE_MAGIC: sqlite_file.read_index,
}


class Topic(NamedTuple):
    """Its ``messages`` are in the order in which they were logged."""

    name: str
    schema: Schema
    messages: Messages


@dataclass(frozen=True, eq=False)
class Storage:
    """The files of a recording. With ``is_packed``, each message in them is compressed by itself."""

    parts: Sequence[MessageFile]
    is_packed: bool

    @property
    def identity(self) -> object:
        return [part.file.identity for part in self.parts]

    def fetch(self, messages: Messages, limits: Indices | int = WHOLE) -> Iterator[Batch | Damage]:
        """As ``MessageFile.fetch``."""
        limits = np.broadcast_to(WHOLE if self.is_packed else limits, len(messages))
        for part, rows in self._by_part(messages):
            for found in part.fetch(messages.take(rows), limits[rows]):
                found = found._replace(rows=rows[found.rows])
                yield from _unpacked(found, part) if self.is_packed and isinstance(found, Batch) else [found]

    def verify(self, messages: Messages) -> None:
        for part, rows in self._by_part(messages):
            part.verify(messages.take(rows))

    def _by_part(self, messages: Messages) -> Iterator[tuple[MessageFile, Indices]]:
        for number in np.flatnonzero(np.bincount(messages["file"])).tolist():
            yield self.parts[number], np.flatnonzero(messages["file"] == number)


@dataclass
class Recording:
    """``topics`` has those with a message. ``losses`` say what is missing."""

    id: str
    storage: Storage
    topics: dict[str, Topic]
    losses: list[str]
    metadata: Json


def open_recording(found: finding.Found) -> Recording:
    """Reads the indexes, and no message. DatasetError if no file can be read."""
    losses: list[str] = []
    said = _read_metadata(found.metadata, losses) if found.metadata else {}
    indexes = []
    for path in _listed_files(found, said.get("relative_file_paths", ()), losses):
        try:
            indexes.append(_read_index(path))
            losses += indexes[-1].losses
        except DatasetChangedError:
            raise
        except (DatasetError, FileNotFoundError, PermissionError) as error:
            losses.append(str(error))
    if not (total := sum(len(index.messages) for index in indexes)):
        raise DatasetError(" ".join(losses) or f"{found.metadata or found.files[0]} has no messages.")
    if not losses and isinstance(declared := said.get("message_count"), int) and declared > total:
        losses.append(f"{found.metadata} counts {count(declared, 'message')}, but its files have {total:,}.")
    metadata = {name: value for index in indexes for name, value in index.metadata.items()}
    metadata |= custom if isinstance(custom := said.get("custom_data"), dict) else {}
    storage = Storage(
        [index.file for index in indexes], str(said.get("compression_mode")).lower() == "message"
    )
    return Recording(found.id, storage, _topics(indexes, losses), losses, metadata)


def _listed_files(found: finding.Found, written: Sequence[str], losses: list[str]) -> list[Path]:
    """Any other file in the folder is a copy or a repair, and would give messages twice."""
    present, listed, absent = {path.name: path for path in found.files}, [], []
    for name in dict.fromkeys(PurePosixPath(own).name for own in written):
        if path := present.get(name.removesuffix(".zstd")) or present.get(name):
            listed.append(path)
        else:
            absent.append(name)
    if listed or not present:  # Otherwise the files were renamed.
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


def _read_metadata(path: Path, losses: list[str]) -> Json:
    """What we use of a ROS 2 folder's metadata. Its messages can be read without."""
    try:
        if path.stat().st_size > MAX_METADATA_BYTES:
            raise ValueError(f"it is over the limit of {MAX_METADATA_BYTES:,} bytes")
        whole = dig(_without_topics(path.read_bytes()), "rosbag2_bagfile_information")
        said = {key: whole[key] for key in ("relative_file_paths", "message_count")}
        said["relative_file_paths"] = [own for own in said["relative_file_paths"] if isinstance(own, str)]
        custom = whole.get("custom_data") or {}
        said["custom_data"] = jsontext.plain(
            {str(k): v for k, v in custom.items() if isinstance(v, str)}, "it"
        )
        return said | {"compression_mode": whole.get("compression_mode") or ""}
    except (YAMLError, AttributeError, KeyError, TypeError, ValueError, RecursionError) as error:
        losses.append(
            f"{path} is damaged ({type(error).__name__}), so a missing file would go unnoticed. "
            "`ros2 bag reindex` writes it again."
        )
        return {}


def _without_topics(text: bytes) -> Any:
    """The list of topics is nearly all of the file, and to parse it would take longer than to read the recording."""
    lines, is_skipped = [], False
    for line in text.splitlines():
        if line[:2].isspace() and line[2:3].isalpha():  # A key of the second level.
            is_skipped = line[2:].startswith((b"topics_with_message_count", b"files:"))
        lines += [] if is_skipped else [line]
    return YAML(typ="safe").load(b"\n".join(lines))


def _topics(indexes: Sequence[FileIndex], losses: list[str]) -> dict[str, Topic]:
    """A topic has a channel for each publisher, and in each file."""
    parts: dict[str, dict[Schema, list[Messages]]] = defaultdict(lambda: defaultdict(list))
    for number, index in enumerate(indexes):
        index.messages["file"] = number
        order = np.argsort(index.messages["channel"], kind="stable")
        messages = index.messages.take(order)
        for own in np.split(messages, np.flatnonzero(np.diff(messages["channel"])) + 1) if len(order) else ():
            if (channel := index.channels.get(int(own["channel"][0]))) is None:
                losses.append(
                    f"{index.file.file.path} has {count(len(own), 'message')} of a topic that it lacks."
                )
                continue
            # Publishers of one ROS 1 type can differ in the comments of its definition.
            alike = (
                own
                for own in parts[channel.topic]
                if own[:2] == channel.schema[:2] and own.encoding == "ros1"
            )
            parts[channel.topic][next(alike, channel.schema)].append(own)
    topics = {}
    for name, by_schema in sorted(parts.items()):
        schema = max(by_schema, key=lambda own: sum(map(len, by_schema[own])))
        if others := sum(len(part) for own in by_schema if own != schema for part in by_schema[own]):
            losses.append(
                f"{name} has {count(others, 'message')} of another schema than the rest, which are left out."
            )
        messages = np.concatenate(by_schema[schema]) if len(by_schema[schema]) > 1 else by_schema[schema][0]
        if (np.diff(messages["log_time"]) < 0).any():
            messages = messages.take(np.argsort(messages["log_time"], kind="stable"))
        topics[name] = Topic(name, schema, messages)
    return topics


def _unpacked(batch: Batch, part: MessageFile) -> Iterator[Batch | Damage]:
    contents, is_sound, decompressor = [], np.ones(len(batch.rows), bool), zstandard.ZstdDecompressor()
    for number, content in enumerate(batch.contents()):
        try:
            if not 0 <= zstandard.frame_content_size(content) <= WHOLE:
                raise zstandard.ZstdError
            contents.append(decompressor.decompress(content))
        except zstandard.ZstdError:
            is_sound[number] = False
    if contents:
        yield Batch.of(batch.rows[is_sound], contents)
    if not is_sound.all():
        yield Damage(
            batch.rows[~is_sound], f"{part.file.path} has a message that cannot be unpacked as zstd."
        )
