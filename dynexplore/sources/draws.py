"""Drawing anchors: an episode, then one of its eligible steps."""

from dataclasses import dataclass

import numpy as np
import torch

from dynexplore.data.slots import Indices
from dynexplore.errors import DataUnavailableError
from dynexplore.sampling.plan.runs import Runs
from dynexplore.sources.spec import SequenceSpecCfg


@dataclass(frozen=True)
class EligibleEpisodes:
    """The ``episodes`` that a draw chooses among, with the running total of their eligible steps."""

    episodes: Indices
    cumulative_counts: Indices

    @classmethod
    def of(cls, runs: Runs, spec: SequenceSpecCfg) -> "EligibleEpisodes":
        if not len(runs.usable):
            raise DataUnavailableError(
                f"No step is eligible with sampling_mode={spec.sampling_mode!r} and "
                f"generations={spec.generations}. dx.coverage(source, spec).never_trained says why."
            )
        return cls(runs.usable, runs.cumulative_counts)

    def draw(
        self, runs: Runs, size: int, weighting: str, generator: torch.Generator | None, rank: int = 0
    ) -> tuple[Indices, Indices]:
        """``size`` rows, and for each the number of one of its eligible steps. Uses two doubles a draw."""
        device = "cpu" if generator is None else generator.device
        chance = torch.rand((2, size), dtype=torch.float64, generator=generator, device=device).numpy(
            force=True
        )
        if rank:  # Ranks usually seed alike. So the others use these numbers and their rank as a new seed.
            chance = np.random.default_rng([rank, *chance[:, 0].view(np.uint64).tolist()]).random(
                chance.shape
            )
        if weighting == "episode":
            picks = (chance[0] * len(self.episodes)).astype(np.int64)
        else:
            steps = (chance[0] * self.cumulative_counts[-1]).astype(np.int64)
            picks = self.cumulative_counts.searchsorted(steps, side="right")
        rows = self.episodes[picks]
        return rows, (chance[1] * runs.counts[rows]).astype(np.int64)


def episode_chances(runs: Runs, weighting: str) -> np.ndarray:
    """``[E]``: each episode's chance per draw, while no quota binds."""
    weights = runs.counts if weighting == "frame" else runs.counts > 0
    chances: np.ndarray = weights / max(1, weights.sum())
    return chances
