"""Mixtures: the samples of several datasets in one stream, in exact shares."""

import copy
import functools
import math
import numbers
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch

from dynexplore._base import arguments
from dynexplore._base.jsontext import Json
from dynexplore._base.wording import count, some
from dynexplore.data.slots import Indices
from dynexplore.sampling.alignment import Alignment, put
from dynexplore.sampling.batched import BatchedDataset, Transform
from dynexplore.sampling.fetch.buffers import torch_dtype
from dynexplore.sampling.fetch.prefetcher import Need, Prefetcher
from dynexplore.sampling.fetch.uploads import on_device
from dynexplore.sampling.loading.shares import SMALLEST_SHARE, MixedOrder
from dynexplore.sampling.normalize.normalizer import Values
from dynexplore.sampling.samples import Samples

if TYPE_CHECKING:
    import pandas as pd

BatchPath = tuple[str, ...]  # The nested names under which a batch holds something.


def mix(
    parts: Mapping[str, Samples],
    weights: Mapping[str, float] | None = None,
    *,
    transform: Transform | None = None,
    augment: Transform | None = None,
) -> "Mixture":
    """Train on several datasets at once.

    Args:
        parts: Samples by name. Each has its own operations and statistics, and may lack keys, slots or channels.
        weights: Each part's share of the stream, in any unit. By default, its number of samples.
        transform: Gets each mixed batch, and may return anything.
        augment: Gets it last, on the loader's device, if all parts are of the train split.
    """
    return Mixture(parts, weights, transform=transform, augment=augment)


