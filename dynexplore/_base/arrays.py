"""Arrays as people have them in hand."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore._base.wording import some


def as_array(value: Any) -> NDArray[Any]:
    """An array from an array, a tensor on any device, or a list of any of them."""
    if type(value) is np.ndarray:
        return value
    if hasattr(value, "detach"):
        if isinstance(value, Mapping):
            raise TypeError(
                f"Expected one tensor; got a {type(value).__name__} of {some(list(value.keys()))}."
            )
        if value.element_size() < 4 and value.is_floating_point() and str(value.dtype) != "torch.float16":
            value = value.float()  # NumPy has no bfloat16 or float8; float32 holds them exactly.
        return np.asarray(value.numpy(force=True))
    if isinstance(value, list | tuple) and value and hasattr(value[0], "detach"):
        return np.asarray([as_array(row) for row in value])
    return np.asarray(value)


def is_on_a_device(value: Any) -> bool:
    """Whether reading it makes the CPU wait for a GPU."""
    return hasattr(value, "detach") and not isinstance(value, Mapping) and not value.is_cpu


def on_host(values: Sequence[Any]) -> list[Any]:
    """The values with each tensor on the CPU. However many are on a GPU, this waits for it once."""
    copies = list(values)
    if far := [number for number, value in enumerate(values) if is_on_a_device(value)]:
        import torch

        for number in far:
            copies[number] = values[number].detach().to("cpu", non_blocking=values[number].is_cuda)
        for device in {values[number].device for number in far if values[number].is_cuda}:
            torch.cuda.current_stream(device).synchronize()
    return copies


def first_nonfinite(rows: NDArray[Any]) -> tuple[int, int, float] | None:
    """The step, flat channel and value of the first NaN or infinity in ``[T, ...]``, if there is one."""
    if rows.dtype.kind != "f" or np.count_nonzero(finite := np.isfinite(rows)) == rows.size:
        return None
    first = int(finite.argmin())
    step, channel = divmod(first, rows[0].size)
    return step, channel, float(rows.flat[first])
