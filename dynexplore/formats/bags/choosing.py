"""Which members of which topics make each field: those that ``topics`` names, or else all that can."""

import difflib
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from dynexplore._base.wording import count, some
from dynexplore.data.catalog import Problem
from dynexplore.errors import DatasetChangedError, DatasetError
from dynexplore.formats.bags import numbers, pictures
from dynexplore.formats.bags.decoders.columns import MemberColumn, MemberPath, Members, spelled
from dynexplore.formats.bags.examples import example_batch, members_of
from dynexplore.formats.bags.files.recording import Recording, Topic
from dynexplore.formats.bags.options import BagOptions

# A topic with more texts than this, or longer ones, is a log or a robot's description, and no instruction.
MAX_TEXTS, MAX_TEXT_BYTES = 1000, 1000
# These have numbers, but tell of the system and not of the robot's motion or its world.
_HOUSEKEEPING = re.compile(
    r".*[/.](CameraInfo|CameraCalibration|Clock|DiagnosticArray|FrameTransforms?|Log|Marker(Array)?|ParameterEvent|"
    r"PointCloud2?|SceneUpdate|TFMessage|tfMessage|WriteSplitEvent)"
)
# Where a JointState and a JointTrajectory have their positions.
_POSITIONS: tuple[MemberPath, ...] = (("position",), ("points", 0, "positions"))


class TopicMember(NamedTuple):
    """The member at ``path`` of a topic's messages. Only the labels in ``picks`` are taken, if there are any.

    Attributes:
        kind: ``"numbers"``, ``"joints"`` for numbers that go by names, ``"frame"`` for the transform of the frame
            whose name ends ``path``, ``"long"`` for a list that is too long to keep in memory, ``"text"``,
            ``"picture"``, or ``"times"`` where only the messages' times are needed.
    """

    topic: str
    kind: Literal["numbers", "joints", "frame", "long", "text", "picture", "times"]
    path: MemberPath = ()
    picks: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.topic}[{self.path[-1]}]" if self.kind == "frame" else spelled((self.topic, *self.path))

    @property
    def goes_by_name(self) -> bool:
        """Whether each message says by name which joints or frames it has, so that some may not have this one."""
        return self.kind in ("joints", "frame")


# For each field, the members that are joined into it: its sources.
Fields = dict[str, tuple[TopicMember, ...]]


class Choice(NamedTuple):
    """The user's options, with each topic under its name in the recordings."""

    fields: Fields
    on_change: set[str]
    steps_from: str | None

    @property
    def sources(self) -> list[TopicMember]:
        """All that has to be read. The topic that makes the steps need not be in any field."""
        sources = [source for joined in self.fields.values() for source in joined]
        if self.steps_from and self.steps_from not in (source.topic for source in sources):
            sources.append(TopicMember(self.steps_from, "times"))
        return sources


