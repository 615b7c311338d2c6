"""A recipe: all that is done to one key's values, forwards and backwards. It needs no dataset."""

import dataclasses
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from dynexplore._base.jsontext import Json
from dynexplore._base.wording import some
from dynexplore.sampling import ops
from dynexplore.sampling.fetch.resized_field import FITS
from dynexplore.sampling.ops.base import Op
from dynexplore.sampling.ops.channels import Channels
from dynexplore.sampling.ops.values import Apply
from dynexplore.sampling.takes import METHODS

Anchor = Mapping[str, torch.Tensor]  # Each field's flat row at the anchor.


@dataclass(frozen=True, eq=False)
class Scaling:
    """``(x - shift) / scale``. Both are float64, and broadcast against one slot, or one sample."""

    method: str
    shift: NDArray[np.float64]
    scale: NDArray[np.float64]
    _tensors: dict[object, tuple[torch.Tensor, ...]] = field(default_factory=dict, repr=False)

    def fits(self, shape: tuple[int, ...]) -> bool:
        """Whether values of ``shape`` end in the axes that this was made for. Pictures may have any size."""
        expected = self.shift.shape
        return len(shape) >= len(expected) and all(
            own == other or (own == 1 and len(expected) > 2)
            for own, other in zip(reversed(expected), reversed(shape), strict=False)
        )

    def like(self, values: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """The shift and the scale on the device of ``values``. They are float64 if float32 would round the values."""
        is_wide = values.element_size() > 2 and values.dtype != torch.float32
        key = values.device, is_wide
        if key not in self._tensors:
            dtype = torch.float64 if is_wide else torch.float32
            with torch.inference_mode(False):  # They may later take part in a backward pass.
                self._tensors[key] = tuple(
                    torch.tensor(array, dtype=dtype, device=values.device)
                    for array in (self.shift, self.scale)
                )
        return self._tensors[key]

    def __reduce__(self) -> tuple[Any, ...]:
        return Scaling, (self.method, self.shift, self.scale)


@dataclass(frozen=True)
class Recipe:
    """The resize, the operations and the scaling of one key.

    Attributes:
        ops: They are bound, so their channels are numbers.
        anchor_shapes: The shape of a row of each field that they need at the anchor.
        shapes: That of a slot before the operations and after them, if there are any.
        colours, colour_axis: How many colours a picture to be resized has, and their axis: 0, 2 or None.
        per_slot: The offsets or seconds that have statistics of their own, if any do.
        is_wide: Whether the stored values are float64, in which they then come back.
    """

    ops: tuple[Op, ...] = ()
    anchor_shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    shapes: tuple[tuple[int, ...], ...] = ()
    size: tuple[int, ...] | None = None
    fit: str = "stretch"
    colour_axis: int | None = None
    colours: int | None = None
    has_slot_axis: bool = True
    per_slot: tuple[float, ...] = ()
    is_wide: bool = False
    scaling: Scaling | None = None

    def stages(self, values: torch.Tensor, anchor: Anchor) -> Iterator[tuple[str, torch.Tensor]]:
        """The values after each operation, and after normalising, each under its name."""
        leading = values.ndim - len(self.shapes[0]) if self.ops else 0
        for op in self.ops:
            yield type(op).__name__, (values := self._run(op, op.forward, values, anchor, leading))
        if self.scaling:
            shift, scale = self.scaling.like(values)
            yield "normalised", (values.to(shift.dtype) - shift).div_(scale).float()

    def forward(self, values: torch.Tensor, anchor: Anchor) -> torch.Tensor:
        last = deque(self.stages(values, anchor), maxlen=1)
        return last[0][1] if last else values

    def backward(self, values: torch.Tensor, anchor: Anchor) -> torch.Tensor:
        if self.is_wide and (self.ops or self.scaling) and values.device.type != "mps":
            values = values.double()
        if self.scaling:
            shift, scale = self.scaling.like(values)
            values = values.to(shift.dtype) * scale + shift
        # Channels that were dropped at the start cannot be brought back, so the result has only the picked ones.
        keeps_its_pick = self.ops and isinstance(self.ops[0], Channels) and self.ops[0].drops_some
        leading = values.ndim - len(self.shapes[1]) if self.ops else 0
        for op in reversed(self.ops[1:] if keeps_its_pick else self.ops):
            values = self._run(op, op.backward, values, anchor, leading)
        return values

    def _run(
        self,
        op: Op,
        direction: Callable[..., torch.Tensor],
        values: torch.Tensor,
        anchor: Anchor,
        leading: int,
    ) -> torch.Tensor:
        """Run an operation on values with ``leading`` axes before a slot's own. An ``Apply`` always gets ``[B, W]``."""
        if not isinstance(op, Apply):
            return direction(values, _anchor_for(op, anchor, values))
        slots = values.shape[leading - 1] if leading and self.has_slot_axis else 1
        result = direction(values.reshape(-1, slots, *values.shape[leading:]), None)
        return result.reshape((*values.shape[:leading], *result.shape[2:]))

    def state(self) -> Json | None:
        """Plain JSON, with only what differs from doing nothing."""
        state: Json = {}
        if scaling := self.scaling:
            state |= {
                "method": scaling.method,
                "shift": scaling.shift.tolist(),
                "scale": scaling.scale.tolist(),
            }
        if self.ops:
            state |= {"ops": list(map(op_state, self.ops)), "shapes": _lists(self.shapes)}
            state["has_slot_axis"] = self.has_slot_axis
            state["anchor_shapes"] = {name: list(shape) for name, shape in self.anchor_shapes.items()}
        if self.size:
            is_first = None if self.colour_axis is None else self.colour_axis == 0
            state |= {
                "size": list(self.size),
                "fit": self.fit,
                "colours_first": is_first,
                "colours": self.colours,
            }
        if self.per_slot:
            state["per_slot"] = list(self.per_slot)
        return (state | {"float64": True} if state and self.is_wide else state) or None

    @classmethod
    def from_state(cls, state: Mapping[str, Any], own: Iterator[Apply]) -> "Recipe":
        """KeyError, TypeError or ValueError if it is damaged, and StopIteration if ``own`` has too few."""
        scaling = None
        if state.keys() & {"method", "shift", "scale"} or not state.keys() & {"ops", "size"}:
            scaling = Scaling(
                state["method"], np.array(state["shift"], float), np.array(state["scale"], float)
            )
            is_sound = (
                scaling.shift.shape == scaling.scale.shape
                and np.isfinite([scaling.shift, scaling.scale]).all()
            )
            if not (is_sound and scaling.method in METHODS and (scaling.scale > 0).all()):
                raise ValueError("it needs a method, and a finite shift and a positive scale of one shape")
        restored = []
        for saved in state.get("ops", ()):
            if (name := saved["op"]) not in ops.__all__:
                raise ValueError(f"{name!r} is none of the operations {some(ops.__all__, 9)}")
            arguments = {key: value for key, value in saved.items() if key != "op"}
            restored.append(next(own) if name == "Apply" else getattr(ops, name)(**arguments))
        if (fit := state.get("fit", "stretch")) not in FITS:
            raise ValueError(f"its fit is {fit!r}")
        return cls(
            ops=tuple(restored),
            anchor_shapes={
                name: tuple(state["anchor_shapes"][name]) for op in restored for name in op.anchor_fields
            },
            shapes=tuple(map(tuple, state["shapes"])) if restored else (),
            size=tuple(state["size"]) if "size" in state else None,
            fit=fit,
            colour_axis={None: None, True: 0, False: 2}[state.get("colours_first")],
            colours=state.get("colours"),
            has_slot_axis=state.get("has_slot_axis", True),
            per_slot=tuple(state.get("per_slot", ())),
            is_wide=bool(state.get("float64")),
            scaling=scaling,
        )


def op_state(op: Op) -> Json:
    """A function is no data, so an ``Apply`` leaves only its name."""
    fields = () if isinstance(op, Apply) else dataclasses.fields(op)
    return {"op": type(op).__name__, **{own.name: _lists(getattr(op, own.name)) for own in fields}}


def _lists(value: Any) -> Any:
    return list(map(_lists, value)) if isinstance(value, tuple) else value


def _anchor_for(op: Op, anchor: Anchor, values: torch.Tensor) -> torch.Tensor | None:
    """The rows that an operation needs, joined, with an axis for the slots if the values have one."""
    if not (rows := [anchor[name] for name in op.anchor_fields]):
        return None
    joined = rows[0] if len(rows) == 1 else torch.cat(rows, -1)
    return joined.reshape(*joined.shape[:-1], *[1] * (values.ndim - joined.ndim), joined.shape[-1])
