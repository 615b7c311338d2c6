"""From a recording's contents to the streams of messages that feed each field."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from dynexplore._base.wording import count, some
from dynexplore.data.slots import Indices
from dynexplore.errors import DatasetError
from dynexplore.formats.bags.choosing import TopicMember
from dynexplore.formats.bags.contents import Contents, TopicContents
from dynexplore.formats.bags.numbers import Table
from dynexplore.formats.bags.timing import Stream, usable_stamps

LOST_FRAME_PERIODS = 1.5

Labels = Mapping[TopicMember, tuple[str, ...]]


class Feed(NamedTuple):
    """A stream that fills these ``channels`` of a source, from these ``columns`` of its table."""

    stream: Stream
    channels: Sequence[int] = ()
    columns: Sequence[int] = ()


class Streams:
    """Those of one recording.

    Attributes:
        whole: For each topic that could be read, all of its sound messages.
        notes: What there is to say of a topic, by the topic and the kind of remark.
    """

    def __init__(self, contents: Contents, clock: str) -> None:
        self.contents, self.whole, self.notes = contents, dict[str, Stream](), dict[tuple[str, str], str]()
        for name, own in contents.topics.items():
            logged = own.topic.messages["log_time"]
            stamps = usable_stamps(logged, own.stamps, own.is_sound)
            if stamps is None and own.stamps.any() and clock == "header":
                self.notes[name, "stamps"] = "its stamps never change, so it goes by the log's time"
            whole = Stream.of(name, logged, stamps if clock == "header" else None, own.is_sound)
            if own.codec:
                whole = self._decodable(whole, own, Stream.of(name, logged, stamps, own.is_sound))
            self.whole[name] = whole

    def feeds(self, source: TopicMember, labels: Labels) -> list[Feed]:
        """DatasetError if the recording does not have the source."""
        if source.topic not in self.whole:
            absent = f"{self.contents.recording.id} has no message of {source.topic}."
            raise DatasetError(self.contents.failures.get(source.topic, absent))
        whole = self.whole[source.topic]
        if (table := self.contents.topics[source.topic].tables.get(source)) is None:
            return [Feed(whole)]
        wanted, found = labels[source], usual_labels(source, table)
        if source.kind == "frame" and not found:
            raise DatasetError(f"{self.contents.recording.id} has no transform for {source}.")
        if lacking := [label for label in wanted if label not in found]:
            raise DatasetError(f"{source} lacks {some(lacking)}. It has {some(found, 20)}.")
        if (extra := [label for label in found if label not in wanted]) and not source.picks:
            if source.kind != "joints":
                raise DatasetError(
                    f"{source} has {count(len(found), 'number')}, where it usually has {len(wanted)}."
                )
            self.notes[str(source), "joints"] = (
                f"the joints {some(extra)} are left out, as most recordings lack them"
            )
        columns = [table.labels.index(label) for label in wanted]
        if source.goes_by_name:
            return _by_publisher(whole, table, columns)
        is_whole = np.asarray(table.present[:, columns].all(axis=1))
        if not source.picks:  # In a longer list, the first numbers may well mean something else.
            others = [
                n for n, label in enumerate(table.labels) if label.endswith("]") and label not in wanted
            ]
            is_whole &= ~table.present[:, others].any(axis=1)
        if not len((stream := whole.only(is_whole)).times):
            raise DatasetError(f"no message of {source} has all of {some(wanted)}.")
        if stream is not whole:
            skipped = count(len(whole.times) - len(stream.times), "message")
            self.notes[str(source), "skipped"] = (
                f"it skips {skipped} with other than the usual {len(wanted)} numbers"
            )
        return [Feed(stream, range(len(columns)), columns)]

    def is_regular(self, topic: str) -> bool:
        return any(stream.is_regular for stream in self._parts(topic))

    def period(self, topic: str) -> float | None:
        """That of the slowest of a topic's publishers."""
        return max((stream.period for stream in self._parts(topic) if stream.period), default=None)

    def _parts(self, topic: str) -> list[Stream]:
        for source, table in self.contents.topics[topic].tables.items():
            if source.goes_by_name and table.labels:
                columns = [
                    n for n, label in enumerate(table.labels) if label in (source.picks or table.labels)
                ]
                return [feed.stream for feed in _by_publisher(self.whole[topic], table, columns)]
        return [self.whole[topic]]

    def _decodable(self, whole: Stream, own: TopicContents, stamped: Stream) -> Stream:
        """A frame of video needs all those since its key frame. Only a gap in the stamps shows that one is missing."""
        is_cut_off = ~own.is_sound
        if stamped.period:
            is_cut_off[stamped.numbers[1:][np.diff(stamped.times) > LOST_FRAME_PERIODS * stamped.period]] = (
                True
            )
        keys, losses = keys_of(own), np.cumsum(is_cut_off)
        is_decodable = (keys >= 0) & (losses == losses[keys])
        if lost := int(np.sum(own.is_sound & ~is_decodable)):
            said = f"it skips {count(lost, 'frame')} of video, from the start or from a gap until the next key frame"
            self.notes[whole.topic, "video"] = said
        return whole.only(is_decodable)


def keys_of(contents: TopicContents) -> Indices:
    """For each message of a video, the latest key frame up to it, or -1."""
    return np.maximum.accumulate(np.where(contents.is_key, np.arange(len(contents.is_key)), -1))


def usual_labels(source: TopicMember, table: Table) -> tuple[str, ...]:
    """Every joint that is ever named. Of other numbers, those that most messages have."""
    counts = np.count_nonzero(table.present, axis=0)
    enough = 1 if source.kind == "joints" or source.picks else max(1, counts.max(initial=0) // 2 + 1)
    return tuple(label for label, own in zip(table.labels, counts, strict=True) if own >= enough)


def _by_publisher(whole: Stream, table: Table, columns: list[int]) -> list[Feed]:
    """An arm and its gripper often publish on one topic, each naming its own joints. Each is then a stream."""
    alike: dict[bytes, list[int]] = defaultdict(list)
    for channel, column in enumerate(columns):
        alike[table.present[:, column].tobytes()].append(channel)
    feeds = []
    for channels in alike.values():
        own = [columns[channel] for channel in channels]
        name = f"{whole.topic}[{some([table.labels[column] for column in own], 2)}]"
        feeds.append(Feed(whole.only(table.present[:, own[0]], name), channels, own))
    return feeds
