"""The time of each message and of each step, in nanoseconds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dynexplore.data.slots import Indices
from dynexplore.errors import DatasetError

SECOND = 10**9
STALE_PERIODS = 2.5
MAX_STEPS, MAX_STEPS_PER_MESSAGE = 1 << 24, 10_000
ENOUGH_GAPS = 4  # With fewer gaps between its messages, a topic is not said to keep a rate.
MANY_GAPS = 100  # With so many, it is enough that hardly any of them is long.
ENOUGH_BURSTS = 8
LONGEST_DELAY = SECOND // 4  # The way from a publisher to the recorder is taken to be no longer than this.
BY_LOG = 'Pass clock="log" to go by the time at which each message was logged.'


@dataclass(frozen=True, eq=False)
class MessageStream:
    """Messages of a topic by rising time: all of them, or those that name some of its joints.

    Attributes:
        name: The topic's name, followed by the joints if the stream has only some of them.
        numbers: Each message's place in its topic.
        delays: From each message's time until it was logged, or None if its time is the log's.
    """

    topic: str
    name: str
    numbers: Indices
    times: Indices
    delays: Indices | None

    @classmethod
    def of(
        cls, topic: str, logged: Indices, stamps: Indices | None, chosen: NDArray[np.bool_]
    ) -> "MessageStream":
        times, numbers = logged if stamps is None else stamps, np.flatnonzero(chosen)
        numbers = numbers[np.argsort(times[numbers], kind="stable")]
        return cls(
            topic, topic, numbers, times[numbers], None if stamps is None else (logged - stamps)[numbers]
        )

    def only(self, chosen: NDArray[np.bool_], name: str | None = None) -> "MessageStream":
        """The stream of the chosen messages. ``chosen`` has an entry for each message of the whole topic."""
        if (kept := chosen[self.numbers]).all():
            return self
        delays = None if self.delays is None else self.delays[kept]
        return MessageStream(self.topic, name or self.name, self.numbers[kept], self.times[kept], delays)

    def taken(self, steps: Indices) -> Indices:
        """The number of the latest message at or before each step, or -1."""
        return np.append(self.numbers, -1)[self.times.searchsorted(steps, side="right") - 1]

    @property
    def start(self) -> int:
        return int(self.times[0])

    @property
    def end(self) -> int:
        return int(self.times[-1])

    @cached_property
    def period(self) -> float | None:
        return usual_period(self.times)

    @property
    def is_regular(self) -> bool:
        """Whether it keeps a rate most of the time. A topic that publishes only on change does not."""
        if self.period is None or len(gaps := np.diff(self.times)) < ENOUGH_GAPS:
            return False
        if len(gaps) >= MANY_GAPS and np.quantile(gaps, 0.99) <= 5 * gaps.mean():  # Uneven, but never silent.
            return True
        gaps = gaps[gaps > self.period / 10]  # The gaps within a burst do not count.
        return bool(np.mean(np.abs(gaps - self.period) <= self.period / 2) >= 0.6)


def usual_period(times: Indices) -> float | None:
    """The median gap. For messages that come in regular bursts, it is the usual gap between those."""
    gaps = np.diff(times)
    if not len(gaps := gaps[gaps > 0]):
        return None
    median = float(np.median(gaps))
    long = gaps[gaps > STALE_PERIODS * median]
    if len(long) >= ENOUGH_BURSTS and long.sum() > 0.75 * gaps.sum():
        between = float(np.median(long))
        if np.mean(np.abs(long - between) <= between / 2) >= 0.9:
            return between
    return median


def usable_stamps(logged: Indices, stamps: Indices, is_sound: NDArray[np.bool_]) -> Indices | None:
    """The stamps, or None if the publisher does not set them. One that it forgot is taken from the log's time."""
    is_set = is_sound & (stamps != 0)
    if not is_set.any() or (np.count_nonzero(is_sound) > 1 and np.ptp(stamps[is_sound]) == 0):
        return None
    if is_set[is_sound].all():
        return stamps
    likely = logged - int(np.median((logged - stamps)[is_set]))
    # A simulator's clock does begin at 0, so near its start that is a real stamp.
    return np.where(is_set | (np.abs(likely) < SECOND), stamps, likely)


