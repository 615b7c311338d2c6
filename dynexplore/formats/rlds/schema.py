"""TFDS's ``features.json``: what each feature of an RLDS episode is."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from dynexplore._base import jsontext
from dynexplore.data.catalog import MAX_READ_BYTES, Field, Problem
from dynexplore.errors import DatasetError
from dynexplore.formats.assembly import dig, is_numeric

STEPS = "steps"
MAX_DEPTH = 32


@dataclass(frozen=True)
class Feature:
    """``form`` is one value's, and None for text. ``encoding`` is ``none``, ``bytes``, ``zlib`` or ``image``."""

    form: Field | None
    encoding: str = "none"


def read_schema(path: Path, problems: list[Problem]) -> dict[str, Feature]:
    """The features by their names in a record. Those of the steps start with ``steps/``."""
    top = dig(jsontext.load(path), "featuresDict", "features")
    if not isinstance(steps := dig(top, STEPS, "sequence", "feature"), dict):
        raise DatasetError(
            f"{path} describes no sequence called 'steps', so this is not RLDS, or was written before TFDS 4.5."
        )
    schema = {}
    for name, described in _leaves({"featuresDict": {"features": top | {STEPS: steps}}}, ""):
        try:
            schema[name] = _feature(described)
        except (TypeError, ValueError, AttributeError) as error:
            problems.append(Problem(name.removeprefix(f"{STEPS}/"), f"left out: {error}"))
    return schema


def _leaves(described: Any, name: str) -> Iterator[tuple[str, Any]]:
    if (
        isinstance(members := dig(described, "featuresDict", "features"), dict)
        and name.count("/") < MAX_DEPTH
    ):
        for key, member in members.items():
            yield from _leaves(member, f"{name}/{key}" if name else key)
    else:
        yield name, described


def _feature(described: Any) -> Feature:
    if "text" in described or dig(described, "tensor", "dtype") in ("string", "object", "str"):
        if dig(described, "tensor", "shape", "dimensions"):
            raise ValueError("it is several texts a step")
        return Feature(None)
    if "classLabel" in described:
        return Feature(Field((), np.dtype(np.int64)))
    if not (kind := next((kind for kind in ("tensor", "image") if kind in described), None)):
        raise ValueError("it is a sequence of its own, or of a kind that is not read")
    details = described[kind]
    shape = tuple(int(side) for side in dig(details, "shape", "dimensions") or ())
    dtype = np.dtype("float32" if details.get("dtype") == "bfloat16" else str(details.get("dtype")))
    encoding = "image" if kind == "image" else str(details.get("encoding", "none")).lower()
    if min(shape, default=0) < 0:
        raise ValueError("its shape may differ from step to step")
    if not is_numeric(dtype) or encoding not in ("none", "bytes", "zlib", "image"):
        raise ValueError(f"it is {dtype} in the encoding {encoding!r}, which is not read")
    if math.prod(shape) * dtype.itemsize > MAX_READ_BYTES or len(shape) > MAX_DEPTH - 2:
        raise ValueError(f"one step of it is {shape}; the limit is {MAX_READ_BYTES:,} bytes")
    return Feature(Field(shape, dtype), encoding)
