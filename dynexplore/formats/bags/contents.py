"""The one pass over a recording. It keeps the chosen topics' stamps and numbers, and leaves pictures in the file."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from dynexplore._base.wording import count
from dynexplore.data.catalog import Field
from dynexplore.data.slots import Indices
from dynexplore.errors import DatasetChangedError, DatasetError
from dynexplore.formats.bags import numbers, pictures
from dynexplore.formats.bags.choosing import TopicMember
from dynexplore.formats.bags.decoders.columns import MemberPath, WantedPaths
from dynexplore.formats.bags.decoders.schemas import decoder_for
from dynexplore.formats.bags.examples import example_batch, members_of
from dynexplore.formats.bags.files.index import WHOLE, Damage, MessageBatch
from dynexplore.formats.bags.files.recording import Recording, Storage, Topic
from dynexplore.formats.bags.numbers import MessageTable

HEAD_BYTES = 384  # Enough for a header, and for the start of a frame of video.
_TABLES = {
    "numbers": numbers.by_path,
    "joints": numbers.by_name,
    "frame": numbers.by_frame,
    "text": numbers.texts,
}


@dataclass
class TopicContents:
    """What was read of one topic. Each array has an entry for each of its messages.

    Attributes:
        stamps: In nanoseconds, or 0.
        is_sound: Whether the message could be read.
        is_key: Whether the message is a frame of video at which decoding can begin.
        tables: The values of the sources that are kept in memory.
        forms: The form of a row, for the sources that stay in the file: pictures and long lists.
        codec: FFmpeg's name for it, if the messages are frames of a video.
    """

    topic: Topic
    stamps: Indices
    is_sound: NDArray[np.bool_]
    is_key: NDArray[np.bool_]
    tables: dict[TopicMember, MessageTable] = field(default_factory=dict)
    forms: dict[TopicMember, Field] = field(default_factory=dict)
    codec: str | None = None


@dataclass
class RecordingContents:
    """``failures`` say why a topic that the recording has cannot be read."""

    recording: Recording
    topics: dict[str, TopicContents]
    failures: dict[str, str]

    def table_of(self, source: TopicMember) -> MessageTable | None:
        topic = self.topics.get(source.topic)
        return topic.tables.get(source) if topic else None


def read_contents(recording: Recording, sources: Collection[TopicMember]) -> RecordingContents:
    """Messages that are damaged are left out, and added to the recording's losses."""
    by_topic: dict[str, list[TopicMember]] = defaultdict(list)
    for source in dict.fromkeys(sources):
        if source.topic in recording.topics:
            by_topic[source.topic].append(source)
    readers = [
        _TopicReader(recording.storage, recording.topics[name], chosen) for name, chosen in by_topic.items()
    ]
    if working := [reader for reader in readers if not reader.failure]:
        _feed(working, recording)
    topics = {reader.topic.name: reader.finish(recording.losses) for reader in readers}
    failures = {reader.topic.name: reader.failure for reader in readers if reader.failure}
    return RecordingContents(
        recording, {name: topics[name] for name in topics if name not in failures}, failures
    )


def _feed(readers: list["_TopicReader"], recording: Recording) -> None:
    """All topics are fetched together, so that no chunk is unpacked twice."""
    sizes = [len(reader.topic.messages) for reader in readers]
    messages = np.concatenate([reader.topic.messages for reader in readers])
    limits = np.repeat([HEAD_BYTES if reader.needs_only_heads else WHOLE for reader in readers], sizes)
    bounds = list(itertools.pairwise(np.cumsum([0, *sizes])))
    damaged: dict[str, int] = defaultdict(int)
    for found in recording.storage.fetch(messages, limits):
        if isinstance(found, Damage):
            damaged[found.reason] += len(found.rows)
            continue
        for reader, (first, stop) in zip(readers, bounds, strict=True):
            if len(of_topic := np.flatnonzero((found.rows >= first) & (found.rows < stop))):
                reader.add(found._replace(rows=found.rows - first).only(of_topic))
    recording.losses += [f"{reason} That costs {count(lost, 'message')}." for reason, lost in damaged.items()]


