"""Normalizer: the shift and scale of each key, which can travel to a robot without the dataset."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from dynexplore._base import jsontext
from dynexplore._base.jsontext import Json
from dynexplore._base.wording import some
from dynexplore.sampling.takes import METHODS

Values = TypeVar("Values", torch.Tensor, NDArray[Any])

STATE_VERSION = 1


@dataclass(frozen=True, eq=False)
class Scaling:
    """``(x - shift) / scale``. Both are float64, and broadcast against one slot."""

    method: str
    shift: NDArray[np.float64]
    scale: NDArray[np.float64]
    _tensors: dict[object, tuple[torch.Tensor, ...]] = field(default_factory=dict, repr=False)

    def fits(self, shape: tuple[int, ...]) -> bool:
        """Whether values of ``shape`` end in the axes that this was made for."""
        expected = self.shift.shape
        tail = shape[len(shape) - len(expected) :]
        is_picture = expected[1:] == (1, 1)  # With its colours first.
        return len(shape) >= len(expected) and (tail[0] == expected[0] if is_picture else tail == expected)

    def like(self, values: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """The shift and scale beside ``values``, in float64 if float32 would round those."""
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


class Normalizer:
    """Maps each key's values to what the model is fed, and back. Get one from ``samples.normalizer``.

    A key that is not normalised passes through unchanged.
    """

    def __init__(self, scalings: Mapping[str, Scaling | None]) -> None:
        self.scalings = dict(scalings)

    def __repr__(self) -> str:
        listed = [f"{key!r} by {scaling.method}" for key, scaling in self.scalings.items() if scaling]
        return f"<Normalizer of {some(listed)}>"

    def apply(self, key: str, x: Values) -> Values:
        """Normalised float32 values, from a tensor or array whose last axes are those of one slot."""
        return self._map(key, x, inverse=False)

    def invert(self, key: str, x: Values) -> Values:
        """Values in the dataset's units, such as a policy's actions for the robot. Gradients pass through."""
        return self._map(key, x, inverse=True)

    def state_dict(self) -> Json:
        """Plain JSON, to be saved with the model."""
        keys = {
            key: scaling
            and {"method": scaling.method, "shift": scaling.shift.tolist(), "scale": scaling.scale.tolist()}
            for key, scaling in self.scalings.items()
        }
        return {"version": STATE_VERSION, "keys": keys}

    def digest(self) -> str:
        """Tells other statistics from these, but not the last digits in which two machines may differ."""
        return jsontext.digest(
            {
                key: scaling and [f"{x:.4g}" for x in np.append(scaling.shift, scaling.scale)]
                for key, scaling in self.scalings.items()
            }
        )[:16]

    @classmethod
    def from_state_dict(cls, state: Mapping[str, Any]) -> Self:
        """The normalizer that gave ``state``. It needs no dataset."""
        if not isinstance(state, Mapping) or not isinstance(state.get("keys"), Mapping):
            raise ValueError("This is not a normalizer's state. Pass what normalizer.state_dict() returned.")
        if state.get("version") != STATE_VERSION:
            raise ValueError(
                f"The normalizer's state is of version {state.get('version')!r}; this release reads {STATE_VERSION}."
            )
        return cls(
            {key: None if saved is None else _restored(key, saved) for key, saved in state["keys"].items()}
        )

    def _map(self, key: str, x: Values, *, inverse: bool) -> Values:
        if key not in self.scalings:
            raise KeyError(f"There is no key {key!r}. The keys are {some([repr(k) for k in self.scalings])}.")
        if (scaling := self.scalings[key]) is None:
            return x
        values = x if isinstance(x, torch.Tensor) else torch.from_numpy(np.array(x))
        if not scaling.fits(tuple(values.shape)):
            raise ValueError(
                f"The statistics of {key!r} are {list(scaling.shift.shape)}, which must be the last axes of "
                f"{list(values.shape)}. If a mixture widened the key, pass only this part's channels."
            )
        shift, scale = scaling.like(values)
        values = values.to(shift.dtype)
        result = values * scale + shift if inverse else (values - shift).div_(scale).float()
        return result if isinstance(x, torch.Tensor) else result.numpy()


def _restored(key: str, saved: Any) -> Scaling:
    try:
        method = saved["method"]
        shift = np.array(saved["shift"], float)
        scale = np.array(saved["scale"], float)
        if (
            method in METHODS
            and shift.shape == scale.shape
            and np.isfinite([shift, scale]).all()
            and (scale > 0).all()
        ):
            return Scaling(method, shift, scale)
    except (KeyError, TypeError, ValueError):
        pass
    raise ValueError(
        f"The normalizer's state is damaged at {key!r}, which needs a method, and a finite shift and a "
        "positive scale of one shape."
    )
