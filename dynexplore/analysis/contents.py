"""What the slots of one sample hold: numbers before and after normalising, and pictures."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from dynexplore.data.catalog import bare_name
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.sampling.keys import Key
from dynexplore.sampling.samples import Samples
from dynexplore.sampling.windows import DynamicsWindowDataset

NAMED_CHANNELS = 512


@dataclass(frozen=True)
class Numbers:
    """``delivered`` is ``[W, C]``, in the slots of ``key``. ``stored`` is the same before any normalising."""

    key: str
    name: str
    labels: list[str]
    delivered: NDArray[Any]
    stored: NDArray[Any] | None = None


@dataclass(frozen=True)
class Pictures:
    """``delivered`` is ``[W, ...]``, in the slots of ``key``."""

    key: str
    name: str
    delivered: NDArray[Any]


@dataclass(frozen=True)
class Contents:
    """``batch`` is what ``get_batch`` gives for this sample alone, before any transform."""

    numbers: list[Numbers] = field(default_factory=list)
    pictures: list[Pictures] = field(default_factory=list)
    batch: Any = None


def sample_contents(samples: Samples, index: int) -> Contents:
    stages = samples.pipeline.stages(plan := samples.plan([index]))
    contents = Contents(
        batch=samples.arrange({name: own[-1][1].clone() for name, own in stages.items()}, plan)
    )
    for name, key in samples.keys.items():
        stored, delivered = (
            stages[name][stage][1][0].numpy(force=True) for stage in (-2 if key.take.normalize else -1, -1)
        )
        if key.is_picture:  # Joined cameras are shown one by one.
            ends = np.cumsum([part[key.join_axis] for part in key.parts])[:-1]
            for feed, part in zip(key.feeds, np.split(delivered, ends, 1 + key.join_axis), strict=True):
                contents.pictures.append(Pictures(name, bare_name(feed.field) if len(ends) else name, part))
        else:
            rows = len(delivered), key.form.channels
            before_normalising = stored.reshape(rows) if key.take.normalize else None
            labels = _labels(samples.data, key)
            contents.numbers.append(Numbers(name, name, labels, delivered.reshape(rows), before_normalising))
    return contents


def window_contents(windows: DynamicsWindowDataset, index: int) -> Contents:
    contents = Contents(batch=windows.read_batch([index]))
    for name in windows.fields:
        kind, form = name.partition("/")[0], windows.data.fields[name]
        values = contents.batch[kind][bare_name(name)][0].numpy(force=True)
        if form.is_image:
            contents.pictures.append(Pictures(kind, bare_name(name), values))
        else:
            labels = [form.label(channel) for channel in range(min(form.channels, NAMED_CHANNELS))]
            contents.numbers.append(
                Numbers(kind, bare_name(name), labels, values.reshape(len(values), form.channels))
            )
    return contents


def leaves(batch: Any, path: str = "batch") -> Iterator[tuple[str, Any]]:
    """Each tensor or list of a batch, with the Python that reaches it."""
    if isinstance(batch, Mapping | tuple):
        for key, member in batch.items() if isinstance(batch, Mapping) else enumerate(batch):
            yield from leaves(member, f"{path}[{key!r}]")
    elif isinstance(batch, torch.Tensor | list):
        yield path, batch


def _labels(data: TrajectorySet, key: Key) -> list[str]:
    labels = []
    for feed in key.feeds:
        form, prefix = data.fields[feed.field], f"{bare_name(feed.field)} " if len(key.feeds) > 1 else ""
        labels += [prefix + form.label(channel) for channel in range(min(form.channels, NAMED_CHANNELS))]
    return labels
