"""A member of many messages at once, whatever their encoding."""

from collections.abc import Collection
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from dynexplore.data.slots import Indices
from dynexplore.errors import DatasetError
from dynexplore.formats.bags.files.index import Batch, Bytes, numbers_at

MAX_DEPTH = 32  # Of members within members.
MAX_MEMBERS = 20_000  # Of one message. A list of numbers counts as one.
MAX_CELLS = 1 << 26  # Members times messages of a batch. Only members that few messages have can reach it.

Path = tuple[str | int, ...]  # Such as ("poses", 0, "position", "x").
ALL: tuple[Path, ...] = ((),)


class MemberColumn(NamedTuple):
    """Message n has ``counts[n]`` values from byte ``starts[n]`` on. That is 0 where it lacks the member.

    Attributes:
        kind: ``"number"``, ``"list"`` of numbers, or ``"text"``, whose values are bytes.
    """

    kind: str
    dtype: np.dtype[Any]
    buffer: Bytes
    starts: Indices
    counts: Indices

    def item(self, n: int) -> NDArray[Any]:
        """The values of one message, as a view."""
        return self.buffer[self.starts[n] :][: self.counts[n] * self.dtype.itemsize].view(self.dtype)

    def text(self, n: int) -> str:
        return self.item(n).tobytes().decode(errors="replace")

    def padded(self, width: int) -> NDArray[Any]:
        """``[N, width]``: the first values of each message, and then zeros."""
        rows = numbers_at(self.buffer, self.starts, f"V{width * self.dtype.itemsize}")
        values = rows.view(self.dtype).reshape(-1, width)
        if self.counts.min(initial=width) < width:
            values[np.arange(width) >= self.counts[:, None]] = 0
        return values != 0 if self.dtype == bool else values.astype(self.dtype.newbyteorder("="), copy=False)

    def firsts(self) -> NDArray[Any]:
        return self.padded(1)[:, 0]


class MemberColumns(NamedTuple):
    """The members that were asked for, in the order of the schema, and which messages do not follow it."""

    members: dict[Path, MemberColumn]
    is_broken: NDArray[np.bool_]


class MessageDecoder(Protocol):
    def decode(self, batch: Batch, wanted: Collection[Path], *, is_cut: bool = False) -> MemberColumns:
        """All numbers and texts at or under the ``wanted`` paths. Bytes after a message's last member are ignored.

        Args:
            is_cut: The batch may have only the beginning of each message. A list that is cut off is then shorter.
        """


class Wanted:
    """Answers quickly whether a path is, lies under or leads to one of some paths."""

    def __init__(self, paths: Collection[Path]) -> None:
        self._paths = set(paths)
        self._ways = {path[:length] for path in paths for length in range(len(path))}

    def includes(self, path: Path) -> bool:
        return any(path[:length] in self._paths for length in range(len(path) + 1))

    def touches(self, path: Path) -> bool:
        return path in self._ways or self.includes(path)


def check_members(members: int, messages: int) -> None:
    if members > (limit := min(MAX_MEMBERS, MAX_CELLS // messages)):
        raise DatasetError(
            f"its messages have more members than the limit of {limit:,}. Choose some by their path."
        )


def spelled(path: Path) -> str:
    """Such as ``poses[0].position.x``."""
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).removeprefix(".")
