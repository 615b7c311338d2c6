"""The nearest neighbours of every vector, in time that grows about as their number does."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

LEAF, TREES = 512, 4


def squared_distances(first: NDArray[Any], second: NDArray[Any]) -> NDArray[Any]:
    """``[A, B]``, between the rows of two arrays."""
    centre = second.mean(axis=0)  # Near 0 the subtraction below loses the fewest digits.
    first, second = first - centre, second - centre
    distances = first @ (-2 * second.T)
    distances += np.square(first).sum(axis=1)[:, None]
    distances += np.square(second).sum(axis=1)
    return np.asarray(np.maximum(distances, 0, out=distances))


def neighbours(vectors: NDArray[Any], count: int) -> tuple[NDArray[np.int64], NDArray[Any]]:
    """``[N, count]`` twice: each row's nearest other rows in order, and their distances. N must exceed ``count``.

    It is exact up to 512 rows. More are split by several random trees, and searched within each leaf. Rows that are
    close are rarely separated in every tree.
    """
    random = np.random.default_rng(0)
    trees = 1 if len(vectors) <= LEAF else TREES
    found = np.empty((len(vectors), trees, count), np.int64)
    distances = np.empty(found.shape)
    for tree in range(trees):
        for leaf in _leaves(vectors, np.arange(len(vectors)), random):
            within = squared_distances(vectors[leaf], vectors[leaf])
            np.fill_diagonal(within, np.inf)
            nearest = np.argpartition(within, count - 1, axis=1)[:, :count]
            found[leaf, tree] = leaf[nearest]
            distances[leaf, tree] = np.take_along_axis(within, nearest, 1)
    rows, squares = _sorted_by(found.reshape(len(vectors), -1), distances.reshape(len(vectors), -1))
    squares[:, 1:][rows[:, 1:] == rows[:, :-1]] = np.inf  # Several trees found it.
    squares, rows = _sorted_by(squares, rows)
    return rows[:, :count], np.sqrt(squares[:, :count])


def _leaves(
    vectors: NDArray[Any], rows: NDArray[np.int64], random: np.random.Generator
) -> Iterator[NDArray[np.int64]]:
    if len(rows) <= LEAF:
        yield rows
        return
    one, other = vectors[random.choice(rows, 2, replace=False)]
    for half in np.array_split(rows[np.argsort(vectors[rows] @ (one - other), kind="stable")], 2):
        yield from _leaves(vectors, half, random)


def _sorted_by(keys: NDArray[Any], values: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    order = np.argsort(keys, axis=1, kind="stable")
    return np.take_along_axis(keys, order, 1), np.take_along_axis(values, order, 1)
