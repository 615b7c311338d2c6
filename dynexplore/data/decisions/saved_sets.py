"""Opening a file of decisions."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from dynexplore._base.jsontext import Json
from dynexplore.data.decisions import file
from dynexplore.data.reader import Reader
from dynexplore.data.trajectories import TrajectorySet


def load_decisions(
    path: Path,
    open_readers: Callable[[Path, Json], Iterator[Reader]],
    storage_options: Mapping[str, Any] | None,
) -> TrajectorySet:
    """``open_readers`` takes the dataset's path and the ``Catalog.options`` that it was opened with."""
    return TrajectorySet(*file.load(path, lambda dataset: open_readers(dataset, {}), storage_options))
