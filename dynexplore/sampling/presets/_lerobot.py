"""LeRobot's ``LeRobotDataset``."""

import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import torch

from dynexplore._base import arguments
from dynexplore._base.jsontext import Json
from dynexplore._base.wording import some
from dynexplore.data.catalog import bare_name
from dynexplore.data.texts import StepTexts
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.datasets.opening import DatasetLike, open_dataset
from dynexplore.sampling.as_lerobot.features import PICTURES, camera_kind, declared
from dynexplore.sampling.as_lerobot.keys import INDEX_COLUMNS, OWN, Keys, Names, is_flattened, keys_of
from dynexplore.sampling.batched import Transform
from dynexplore.sampling.pipeline import Tensors
from dynexplore.sampling.plan.index import Plan
from dynexplore.sampling.presets._lerobot_meta import MILLIMETRES, LeRobotMeta, episode_table
from dynexplore.sampling.presets._lerobot_texts import TextColumns
from dynexplore.sampling.presets._pictures import colours_first, unit_floats
from dynexplore.sampling.samples import Samples
from dynexplore.sampling.stretches import Stretch
from dynexplore.sampling.takes import Take

Times = Mapping[str, Sequence[float]]


def lerobot(
    data: DatasetLike,
    delta_timestamps: Times | None = None,
    *,
    return_uint8: bool = False,
    size: tuple[int, int] | None = None,
    image_transforms: Callable[[torch.Tensor], torch.Tensor] | None = None,
    state: Names = None,
    action: Names = None,
    environment_state: Names = None,
    **options: Any,
) -> "LeRobotSamples":
    """Stands in for ``LeRobotDataset`` of LeRobot 0.7, with its items and the ``meta`` that training reads.

    Every field comes, with ``task`` and any columns of text or language. One that has times also has
    ``<key>_is_pad``, which is true for padding. Floats are float32 and integers int64. Pictures have their colours
    first, and run from 0 to 1. Depth is in millimetres.

    Args:
        delta_timestamps: Seconds from the anchor, for each key that needs more than the anchor's row.
        return_uint8: Leave the frames of videos as bytes.
        size: Resize every camera to ``(height, width)``, which LeRobot leaves to a transform.
        image_transforms: Gets each sample's pictures of each colour camera.
        state, action, environment_state: The field, or the fields to join, for ``observation.state``, ``action``
            and ``observation.environment_state``. With any of these, all keys are named as in an export to LeRobot.
            Otherwise fields keep their names.
    """
    data = open_dataset(data)
    keys: Keys = {bare_name(name): (name,) for name in data.full_names(None)}
    if (state, action, environment_state) != (None, None, None):
        keys = named_keys(data, state, action, environment_state)
    as_bytes = ("video",) if return_uint8 else ()
    return LeRobotSamples(data, keys, delta_timestamps or {}, as_bytes, size, image_transforms, **options)


def named_keys(
    data: TrajectorySet, state: Names, action: Names, environment_state: Names, *, renames: bool = True
) -> Keys:
    """The keys of an export. A LeRobot dataset that is read in place keeps its own index columns."""
    keys = keys_of(data, None, state, action, environment_state, renames=renames)
    if data.format != "lerobot":
        return keys
    own = {key: (data.full_name(key),) for key in INDEX_COLUMNS if data.has_field(key)}
    return {key: parts for key, parts in keys.items() if key != OWN + "timestamp"} | own


