"""Hashes of rows, by which audits recognise the same content anywhere."""

import hashlib
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

Hashes = NDArray[np.uint64]


def hash_rows(rows: NDArray[Any], salt: str = "") -> Hashes:
    """One hash per row of ``[N, C]``, of its values as float32, so that a cast copy matches. Zeros give 0."""
    with np.errstate(over="ignore", invalid="ignore"):
        floats = rows.astype(np.float32, order="C") + np.float32(0)  # Adding 0 turns -0 into 0.
    words = floats.view(np.uint32)
    hashes: Hashes = np.einsum("nc,c->n", words, _weights(salt, rows.shape[1]), dtype=np.uint64)
    return hashes


def scramble(hashes: Hashes) -> Hashes:
    """Spread every bit over all of them, so that sums of hashes do not cancel."""
    for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        hashes = (hashes ^ (hashes >> np.uint64(31))) * np.uint64(multiplier)
    mixed: Hashes = hashes ^ (hashes >> np.uint64(31))
    return mixed


@lru_cache(256)
def _weights(salt: str, channels: int) -> Hashes:
    digest = hashlib.shake_128(salt.encode()).digest(8 * channels)
    weights: Hashes = np.frombuffer(digest, "<u8") | np.uint64(1)  # An odd factor loses no bit of a value.
    return weights
