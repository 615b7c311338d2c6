"""One recording as a trajectory: its steps, and for each of them the latest message of every field."""

import itertools
import math
from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore._base.wording import rounded
from dynexplore.data.arrivals import Arrivals
from dynexplore.data.slots import Indices
from dynexplore.data.step_columns import RATE_SLACK
from dynexplore.errors import DatasetError
from dynexplore.formats.bags.choosing import TopicMember
from dynexplore.formats.bags.deciding import StepRule
from dynexplore.formats.bags.files.index import Messages
from dynexplore.formats.bags.reader import FetchedRows, KeptRows, nothing_yet
from dynexplore.formats.bags.streams import ChannelStream, RecordingStreams, keys_of
from dynexplore.formats.bags.timing import (
    SECOND,
    STALE_PERIODS,
    MessageStream,
    clock_trouble,
    even_steps,
    span_of,
    usual_period,
)
from dynexplore.formats.listing import Array, Episode

OFTEN_STALE, OFTEN_SKIPPED = 0.25, 0.1  # Shares of the steps, past which the user is told.
# If the steps cover a smaller share of the time in which any topic runs, the user is told why.
SHORT_SPAN = 0.9
CLOCKS_DISAGREE = "clocks_disagree"  # The one kind of note that is also a finding of the audit.
_NAME_IN_ON_CHANGE = "If it publishes only on change, name it in on_change="


