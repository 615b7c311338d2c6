"""Where each part's slots and channels of one key stand in a mixture's batch."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from dynexplore.data.slots import Indices
from dynexplore.sampling.fetch.buffers import as_signed, torch_dtype
from dynexplore.sampling.fetch.uploads import on_device
from dynexplore.sampling.keys import Key


class Alignment:
    """One key, from the parts that have it. ValueError if they cannot share a tensor.

    Attributes:
        shape, dtype: Those of one sample, once widened.
        slots: Each part's slots among the widened ones. They meet at the anchor. None for a bare offset.
        channels: Each part's columns of the last axis. None for pictures.
        names: The name of each column, or None where no part names it.
    """

    def __init__(self, name: str, keys: Mapping[str, Key]) -> None:
        dtypes = {
            part: np.dtype(np.float32) if key.take.normalize else key.form.dtype for part, key in keys.items()
        }
        _check(name, keys, dtypes)
        first, self.dtype = next(iter(keys.values())), torch_dtype(np.result_type(*dtypes.values()))
        self.slots = _slots(keys) if first.has_slot_axis else None
        self.slot_shape = (max(own.stop for own in self.slots.values()),) if self.slots else ()
        self.channels: dict[str, Indices] | None
        self.names: tuple[str | None, ...]
        self.channels, self.names = (None, ()) if first.is_picture else _columns(keys)
        row = (
            (*first.form.shape[:-1], len(self.names))
            if self.channels and first.form.shape
            else first.form.shape
        )
        self.shape = (*self.slot_shape, *row)

    def place(
        self, part: str, values: torch.Tensor, mask: torch.Tensor, wide: Any, wide_mask: Any, members: Indices
    ) -> None:
        """Put a part's ``values`` and ``mask`` into the samples ``members`` of the mixed batch."""
        slots = (self.slots[part],) if self.slots else ()
        put(wide_mask, members, slots, mask)
        if self.channels is None or len(self.shape) == len(slots):
            put(wide, members, slots, values)
        elif (columns := self.channels[part]).tolist() == list(range(len(columns))):
            put(wide, members, (*slots, ..., slice(len(columns))), values)
        else:
            spread = torch.zeros(*values.shape[:-1], self.shape[-1], dtype=self.dtype, device=wide.device)
            put(spread.movedim(-1, 0), columns, (), values.movedim(-1, 0))
            put(wide, members, slots, spread)

    def narrow(self, part: str, values: Any) -> Any:
        """A part's own slots and channels of ``[..., *shape]``."""
        if tuple(values.shape[values.ndim - len(self.shape) :]) != self.shape:
            raise ValueError(
                f"The last axes of the values must be {list(self.shape)}; they are {list(values.shape)}."
            )
        row_axes = len(self.shape) - len(self.slot_shape)
        if self.slots:
            values = values[(..., self.slots[part], *[slice(None)] * row_axes)]
        return values[..., self.channels[part].tolist()] if self.channels and row_axes else values


def put(wide: Any, members: Indices, rest: tuple[Any, ...], values: torch.Tensor) -> None:
    """``wide[members, *rest] = values``."""
    values = values.to(wide.device, wide.dtype)
    if wide.is_cpu:
        wide.numpy()[(members, *rest)] = values.numpy()
    else:
        as_signed(wide)[(on_device(members, wide.device), *rest)] = as_signed(values)


def _slots(keys: Mapping[str, Key]) -> dict[str, slice]:
    before = {
        part: int(np.less(key.take.seconds or key.offsets, 0).sum())  # A time may have been rounded to 0.
        for part, key in keys.items()
    }
    firsts = {part: max(before.values()) - own for part, own in before.items()}
    return {part: slice(first, first + len(keys[part].offsets)) for part, first in firsts.items()}


def _columns(keys: Mapping[str, Key]) -> tuple[dict[str, Indices], tuple[str | None, ...]]:
    """Parts that share a name get a column for each of their names. Any other takes the leading columns."""
    named = {
        part: names
        for part, key in keys.items()
        if (names := key.form.names) and len(key.form.shape) == 1 and len(set(names)) == len(names)
    }
    uses = Counter(name for names in named.values() for name in names)
    named = {
        part: names
        for part, names in named.items()
        if len(keys) == 1 or any(uses[name] > 1 for name in names)
    }
    order = {
        name: number
        for number, name in enumerate(dict.fromkeys(name for names in named.values() for name in names))
    }
    columns = {
        part: np.array([order[name] for name in named[part]])
        if part in named
        else np.arange((key.form.shape or (1,))[-1])
        for part, key in keys.items()
    }
    width = max(len(order), *map(len, columns.values()))
    return columns, (*order, *[None] * (width - len(order)))


def _check(name: str, keys: Mapping[str, Key], dtypes: Mapping[str, np.dtype[Any]]) -> None:
    (first_part, first), *others = keys.items()
    for part, key in others:
        if bool(first.take.normalize) != bool(key.take.normalize):
            raise ValueError(
                f"key {name!r} is normalised in only one of {first_part!r} and {part!r}. Do it in both."
            )
        if first.has_slot_axis != key.has_slot_axis:
            raise ValueError(
                f"key {name!r} has a bare offset in only one of {first_part!r} and {part!r}. Give both a list, "
                "as in [0]."
            )
    shapes = [key.form.shape for key in keys.values()]
    found = ", ".join(f"{dtypes[part]} {key.form.shape} in {part!r}" for part, key in keys.items())
    if any(key.is_picture for key in keys.values()):
        if len({*shapes}) > 1 or len({*dtypes.values()}) > 1:
            raise ValueError(
                f"key {name!r}: pictures must be alike, but are {found}. Give each Take one size=."
            )
    elif len({(len(shape), shape[:-1]) for shape in shapes}) > 1:
        raise ValueError(
            f"key {name!r}: only the last axis can be widened, but a slot is {found}. Name the field in a list, "
            "as in dx.Take([field]), to flatten it."
        )
