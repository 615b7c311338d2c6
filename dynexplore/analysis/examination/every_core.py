"""Working through all of a dataset's trajectories on every core."""

from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from itertools import chain, pairwise
from typing import Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from dynexplore._base.pool import Pool, default_threads
from dynexplore.data.parallel import PROCESSES_FROM, THREADS_FROM
from dynexplore.data.trajectories import TrajectorySet

PROCESSES_FROM_TRAJECTORIES = 2000


class TrajectoryResult(Protocol):
    @property
    def is_damaged(self) -> bool:
        """Whether some of the trajectory could not be read."""


Result = TypeVar("Result", bound=TrajectoryResult)
Work = Callable[[range], Iterator[Result]]


def on_every_core(
    work: Work[Result],
    data: TrajectorySet,
    starts_job: NDArray[np.bool_],
    *,
    picture_bytes: int,
    number_bytes: int = 0,
) -> Iterator[Result]:
    """Each trajectory's result, in order. A small dataset is done here, since a pool would take longer to start.

    Args:
        work: Yields a result for each position in a range. Every process gets a copy of it.
        starts_job: ``[N]``, true at the first trajectory of each job.
        picture_bytes, number_bytes: How much the work reads. Threads help only with decoding pictures.
    """
    is_large = picture_bytes + number_bytes >= PROCESSES_FROM or len(data) >= PROCESSES_FROM_TRAJECTORIES
    in_processes = is_large and all(data.reader.for_processes(name) for name in data.full_names(None))
    threads = default_threads() if in_processes or picture_bytes >= THREADS_FROM else 0
    bounds = [*np.flatnonzero(starts_job).tolist(), len(data)]
    jobs = (partial(_run, range(start, stop)) for start, stop in pairwise(bounds))
    known_damage = {id for problem in data.losses for id in problem.ids}
    try:
        with closing(Pool(work, threads, in_processes=in_processes)) as pool:
            results = chain.from_iterable(task.join() for task in pool.run_ahead(jobs))
            for position, result in enumerate(results):
                if in_processes and result.is_damaged and data.ids[position] not in known_damage:
                    # Another process lacks any codec that the user registered here, and takes that for damage.
                    yield from work(range(position, position + 1))
                else:
                    yield result
    finally:
        data.reader.release()


def _run(positions: range, work: Work[Result]) -> Iterator[Result]:
    return work(positions)