class FieldChooser:
    """Chooses by the topics of the first recordings, and by a few messages of each topic."""

    def __init__(self, recordings: Sequence[Recording]) -> None:
        self._recordings = recordings
        self._counts = Counter(name for recording in recordings for name in recording.topics)

    def choose(self, options: BagOptions, problems: list[Problem]) -> Choice:
        return Choice(
            self._named_fields(options.topics) if options.topics else self._usual_fields(problems),
            {self._topic(name, "on_change") for name in options.on_change},
            self._topic(options.steps_from, "steps_from") if options.steps_from else None,
        )

    def unseen_topics(self, recording: Recording) -> list[str]:
        """The topics of a later recording that none of the first has, and that might otherwise have been fields."""
        return [
            name
            for name, topic in recording.topics.items()
            if name not in self._counts and not _HOUSEKEEPING.fullmatch(topic.schema.type)
        ]

    def _topic(self, given: str, argument: str) -> str:
        """A topic's own name. The slash at its start may be left out or added."""
        name, rest = self._split(given, argument)
        if rest:
            raise DatasetError(f"{argument} takes whole topics, such as {name!r}; got {given!r}.")
        return name

    def _named_fields(self, topics: Mapping[str, Sequence[str]]) -> Fields:
        fields = {}
        for name, texts in topics.items():
            sources = tuple(self._source(text, f"topics[{name!r}]") for text in texts)
            unjoinable = [source for source in sources if source.kind not in ("numbers", "joints", "frame")]
            if len(sources) > 1 and unjoinable:
                raise DatasetError(
                    f"topics[{name!r}] joins several members, which needs up to {numbers.MAX_KEPT} numbers of each. "
                    f"Give {unjoinable[0]} a field of its own."
                )
            if (field := _field_name(name, sources[0])) in fields:
                raise DatasetError(
                    f"Two keys of topics make the field {field}, since the field of a text ends in _index. "
                    "Rename one of them."
                )
            fields[field] = sources
        return fields

    def _usual_fields(self, problems: list[Problem]) -> Fields:
        fields: Fields = {}
        unused = []
        for topic, having in sorted(self._counts.items()):
            try:
                if 2 * having < len(self._recordings):
                    raise DatasetError(
                        f"only {having} of the first {len(self._recordings)} recordings have it."
                    )
                sources = list(self._usual_sources(topic, problems))
            except DatasetChangedError:
                raise
            except DatasetError as error:
                problems.append(Problem(topic, f"left out: {error}"))
                continue
            if not sources:
                unused.append(topic)
            for source in sources:
                name = re.sub("/+", ".", str(source if source.kind == "joints" else topic).strip("/"))
                if (name := _field_name(name, source)) in fields or name == "timestamp":
                    problems.append(
                        Problem(topic, f"left out: another field is called {name}. Name it in topics=")
                    )
                else:
                    fields[name] = (source,)
        if unused:
            said = f"left out, as they are no signal, picture or instruction: {some(unused)}. topics= reads any member"
            problems.append(Problem("topics", said))
        if not fields:
            raise DatasetError(f"No topic of {self._where()} can be a field. {' '.join(map(str, problems))}")
        return fields

    def _usual_sources(self, name: str, problems: list[Problem]) -> Iterator[TopicMember]:
        """What a topic gives unless ``topics`` says otherwise. Each is a field."""
        topic = next(recording.topics[name] for recording in self._recordings if name in recording.topics)
        if _HOUSEKEEPING.fullmatch(topic.schema.type):
            return
        members = self._members(name)
        filled = {path: column for path, column in numbers.leaves(members, ()).items() if column.counts.any()}
        lengths = list(zip(*(column.counts.tolist() for column in filled.values()), strict=True))
        if pictures.is_picture(members):
            if not pictures.codec_of(members):
                pictures.form_of(members)  # This raises if the pictures cannot be read.
            yield TopicMember(name, "picture")
        elif named := [path for path in filled if numbers.has_a_name_each(members, path)]:
            yield from (TopicMember(name, "joints", path) for path in named if _is_measured(filled[path]))
            problems += _other_members(name, filled, named)
        elif long := _long_lists(filled):
            if _mostly_alike(topic.messages["size"].tolist(), 0.9):
                yield TopicMember(name, "long", long[0])
                problems += _other_members(name, filled, long[:1])
        elif filled and _mostly_alike(lengths, 0.5):
            yield TopicMember(name, "numbers", next(iter(filled)) if len(filled) == 1 else ())
        elif list(members) == [pictures.DATA] and members[pictures.DATA].kind == "text" and _is_short(topic):
            yield TopicMember(name, "text", pictures.DATA)

    def _source(self, given: str, argument: str) -> TopicMember:
        topic, rest = self._split(given, argument)
        try:
            members = self._members(topic)
            if not rest and pictures.is_picture(members):
                return TopicMember(topic, "picture")
            if numbers.frame_columns(members):
                return _frame(topic, rest, members)
            return _member(topic, rest, members)
        except DatasetError as error:
            raise type(error)(f"{argument} is {given!r}, but {topic} cannot give that: {error}") from error

    def _split(self, given: str, argument: str) -> tuple[str, str]:
        """The topic, whose own name may have dots, and what follows it."""
        # The longest name that fits wins. Of "/a" and "a", that is the one that was spelled as it is.
        for name in sorted(
            self._counts, key=lambda name: (-len(name.lstrip("/")), not given.startswith(name))
        ):
            if match := re.fullmatch(rf"/*{re.escape(name.lstrip('/'))}([.\[].*)?", given):
                return name, match[1] or ""
        raise DatasetError(
            f"{argument} is {given!r}, but there is no such topic in {self._where()}."
            f"{_hint(given.partition('.')[0], self._counts)} The topics are {some(sorted(self._counts), 30)}."
        )

    def _members(self, name: str) -> Members:
        """From the first recording in which the topic can be read."""
        errors = []
        for recording in self._recordings:
            if (topic := recording.topics.get(name)) is None:
                continue
            try:
                return members_of(topic, example_batch(recording.storage, topic))
            except DatasetChangedError:
                raise
            except DatasetError as error:
                errors.append(error)
        raise errors[0]

    def _where(self) -> str:
        ids = [recording.id for recording in self._recordings]
        return ids[0] if len(ids) == 1 else f"the first {count(len(ids), 'recording')} ({some(ids, 2)})"


