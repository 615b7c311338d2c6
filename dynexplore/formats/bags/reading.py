"""Recordings as a dataset. The first few decide the fields and the steps, and all are then lined up alike."""

import itertools
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from dynexplore._base.jsontext import Json
from dynexplore._base.wording import count, sentences, some
from dynexplore.data.arrivals import Arrivals
from dynexplore.data.catalog import Problem
from dynexplore.data.meaning import Kind, Role
from dynexplore.errors import DatasetError
from dynexplore.formats.assembly import left_out_if_damaged
from dynexplore.formats.bags.aligning import Aligned, StepRule
from dynexplore.formats.bags.choosing import Chooser, TopicMember
from dynexplore.formats.bags.contents import read_contents
from dynexplore.formats.bags.files.recording import Recording, open_recording
from dynexplore.formats.bags.finding import Found
from dynexplore.formats.bags.options import BagOptions
from dynexplore.formats.bags.reader import BagReader
from dynexplore.formats.bags.streams import Labels, Streams, usual_labels
from dynexplore.formats.bags.timing import SECOND
from dynexplore.formats.fields import assemble
from dynexplore.formats.listing import Listing

DECIDING = 8  # Recordings.
RATE_SLACK = 0.02  # A camera that runs this near a whole number of Hz was set to that.
_KINDS: dict[str, Kind] = {"picture": "picture", "text": "text"}


def read(path: Path, found: Sequence[Found], options: BagOptions) -> BagReader:
    problems: list[Problem] = []
    recordings = _opened(found, problems)
    if not (first := list(itertools.islice(recordings, DECIDING))):
        raise _nothing_read(path, problems)
    chooser = Chooser(first)
    try:
        fields = chooser.named(options.topics) if options.topics else chooser.all(problems)
        on_change = {chooser.topic(name, "on_change") for name in options.on_change}
        steps_from = options.steps_from and chooser.topic(options.steps_from, "steps_from")
    except DatasetError as error:
        raise type(error)(f"{path}: {error}") from error
    sources = [source for own in fields.values() for source in own]
    if steps_from and steps_from not in (source.topic for source in sources):
        sources.append(TopicMember(steps_from, "times"))

    def streams_of(recording: Recording) -> Streams:
        return Streams(read_contents(recording, sources), options.clock)

    deciding = list(map(streams_of, first))
    labels = _labels(path, deciding, sources)
    irregular = _irregular(deciding, sources) - on_change - {steps_from}
    late = set() if options.topics else irregular
    on_change |= _only_texts(sources) - {steps_from}
    if options.dt is None and not steps_from:
        steps_from = _slowest(path, deciding, sources, irregular | on_change)
    dt = options.dt or _usual_dt(path, deciding, str(steps_from))
    alignment = StepRule(fields, labels, dt, steps_from, on_change | late, late)
    problems += [
        Problem(name, "it keeps no rate, so it is taken to publish only on change, and never goes stale")
        for name in sorted(late - on_change)
    ]
    listing = _listing(path, alignment, deciding, options._replace(steps_from=steps_from), problems)
    arrivals: dict[str, list[Arrivals]] = {}
    notes: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for streams in itertools.chain(deciding, map(streams_of, recordings)):
        id, losses = streams.contents.recording.id, streams.contents.recording.losses
        for topic in () if options.topics else chooser.unseen_topics(streams.contents.recording):
            notes[topic, "unseen"][id] = (
                f"it is left out, because the first {DECIDING} recordings decide the fields and none of them has it. "
                "To read it, open a folder of the recordings that do"
            )
        with left_out_if_damaged(id, problems, episodes=1):
            aligned = Aligned(streams, alignment)
            listing.episodes.append(aligned.episode)
            arrivals.setdefault(id, aligned.arrivals)
            problems += [Problem(id, sentences(losses, 3), is_damage=True, ids=(id,))] if losses else []
            for key, said in streams.notes.items():
                notes[key][id] = said
            if aligned.clock_trouble:
                notes["clocks", "clocks_disagree" if aligned.clock_trouble[1] else "delay"][id] = (
                    aligned.clock_trouble[0]
                )
    if not listing.episodes:
        raise _nothing_read(path, problems)
    problems += [_note(*key, own) for key, own in notes.items()]
    if alignment.texts:
        listing.metadata["language"] = {
            name.removesuffix("_index"): {str(number): text for text, number in own.items()}
            for name, own in alignment.texts.items()
        }
    assembled = assemble(listing)
    return BagReader(assembled, [arrivals[id] for id in assembled.catalog.ids])


def _opened(found: Sequence[Found], problems: list[Problem]) -> Iterator[Recording]:
    for own in found:
        recordings = []
        with left_out_if_damaged(own.id, problems, episodes=1):
            recordings.append(open_recording(own))
        yield from recordings


def _nothing_read(path: Path, problems: list[Problem]) -> DatasetError:
    reasons = [f"{own.place}: {own.reason.removeprefix('left out: ')}" for own in problems if own.episodes]
    return DatasetError(f"{path} has no recording that can be opened. {sentences(reasons, 3)}")


def _irregular(deciding: list[Streams], sources: list[TopicMember]) -> set[str]:
    """The topics that keep no rate in most recordings. A camera is always expected to."""
    votes: dict[str, list[bool]] = defaultdict(list)
    for streams in deciding:
        for source in sources:
            if source.topic in streams.whole:
                votes[source.topic].append(source.kind == "picture" or streams.is_regular(source.topic))
    return {topic for topic, own in votes.items() if 2 * sum(own) < len(own)}


def _only_texts(sources: list[TopicMember]) -> set[str]:
    """These topics' last instruction holds until the recording ends."""
    return {own.topic for own in sources} - {own.topic for own in sources if own.kind != "text"}


