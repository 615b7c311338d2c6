"""What is inside a loader or a Subset. Asking imports no PyTorch."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray


def is_a(subject: object, name: str) -> bool:
    """``isinstance`` with one of our classes by its name, since importing it would import PyTorch."""
    return any(
        base.__name__ == name and base.__module__.startswith("dynexplore.") for base in type(subject).__mro__
    )


def unwrapped(given: Any) -> tuple[Any, NDArray[np.float64] | None]:
    """What a loader, ours or PyTorch's, reads from, and its weights if it has any. Anything else as it is."""
    if is_a(given, "Loader"):
        return given.samples, given.weights
    if not hasattr(given, "dataset"):
        return given, None
    inner, _ = unwrapped(given.dataset)
    if not (is_a(inner, "BatchedDataset") or is_a(inner, "SequenceDataset")):
        return given, None
    if not isinstance(given, sys.modules["torch.utils.data"].Subset):
        return inner, None
    if not hasattr(inner, "select"):
        raise TypeError(
            f"A Subset must be of samples or windows; this is of a {type(inner).__name__}. Pass its .dataset."
        )
    return inner.select(list(dict.fromkeys(map(int, given.indices)))), None