def _field_name(name: str, source: TopicMember) -> str:
    """A field of texts holds a number for each text, so its name ends in ``_index``."""
    return f"{name.removesuffix('_index')}_index" if source.kind == "text" else name


def _member(topic: str, rest: str, members: Members) -> TopicMember:
    """``rest`` is such as ``.pose.position``, ``.data[0, 2]`` or ``.position[elbow, wrist]``."""
    path, picks = _parsed(rest), tuple[str, ...]()
    # Brackets at the end are part of the path if that leads to a member, as in poses[0]. Otherwise they pick.
    leads_to_a_member = any(known[: len(path)] == path for known in members)
    if not leads_to_a_member and (last := re.fullmatch(r"(.*)\[([^\[\]]+)\]", rest)):
        path, picks = _parsed(last[1]), tuple(pick.strip() for pick in last[2].split(","))
    path = path or _main_member(members)
    if (column := members.get(path)) and column.kind == "text" and not picks:
        return TopicMember(topic, "text", path)
    leaves = numbers.leaves(members, path)
    if not any(leaf.counts.any() for leaf in leaves.values()):
        raise _no_numbers(path, members)
    if numbers.has_a_name_each(members, path):
        return TopicMember(topic, "joints", path, picks)
    if long := _long_lists(leaves):
        if long != [path] or picks:
            raise DatasetError(
                f"{spelled(long[0])} has over {numbers.MAX_KEPT} numbers. Take it alone, and whole."
            )
        return TopicMember(topic, "long", path)
    labels = tuple(f"[{pick}]" if pick.isdecimal() else pick for pick in picks)
    return TopicMember(topic, "numbers", path, labels)


def _main_member(members: Members) -> MemberPath:
    """What a topic's bare name stands for: its joints' positions, its ``data`` if it has no more, or all of it."""
    positions = (path for path in _POSITIONS if numbers.has_a_name_each(members, path))
    return next(positions, pictures.DATA if list(members) == [pictures.DATA] else ())


def _long_lists(members: Members) -> list[MemberPath]:
    return [path for path, column in members.items() if column.counts.max() > numbers.MAX_KEPT]


def _other_members(topic: str, members: Members, taken: Collection[MemberPath]) -> list[Problem]:
    """Names the numbers that lie beside a topic's joints or long list, since those make no field by themselves."""
    others = [spelled(path) for path in members if path not in taken]
    return [Problem(topic, f"left out: its {some(others)}. topics= reads any member")] if others else []


def _no_numbers(wanted: MemberPath, members: Members) -> DatasetError:
    numeric = {spelled(path): column for path, column in members.items() if column.kind != "text"}
    if wanted in members:
        filled = [name for name, column in numeric.items() if column.counts.any()]
        return DatasetError(f"its {spelled(wanted)} is empty. These have numbers: {some(filled, 20)}.")
    return DatasetError(
        f"it has no numbers at {spelled(wanted) or 'all'}.{_hint(spelled(wanted), numeric)} "
        f"Its numbers are {some(numeric, 20)}."
    )


def _frame(topic: str, rest: str, members: Members) -> TopicMember:
    """A transform is chosen by its frame's name, since its place in the list changes from message to message."""
    if match := re.fullmatch(r"\[/?([^\[\],]+)\]", rest):
        return TopicMember(topic, "frame", (*numbers.TRANSFORMS, match[1]))
    columns = numbers.frame_columns(members).values()
    seen = sorted({names.text(n) for names in columns for n in np.flatnonzero(names.counts).tolist()}) or [
        "tool"
    ]
    raise DatasetError(
        f"its transforms go by their child frames, such as {some(seen, 20)}. Name one, as in '{topic}[{seen[0]}]'."
    )


def _is_measured(column: MemberColumn) -> bool:
    """ros2_control publishes NaN for what the hardware does not measure, such as efforts."""
    return any(np.isfinite(column.item(n)).any() for n in range(len(column.counts)))


def _parsed(text: str) -> MemberPath:
    return tuple(
        int(index) if index else name for index, name in re.findall(r"\[(\d{1,9})\]|([^.\[]+)", text)
    )


def _hint(given: str, known: Collection[str]) -> str:
    near = difflib.get_close_matches(given, known, 1)
    return f" Did you mean {near[0]!r}?" if near else ""


def _mostly_alike(sizes: Sequence[object], share: float) -> bool:
    """A list whose length keeps changing, as of detections or sound, makes no field."""
    return max(Counter(sizes).values()) > share * len(sizes)


def _is_short(topic: Topic) -> bool:
    return len(topic.messages) <= MAX_TEXTS and topic.messages["size"].max() <= MAX_TEXT_BYTES
