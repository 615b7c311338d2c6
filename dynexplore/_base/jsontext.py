"""JSON as the store keeps it: plain values, in one canonical spelling."""

import hashlib
import json
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np

from dynexplore.errors import DatasetError

Json = dict[str, Any]
Accepting = Literal["scalars", "arrays", "anything"]

MAX_DEPTH = 64
MAX_FILE_BYTES = 1 << 30
_AS_THEY_ARE = frozenset((str, int, bool, type(None)))


def canonical(value: object) -> str:
    """Sorted keys, no spaces, ASCII escapes and no NaN."""
    return json.dumps(value, sort_keys=True, separators=(",", ":"), allow_nan=False)


def digest(value: object) -> str:
    """SHA-256, in hex, of the canonical spelling."""
    return hashlib.sha256(canonical(value).encode()).hexdigest()


def read_bytes(path: Path) -> bytes:
    if (size := path.stat().st_size) > MAX_FILE_BYTES:
        raise DatasetError(f"{path} has {size:,} bytes; the limit for a JSON file is {MAX_FILE_BYTES:,}.")
    return path.read_bytes()


def load(path: Path, **options: Any) -> Any:
    """The content of a JSON file, or a DatasetError that says where it is malformed."""
    return parse(read_bytes(path), path, **options)


def parse(text: bytes, path: Path, **options: Any) -> Any:
    try:
        return json.loads(text, **options)
    except (ValueError, RecursionError) as error:
        raise DatasetError(f"{path} is malformed JSON: {error}.") from error


def plain(value: Any, place: str, *, accepting: Accepting = "arrays", _depth: int = 0) -> Any:
    """A deep copy of ``value`` made of JSON's own types. Anything else is an error that names its ``place``.

    ``accepting`` says what is converted: NumPy's ``"scalars"``; also ``"arrays"``, tensors and paths; or
    ``"anything"``, as text, for values that another tool stored and the user cannot correct.
    """
    if _depth > MAX_DEPTH:
        raise ValueError(f"{place[:80]}... is nested more than {MAX_DEPTH} deep, or contains itself.")
    if isinstance(value, np.generic) or (accepting != "scalars" and hasattr(value, "tolist")):
        value = value.tolist()
    if value is None or isinstance(value, (str, int)) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if isinstance(value, (list, tuple)):
        return [
            v
            if type(v) in _AS_THEY_ARE
            else plain(v, f"{place}[{i}]", accepting=accepting, _depth=_depth + 1)
            for i, v in enumerate(value)
        ]
    if isinstance(value, Mapping):
        copy = {}
        for key, item in value.items():
            copy[key if type(key) is str else _key(key, place)] = (
                item
                if type(item) in _AS_THEY_ARE
                else plain(item, f"{place}[{key!r}]", accepting=accepting, _depth=_depth + 1)
            )
        if len(copy) != len(value):
            raise ValueError(f"{place} has an integer key and a string key that are spelled alike.")
        return copy
    if isinstance(value, float) and accepting != "anything":
        raise ValueError(f"{place} is {value}, which JSON cannot hold. Use None or a string.")
    if isinstance(value, os.PathLike) and accepting != "scalars":
        return os.fspath(value)
    if accepting == "anything":
        return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    raise TypeError(f"{place} is of type {type(value).__name__}, which JSON cannot hold.")


def plain_mapping(value: object, place: str) -> Json:
    """Like ``plain``, for a value that must be a mapping. None stands for an empty one."""
    if value is not None and not isinstance(value, Mapping):
        raise TypeError(f"{place} must be a mapping; got {type(value).__name__}.")
    return {} if value is None else dict(plain(value, place))


def _key(key: object, place: str) -> str:
    if isinstance(key, str | int | np.integer) and not isinstance(key, bool):
        return str(key)
    raise TypeError(f"{place} has the key {key!r}; JSON keys are strings.")
