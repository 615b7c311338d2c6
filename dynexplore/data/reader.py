"""The one seam: what a format must supply to become a TrajectorySet."""

import itertools
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from dynexplore.data.catalog import Catalog, Problem, extra_rows
from dynexplore.data.slots import Indices, Slots

PAGE_STEPS = 256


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
        self, trajectory: int, field: str, steps: Indices, with_neighbours: bool = False
    ) -> Iterator[tuple[int, NDArray[Any]]]:
        """Each of the rising ``steps`` with its row, which must not be changed. Other steps may come too.

        Args:
            with_neighbours: Also give the steps that are stored with these, and so cost little more now.
        """
        return pictures_by_reading(self, trajectory, field, steps, with_neighbours)

    def read_together(self, field: str) -> Indices:
        """``[N]``: equal for trajectories whose rows of this field are decoded together."""
        return np.arange(len(self.catalog.ids))

    def identity(self, field: str) -> str:
        """A text that changes whenever the field's values may have. It reads none of them."""
        return self.catalog.checksum or uuid.uuid4().hex

    def find_losses(self, trajectories: Sequence[int]) -> Iterator[Problem]:
        """Damage to these trajectories that opening does not see, as checksums or a video's own index show it."""
        return iter(())

    def is_mapped(self, trajectory: int, field: str) -> bool:
        """Whether ``take`` copies this array at memory speed, so that caching it would gain nothing."""
        return False

    def release(self) -> None:
        """Free whatever ``take`` keeps between calls."""
        return


def stand_ins(is_held: NDArray[np.bool_]) -> Indices:
    """For each sample itself if it is held, and otherwise one that is, so that a single copy can fill a batch."""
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
    reader: Reader,
    trajectory: int,
    name: str,
    steps: Indices,
    with_neighbours: bool,
    chunk_rows: int = 1,
    offset: int = 0,
) -> Iterator[tuple[int, NDArray[Any]]]:
    """``pictures`` by way of ``read``, for chunks of ``chunk_rows`` of which the first starts at ``-offset``."""
    field, rows = reader.catalog.fields[name], int(reader.catalog.lengths[trajectory]) + extra_rows(name)
    stretches: list[list[int]] = []
    for chunk, in_chunk in itertools.groupby(steps.tolist(), lambda step: (step + offset) // chunk_rows):
        wanted, first = list(in_chunk), chunk * chunk_rows - offset
        start, stop = (
            (max(first, 0), min(first + chunk_rows, rows)) if with_neighbours else (wanted[0], wanted[-1] + 1)
        )
        if stretches and stretches[-1][1] == start and stop - stretches[-1][0] <= field.block_rows:
            stretches[-1][1] = stop
        else:
            stretches.append([start, stop])
    pieces = [Piece(trajectory, name, start, stop) for start, stop in stretches]
    for piece, block in zip(pieces, reader.read(pieces), strict=True):
        yield from enumerate(block, piece.start)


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
