"""Normalizer: what is done to each key, which can travel to a robot without the dataset."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Self, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from dynexplore._base import jsontext
from dynexplore._base.jsontext import Json
from dynexplore._base.wording import some
from dynexplore.data.catalog import bare_name
from dynexplore.sampling.fetch.resized_field import picture_size, resize
from dynexplore.sampling.normalize.recipe import Anchor, Recipe, Scaling
from dynexplore.sampling.ops import Apply

Values = TypeVar("Values", torch.Tensor, NDArray[Any])

STATE_VERSION = 2  # Version 1 had scalings alone, in the same form.


class Normalizer:
    """Maps each key's stored values to what the model is fed, and back. Get one from ``samples.normalizer``.

    It has the key's resize, its operations and its statistics. A key with none of them passes through unchanged.
    """

    def __init__(self, recipes: Mapping[str, Recipe]) -> None:
        self.recipes = dict(recipes)

    def __repr__(self) -> str:
        steps = {
            key: [*(type(op).__name__ for op in own.ops), *([own.scaling.method] if own.scaling else [])]
            for key, own in self.recipes.items()
        }
        listed = [f"{key!r} by {' then '.join(names)}" for key, names in steps.items() if names]
        return f"<Normalizer of {some(listed)}>"

    @property
    def scalings(self) -> dict[str, Scaling | None]:
        return {key: recipe.scaling for key, recipe in self.recipes.items()}

    def apply(self, key: str, x: Values, anchor: Mapping[str, Any] | None = None) -> Values:
        """What the loader would deliver, from a tensor or array whose last axes are those of one stored slot.

        Pictures of any size are resized as the loader does. Normalised values are float32.

        Args:
            anchor: The present row of each field that the key is relative to, with the leading axes of ``x``.
        """
        recipe = self._recipe(key)
        if not (recipe.size or recipe.ops or recipe.scaling):
            return x
        values = _as_tensor(x)
        if recipe.size:
            values = _resized(values, recipe)
        self._check_shape(key, values, recipe.shapes[0] if recipe.ops else None)
        rows = self._anchor(key, anchor, values)
        for number, (_, stage) in enumerate(recipe.stages(values, rows), 1):
            values = stage
            if number == len(recipe.ops):  # The next stage applies the statistics.
                self._check_shape(key, values, None)
        return values if isinstance(x, torch.Tensor) else values.numpy()

    def invert(self, key: str, x: Values, anchor: Mapping[str, Any] | None = None) -> Values:
        """Values as the dataset stores them, such as a policy's actions for the robot. Gradients pass through.

        They are float64 if the stored ones are. Pictures keep their size.
        """
        recipe = self._recipe(key)
        if not (recipe.ops or recipe.scaling):
            return x
        self._check_shape(key, values := _as_tensor(x), None)
        if recipe.ops:
            self._check_shape(key, values, recipe.shapes[1])
        values = recipe.backward(values, self._anchor(key, anchor, values))
        return values if isinstance(x, torch.Tensor) else values.numpy()

    def state_dict(self) -> Json:
        """Plain JSON, to be saved with the model."""
        return {
            "version": STATE_VERSION,
            "keys": {key: recipe.state() for key, recipe in self.recipes.items()},
        }

    def digest(self) -> str:
        """A digest of the statistics to four digits, since two machines may differ in the last ones."""
        return jsontext.digest(
            {
                key: scaling and [f"{x:.4g}" for x in np.append(scaling.shift, scaling.scale)]
                for key, scaling in self.scalings.items()
            }
        )[:16]

    @classmethod
    def from_state_dict(
        cls, state: Mapping[str, Any], own: Mapping[str, Apply | Sequence[Apply]] | None = None
    ) -> Self:
        """The normalizer that gave ``state``. It needs no dataset.

        Args:
            own: Each key's ``dx.ops.Apply``, or several in order, since a state cannot hold a function.
        """
        if not isinstance(state, Mapping) or not isinstance(state.get("keys"), Mapping):
            raise ValueError("This is not a normalizer's state. Pass what normalizer.state_dict() returned.")
        if state.get("version") not in range(1, STATE_VERSION + 1):
            raise ValueError(
                f"The normalizer's state is of version {state.get('version')!r}; this release reads "
                f"up to {STATE_VERSION}."
            )
        recipes = {}
        for key, saved in state["keys"].items():
            given = (own or {}).get(key, ())
            applies = (
                one for one in (given if isinstance(given, Sequence) else [given]) if isinstance(one, Apply)
            )
            try:
                recipes[key] = Recipe() if saved is None else Recipe.from_state(saved, applies)
            except StopIteration:
                raise ValueError(
                    f"key {key!r} has an Apply, and a state cannot hold its function. Hand it over again, as in "
                    f"from_state_dict(state, own={{{key!r}: [dx.ops.Apply(function, inverse)]}})."
                ) from None
            except (AttributeError, KeyError, TypeError, ValueError) as error:
                why = f"it lacks {error}" if isinstance(error, KeyError) else error
                raise ValueError(f"The normalizer's state is damaged at {key!r}: {why}.") from None
        return cls(recipes)

    def _recipe(self, key: str) -> Recipe:
        if key not in self.recipes:
            raise KeyError(f"There is no key {key!r}. The keys are {some([repr(k) for k in self.recipes])}.")
        return self.recipes[key]

    def _check_shape(self, key: str, values: torch.Tensor, slot: tuple[int, ...] | None) -> None:
        """Check the last axes against the shape of a ``slot`` or, without one, against the statistics."""
        shape, scaling = tuple(values.shape), self.recipes[key].scaling
        if slot is not None and shape[len(shape) - len(slot) :] != slot:
            said = f"A slot of {key!r} is {list(slot)} here"
        elif slot is None and scaling and not scaling.fits(shape):
            said = f"The statistics of {key!r} are {list(scaling.shift.shape)}"
        else:
            return
        raise ValueError(
            f"{said}, which must be the last axes of {list(shape)}. Pass all of them or, if a mixture widened the "
            "key, only this part's, from mixture.narrow."
        )

    def _anchor(self, key: str, given: Mapping[str, Any] | None, values: torch.Tensor) -> Anchor:
        rows = {}
        for name, shape in self.recipes[key].anchor_shapes.items():
            spelled = name if isinstance(given, Mapping) and name in given else bare_name(name)
            if not isinstance(given, Mapping) or spelled not in given:
                raise ValueError(
                    f"key {key!r} is relative to {name}. Pass its present row, as stored: anchor={{{name!r}: row}}."
                )
            row = _as_tensor(given[spelled]).to(values.device)
            leading = row.shape[: max(0, row.ndim - len(shape))]
            fits = len(leading) < values.ndim and all(
                own in (1, other) for own, other in zip(leading, values.shape, strict=False)
            )
            if row.shape[len(leading) :] != shape or not fits:
                raise ValueError(
                    f"The anchor of {name} is {list(row.shape)}. It must be one row of {list(shape)} for each sample "
                    f"of {list(values.shape)}."
                )
            rows[name] = row.reshape(*leading, math.prod(shape))
        return rows


def _as_tensor(values: Any) -> torch.Tensor:
    return values if isinstance(values, torch.Tensor) else torch.from_numpy(np.array(values))


def _resized(pictures: torch.Tensor, recipe: Recipe) -> torch.Tensor:
    """On the CPU, since only that gives the loader's very pixels."""
    assert recipe.size
    axis = recipe.colour_axis
    axes = 2 if axis is None else 3
    if pictures.ndim < axes:
        raise ValueError(f"A picture has {axes} axes; got {list(pictures.shape)}.")
    one = pictures.shape[pictures.ndim - axes :]
    if axis is not None and recipe.colours and one[axis] != recipe.colours:
        wanted = f"{recipe.colours}, H, W" if axis == 0 else f"H, W, {recipe.colours}"
        raise ValueError(f"A picture must be [{wanted}], as it is stored; got {list(one)}. Move its axes.")
    if picture_size(one, axis) == recipe.size:
        return pictures
    flat = pictures.reshape(-1, *one).numpy(force=True)
    resized = torch.from_numpy(resize(flat, (recipe.size[0], recipe.size[1]), recipe.fit, axis))
    return resized.reshape(*pictures.shape[: pictures.ndim - axes], *resized.shape[1:]).to(pictures.device)
