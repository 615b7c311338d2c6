"""The commit protocol: spool, seal, publish.

A trajectory is first appended to a nameless spool file. A commit seals the spool into a shard and then
publishes that in the journal. Each stage takes effect in one assignment and can be run again, so
an exception at any point, Ctrl-C included, neither loses nor repeats a trajectory.
"""

import errno
import io
import itertools
import os
import shutil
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
from dynexplore.store.committed_ids import CommittedIds
from dynexplore.store.journal import JOURNAL, Journal, apply_progress
from dynexplore.store.lock import FolderLock
from dynexplore.store.manifest import MANIFEST, PROGRESS, Spelling, describe_fields, shard_name, stored_fields
from dynexplore.store.shard_writing import ShardWriter
from dynexplore.store.spool_reader import SpoolReader
from dynexplore.store.sums import write_sums

DISK_FULL = (errno.ENOSPC, errno.EDQUOT)


class _Manifest(dict[str, Any]):
    def __missing__(self, key: str) -> Any:
        """The progress is optional in a manifest, and appears when the caller first reaches for it."""
        if key != PROGRESS:
            raise KeyError(key)
        return self.setdefault(key, {})


@dataclass(frozen=True)
class _Spooled:
    """A pending trajectory, whose rows are bytes ``start:end`` of the spool."""

    entry: Json
    fields: Mapping[str, Field]
    start: int
    end: int
    ledger: tuple[Json, int] | None  # The ledger and the number of its rejections, when this was added.


