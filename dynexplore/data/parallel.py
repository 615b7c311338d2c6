"""Working through a camera's pictures on every core, for statistics, measurements and exports."""

import itertools
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import Any, TypeVar

from numpy.typing import NDArray

from dynexplore._base.pool import Pool, default_threads
from dynexplore.data.reader import Piece, Reader

# The bytes of pictures from which threads, and processes, save more time than they take to start.
THREADS_FROM, PROCESSES_FROM = 16 << 20, 256 << 20
ROWS_PER_JOB = 512
JOB_BYTES = 32 << 20  # Of one job's results.

T = TypeVar("T")


def map_pictures(
    reader: Reader,
    items: Sequence[Sequence[Piece]],
    function: Callable[[NDArray[Any]], T],
    *,
    result_bytes: int = 1,
    imports: Sequence[str] = (),
) -> Generator[Iterator[T]]:
    """For each item in order, ``function`` of each block of its rows. Damage is raised by its own item.

    Args:
        items: Each has at least one piece, and all are of one field.
        result_bytes: About how much the function returns for each row.
        imports: Modules that the function imports only when it runs.
    """
    if not items:
        return
    name = items[0][0].field
    field, portable = reader.catalog.fields[name], reader.for_processes(name)
    size = field.row_bytes * sum(piece.stop - piece.start for item in items for piece in item)
    rows = min(field.block_rows, most := max(1, min(ROWS_PER_JOB, JOB_BYTES // result_bytes)))
    jobs = [(number, job) for number, item in enumerate(items) for job in _in_jobs(item, rows, most)]
    pool = Pool(
        (portable or reader, function),
        default_threads() if size >= THREADS_FROM else 0,
        in_processes=bool(portable) and size >= PROCESSES_FROM,
        imports=imports,
    )
    with closing(pool):
        tasks = zip(jobs, pool.run_ahead(partial(_apply, pieces) for _, pieces in jobs), strict=True)
        for _, own in itertools.groupby(tasks, lambda pair: pair[0][0]):
            yield (result for _, task in own for result in task.join())


def _in_jobs(pieces: Sequence[Piece], block_rows: int, job_rows: int) -> Iterator[list[Piece]]:
    """The pieces cut into blocks, and those joined into jobs of about ``job_rows``."""
    job, rows = list[Piece](), 0
    for piece in pieces:
        for start in range(piece.start, piece.stop, block_rows):
            if rows >= job_rows:
                yield job
                job, rows = [], 0
            job.append(piece._replace(start=start, stop=min(start + block_rows, piece.stop)))
            rows += job[-1].stop - start
    yield job


def _apply(pieces: Sequence[Piece], context: tuple[Reader, Callable[[NDArray[Any]], T]]) -> Iterator[T]:
    reader, function = context
    return map(function, reader.read(pieces))
