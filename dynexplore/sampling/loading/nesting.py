"""Batches as nests of dicts, tuples and lists: taking them apart, and moving them."""

import dataclasses
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch


def split_batch(batch: Any, size: int, *, is_nested: bool = False) -> list[Any]:
    """The ``size`` items that a DataLoader would collate into ``batch``. What has no batch axis is in each."""
    if isinstance(batch, torch.Tensor | np.ndarray):
        if batch.shape[:1] != (size,):
            return [batch] * size
        return list(batch.unbind() if isinstance(batch, torch.Tensor) else batch)
    if is_nested and isinstance(batch, list) and len(batch) == size:  # Such as texts, or their tokens.
        return batch
    if (opened := _opened(batch)) is None:
        return [batch] * size
    members, rebuild = opened
    columns = [split_batch(member, size, is_nested=True) for member in members]
    return [rebuild([column[number] for column in columns]) for number in range(size)]


def cut_batch(batch: Any, sizes: list[int]) -> Sequence[Any]:
    """Batches of ``sizes``, from one that holds them all. It has dicts and tuples of tensors and of lists of texts."""
    if isinstance(batch, torch.Tensor):
        # With a plain split, changing one piece in place would make autograd refuse all the others.
        return batch.unsafe_split_with_sizes(sizes)
    if isinstance(batch, list):
        return [
            batch[start:stop] for start, stop in itertools.pairwise(itertools.accumulate(sizes, initial=0))
        ]
    if not batch:
        return [type(batch)() for _ in sizes]
    members = batch.values() if isinstance(batch, dict) else batch
    rows = zip(*(cut_batch(member, sizes) for member in members), strict=True)
    return [dict(zip(batch, row)) for row in rows] if isinstance(batch, dict) else list(rows)  # noqa: B905


def to_device(batch: Any, device: torch.device, stream: torch.cuda.Stream | None = None) -> Any:
    """The batch with every tensor on ``device``. Copies on ``stream`` overlap the work that the GPU still has."""

    def moved(values: Any) -> Any:
        if stream is None or not (isinstance(values, torch.Tensor) and values.is_cpu):
            return values.to(device, non_blocking=device.type == "cuda")
        current = torch.cuda.current_stream(device)
        with torch.cuda.stream(stream):
            values = _pinned_leaf(values).to(device, non_blocking=True)
        current.wait_stream(stream)
        values.record_stream(current)
        return values

    return _changed(batch, moved)


def pinned(batch: Any) -> Any:
    """The batch with its CPU tensors in pinned memory, from which a GPU can copy while the CPU goes on."""
    return _changed(batch, _pinned_leaf)


def _pinned_leaf(leaf: Any) -> Any:
    if not (isinstance(leaf, torch.Tensor) and leaf.is_cpu):
        return leaf
    # Pinning keeps the strides, and PyTorch refuses to write to a tensor whose elements share memory.
    is_expanded = leaf.layout == torch.strided and 0 in leaf.stride()
    return (leaf.contiguous() if is_expanded else leaf).pin_memory()


def _changed(batch: Any, change: Callable[[Any], Any]) -> Any:
    """The batch with ``change`` applied to each member that can be moved to a device."""
    if callable(getattr(batch, "to", None)):  # A tensor, a TensorDict or a tokenizer's output.
        return change(batch)
    if type(batch) is list and set(map(type, batch)) == {str}:
        return batch  # To visit each sample's ID and task would take several times as long as to read its numbers.
    if (opened := _opened(batch)) is None:
        return batch
    members, rebuild = opened
    return rebuild([_changed(member, change) for member in members])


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
