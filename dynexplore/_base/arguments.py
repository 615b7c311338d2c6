"""Checks of arguments that several public classes take."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore._base.arrays import as_array

MAX_SIDE = 1 << 14


def integer(name: str, value: object, minimum: int | None = None) -> int:
    """``value`` as an int. A bool, a float or too small a number is a ValueError."""
    if isinstance(value, int | np.integer) and not isinstance(value, bool):
        number = int(value)
        if minimum is None or number >= minimum:
            return number
    wanted = "an integer" if minimum is None else f"an integer of at least {minimum}"
    raise ValueError(f"{name} must be {wanted}; got {value!r}.")


def one_of(name: str, value: Any, choices: Collection[Any]) -> None:
    if not any(isinstance(value, type(choice)) and value == choice for choice in choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")


def integers(name: str, values: Any) -> NDArray[np.int64]:
    """A nonempty sequence, array or tensor of integers, as a new int64 array ``[N]``."""
    array = as_array(values)
    if array.size == 0:
        raise ValueError(f"{name} is empty; give at least one.")
    if array.dtype.kind == "O" and all(isinstance(value, int) for value in array.flat):
        raise IndexError(f"{name} holds {max(array.flat, key=abs)}, which is out of range.")
    if array.dtype.kind not in "iu":
        raise TypeError(f"{name} must be integers; got {array.dtype}.")
    if array.ndim != 1:
        raise ValueError(f"{name} must have one axis; got shape {array.shape}.")
    if array.dtype == np.uint64 and array.max() >= 2**63:
        raise IndexError(f"{name} holds {array.max()}, which is out of range.")
    return array.astype(np.int64)


def picture_size(size: object) -> tuple[int, int]:
    if not isinstance(size, Sequence) or len(size) != 2:
        raise ValueError(f"size must be (height, width), such as (224, 224); got {size!r}.")
    height, width = (integer("Each side of size", side, 1) for side in size)
    if max(height, width) > MAX_SIDE:
        raise ValueError(f"A side of size may be {MAX_SIDE:,} pixels; got {size!r}.")
    return height, width


def same_settings(owner: str, saved: Mapping[str, Any], current: Mapping[str, Any]) -> None:
    """Refuse a checkpoint that was saved under other settings, showing both values of each."""
    differences = [
        f"{key} was {saved.get(key)!r} and is now {value!r}"
        for key, value in current.items()
        if saved.get(key) != value
    ]
    if differences:
        raise ValueError(f"{owner} cannot take that state: {'; '.join(differences)}.")


def optional_function(name: str, value: object) -> None:
    if value is not None and not callable(value):
        raise TypeError(f"{name} must be a function or None; got {value!r}.")


def names(name: str, given: Iterable[str]) -> list[str]:
    """IDs or fields as a list. One text stands for a list of one."""
    if isinstance(given, Mapping):
        raise TypeError(
            f"{name} is a mapping, whose values would be ignored. Pass the keys that you mean, such as "
            f"[key for key, keep in {name}.items() if keep]."
        )
    return [given] if isinstance(given, str) else list(given)
