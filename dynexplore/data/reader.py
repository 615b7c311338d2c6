"""The one seam: what a format must supply to become a TrajectorySet."""

import itertools
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from dynexplore.data.arrivals import Arrivals
from dynexplore.data.catalog import Catalog, Problem, extra_rows
from dynexplore.data.slots import Indices, Slots

PAGE_STEPS = 256
TRAJECTORIES_AT_ONCE = 256


class Piece(NamedTuple):
    """Rows ``start:stop`` of one field of a trajectory, which is given by its index in the catalog."""

    trajectory: int
    field: str
    start: int
    stop: int


class Request(NamedTuple):
    """Fill the contiguous ``out`` ``[B, W, ...]`` from a field. Sample b is of ``trajectories[b]``."""

    field: str
    trajectories: Indices
    slots: Slots
    out: NDArray[Any]


class Picture(NamedTuple):
    """A large row, which must not be changed, and how many rows were ``decoded`` to get it."""

    step: int
    pixels: NDArray[Any]
    decoded: int


class Reader(Protocol):
    """A format. It can be pickled, is safe in threads, and holds no file open between calls.

    A subclass needs only ``catalog`` and ``read``. It overrides the rest where it knows a faster way.
    """

    catalog: Catalog

    def read(self, pieces: Sequence[Piece]) -> Iterator[NDArray[Any]]:
        """An owned array for each piece, in order. Pieces are in range, and may be empty."""

    def take(self, requests: Sequence[Request], page_steps: int = PAGE_STEPS) -> None:
        """Fill every request. No single read covers more than ``page_steps`` rows."""
        take_by_reading(self, requests, page_steps)

    def pictures(
        self, trajectory: int, field: str, steps: Indices, will_go_on: bool = False
    ) -> Iterator[Picture]:
        """The row of each of the rising ``steps``. Other steps may come too.

        Args:
            will_go_on: The steps after these will be asked for soon, so a decoder should keep its place.
        """
        return pictures_by_reading(self, trajectory, field, steps)

    def groups(self, trajectory: int, field: str, steps: Indices) -> list[range]:
        """The stretches that hold the rising ``steps``, each of which is compressed as one. It decodes nothing."""
        return [range(step, step + 1) for step in steps.tolist()]

    def for_processes(self, field: str) -> "Reader | None":
        """What other processes need to read one field, or None if its rows are in this process's memory."""
        return None if self.catalog.path is None else self

    def read_together(self, field: str) -> Indices:
        """``[N]``: equal for trajectories whose rows of this field are decoded together."""
        return np.arange(len(self.catalog.ids))

    def identity(self, field: str) -> str:
        """A text that changes whenever the field's values may have. It reads none of them."""
        return self.catalog.checksum or uuid.uuid4().hex

    def find_losses(self, trajectories: Sequence[int]) -> Iterator[Problem]:
        """Damage to these trajectories that opening does not see, as checksums or a video's own index show it."""
        return iter(())

    def arrivals(self, trajectory: int) -> Sequence[Arrivals]:
        """When each topic's messages came, where the steps were made by lining them up. It reads nothing."""
        return ()

    def is_mapped(self, trajectory: int, field: str) -> bool:
        """Whether ``take`` copies this array at memory speed, so that caching it would gain nothing."""
        return False

    def is_known_finite(self, trajectories: Indices, field: str) -> bool:
        """Whether the rows that were just taken from these cannot have held a NaN or an infinity."""
        return False

    def release(self) -> None:
        """Free whatever ``take`` keeps between calls."""
        return


def whole_pieces(
    catalog: Catalog, trajectories: Sequence[int], fields: Sequence[str]
) -> Iterator[list[Piece]]:
    """Every row of the fields, trajectory by trajectory. Each list is for one call of ``Reader.read``."""
    forms = [(name, extra_rows(name), catalog.fields[name].block_rows) for name in fields]
    for first in range(0, len(trajectories), TRAJECTORIES_AT_ONCE):
        some = trajectories[first : first + TRAJECTORIES_AT_ONCE]
        yield [
            Piece(trajectory, name, start, min(start + size, length + extra))
            for trajectory, length in zip(some, catalog.lengths.take(some).tolist(), strict=True)
            for name, extra, size in forms
            for start in range(0, length + extra, size)
        ]


