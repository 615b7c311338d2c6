"""What every decoder gives: for each member, one column that holds its values in all messages of a batch."""

from collections.abc import Collection
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from dynexplore.data.slots import Indices
from dynexplore.errors import DatasetError
from dynexplore.formats.bags.files.index import Bytes, MessageBatch, numbers_at

MAX_DEPTH = 32  # Of members within members.
MAX_MEMBERS = 20_000  # Of one message. A list of numbers counts as one.
MAX_CELLS = 1 << 26  # Members times messages of a batch. Only members that few messages have can reach it.

MemberPath = tuple[str | int, ...]  # Such as ("poses", 0, "position", "x").
ALL: tuple[MemberPath, ...] = ((),)  # Every member lies under the empty path.


class MemberColumn(NamedTuple):
    """Message n has ``counts[n]`` values from byte ``starts[n]`` on. The count is 0 if it lacks the member.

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


Members = dict[MemberPath, MemberColumn]


class DecodedBatch(NamedTuple):
    """The members that were asked for, in the order of the schema, and which messages do not follow it."""

    members: Members
    is_broken: NDArray[np.bool_]


class MessageDecoder(Protocol):
    def decode(
        self, batch: MessageBatch, wanted: Collection[MemberPath], *, is_cut: bool = False
    ) -> DecodedBatch:
        """All numbers and texts at or under the ``wanted`` paths. Bytes after a message's last member are ignored.

        Args:
            is_cut: The batch may have only the beginning of each message. A list that is cut off is then shorter.
        """


class WantedPaths:
    """The paths that a decoder was asked for."""

    def __init__(self, paths: Collection[MemberPath]) -> None:
        self._paths = set(paths)
        self._parents = {path[:length] for path in paths for length in range(len(path))}

    def includes(self, path: MemberPath) -> bool:
        """Whether the path is a wanted one, or lies under one."""
        return any(path[:length] in self._paths for length in range(len(path) + 1))

    def touches(self, path: MemberPath) -> bool:
        """Whether anything at or under the path is wanted."""
        return path in self._parents or self.includes(path)


def check_members(members: int, messages: int) -> None:
    if members > (limit := min(MAX_MEMBERS, MAX_CELLS // messages)):
        raise DatasetError(
            f"its messages have more members than the limit of {limit:,}. Choose some by their path."
        )


def spelled(path: MemberPath) -> str:
    """Such as ``poses[0].position.x``."""
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).removeprefix(".")
