"""``compare``: what differs between two datasets, or between two kinds of samples of one."""

from collections.abc import Callable
from os import PathLike

import numpy as np
import pandas as pd

from dynexplore.analysis.coverage import Coverage
from dynexplore.analysis.differences import differences
from dynexplore.data.slots import Indices
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.datasets.opening import DatasetLike, open_dataset
from dynexplore.sampling.samples import Samples


def compare(
    a: DatasetLike | Samples, b: DatasetLike | Samples, *, progress: bool | Callable[[float], object] = True
) -> pd.DataFrame:
    """A table of what differs between two datasets, or between two kinds of samples of one dataset.

    For datasets it has a row for each channel, each camera's look, the rate, the length and the task, the most
    different first. ``difference`` is 0 for what chance would give, and 1 where the two do not overlap. ``a`` and
    ``b`` describe each side. Up to 200 trajectories of each are read.

    For samples no data is read, and the rows are ``a`` and ``b``. The columns are ``samples``; ``anchors_only_here``,
    which are lost for ``a`` and gained for ``b`` when ``b`` replaces ``a``; ``padded_share``, of all slots; and
    ``steps_never_trained``, the steps that no real slot holds. ``dx.coverage`` says which those are.
    """
    if isinstance(a, Samples) and isinstance(b, Samples):
        return _of_samples(a, b)
    if isinstance(a, str | PathLike | TrajectorySet) and isinstance(b, str | PathLike | TrajectorySet):
        return differences(open_dataset(a), open_dataset(b), progress)
    raise TypeError(
        f"compare takes two datasets or two Samples; got a {type(a).__name__} and a {type(b).__name__}."
    )


def _of_samples(a: Samples, b: Samples) -> pd.DataFrame:
    first, second = a.data.reader.catalog, b.data.reader.catalog
    if list(first.ids) != list(second.ids) or not np.array_equal(first.lengths, second.lengths):
        raise ValueError(
            f"compare needs samples of one dataset, but {a.data.name} and {b.data.name} have other trajectories."
        )
    anchors = [samples.sample_index.anchors(np.arange(len(samples))) for samples in (a, b)]
    stride = max(int(its_anchors.steps.max()) for its_anchors in anchors) + 1
    places: list[Indices] = [
        samples.trajectories.rows[its_anchors.positions] * stride + its_anchors.steps
        for samples, its_anchors in zip((a, b), anchors, strict=True)
    ]
    shared = len(np.intersect1d(places[0], places[1], assume_unique=True))
    coverages = Coverage(a), Coverage(b)
    columns = {
        "samples": [len(a), len(b)],
        "anchors_only_here": [len(a) - shared, len(b) - shared],
        "padded_share": [coverage.padded_share for coverage in coverages],
        "steps_never_trained": [int(coverage.never_trained["steps"].sum()) for coverage in coverages],
    }
    return pd.DataFrame(columns, index=["a", "b"])