class AlignedRecording:
    """A recording's ``episode`` and ``arrivals``. Whatever else there is to say goes into the notes of ``streams``.

    Raises DatasetError if the recording gives no step. A field that it lacks is marked as lost in the episode.
    """

    def __init__(self, streams: RecordingStreams, rule: StepRule) -> None:
        self._streams, self._rule, self._recording = streams, rule, streams.contents.recording
        # For each field, the streams of each source.
        self._filling: dict[str, list[list[ChannelStream]]] = {}
        lost = {}
        for name, sources in rule.fields.items():
            try:
                self._filling[name] = [streams.filling(source, rule.labels) for source in sources]
            except DatasetError as error:
                lost[name] = str(error)
        if not self._filling:
            raise DatasetError(next(iter(lost.values())))
        used = self._used_streams()
        self._steps = self._step_times(list(used))
        self._seconds = (self._steps - self._steps[0]) / SECOND
        self.arrivals = self._arrivals(used)
        self.episode = self._episode()
        for name, reason in lost.items():
            self.episode.lose(name, reason)
        for arrivals in self.arrivals:
            self._note_misfits(arrivals)
        self._note_clocks()

    def _used_streams(self) -> dict[MessageStream, list[str]]:
        """Each stream with the fields that it fills. Streams of the same messages count as one."""
        distinct: dict[tuple[str, bytes], MessageStream] = {}
        used = defaultdict(list)
        for name, by_source in self._filling.items():
            for stream, _, _ in itertools.chain(*by_source):
                used[distinct.setdefault((stream.topic, stream.numbers.tobytes()), stream)].append(name)
        return used

    def _keeps_sending(self, stream: MessageStream) -> bool:
        """Whether silence on this stream means that something is wrong, or that the recording is over."""
        return stream.topic not in self._rule.on_change and stream.period is not None

    def _step_times(self, streams: list[MessageStream]) -> Indices:
        rule, lead = self._rule, None
        if (topic := rule.steps_from) is not None:
            if topic not in self._streams.whole:
                reason = self._streams.contents.failures.get(topic, f"it has no message of {topic}.")
                raise DatasetError(
                    f"{reason} The steps are that topic's messages. Pass dt= to do without it."
                )
            of_topic = [stream for stream in streams if stream.topic == topic] or [self._streams.whole[topic]]
            lead = max(of_topic, key=lambda stream: stream.period or 0)
            streams = [*streams, lead]
        awaited = [stream for stream in streams if stream.topic not in rule.may_start_late] or streams
        lasting = list(filter(self._keeps_sending, streams))
        start, end = span_of(awaited, lasting)
        self._note_short_span(streams, lasting, start, end)
        if lead is None:
            return even_steps(start, end, rule.dt, sum(len(stream.times) for stream in streams))
        if not len(steps := np.unique(lead.times[(lead.times >= start) & (lead.times <= end)])):
            raise DatasetError(
                f"{lead.name} has no message while all other topics run. Pass dt=, or fewer topics."
            )
        return steps

    def _arrivals(self, used: dict[MessageStream, list[str]]) -> list[Arrivals]:
        """Those of the streams that are used, and then those of the other topics, by the log's time."""
        found, topics = [], self._recording.topics
        for stream, names in used.items():
            period = stream.period and stream.period / SECOND
            found.append(
                Arrivals(
                    stream.name,
                    _plain_type(topics[stream.topic].schema.type),
                    tuple(f"transitions/{name}" for name in dict.fromkeys(names)),
                    (stream.times - self._steps[0]) / SECOND,
                    self._seconds,
                    period,
                    STALE_PERIODS * period if period and self._keeps_sending(stream) else math.inf,
                    None if stream.delays is None else (stream.delays / SECOND).astype(np.float32),
                )
            )
        for name in sorted(topics.keys() - {stream.topic for stream in used}):
            type = _plain_type(topics[name].schema.type)
            times = (topics[name].messages["log_time"] - self._steps[0]) / SECOND
            found.append(Arrivals(name, type, (), times, self._seconds, usual_period(times)))
        return found

    def _episode(self) -> Episode:
        arrays = {name: self._array(name) for name in self._filling}
        arrays["timestamp"] = Array.of(self._seconds)
        is_stale = np.logical_or.reduce([arrivals.is_stale for arrivals in self.arrivals if arrivals.fields])
        metadata = {"start_time": int(self._steps[0]) / SECOND, "stale_steps": int(is_stale.sum())}
        return Episode(self._recording.id, len(self._steps), arrays, self._recording.metadata | metadata)

    def _array(self, name: str) -> Array:
        sources, storage = self._rule.fields[name], self._recording.storage
        contents = self._streams.contents.topics[sources[0].topic]
        if form := contents.forms.get(sources[0]):  # Its rows stay in the file.
            [[(stream, _, _)]] = self._filling[name]
            keys = keys_of(contents) if contents.codec else None
            taken = stream.taken(self._steps)
            location = FetchedRows(storage, contents.topic, sources[0], taken, contents.codec, keys)
            return Array((len(self._steps), *form.shape), form.dtype, location)
        parts = [self._rows(name, *pair) for pair in zip(sources, self._filling[name], strict=True)]
        rows = np.hstack([rows for rows, _ in parts])
        if len(sources) == 1 and self._rule.labels[sources[0]] == ("",):  # A lone number or text has no axis.
            rows = rows[:, 0]
        origins = np.concatenate([origins for _, origins in parts])
        return Array(rows.shape, rows.dtype, KeptRows(storage, origins, rows))

    def _rows(
        self, name: str, source: TopicMember, filling: list[ChannelStream]
    ) -> tuple[NDArray[Any], Messages]:
        """``[T, channels]``, and a message of each chunk that they came from."""
        contents = self._streams.contents.topics[source.topic]
        values = contents.tables[source].values
        if source.kind == "text":
            known = self._rule.texts.setdefault(name, {"": 0})
            values = np.array([[known.setdefault(text or "", len(known))] for [text] in values])
        rows = nothing_yet((len(self._steps), len(self._rule.labels[source])), values.dtype)
        origins = []
        for stream, channels, columns in filling:
            taken = stream.taken(self._steps)
            first = np.count_nonzero(taken < 0)  # The steps before this one have no message yet.
            rows[first:, channels] = values[taken[first:]][:, columns]
            messages = contents.topic.messages.take(taken[first:])
            moves = np.diff(messages["chunk"], prepend=-1) | np.diff(messages["file"], prepend=-1)
            origins.append(messages[moves != 0])
        return rows, np.concatenate(origins)

    def _note_short_span(
        self, streams: list[MessageStream], lasting: list[MessageStream], start: int, end: int
    ) -> None:
        """Name the topic that costs the most time, if the steps cover much less than was recorded."""
        first = min((stream.start for stream in lasting), default=start)
        last = max((stream.end for stream in lasting), default=end)
        lost, latest = max(start - first, last - end), next(own for own in streams if own.start == start)
        # Drivers start a moment apart, but a topic such as the task can come at any time, so less of a loss counts.
        is_waited_for = not self._keeps_sending(latest) and lost == start - first > 2 * self._rule.dt * SECOND
        if not is_waited_for and (end - start >= SHORT_SPAN * (last - first) or lost <= SECOND):
            return
        seconds, why = rounded(lost / SECOND), "steps span only the time in which all chosen topics run"
        if lost == start - first:
            cause = latest
            text = f"it begins {seconds} s late, and {why}"
        else:
            cause = next(stream for stream in streams if stream.end == end)
            text = f"it ends {seconds} s early, and {why}"
            if not cause.is_regular:
                text += f". {_NAME_IN_ON_CHANGE}"
        self._streams.notes[cause.topic, "span"] = text

    def _note_misfits(self, arrivals: Arrivals) -> None:
        """Note a topic that is often stale or a camera that is often skipped, with the argument that mends it."""
        if not arrivals.period or math.isinf(arrivals.max_age):
            return
        topic, notes = arrivals.topic, self._streams.notes
        contents = self._streams.contents.topics.get(topic)
        if not contents or not any(source.kind == "picture" for source in contents.forms):
            if (share := arrivals.is_stale.mean()) > OFTEN_STALE:
                notes[topic, "stale"] = f"it is stale at {share:.0%} of the steps. {_NAME_IN_ON_CHANGE}"
        elif (
            not self._rule.steps_from
            and math.isclose(arrivals.period, self._rule.dt, rel_tol=RATE_SLACK)
            and (share := np.sum(np.diff(arrivals.taken) > 1) / len(self._steps)) > OFTEN_SKIPPED
        ):
            notes[topic, "jitter"] = (
                f"its frames come so near the steps that {share:.0%} are skipped, and others repeated. To get each "
                f"once, pass steps_from={topic!r} in place of dt"
            )

    def _note_clocks(self) -> None:
        running = {
            name: stream for name, stream in self._streams.whole.items() if self._keeps_sending(stream)
        }
        if running and (trouble := clock_trouble(running, self._rule.dt * SECOND)):
            self._streams.notes["clocks", CLOCKS_DISAGREE if trouble.is_fault else "delay"] = trouble.text


def _plain_type(name: str) -> str:
    return name.replace("/msg/", "/")