class LeRobotSamples(Samples):
    """What ``presets.lerobot`` returns. Its members beyond those of ``Samples`` are those of ``LeRobotDataset``.

    Args:
        as_bytes: The kinds of camera, ``"video"`` or ``"image"``, whose pictures stay bytes.
    """

    reserved = ()
    # LeRobot sets these two for a subset of episodes. Here `meta.episodes` is that subset already.
    episodes = None
    absolute_to_relative_idx = None

    def __init__(
        self,
        data: TrajectorySet,
        keys: Keys,
        delta_timestamps: Times,
        as_bytes: Sequence[str],
        size: tuple[int, int] | None = None,
        image_transforms: Callable[[torch.Tensor], torch.Tensor] | None = None,
        **options: Any,
    ) -> None:
        arguments.optional_function("image_transforms", image_transforms)
        self._parts_of = keys = dict(keys)
        self.delta_timestamps = {_key_of(data, keys, name): own for name, own in delta_timestamps.items()}
        self.image_transforms, self._as_bytes, self._size = image_transforms, as_bytes, size
        self._cameras = {key: kind for key, parts in keys.items() if (kind := _kind(data, parts[0]))}
        takes = {}
        for key, parts in keys.items():
            field = parts if is_flattened(data, key, parts) else parts[0]
            key_size = size if key in self._cameras else None
            if (seconds := self.delta_timestamps.get(key)) is None:
                takes[key] = Take(field, 0, size=key_size)
            else:
                takes[key] = Take(field, seconds=seconds, size=key_size)
        super().__init__(data, takes, **{"breaks": (), **options})
        first = Stretch(self.trajectories.ids[0], 0, 1)
        # Colour cameras that store floats from 0 to 255, which an export would turn into bytes.
        self._floats_to_255 = {
            key
            for key in self._cameras
            if data.fields[keys[key][0]].dtype.kind == "f"
            and camera_kind(data, keys[key][0], first, False)
            and not data.fields[keys[key][0]].unit
        }
        self._texts, self._task_numbers = TextColumns(data, self.trajectories), _task_numbers(self.tasks)
        self._has_task_numbers = (
            "task_index" in keys.keys() - self.delta_timestamps
            and data.fields[keys["task_index"][0]].kind == "text"
        )
        if image_transforms is not None:
            colour_keys = [key for key in self._cameras if not self.keys[key].form.unit]
            self.transform = functools.partial(_transformed, image_transforms, colour_keys, self.transform)

    @functools.cached_property
    def meta(self) -> LeRobotMeta:
        """Features, episodes and tasks, and the statistics of the train split, or of all under ``split=None``."""
        anchors = self.anchors
        episodes = episode_table(
            self.trajectories.ids, anchors, self.tasks.at(anchors.positions, anchors.steps)
        )
        measured = self.data.select(split=None if self.split is None else "train")
        return LeRobotMeta(
            measured, self._parts_of, self._size, episodes, list(self._task_numbers), self._texts.features
        )

    @property
    def features(self) -> dict[str, Json]:
        return self.meta.features

    @property
    def fps(self) -> float:
        return self.meta.fps

    @property
    def num_frames(self) -> int:
        return len(self)

    @property
    def num_episodes(self) -> int:
        return self.meta.total_episodes

    @property
    def repo_id(self) -> str:
        return self.data.name

    @property
    def root(self) -> Path | None:
        return self.data.path

    def select(self, indices: Any) -> Self:
        selected = super().select(indices)
        vars(selected).pop("meta", None)  # The cached one describes all the samples.
        return selected

    def _arrange(self, values: Tensors, masks: Tensors, plan: Plan) -> dict[str, Any]:
        batch: dict[str, Any] = {}
        for name, key in self.keys.items():
            batch[name] = (
                self._pictures(name, values[name])
                if name in self._cameras
                else _numbers(values[name], key.form.shape)
            )
            if key.has_slot_axis:
                batch[f"{name}_is_pad"] = ~masks[name]
        anchors = plan.anchors
        batch["task"] = tasks = self.tasks.at(anchors.positions, anchors.steps)
        if self._has_task_numbers:  # A label may have changed the task.
            batch["task_index"] = batch["task_index"].new_tensor([self._task_numbers[task] for task in tasks])
        # Rows of language are timed from the trajectory's start, as LeRobot's own timestamps are.
        if self._texts.has_language and self.data.format != "lerobot" and (dt := self.data.dt):
            batch["timestamp"] = torch.tensor(anchors.steps * dt, dtype=torch.float32, device=self.device)
        return batch | self._texts.at(anchors)

    def _pictures(self, name: str, pictures: torch.Tensor) -> torch.Tensor:
        key, kind = self.keys[name], self._cameras[name]
        if name in self._floats_to_255:
            pictures = pictures.round().to(torch.uint8)
        pictures = colours_first(pictures, self.data.fields[key.fields[0].name])
        if unit := key.form.unit:  # Depth, which LeRobot gives in millimetres: whole ones from a video.
            pictures = unit_floats(pictures) * MILLIMETRES.get(unit, 1)
            pictures = pictures.round_() if kind == "video" else pictures
        else:
            pictures = pictures.contiguous() if kind in self._as_bytes else unit_floats(pictures)
        # LeRobot drops the slot axis of a video that has one time.
        return pictures.squeeze(1) if kind == "video" and key.has_slot_axis else pictures


def _numbers(values: torch.Tensor, shape: tuple[int, ...]) -> torch.Tensor:
    """In LeRobot's dtypes. A row of one number loses its axis, as it does there."""
    values = values[..., 0] if shape == (1,) else values
    if values.dtype == torch.bool:
        return values
    return values.float() if values.is_floating_point() else values.long()


def _key_of(data: TrajectorySet, keys: Keys, name: str) -> str:
    """The key that ``delta_timestamps`` means by a key's or a field's name. A score is added to ``keys``."""
    if name in keys:
        return name
    full = data.full_name(name)
    if found := [key for key, parts in keys.items() if parts == (full,)]:
        return found[0]
    if full not in data.score_fields:
        raise KeyError(
            f"delta_timestamps has {name!r}, which is only a part of a key. The keys are {some(keys, 20)}."
        )
    keys[bare_name(full)] = (full,)
    return bare_name(full)


def _kind(data: TrajectorySet, name: str) -> str | None:
    """``"video"`` or ``"image"``, as LeRobot declares it. Another format's cameras count as videos."""
    if data.format != "lerobot":
        return "video" if data.fields[name].is_image else None
    kind = declared(data, bare_name(name)).get("dtype")
    return kind if kind in PICTURES else None


def _task_numbers(tasks: StepTexts) -> dict[str, int]:
    """Each text's ``task_index``. LeRobot uses it as a row of its table, so none is skipped and "" has one too."""
    table = tasks.numbered()[1]
    texts = dict.fromkeys([*(table[number] for number in sorted(table)), *tasks.texts])
    return {text: number for number, text in enumerate(texts)}


def _transformed(
    function: Callable[[torch.Tensor], torch.Tensor], keys: Sequence[str], then: Transform | None, batch: Any
) -> Any:
    """Apply ``function`` to each sample's pictures under ``keys``, and ``then`` to the batch."""
    batch = batch | {key: torch.stack(list(map(function, batch[key]))) for key in keys}
    return batch if then is None else then(batch)
