"""The ring as a source: where in shared memory each of its episodes lies, and where it came from.

There is one place more than there are episodes. The producer fills the spare one, and publishing swaps it in
under a lock of this process alone. So no sampler sees half an episode, and a dead producer holds no lock.
"""

import threading
import time
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict

from dynexplore.data.slots import Indices, Slots
from dynexplore.online.config import OnlineDataEngineCfg
from dynexplore.online.memory import map_ring
from dynexplore.sources import language
from dynexplore.sources.flags import MASK_KEYS, NestedKey, SourceFlags
from dynexplore.sources.quota import Quota
from dynexplore.sources.resident import ResidentEpisodes
from dynexplore.sources.source import ContextSource

ORIGIN_KEYS = (
    "ods_run_id",
    "ods_episode_id",
    "ods_generation",
    "ods_accepted_at_ns",
    "ods_published_at_monotonic_ns",
)
UNKNOWN_SCHEMA = {"action": {"semantics": "as_produced", "step_dt": 1}}


@dataclass(frozen=True)
class _LiveEpisodes:
    """The ring's episodes at one moment. Their contexts also get the ``ods_`` keys, which say where they came from."""

    resident: ResidentEpisodes
    origins: Indices  # [len(ORIGIN_KEYS), position]

    @property
    def step_flags(self) -> SourceFlags:
        return self.resident.step_flags

    def copy(self, rows: Indices, slots: Slots) -> dict[NestedKey, torch.Tensor]:
        batch = self.resident.copy(rows, slots)
        origins = np.where(slots.real, self.origins[:, rows, None], -1)
        batch.update(zip(ORIGIN_KEYS, map(torch.from_numpy, origins), strict=True))
        batch["ods_frame_index"] = torch.from_numpy(np.where(slots.real, slots.steps, -1))
        return batch


class Ring(ContextSource):
    """The engine's latest episodes. Sample from it under ``lock``, and only once it is full."""

    makes_frame_ids = False

    def __init__(self, cfg: OnlineDataEngineCfg, run_id: int, descriptor: int) -> None:
        super().__init__(UNKNOWN_SCHEMA, str(run_id), {"language": {"task": {}, "subtask": {}}})
        self.lock = threading.RLock()
        self.spare = cfg.buffer_size
        self._cfg, self._run_id, self._descriptor = cfg, run_id, descriptor
        self._places = np.arange(cfg.buffer_size)
        self._origins = np.full((len(ORIGIN_KEYS), cfg.buffer_size), -1)
        self._leaves: dict[NestedKey, torch.Tensor] = {}
        self._episodes: _LiveEpisodes | None = None

    def publish(self, position: int, generation: int, episode: dict[str, Any]) -> None:
        """Swap the spare place, which the producer has filled, into ``position``."""
        cfg = self._cfg
        with self.lock:
            if not self._leaves:
                self._leaves = map_ring(
                    self._descriptor, episode["forms"], cfg.buffer_size + 1, cfg.max_episode_steps
                )
            for kind, texts in episode["language"].items():
                self.metadata["language"][kind].update(texts)
            self._places[position], self.spare = self.spare, int(self._places[position])
            identity = self._run_id, episode["number"]
            self._origins[:, position] = *identity, generation, episode["accepted_at_ns"], time.monotonic_ns()
            self._episodes = None
            if self.quota:
                self.quota.renew(position, identity)
            elif cfg.quota and position == cfg.buffer_size - 1:
                self.quota = Quota(self.step_flags, *cfg.quota)

    def release(self) -> None:
        with self.lock:
            self._leaves, self._episodes = {}, None

    def episodes(self) -> _LiveEpisodes:
        if self._episodes is None:
            steps, places = self._cfg.max_episode_steps, self._places.copy()
            columns = {
                key: self._leaves[key].numpy()[places].reshape(-1) for key in MASK_KEYS if key in self._leaves
            }
            columns["generations"] = self._origins[ORIGIN_KEYS.index("ods_generation")].repeat(steps)
            step_flags = SourceFlags(
                np.full(len(places), steps), columns, self._origins[:2].T.copy(), is_padded=True
            )
            self._episodes = _LiveEpisodes(
                ResidentEpisodes(self._leaves, step_flags, places), self._origins.copy()
            )
        return self._episodes

    def copy_episodes(self) -> TensorDict:
        """Every episode as ``[episode, time]``, padded like a batch, up to the end of the longest episode."""
        episodes = self.episodes()
        places, ends = np.arange(len(episodes.step_flags)), episodes.step_flags.ends
        slots = Slots(np.zeros_like(ends), np.zeros_like(ends), ends - 1, range(int(ends.max())))
        valid = episodes.step_flags.columns["valid"].reshape(len(places), -1)[:, : slots.width].copy()
        return TensorDict(
            {**episodes.copy(places, slots), "valid": torch.from_numpy(valid)}, [len(places), slots.width]
        )

    def resolve_language(self, batch: TensorDict) -> dict[str, Any]:
        """As for any source, but only the batch's run ID is checked, since its episodes may have been replaced."""
        runs = batch.get("ods_run_id", None)
        if runs is None and (ids := batch.get("frame_ids", None)) is not None:
            runs = ids[..., 0]
        if runs is not None:
            drawn = runs[batch["valid"]].numpy(force=True)[:, None]
            language.check_origin(drawn, np.array([[self._run_id]]), self.source_id)
        return language.resolve_language(self.metadata["language"], batch)
