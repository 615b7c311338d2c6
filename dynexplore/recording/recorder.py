"""EpisodeRecorder: each finished episode goes into the store or into its ledger, once."""

from dataclasses import dataclass
from typing import Any, Self

from dynexplore._base import arguments
from dynexplore._base.interrupts import signals_deferred
from dynexplore.data.catalog import bare_name
from dynexplore.recording.buffer import Candidate, Checks, EpisodeBuffer, first_rejection
from dynexplore.recording.context import EpisodeContext
from dynexplore.store import ledger
from dynexplore.store.manifest import KINDS, PROGRESS
from dynexplore.store.writer import DynamicsShardWriter

KEPT_PER_REASON = 8


@dataclass(frozen=True)
class RecordingSummary:
    """A store's totals when its recorder closed. Episodes ``in_progress`` were neither judged nor written."""

    accepted: int
    rejected: int
    in_progress: int


class CandidateWriter:
    """Writes each candidate to the store or to its ledger. The ledger's totals agree with the data at every commit."""

    def __init__(self, writer: DynamicsShardWriter, keep_rejected: int) -> None:
        self._writer = writer
        if not writer.manifest.get(PROGRESS):
            writer.manifest[PROGRESS] = {}
        self.ledger = writer.manifest[PROGRESS]  # The same dict for every recorder of this writer.
        stored = len(writer.committed_ids)
        for key, value in (ledger.new_ledger() | {"next_candidate": stored, "accepted": stored}).items():
            self.ledger.setdefault(key, value)
        self._rejected = {entry["id"] for entry in self.ledger["rejections"]}
        self._evidence_limit = ledger.EvidenceLimit(
            arguments.integer("keep_rejected", keep_rejected, 0), self.ledger["rejections"]
        )

    def knows(self, id: str) -> bool:
        return id in self._rejected or id in self._writer

    def enter(self, candidate: Candidate) -> bool:
        """Store or reject the candidate, and return whether it was accepted."""
        self._writer.check_open()
        number = self.ledger["next_candidate"]
        id = f"episode_{number}" if candidate.id is None else candidate.id
        if self.knows(id):
            raise ValueError(f"Candidate {id!r} has been judged already. Each needs an ID of its own.")
        with signals_deferred():  # Ctrl-C must not leave an episode counted but not stored.
            if rejection := first_rejection(candidate.snapshot):
                self._reject(ledger.ledger_entry(id, number, *rejection), candidate)
            else:
                self._accept(id, candidate)
        return rejection is None

    def _accept(self, id: str, candidate: Candidate) -> None:
        states, transitions = (
            {bare_name(name): rows for name, rows in candidate.episode.items() if name.startswith(kind)}
            for kind in KINDS
        )
        self._count("accepted", 1)  # First, since adding may commit.
        try:
            self._writer.add_trajectory(
                id, states, transitions, metadata={**candidate.metadata, "provenance": candidate.snapshot}
            )
        finally:
            if id not in self._writer:
                self._count("accepted", -1)

    def _reject(self, entry: dict[str, Any], candidate: Candidate) -> None:
        arrays = candidate.episode if self._evidence_limit.keeps(entry) else None
        record = {"snapshot": candidate.snapshot, "metadata": candidate.metadata}
        ledger.write_evidence(self._writer.root, entry["id"], record, arrays)
        self.ledger["rejections"].append(entry)
        self._rejected.add(entry["id"])
        self._count("rejected", 1)

    def _count(self, outcome: str, change: int) -> None:
        self.ledger[outcome] += change
        self.ledger["next_candidate"] += change


class EpisodeRecorder(EpisodeBuffer):
    """Joins a context to a writer, for any batched simulator.

    Call ``start`` after a reset, ``step`` after each step, and ``finish`` on the rows that ended, before
    they are reset. Tensors may be on any device.

    Args:
        checks: Run on each finished episode; see ``dx.checks``. Non-finite data is always rejected.
        keep_rejected: How many rejected episodes keep their data, for each check and reason.
    """

    def __init__(
        self,
        context: EpisodeContext,
        writer: DynamicsShardWriter,
        *,
        checks: Checks = None,
        keep_rejected: int = KEPT_PER_REASON,
    ) -> None:
        super().__init__(context, checks)
        self.writer, self._candidates = writer, CandidateWriter(writer, keep_rejected)

    def finish(self, env_ids: Any = None) -> list[bool]:
        """End the rows' episodes, and return whether each was accepted.

        A recordable one is written with its snapshot under ``metadata["provenance"]``. Any other is
        entered in the ledger.
        """
        verdicts = []
        for row, candidate in self.judge(env_ids):
            judged = self._candidates.ledger["next_candidate"]
            try:
                verdicts.append(self._candidates.enter(candidate))
            finally:  # If the episode could not be stored, its row keeps it, so that finish can be tried again.
                if self._candidates.ledger["next_candidate"] > judged:
                    self.release(row)
        return verdicts

    def _is_taken(self, id: str) -> bool:
        return self._candidates.knows(id)

    def close(self) -> RecordingSummary:
        """Close the writer, and say how many rows were still in progress."""
        self.writer.close()
        return RecordingSummary(
            self._candidates.ledger["accepted"], self._candidates.ledger["rejected"], self.in_progress
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
