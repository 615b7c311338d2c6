"""The shared memory of a ring. It has no name, so it ends with the last process that holds it."""

import math
import mmap
import os
from collections.abc import Mapping

import torch

from dynexplore._base import machine
from dynexplore.sources.flags import NestedKey
from dynexplore.sources.schema import StepForm

ALIGNMENT = 64


def map_ring(
    descriptor: int, forms: Mapping[NestedKey, StepForm], places: int, steps: int
) -> dict[NestedKey, torch.Tensor]:
    """A tensor ``[places, steps, ...]`` per key, over the same bytes in every process that calls this."""
    sizes = [places * steps * math.prod(shape) * dtype.itemsize for shape, dtype in forms.values()]
    total = sum(size + ALIGNMENT for size in sizes)
    if total > (memory := machine.memory()):
        raise ValueError(
            f"The ring would take {total:,} bytes, and this process may use {memory:,}. "
            "Lower cfg.buffer_size or cfg.max_episode_steps."
        )
    os.ftruncate(descriptor, total)
    raw, start, leaves = torch.frombuffer(mmap.mmap(descriptor, total), dtype=torch.uint8), 0, {}
    for (key, (shape, dtype)), size in zip(forms.items(), sizes, strict=True):
        leaves[key] = raw[start : start + size].view(dtype).view(places, steps, *shape)
        start += -(-size // ALIGNMENT) * ALIGNMENT
    return leaves
