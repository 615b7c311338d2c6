"""Batches as nests of dicts, tuples and lists: taking them apart, and moving them."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch


def split_batch(batch: Any, size: int, *, is_nested: bool = False) -> list[Any]:
    """The ``size`` items that a DataLoader would collate into ``batch``. What has no batch axis is in each."""
    if isinstance(batch, torch.Tensor | np.ndarray):
        return (
            list(batch.unbind() if isinstance(batch, torch.Tensor) else batch)
            if batch.shape[:1] == (size,)
            else [batch] * size
        )
    if is_nested and isinstance(batch, list) and len(batch) == size:  # Such as texts, or their tokens.
        return batch
    if (opened := _opened(batch)) is None:
        return [batch] * size
    members, rebuild = opened
    columns = [split_batch(member, size, is_nested=True) for member in members]
    return [rebuild([column[number] for column in columns]) for number in range(size)]


def to_device(batch: Any, device: torch.device) -> Any:
    """The batch with every tensor on ``device``."""
    if callable(getattr(batch, "to", None)):  # A tensor, a TensorDict or a tokenizer's output.
        return batch.to(device, non_blocking=device.type == "cuda")
    if (opened := _opened(batch)) is None:
        return batch
    members, rebuild = opened
    return rebuild([to_device(member, device) for member in members])


def _opened(nest: Any) -> tuple[list[Any], Callable[[list[Any]], Any]] | None:
    """A container's members, and how to make its like from other members. None for anything else."""
    if isinstance(nest, Mapping):
        return list(nest.values()), lambda members: dict(zip(nest.keys(), members, strict=True))
    if isinstance(nest, list | tuple):
        return list(nest), getattr(nest, "_make", type(nest))  # A named tuple is made with `_make`.
    if dataclasses.is_dataclass(nest) and not isinstance(nest, type):
        names = [field.name for field in dataclasses.fields(nest) if field.init]
        return (
            [getattr(nest, name) for name in names],
            lambda members: dataclasses.replace(nest, **dict(zip(names, members, strict=True))),
        )
    return None
