"""The one pass over a recording. It keeps each chosen message's stamp and numbers, and of a picture reads the start."""

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from dynexplore._base.wording import count
from dynexplore.data.slots import Indices
from dynexplore.errors import DatasetChangedError, DatasetError
from dynexplore.formats.bags import numbers, pictures
from dynexplore.formats.bags.choosing import TopicMember
from dynexplore.formats.bags.decoders.columns import Path
from dynexplore.formats.bags.decoders.schemas import decoder_for
from dynexplore.formats.bags.examples import example_batch, members_of
from dynexplore.formats.bags.files.index import WHOLE, Batch, Damage
from dynexplore.formats.bags.files.recording import Recording, Storage, Topic
from dynexplore.formats.bags.numbers import Table
from dynexplore.formats.bags.pictures import PictureForm

HEAD_BYTES = 384  # Enough for a header, and for the start of a frame of video.
_TABLES = {
    "numbers": numbers.by_path,
    "joints": numbers.by_name,
    "frame": numbers.by_frame,
    "text": numbers.texts,
}


@dataclass
class TopicContents:
    """Arrays have an entry for each message.

    Attributes:
        stamps: In nanoseconds, or 0.
        is_sound: Whether the message could be read.
        forms: Of the sources whose rows stay in the file.
        codec: That of a video, with ``is_key`` for the frames at which decoding can begin.
    """

    topic: Topic
    stamps: Indices
    is_sound: NDArray[np.bool_]
    is_key: NDArray[np.bool_]
    tables: dict[TopicMember, Table] = field(default_factory=dict)
    forms: dict[TopicMember, PictureForm] = field(default_factory=dict)
    codec: str | None = None


@dataclass
class Contents:
    """``failures`` say why a topic that the recording has cannot be read."""

    recording: Recording
    topics: dict[str, TopicContents]
    failures: dict[str, str]


def read_contents(recording: Recording, sources: Collection[TopicMember]) -> Contents:
    """Messages that are damaged are left out, and added to the recording's losses."""
    by_topic: dict[str, list[TopicMember]] = defaultdict(list)
    for source in dict.fromkeys(sources):
        if source.topic in recording.topics:
            by_topic[source.topic].append(source)
    readers = [_TopicReader(recording.storage, recording.topics[name], own) for name, own in by_topic.items()]
    damaged: dict[str, int] = defaultdict(int)
    if sound := [reader for reader in readers if not reader.failure]:
        sizes = [len(reader.topic.messages) for reader in sound]
        messages = np.concatenate([reader.topic.messages for reader in sound])
        limits = np.repeat([HEAD_BYTES if reader.is_cut else WHOLE for reader in sound], sizes)
        firsts = np.cumsum([0, *sizes])
        for found in recording.storage.fetch(messages, limits):
            if isinstance(found, Damage):
                damaged[found.reason] += len(found.rows)
                continue
            for reader, first, stop in zip(sound, firsts, firsts[1:], strict=False):
                if len(own := np.flatnonzero((found.rows >= first) & (found.rows < stop))):
                    reader.add(found._replace(rows=found.rows - first).only(own))
    recording.losses += [f"{reason} That costs {count(lost, 'message')}." for reason, lost in damaged.items()]
    topics = {reader.topic.name: reader.finish(recording.losses) for reader in readers}
    failures = {reader.topic.name: reader.failure for reader in readers if reader.failure}
    return Contents(recording, {name: own for name, own in topics.items() if name not in failures}, failures)


class _TopicReader:
    """Takes a topic's batches. After the first error it has a ``failure``, and ignores the rest."""

    def __init__(self, storage: Storage, topic: Topic, sources: list[TopicMember]) -> None:
        self.topic, self._storage, self._sources, self.failure, self.is_cut = (
            topic,
            storage,
            sources,
            "",
            False,
        )
        size = len(topic.messages)
        self._found = TopicContents(
            topic, np.zeros(size, np.int64), np.zeros(size, bool), np.zeros(size, bool)
        )
        self._parts: dict[TopicMember, list[tuple[Indices, Table]]] = {
            s: [] for s in sources if s.kind in _TABLES
        }
        self._wanted: list[Path] = [*numbers.STAMPS, *(source.path for source in self._parts)]
        self._wanted += numbers.NAMES if any(source.kind == "joints" for source in sources) else ()
        self._wanted += [numbers.TRANSFORMS] if any(source.kind == "frame" for source in sources) else ()
        self._broken: list[int] = []
        self._attempt(self._prepare)

    def add(self, batch: Batch) -> None:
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
        self._decoder = decoder_for(self.topic.schema)
        if len(self._parts) == len(self._sources):
            return
        batch = example_batch(self._storage, self.topic)
        members = members_of(self.topic, batch)
        for source in self._sources:
            if source.kind == "long":
                if (column := members.get(source.path)) is None or column.kind != "list":
                    raise DatasetError(f"{source} is no list here.")
                self._found.forms[source] = PictureForm(
                    (int(column.counts.max()),), column.dtype.newbyteorder("=")
                )
            elif source.kind == "picture" and (codec := pictures.codec_of(members)):
                self._found.codec = codec
                self._wanted.append(pictures.DATA)
            elif source.kind == "picture":
                self._found.forms[source] = pictures.form_of(members)
        # The beginning is enough if it tells as much as the whole does.
        heads = self._decoder.decode(
            batch._replace(sizes=batch.sizes.clip(max=HEAD_BYTES)), self._wanted, is_cut=True
        )
        needed = {path for path in members if any(path[: len(own)] == own for own in self._wanted)}
        has_all = all(path in heads.members and heads.members[path].counts.all() for path in needed)
        self.is_cut = has_all and not heads.is_broken.any() and not self._parts

    def _add(self, batch: Batch) -> None:
        members, is_broken = self._decoder.decode(batch, self._wanted, is_cut=self.is_cut)
        found, size = self._found, len(batch.rows)
        found.stamps[batch.rows], found.is_sound[batch.rows] = numbers.stamps_of(members, size), ~is_broken
        self._broken += batch.rows[is_broken].tolist()
        if is_broken.any():  # Their garbage must not pass for names or lengths.
            members = {path: own._replace(counts=own.counts * ~is_broken) for path, own in members.items()}
        for source, parts in self._parts.items():
            parts.append((batch.rows, _TABLES[source.kind](members, source.path, size)))
        if found.codec:
            heads = (bytes(pictures.data_of(members, n)[:HEAD_BYTES]) for n in range(size))
            found.is_key[batch.rows] = [pictures.is_key_frame(found.codec, head) for head in heads]

    def _finish(self) -> None:
        found = self._found
        if not found.is_sound.any():
            raise DatasetError(f"none of its messages can be decoded as {self.topic.schema.type}.")
        found.tables = {source: numbers.joined(own, len(found.stamps)) for source, own in self._parts.items()}
        if found.codec:  # Only a decoder tells the size of a video.
            if not found.is_key.any():
                raise DatasetError("its video has no key frame that comes with the video's header.")
            first = self.topic._replace(messages=self.topic.messages[found.is_key][:1])
            packet = pictures.data_of(members_of(first, example_batch(self._storage, first)), 0)
            [(_, frame)] = pictures.video_frames(found.codec, [bytes(packet)], [0])
            found.forms |= {
                own: PictureForm(frame.shape, frame.dtype) for own in self._sources if own.kind == "picture"
            }
