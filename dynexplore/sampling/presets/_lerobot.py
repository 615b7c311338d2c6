"""LeRobot's ``LeRobotDataset``."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from dynexplore.data.catalog import bare_name
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.datasets.opening import DatasetLike, open_dataset
from dynexplore.sampling.pipeline import Tensors
from dynexplore.sampling.plan.index import Plan
from dynexplore.sampling.presets._pictures import colours_first, unit_floats
from dynexplore.sampling.samples import Samples
from dynexplore.sampling.takes import Take


def lerobot(
    data: DatasetLike,
    delta_timestamps: Mapping[str, Sequence[float]] | None = None,
    *,
    return_uint8: bool = False,
    size: tuple[int, int] | None = None,
    **options: Any,
) -> Samples:
    """The items of ``LeRobotDataset(..., delta_timestamps=..., return_uint8=...)``, as of LeRobot 0.7.

    Every field comes, with ``task``. One that has times also has ``<key>_is_pad``, which is true for padding.
    Floats are float32 and integers int64. Pictures have their colours first, and run from 0 to 1.
    Depth is in millimetres.

    Args:
        delta_timestamps: Seconds from the anchor, for each field that needs more than the anchor's row.
        return_uint8: Leave the frames of videos as bytes.
        size: Resize every camera to ``(height, width)``, which LeRobot leaves to a transform.
    """
    return LeRobotSamples(open_dataset(data), delta_timestamps or {}, return_uint8, size, options)


class LeRobotSamples(Samples):
    reserved = ()

    def __init__(
        self,
        data: TrajectorySet,
        delta_timestamps: Mapping[str, Sequence[float]],
        return_uint8: bool,
        size: tuple[int, int] | None,
        options: dict[str, Any],
    ) -> None:
        times = {data.full_name(name): seconds for name, seconds in delta_timestamps.items()}
        self._return_uint8 = return_uint8
        self._cameras = {bare_name(name): kind for name in data.fields if (kind := _camera_kind(data, name))}
        takes = {}
        for name in dict.fromkeys([*data.full_names(None), *times]):
            own_size = size if bare_name(name) in self._cameras else None
            takes[bare_name(name)] = (
                Take(name, seconds=times[name], size=own_size)
                if name in times
                else Take(name, 0, size=own_size)
            )
        super().__init__(data, takes, **{"breaks": (), **options})

    def _arrange(self, values: Tensors, masks: Tensors, plan: Plan) -> dict[str, Any]:
        batch: dict[str, Any] = {}
        for name, key in self.keys.items():
            tensor, kind = values[name], self._cameras.get(name)
            if kind:
                tensor = colours_first(tensor, self.data.fields[key.feeds[0].field])
                is_video = kind == "video"
                # Depth, which LeRobot gives in millimetres: whole ones from a video.
                if unit := key.form.unit:
                    tensor = unit_floats(tensor) * (1000 if unit == "m" else 1)
                    tensor = tensor.round_() if is_video else tensor
                else:
                    tensor = tensor.contiguous() if is_video and self._return_uint8 else unit_floats(tensor)
                if is_video and key.has_slot_axis:
                    tensor = tensor.squeeze(1)  # LeRobot drops the slot axis of a video that has one time.
            else:
                tensor = tensor[..., 0] if key.form.shape == (1,) else tensor
                if tensor.dtype != torch.bool:
                    tensor = tensor.float() if tensor.is_floating_point() else tensor.long()
            batch[name] = tensor
            if key.has_slot_axis:
                batch[f"{name}_is_pad"] = ~masks[name]
        return batch | {"task": self.tasks.at(plan.anchors.positions, plan.anchors.steps)}


def _camera_kind(data: TrajectorySet, name: str) -> str | None:
    """``"video"`` or ``"image"``, as LeRobot declares it. Another format's cameras count as videos."""
    if data.format != "lerobot":
        return "video" if data.fields[name].is_image else None
    declared = data.reader.catalog.metadata["features"].get(bare_name(name))
    kind = declared.get("dtype") if isinstance(declared, dict) else None
    return kind if kind in ("video", "image") else None
