"""The credit of a quota: how many contexts each episode may still give."""

import os
import threading
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from dynexplore._base import arguments
from dynexplore._base.jsontext import Json
from dynexplore.data.slots import Indices
from dynexplore.errors import DataBudgetExhaustedError
from dynexplore.sampling.plan.runs import Anchors, Runs
from dynexplore.sources.draws import EligibleEpisodes
from dynexplore.sources.flags import SourceFlags
from dynexplore.sources.spec import SequenceSpecCfg


def checked_budget(budget: object, hard_limit: object) -> tuple[int, int]:
    budget = arguments.integer("budget", budget, 1)
    hard_limit = arguments.integer("hard_limit", hard_limit, 1)
    if not budget <= hard_limit < 2**63:
        raise ValueError(f"A quota needs budget <= hard_limit < 2**63; got {budget} and {hard_limit}.")
    return budget, hard_limit


class Quota:
    """``budget`` contexts for each episode of ``step_flags`` that has a valid step. Use it under ``lock``.

    Attributes:
        assigned: bool ``[E]``, the episodes that were given credit.
        remaining: int64 ``[E]``, the credit that each has left.
    """

    def __init__(self, step_flags: SourceFlags, budget: int, hard_limit: int) -> None:
        self.budget, self.hard_limit = checked_budget(budget, hard_limit)
        self.assigned = step_flags.ends > 0
        self.remaining: Indices = self.assigned * self.budget
        self.identities = step_flags.identities.copy()
        self.total_delivered = 0
        self.lock = threading.RLock()
        self._owner: int | None = os.getpid()
        self._checked: SourceFlags | None = step_flags
        # The episodes of the last runs that have credit. It is kept until one of them runs out.
        self._drawable: tuple[Runs, EligibleEpisodes] | None = None

    def __getstate__(self) -> dict[str, Any]:
        """A pickled copy would spend the same credit again, so it belongs to no process."""
        return {**self.__dict__, "lock": None, "_owner": None, "_checked": None, "_drawable": None}

    def check(self, step_flags: SourceFlags) -> None:
        """Raise unless this is the owning process and the episodes are those that were given credit."""
        if self._owner != os.getpid():
            raise RuntimeError(
                "A source with a quota cannot be used from another process or as a copy, which would duplicate "
                "the credit. Use num_workers=0, or give each rank its own episodes."
            )
        if step_flags is self._checked:
            return
        if len(step_flags) != len(self.assigned):
            raise RuntimeError(
                f"Episode identity changed: {len(self.assigned)} rows have become {len(step_flags)}."
            )
        changed = (
            self.assigned & (step_flags.ends > 0) & (step_flags.identities != self.identities).any(axis=1)
        )
        if changed.any():
            row = int(changed.argmax())
            raise RuntimeError(
                f"The episode identity of row {row} changed from {self.identities[row].tolist()} to "
                f"{step_flags.identities[row].tolist()} after its quota was assigned. Make a new source."
            )
        self._checked = step_flags

    def draw(
        self, runs: Runs, size: int, spec: SequenceSpecCfg, generator: torch.Generator | None, rank: int = 0
    ) -> Anchors:
        """Anchors as if drawn one by one among the episodes with credit left. Nothing is charged yet."""
        EligibleEpisodes.of(runs, spec)  # Raises if no step is eligible, which is not a lack of credit.
        if self._drawable is None or self._drawable[0] is not runs:
            self._drawable = runs, _with_credit(runs, self.remaining)
        eligible, left = self._drawable[1], self.remaining
        if len(eligible.episodes) < size and (credit := self.credit(runs)) < size:
            raise DataBudgetExhaustedError(
                f"A batch of {size:,} needs more credit than the {credit:,} that this spec can reach."
            )
        kept: list[tuple[Indices, Indices]] = []
        while True:
            rows, numbers = eligible.draw(runs, size, spec.weighting, generator, rank)
            credits = left[rows]
            if credits.min() >= size or (within := _earlier_draws(rows) < credits).all():
                break
            # Draws that overspend are dropped and drawn again. That has the same odds as drawing one at a time.
            kept.append((rows[within], numbers[within]))
            left = left - np.bincount(rows[within], minlength=len(left))
            eligible, size = _with_credit(runs, left), size - int(within.sum())
        if kept:
            rows, numbers = (np.concatenate(parts) for parts in zip(*kept, (rows, numbers), strict=True))
        return runs.nth(rows, numbers)

    def credit(self, runs: Runs) -> int:
        """How many more contexts can be drawn from ``runs``."""
        return sum(self.remaining[runs.usable].tolist())

    def charge(self, rows: Indices) -> None:
        np.subtract.at(self.remaining, rows, 1)
        self.total_delivered += len(rows)
        if not self.remaining[rows].all():
            self._drawable = None

    def renew(self, row: int, identity: tuple[int, int]) -> None:
        """A new episode has taken the row, and gets the full budget."""
        self.assigned[row], self.remaining[row], self.identities[row] = True, self.budget, identity
        self._drawable = None

    def restore(self, assigned: ArrayLike, remaining: ArrayLike, total_delivered: int) -> None:
        self.assigned, self.remaining = np.array(assigned, bool), np.array(remaining, np.int64)
        self.total_delivered, self._drawable = total_delivered, None

    def copy(self, step_flags: SourceFlags) -> "Quota":
        """A quota with the same credit, which can be spent without changing this one."""
        copied = Quota(step_flags, self.budget, self.hard_limit)
        copied.restore(self.assigned, self.remaining, self.total_delivered)
        copied.identities = self.identities.copy()
        return copied

    def snapshot(self, step_flags: SourceFlags) -> Json:
        usable = (step_flags.runs(SequenceSpecCfg()).counts > 0).tolist()
        identities, remaining = self.identities.tolist(), self.remaining.tolist()
        rows = [
            {
                "slot": row,
                "run_id": identities[row][0],
                "episode_id": identities[row][1],
                "generation": step_flags.generations[row],
                "assigned": self.budget,
                "delivered": self.budget - remaining[row],
                "remaining": remaining[row],
                "locked": not usable[row],
            }
            for row in np.flatnonzero(self.assigned).tolist()
        ]
        return {
            "enabled": True,
            "rows": rows,
            "remaining_chunks": sum(remaining),
            "unlocked_remaining_chunks": sum(
                left for left, can in zip(remaining, usable, strict=True) if can
            ),
            "total_delivered_chunks": self.total_delivered,
            "episode_sample_budget": self.budget,
            "episode_sample_hard_limit": self.hard_limit,
        }


def _with_credit(runs: Runs, remaining: Indices) -> EligibleEpisodes:
    episodes = runs.usable[remaining[runs.usable] > 0]
    return EligibleEpisodes(episodes, np.cumsum(runs.counts[episodes]))


def _earlier_draws(rows: Indices) -> Indices:
    """For each draw, how many before it chose the same row."""
    order = rows.argsort(kind="stable")
    ordered = rows[order]
    earlier = np.empty_like(rows)
    earlier[order] = np.arange(len(rows)) - ordered.searchsorted(ordered)
    return earlier
