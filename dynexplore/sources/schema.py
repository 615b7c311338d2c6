"""The schema that says what a source's observations and actions mean."""

import math
from collections.abc import Mapping
from typing import Any

import torch

from dynexplore._base import jsontext
from dynexplore._base.jsontext import Json
from dynexplore.sources.flags import NestedKey

StepForm = tuple[tuple[int, ...], torch.dtype]  # The shape and dtype of one step.


def validate_data_schema(schema: Mapping[str, Any]) -> None:
    """Raise a ValueError that names the key, unless ``schema`` is well formed.

    ``action`` needs ``semantics`` (or ``representation``) and ``step_dt``. It and ``observation`` may have
    ``names``, ``dtype`` and ``version``.
    """
    checked_schema(schema)


def data_schema_fingerprint(schema: Mapping[str, Any]) -> str:
    """SHA-256 of a valid schema's canonical JSON."""
    return jsontext.digest(checked_schema(schema))


def checked_schema(schema: Mapping[str, Any]) -> Json:
    """A valid schema, as plain JSON that the caller owns."""
    try:
        plain = jsontext.plain_mapping(schema, "schema")
    except TypeError as error:
        raise ValueError(str(error)) from None
    action, observation = plain.get("action"), plain.get("observation", {})
    _need("action", action, isinstance(action, dict), "a mapping")
    _need("observation", observation, isinstance(observation, dict), "a mapping")
    assert action is not None
    semantics, step_dt = semantics_of(action), action.get("step_dt")
    _need("action.semantics", semantics, _is_text(semantics), "a nonempty string")
    is_time = type(step_dt) in (int, float) and 0 < step_dt < math.inf
    _need("action.step_dt", step_dt, is_time, "a finite positive number of seconds")
    timing = observation.get("timing", "pre_action")
    _need("observation.timing", timing, timing == "pre_action", "'pre_action'")
    for place, section in (("", plain), ("observation.", observation), ("action.", action)):
        version = section.get("version", 1)
        is_version = _is_text(version) or (type(version) is int and version > 0)
        _need(f"{place}version", version, is_version, "a nonempty string or a positive integer")
        if place and "names" in section:
            names = section["names"]
            distinct = (
                isinstance(names, list) and all(map(_is_text, names)) and len(set(names)) == len(names) > 0
            )
            _need(f"{place}names", names, distinct, "a nonempty list of distinct strings")
        if place and "dtype" in section:
            _need(
                f"{place}dtype",
                section["dtype"],
                _dtype(section) is not None,
                "a torch dtype, like 'float32'",
            )
    return plain


def semantics_of(action: Json) -> Any:
    """What a schema's ``action`` says that the actions mean. EmbodiChain has two names for it."""
    return action.get("semantics", action.get("representation"))


def check_against(schema: Json, forms: Mapping[NestedKey, StepForm]) -> None:
    """Refuse ``obs`` and ``actions`` whose steps do not have the schema's names and dtypes."""
    for key, (shape, dtype) in forms.items():
        top = key if isinstance(key, str) else key[0]
        if name := {"obs": "observation", "actions": "action"}.get(top):
            section = schema.get(name, {})
            if "names" in section and key != top:
                raise ValueError(f"schema: {name}.names cannot describe a nested {top}. Leave it out.")
            if "names" in section and len(section["names"]) != math.prod(shape):
                raise ValueError(
                    f"schema: {name}.names has {len(section['names'])} names, but a step of {top} is {shape}."
                )
            if "dtype" in section and _dtype(section) != dtype:
                raise ValueError(f"schema: {name}.dtype is {section['dtype']}, but {key} is {dtype}.")


def _dtype(section: Json) -> torch.dtype | None:
    dtype = vars(torch).get(str(section["dtype"]))
    return dtype if isinstance(dtype, torch.dtype) else None


def _is_text(value: object) -> bool:
    return isinstance(value, str) and bool(value.strip())


def _need(key: str, value: object, holds: bool, wanted: str) -> None:
    if not holds:
        raise ValueError(f"schema: {key} must be {wanted}; got {value!r}.")
