"""Where a quota's credit has gone, and where the rest would go."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from dynexplore._base import arguments
from dynexplore._base.wording import count
from dynexplore.sources.draws import episode_chances
from dynexplore.sources.flags import SourceFlags
from dynexplore.sources.quota import Quota
from dynexplore.sources.source import ContextSource
from dynexplore.sources.spec import SequenceSpecCfg

MAX_PLANNED_DRAWS = 20_000_000
CHECKPOINTS = 200


@dataclass(frozen=True, repr=False)
class QuotaPlan:
    """A what-if run on a copy of a quota.

    Attributes:
        batches: The whole batches that it drew.
        exhausted: Whether it ended for lack of credit.
        table: The accounts at its end, as from ``quota_table``.
        history: ``open_episodes``, those that still had credit, by ``batch``.
        possible: The batches that the credit pays for, if it stopped short of them at 20 million draws.
    """

    batches: int
    exhausted: bool
    table: pd.DataFrame
    history: pd.DataFrame
    possible: int | None = None

    def summary(self) -> str:
        batches = count(self.batches, "batch")
        unspent = sum(self.table["remaining"].tolist())
        if self.possible is not None:
            return (
                f"The credit pays for {count(self.possible, 'batch')}. Only the first {self.batches:,} were run, "
                f"since a plan stops at {MAX_PLANNED_DRAWS:,} draws"
            )
        end = "until the credit ends" if self.exhausted else "with credit to spare"
        return f"{batches} {end}, leaving {unspent:,} unspent"

    def __repr__(self) -> str:
        return f"<QuotaPlan: {self.summary()}>"


def quota_table(source: Any, spec: SequenceSpecCfg) -> pd.DataFrame:
    """A row per episode with a quota: ``episode_id``, ``assigned``, ``delivered``, ``remaining`` and ``id``.

    ``reachable`` says whether the spec can draw from it. ``expected`` is its even share of what the reachable
    ones have delivered: in proportion to its chance per draw, and no more than its budget.
    """
    step_flags, quota = source.quota_copy()
    if quota is None:
        raise ValueError(
            "This source has no quota. Call configure_sampling_budget, or plan one with plan_quota."
        )
    return _accounts(source, step_flags, quota, spec)


def plan_quota(
    source: Any,
    spec: SequenceSpecCfg,
    batch_size: int,
    *,
    budget: int | None = None,
    batches: int | None = None,
    seed: int = 0,
) -> QuotaPlan:
    """Draw from a copy of the quota, with the real sampler and no payload. The source is not touched.

    Args:
        budget: Start from this much fresh credit per episode. By default, from what the source has left.
        batches: Stop after this many. By default it runs until the credit ends, or for 20 million draws.
    """
    batch_size = arguments.integer("batch_size", batch_size, 1)
    step_flags, quota = source.quota_copy()
    if budget is not None:
        quota = Quota(step_flags, budget, budget)
    if quota is None:
        raise ValueError("This source has no quota. Pass budget= to plan one.")
    runs, generator = step_flags.runs(spec), torch.Generator().manual_seed(seed)
    possible = quota.credit(runs) // batch_size
    wanted = possible if batches is None else min(possible, arguments.integer("batches", batches, 0))
    total = min(wanted, MAX_PLANNED_DRAWS // batch_size)
    marks = np.unique(np.linspace(0, total, CHECKPOINTS + 1).astype(int))
    still_open = []
    for step in np.diff(marks, prepend=0).tolist():
        if step:  # A quota draws one context at a time, so one large batch stands for many small ones.
            quota.charge(quota.draw(runs, step * batch_size, spec, generator).positions)
        still_open.append(np.count_nonzero(quota.remaining[runs.usable]))
    history = pd.DataFrame({"open_episodes": still_open}, index=pd.Index(marks, name="batch"))
    return QuotaPlan(
        total,
        total == possible,
        _accounts(source, step_flags, quota, spec),
        history,
        possible if total < wanted else None,
    )


def _accounts(source: Any, step_flags: SourceFlags, quota: Quota, spec: SequenceSpecCfg) -> pd.DataFrame:
    rows = np.flatnonzero(quota.assigned)
    chances = episode_chances(step_flags.runs(spec), spec.weighting)[rows]
    delivered = quota.budget - quota.remaining[rows]
    # An engine's episodes come and go, and are named by their numbers.
    ids = (
        source.trajectories.ids
        if isinstance(source, ContextSource)
        else list(map(str, quota.identities[:, 1]))
    )
    columns = {
        "episode_id": quota.identities[rows, 1],
        "assigned": quota.budget,
        "delivered": delivered,
        "remaining": quota.remaining[rows],
        "expected": _even_shares(chances, float(delivered[chances > 0].sum()), float(quota.budget)),
        "reachable": chances > 0,
        "id": [ids[row] for row in rows],
    }
    return pd.DataFrame(columns, index=pd.Index(rows, name="row"))


def _even_shares(chances: NDArray[Any], total: float, cap: float) -> NDArray[Any]:
    """``min(cap, level * chance)``, at the level where the shares add up to ``total``."""
    falling = np.sort(chances[chances > 0])[::-1]
    # The level if the likeliest 0, 1, 2, ... episodes are at their cap. The highest of these is the true one.
    levels = (total - cap * np.arange(len(falling))) / np.cumsum(falling[::-1])[::-1]
    shares: NDArray[Any] = np.minimum(cap, levels.max(initial=0) * chances)
    return shares