class _TopicReader:
    """Takes a topic's batches. After the first error it has a ``failure``, and ignores the rest."""

    def __init__(self, storage: Storage, topic: Topic, sources: list[TopicMember]) -> None:
        self.topic, self._storage, self._sources = topic, storage, sources
        self.failure = ""
        self.needs_only_heads = False  # Whether the first HEAD_BYTES of each message have all that is wanted.
        size = len(topic.messages)
        self._found = TopicContents(
            topic, np.zeros(size, np.int64), np.zeros(size, bool), np.zeros(size, bool)
        )
        self._parts: dict[TopicMember, list[tuple[Indices, MessageTable]]] = {
            source: [] for source in sources if source.kind in _TABLES
        }
        self._wanted: list[MemberPath] = [*numbers.STAMPS, *(source.path for source in self._parts)]
        self._wanted += numbers.NAMES if any(source.kind == "joints" for source in sources) else ()
        self._wanted += [numbers.TRANSFORMS] if any(source.kind == "frame" for source in sources) else ()
        self._broken: list[int] = []
        self._attempt(self._prepare)

    def add(self, batch: MessageBatch) -> None:
        self._attempt(lambda: self._add(batch))

    def finish(self, losses: list[str]) -> TopicContents:
        self._attempt(self._finish)
        if self._broken and not self.failure:
            losses.append(
                f"{self.topic.name} has {count(len(self._broken), 'message')} that cannot be decoded as "
                f"{self.topic.schema.type}, the first being number {min(self._broken):,}. They are left out."
            )
        return self._found

    def _attempt(self, step: Callable[[], None]) -> None:
        try:
            if not self.failure:
                step()
        except DatasetChangedError:
            raise
        except DatasetError as error:
            self.failure = f"{self.topic.name} cannot be read: {error}"

    def _prepare(self) -> None:
        """For the sources that stay in the file, learn from a few messages what they hold."""
        self._decoder = decoder_for(self.topic.schema)
        if len(self._parts) == len(self._sources):
            return
        batch = example_batch(self._storage, self.topic)
        members = members_of(self.topic, batch)
        for source in self._sources:
            if source.kind == "long":
                if (column := members.get(source.path)) is None or column.kind != "list":
                    raise DatasetError(f"{source} is no list here.")
                self._found.forms[source] = Field((int(column.counts.max()),), column.dtype.newbyteorder("="))
            elif source.kind == "picture" and (codec := pictures.codec_of(members)):
                self._found.codec = codec
                self._wanted.append(pictures.DATA)
            elif source.kind == "picture":
                self._found.forms[source] = pictures.form_of(members)
        # The beginning is enough if it tells as much as the whole does.
        heads = self._decoder.decode(
            batch._replace(sizes=batch.sizes.clip(max=HEAD_BYTES)), self._wanted, is_cut=True
        )
        needed = filter(WantedPaths(self._wanted).includes, members)
        has_all = all(path in heads.members and heads.members[path].counts.all() for path in needed)
        self.needs_only_heads = has_all and not heads.is_broken.any() and not self._parts

    def _add(self, batch: MessageBatch) -> None:
        members, is_broken = self._decoder.decode(batch, self._wanted, is_cut=self.needs_only_heads)
        found, size = self._found, len(batch.rows)
        found.stamps[batch.rows], found.is_sound[batch.rows] = numbers.stamps_of(members, size), ~is_broken
        self._broken += batch.rows[is_broken].tolist()
        if is_broken.any():  # What was decoded of those must not be taken for names or lengths.
            members = {
                path: column._replace(counts=column.counts * ~is_broken) for path, column in members.items()
            }
        for source, parts in self._parts.items():
            parts.append((batch.rows, _TABLES[source.kind](members, source.path, size)))
        if found.codec:
            heads = (bytes(pictures.data_of(members, n)[:HEAD_BYTES]) for n in range(size))
            found.is_key[batch.rows] = [pictures.is_key_frame(found.codec, head) for head in heads]

    def _finish(self) -> None:
        found = self._found
        if not found.is_sound.any():
            raise DatasetError(f"none of its messages can be decoded as {self.topic.schema.type}.")
        found.tables = {
            source: numbers.joined(parts, len(found.stamps)) for source, parts in self._parts.items()
        }
        if found.codec:  # Only a decoder tells the size of a video.
            if not found.is_key.any():
                raise DatasetError("its video has no key frame that comes with the video's header.")
            first = self.topic._replace(messages=self.topic.messages[found.is_key][:1])
            packet = pictures.data_of(members_of(first, example_batch(self._storage, first)), 0)
            [(_, frame)] = pictures.video_frames(found.codec, [bytes(packet)], [0])
            found.forms |= {
                source: Field(frame.shape, frame.dtype)
                for source in self._sources
                if source.kind == "picture"
            }