def span_of(starting: Sequence[MessageStream], lasting: Sequence[MessageStream]) -> tuple[int, int]:
    """From when all of ``starting`` have begun, until the first of ``lasting`` ends, or else the last message."""
    late = max(starting, key=lambda stream: stream.start)
    early = (
        min(lasting, key=lambda stream: stream.end)
        if lasting
        else max(starting, key=lambda stream: stream.end)
    )
    if (between := late.start - early.end) > 0:
        apart = abs(_delay(late) - _delay(early))
        way_out = (
            f"Their clocks disagree by {apart / SECOND:,.3f} s. {BY_LOG}"
            if 2 * apart > between
            else "Choose fewer topics, or name one that publishes only on change in on_change=."
        )
        raise DatasetError(
            f"{early.name} ends {between / SECOND:,.3f} s before {late.name} begins, so there is no time at "
            f"which all topics run. {way_out}"
        )
    return late.start, early.end


def even_steps(start: int, end: int, dt: float, messages: int) -> Indices:
    steps, limit = (end - start) / (dt * SECOND) + 1, min(MAX_STEPS, MAX_STEPS_PER_MESSAGE * messages)
    if steps > limit:
        raise DatasetError(
            f"its {(end - start) / SECOND:,.0f} s would make {steps:,.0f} steps; the limit for its messages is "
            f"{limit:,}. Pass a larger dt. If it was not that long, a clock jumped. {BY_LOG}"
        )
    times = start + np.rint(np.arange(int(steps) + 1) * (dt * SECOND)).astype(np.int64)
    return np.asarray(times[times <= end])


class ClockTrouble(NamedTuple):
    """``is_fault`` says whether the steps are surely the worse for it."""

    text: str
    is_fault: bool


def clock_trouble(streams: Mapping[str, MessageStream], step: float) -> ClockTrouble | None:
    """What is odd about the stamps, if it amounts to more than a step."""
    for name, stream in streams.items():
        if stream.delays is not None and (np.diff(stream.numbers) < 0).any():
            as_logged = stream.times[np.argsort(stream.numbers)]
            if (back := (np.maximum.accumulate(as_logged) - as_logged).max()) > max(step, LONGEST_DELAY):
                text = f"the stamps of {name} jump back by {back / SECOND:,.3f} s, which mixes its messages."
                return ClockTrouble(f"{text} {BY_LOG}", is_fault=True)
    delays = {name: _delay(stream) for name, stream in streams.items()}
    least, most = min(delays, key=delays.__getitem__), max(delays, key=delays.__getitem__)
    if (apart := delays[most] - delays[least]) > step:
        is_fault = apart > LONGEST_DELAY or delays[least] < -step
        text = (
            f"the clocks of {most} and {least} disagree by {apart / SECOND:,.3f} s, which is more than a step: the "
            f"first is {_delay_in_words(streams[most])}, and the second is {_delay_in_words(streams[least])}."
        )
        if not is_fault:
            text += " If that is only its way to the recorder, the stamps are right."
        return ClockTrouble(f"{text} {BY_LOG}", is_fault)
    if abs(delays[most]) > step:
        text = (
            f"the stamps and the log's clock disagree: {most} is {_delay_in_words(streams[most])}. The topics agree "
            "with one another, so the steps are sound."
        )
        return ClockTrouble(f"{text} {BY_LOG}", is_fault=False)
    return None


def _delay(stream: MessageStream) -> float:
    return 0 if stream.delays is None else float(np.median(stream.delays))


def _delay_in_words(stream: MessageStream) -> str:
    if stream.delays is None:
        return "timed by the log"
    delay = _delay(stream)
    return f"stamped {abs(delay) / SECOND:,.3f} s {'before' if delay >= 0 else 'after'} it is logged"
