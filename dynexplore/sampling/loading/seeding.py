"""Torch's random state for a transform or an augmentation, apart from the model's."""

from collections.abc import Callable
from typing import Any

import torch
import xxhash


def seeded_call(
    function: Callable[[Any], Any], argument: Any, key: str, device: torch.device | None = None
) -> Any:
    """``function(argument)``, with the random numbers that ``key`` stands for, on the CPU and on a GPU ``device``."""
    generators = [torch.default_generator]
    if device and device.type == "cuda":
        torch.cuda.init()
        index = torch.cuda.current_device() if device.index is None else device.index
        generators.append(torch.cuda.default_generators[index])
    states = [generator.get_state() for generator in generators]
    seed = xxhash.xxh3_64_intdigest(key.encode()) >> 1
    try:
        for generator in generators:
            generator.manual_seed(seed)
        return function(argument)
    finally:
        for generator, state in zip(generators, states, strict=True):
            generator.set_state(state)
