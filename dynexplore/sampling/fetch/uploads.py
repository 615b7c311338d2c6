"""Slots on a GPU. A batch uploads a few numbers per sample, once, and works out its rows and masks there."""

import functools
import weakref
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from dynexplore.data.slots import Indices, Offsets, Slots


@dataclass(frozen=True)
class DeviceSlots:
    """The tensors of a ``Slots``, with the ``positions`` of its samples' trajectories."""

    positions: torch.Tensor
    anchors: torch.Tensor
    first: torch.Tensor
    last: torch.Tensor
    steps: torch.Tensor
    real: torch.Tensor


_uploads: weakref.WeakKeyDictionary[Slots, DeviceSlots] = weakref.WeakKeyDictionary()


def on_device(array: NDArray[Any], device: torch.device) -> torch.Tensor:
    """On the CPU it shares the array's memory. A copy to a GPU is from pinned memory, so the CPU does not wait."""
    values = torch.from_numpy(array)
    if device.type == "cpu":
        return values
    return (values.pin_memory() if device.type == "cuda" else values).to(device, non_blocking=True)


def upload(positions: Indices, all_slots: Iterable[Slots], device: torch.device) -> None:
    """Send those of the slots that are not on the device yet, all in one copy."""
    if not (new := [slots for slots in dict.fromkeys(all_slots) if slots not in _uploads]):
        return
    table = on_device(
        np.stack([positions, *(row for s in new for row in (s.anchors, s.first, s.last))]), device
    )
    for slots, (anchors, first, last) in zip(new, table[1:].unflatten(0, (len(new), 3)), strict=True):
        wanted = anchors[:, None] + _distances(slots.offsets, device)
        steps = wanted.clamp(first[:, None], last[:, None])
        _uploads[slots] = DeviceSlots(table[0], anchors, first, last, steps, steps == wanted)


def uploaded(positions: Indices, slots: Slots, device: torch.device) -> DeviceSlots:
    upload(positions, [slots], device)
    return _uploads[slots]


@functools.lru_cache(64)
def _distances(offsets: Offsets, device: torch.device) -> torch.Tensor:
    return torch.tensor(offsets, dtype=torch.int64, device=device)
