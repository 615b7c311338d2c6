"""robomimic's ``SequenceDataset``."""

from collections.abc import Sequence
from typing import Any

import torch

from dynexplore._base import arguments
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.datasets.opening import DatasetLike, open_dataset
from dynexplore.sampling.pipeline import Tensors
from dynexplore.sampling.plan.index import Plan
from dynexplore.sampling.samples import Samples
from dynexplore.sampling.takes import Take


def robomimic(
    data: DatasetLike,
    obs_keys: Sequence[str],
    dataset_keys: Sequence[str],
    *,
    frame_stack: int = 1,
    seq_length: int = 1,
    pad_frame_stack: bool = True,
    pad_seq_length: bool = True,
    get_pad_mask: bool = False,
    load_next_obs: bool | None = None,
    hdf5_cache_mode: str | None = None,
    filter_by_attribute: str | None = None,
    **options: Any,
) -> Samples:
    """The items of robomimic 0.3's ``SequenceDataset``, as tensors. The arguments mean what they do there.

    Every key has ``frame_stack - 1 + seq_length`` slots, padded with the edge. Observations are under ``obs``
    and ``next_obs``. ``pad_mask`` is bool ``[W, 1]``, and true for real slots.

    Args:
        load_next_obs: By default, ``next_obs`` comes if the file has it.
        hdf5_cache_mode: Only its effect on values is kept. With ``"all"`` or ``"low_dim"``, ``dataset_keys``
            are float32, and one that the file lacks is zeros.
        filter_by_attribute: Take the demos of this mask, whatever their split.
    """
    data = open_dataset(data)
    obs_keys, dataset_keys = ([keys] if isinstance(keys, str) else keys for keys in (obs_keys, dataset_keys))
    before = arguments.integer("frame_stack", frame_stack, 1) - 1
    after = arguments.integer("seq_length", seq_length, 1) - 1
    arguments.one_of("hdf5_cache_mode", hdf5_cache_mode, (None, "all", "low_dim"))
    if filter_by_attribute is not None:
        masks = data.metadata.get("masks", {})
        arguments.one_of("filter_by_attribute", filter_by_attribute, (None, *masks))
        members = set(masks[filter_by_attribute])
        data, options = data.select(id for id in data.ids if id in members), {"split": None, **options}
    if load_next_obs is None:
        load_next_obs = bool(obs_keys) and all(data.has_field(f"next_obs.{key}") for key in obs_keys)
    groups = ("obs", "next_obs") if load_next_obs else ("obs",)
    places = {f"{group}.{key}": (group, key) for group in groups for key in obs_keys}
    absent = [key for key in dataset_keys if hdf5_cache_mode and not data.has_field(key.replace("/", "."))]
    places |= {key.replace("/", "."): ("", key) for key in dataset_keys if key not in absent}
    return RobomimicSamples(
        data,
        places,
        range(-before, after + 1),
        zeros=absent,
        as_float=hdf5_cache_mode is not None,
        get_pad_mask=get_pad_mask,
        options={"margin": (0 if pad_frame_stack else before, 0 if pad_seq_length else after), **options},
    )


class RobomimicSamples(Samples):
    """What ``presets.robomimic`` returns.

    Args:
        places: For each field, its group in an item and its key there. The top level is the group ``""``.
        zeros: The keys that the file lacks, which robomimic's cache fills with zeros.
        as_float: Whether the top level's keys become float32, as in that cache.
    """

    reserved = ()

    def __init__(
        self,
        data: TrajectorySet,
        places: dict[str, tuple[str, str]],
        offsets: range,
        *,
        zeros: Sequence[str],
        as_float: bool,
        get_pad_mask: bool,
        options: dict[str, Any],
    ) -> None:
        self._places, self._zeros, self._as_float, self._get_pad_mask = places, zeros, as_float, get_pad_mask
        super().__init__(data, {name: Take(name, offsets) for name in places}, **{"breaks": (), **options})

    def get_dataset_sampler(self) -> None:
        """robomimic's training script asks its dataset for one, and shuffles by itself if there is none."""

    def _arrange(self, values: Tensors, masks: Tensors, plan: Plan) -> dict[str, Any]:
        real = next(iter(masks.values()))[..., None]
        groups: dict[str, Any] = {
            "": {key: torch.zeros_like(real, dtype=torch.float32) for key in self._zeros},
            "obs": {},
        }
        for name, (group, key) in self._places.items():
            groups.setdefault(group, {})[key] = (
                values[name].float() if self._as_float and not group else values[name]
            )
        if self._get_pad_mask:
            for group in groups.values():
                group["pad_mask"] = real.clone()
        return {**groups.pop(""), **groups}
