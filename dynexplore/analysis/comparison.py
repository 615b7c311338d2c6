"""``compare``: what changes when one convention for samples replaces another."""

import numpy as np
import pandas as pd

from dynexplore.analysis.coverage import Coverage
from dynexplore.data.slots import Indices
from dynexplore.sampling.samples import Samples


def compare(a: Samples, b: Samples) -> pd.DataFrame:
    """A small table of what differs between two kinds of samples of one dataset. It reads no data.

    Its rows are ``a`` and ``b``. Its columns are ``samples``; ``anchors_only_here``, which are lost for ``a``
    and gained for ``b`` when ``b`` replaces ``a``; ``padded_share``, of all slots; and ``steps_never_trained``,
    the steps of its trajectories that no real slot holds. ``dx.coverage`` says which those are.
    """
    for name, given in (("a", a), ("b", b)):
        if not isinstance(given, Samples):
            raise TypeError(
                f"compare takes two Samples, such as presets; {name} is a {type(given).__name__}."
            )
    first, second = a.data.reader.catalog, b.data.reader.catalog
    if list(first.ids) != list(second.ids) or not np.array_equal(first.lengths, second.lengths):
        raise ValueError(
            f"compare needs samples of one dataset, but {a.data.name} and {b.data.name} have other trajectories."
        )
    anchors = [samples.numbering.anchors(np.arange(len(samples))) for samples in (a, b)]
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
