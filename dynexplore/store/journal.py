"""The commit protocol: spool, seal, publish.

A trajectory is first appended to a nameless spool file. A commit seals the spool into a shard and then
publishes a manifest that lists it. Each stage takes effect in one assignment and can be run again, so
an exception at any point, Ctrl-C included, neither loses nor repeats a trajectory.
"""

import itertools
import os
import tempfile
import uuid
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from dynexplore._base import jsontext
from dynexplore._base.jsontext import Json
from dynexplore._base.wording import count, some
from dynexplore.data.catalog import Field
from dynexplore.errors import DatasetChangedError
from dynexplore.io import files
from dynexplore.store.lock import FolderLock
from dynexplore.store.manifest import (
    MANIFEST,
    PROGRESS,
    describe_fields,
    shard_name,
    stored_fields,
    write_manifest,
)
from dynexplore.store.shard_writing import write_shard


class _Manifest(dict[str, Any]):
    def __missing__(self, key: str) -> Any:
        """The progress is optional in a manifest, and appears when the caller first reaches for it."""
        if key != PROGRESS:
            raise KeyError(key)
        return self.setdefault(key, {})


@dataclass(frozen=True)
class _Spooled:
    entry: Json
    fields: Mapping[str, Field]
    end: int


class Journal:
    """The open end of the store at ``root``, whose published manifest is ``manifest``."""

    def __init__(self, root: Path, manifest: Json, lock: FolderLock, compression: str | None) -> None:
        self._root, self._lock, self._compression = root, lock, compression
        self._published = {key: value for key, value in manifest.items() if key != "shards"}
        self._sealed = [(shard, jsontext.canonical(shard).encode()) for shard in manifest["shards"]]
        self._sealed_fields: Mapping[str, Field] = stored_fields(manifest)
        self._listed = len(self._sealed)
        self._strays = {path.name for path in root.iterdir()} - {
            shard["file"] for shard in manifest["shards"]
        }
        self._pending: dict[str, _Spooled] = {}
        self._spool = tempfile.TemporaryFile(dir=root, buffering=0)  # noqa: SIM115 (ends with the journal)
        self._committed = {entry["id"] for shard in manifest["shards"] for entry in shard["trajectories"]}
        self._pid = os.getpid()
        self._left_at: files.Stamp | None = None  # The manifest's, after a close that failed.
        self.manifest = _Manifest(jsontext.plain(self._published, "manifest"), shards=manifest["shards"])
        self.closed = False

    @property
    def committed_ids(self) -> frozenset[str]:
        return frozenset(self._committed)

    @property
    def pending(self) -> int:
        return len(self._pending)

    @property
    def pending_bytes(self) -> int:
        return next(reversed(self._pending.values())).end if self._pending else 0

    @property
    def fields(self) -> Mapping[str, Field]:
        """What every trajectory must have. Empty until the first one."""
        return next(iter(self._pending.values())).fields if self._pending else self._sealed_fields

    def __contains__(self, id: str) -> bool:
        return id in self._committed or id in self._pending or id in self._sealed_unlisted()

    def check_open(self) -> None:
        if self.closed:
            raise RuntimeError(f"The writer of {self._root} is closed. Open another with resume=True.")
        if os.getpid() != self._pid:
            raise RuntimeError(f"The writer of {self._root} belongs to the process that opened it.")

    def spool(self, entry: Json, fields: Mapping[str, Field], blocks: Iterable[NDArray[Any]]) -> None:
        """Make a trajectory pending. If this raises, it is as though it had not been called."""
        end = self.pending_bytes
        try:
            for block in blocks:
                end = files.write_at(self._spool, files.bytes_of(block), end)
        except OSError:
            self._spool.truncate(self.pending_bytes)  # On a full disk, the commit needs that room.
            raise
        self._pending[entry["id"]] = _Spooled({**entry, "group": str(self.pending)}, fields, end)

    def commit(self) -> None:
        self._commit(self._head())

    def close(self) -> None:
        """Commit and release the folder.

        If the commit fails, the folder is released all the same, so that another writer can resume. What was
        pending is kept, and until another writer commits, closing again tries once more.
        """
        if os.getpid() != self._pid or (self.closed and self._left_at is None):
            return
        if self.closed:
            self._return()
        try:
            head = self._published
            try:
                head = self._head()
            finally:  # Progress that is not JSON must not cost the trajectories.
                self._commit_despite_interrupt(head)
        except BaseException as error:
            if waiting := [*self._sealed_unlisted(), *self._pending]:
                with suppress(OSError):
                    self._left_at = (
                        files.stamp((self._root / MANIFEST).stat()) if self._lock.is_ours() else None
                    )
                again = " Call close() again once that is put right." * bool(self._left_at)
                error.add_note(
                    f"Not committed: {count(len(waiting), 'trajectory')} ({some(waiting)}).{again}"
                )
            raise
        finally:
            self.closed = True
            self._lock.release()
            if self._left_at is None:
                self.abort()

    def abort(self) -> None:
        if os.getpid() == self._pid:
            self.closed, self._pending, self._left_at = True, {}, None
            self._spool.close()
            self._lock.release()

    def drop(self) -> None:
        """The writer is gone. One that was never closed commits."""
        try:
            if not self.closed:
                self.close()
        finally:
            self.abort()

    def _return(self) -> None:
        """Take the folder again after a failed close."""
        self._lock = FolderLock(self._root)
        left_at, self._left_at = self._left_at, None
        if files.stamp((self._root / MANIFEST).stat()) != left_at:
            self.abort()
            raise DatasetChangedError(f"{self._root} has changed since this writer failed to close.")

    def _head(self) -> Json:
        """The published manifest's small entries, with the caller's progress as it stands now."""
        head = {key: value for key, value in self._published.items() if key != PROGRESS}
        if progress := self.manifest.get(PROGRESS):
            head[PROGRESS] = jsontext.plain(progress, PROGRESS)
        return head

    def _commit_despite_interrupt(self, head: Json) -> None:
        try:
            self._commit(head)
        except KeyboardInterrupt:
            self._commit(head)
            raise

    def _commit(self, head: Json) -> None:
        if not self._pending and self._listed == len(self._sealed) and head == self._published:
            return
        self._lock.check()
        if self._pending:
            self._seal()
        if self._sealed_fields:
            head = {**head, "fields": describe_fields(self._sealed_fields)}
        write_manifest(self._root, head, (text for _, text in self._sealed))
        self._committed.update(self._sealed_unlisted())
        self.manifest.update(shards=[shard for shard, _ in self._sealed], fields=head["fields"])
        self._published, self._listed = head, len(self._sealed)

    def _seal(self) -> None:
        path, fields = self._next_path(), self.fields
        entries = [spooled.entry for spooled in self._pending.values()]
        with files.replacing(path) as draft:
            checksum = write_shard(draft, self._spool, fields, entries, self._compression)
        shard = {"file": path.name, "sha256": checksum, "trajectories": entries}
        sealed = [*self._sealed, (shard, jsontext.canonical(shard).encode())]
        self._sealed, self._sealed_fields, self._pending = sealed, fields, {}

    def _next_path(self) -> Path:
        taken = {shard["file"] for shard, _ in self._sealed}
        names = map(shard_name, itertools.count(len(taken)))
        path = self._root / next(name for name in names if name not in taken)
        if path.name in self._strays:  # Left by a crash, or by a newer manifest: not ours to destroy.
            if path.exists():
                path.rename(path.with_name(f"{path.name}.unlisted-{uuid.uuid4().hex[:8]}"))
            self._strays.remove(path.name)
        return path

    def _sealed_unlisted(self) -> list[str]:
        return [entry["id"] for shard, _ in self._sealed[self._listed :] for entry in shard["trajectories"]]
