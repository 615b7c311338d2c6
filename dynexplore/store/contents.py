"""What a store holds: its manifest, checked against its seal, with the journal's commits."""

import json
import operator
import sys
from functools import cached_property
from pathlib import Path
from typing import Any

import xxhash

from dynexplore._base import jsontext
from dynexplore._base.jsontext import Json, digest
from dynexplore.errors import DatasetChangedError, DatasetError
from dynexplore.io import files
from dynexplore.store.journal import ACCEPT, JOURNAL, apply_progress, read_journal
from dynexplore.store.manifest import (
    ENTRY_KEYS,
    MANIFEST,
    PROGRESS,
    STRICT_NUMBERS,
    check_head,
    check_shard,
    dataset_fingerprint,
)

ATTEMPTS = 100
_NO_METADATA: Json = {}


class ManifestColumns:
    """A manifest in columns, which for a million trajectories take a fifth of the memory that its objects would.

    Attributes:
        head: The manifest without ``shards``.
        shards: Each one's entry, without ``trajectories``.
        firsts: The index of each shard's first trajectory, and then the number of trajectories.
        is_sealed: Whether the manifest is byte for byte one that the journal has sealed.
        has_commits: Whether the journal adds anything to it.
    """

    def __init__(self) -> None:
        self.head: Json = {}
        self.shards: list[Json] = []
        self.firsts, self.lengths = [0], list[int]()
        self.ids, self.groups, self.splits = list[str](), list[str](), list[str]()
        self.metadata: list[Json] = []
        self.is_sealed = self.has_commits = False
        self._unknown: dict[int, Json] = {}  # Whole entries with keys that another writer added.

    @cached_property
    def fingerprint(self) -> str:
        return dataset_fingerprint(self.manifest())

    def manifest(self) -> Json:
        shards = [{**shard, "trajectories": self.entries(number)} for number, shard in enumerate(self.shards)]
        return {**self.head, "shards": shards}

    def entries(self, shard: int) -> list[Json]:
        return [self.entry(trajectory) for trajectory in range(self.firsts[shard], self.firsts[shard + 1])]

    def entry(self, trajectory: int) -> Json:
        values = (
            self.ids[trajectory],
            self.groups[trajectory],
            self.lengths[trajectory],
            self.splits[trajectory],
            dict(self.metadata[trajectory]),
        )
        return self._unknown.get(trajectory) or dict(zip(ENTRY_KEYS, values, strict=True))

    def add(self, shard: Any, names: set[str], ids: set[str]) -> None:
        """Check a shard's entry and append it. ``names`` and ``ids`` are those taken so far."""
        new_ids, groups, lengths, splits, metadata = check_shard(shard, len(self.shards), names, ids)
        if max(map(len, shard["trajectories"]), default=0) > len(ENTRY_KEYS):
            self._unknown.update(enumerate(shard["trajectories"], len(self.ids)))
        self.ids += new_ids
        self.groups += map(sys.intern, groups)
        self.lengths += lengths
        self.splits += map(sys.intern, splits)
        self.metadata += [entry or _NO_METADATA for entry in metadata]
        self.shards.append({key: value for key, value in shard.items() if key != "trajectories"})
        self.firsts.append(len(self.ids))


def read_contents(root: Path, *, accept_edits: bool = False) -> ManifestColumns:
    """The store's last commit. Its shards need not be there."""
    path = root / MANIFEST
    if not path.is_file():
        raise FileNotFoundError(f"{root} is not a store: it has no {MANIFEST}.")
    for _ in range(ATTEMPTS):
        before = files.stamp(path.stat())
        text, (records, _) = [jsontext.read_bytes(path)], read_journal(root, skip_damage=accept_edits)
        if files.stamp(path.stat()) == before:  # Otherwise the journal may be that of a later manifest.
            try:
                return _contents(text, records, accept_edits)
            except DatasetError as error:
                raise DatasetError(f"{path}: {error}") from None
            except (ValueError, RecursionError) as error:
                raise DatasetError(f"{path} is malformed JSON: {error}.") from error
            except (LookupError, TypeError) as error:
                raise DatasetError(f"{root / JOURNAL} is malformed: {error!r}.") from error
    raise DatasetChangedError(f"{path} keeps being replaced while it is read. Open the store again.")