class Mixture(BatchedDataset):
    """What ``mix`` returns. Its indices run through the parts one after another.

    Under ``loader``, each part's share of any prefix of the stream is exact to within one sample, and a part
    goes through all its samples before it repeats one. An epoch is as long as all parts together.

    A batch is that of ``Samples``, with zeros for the keys, slots and channels that a part lacks. ``"mask"`` is false
    for the first two. It adds ``"dataset"``, the parts' names, and ``"channel_mask"``, a dict of bool ``[B, C]`` per
    numeric key that is true for real channels.

    Attributes:
        parts: The samples by name.
        weights: Their shares, which add up to 1.
    """

    def __init__(
        self,
        parts: Mapping[str, Samples],
        weights: Mapping[str, float] | None = None,
        *,
        transform: Transform | None = None,
        augment: Transform | None = None,
    ) -> None:
        arguments.optional_function("transform", transform)
        arguments.optional_function("augment", augment)
        _check_parts(parts)
        self.transform, self._has_given_weights = transform, weights is not None
        self.augment = augment if all(part.is_for_training for part in parts.values()) else None
        self._paths = {key: path for part in parts.values() for key, path in (part.paths or {}).items()}
        self._alignments = {
            key: Alignment(
                key, {name: part.keys[key] for name, part in parts.items() if key in (part.paths or {})}
            )
            for key in self._paths
        }
        self._set_parts(dict(parts), weights)
        self._others = self._other_leaves()

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __repr__(self) -> str:
        return f"<Mixture: {self.summary()}>"

    def summary(self) -> str:
        listed = [f"{name} {len(part):,} at {self.weights[name]:.1%}" for name, part in self.parts.items()]
        return f"{count(len(self), 'sample')} in {count(len(listed), 'part')} ({some(listed)})"

    def settings(self) -> Json:
        parts = {f"part {name}": part.settings() for name, part in self.parts.items()}
        return {**parts, "weights": [[name, weight] for name, weight in self.weights.items()]}

    def shape_of(self, key: str) -> tuple[int, ...]:
        """The shape of one sample's ``key``, once widened."""
        return self._alignment(key).shape

    def first_index(self, part: str) -> int:
        """The index of a part's first sample."""
        arguments.one_of("part", part, self.parts)
        return int(self._starts[list(self.parts).index(part)])

    def channels_of(self, key: str, part: str) -> Indices:
        """The columns of a numeric key's last axis that hold a part's channels, in the part's own order."""
        arguments.one_of("part", part, self.parts)
        return (self._alignment(key).channels or {}).get(part, np.empty(0, np.int64))

    def narrow(self, key: str, part: str, values: Values) -> Values:
        """A part's own slots and channels of a widened key, such as a prediction, for that part's normalizer."""
        arguments.one_of(
            f"With key {key!r}, part", part, [name for name in self.parts if key in self.parts[name].keys]
        )
        narrowed: Values = self._alignment(key).narrow(part, values)
        return narrowed

    def select(self, indices: Any) -> Self:
        """A mixture of only these samples, part by part, whose batches are as wide as before.

        It takes what ``Samples.select`` does. Parts that are left keep any weights that they were given.
        """
        parts = {
            name: self.parts[name].select(own) for name, _, own in self._by_part(self._selected(indices))
        }
        selected = copy.copy(self)
        selected._set_parts(
            parts, {name: self.weights[name] for name in parts} if self._has_given_weights else None
        )
        return selected

    def places(self) -> "pd.MultiIndex":
        """The part, the trajectory and the step of each sample."""
        import pandas as pd

        tables = [
            part.places().to_frame(index=False).assign(dataset=name) for name, part in self.parts.items()
        ]
        return pd.MultiIndex.from_frame(pd.concat(tables)[["dataset", "trajectory", "step"]])

    def index_of(self, part: str, id: str, step: int) -> int:
        """The sample of ``part`` that is anchored at ``step`` of trajectory ``id``."""
        return self.first_index(part) + self.parts[part].index_of(id, step)

    def explain(self, index: int) -> "pd.DataFrame":
        """As for ``Samples``, with the part's name in ``dataset``."""
        [index] = self._checked([index])
        number = self._starts.searchsorted(index, side="right") - 1
        table = self.parts[self._names[number]].explain(index - self._starts[number])
        return table.assign(dataset=self._names[number])

    def needs(self, indices: Any) -> list[Need]:
        return [
            need
            for name, _, own in self._by_part(self._checked(indices))
            for need in self.parts[name].needs(own)
        ]

    def read_batch(self, indices: Any, prefetcher: Prefetcher | None = None) -> dict[str, Any]:
        indices, device = self._checked(indices), self.device
        size, owners = len(indices), self._starts.searchsorted(indices, side="right") - 1

        def zeros(shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
            return torch.zeros(size, *shape, dtype=dtype, device=device)

        wide = {key: zeros(own.shape, own.dtype) for key, own in self._alignments.items()}
        masks = {key: zeros(own.slot_shape, torch.bool) for key, own in self._alignments.items()}
        others: dict[BatchPath, Any] = {
            path: np.full(size, "", object) if like is None else zeros(like.shape[1:], like.dtype)
            for path, like in self._others.items()
        }
        for name, members, own in self._by_part(indices):
            plan = (part := self.parts[name]).plan(own)
            leaves = _leaves(part.arrange(part.pipeline.run(plan, prefetcher), plan))
            for key, path in (part.paths or {}).items():
                mask = part.pipeline.mask(plan, key)
                mask = mask if part.keys[key].has_slot_axis else mask[:, 0]
                self._alignments[key].place(name, leaves[path], mask, wide[key], masks[key], members)
            for path in others.keys() & leaves.keys():
                if isinstance(leaves[path], list):
                    others[path][members] = leaves[path]
                else:
                    put(others[path], members, (), leaves[path])
        listed = {path: own.tolist() if isinstance(own, np.ndarray) else own for path, own in others.items()}
        return _nested({self._paths[key]: own for key, own in wide.items()} | listed) | {
            "mask": masks,
            "sample": on_device(indices, device),
            "dataset": self._names[owners].tolist(),
            "channel_mask": {key: on_device(own[owners], device) for key, own in self._channel_masks.items()},
        }

    def _set_parts(self, parts: dict[str, Samples], weights: Mapping[str, float] | None) -> None:
        """Set all that depends on which samples there are."""
        self.parts, self._shares = parts, _shares(parts, weights)
        self.weights = {name: float(share) for name, share in zip(parts, self._shares, strict=True)}
        self._names, self._starts = np.array(list(parts), object), np.cumsum([0, *map(len, parts.values())])
        self._channel_masks = {
            key: np.array([np.isin(np.arange(len(own.names)), own.channels.get(name, ())) for name in parts])
            for key, own in self._alignments.items()
            if own.channels
        }

    def _alignment(self, key: str) -> Alignment:
        if key not in self._alignments:
            raise KeyError(
                f"There is no key {key!r}. The keys are {some([repr(key) for key in self._alignments])}."
            )
        return self._alignments[key]

    def _other_leaves(self) -> dict[BatchPath, torch.Tensor | None]:
        """What the parts' batches hold besides their keys and masks: each as an example, or None for texts."""
        found: dict[BatchPath, torch.Tensor | None] = {}
        for part in self.parts.values():
            blank = {
                name: torch.zeros(
                    1,
                    len(key.offsets),
                    *key.form.shape,
                    dtype=torch_dtype(key.form.dtype),
                    device=part.device,
                )
                for name, key in part.keys.items()
            }
            for path, leaf in _leaves(part.arrange(blank, part.plan([0]))).items():
                if path[0] not in ("mask", "sample") and path not in self._paths.values():
                    if isinstance(leaf, list):
                        found[path] = None
                    elif (before := found.get(path)) is None:
                        found[path] = leaf
                    else:
                        found[path] = leaf.to(torch.result_type(leaf, before))
        return found

    def _by_part(self, indices: Indices) -> Iterator[tuple[str, Indices, Indices]]:
        """Each part that has any of these samples, with their places in the batch and their indices in the part."""
        owners = self._starts.searchsorted(indices, side="right") - 1
        for number in np.unique(owners):
            members = np.flatnonzero(owners == number)
            yield self._names[number], members, indices[members] - self._starts[number]

    def _parts(self) -> list[Samples]:
        return list(self.parts.values())

    def _order(self, batch_size: int, **options: Any) -> MixedOrder:
        return MixedOrder(
            {name: len(part) for name, part in self.parts.items()}, self._shares, batch_size, **options
        )


def _leaves(batch: Mapping[str, Any], path: BatchPath = ()) -> dict[BatchPath, Any]:
    found: dict[BatchPath, Any] = {}
    for name, member in batch.items():
        found |= _leaves(member, (*path, name)) if isinstance(member, Mapping) else {(*path, name): member}
    return found


def _nested(leaves: Mapping[BatchPath, Any]) -> dict[str, Any]:
    batch: dict[str, Any] = {}
    for (*outer, name), leaf in leaves.items():
        functools.reduce(lambda nest, key: nest.setdefault(key, {}), outer, batch)[name] = leaf
    return batch


def _check_parts(parts: Any) -> None:
    if not isinstance(parts, Mapping) or not parts or not all(isinstance(name, str) for name in parts):
        raise TypeError(
            f"parts must map names to Samples, as in {{'a': samples_a, 'b': samples_b}}; got {parts!r}."
        )
    for name, part in parts.items():
        if not isinstance(part, Samples) or part.paths is None:
            raise TypeError(
                f"part {name!r} is a {type(part).__name__}. A mixture needs plain dx.Samples or transitions, whose "
                "keys it can widen."
            )
        for argument in ("transform", "augment"):
            if getattr(part, argument) is not None:
                raise ValueError(
                    f"part {name!r} has {argument}=, which could change its keys. Pass {argument}= to mix."
                )
    (first_name, first), *others = parts.items()
    for name, part in others:
        if type(part) is not type(first):
            raise TypeError(
                f"Parts must all be samples or all be transitions, unlike {first_name!r} and {name!r}."
            )
        if not any(
            other_name != name and (part.paths or {}).keys() & (other.paths or {}).keys()
            for other_name, other in parts.items()
        ):
            raise ValueError(
                f"part {name!r} has no key that another part has; its keys are {some(part.keys)}. Give like things one "
                "key, which may take another field in each part, as in {'image': dx.Take('wrist_camera')}."
            )


def _shares(parts: Mapping[str, Samples], weights: Any) -> list[Fraction]:
    weights = {name: len(part) for name, part in parts.items()} if weights is None else weights
    if not isinstance(weights, Mapping) or weights.keys() != parts.keys():
        raise ValueError(
            f"weights must give a number for each of {some(list(map(repr, parts)))}; got {weights!r}."
        )
    for name, weight in weights.items():
        if not isinstance(weight, numbers.Real) or not 0 < float(weight) < math.inf:
            raise ValueError(
                f"The weight of {name!r} must be a positive number; got {weight!r}. Or leave the part out."
            )
    exact = [Fraction(str(float(weights[name]))) for name in parts]  # As written: 0.7 is seven tenths.
    shares = [weight / sum(exact) for weight in exact]
    if min(shares) < SMALLEST_SHARE:
        raise ValueError(
            f"Each part needs a share of at least {SMALLEST_SHARE:g}; one has {float(min(shares)):.2g}."
        )
    return shares
