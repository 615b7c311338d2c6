"""What the first recordings of a dataset decide for all: the steps, the joints, and which topics can go stale."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from dynexplore._base.wording import some
from dynexplore.errors import DatasetError
from dynexplore.formats.bags.choosing import Choice, Fields, TopicMember
from dynexplore.formats.bags.options import BagOptions
from dynexplore.formats.bags.streams import Labels, RecordingStreams, usual_labels
from dynexplore.formats.bags.timing import SECOND

SAME_RATE = 0.02  # Rates within this share of one another, or of a whole number of Hz, were set to the same.


@dataclass
class StepRule:
    """What all recordings of a dataset are lined up by.

    Attributes:
        dt: The seconds per step. With ``steps_from`` the steps are that topic's messages, and this is their usual gap.
        on_change: The topics that never go stale, and whose last message does not end the steps.
        may_start_late: Those of them whose first message the steps do not wait for either.
        guessed_on_change: Those of them that are there only because they keep no rate.
        texts: For each field of texts, the number of each text. It grows as recordings are lined up.
    """

    fields: Fields
    labels: Labels
    dt: float
    steps_from: str | None
    on_change: Collection[str]
    may_start_late: Collection[str]
    guessed_on_change: Collection[str]
    texts: dict[str, dict[str, int]] = field(default_factory=dict)


def decide_rule(recordings: Sequence[RecordingStreams], choice: Choice, options: BagOptions) -> StepRule:
    sources, steps_from = choice.sources, choice.steps_from
    labels = _labels(recordings, sources)
    irregular = _irregular(recordings, sources) - choice.on_change - {steps_from}
    on_change = choice.on_change | (_only_texts(sources) - {steps_from})
    # A topic that the user did not ask for must not shorten the steps of all the others.
    may_start_late = set() if options.topics else irregular
    if options.dt is None and not steps_from:
        steps_from = _slowest(recordings, sources, irregular | on_change)
    return StepRule(
        choice.fields,
        labels,
        options.dt or _usual_dt(recordings, str(steps_from)),
        steps_from,
        on_change=on_change | may_start_late,
        may_start_late=may_start_late,
        guessed_on_change=may_start_late - on_change,
    )


def _irregular(recordings: Sequence[RecordingStreams], sources: list[TopicMember]) -> set[str]:
    """The topics that keep no rate in most recordings. A camera is always expected to keep one."""
    votes: dict[str, list[bool]] = defaultdict(list)
    for streams in recordings:
        for source in sources:
            if source.topic in streams.whole:
                votes[source.topic].append(source.kind == "picture" or streams.is_regular(source.topic))
    return {topic for topic, is_regular in votes.items() if 2 * sum(is_regular) < len(is_regular)}


def _only_texts(sources: list[TopicMember]) -> set[str]:
    """The topics that give nothing but texts. An instruction holds until the next, however long that takes."""
    return {source.topic for source in sources} - {
        source.topic for source in sources if source.kind != "text"
    }


def _usual_period(recordings: Sequence[RecordingStreams], topic: str) -> float | None:
    periods = [
        period for streams in recordings if topic in streams.whole and (period := streams.period(topic))
    ]
    return statistics.median(periods) if periods else None


def _slowest(
    recordings: Sequence[RecordingStreams], sources: list[TopicMember], without_rate: set[str]
) -> str:
    """The slowest camera, or else the slowest topic that keeps a rate. Among equals, the first by name."""
    periods = {
        source: period
        for source in sources
        if source.topic not in without_rate and (period := _usual_period(recordings, source.topic))
    }
    if not periods:
        failures = (reason for streams in recordings for reason in streams.contents.failures.values())
        no_rate = "no chosen topic keeps a rate, so its messages cannot be the steps. Pass dt, in seconds."
        raise DatasetError(next(failures, no_rate))
    periods = {source: period for source, period in periods.items() if source.kind == "picture"} or periods
    longest = max(periods.values())
    return min(source.topic for source, period in periods.items() if period >= (1 - SAME_RATE) * longest)


def _usual_dt(recordings: Sequence[RecordingStreams], topic: str) -> float:
    if (period := _usual_period(recordings, topic)) is None:
        raise DatasetError(f"{topic} has too few messages to be the steps. Pass dt, in seconds.")
    rate = SECOND / period
    return 1 / (round(rate) if abs(round(rate) - rate) <= SAME_RATE * rate else rate)


def _labels(recordings: Sequence[RecordingStreams], sources: list[TopicMember]) -> Labels:
    """The joints or members that most recordings have, in the order of the first of those."""
    labels = {}
    for source in sources:
        tables = (streams.contents.table_of(source) for streams in recordings)
        found = [usual_labels(source, table) for table in tables if table]
        votes = Counter(map(frozenset, found))
        usual = max(found, key=lambda names: (bool(names), votes[frozenset(names)], len(names)), default=())
        known = dict.fromkeys(label for names in found for label in names)
        if unknown := [pick for pick in source.picks if found and pick not in known]:
            raise DatasetError(f"{source} has no {some(unknown)}. It has {some(known, 50)}.")
        if source.kind == "frame" and found and not usual:
            raise DatasetError(f"no transform of {source.topic} has the child frame {source.path[-1]!r}.")
        labels[source] = source.picks or usual
    return {**labels, **_in_one_order(labels)}


def _in_one_order(labels: Labels) -> Labels:
    """A state and a command often list the same joints in two orders. Both get one, which is the user's if given."""
    joints = [source for source in labels if source.kind == "joints"]
    orders: dict[frozenset[str], tuple[str, ...]] = {}
    for source in sorted(joints, key=lambda source: (not source.picks, str(source), source.picks)):
        orders.setdefault(frozenset(labels[source]), labels[source])
    return {source: orders[frozenset(labels[source])] for source in joints if not source.picks}
