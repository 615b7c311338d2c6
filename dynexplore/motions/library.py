"""MotionLibrary: this rank's shard of a motion library."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from dynexplore.io import files
from dynexplore.motions.shards import discover_motion_shards, is_pattern, load_shard
from dynexplore.sampling.loading.collectives import failing_together, own_device
from dynexplore.sampling.loading.ranks import placement


@dataclass(frozen=True)
class MotionLibraryConfig:
    motion_file: str
    motion_file_shard_indices: Sequence[int] | None


class MotionLibrary:
    """Loads one shard onto ``device``. Collective: if any rank's shard is bad, every rank raises.

    Of the n shards that a pattern matches, rank r takes number ``r % n``.

    Attributes:
        motion_file: The shard that was loaded.
        motion_files: Its clips' names.
        tensors: Its tensors, by key.
    """

    def __init__(
        self,
        motion_file: files.PathLike,
        shard_indices: Sequence[int] | None = None,
        *,
        device: str | torch.device = "cpu",
    ) -> None:
        self.config = MotionLibraryConfig(os.fspath(motion_file), shard_indices)
        self.device = own_device(device)
        with failing_together("Loading the motion library", self.device):
            paths = (
                list(discover_motion_shards(motion_file, shard_indices).values())
                if is_pattern(motion_file)
                else [files.absolute(motion_file)]
            )
            path = paths[placement(None, None)[0] % len(paths)]
            content = load_shard(path)
            self.motion_file, self.motion_files = str(path), tuple(content["motion_files"])
            # A copy, so that a later change to the file cannot reach a running job.
            self.tensors = {
                key: value.to(self.device, copy=True)
                for key, value in content.items()
                if torch.is_tensor(value)
            }

    def __len__(self) -> int:
        return len(self.motion_files)

    def frames(self, motion: int, key: str = "gts") -> torch.Tensor:
        """One motion's rows of a per-frame tensor."""
        start = int(self.tensors["length_starts"][motion])
        return self.tensors[key][start : start + int(self.tensors["motion_num_frames"][motion])]