def _contents(text: list[bytes], records: list[Json], accept_edits: bool) -> ManifestColumns:
    """``text`` is a list of the manifest's bytes. They are popped from it, so that they are freed once decoded."""
    contents, names, ids = ManifestColumns(), set[str](), set[str]()
    seals = {
        number: record["seal"] for number, record in reversed(list(enumerate(records))) if "seal" in record
    }
    checksum, size = xxhash.xxh3_128_hexdigest(text[0]), len(text[0])
    sealed_at = next((number for number, seal in seals.items() if seal["checksum"] == checksum), None)
    # The journal's progress applies unless another program has committed to the manifest since.
    takes_progress = contents.is_sealed = sealed_at is not None
    if sealed_at is not None:
        _add_one_by_one(contents, text.pop().decode(), seals[sealed_at], names, ids)
    else:
        manifest = json.loads(text.pop(), **STRICT_NUMBERS)
        check_head(manifest)
        for shard in manifest["shards"]:
            contents.add(shard, names, ids)
        contents.head = {key: value for key, value in manifest.items() if key != "shards"}
        sealed_at = next((number for number, seal in seals.items() if _extends(manifest, size, seal)), None)
        if seals and sealed_at is None and not accept_edits:
            raise DatasetError(f"it was changed after it was written. Restore it from a copy. {ACCEPT}")
        takes_progress = sealed_at is None or _is_respelled(manifest, seals[sealed_at])
    commits = [record for record in records[sealed_at or 0 :] if "seal" not in record]
    for record in commits:
        for shard in record["shards"]:  # Skip a shard whose name or IDs the manifest has already.
            if shard["file"] not in names and ids.isdisjoint(
                map(operator.itemgetter("id"), shard["trajectories"])
            ):
                contents.add(shard, names, ids)
        contents.head["fields"] = contents.head["fields"] or record["fields"]
        if takes_progress:
            apply_progress(contents.head, record)
    check_head(contents.head | {"shards": contents.shards})
    contents.has_commits = bool(commits)
    if contents.is_sealed and not commits:
        contents.fingerprint = seals[sealed_at or 0]["fingerprint"]
    return contents


def _add_one_by_one(contents: ManifestColumns, text: str, seal: Json, names: set[str], ids: set[str]) -> None:
    """A sealed manifest has the canonical spelling, and the seal says where its shards start."""
    decoder, place = json.JSONDecoder(**STRICT_NUMBERS), seal["shards_at"]
    for number in range(seal["shards"]):
        shard, place = decoder.raw_decode(text, place + bool(number))
        contents.add(shard, names, ids)
    contents.head = decoder.decode(text[: seal["shards_at"]] + text[place:])
    del contents.head["shards"]


def _extends(manifest: Json, size: int, seal: Json) -> bool:
    """Whether the manifest is the sealed one, perhaps with what another program's writer has committed since."""
    count = seal["shards"]
    start = manifest | {"shards": manifest["shards"][:count]} | ({} if count else {"fields": None})
    if dataset_fingerprint(start) != seal["fingerprint"]:
        return False
    # Another writer's commit changes the size, and a flipped bit does not.
    return size != seal["bytes"] or _is_respelled(manifest, seal)


def _is_respelled(manifest: Json, seal: Json) -> bool:
    """Whether a manifest that starts like the sealed one has nothing more, so that only its spelling differs."""
    return (len(manifest["shards"]), digest(manifest.get(PROGRESS))) == (seal["shards"], seal["progress"])
