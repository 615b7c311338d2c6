"""Recordings as a dataset. The first few decide the fields and the steps, and all are then lined up alike."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from dynexplore._base.jsontext import Json
from dynexplore._base.wording import count, rounded, sentences
from dynexplore.data.arrivals import Arrivals
from dynexplore.data.catalog import Problem
from dynexplore.data.meaning import Kind, Role
from dynexplore.errors import DatasetError
from dynexplore.formats.assembly import left_out_if_damaged
from dynexplore.formats.bags.aligning import CLOCKS_DISAGREE, AlignedRecording
from dynexplore.formats.bags.choosing import FieldChooser, TopicMember
from dynexplore.formats.bags.contents import read_contents
from dynexplore.formats.bags.deciding import StepRule, decide_rule
from dynexplore.formats.bags.files.recording import Recording, open_recording
from dynexplore.formats.bags.finding import Found
from dynexplore.formats.bags.options import BagOptions
from dynexplore.formats.bags.reader import BagReader
from dynexplore.formats.bags.streams import Labels, RecordingStreams
from dynexplore.formats.fields import assemble
from dynexplore.formats.listing import Listing

DECIDING = 8  # So many recordings decide the fields and the steps.
_KINDS: dict[str, Kind] = {"picture": "picture", "text": "text"}
_GUESSED_ON_CHANGE = "it keeps no rate, so it is taken to publish only on change, and never goes stale"
_UNSEEN = (
    f"it is left out, because the first {DECIDING} recordings decide the fields and none of them has it. "
    "To read it, open a folder of the recordings that do"
)


def read(path: Path, found: Sequence[Found], options: BagOptions) -> BagReader:
    problems: list[Problem] = []
    recordings = _opened(found, problems)
    if not (first := list(itertools.islice(recordings, DECIDING))):
        raise _nothing_read(path, problems)
    chooser = FieldChooser(first)

    def streams_of(recording: Recording) -> RecordingStreams:
        return RecordingStreams(read_contents(recording, choice.sources), options.clock)

    try:
        choice = chooser.choose(options, problems)
        deciding = list(map(streams_of, first))
        rule = decide_rule(deciding, choice, options)
    except DatasetError as error:
        raise type(error)(f"{path}: {error}") from error
    problems += [Problem(topic, _GUESSED_ON_CHANGE) for topic in sorted(rule.guessed_on_change)]
    listing = _listing(path, rule, deciding, options._replace(steps_from=rule.steps_from), problems)
    arrivals: dict[str, list[Arrivals]] = {}
    notes: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for streams in itertools.chain(deciding, map(streams_of, recordings)):
        recording = streams.contents.recording
        id = recording.id
        for topic in () if options.topics else chooser.unseen_topics(recording):
            notes[topic, "unseen"][id] = _UNSEEN
        with left_out_if_damaged(id, problems, episodes=1):
            aligned = AlignedRecording(streams, rule)
            listing.episodes.append(aligned.episode)
            arrivals.setdefault(id, aligned.arrivals)
            if recording.losses:
                problems.append(Problem(id, sentences(recording.losses, 3), is_damage=True, ids=(id,)))
            for key, text in streams.notes.items():
                notes[key][id] = text
    if not listing.episodes:
        raise _nothing_read(path, problems)
    problems += [_joined_note(place, kind, by_id) for (place, kind), by_id in notes.items()]
    if rule.texts:
        listing.metadata["language"] = {
            name.removesuffix("_index"): {str(number): text for text, number in numbers.items()}
            for name, numbers in rule.texts.items()
        }
    assembled = assemble(listing)
    return BagReader(assembled, [arrivals[id] for id in assembled.catalog.ids])


def _opened(found: Sequence[Found], problems: list[Problem]) -> Iterator[Recording]:
    for files in found:
        recording = None
        with left_out_if_damaged(files.id, problems, episodes=1):
            recording = open_recording(files)
        if recording:
            yield recording


def _nothing_read(path: Path, problems: list[Problem]) -> DatasetError:
    reasons = [
        f"{loss.place}: {loss.reason.removeprefix('left out: ')}" for loss in problems if loss.episodes
    ]
    return DatasetError(f"{path} has no recording that can be opened. {sentences(reasons, 3)}")


def _listing(
    path: Path, rule: StepRule, deciding: list[RecordingStreams], options: BagOptions, problems: list[Problem]
) -> Listing:
    """The listing without its episodes."""
    rate = f"{rounded(1 / rule.dt, 4)} Hz"
    steps = (
        f"the messages of {rule.steps_from}, at about {rate}"
        if rule.steps_from
        else f"evenly spaced, at {rate}"
    )
    # Only pictures and long lists have a form, and those are never joined with another member.
    first_sources = {name: sources[0] for name, sources in rule.fields.items()}
    by_source = {
        source: form
        for streams in reversed(deciding)  # The first recording that has a source decides.
        for topic in streams.contents.topics.values()
        for source, form in topic.forms.items()
    }
    forms = {name: by_source[source] for name, source in first_sources.items() if source in by_source}
    metadata: Json = {
        "dt": rule.dt,
        "steps": steps,
        "clock": options.clock,
        "topics": {name: " + ".join(map(str, sources)) for name, sources in rule.fields.items()},
        "videos": [name for name, form in forms.items() if form.shape[2:] == (3,) and form.dtype == np.uint8],
    }
    roles: dict[str, Role] = {"timestamp": "clock"}
    positions = [
        name
        for name, source in first_sources.items()
        if source.kind == "joints" and source.path == ("position",)
    ]
    # Where two topics have positions, one may be a leader's, which is the action. So neither is called the state.
    if not options.topics and len(positions) == 1:
        roles[positions[0]] = "state"
    return Listing(
        "bag",
        path,
        [],
        metadata,
        problems,
        channel_names={name: _channel_names(sources, rule.labels) for name, sources in rule.fields.items()},
        units={"timestamp": "s"} | {name: form.unit for name, form in forms.items() if form.unit},
        kinds={name: _KINDS.get(source.kind, "numbers") for name, source in first_sources.items()},
        roles=roles,
        options=options.as_json(),
    )


def _channel_names(sources: Sequence[TopicMember], labels: Labels) -> list[str]:
    """Joined members that have no names of their own, or the same ones, are told apart by their topics."""
    names = [label for source in sources for label in labels[source]]
    if len(sources) == 1:
        return names if any(map(_is_a_name, names)) else []
    return [
        label if _is_a_name(label) and names.count(label) == 1 else _with_topic(source, label)
        for source in sources
        for label in labels[source]
    ]


def _is_a_name(label: str) -> bool:
    """A lone number has the label "", and a number in a plain list has one such as "[2]". Those name nothing."""
    return not re.fullmatch(r"(\[\d+\])?", label)


def _with_topic(source: TopicMember, label: str) -> str:
    dot = "." if label and not label.startswith("[") else ""
    return f"{str(source).strip('/')}{dot}{label}"


def _joined_note(place: str, kind: str, by_id: dict[str, str]) -> Problem:
    """One problem for all the recordings that have a note of this kind on this place."""
    first, text = next(iter(by_id.items()))
    which = f"in {first}" if len(by_id) == 1 else f"in {count(len(by_id), 'recording')}, as in {first}"
    return Problem(
        place, f"{which}, {text}", ids=tuple(by_id), finding=kind if kind == CLOCKS_DISAGREE else None
    )