def stand_ins(is_held: NDArray[np.bool_]) -> Indices:
    """The index of each sample whose rows are at hand, and for any other that of one whose rows are.

    A single copy can then fill the whole batch, and ``take_rest`` overwrites the samples that got a stand-in.
    """
    return np.where(is_held, np.arange(len(is_held)), is_held.argmax())


def take_rest(take: Callable[[Sequence[Request]], None], lacking: Sequence[tuple[Request, Indices]]) -> None:
    """Fill only the given samples of each request, over whatever stood in for them."""
    parts = [
        request
        if len(samples) == len(request.trajectories)
        else Request(
            request.field, request.trajectories[samples], request.slots[samples], request.out[samples]
        )
        for request, samples in lacking
    ]
    if parts:
        take(parts)
    for (request, samples), part in zip(lacking, parts, strict=True):
        if part is not request:
            request.out[samples] = part.out


def pictures_by_reading(
    reader: Reader, trajectory: int, name: str, steps: Indices, chunk_rows: int = 1, offset: int = 0
) -> Iterator[Picture]:
    """``pictures`` by way of ``read``, for chunks of ``chunk_rows`` of which the first starts at ``-offset``."""
    most, stretches = reader.catalog.fields[name].block_rows, list[list[int]]()
    for _, in_chunk in itertools.groupby(steps.tolist(), lambda step: (step + offset) // chunk_rows):
        wanted = list(in_chunk)
        start, stop = wanted[0], wanted[-1] + 1
        if stretches and stretches[-1][1] == start and stop - stretches[-1][0] <= most:
            stretches[-1][1] = stop
        else:
            stretches.append([start, stop])
    pieces = [Piece(trajectory, name, start, stop) for start, stop in stretches]
    for (_, _, start, stop), block in zip(pieces, reader.read(pieces), strict=True):
        chunks = (stop - 1 + offset) // chunk_rows - (start + offset) // chunk_rows + 1
        for step, row in enumerate(block, start):
            yield Picture(step, row, chunks * chunk_rows if step == start else 0)


def take_by_reading(reader: Reader, requests: Sequence[Request], page_steps: int) -> None:
    """``take`` by way of ``read``. Wanted rows that lie near one another share a read."""
    jobs = [job for request in requests if request.out.size for job in _jobs(reader, request, page_steps)]
    jobs.sort(key=lambda job: job[0].trajectory)  # So that each file is opened once.
    blocks = reader.read([piece for piece, *_ in jobs])
    for (_, out, places, within), block in zip(jobs, blocks, strict=True):
        out[places] = block.take(within, axis=0)


def _jobs(
    reader: Reader, request: Request, page_steps: int
) -> Iterator[tuple[Piece, NDArray[Any], Indices, Indices]]:
    """Each read, with the flat slots that it fills and the row of the block that each of them gets."""
    name, trajectories, slots, out = request
    field = reader.catalog.fields[name]
    trajectories, steps = trajectories.repeat(slots.width), slots.steps.reshape(-1)
    places = np.argsort(trajectories * (steps.max() + 1) + steps, kind="stable")
    trajectories, steps = trajectories[places], steps[places]
    pages, opens = steps // min(page_steps, field.block_rows), np.ones(len(steps), bool)
    opens[1:] = (trajectories[1:] != trajectories[:-1]) | (pages[1:] != pages[:-1])
    if field.is_image:  # Decoding the pictures in between would cost more than a second read.
        opens[1:] |= np.diff(steps) > 1
    firsts = np.flatnonzero(opens)
    ends = np.append(firsts[1:], len(steps))
    within, flat = steps - steps[firsts].repeat(ends - firsts), out.reshape(-1, *field.shape)
    columns = firsts, ends, trajectories[firsts], steps[firsts], steps[ends - 1] + 1
    for first, end, trajectory, start, stop in zip(*(column.tolist() for column in columns), strict=True):
        yield Piece(trajectory, name, start, stop), flat, places[first:end], within[first:end]
