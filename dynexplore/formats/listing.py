"""A dataset as a format found it, before the rules that all formats share are applied."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore._base.jsontext import Json
from dynexplore.data.catalog import Field, Problem
from dynexplore.data.meaning import Kind, Role
from dynexplore.formats._shared.locations import InMemory, Lost, Releasable


@dataclass(frozen=True, slots=True)
class Array:
    """An array as a format found it. ``where`` is its ArrayLocation."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    where: Any

    @classmethod
    def of(cls, values: NDArray[Any]) -> "Array":
        return cls(values.shape, values.dtype, InMemory(values))

    @property
    def form(self) -> Field:
        """The shape and dtype of one row."""
        return Field(self.shape[1:], self.dtype)

    def read(self, handle: Any) -> NDArray[Any]:
        """All of its rows, from its open file."""
        if not self.shape[0]:
            return np.empty(self.shape, self.dtype)
        return np.asarray(self.where.read(handle, 0, self.shape[0], self.form))


@dataclass
class Episode:
    """An episode as a format found it, with its arrays under the source's names."""

    id: str
    length: int
    arrays: dict[str, Array]
    metadata: Json = field(default_factory=dict)
    split: str | None = None

    def lose(self, name: str, reason: str) -> None:
        """Note that an array cannot be read. It keeps its form, if that is known."""
        array = self.arrays.get(name) or Array((self.length,), np.dtype(object), None)
        self.arrays[name] = Array(array.shape, array.dtype, Lost(reason))


@dataclass
class Listing:
    """What a format's ``read`` returns.

    Attributes:
        channel_names, units, kinds, roles: Each is keyed by the source's name of an array. A kind or role that is
            not given is guessed.
        keeps: The objects that hold memory between reads, such as decoders. The reader releases them.
        options: The arguments that the dataset was opened with. Decisions save them, to open it alike again.
        later_metadata: For an episode's ID, a function that reads the metadata that opening did not read.
    """

    format: str
    path: Path | None
    episodes: list[Episode]
    metadata: Json
    problems: list[Problem]
    channel_names: Mapping[str, Sequence[str]] = field(default_factory=dict)
    units: Mapping[str, str] = field(default_factory=dict)
    keeps: Sequence[Releasable] = ()
    kinds: Mapping[str, Kind] = field(default_factory=dict)
    roles: Mapping[str, Role] = field(default_factory=dict)
    options: Json = field(default_factory=dict)
    later_metadata: Mapping[str, Callable[[], Json]] = field(default_factory=dict)
