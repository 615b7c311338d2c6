"""A ready producer that plays a Gymnasium environment."""

import math
from collections.abc import Iterator
from contextlib import closing
from dataclasses import KW_ONLY, dataclass

import torch
from tensordict import TensorDict

from dynexplore.data.catalog import bare_name
from dynexplore.online.config import ProducedEpisode
from dynexplore.recording.buffer import Checks
from dynexplore.recording.rollouts import EnvLike, Policy, Rollouts


@dataclass(frozen=True)
class GymnasiumProducer:
    """The episodes that ``record`` would play with these arguments, without end.

    Each step has ``obs``, the ``actions`` taken from it, and ``reward``, ``terminated`` and ``truncated``;
    for MuJoCo also ``q`` and ``qd``.
    """

    env: EnvLike
    _: KW_ONLY
    policy: Policy | None = None
    checks: Checks = None
    seed: int = 0
    task: str | None = None

    def __call__(self) -> Iterator[ProducedEpisode]:
        with closing(Rollouts(self.env, self.policy, self.checks, 1, self.seed)) as rollouts:
            for candidate in rollouts.play(0, math.inf):
                steps = candidate.episode.length
                tensors = {
                    bare_name(name): torch.tensor(rows[:steps], device="cpu")
                    for name, rows in candidate.episode.items()
                }
                parts = [
                    tensors.pop(name).reshape(steps, -1)
                    for name in list(tensors)
                    if name.startswith("action")
                ]
                actions = torch.cat(parts, dim=1)
                tensors["actions"] = actions if actions.is_floating_point() else actions.float()
                yield ProducedEpisode(
                    TensorDict(tensors, [steps]).unflatten_keys("."), candidate.snapshot, self.task
                )
