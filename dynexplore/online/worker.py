"""The producer's process. It writes each episode into the one place that no sampler can be reading."""

import sys
import time
import traceback
from collections.abc import Iterator, Mapping
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle
import numpy as np
import torch
from tensordict import TensorDictBase

from dynexplore._base import jsontext
from dynexplore._base.arrays import as_array
from dynexplore._base.wording import some
from dynexplore.online.config import ProducedEpisode, Texts
from dynexplore.online.memory import map_ring
from dynexplore.recording.buffer import first_rejection
from dynexplore.recording.checks import Episode, Rejection, finite
from dynexplore.sources.flags import NestedKey
from dynexplore.sources.language import TEXT_KINDS
from dynexplore.sources.resident import check_leaves, dotted, flags_of, leaves_of
from dynexplore.sources.schema import StepForm
from dynexplore.store import ledger

KEPT_PER_REASON = 4


class _TextNumbers:
    """The engine's number for each text. None ever changes, so that an old batch can still be resolved."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}
        self._taken: set[int] = set()
        self._next = 0

    def renumber(
        self, texts: Mapping[int, str], index: torch.Tensor, kind: str
    ) -> tuple[torch.Tensor, dict[int, str]]:
        """``index`` in the engine's numbers, and the texts that it uses. A producer's number is kept if it is free."""
        known, renumbered, used = {int(number): text for number, text in texts.items()}, index.clone(), {}
        for given in index[index >= 0].unique().tolist():
            if given not in known:
                raise ValueError(f"{kind}_index {given} has no text in the episode's {kind}.")
            if (text := known[given]) not in self._numbers:
                self._numbers[text] = number = self._next if given in self._taken else given
                self._taken.add(number)
                self._next = max(self._next, number + 1)
            renumbered[index == given] = self._numbers[text]
            used[self._numbers[text]] = text
        return renumbered, used


class _Worker:
    def __init__(self, connection: Connection, descriptor: int, places: int, steps: int) -> None:
        self._connection, self._descriptor, self._places, self._steps = connection, descriptor, places, steps
        self._ring: dict[NestedKey, torch.Tensor] = {}
        self._forms: dict[NestedKey, StepForm] = {}
        self._text_numbers = {kind: _TextNumbers() for kind in TEXT_KINDS}
        self._evidence_limit = ledger.EvidenceLimit(KEPT_PER_REASON, [])

    def serve(self, episodes: Iterator[Any]) -> None:
        place = self._connection.recv()
        for number, produced in enumerate(episodes):
            episode = produced if isinstance(produced, ProducedEpisode) else ProducedEpisode(produced)
            leaves = _leaves(episode.data)
            if not self._rejects(number, episode, leaves):
                self._connection.send(("accepted", self._write(place, number, episode, leaves)))
                place = self._connection.recv()
        self._connection.send(("ended", None))

    def _rejects(self, number: int, episode: ProducedEpisode, leaves: dict[NestedKey, torch.Tensor]) -> bool:
        """Whether the episode is rejected. If so, the engine is sent the evidence."""
        arrays = {f"transitions/{dotted(key)}": as_array(leaf) for key, leaf in leaves.items()}
        snapshot = episode.snapshot and jsontext.plain(episode.snapshot, "snapshot")
        rejection = (first_rejection(snapshot) if snapshot else None) or _own_rejection(arrays)
        if rejection:
            entry = ledger.ledger_entry(str(number), number, *rejection)
            record = {"snapshot": snapshot, "metadata": rejection[2]}
            self._connection.send(
                ("rejected", (entry, record, arrays if self._evidence_limit.keeps(entry) else None))
            )
        return bool(rejection)

    def _write(
        self, place: int, number: int, episode: ProducedEpisode, leaves: dict[NestedKey, torch.Tensor]
    ) -> dict[str, Any]:
        length = len(leaves["valid"])
        if length > self._steps:
            raise ValueError(f"An episode has {length} steps, but cfg.max_episode_steps is {self._steps}.")
        language = {kind: self._texts(kind, getattr(episode, kind), leaves) for kind in TEXT_KINDS}
        batched = {key: leaf[None] for key, leaf in leaves.items()}
        check_leaves(batched)
        flags_of(batched, 0)  # This checks any frame_ids.
        forms = {key: (tuple(leaf.shape[1:]), leaf.dtype) for key, leaf in leaves.items()}
        if not self._ring:
            self._forms, self._ring = forms, map_ring(self._descriptor, forms, self._places, self._steps)
        if odd := [dotted(key) for key in {*forms, *self._forms} if forms.get(key) != self._forms.get(key)]:
            raise ValueError(
                f"Episode {number} differs from the first in the presence, shape or dtype of {some(odd)}."
            )
        for key, leaf in leaves.items():
            self._ring[key][place, :length] = leaf
        self._ring["valid"][place, length:] = False
        return {
            "number": number,
            "forms": self._forms,
            "language": language,
            "accepted_at_ns": time.time_ns(),
        }

    def _texts(self, kind: str, texts: Texts, leaves: dict[NestedKey, torch.Tensor]) -> dict[int, str]:
        key = f"{kind}_index"
        if isinstance(texts, str):
            texts = {0: texts}
            leaves[key] = torch.zeros(len(leaves["valid"]), dtype=torch.int64, device="cpu")
        if not texts:
            return {}
        if key not in leaves:
            raise ValueError(f"An episode has {kind} texts by number, but no {key}.")
        leaves[key], used = self._text_numbers[kind].renumber(
            texts, leaves[key].masked_fill(~leaves["valid"], -1), kind
        )
        return used


def _leaves(data: object) -> dict[NestedKey, torch.Tensor]:
    if not isinstance(data, TensorDictBase) or len(data.batch_size) != 1:
        raise TypeError(f"A producer yields TensorDicts with one batch axis, time; got {data!r}.")
    leaves = leaves_of(data.detach().cpu())
    leaves.setdefault("valid", torch.ones(len(data), dtype=torch.bool, device="cpu"))
    return leaves


def _own_rejection(arrays: dict[str, Any]) -> tuple[str, str, dict[str, Any]] | None:
    """The source, reason and evidence against an episode with no valid step, or a non-finite value in one."""
    valid = arrays["transitions/valid"].astype(bool)
    if not valid.any():
        return "length", "no valid step", {}
    judged = {
        name: np.where(valid.reshape(-1, *[1] * (array.ndim - 1)), array, 0)
        for name, array in arrays.items()
        if array.dtype.kind == "f"
    }
    verdict = finite()(Episode(judged, len(valid)))
    return ("finite", verdict.reason, verdict.evidence()) if isinstance(verdict, Rejection) else None


def main(connection: Connection) -> None:
    try:
        descriptor, places, steps, pickled = connection.recv()
        producer = cloudpickle.loads(pickled)
        connection.send(("started", None))
        _Worker(connection, descriptor, places, steps).serve(iter(producer()))
    except BaseException:
        sys.stdout.flush()
        with suppress(OSError):  # The engine may have stopped.
            connection.send(("failed", traceback.format_exc()))
