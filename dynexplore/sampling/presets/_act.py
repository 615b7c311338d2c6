"""ACT's ``EpisodicDataset``, for ALOHA data."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from dynexplore._base import arguments
from dynexplore._base.jsontext import Json
from dynexplore.data.catalog import bare_name
from dynexplore.data.slots import Slots
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.datasets.opening import DatasetLike, open_dataset
from dynexplore.sampling.normalize.fitting import fit_normalizer
from dynexplore.sampling.normalize.normalizer import Normalizer
from dynexplore.sampling.normalize.statistics import FieldStatistics
from dynexplore.sampling.pipeline import Tensors
from dynexplore.sampling.plan.index import Plan
from dynexplore.sampling.plan.runs import Anchors
from dynexplore.sampling.presets._defaults import default_field
from dynexplore.sampling.presets._pictures import colours_first, unit_floats
from dynexplore.sampling.samples import Samples
from dynexplore.sampling.takes import Take

CAMERAS = "observations.images."
SMALLEST_STD = 1e-2


def act(
    data: DatasetLike,
    chunk: int,
    *,
    cameras: Sequence[str] | None = None,
    real: bool | None = None,
    size: tuple[int, int] | None = None,
    state: str | None = None,
    action: str | None = None,
    **options: Any,
) -> Samples:
    """ACT's tuples ``(image, qpos, action, is_pad)``, with a sample for every step.

    ``image`` is ``[camera, C, H, W]`` from 0 to 1. ``action`` has ``chunk`` slots, which are padded with zeros
    and then normalised, and ``is_pad`` is true for padding. As in ACT, the deviation is the sample's, and at
    least 0.01. ``normalizer`` has the keys ``qpos`` and ``action``.

    Args:
        cameras: Their names under ``observations.images``, such as ``"top"``, or their fields. By default all
            that are there, or else all pictures.
        real: Whether it is a real robot's data, whose chunk starts a step early except at step 0. By default,
            each episode's ``sim`` attribute says.
        size: Resize every camera to ``(height, width)``.
        state, action: Their fields. By default ``observations.qpos`` and ``action``, or else the only fields with
            these roles.
    """
    data = open_dataset(data)
    chunk = arguments.integer("chunk", chunk, 1)
    state = state or default_field(data, "state", "state", preferred=["observations.qpos"])
    action = action or default_field(data, "action", "action", preferred=["action"])
    camera_takes = {name: Take(name, 0, size=size) for name in _camera_fields(data, cameras)}
    number_takes = {
        "qpos": Take(state, 0, normalize="mean_std"),
        "action": Take(action, range(chunk), pad=0, normalize="mean_std"),
    }
    return ActSamples(data, camera_takes, number_takes, real, options)


def _camera_fields(data: TrajectorySet, cameras: Sequence[str] | None) -> list[str]:
    if cameras is None:
        of_aloha = [name for name in map(bare_name, data.fields) if name.startswith(CAMERAS)]
        return of_aloha or data.fields_of("picture")
    return [
        CAMERAS + name if data.has_field(CAMERAS + name) else name
        for name in arguments.names("cameras", cameras)
    ]


class ActSamples(Samples):
    """What ``presets.act`` returns."""

    def __init__(
        self,
        data: TrajectorySet,
        camera_takes: dict[str, Take],
        number_takes: dict[str, Take],
        real: bool | None,
        options: dict[str, Any],
    ) -> None:
        self._cameras = list(camera_takes)
        super().__init__(data, camera_takes | number_takes, **{"breaks": (), **options})
        if len(shapes := {self.keys[name].form.shape for name in self._cameras}) != 1:
            raise ValueError(
                f"ACT stacks at least one camera, all of one size; found {sorted(shapes) or 'none'}. "
                "Choose some with cameras=, or pass size=."
            )
        self._is_real = np.array(
            [self._from_a_robot(id) if real is None else real for id in self.trajectories.ids]
        )

    def settings(self) -> Json:
        return super().settings() | {"real": int(self._is_real.sum())}

    def _from_a_robot(self, id: str) -> bool:
        if (sim := self.data.metadata_of(id).get("sim")) is None:
            raise ValueError(f"trajectory {id!r} has no sim attribute. Pass real=True or real=False.")
        return not sim

    def _fitted(self) -> Normalizer:
        def sample_deviation(measured: FieldStatistics) -> FieldStatistics:
            std = measured.std * np.sqrt(measured.count / np.maximum(measured.count - 1, 1))
            return dataclasses.replace(measured, std=np.maximum(std, SMALLEST_STD))

        return fit_normalizer(self.data, self.keys, self.breaks, adjust=sample_deviation)

    def _slots(self, anchors: Anchors) -> dict[str, Slots]:
        slots = super()._slots(anchors)
        # On a real robot, ACT starts the chunk one step early.
        starts = np.maximum(anchors.steps - self._is_real[anchors.positions], slots["action"].first)
        return slots | {"action": dataclasses.replace(slots["action"], anchors=starts)}

    def _arrange(self, values: Tensors, masks: Tensors, plan: Plan) -> tuple[torch.Tensor, ...]:
        pictures = [
            colours_first(values[name], self.data.fields[self.keys[name].fields[0].name])
            for name in self._cameras
        ]
        return unit_floats(torch.stack(pictures, dim=1)), values["qpos"], values["action"], ~masks["action"]