class Commits:
    """Appends trajectories to the store at ``root``, whose published manifest is ``manifest``.

    A trajectory is pending while it is only in the spool, sealed once it is in a shard, and committed once that
    shard is listed in the journal or the manifest.
    """

    def __init__(
        self, root: Path, manifest: Json, journal: Journal, lock: FolderLock, compression: str | None
    ) -> None:
        self._journal = journal
        self._root, self._lock, self._shards = root, lock, ShardWriter(compression)
        self._published = {key: value for key, value in manifest.items() if key != "shards"}
        # Each shard's entry with its canonical text. The first `_listed` of them are committed.
        self._sealed = [(shard, jsontext.canonical(shard).encode()) for shard in manifest["shards"]]
        self._sealed_fields: Mapping[str, Field] = stored_fields(manifest)
        self._listed = len(self._sealed)
        self._names = {shard["file"] for shard in manifest["shards"]}
        self._strays = {path.name for path in root.iterdir()} - self._names
        self._pending: dict[str, _Spooled] = {}
        self._spool = tempfile.TemporaryFile(dir=root, buffering=0)  # noqa: SIM115 (ends with the writer)
        ids = (entry["id"] for shard in manifest["shards"] for entry in shard["trajectories"])
        self._committed = {id: place for place, id in enumerate(ids)}
        self._pid = os.getpid()
        self._stamps_at_failure: object = None  # Set while a close that failed can be tried again.
        self.manifest = _Manifest(jsontext.plain(self._published, "manifest"), shards=manifest["shards"])
        # The caller's list of rejections at the last commit. While it is the same list, only its new end is written.
        self._rejections = self._live_rejections()
        self.closed = False

    @property
    def committed_ids(self) -> CommittedIds:
        return CommittedIds(self._committed, len(self._committed))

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
        start = end = self.pending_bytes
        try:
            for block in blocks:
                end = files.write_at(self._spool, files.bytes_of(block), end)
        except OSError:
            self._spool.truncate(self.pending_bytes)  # On a full disk, the commit needs that room.
            raise
        rejections = self._live_rejections()
        ledger = None if rejections is None else (dict(self.manifest[PROGRESS]), len(rejections))
        self._pending[entry["id"]] = _Spooled(entry, fields, start, end, ledger)

    def commit(self) -> None:
        self._commit(self._progress_change(self.manifest.get(PROGRESS)))
        if self._journal.is_overgrown:
            self._rewrite_manifest()

    def close(self) -> None:
        """Commit and release the folder.

        If the commit fails, the folder is released all the same, so that another writer can resume. What was
        pending is kept, and until another writer commits, closing again tries once more.
        """
        if os.getpid() != self._pid or (self.closed and self._stamps_at_failure is None):
            return
        if self.closed:
            self._lock_again()
        try:
            change: Json = {}
            try:
                self._rejections = None  # Compare the whole list, in case an early rejection was edited.
                change = self._progress_change(self.manifest.get(PROGRESS))
            finally:  # Progress that is not JSON must not cost the trajectories.
                self._commit_last(change)
        except BaseException as error:
            if waiting := [*self._sealed_unlisted(), *self._pending]:
                with suppress(OSError):
                    self._stamps_at_failure = self._stamps() if self._lock.is_ours() else None
                again = " Call close() again once that is put right." if self._stamps_at_failure else ""
                error.add_note(
                    f"Not committed: {count(len(waiting), 'trajectory')} ({some(waiting)}).{again}"
                )
            raise
        finally:
            self.closed = True
            self._lock.close()
            if self._stamps_at_failure is None:
                self.abort()

    def abort(self) -> None:
        if os.getpid() == self._pid:
            if not self.closed and self._journal.has_commits and self._listed == len(self._sealed):
                with suppress(OSError, DatasetChangedError):  # The journal keeps the commits either way.
                    self._rewrite_manifest()
            self.closed, self._pending, self._stamps_at_failure = True, {}, None
            self._spool.close()
            self._lock.close()

    def drop(self) -> None:
        """Called when the writer is garbage collected. If it was never closed, this commits."""
        try:
            if not self.closed:
                self.close()
        finally:
            self.abort()

    def _lock_again(self) -> None:
        """Take the folder again after a failed close."""
        self._lock = FolderLock(self._root)
        stamps, self._stamps_at_failure = self._stamps_at_failure, None
        if self._stamps() != stamps:
            self.abort()
            raise DatasetChangedError(f"{self._root} has changed since this writer failed to close.")

    def _stamps(self) -> object:
        paths = self._root / MANIFEST, self._root / JOURNAL
        return [files.stamp(path.stat()) for path in paths if path.exists()]

    def _live_rejections(self) -> list[Any] | None:
        progress = self.manifest.get(PROGRESS)
        rejections = progress.get("rejections") if isinstance(progress, dict) else None
        return rejections if isinstance(rejections, list) else None

    def _progress_change(self, progress: Any) -> Json:
        """What a commit has to say of the progress. Rejections that were only appended to are not repeated."""
        before: Any = self._published.get(PROGRESS)
        kept = 0
        live = self._rejections or []
        if isinstance(progress, dict) and progress.get("rejections") is live:
            old: Any = before.get("rejections") if isinstance(before, dict) else None
            if old and old[-1:] == live[len(old) - 1 : len(old)]:
                kept, before = len(old), {**before, "rejections": []}
                progress = {**progress, "rejections": live[kept:]}
        now = jsontext.plain(progress, PROGRESS) if progress else None
        return {} if now == (before or None) else {PROGRESS: now, "kept": kept}

    def _commit_last(self, change: Json) -> None:
        """The commit of ``close``. It is finished despite one Ctrl-C, and saves what it can on a full disk."""
        try:
            self._commit(change)
        except KeyboardInterrupt:
            self._commit(change)
            raise
        except OSError as error:
            if error.errno not in DISK_FULL or not self._pending:
                raise
            self._commit_what_fits()
            if self._pending:
                raise
            self._commit(change)
        if self._journal.has_commits:
            self._rewrite_manifest()

    def _commit_what_fits(self) -> None:
        """On a full disk, move the spool to memory and fill its room with shards, halving their size if one fails."""
        if hasattr(os, "memfd_create"):
            on_disk, in_memory = self._spool, io.FileIO(os.memfd_create("spool"), "r+")
            on_disk.seek(0)
            shutil.copyfileobj(on_disk, in_memory)
            self._spool = in_memory
            on_disk.close()
        size = self.pending
        while chosen := list(self._pending.values())[:size]:
            change = {}
            if ledger := chosen[-1].ledger:  # The ledger as of the last of these, so that its totals fit.
                change = self._progress_change(
                    {**ledger[0], "rejections": ledger[0]["rejections"][: ledger[1]]}
                )
            try:
                with tempfile.TemporaryFile(dir=self._root, buffering=0) as room_for_the_journal:
                    line = jsontext.canonical([change, *(spooled.entry for spooled in chosen)]).encode()
                    files.write_at(room_for_the_journal, memoryview(2 * line + bytes(8192)), 0)
                    self._seal(len(chosen))
                self._publish(change)
            except OSError as error:
                if error.errno not in DISK_FULL:
                    raise
                size = len(chosen) // 2

    def _commit(self, change: Json) -> None:
        if self._pending or self._listed < len(self._sealed) or change:
            self._lock.check()
            if self._pending:
                self._seal(self.pending)
            self._publish(change)
            self._rejections = self._live_rejections()

    def _publish(self, change: Json) -> None:
        fields = describe_fields(self._sealed_fields) if self._sealed_fields else self._published["fields"]
        shards = [shard for shard, _ in self._sealed[self._listed :]]
        head = {**self._published, "fields": fields}
        if self._journal.is_sealed:
            self._journal.commit({"shards": shards, "fields": fields, **change})
            apply_progress(head, change)
        else:  # Another program wrote the manifest.
            apply_progress(head := jsontext.plain(head, "manifest"), change)
            self._journal.publish(Spelling(head, [text for _, text in self._sealed]))
        for id in self._sealed_unlisted():
            self._committed.setdefault(id, len(self._committed))
        self.manifest["shards"][self._listed :], self.manifest["fields"] = shards, fields
        self._published, self._listed = head, len(self._sealed)

    def _rewrite_manifest(self) -> None:
        self._lock.check()
        self._journal.publish(Spelling(self._published, [text for _, text in self._sealed[: self._listed]]))

    def _seal(self, size: int) -> None:
        """Make a shard of the first ``size`` that are pending."""
        path, fields, waiting = self._next_path(), self.fields, list(self._pending.items())
        entries = [
            {**spooled.entry, "group": str(group)} for group, (_, spooled) in enumerate(waiting[:size])
        ]
        extent = waiting[0][1].start, waiting[size - 1][1].end
        with files.replacing(path) as draft:
            checksum = self._shards.write(draft, SpoolReader(self._spool, *extent), fields, entries)
            write_sums(path, checksum, fields, entries, SpoolReader(self._spool, *extent))
        shard = {"file": path.name, "sha256": checksum, "trajectories": entries}
        sealed, rest = [(shard, jsontext.canonical(shard).encode())], dict(waiting[size:])
        self._names.add(path.name)
        self._sealed[len(self._sealed) :], self._sealed_fields, self._pending = sealed, fields, rest

    def _next_path(self) -> Path:
        names = map(shard_name, itertools.count(len(self._sealed)))
        path = self._root / next(name for name in names if name not in self._names)
        if path.name in self._strays:  # A crash left it, or a newer manifest lists it. So it is kept.
            if path.exists():
                path.rename(path.with_name(f"{path.name}.unlisted-{uuid.uuid4().hex[:8]}"))
            self._strays.remove(path.name)
        return path

    def _sealed_unlisted(self) -> list[str]:
        return [entry["id"] for shard, _ in self._sealed[self._listed :] for entry in shard["trajectories"]]
