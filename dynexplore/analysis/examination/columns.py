"""Arithmetic down the columns of an array, in which NaN stands for a value that is not known."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.float64]
Mask = NDArray[np.bool_]

MAD_TO_DEVIATION = 1.4826


def allowing_nan() -> np.errstate:
    """Silence NumPy's warnings. Here a result that is NaN or infinite only means that nothing could be measured."""
    return np.errstate(all="ignore")


def by_column(reduce: Callable[..., Any], values: Rows) -> Rows:
    """One of NumPy's ``nan`` functions down each column. A column that is all NaN gives NaN, with no warning."""
    is_known = ~np.isnan(values).all(axis=0)
    result = np.full(values.shape[1:], np.nan)
    if is_known.any():
        result[is_known] = reduce(values[:, is_known], axis=0)
    return result


def quantile(values: NDArray[Any], share: float) -> Any:
    """Down the first axis, over the known values. It is many times as fast as ``np.nanquantile``."""
    if not len(values):
        return np.full(values.shape[1:], np.nan)[()]
    ordered = np.sort(values.reshape(len(values), -1), axis=0)  # NaNs come last.
    place = np.maximum(len(values) - 1 - np.isnan(ordered).sum(axis=0), 0) * share
    below, columns = place.astype(int), np.arange(ordered.shape[1])
    low = ordered[below, columns]
    high = ordered[np.ceil(place).astype(int), columns]
    return (low + (high - low) * (place - below)).reshape(values.shape[1:])[()]


def median(values: NDArray[Any]) -> Any:
    return quantile(values, 0.5)


def robust_deviation(values: NDArray[Any]) -> Any:
    """The standard deviation, estimated from the median absolute deviation so that outliers do not count."""
    return MAD_TO_DEVIATION * median(np.abs(values - median(values)))


def complete_rows(rows: Rows) -> Rows:
    """The rows in which every value is known."""
    return rows.compress(~np.isnan(rows).any(axis=1), axis=0)


def correlations(first: Rows, second: Rows) -> Rows:
    """``[A, B]``: of each column of ``first`` with each of ``second``. NaN where one is constant."""
    first, second = (part - part.mean(axis=0) for part in (first, second))
    sizes = np.outer(np.linalg.norm(first, axis=0), np.linalg.norm(second, axis=0))
    return np.asarray(first.T @ second / np.where(sizes > 0, sizes, np.nan))


def bin_means(values: NDArray[Any], bins: int, axis: int = 0) -> Rows:
    """The means of ``bins`` nearly equal stretches of an axis. Values repeat if there are fewer than that."""
    starts = np.arange(bins) * values.shape[axis] // bins
    sizes = np.maximum(np.diff(starts, append=values.shape[axis]), 1)
    sums = np.add.reduceat(values, starts, axis=axis)
    return np.asarray(sums / sizes.reshape(-1, *[1] * (values.ndim - 1 - axis)))


def evenly_spaced(total: int, limit: int) -> NDArray[np.int64]:
    """At most ``limit`` rising places from all over ``range(total)``."""
    return np.linspace(0, total - 1, min(total, limit)).round().astype(np.int64)
