"""Mixtures: the samples of several datasets in one stream, in exact shares."""

import math
import numbers
from collections.abc import Iterator, Mapping
from fractions import Fraction
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from dynexplore._base import arguments
from dynexplore._base.jsontext import Json
from dynexplore._base.wording import count, some
from dynexplore.data.slots import Indices
from dynexplore.sampling.batched import BatchedDataset, Transform
from dynexplore.sampling.buffers import torch_dtype
from dynexplore.sampling.fetch.prefetcher import Need, Prefetcher
from dynexplore.sampling.fetch.uploads import on_device
from dynexplore.sampling.keys import GRID_SECONDS
from dynexplore.sampling.loading.shares import SMALLEST_SHARE, MixedOrder
from dynexplore.sampling.samples import Samples

if TYPE_CHECKING:
    import pandas as pd


def mix(
    parts: Mapping[str, Samples],
    weights: Mapping[str, float] | None = None,
    *,
    transform: Transform | None = None,
) -> "Mixture":
    """Train on several datasets at once.

    Args:
        parts: Samples by name, all with the same keys and slots. Each is normalised by its own statistics.
        weights: Each part's share of the stream, in any unit. By default, its number of samples.
        transform: Gets each mixed batch, and may return anything.
    """
    return Mixture(parts, weights, transform=transform)


class Mixture(BatchedDataset):
    """What ``mix`` returns. Its indices run through the parts one after another.

    Under ``loader``, each part's share of any prefix of the stream is exact to within one sample, and a part
    goes through all its samples before it repeats one. An epoch is as long as all parts together.

    A batch is that of ``Samples``, with narrower keys widened by zeros. It adds ``"dataset"``, the parts' names,
    and ``"channel_mask"``, a dict of bool ``[B, C]`` per numeric key that is true for real channels.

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
    ) -> None:
        arguments.optional_function("transform", transform)
        _check_parts(parts)
        self.parts, self.transform = dict(parts), transform
        self._shares = _shares(self.parts, weights)
        self.weights = {name: float(share) for name, share in zip(parts, self._shares, strict=True)}
        self._names, self._starts = np.array(list(parts), object), np.cumsum([0, *map(len, parts.values())])
        first = next(iter(parts.values()))
        self._forms = {key: _common_form(self.parts, key) for key in first.keys}
        self._channels = {
            key: np.array([(part.keys[key].form.shape or (1,))[-1] for part in parts.values()])
            for key in first.keys
            if not first.keys[key].is_picture
        }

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
        return self._forms[key][0]

    def first_index(self, part: str) -> int:
        """The index of a part's first sample."""
        arguments.one_of("part", part, self.parts)
        return int(self._starts[list(self.parts).index(part)])

    def widths_of(self, key: str, part: str) -> tuple[int, int]:
        """The channels of a numeric key's last axis: in one part, and once widened."""
        widths = self._channels[key]
        return int(widths[list(self.parts).index(part)]), int(widths.max())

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
        return [need for part, _, own in self._by_part(self._checked(indices)) for need in part.needs(own)]

    def read_batch(self, indices: Any, prefetcher: Prefetcher | None = None) -> dict[str, Any]:
        indices, device = self._checked(indices), self.device
        size, owners = len(indices), self._starts.searchsorted(indices, side="right") - 1
        batch: dict[str, Any] = {
            key: torch.zeros(size, *shape, dtype=dtype, device=device)
            for key, (shape, dtype) in self._forms.items()
        }
        texts = (
            ["trajectory_id", "task"]
            if any(p.tasks.exist for p in self.parts.values())
            else ["trajectory_id"]
        )
        reads = []
        for part, members, own in self._by_part(indices):
            reads.append(part_batch := part.read_batch(own, prefetcher))
            for key in self._forms:
                _place(batch[key], members, part_batch[key])
        back = np.argsort(np.argsort(owners, kind="stable"))  # From part after part to the order asked for.
        back_there = on_device(back, device)
        batch["mask"] = {
            key: torch.cat([read["mask"][key].to(device) for read in reads])[back_there]
            for key in self._forms
        }
        batch["step"] = torch.cat([read["step"].to(device) for read in reads])[back_there]
        for name in texts:
            joined = [text for read in reads for text in read.get(name, [""] * len(read["step"]))]
            batch[name] = [joined[place] for place in back.tolist()]
        batch["dataset"] = self._names[owners].tolist()
        batch["channel_mask"] = {
            key: on_device(np.arange(widths.max()) < widths[owners, None], device)
            for key, widths in self._channels.items()
        }
        return batch

    def _by_part(self, indices: Indices) -> Iterator[tuple[Samples, Indices, Indices]]:
        """Each part that has any of these samples, with their places in the batch and their indices in the part."""
        owners = self._starts.searchsorted(indices, side="right") - 1
        for number in np.unique(owners):
            members = np.flatnonzero(owners == number)
            yield self.parts[self._names[number]], members, indices[members] - self._starts[number]

    def _parts(self) -> list[Samples]:
        return list(self.parts.values())

    def _order(self, batch_size: int, **options: Any) -> MixedOrder:
        return MixedOrder(
            {name: len(part) for name, part in self.parts.items()}, self._shares, batch_size, **options
        )


