"""A recording's messages in the order of time: all of each topic, and those that can fill each field."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from dynexplore._base.wording import count, some
from dynexplore.data.slots import Indices
from dynexplore.errors import DatasetError
from dynexplore.formats.bags.choosing import TopicMember
from dynexplore.formats.bags.contents import RecordingContents, TopicContents
from dynexplore.formats.bags.numbers import MessageTable
from dynexplore.formats.bags.timing import MessageStream, usable_stamps

LOST_FRAME_PERIODS = 1.5  # A longer gap between two frames of video means that one was lost.

Labels = Mapping[TopicMember, tuple[str, ...]]  # The columns that are taken from each source's table.


class ChannelStream(NamedTuple):
    """A stream that fills these ``channels`` of a source, from these ``columns`` of its table."""

    stream: MessageStream
    channels: Sequence[int] = ()
    columns: Sequence[int] = ()


class RecordingStreams:
    """The streams of one recording.

    Attributes:
        whole: For each topic that could be read, all of its sound messages.
        notes: What there is to say of a topic, by the topic and the kind of remark.
    """

    def __init__(self, contents: RecordingContents, clock: str) -> None:
        self.contents = contents
        self.whole: dict[str, MessageStream] = {}
        self.notes: dict[tuple[str, str], str] = {}
        for name, topic in contents.topics.items():
            logged = topic.topic.messages["log_time"]
            stamps = usable_stamps(logged, topic.stamps, topic.is_sound)
            if stamps is None and topic.stamps.any() and clock == "header":
                self.notes[name, "stamps"] = "its stamps never change, so it goes by the log's time"
            whole = MessageStream.of(name, logged, stamps if clock == "header" else None, topic.is_sound)
            if topic.codec:
                whole = self._decodable(whole, topic, MessageStream.of(name, logged, stamps, topic.is_sound))
            self.whole[name] = whole

    def filling(self, source: TopicMember, labels: Labels) -> list[ChannelStream]:
        """The streams that fill a source's channels. DatasetError if the recording does not have the source."""
        if source.topic not in self.whole:
            absent = f"{self.contents.recording.id} has no message of {source.topic}."
            raise DatasetError(self.contents.failures.get(source.topic, absent))
        whole = self.whole[source.topic]
        if (table := self.contents.table_of(source)) is None:
            return [ChannelStream(whole)]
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
        is_complete = np.asarray(table.present[:, columns].all(axis=1))
        if not source.picks:  # In a longer list, the first numbers may well mean something else.
            others = [
                n for n, label in enumerate(table.labels) if label.endswith("]") and label not in wanted
            ]
            is_complete &= ~table.present[:, others].any(axis=1)
        if not len((stream := whole.only(is_complete)).times):
            raise DatasetError(f"no message of {source} has all of {some(wanted)}.")
        if stream is not whole:
            skipped = count(len(whole.times) - len(stream.times), "message")
            self.notes[str(source), "skipped"] = (
                f"it skips {skipped} with other than the usual {len(wanted)} numbers"
            )
        return [ChannelStream(stream, range(len(columns)), columns)]

    def is_regular(self, topic: str) -> bool:
        return any(stream.is_regular for stream in self._publishers(topic))

    def period(self, topic: str) -> float | None:
        """That of the slowest of a topic's publishers."""
        return max((stream.period for stream in self._publishers(topic) if stream.period), default=None)

    def _publishers(self, topic: str) -> list[MessageStream]:
        for source, table in self.contents.topics[topic].tables.items():
            if source.goes_by_name and table.labels:
                columns = [
                    n for n, label in enumerate(table.labels) if label in (source.picks or table.labels)
                ]
                return [part.stream for part in _by_publisher(self.whole[topic], table, columns)]
        return [self.whole[topic]]

    def _decodable(self, whole: MessageStream, video: TopicContents, stamped: MessageStream) -> MessageStream:
        """A frame of video needs all those since its key frame. Only a gap in the stamps shows that one is missing."""
        breaks_chain = ~video.is_sound
        if stamped.period:
            follows_gap = np.diff(stamped.times) > LOST_FRAME_PERIODS * stamped.period
            breaks_chain[stamped.numbers[1:][follows_gap]] = True
        keys, breaks = keys_of(video), np.cumsum(breaks_chain)
        is_decodable = (keys >= 0) & (breaks == breaks[keys])
        if lost := int(np.sum(video.is_sound & ~is_decodable)):
            self.notes[whole.topic, "video"] = (
                f"it skips {count(lost, 'frame')} of video, from the start or from a gap until the next key frame"
            )
        return whole.only(is_decodable)


def keys_of(contents: TopicContents) -> Indices:
    """For each message of a video, the latest key frame up to it, or -1."""
    return np.maximum.accumulate(np.where(contents.is_key, np.arange(len(contents.is_key)), -1))


def usual_labels(source: TopicMember, table: MessageTable) -> tuple[str, ...]:
    """Every joint that is ever named. Of other numbers, those that most messages have."""
    counts = np.count_nonzero(table.present, axis=0)
    enough = 1 if source.kind == "joints" or source.picks else max(1, counts.max(initial=0) // 2 + 1)
    return tuple(label for label, having in zip(table.labels, counts, strict=True) if having >= enough)


def _by_publisher(whole: MessageStream, table: MessageTable, columns: list[int]) -> list[ChannelStream]:
    """An arm and its gripper often publish on one topic, each naming its own joints. Each is then a stream."""
    alike: dict[bytes, list[int]] = defaultdict(list)
    for channel, column in enumerate(columns):
        alike[table.present[:, column].tobytes()].append(channel)
    streams = []
    for channels in alike.values():
        its_columns = [columns[channel] for channel in channels]
        name = f"{whole.topic}[{some([table.labels[column] for column in its_columns], 2)}]"
        streams.append(
            ChannelStream(whole.only(table.present[:, its_columns[0]], name), channels, its_columns)
        )
    return streams
