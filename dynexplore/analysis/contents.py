"""What the slots of one item hold: its numbers at each stage of the pipeline, and its pictures as delivered."""

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from dynexplore.data.catalog import bare_name
from dynexplore.data.meaning import colour_axis
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.sampling.fetch.resized_field import picture_size
from dynexplore.sampling.keys import Key, resolve
from dynexplore.sampling.view import SamplerView

NAMED_CHANNELS = 512
FITTED = {"stretch": "resized", "pad": "padded", "crop": "cropped"}


@dataclass(frozen=True)
class Stage:
    """``values`` is ``[W, C]``, and ``labels`` names the first of its channels."""

    name: str
    labels: list[str]
    values: NDArray[Any]


@dataclass(frozen=True)
class Numbers:
    """A key in the slots of ``group``, from its stored ``fields`` to what is delivered, which is the last stage."""

    group: str
    name: str
    fields: list[str]
    stages: list[Stage]


@dataclass(frozen=True)
class Pictures:
    """``delivered`` is ``[W, ...]``, in the slots of ``group``. ``fitting`` says how it got its size."""

    group: str
    name: str
    delivered: NDArray[Any]
    fitting: str


@dataclass(frozen=True)
class Contents:
    """``batch`` has this item alone."""

    numbers: list[Numbers] = field(default_factory=list)
    pictures: list[Pictures] = field(default_factory=list)
    batch: Any = None


def read_contents(view: SamplerView, index: int) -> Contents:
    data, plan = view.trajectories, view.plan([index])
    stages = view.pipeline.stages(plan)
    # No copy, so that the slots that a preset fills as it arranges its batch show as filled.
    contents = Contents(batch=view.arrange({name: own[-1][1] for name, own in stages.items()}, plan))
    for name, key in view.pipeline.keys.items():
        own = [(stage, values[0].numpy(force=True)) for stage, values in stages[name]]
        # A window's keys are full names of fields, and a context's may be paths into a TensorDict.
        title = name if isinstance(name, str) else ".".join(name)
        title = bare_name(title) if title != key.group and title in data.fields else title
        if key.is_picture:
            contents.pictures.extend(_pictures(data, key, title, own[-1][1]))
        else:
            fields = [feed.field for feed in key.feeds]
            contents.numbers.append(Numbers(key.group, title, fields, list(_stages(data, key, own))))
    return contents


def fittings(contents: Contents) -> str:
    """A remark on the pictures that are not delivered at their stored size, if there are any."""
    return " ".join(f"{camera.name}: {camera.fitting}." for camera in contents.pictures if camera.fitting)


def skipped_functions(dataset: object) -> str:
    """A remark on the user's functions that training runs and a view does not, if there are any."""
    names = " and ".join(name for name in ("transform", "augment") if getattr(dataset, name, None))
    return names and f"This is the sample before your {names}, which only training runs."


def leaves(batch: Any, path: str = "batch") -> Iterator[tuple[str, Any]]:
    """Each tensor or list of a batch, with the Python that reaches it."""
    if isinstance(batch, Mapping | tuple):
        for key, member in batch.items() if isinstance(batch, Mapping) else enumerate(batch):
            yield from leaves(member, f"{path}[{key!r}]")
    elif isinstance(batch, torch.Tensor | list):
        yield path, batch


def _stages(data: TrajectorySet, key: Key, stages: list[tuple[str, NDArray[Any]]]) -> Iterator[Stage]:
    take = key.take
    for done, (name, values) in enumerate(stages):
        form = key.form if done >= len(take.ops) else key.stored
        if 0 < done < len(take.ops):  # A key keeps only its first form and its last.
            form = resolve(data, dataclasses.replace(take, ops=take.ops[:done]), key.group).form
        if done:
            name = f"after {name}" if done <= len(take.ops) else f"{name} ({take.normalize})"
        labels = [form.label(channel) for channel in range(min(form.channels, NAMED_CHANNELS))]
        yield Stage(name, labels, values.reshape(len(values), form.channels))


def _pictures(data: TrajectorySet, key: Key, title: str, delivered: NDArray[Any]) -> Iterator[Pictures]:
    """Joined cameras are shown one by one."""
    parts = key.parts if key.form == key.stored else ()  # An operation may have mixed them.
    ends = np.cumsum([part[key.join_axis] for part in parts], dtype=np.int64)[:-1]
    for feed, part in zip(key.feeds, np.split(delivered, ends, 1 + key.join_axis), strict=False):
        shape, fitting = data.fields[feed.field].shape, ""
        if feed.size and (stored := picture_size(shape, colour_axis(shape))) != feed.size:
            fitting = f"{stored[0]}×{stored[1]} {FITTED[feed.fit]} to {feed.size[0]}×{feed.size[1]}"
        yield Pictures(key.group, bare_name(feed.field) if len(ends) else title, part, fitting)
