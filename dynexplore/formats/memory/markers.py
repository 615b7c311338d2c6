"""Which fields mark the episodes of a buffer: those that the user names, or else the usual ones."""

import dataclasses
import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from dynexplore._base.jsontext import Json
from dynexplore._base.wording import some
from dynexplore.data.meaning import END_MARKERS, ID_MARKERS, OPPOSITES, START_MARKERS, Role, guess_roles
from dynexplore.formats._shared.locations import Lost
from dynexplore.formats.listing import Array, Episode

Name = str | tuple[str, ...]  # A tuple is a nested key, as in a TensorDict.
Ends = Name | list[Name] | Literal[False] | None


@dataclass(frozen=True)
class Markers:
    """The names of the fields that mark episodes.

    Attributes:
        call: The function that the user called, so that an error can show the call to make.
        are_named: Whether the user said which they are. No usual marker is then looked for.
        clock: The field that orders the rows, if the user named one.
        sticky: Whether an end flag may stay set for an episode's last few steps.
    """

    call: str
    are_named: bool
    ends: tuple[str, ...]
    starts: tuple[str, ...]
    ids: tuple[str, ...]
    clock: str | None = None
    sticky: bool = False

    @classmethod
    def from_arguments(
        cls,
        call: str,
        ends: Ends,
        starts: Name | None,
        episode: Name | None,
        sticky: bool,
        clock: str | None = None,
    ) -> "Markers":
        are_named = any(given is not None for given in (ends, starts, episode))
        names = _names("ends", ends), _names("starts", starts), _names("episode", episode)
        if inverted := [name for name in names[0] if name in OPPOSITES]:
            raise ValueError(
                f"ends= takes a flag that is set at an episode's end, and {inverted[0]} is set everywhere else. Leave "
                "ends= out, and the episodes end where it is 0."
            )
        return cls(call, are_named, *names, clock, bool(sticky))

    @property
    def names(self) -> tuple[str, ...]:
        return *self.ids, *self.starts, *self.ends

    @property
    def allow_replay_rules(self) -> bool:
        """Whether a buffer's size, pointer and the like may count. ``ends=False`` and ``sticky`` take it as it is."""
        return not (self.sticky or (self.are_named and not self.names))

    def of(self, buffer: Episode) -> "Markers":
        """The markers of one buffer, spelled as its arrays are."""
        spelled = _by_dotted_name(buffer.arrays)
        if self.are_named:
            if absent := [name for name in self.names if _dotted(name) not in spelled]:
                raise KeyError(f"{place_of(buffer)} has no array {absent[0]!r}. It has {some(spelled, 20)}.")
            ends, starts, ids = self.ends, self.starts, self.ids
        else:
            ends, starts, ids = _usual(tuple(spelled))
            ids = tuple(name for name in ids if _may_have_ids(buffer.arrays[spelled[name]], buffer.length))
        ends, starts, ids = (tuple(spelled[_dotted(name)] for name in names) for names in (ends, starts, ids))
        clock = self.clock or (_clock_of(buffer) if ids else None)
        return dataclasses.replace(self, ends=ends, starts=starts, ids=ids, clock=clock)

    def as_options(self) -> Json:
        """The arguments that give these markers again."""
        firsts = {"starts": self.starts, "episode": self.ids}
        named = {"ends": list(self.ends) or False} | {key: names[0] for key, names in firsts.items() if names}
        return (named if self.are_named else {}) | ({"sticky": True} if self.sticky else {})

    def call_with(self, argument: str, value: object) -> str:
        return f"dx.{self.call}(..., {argument}={value!r})"


def place_of(buffer: Episode) -> str:
    return f"Buffer {buffer.id!r}" if buffer.id else "The buffer"


def roles_in(buffer: Episode) -> Mapping[str, Role]:
    """The roles that the names of a buffer's arrays suggest."""
    return _roles(tuple(buffer.arrays))


@functools.lru_cache(64)  # Most buffers of a dataset have the same names.
def _roles(names: tuple[str, ...]) -> Mapping[str, Role]:
    spelled = _by_dotted_name(names)
    return {spelled[name]: role for name, role in guess_roles(dict.fromkeys(spelled, 1), ()).items()}


@functools.lru_cache(64)
def _usual(names: tuple[str, ...]) -> tuple[tuple[str, ...], tuple[str, ...], tuple[str, ...]]:
    """Those of the names that usually mark ends, starts and IDs."""
    ends, starts, ids = (
        tuple(name for name in usual if name in names) for usual in (END_MARKERS, START_MARKERS, ID_MARKERS)
    )
    # TorchRL's flags outside ``next`` are those from before the step.
    return tuple(name for name in ends if f"next.{name}" not in ends), starts, ids


def _may_have_ids(array: Array, steps: int) -> bool:
    return array.shape[0] == steps and not isinstance(array.where, Lost)


def _clock_of(buffer: Episode) -> str | None:
    clocks = (name for name, role in roles_in(buffer).items() if role == "clock")
    one_per_step = (buffer.length,), (buffer.length, 1)
    return next((name for name in clocks if buffer.arrays[name].shape in one_per_step), None)


def _names(argument: str, given: Ends) -> tuple[str, ...]:
    """The dotted names of the fields that an argument gives."""
    if given is None or given is False:
        return ()
    listed = given if isinstance(given, list) else [given]
    keys = [name if isinstance(name, tuple) else (name,) for name in listed]
    if not all(isinstance(part, str) for key in keys for part in key):
        raise TypeError(f"{argument}= must name a field, such as 'next.done'; got {given!r}.")
    return tuple(".".join(key) for key in keys)


def _dotted(name: str) -> str:
    return name.replace("/", ".")


def _by_dotted_name(names: Iterable[str]) -> dict[str, str]:
    return {_dotted(name): name for name in names}
