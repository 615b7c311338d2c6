"""What was thrown away, and why."""

import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dynexplore.analysis.signals import plottable
from dynexplore.data.catalog import Catalog, Field, bare_name, extra_rows
from dynexplore.data.layered import stored_reader
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.datasets.opening import open_dataset
from dynexplore.formats.memory.reader import MemoryReader
from dynexplore.store import ledger
from dynexplore.store.manifest import PROGRESS
from dynexplore.store.reader import StoreReader

COLUMNS = ["id", "source", "reason", "step"]
EXCLUDED = "excluded"
UNKNOWN_SOURCE = "not recorded"
RATE_BINS = 24


def rejection_log(subject: Any) -> ledger.RejectionLog | None:
    """The log of an engine or a store, or None for a dataset that has no ledger."""
    if isinstance(subject, ledger.RejectionLog):
        return subject
    if hasattr(subject, "rejection_log"):
        return rejection_log(subject.rejection_log())
    reader = stored_reader(open_dataset(subject).reader)
    if isinstance(reader, StoreReader) and ledger.has_ledger(reader.contents.head):
        return ledger.RejectionLog(
            reader.contents.head[PROGRESS], functools.partial(ledger.read_evidence, reader.root)
        )
    return None


def rejections(subject: Any) -> pd.DataFrame:
    """A store's or an engine's ledger: ``id``, ``source`` (the check), ``reason``, ``step`` and what else it has.

    A set's exclusions follow, with the source ``excluded``. Those of some steps have a ``step`` and a ``stop``.
    """
    log = rejection_log(subject)
    entries = [entry for entry in log.ledger["rejections"] if isinstance(entry, dict)] if log else []
    if isinstance(subject, str | os.PathLike | TrajectorySet):
        data = open_dataset(subject)
        exclusions: list[dict[str, Any]] = [
            {"id": id, "reason": reason} for id, reason in data.decisions.dropped.items()
        ]
        cuts = [(id, cut) for id, each in data.decisions.cuts.items() if id in data for cut in each]
        exclusions += [
            {"id": id, "reason": cut.reason, "step": cut.start, "stop": cut.stop} for id, cut in cuts
        ]
        entries += [entry | {"source": EXCLUDED} for entry in exclusions]
    table = pd.DataFrame(
        entries, columns=list(dict.fromkeys([*COLUMNS, *(key for e in entries for key in e)]))
    )
    table["source"] = table["source"].astype(object).fillna(UNKNOWN_SOURCE)
    steps = {name: "Int64" for name in ("step", "stop") if name in table}
    return table.astype({"id": str, "source": str, "reason": str, **steps})


def reason_counts(table: pd.DataFrame) -> pd.Series:
    """How many rejections each check made for each reason, most first."""
    return table.groupby(["source", "reason"]).size().sort_values(ascending=False, kind="stable")


def rejection_rate(subject: Any) -> pd.Series:
    """The share of the candidates that were rejected, in equal intervals of their numbers. Empty if unknown.

    If a ledger has no candidate numbers, the number at the end of each ID stands in.
    """
    unknown = pd.Series([], index=pd.IntervalIndex.from_breaks([0]), dtype=float)
    if not (log := rejection_log(subject)):
        return unknown
    table, total = rejections(log), log.ledger.get("next_candidate")
    numbers = table["candidate"] if "candidate" in table else table["id"].str.extract(r"(\d{1,18})$")[0]
    numbers = pd.to_numeric(numbers, errors="coerce")
    if type(total) is not int or total < 1 or not numbers.between(0, total - 1).all():
        return unknown
    # A ledger that is full has dropped its oldest entries, so nothing is known of the candidates before the rest.
    first = int(numbers.min()) if 0 < len(table) < log.ledger.get("rejected", 0) else 0
    edges = np.unique(np.linspace(first, total, max(1, min(RATE_BINS, (total - first) // 8)) + 1).astype(int))
    return pd.Series(
        np.histogram(numbers, edges)[0] / np.diff(edges), pd.IntervalIndex.from_breaks(edges, closed="left")
    )


def rejected_episode(subject: Any, id: str) -> TrajectorySet | None:
    """The kept data of one rejected episode, NaNs included, as a dataset. None if it was not kept."""
    log = rejection_log(subject)
    record, arrays = log.evidence(id) if log else (None, None)
    if not arrays:
        return None
    like = None if hasattr(subject, "rejection_log") or subject is log else open_dataset(subject)
    known = like.fields if like is not None else {}
    fields = {name: Field(array.shape[1:], array.dtype) for name, array in arrays.items()}
    fields |= {
        name: known[name] for name in fields if name in known and known[name].shape == fields[name].shape
    }
    length = np.array([min(len(array) - extra_rows(name) for name, array in arrays.items())])
    metadata = like.metadata if like is not None else {}
    catalog = Catalog("rejected", None, [id], length, ["train"], fields, metadata, [record or {}])
    return TrajectorySet(MemoryReader(catalog, {name: [array] for name, array in arrays.items()}))


class Culprit(NamedTuple):
    """What a check blamed: a field and, if it said so, a channel and the bound that it passed."""

    field: str
    channel: int | None
    bound: float | None


def culprit(kept: TrajectorySet, id: str, entry: Mapping[Any, Any]) -> Culprit | None:
    """From a ledger's ``entry``, and what ``rejected_episode`` gave for it."""
    fields = [name for name in plottable(kept.fields) if entry.get("field") in (name, bare_name(name))]
    if not fields:
        return None
    record = kept.metadata_of(id)
    evidence = (
        (record.get("snapshot") or {}).get("rejections", {}).get(entry["source"], record).get("metadata", {})
    )
    channel, bound = evidence.get("channel"), evidence.get("bound")
    return Culprit(
        fields[0],
        channel if channel in range(kept.fields[fields[0]].channels) else None,
        bound if isinstance(bound, int | float) else None,
    )


def check_grid(snapshots: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
    """EpisodeContext snapshots as rows by checks: ``accepted``, ``rejected``, ``open``, or empty for no verdict."""

    def verdicts(snapshot: Mapping[str, Any]) -> dict[str, str]:
        return (
            {"reset": "accepted" if snapshot["initialized"] else "open"}
            | dict.fromkeys(snapshot["sources"], "accepted")
            | dict.fromkeys(snapshot["pending_sources"], "open")
            | dict.fromkeys(snapshot["rejections"], "rejected")
        )

    rows = pd.Index([snapshot["env_id"] for snapshot in snapshots], name="row")
    return pd.DataFrame(list(map(verdicts, snapshots)), index=rows).fillna("")
