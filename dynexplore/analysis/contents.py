"""What the slots of one item hold: its numbers at each stage of the pipeline, and its pictures as delivered."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from dynexplore.analysis.stages import Path, functions_of, is_same, path_in, tensors_of
from dynexplore.data.catalog import bare_name
from dynexplore.data.meaning import colour_axis
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.sampling.fetch.resized_field import picture_size
from dynexplore.sampling.keys import Key, resolve
from dynexplore.sampling.view import SamplerView

NAMED_CHANNELS = 512
IN_BATCH = "in the batch"
FITTED = {"stretch": "resized", "pad": "padded", "crop": "cropped"}


@dataclass(frozen=True)
class Stage:
    """``values`` is ``[W, C]``, and ``labels`` names the first of its channels."""

    name: str
    labels: list[str]
    values: NDArray[Any]


@dataclass(frozen=True)
class Numbers:
    """A key's numbers at each stage, from its stored ``fields`` to the last stage that keeps the slots of ``group``.

    Attributes:
        key, path: Its name in the pipeline, and its place in the batch.
        combined: What the batch holds instead, where a preset makes one value of the slots.
    """

    group: str
    name: str
    fields: list[str]
    stages: list[Stage]
    key: Any = None
    path: Path | None = None
    combined: NDArray[Any] | None = None


@dataclass(frozen=True)
class Pictures:
    """``delivered`` is ``[W, ...]``, in the slots of ``group``. ``fitting`` says how it got its size."""

    group: str
    name: str
    delivered: NDArray[Any]
    fitting: str
    key: Any = None
    field: str = ""


@dataclass(frozen=True)
class SampleContents:
    """The keys of one item. ``batch`` is a batch of only that item, as the model gets it."""

    numbers: list[Numbers] = field(default_factory=list)
    pictures: list[Pictures] = field(default_factory=list)
    batch: Any = None


def read_contents(view: SamplerView, index: int) -> SampleContents:
    data, plan = view.trajectories, view.plan([index])
    stages = view.pipeline.stages(plan)
    contents = SampleContents(
        batch=view.arrange({name: own[-1][1].clone() for name, own in stages.items()}, plan)
    )
    for name, key in view.pipeline.keys.items():
        own = [(stage, values[0].numpy(force=True)) for stage, values in stages[name]]
        # A window's keys are full names of fields, and a context's may be paths into a TensorDict.
        title = name if isinstance(name, str) else ".".join(name)
        title = bare_name(title) if title != key.group and title in data.fields else title
        if key.is_picture:
            contents.pictures.extend(_pictures(data, name, key, title, own[-1][1]))
        else:
            fields = [source.name for source in key.fields]
            numbers = Numbers(key.group, title, fields, list(_stages(data, key, own)), name)
            contents.numbers.append(_as_in_batch(numbers, contents.batch, stages[name][-1][1]))
    return contents


def fittings(contents: SampleContents) -> str:
    """A remark on the pictures that are not delivered at their stored size, if there are any."""
    return " ".join(f"{camera.name}: {camera.fitting}." for camera in contents.pictures if camera.fitting)


def skipped_functions(dataset: object) -> str:
    """A remark on the user's functions that training runs and a view does not, if there are any."""
    names = " and ".join(functions_of(dataset))
    return names and f"This is the sample before your {names}, which only training runs."


def _as_in_batch(numbers: Numbers, batch: Any, values: torch.Tensor) -> Numbers:
    """Add the key's place in the batch, and a last stage if a preset changed the key while arranging the batch."""
    path = path_in(batch, numbers.key, values)
    if path is None or is_same(found := dict(tensors_of(batch))[path], values):
        return dataclasses.replace(numbers, path=path)
    last, arranged = numbers.stages[-1], found.numpy(force=True)
    if arranged.size != last.values.size:
        return dataclasses.replace(numbers, path=path, combined=arranged.ravel())
    stage = Stage(IN_BATCH, last.labels, arranged.reshape(last.values.shape))
    return dataclasses.replace(numbers, path=path, stages=[*numbers.stages, stage])


def _stages(data: TrajectorySet, key: Key, stages: list[tuple[str, NDArray[Any]]]) -> Iterator[Stage]:
    take = key.take
    for done, (name, values) in enumerate(stages):
        form = key.form if done >= len(take.ops) else key.stored
        if 0 < done < len(take.ops):  # A key knows only its first and last form, so work out those between.
            form = resolve(data, dataclasses.replace(take, ops=take.ops[:done]), key.group).form
        if done:
            name = f"after {name}" if done <= len(take.ops) else f"{name} ({take.normalize})"
        labels = [form.label(channel) for channel in range(min(form.channels, NAMED_CHANNELS))]
        yield Stage(name, labels, values.reshape(len(values), form.channels))


def _pictures(
    data: TrajectorySet, name: Any, key: Key, title: str, delivered: NDArray[Any]
) -> Iterator[Pictures]:
    """Joined cameras are shown one by one."""
    parts = key.parts if key.form == key.stored else ()  # An operation may have mixed them.
    ends = np.cumsum([part[key.join_axis] for part in parts], dtype=np.int64)[:-1]
    for camera, part in zip(key.fields, np.split(delivered, ends, 1 + key.join_axis), strict=False):
        shape, fitting = data.fields[camera.name].shape, ""
        if camera.size and (stored := picture_size(shape, colour_axis(shape))) != camera.size:
            fitting = f"{stored[0]}×{stored[1]} {FITTED[camera.fit]} to {camera.size[0]}×{camera.size[1]}"
        yield Pictures(
            key.group, bare_name(camera.name) if len(ends) else title, part, fitting, name, camera.name
        )
