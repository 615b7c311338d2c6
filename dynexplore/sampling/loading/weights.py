"""Weights: an epoch keeps its length, and each sample comes about as often as its weight says."""

import hashlib

import numpy as np
from numpy.typing import NDArray

from dynexplore.data.slots import Indices


class Weights:
    """Lays N samples out on a line of N places, each over a stretch as long as its weight.

    A pass reads the line at whole places, all shifted by one random fraction. A sample that is due 2.3 times then
    comes twice or three times, and never more or less. An order shuffles the places instead of the samples.

    Attributes:
        times: float64 ``[N]``, how often each sample is expected in a pass.
    """

    def __init__(self, weights: NDArray[np.float64]) -> None:
        weights = weights / weights.max()  # So that their sum cannot overflow.
        edges = np.cumsum(np.append(0, weights))
        self.times, self._edges = weights * (len(weights) / edges[-1]), edges / edges[-1] * len(weights)

    def samples(self, places: Indices, key: str) -> Indices:
        return np.asarray(self._edges.searchsorted(places + _shift(key), side="right") - 1)

    def first_places(self, samples: Indices, key: str) -> Indices:
        """Where each sample's places begin."""
        return np.asarray(np.ceil(self._edges[samples] - _shift(key)), np.int64)

    def digest(self) -> str:
        return hashlib.sha256(self.times.astype("<f4").tobytes()).hexdigest()[:16]


def _shift(key: str) -> float:
    return int.from_bytes(hashlib.sha256(key.encode()).digest()[:3]) / 2**24