def _periods(deciding: list[Streams], topic: str) -> list[float]:
    return [period for streams in deciding if topic in streams.whole and (period := streams.period(topic))]


def _slowest(path: Path, deciding: list[Streams], sources: list[TopicMember], irregular: set[str]) -> str:
    """The slowest camera, or else the slowest regular topic. Of those that are about as slow, the first."""
    periods = {
        source: statistics.median(own)
        for source in sources
        if source.topic not in irregular and (own := _periods(deciding, source.topic))
    }
    if not (periods := {own: periods[own] for own in periods if own.kind == "picture"} or periods):
        failures = [said for streams in deciding for said in streams.contents.failures.values()]
        raise DatasetError(
            f"{path}: {failures[0]}"
            if failures
            else f"{path}: no chosen topic keeps a rate, so its messages cannot be the steps. Pass dt, in seconds."
        )
    slowest = max(periods.values())
    return min(source.topic for source, period in periods.items() if period >= (1 - RATE_SLACK) * slowest)


def _usual_dt(path: Path, deciding: list[Streams], topic: str) -> float:
    if not (periods := _periods(deciding, topic)):
        raise DatasetError(f"{path}: {topic} has too few messages to be the steps. Pass dt, in seconds.")
    rate = SECOND / statistics.median(periods)
    return 1 / (round(rate) if abs(round(rate) - rate) <= RATE_SLACK * rate else rate)


def _labels(path: Path, deciding: list[Streams], sources: list[TopicMember]) -> Labels:
    """The joints or members that most recordings have, in the order of the first of those."""
    labels = {}
    for source in sources:
        topics = (streams.contents.topics.get(source.topic) for streams in deciding)
        found = [usual_labels(source, own.tables[source]) for own in topics if own and source in own.tables]
        votes = Counter(map(frozenset, found))
        usual = max(found, key=lambda own: (bool(own), votes[frozenset(own)], len(own)), default=())
        known = dict.fromkeys(label for own in found for label in own)
        if unknown := [pick for pick in source.picks if found and pick not in known]:
            raise DatasetError(f"{path}: {source} has no {some(unknown)}. It has {some(known, 50)}.")
        if source.kind == "frame" and found and not usual:
            raise DatasetError(
                f"{path}: no transform of {source.topic} has the child frame {source.path[-1]!r}."
            )
        labels[source] = source.picks or usual
    return {**labels, **_in_one_order(labels)}


def _in_one_order(labels: Labels) -> Labels:
    """A state and a command often list the same joints in two orders. Both get one, which is the user's if given."""
    joints = sorted(
        (own for own in labels if own.kind == "joints"), key=lambda own: (not own.picks, str(own), own.picks)
    )
    orders: dict[frozenset[str], tuple[str, ...]] = {}
    for source in joints:
        orders.setdefault(frozenset(labels[source]), labels[source])
    return {source: orders[frozenset(labels[source])] for source in joints if not source.picks}


def _listing(
    path: Path, alignment: StepRule, deciding: list[Streams], options: BagOptions, problems: list[Problem]
) -> Listing:
    """All but the episodes."""
    fields, rate = alignment.fields, f"{1 / alignment.dt:.4g} Hz"
    forms = {
        source: form
        for streams in reversed(deciding)
        for topic in streams.contents.topics.values()
        for source, form in topic.forms.items()
    }
    known = {name: forms[own[0]] for name, own in fields.items() if own[0] in forms}
    metadata: Json = {
        "dt": alignment.dt,
        "steps": f"the messages of {alignment.steps_from}, at about {rate}"
        if alignment.steps_from
        else f"evenly spaced, at {rate}",
        "clock": options.clock,
        "topics": {name: " + ".join(map(str, own)) for name, own in fields.items()},
        "videos": [name for name, own in known.items() if own.shape[2:] == (3,) and own.dtype == np.uint8],
    }
    roles: dict[str, Role] = {"timestamp": "clock"}
    positions = [name for name, own in fields.items() if own[0][1:3] == ("joints", ("position",))]
    if not options.topics and len(positions) == 1:  # Of two, one may be a leader's, and so the action.
        roles[positions[0]] = "state"
    return Listing(
        "bag",
        path,
        [],
        metadata,
        problems,
        channel_names={name: _channel_names(own, alignment.labels) for name, own in fields.items()},
        units={"timestamp": "s"} | {name: own.unit for name, own in known.items() if own.unit},
        kinds={name: _KINDS.get(own[0].kind, "numbers") for name, own in fields.items()},
        roles=roles,
        options=options.as_json(),
    )


def _channel_names(sources: Sequence[TopicMember], labels: Labels) -> list[str]:
    """Joined members that have no names of their own, or the same ones, are told apart by their topics."""
    names = [label for source in sources for label in labels[source]]
    if len(sources) == 1:
        return names if any(map(_is_a_name, names)) else []
    is_plain = {name: _is_a_name(name) and names.count(name) == 1 for name in names}
    return [
        label if is_plain[label] else f"{str(source).strip('/')}{'' if label[:1] in '[' else '.'}{label}"
        for source in sources
        for label in labels[source]
    ]


def _is_a_name(label: str) -> bool:
    """Unlike that of a lone number, or of one in a plain list."""
    return not re.fullmatch(r"(\[\d+\])?", label)


def _note(place: str, kind: str, said: dict[str, str]) -> Problem:
    """One remark for all the recordings that give cause for it."""
    first, text = next(iter(said.items()))
    which = f"in {first}" if len(said) == 1 else f"in {count(len(said), 'recording')}, as in {first}"
    return Problem(
        place, f"{which}, {text}", ids=tuple(said), finding=kind if kind == "clocks_disagree" else None
    )
