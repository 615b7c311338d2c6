"""What is known of a dataset before any row is read: its trajectories, fields and problems."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore._base.jsontext import Json
from dynexplore.data.meaning import Kind, Role, guess_kind, guess_roles

MAX_READ_BYTES = 4 << 30
BLOCK_BYTES = 16 << 20


@dataclass(frozen=True)
class Field:
    """One row of a field: its ``shape``, native ``dtype`` and, if known, channel ``names`` and ``unit``.

    Attributes:
        kind: ``"numbers"``, ``"picture"``, or ``"text"`` for whole numbers that stand for texts. It is None only
            until the field is part of a dataset.
        role: ``"action"``, ``"state"``, ``"reward"``, ``"clock"``, ``"index"``, one of the flags ``"valid"``,
            ``"terminated"``, ``"truncated"`` and ``"last"``, ``"flag"`` for any other flag, or None.
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    names: tuple[str, ...] | None = None
    unit: str | None = None
    kind: Kind | None = dataclasses.field(default=None, compare=False)
    role: Role | None = dataclasses.field(default=None, compare=False)

    @property
    def channels(self) -> int:
        return math.prod(self.shape)

    @property
    def row_bytes(self) -> int:
        return self.channels * self.dtype.itemsize

    @property
    def block_rows(self) -> int:
        """How many rows are read at once."""
        return max(1, BLOCK_BYTES // max(1, self.row_bytes))

    @property
    def is_image(self) -> bool:
        """Whether a row is a picture: ``[H, W]``, or that with its colours first or last."""
        return self.kind == "picture"

    @property
    def is_measured(self) -> bool:
        """Whether it tells of the robot or its world, which a clock, an index or a flag does not."""
        return self.role in (None, "action", "state", "reward") and self.kind != "text"

    def label(self, channel: int) -> str:
        """A channel's name, or else its index in the row, such as ``[2, 0]``."""
        if self.names:
            return self.names[channel]
        return str([int(i) for i in np.unravel_index(channel, self.shape)]) if self.shape else "value"

    def blocks(self, rows: int) -> Iterator[tuple[int, int]]:
        """``(start, stop)`` ranges that cover ``rows`` rows, each small enough to hold in memory."""
        step = self.block_rows
        return ((start, min(start + step, rows)) for start in range(0, rows, step))


@dataclass(frozen=True)
class Problem:
    """Something that was lost, left out or found inconsistent, and how many whole ``episodes`` it cost.

    Attributes:
        is_damage: Whether data is lost or unreadable. If not, something is only inconsistent, or is of a
            kind that is not read.
        ids: The trajectories that it is about, if they are in the dataset all the same.
        finding: The code of the audit's finding, for a problem that is one although nothing is lost.
        is_count: Whether it is a file or a total whose trajectories are missing in a number that is unknown.
    """

    place: str
    reason: str
    episodes: int = 0
    is_damage: bool = False
    ids: tuple[str, ...] = ()
    finding: str | None = None
    is_count: bool = False

    @property
    def is_about_absent_steps(self) -> bool:
        """Whether it says that trajectories or steps are missing, which costs a selection of the rest nothing."""
        return self.episodes > 0 or self.is_count

    def concerns(self, field: str) -> bool:
        """Whether it is about the field of this full or bare name."""
        return self.place.replace("/", ".") in (field, bare_name(field))

    def __str__(self) -> str:
        return f"{self.place}: {self.reason}"


@dataclass(frozen=True)
class Catalog:
    """All that is known of a dataset before any row is read. Sequences have one entry per trajectory.

    A field's kind and role are guessed here, where the format has not declared them.
    """

    format: str
    path: Path | None
    ids: Sequence[str]
    lengths: NDArray[np.int64]
    splits: Sequence[str]
    fields: Mapping[str, Field]
    metadata: Json
    trajectory_metadata: Sequence[Json]
    problems: Sequence[Problem] = ()
    checksum: str | None = None  # Of all the data, where the format records one.
    options: Json = dataclasses.field(default_factory=dict)  # What opening it again this way takes.
    # By ID, further metadata that has to be read from the data.
    later_metadata: Mapping[str, Callable[[], Json]] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "fields", with_meaning(self.fields, self.metadata))


def with_meaning(fields: Mapping[str, Field], metadata: Json) -> dict[str, Field]:
    """The fields, with a guess for each kind and role that is not declared."""
    languages = tables if isinstance(tables := metadata.get("language"), dict) else {}
    kinds = {
        name: field.kind or guess_kind(bare_name(name), field.shape, field.dtype, languages)
        for name, field in fields.items()
    }
    channels = {bare_name(name): field.channels for name, field in fields.items() if kinds[name] != "picture"}
    roles = guess_roles(channels, {field.role for field in fields.values()})
    return {
        name: dataclasses.replace(field, kind=kinds[name], role=field.role or roles.get(bare_name(name)))
        for name, field in fields.items()
    }


def extra_rows(field: str) -> int:
    """How many more rows than steps a field has: 1 for a state, 0 for a transition."""
    return int(field.startswith("states/"))


def bare_name(field: str) -> str:
    return field.partition("/")[2]


def step_seconds(metadata: Json) -> float | None:
    """The time from one step to the next, where ``metadata["dt"]`` gives it."""
    dt = metadata.get("dt")
    return float(dt) if isinstance(dt, int | float) and not isinstance(dt, bool) and dt > 0 else None
