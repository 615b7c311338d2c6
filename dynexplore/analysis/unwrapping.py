"""What is inside a loader or a Subset. Asking imports no PyTorch."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray


def is_a(subject: object, path: str) -> bool:
    """``isinstance`` with one of our classes, such as ``"sampling.samples.Samples"``, without importing PyTorch.

    Nothing can be of a class whose module has not been imported.
    """
    module, _, name = f"dynexplore.{path}".rpartition(".")
    return isinstance(subject, getattr(sys.modules.get(module), name, ()))


def unwrapped(given: Any) -> tuple[Any, NDArray[np.float64] | None]:
    """What a loader or a Subset reads from, with the weights of our own loader. Anything else is returned as it is."""
    if is_a(given, "sampling.loading.loader.Loader"):
        return getattr(given.samples, "stream", given.samples), given.weights  # Contexts come from a stream.
    if not hasattr(given, "dataset"):
        return given, None
    inner, _ = unwrapped(given.dataset)
    if not (
        is_a(inner, "sampling.batched.BatchedDataset") or is_a(inner, "sources.iterable.SequenceDataset")
    ):
        return given, None
    if not isinstance(given, sys.modules["torch.utils.data"].Subset):
        return inner, None
    if not hasattr(inner, "select"):
        raise TypeError(
            f"A Subset must be of samples or windows; this is of a {type(inner).__name__}. Pass its .dataset."
        )
    return inner.select(list(dict.fromkeys(map(int, given.indices)))), None