def _place(wide: Any, members: Indices, values: Any) -> None:
    """Put the tensor ``values`` in the leading channels of the samples ``members`` of the tensor ``wide``."""
    values = values.to(wide.device, wide.dtype)
    if wide.is_cpu:  # torch cannot index a uint16.
        wide, values = wide.numpy(), values.numpy()
    if values.ndim > 1:
        wide = wide[..., : values.shape[-1]]
    wide[members if isinstance(wide, np.ndarray) else on_device(members, wide.device)] = values


def _check_parts(parts: Any) -> None:
    if not isinstance(parts, Mapping) or not parts or not all(isinstance(name, str) for name in parts):
        raise TypeError(
            f"parts must map names to Samples, as in {{'a': samples_a, 'b': samples_b}}; got {parts!r}."
        )
    for name, part in parts.items():
        if type(part) is not Samples:
            raise TypeError(
                f"part {name!r} is a {type(part).__name__}. A mixture needs plain dx.Samples, whose keys it can widen."
            )
        if part.transform is not None:
            raise ValueError(
                f"part {name!r} has a transform, which could change its keys. Pass transform= to mix."
            )
    (first_name, first), *others = parts.items()
    for name, part in others:
        if odd := part.keys.keys() ^ first.keys.keys():
            raise ValueError(
                f"Parts need the same keys, but only one of {first_name!r} and {name!r} has {some(sorted(odd))}. "
                "A key may take another field in each part, as in {'image': dx.Take('wrist_camera')}."
            )
        for key in first.keys:
            if bool(first.takes[key].normalize) != bool(part.takes[key].normalize):
                raise ValueError(
                    f"key {key!r} is normalised in only one of {first_name!r} and {name!r}. Do it in both."
                )
            if not _same_slots(first, part, key):
                raise ValueError(
                    f"key {key!r}: parts need the same slots, but {first_name!r} has {_offsets(first, key)} and "
                    f"{name!r} has {_offsets(part, key)}. Give both the same offsets, or the same seconds."
                )


def _offsets(part: Samples, key: str) -> str:
    resolved = part.keys[key]
    return (
        f"the offsets [{some(resolved.offsets, 6)}]"
        if resolved.has_slot_axis
        else f"the bare offset {resolved.offsets[0]}"
    )


def _same_slots(a: Samples, b: Samples, key: str) -> bool:
    first, other = a.keys[key], b.keys[key]
    if first.has_slot_axis != other.has_slot_axis or len(first.offsets) != len(other.offsets):
        return False
    if first.offsets == other.offsets or not (a.data.dt and b.data.dt):
        return first.offsets == other.offsets
    times = np.multiply(first.offsets, a.data.dt), np.multiply(other.offsets, b.data.dt)
    return np.allclose(*times, rtol=0, atol=2 * GRID_SECONDS)


def _common_form(parts: Mapping[str, Samples], key: str) -> tuple[tuple[int, ...], torch.dtype]:
    """The shape and dtype of one sample's ``key`` that hold every part's."""
    keys = [part.keys[key] for part in parts.values()]
    shapes = [part.shape_of(key) for part in parts.values()]
    dtypes = [np.dtype(np.float32) if resolved.take.normalize else resolved.form.dtype for resolved in keys]
    found = ", ".join(
        f"{dtype} {resolved.form.shape} in {name!r}"
        for name, resolved, dtype in zip(parts, keys, dtypes, strict=True)
    )
    if any(resolved.is_picture for resolved in keys):
        if len({*shapes}) > 1 or len({*dtypes}) > 1:
            raise ValueError(
                f"key {key!r}: pictures must be alike, but are {found}. Give each Take one size=."
            )
    elif len({(len(shape), shape[:-1]) for shape in shapes}) > 1:
        raise ValueError(
            f"key {key!r}: only the last axis can be widened, but a slot is {found}. Name the field in a list, "
            "as in dx.Take([field]), to flatten it."
        )
    return max(shapes), torch_dtype(np.result_type(*dtypes))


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
