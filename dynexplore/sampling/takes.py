"""Take: what one key of a sample holds."""

import math
import numbers
from collections.abc import Mapping, Sequence, Set
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from dynexplore._base import arguments
from dynexplore.sampling.fetch.resized_field import FITS
from dynexplore.sampling.ops.base import Op

MAX_SLOTS = 1 << 20
MAX_OFFSET = 1 << 40
METHODS = ("mean_std", "min_max", "quantile")


@dataclass(frozen=True)
class Take:
    """What one key of a sample holds: the rows of ``field`` at some distances from the anchor.

    Attributes:
        field: A name, or a list of names whose channels are joined. Joined numbers are flattened, and
            joined pictures are stacked along their colours.
        offsets: Steps from the anchor, in any order and with any gaps. A bare int gives no slot axis.
        seconds: The offsets as times instead. Each must be a whole number of the dataset's steps, without ``between``.
        between: For ``seconds`` that fall between steps: ``"nearest"`` or ``"linear"``. Pictures take the nearest.
        pad: What a masked slot holds: ``"edge"``, the nearest real row of its run, or a number.
        size: ``(height, width)`` to resize pictures to, with antialiasing. Axes and dtype stay as stored.
        fit: ``"stretch"``, or keep their proportions and ``"pad"`` them with zeros or ``"crop"`` them, centred.
        ops: Operations from ``dx.ops``, which run in order after padding.
        normalize: ``"mean_std"``, ``"min_max"`` or ``"quantile"`` (1% and 99%). The last two map to -1 to 1.
            It is applied last, and gives float32.
        per_slot: Give each offset statistics of its own.
    """

    field: str | Sequence[str]
    offsets: int | Sequence[int] = (0,)
    _: KW_ONLY
    seconds: float | Sequence[float] | None = None
    pad: str | float = "edge"
    size: tuple[int, int] | None = None
    normalize: str | None = None
    between: str | None = None
    fit: str = "stretch"
    ops: Sequence[Op] = ()
    per_slot: bool = False

    def __post_init__(self) -> None:
        checked: dict[str, Any] = {
            "field": _checked_field(self.field),
            "offsets": _checked_offsets(self.offsets),
            "pad": _checked_pad(self.pad),
        }
        if self.seconds is not None:
            if checked["offsets"] != (0,):
                raise ValueError(f"Take({self.field!r}) has both offsets and seconds. Give one of them.")
            checked["seconds"] = _checked_seconds(self.seconds)
        if self.size is not None:
            checked["size"] = arguments.picture_size(self.size)
        arguments.one_of("normalize", self.normalize, (None, *METHODS))
        arguments.one_of("between", self.between, (None, "nearest", "linear"))
        arguments.one_of("fit", self.fit, FITS)
        for given, name, needed in (
            (self.between, "between", "seconds"),
            (self.fit != "stretch", "fit", "size"),
            (self.per_slot, "per_slot", "normalize"),
        ):
            if given and getattr(self, needed) is None:
                raise ValueError(
                    f"Take({self.field!r}) has {name}, which means nothing without {needed}. Give that too."
                )
        if self.per_slot and isinstance(checked.get("seconds", checked["offsets"]), int | float):
            raise ValueError(
                f"Take({self.field!r}) has per_slot, but a bare offset is one slot. Leave it out."
            )
        checked["ops"] = _checked_ops(self.ops)
        for name, value in checked.items():
            object.__setattr__(self, name, value)


def _checked_ops(ops: object) -> tuple[Op, ...]:
    listed = (ops,) if isinstance(ops, Op) else ops
    if not isinstance(listed, list | tuple) or not all(isinstance(op, Op) for op in listed):
        raise TypeError(
            f"ops must list operations, such as [dx.ops.Relative('state')]; got {ops!r}. For a function of your own, "
            "use dx.ops.Apply(function)."
        )
    return tuple(listed)


def _checked_field(field: object) -> str | tuple[str, ...]:
    if isinstance(field, str):
        return field
    if isinstance(field, list | tuple) and field and all(isinstance(name, str) for name in field):
        return tuple(field)
    raise TypeError(f"field must be a field's name, or a list of names to join; got {field!r}.")


def _checked_offsets(offsets: Any) -> int | Sequence[int]:
    def checked(offset: object) -> int:
        if isinstance(offset, float):
            raise ValueError(
                f"offsets are whole steps; got {offset}. For times, write Take(field, seconds=[...])."
            )
        if abs(step := arguments.integer("Each of offsets", offset)) > MAX_OFFSET:
            raise ValueError(f"An offset may be {MAX_OFFSET:,} steps from the anchor; got {step:,}.")
        return step

    listed = _listed("offsets", offsets, "[-1, 0] or range(16)")
    if isinstance(listed, numbers.Number):
        return checked(listed)
    steps = tuple(map(checked, listed))
    return offsets if isinstance(offsets, range) else steps


def _checked_seconds(seconds: Any) -> float | tuple[float, ...]:
    def checked(time: object) -> float:
        if isinstance(time, bool) or not isinstance(time, numbers.Real) or not math.isfinite(time):
            raise ValueError(f"Each of seconds must be a finite number; got {time!r}.")
        return float(time)

    listed = _listed("seconds", seconds, "[-0.1, 0.0]")
    return checked(listed) if isinstance(listed, numbers.Number) else tuple(map(checked, listed))


def _listed(name: str, values: Any, example: str) -> Any:
    """A number, or a sequence of a fitting length. Arrays and tensors become plain."""
    values = values.tolist() if hasattr(values, "tolist") else values
    if isinstance(values, numbers.Number):
        return values
    if isinstance(values, str | bytes | Mapping | Set) or not isinstance(values, Sequence):
        raise TypeError(f"{name} must be a number, or a list such as {example}; got {values!r}.")
    if not values[:1]:
        raise ValueError(f"{name} is empty. Give at least one, as in {example}.")
    if values[MAX_SLOTS : MAX_SLOTS + 1]:
        raise ValueError(f"A key may have {MAX_SLOTS:,} slots, and {name} has more.")
    return values


def _checked_pad(pad: Any) -> str | float:
    pad = pad.item() if isinstance(pad, np.generic) else pad
    if isinstance(pad, int | float) or (isinstance(pad, str) and pad == "edge"):
        return pad
    raise ValueError(f"pad must be 'edge' or a number, such as 0; got {pad!r}.")
