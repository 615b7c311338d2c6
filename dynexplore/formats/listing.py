"""A dataset as a format found it, before the rules that all formats share are applied."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from dynexplore._base.jsontext import Json
from dynexplore.data.catalog import Problem
from dynexplore.data.meaning import Kind, Role
from dynexplore.formats._shared.locations import Lost, Releasable


@dataclass(frozen=True, slots=True)
class Array:
    """An array as a format found it. ``where`` is its ArrayLocation."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    where: Any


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
    """What a format's ``read`` returns. ``channel_names``, ``units``, ``kinds`` and ``roles`` go by the source's
    names of arrays. A kind or role that is not given is guessed. ``options`` are saved with decisions.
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
