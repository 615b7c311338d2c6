"""What is known of a dataset before any row is read: its trajectories, fields and problems."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore._base.jsontext import Json

MAX_READ_BYTES = 4 << 30
BLOCK_BYTES = 16 << 20

_SEEN = re.compile(r"(?i)(?<![a-z])(images?|img|rgbd?|depth|pixels|camera|cam)(?![a-z])")
_DERIVED = re.compile(r"(?i)feat|emb|token|latent|point|track")


@dataclass(frozen=True)
class Field:
    """One row of a field: its ``shape``, native ``dtype`` and, if known, channel ``names`` and ``unit``."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    names: tuple[str, ...] | None = None
    unit: str | None = None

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
        """Whether a row is a picture: ``[H, W]``, or that with 1, 3 or 4 colours first or last."""
        shape = self.shape
        if (axis := colour_axis(shape)) is not None:
            return min(shape[1:] if axis == 0 else shape[:2]) >= (2 if self.dtype == np.uint8 else 16)
        return len(shape) == 2 and min(shape) >= (48 if self.dtype.kind == "f" else 16)  # Not a mass matrix.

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
    """All that is known of a dataset before any row is read. Sequences have one entry per trajectory."""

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


def extra_rows(field: str) -> int:
    """How many more rows than steps a field has: 1 for a state, 0 for a transition."""
    return int(field.startswith("states/"))


def bare_name(field: str) -> str:
    return field.partition("/")[2]


def colour_axis(shape: tuple[int, ...]) -> int | None:
    """Where a picture of this shape would have its 1, 3 or 4 colours: last if they can be, or else first."""
    return next((axis for axis in (2, 0) if len(shape) == 3 and shape[axis] in (1, 3, 4)), None)


def is_camera(name: str, field: Field) -> bool:
    """Whether a field that can be shown as pictures surely is some. Embeddings and tracks have such shapes too."""
    is_colour = field.dtype == np.uint8 and len(field.shape) == 3
    return field.is_image and (is_colour or bool(_SEEN.search(name) and not _DERIVED.search(name)))


# The first that a dataset has counts. TorchRL's flags outside ``next`` are those from before the step.
TERMINATED = (
    "next.terminated",
    "terminated",
    "terminations",
    "terminals",
    "dones",
    "next.done",
    "done",
    "is_terminal",
    "terminal",
)
TRUNCATED = ("next.truncated", "truncated", "truncations", "timeouts")


def step_seconds(metadata: Json) -> float | None:
    """The time from one step to the next, where ``metadata["dt"]`` gives it."""
    dt = metadata.get("dt")
    return float(dt) if isinstance(dt, int | float) and not isinstance(dt, bool) and dt > 0 else None
