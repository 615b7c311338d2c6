"""A shuffle in which any place can be looked up without working out the others."""

import hashlib

import numpy as np
from numpy.typing import NDArray

from dynexplore.data.slots import Indices

ROUNDS = 8


def permute(places: Indices, count: int, key: str) -> Indices:
    """The images of ``places`` under the permutation of ``range(count)`` that ``key`` stands for.

    A Feistel network permutes the next power of two, and values that land past ``count`` go through it
    again. Unlike a stored shuffle it takes no memory per sample, and no library's version can change it.
    """
    round_keys = np.frombuffer(hashlib.sha512(key.encode()).digest(), "<u4", ROUNDS)
    bits = max(6, (count - 1).bit_length())
    values = _scrambled(places, bits, round_keys)
    todo = np.flatnonzero(values >= count)
    while len(todo):
        values[todo] = image = _scrambled(values[todo], bits, round_keys)
        todo = todo[image >= count]
    return values


def _scrambled(values: Indices, bits: int, round_keys: NDArray[np.uint32]) -> Indices:
    low_bits, high_bits = bits // 2, bits - bits // 2
    high, low = (values >> low_bits).astype(np.uint32), (values & ((1 << low_bits) - 1)).astype(np.uint32)
    for round_key in round_keys:
        mixed = low + round_key
        mixed *= np.uint32(0x9E3779B1)
        mixed ^= mixed >> 15
        mixed *= np.uint32(0x85EBCA6B)
        mixed >>= 32 - high_bits
        mixed ^= high
        high, low, high_bits, low_bits = low, mixed, low_bits, high_bits
    return np.asarray(high.astype(np.int64) << low_bits | low)
