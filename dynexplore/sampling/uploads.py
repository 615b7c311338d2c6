"""Slots on a GPU. A batch uploads a few numbers per sample, once, and works out its rows and masks there."""

import functools
import weakref
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch

from dynexplore.data.slots import Indices, Offsets, Slots


@dataclass(frozen=True)
class Uploaded:
    """The tensors of a ``Slots``, with the ``positions`` of its samples' trajectories."""

    positions: torch.Tensor
    anchors: torch.Tensor
    first: torch.Tensor
    last: torch.Tensor
    steps: torch.Tensor
    real: torch.Tensor


_uploads: weakref.WeakKeyDictionary[Slots, Uploaded] = weakref.WeakKeyDictionary()


def upload(positions: Indices, every: Iterable[Slots], device: torch.device) -> None:
    """Send all that are not there yet in one copy. From pinned memory, it does not make the CPU wait."""
    if not (new := [slots for slots in dict.fromkeys(every) if slots not in _uploads]):
        return
    table = torch.from_numpy(
        np.stack([positions, *(row for s in new for row in (s.anchors, s.first, s.last))])
    )
    table = (table.pin_memory() if device.type == "cuda" else table).to(device, non_blocking=True)
    for slots, (anchors, first, last) in zip(new, table[1:].unflatten(0, (len(new), 3)), strict=True):
        wanted = anchors[:, None] + _distances(slots.offsets, device)
        steps = wanted.clamp(first[:, None], last[:, None])
        _uploads[slots] = Uploaded(table[0], anchors, first, last, steps, steps == wanted)


def uploaded(positions: Indices, slots: Slots, device: torch.device) -> Uploaded:
    upload(positions, [slots], device)
    return _uploads[slots]


@functools.lru_cache(64)
def _distances(offsets: Offsets, device: torch.device) -> torch.Tensor:
    return torch.tensor(offsets, dtype=torch.int64, device=device)
