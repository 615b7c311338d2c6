"""Progress, as a bar or as calls."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm.auto import tqdm


@contextmanager
def ticking(
    progress: bool | Callable[[float], object], title: str, total: int
) -> Iterator[Callable[[], object]]:
    """Yields a function to call ``total`` times. It moves a bar, or calls ``progress`` with the share that is done."""
    if callable(progress):
        done = itertools.count(1)
        yield lambda: progress(next(done) / total)
        return
    with tqdm(desc=title, total=total, disable=not progress, delay=0.5) as bar:
        yield bar.update
