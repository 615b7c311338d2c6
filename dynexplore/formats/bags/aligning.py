"""One recording as a trajectory: its steps, and for each of them the latest message of every field."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore.data.arrivals import Arrivals
from dynexplore.data.slots import Indices
from dynexplore.data.step_columns import RATE_SLACK
from dynexplore.errors import DatasetError
from dynexplore.formats.bags.choosing import Fields, TopicMember
from dynexplore.formats.bags.files.index import Messages
from dynexplore.formats.bags.reader import FetchedRows, KeptRows, nothing_yet
from dynexplore.formats.bags.streams import Feed, Labels, Streams, keys_of
from dynexplore.formats.bags.timing import (
    SECOND,
    STALE_PERIODS,
    Stream,
    clock_trouble,
    even_steps,
    span_of,
    usual_period,
)
from dynexplore.formats.listing import Array, Episode

OFTEN_STALE, OFTEN_SKIPPED = 0.25, 0.1  # Shares of the steps.
SHORT_SPAN = 0.9  # Of the time in which most topics run. If the steps cover less, we say why.


@dataclass
class StepRule:
    """What all recordings of a dataset are lined up by.

    Attributes:
        dt: The seconds per step. With ``steps_from`` that is only the usual, and the steps are that topic's messages.
        on_change: The topics that never go stale, and whose end ends nothing.
        late: Those of them whose start is not waited for either.
        texts: For each field of texts, the number of each one so far.
    """

    fields: Fields
    labels: Labels
    dt: float
    steps_from: str | None
    on_change: Collection[str]
    late: Collection[str]
    texts: dict[str, dict[str, int]] = field(default_factory=dict)


class Aligned:
    """DatasetError if the recording gives no step. A field that it lacks is only lost."""

    def __init__(self, streams: Streams, alignment: StepRule) -> None:
        self._streams, self._alignment, self._recording = streams, alignment, streams.contents.recording
        self._feeds: dict[str, list[list[Feed]]] = {}
        lost = {}
        for name, sources in alignment.fields.items():
            try:
                self._feeds[name] = [streams.feeds(source, alignment.labels) for source in sources]
            except DatasetError as error:
                lost[name] = str(error)
        if not self._feeds:
            raise DatasetError(next(iter(lost.values())))
        self._users: dict[tuple[str, bytes], tuple[Stream, list[str]]] = {}
        for name, feeds in self._feeds.items():
            for stream in (feed.stream for own in feeds for feed in own):
                self._users.setdefault((stream.topic, stream.numbers.tobytes()), (stream, []))[1].append(name)
        self._steps = self._step_times([stream for stream, _ in self._users.values()])
        self._seconds = (self._steps - self._steps[0]) / SECOND
        self.arrivals = self._arrivals()
        arrays = {name: self._array(name) for name in self._feeds}
        arrays["timestamp"] = self._kept(
            self._seconds, next(iter(self._recording.topics.values())).messages[:0]
        )
        for own in self.arrivals:
            self._note_misfits(own)
        stale = np.logical_or.reduce([own.is_stale for own in self.arrivals if own.fields])
        metadata = {"start_time": int(self._steps[0]) / SECOND, "stale_steps": int(stale.sum())}
        self.episode = Episode(
            self._recording.id, len(self._steps), arrays, self._recording.metadata | metadata
        )
        for name, reason in lost.items():
            self.episode.lose(name, reason)
        running = {name: own for name, own in streams.whole.items() if self._runs(own)}
        self.clock_trouble = clock_trouble(running, alignment.dt * SECOND) if running else None

    def _runs(self, stream: Stream) -> bool:
        """Whether a topic is expected to keep sending."""
        return stream.topic not in self._alignment.on_change and stream.period is not None

    def _step_times(self, streams: list[Stream]) -> Indices:
        alignment, lead = self._alignment, None
        if (topic := alignment.steps_from) is not None:
            if topic not in self._streams.whole:
                said = self._streams.contents.failures.get(topic, f"it has no message of {topic}.")
                raise DatasetError(f"{said} The steps are that topic's messages. Pass dt= to do without it.")
            own = [stream for stream in streams if stream.topic == topic] or [self._streams.whole[topic]]
            streams = [*streams, lead := max(own, key=lambda stream: stream.period or 0)]
        lasting = list(filter(self._runs, streams))
        start, end = span_of([own for own in streams if own.topic not in alignment.late] or streams, lasting)
        self._note_short_span(streams, lasting, start, end)
        if lead is None:
            return even_steps(start, end, alignment.dt, sum(len(own.times) for own in streams))
        if not len(steps := np.unique(lead.times[(lead.times >= start) & (lead.times <= end)])):
            raise DatasetError(
                f"{lead.name} has no message while all other topics run. Pass dt=, or fewer topics."
            )
        return steps

    def _note_short_span(self, streams: list[Stream], lasting: list[Stream], start: int, end: int) -> None:
        first = min((int(own.times[0]) for own in lasting), default=start)
        last = max((int(own.times[-1]) for own in lasting), default=end)
        lost = max(start - first, last - end)
        if end - start < SHORT_SPAN * (last - first) and lost > SECOND:
            is_late = lost == start - first
            cause = next(
                own for own in streams if own.times[0 if is_late else -1] == (start if is_late else end)
            )
            self._streams.notes[cause.topic, "span"] = (
                f"it {'begins' if is_late else 'ends'} {lost / SECOND:.3g} s {'late' if is_late else 'early'}, and "
                "steps span only the time in which all chosen topics run"
                + (
                    ""
                    if is_late or cause.is_regular
                    else ". If it publishes only on change, name it in on_change="
                )
            )

    def _note_misfits(self, own: Arrivals) -> None:
        """What other arguments would mend."""
        if not own.period or math.isinf(own.max_age):
            return
        contents, notes = self._streams.contents.topics.get(own.topic), self._streams.notes
        is_camera = contents and any(source.kind == "picture" for source in contents.forms)
        if not is_camera and (share := own.is_stale.mean()) > OFTEN_STALE:
            said = f"it is stale at {share:.0%} of the steps. If it publishes only on change, name it in on_change="
            notes[own.topic, "stale"] = said
        is_in_step = not self._alignment.steps_from and math.isclose(
            own.period, self._alignment.dt, rel_tol=RATE_SLACK
        )
        if (
            is_camera
            and is_in_step
            and (share := np.sum(np.diff(own.taken) > 1) / len(self._steps)) > OFTEN_SKIPPED
        ):
            notes[own.topic, "jitter"] = (
                f"its frames come so near the steps that {share:.0%} are skipped, and others repeated. To get each "
                f"once, pass steps_from={own.topic!r} in place of dt"
            )

    def _arrivals(self) -> list[Arrivals]:
        found, topics = [], self._recording.topics
        for stream, names in self._users.values():
            period = stream.period and stream.period / SECOND
            found.append(
                Arrivals(
                    stream.name,
                    _plain_type(topics[stream.topic].schema.type),
                    tuple(f"transitions/{name}" for name in dict.fromkeys(names)),
                    (stream.times - self._steps[0]) / SECOND,
                    self._seconds,
                    period,
                    STALE_PERIODS * period if period and self._runs(stream) else math.inf,
                    None if stream.delays is None else (stream.delays / SECOND).astype(np.float32),
                )
            )
        for name in sorted(topics.keys() - {topic for topic, _ in self._users}):
            times = (topics[name].messages["log_time"] - self._steps[0]) / SECOND
            found.append(
                Arrivals(
                    name, _plain_type(topics[name].schema.type), (), times, self._seconds, usual_period(times)
                )
            )
        return found

    def _array(self, name: str) -> Array:
        sources, topics = self._alignment.fields[name], self._streams.contents.topics
        if form := (own := topics[sources[0].topic]).forms.get(sources[0]):
            taken, keys = (
                self._feeds[name][0][0].stream.taken(self._steps),
                keys_of(own) if own.codec else None,
            )
            where = FetchedRows(self._recording.storage, own.topic, sources[0], taken, own.codec, keys)
            return Array((len(self._steps), *form.shape), form.dtype, where)
        parts = [self._rows(name, *pair) for pair in zip(sources, self._feeds[name], strict=True)]
        rows = np.hstack([rows for rows, _ in parts])
        is_bare = len(sources) == 1 and self._alignment.labels[sources[0]] == ("",)
        return self._kept(rows[:, 0] if is_bare else rows, np.concatenate([origins for _, origins in parts]))

    def _rows(self, name: str, source: TopicMember, feeds: list[Feed]) -> tuple[NDArray[Any], Messages]:
        """``[T, channels]``, and a message of each chunk that they came from."""
        contents = self._streams.contents.topics[source.topic]
        values = contents.tables[source].values
        if source.kind == "text":
            known = self._alignment.texts.setdefault(name, {"": 0})
            values = np.array([[known.setdefault(text or "", len(known))] for [text] in values])
        rows = nothing_yet((len(self._steps), len(self._alignment.labels[source])), values.dtype)
        origins = []
        for stream, channels, columns in feeds:
            taken = stream.taken(self._steps)
            taken = taken[(first := np.count_nonzero(taken < 0)) :]
            rows[first:, channels] = values[taken][:, columns]
            messages = contents.topic.messages.take(taken)
            is_new = np.diff(messages["chunk"], prepend=-1) | np.diff(messages["file"], prepend=-1)
            origins.append(messages[is_new != 0])
        return rows, np.concatenate(origins)

    def _kept(self, rows: NDArray[Any], origins: Messages) -> Array:
        return Array(rows.shape, rows.dtype, KeptRows(self._recording.storage, origins, rows))


def _plain_type(name: str) -> str:
    return name.replace("/msg/", "/")
