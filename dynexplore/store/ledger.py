"""The rejection ledger, and the evidence that lies beside a store.

The ledger is the manifest's ``generation_progress``, so it commits with the data. It stays small, and alone
says what was rejected. ``rejected/evidence.jsonl`` adds a line per rejection, and ``rejected/*.npz`` the
data of a few.
"""

import json
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore._base import jsontext
from dynexplore._base.jsontext import Json
from dynexplore._base.wording import shorten
from dynexplore.data.catalog import MAX_READ_BYTES
from dynexplore.errors import DatasetError
from dynexplore.io import files
from dynexplore.store.manifest import PROGRESS

FOLDER, EVIDENCE = "rejected", "evidence.jsonl"
MAX_REASON_CHARACTERS = 200
# The most episodes whose data is kept. A limit per reason is not enough, since one that quotes a number is always new.
MAX_KEPT = 256

Arrays = Mapping[str, NDArray[Any]]


def new_ledger() -> Json:
    return {"next_candidate": 0, "accepted": 0, "rejected": 0, "rejections": []}


def ledger_entry(id: str, candidate: int, source: str, reason: str, details: Mapping[str, Any]) -> Json:
    """``details`` may give the offending ``step`` and ``field``."""
    entry = {
        "id": id,
        "candidate": candidate,
        "source": source,
        "reason": shorten(reason, MAX_REASON_CHARACTERS),
    }
    step, field = details.get("step"), details.get("field")
    return (
        entry
        | {"step": step if type(step) is int else None}
        | ({"field": field} if type(field) is str else {})
    )


def has_ledger(manifest: Mapping[str, Any]) -> bool:
    progress = manifest.get(PROGRESS)
    return isinstance(progress, dict) and isinstance(progress.get("rejections"), list)


@dataclass(frozen=True)
class RejectionLog:
    """What a store or an engine rejected, at one moment.

    Attributes:
        ledger: ``next_candidate``, ``accepted``, ``rejected`` and ``rejections``.
        evidence: For an ID, its context snapshot and metadata, and its arrays. Each is None if not kept.
    """

    ledger: Json
    evidence: Callable[[str], tuple[Json | None, Arrays | None]]


class EvidenceLimit:
    """Decides which rejected episodes keep their data: the first few for each check and reason."""

    def __init__(self, per_reason: int, entries: list[Json]) -> None:
        self._per_reason = per_reason
        self._kept = Counter((entry.get("source"), entry["reason"]) for entry in entries if entry.get("kept"))

    def keeps(self, entry: Json) -> bool:
        """Decide for one rejection, and note the answer in its ``entry``."""
        key = entry["source"], entry["reason"]
        entry["kept"] = keep = self._kept[key] < self._per_reason and self._kept.total() < MAX_KEPT
        if keep:
            self._kept[key] += 1
        return keep


def write_evidence(root: Path, id: str, record: Json, arrays: Arrays | None) -> None:
    """Call it before the ledger's commit. If the candidate is judged again after a crash, its last line counts."""
    files.make_folder(root / FOLDER)
    if arrays is not None:
        with files.replacing(_data_path(root, id)) as draft, draft.open("wb") as stream:
            np.savez(stream, **arrays)  # type: ignore[arg-type]
    with (root / FOLDER / EVIDENCE).open("a", encoding="ascii") as lines:
        # The line break comes first, so that a line that a crash left unfinished cannot spoil this one.
        lines.write("\n" + jsontext.canonical({**record, "id": id}))


def read_evidence(root: Path, id: str) -> tuple[Json | None, Arrays | None]:
    marker = f'"id":{jsontext.canonical(id)}'.encode()
    records = [found for found in _records(root, marker) if found.get("id") == id]
    record = records[-1] if records else None
    if not (path := _data_path(root, id)).exists():
        return record, None
    try:
        with path.open("rb") as stream, np.load(stream, allow_pickle=False) as archive:
            if sum(member.file_size for member in archive.zip.infolist()) > MAX_READ_BYTES:
                raise ValueError(f"it holds more than {MAX_READ_BYTES:,} bytes")
            return record, dict(archive)
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile) as error:
        raise DatasetError(f"{path}, the data of rejected episode {id!r}, cannot be read: {error}") from error


def copy_evidence(source: Path, destination: Path, ids: Mapping[str, str]) -> None:
    """Carry the evidence of the old IDs in ``ids`` over to another store, under the new ones."""
    for record in _records(source, b""):
        if isinstance(id := record.get("id"), str) and id in ids:
            write_evidence(destination, ids[id], record, None)
            if _data_path(source, id).exists():
                with files.replacing(_data_path(destination, ids[id])) as draft:
                    files.copy(_data_path(source, id), draft)
    if (destination / FOLDER).exists():
        files.sync(destination / FOLDER / EVIDENCE)
        files.sync(destination / FOLDER)


def _records(root: Path, marker: bytes) -> Iterator[Json]:
    if (path := root / FOLDER / EVIDENCE).is_file():
        with path.open("rb") as lines:
            for line in lines:
                try:
                    record = json.loads(line) if marker in line else None
                except (ValueError, RecursionError):
                    continue  # Torn by a crash. Its candidate was never committed.
                if isinstance(record, dict):
                    yield record


def _data_path(root: Path, id: str) -> Path:
    return root / FOLDER / f"{jsontext.digest(id)[:20]}.npz"
