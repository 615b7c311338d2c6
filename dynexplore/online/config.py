"""An engine's settings, and the record that a producer may yield."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from tensordict import TensorDictBase

from dynexplore._base import arguments
from dynexplore.sources.quota import checked_budget

Texts = str | Mapping[int, str] | None


@dataclass(frozen=True)
class OnlineDataEngineCfg:
    """How many episodes an engine holds, and when it replaces them.

    Attributes:
        buffer_size: How many episodes the ring holds.
        max_episode_steps: A longer episode is an error.
        refill_policy: ``"sample_threshold"`` or ``"manual"``.
        refill_threshold: The contexts per episode after which the first policy starts a refill.
        episode_sample_budget: The quota of each new episode. None for no quota.
        episode_sample_hard_limit: The budget's ceiling. By default, the budget.
        action_semantics, action_contracts: What a source's schema must say. None accepts anything.
        producer_timeout: The seconds in which the producer must come up with a recordable episode.
    """

    buffer_size: int = 16
    max_episode_steps: int = 300
    _: KW_ONLY
    refill_policy: str = "sample_threshold"
    refill_threshold: int = 50
    episode_sample_budget: int | None = None
    episode_sample_hard_limit: int | None = None
    action_semantics: str | None = None
    action_contracts: Sequence[Any] | None = None
    producer_timeout: float = 120

    def __post_init__(self) -> None:
        for name in ("buffer_size", "max_episode_steps", "refill_threshold"):
            arguments.integer(name, getattr(self, name), 1)
        arguments.one_of("refill_policy", self.refill_policy, ("sample_threshold", "manual"))
        if self.quota:
            checked_budget(*self.quota)
        if not self.producer_timeout > 0:
            raise ValueError(
                f"producer_timeout must be a positive number of seconds; got {self.producer_timeout}."
            )

    @property
    def quota(self) -> tuple[int, int] | None:
        budget, limit = self.episode_sample_budget, self.episode_sample_hard_limit
        return None if budget is None else (budget, budget if limit is None else limit)


@dataclass(frozen=True)
class ProducedEpisode:
    """An episode with what is known about it.

    Attributes:
        data: A TensorDict ``[T]`` with ``obs``, ``actions`` and any other key of a source.
        snapshot: Its row's EpisodeContext snapshot. If that is not recordable, the episode is rejected.
        task, subtask: One text for the whole episode, or the texts of the numbers in ``task_index`` or
            ``subtask_index``.
    """

    data: TensorDictBase
    snapshot: Mapping[str, Any] | None = None
    task: Texts = None
    subtask: Texts = None
