"""One key on its way from the dataset to the model: each stage, the inverse, and what the model receives."""

import copy
import random
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from dynexplore.data.meaning import colour_axis
from dynexplore.sampling.loading.seeding import seeded_call
from dynexplore.sampling.pipeline import Pipeline
from dynexplore.sampling.view import SamplerView

FUNCTIONS = ("transform", "augment")
SAMPLES, SAMPLES_WITH_PICTURES = 1024, 48  # How many a distribution is taken from.
AT_ONCE = 16  # Samples with pictures.
PIXEL_STRIDE = 61  # A prime, so that the pixels that are kept do not line up in columns.

Path = tuple[Any, ...]


@dataclass(frozen=True)
class Distribution:
    """``values`` is ``[N, C]``: the real slots of so many ``samples``, from all over the epoch."""

    samples: int
    values: NDArray[np.float64]


def tensors_of(batch: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Each tensor or list of a batch, with the keys that lead to it."""
    if isinstance(batch, Mapping | tuple):
        for key, member in batch.items() if isinstance(batch, Mapping) else enumerate(batch):
            yield from tensors_of(member, (*path, key))
    elif isinstance(batch, torch.Tensor | list):
        yield path, batch


def is_same(one: torch.Tensor, other: torch.Tensor) -> bool:
    """Whether they hold the same numbers, but for their shapes and a cast to float32."""
    return one.numel() == other.numel() and torch.allclose(
        one.cpu().double().flatten(), other.cpu().double().flatten(), rtol=1e-6, atol=0, equal_nan=True
    )


def path_in(batch: Any, name: str | tuple[str, ...], values: torch.Tensor) -> Path | None:
    """Where a preset has put a key: under its name, or else wherever its ``values`` are."""
    tensors = {path: own for path, own in tensors_of(batch) if isinstance(own, torch.Tensor)}
    spelled = {name} if isinstance(name, str) else {".".join(name)}
    named = (path for path in tensors if spelled & {joint.join(map(str, path)) for joint in "./"})
    return next(named, None) or next((path for path, own in tensors.items() if is_same(own, values)), None)


def functions_of(dataset: object) -> list[str]:
    """Which of the user's functions training runs."""
    return [name for name in FUNCTIONS if getattr(dataset, name, None)]


def drawn_batches(dataset: Any, indices: Any, draw: int) -> dict[str, Any]:
    """The batch after each of the user's functions. ``draw`` seeds them, and no generator is advanced."""
    batch = dataset.read_batch(indices)
    after = {}
    states = (random.getstate(), np.random.get_state())
    try:
        random.seed(draw)
        np.random.seed(draw)
        for name in functions_of(dataset):
            # A copy, since a function may work in place.
            after[name] = batch = seeded_call(getattr(dataset, name), copy.deepcopy(batch), f"{name} {draw}")
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
    return after


def pipeline_of_key(view: SamplerView, name: Any) -> Pipeline:
    """A pipeline that reads only this key, so that showing numbers decodes no picture."""
    pipeline = Pipeline(view.trajectories, {name: view.pipeline.keys[name]}, None, nan="keep")
    pipeline.normalizer = view.pipeline.normalizer
    return pipeline


def distribution(
    view: SamplerView, name: Any, path: Path | None = None, drawn: tuple[Any, int, int] | None = None
) -> Distribution:
    """A key's values as the model receives them. Those of a picture are by colour.

    Args:
        path: Where the key is in a batch, if arranging the batch or the user's functions change it.
        drawn: The dataset whose functions to run, its index of the view's first sample, and the seed.
    """
    key, total = view.pipeline.keys[name], len(view.sample_index)
    reads_pictures = key.is_picture or (
        path is not None and any(own.is_picture for own in view.pipeline.keys.values())
    )
    indices = np.unique(
        np.linspace(0, total - 1, SAMPLES_WITH_PICTURES if reads_pictures else SAMPLES).astype(int)
    )
    pipeline, blocks = pipeline_of_key(view, name), []
    for some in np.array_split(indices, -(-len(indices) // AT_ONCE) if reads_pictures else 1):
        plan = view.plan(some)
        if path is None:
            values = pipeline.run(plan)[name]
        elif drawn:
            dataset, first_index, draw = drawn
            *_, batch = drawn_batches(dataset, some + first_index, draw).values()
            values = dict(tensors_of(batch))[path]
        else:
            values = dict(tensors_of(view.arrange(view.pipeline.run(plan), plan)))[path]
        blocks.append(
            _real_rows(values.double().numpy(force=True), plan.slots[key.group].real, key.is_picture)
        )
    return Distribution(len(indices), np.concatenate(blocks))


def _real_rows(values: NDArray[np.float64], real: NDArray[np.bool_], is_picture: bool) -> NDArray[np.float64]:
    rows = values[real] if values.shape[:2] == real.shape else values
    if not is_picture:
        return rows.reshape(len(rows), -1)
    if (axis := colour_axis(rows.shape[-3:])) is None:
        return rows.reshape(-1, 1)[::PIXEL_STRIDE]
    return np.moveaxis(rows, axis - 3, -1).reshape(-1, rows.shape[axis - 3])[::PIXEL_STRIDE]
