"""Reading a recording's rows. Numbers were kept at opening. Pictures and long lists are fetched when asked for."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore.data.arrivals import Arrivals
from dynexplore.data.catalog import Field
from dynexplore.data.reader import Picture
from dynexplore.data.slots import Indices
from dynexplore.errors import DatasetError
from dynexplore.formats._shared.format_reader import FormatReader
from dynexplore.formats._shared.locations import NO_FILE, DecodedRows
from dynexplore.formats.bags import pictures
from dynexplore.formats.bags.choosing import TopicMember
from dynexplore.formats.bags.decoders.columns import Members
from dynexplore.formats.bags.decoders.schemas import decoder_for
from dynexplore.formats.bags.files.index import Damage, Messages
from dynexplore.formats.bags.files.recording import Storage, Topic


@dataclass(frozen=True, eq=False)
class KeptRows:
    """Rows that are in memory since opening.

    Opening may have read only part of a chunk, and so could not check it. That is done before the rows are first
    given. ``origins`` has a message of each chunk that they came from.
    """

    storage: Storage
    origins: Messages
    rows: NDArray[Any]
    file = NO_FILE  # The storage opens its files itself, since one read can cross from one into the next.

    def read(self, handle: None, start: int, stop: int, field: Field) -> NDArray[Any]:
        self.storage.verify(self.origins)
        return self.rows[start:stop].copy()


@dataclass(frozen=True, eq=False)
class FetchedRows(DecodedRows):
    """Step t holds message ``taken[t]`` of the topic. In a video, message n is decoded from ``keys[n]`` on."""

    storage: Storage
    topic: Topic
    source: TopicMember
    taken: Indices
    codec: str | None
    keys: Indices | None
    file = NO_FILE

    def pictures(
        self, handle: None, steps: Indices, field: Field, will_go_on: bool = False
    ) -> Iterator[Picture]:
        holders = defaultdict(list)
        for step, number in zip(steps.tolist(), self.taken[steps].tolist(), strict=True):
            holders[number].append(step)
        for step in holders.pop(-1, ()):
            yield Picture(step, nothing_yet(field.shape, field.dtype), 0)
        numbers = np.array(sorted(holders), np.int64)
        for number, row, decoded in self._frames(numbers) if self.codec else self._rows(numbers):
            if row.shape != field.shape or not np.can_cast(row.dtype, field.dtype):
                raise DatasetError(
                    f"{self._place(number)} is {row.dtype} {row.shape}; the first was {field.dtype} {field.shape}. "
                    f"Exclude step {holders[number][0]:,}, and any others like it."
                )
            # A view would keep its whole batch of messages alive.
            row = np.require(row, field.dtype, ("C", "W"))
            for step in holders[number]:
                yield Picture(step, row, decoded if step == holders[number][0] else 0)

    def groups(self, steps: Indices, rows: int) -> list[range]:
        """The stretches of steps that hold one message, or frames that depend on one key frame."""
        owners = self.taken if self.keys is None else self.keys[self.taken]
        edges = np.flatnonzero(np.diff(owners, prepend=-2, append=-2))
        chosen = np.unique(edges.searchsorted(steps, side="right"))
        return list(map(range, edges[chosen - 1].tolist(), edges[chosen].tolist()))

    def _rows(self, numbers: Indices) -> Iterator[tuple[int, NDArray[Any], int]]:
        """Each message's number and row, and how many messages were decoded for it."""
        for number, members, n in self._messages(numbers):
            try:
                if self.source.kind == "picture":
                    yield number, pictures.picture(members, n), 1
                else:
                    column = members.get(self.source.path)
                    yield number, column.item(n) if column else np.empty(0), 1
            except DatasetError as error:
                raise DatasetError(f"{self._place(number)}: {error}") from error

    def _frames(self, numbers: Indices) -> Iterator[tuple[int, NDArray[Any], int]]:
        """As ``_rows``, for a video."""
        assert self.codec and self.keys is not None
        for key in np.unique(self.keys[numbers]).tolist():
            wanted, decoded = (numbers[self.keys[numbers] == key] - key).tolist(), 0
            needed = range(key, key + wanted[-1] + 1)
            packets = {
                number: bytes(pictures.data_of(members, n))
                for number, members, n in self._messages(np.array(needed))
            }
            try:
                for offset, frame in pictures.video_frames(
                    self.codec, [packets[number] for number in needed], wanted
                ):
                    yield key + offset, frame, max(offset + 1 - decoded, 0)
                    decoded = offset + 1
            except DatasetError as error:
                raise DatasetError(f"{self._place(key)}: {error}") from error

    def _messages(self, numbers: Indices) -> Iterator[tuple[int, Members, int]]:
        """Each message's number, with the members of its batch and its place there."""
        self.storage.verify(messages := self.topic.messages[numbers])
        for found in self.storage.fetch(messages):
            if isinstance(found, Damage):
                raise DatasetError(f"{self._place(numbers[found.rows[0]])}: {found.reason}")
            members, is_broken = decoder_for(self.topic.schema).decode(found, [self.source.path])
            for n, number in enumerate(numbers[found.rows].tolist()):
                if is_broken[n]:
                    raise DatasetError(
                        f"{self._place(number)} cannot be decoded as {self.topic.schema.type}."
                    )
                yield number, members, n

    def _place(self, number: int) -> str:
        return f"message {number:,} of {self.topic.name}"


def nothing_yet(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """What a step holds before a topic's first message. Such a step is stale."""
    return np.full(shape, np.nan if dtype.kind == "f" else 0, dtype)


class BagReader(FormatReader):
    """A reader that also tells when each message came."""

    def __init__(self, assembled: FormatReader, arrivals: Sequence[Sequence[Arrivals]]) -> None:
        super().__init__(assembled.catalog, assembled.locations)
        self._arrivals = arrivals

    def arrivals(self, trajectory: int) -> Sequence[Arrivals]:
        return self._arrivals[trajectory]
