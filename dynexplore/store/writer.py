"""DynamicsShardWriter: adds trajectories to a store."""

import threading
import weakref
from collections.abc import Mapping, Set
from pathlib import Path
from typing import Any, Self

from dynexplore._base import arguments, jsontext
from dynexplore._base.jsontext import Json
from dynexplore._base.wording import shorten, some
from dynexplore.data.splits import SPLITS, trajectory_split
from dynexplore.errors import TrajectoryError
from dynexplore.io import files
from dynexplore.store import columns
from dynexplore.store.commits import Commits
from dynexplore.store.contents import read_contents
from dynexplore.store.journal import JOURNAL, Journal
from dynexplore.store.lock import FolderLock
from dynexplore.store.manifest import MANIFEST, SCHEMA_VERSION, Spelling, verify_shards
from dynexplore.store.shard_writing import COMPRESSIONS
from dynexplore.store.verifying import check_present

SHARD_BYTES = 256 << 20  # Camera data fills a shard long before 64 trajectories do.


class DynamicsShardWriter:
    """Writes the store at ``root``. After a crash at any moment, the store is as of its last commit.

    Leaving a ``with`` block, even by an exception, commits; so does dropping the writer. Only ``abort``
    discards.

    Args:
        root: The store's folder, created if need be.
        metadata: JSON about the dataset. Readers use ``dt``, ``channel_names``, ``units``, ``kinds`` and ``roles``.
        trajectories_per_shard: Commit once this many trajectories are pending, or once they take 256 MiB.
        resume: Add to an existing store, whose checksums, metadata and seed are verified first.
        split_seed: Assigns a split to each trajectory that is given none.
        compression: None, ``"lzf"`` or ``"gzip"``. Only uncompressed shards read at memory speed.

    Raises:
        FileExistsError: The folder holds a store or shards already, or another writer has it open.
        FileNotFoundError: There is no store to resume.
    """

    def __init__(
        self,
        root: files.PathLike,
        metadata: Mapping[str, Any] | None,
        trajectories_per_shard: int = 64,
        *,
        resume: bool = False,
        split_seed: int = 0,
        compression: str | None = None,
    ) -> None:
        self.root = files.absolute(root)
        self.trajectories_per_shard = arguments.integer("trajectories_per_shard", trajectories_per_shard, 1)
        self._split_seed = arguments.integer("split_seed", split_seed)
        arguments.one_of("compression", compression, COMPRESSIONS)
        settings = {"metadata": jsontext.plain_mapping(metadata, "metadata"), "split_seed": self._split_seed}
        if resume and not (self.root / MANIFEST).exists():
            raise FileNotFoundError(f"{self.root} has no {MANIFEST} to resume. Leave out resume=True.")
        files.make_folder(self.root)
        lock = FolderLock(self.root)
        try:
            manifest, journal = _resume(self.root, settings) if resume else _create(self.root, settings)
            self._commits = Commits(self.root, manifest, journal, lock, compression)
        except BaseException:
            lock.close()
            raise
        self._thread_lock = threading.RLock()
        weakref.finalize(self, self._commits.drop)

    @property
    def manifest(self) -> Json:
        """The manifest as last committed. Its ``generation_progress`` is the caller's to edit."""
        return self._commits.manifest

    @property
    def committed_ids(self) -> Set[str]:
        """The IDs that would survive a crash now."""
        return self._commits.committed_ids

    @property
    def pending_bytes(self) -> int:
        """The size of the arrays that wait for a commit."""
        return self._commits.pending_bytes

    def add_trajectory(
        self,
        id: str,
        states: Mapping[str, Any] | None,
        transitions: Mapping[str, Any],
        *,
        split: str | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> None:
        """Write one trajectory of T steps, and commit if that fills the shard.

        ``states`` maps names to ``[T+1, ...]`` and ``transitions`` to ``[T, ...]``: arrays, lists or tensors
        on any device. They are not referred to after the call.

        Raises:
            TrajectoryError: The store cannot hold it. The writer is as it was.
        """
        with self._thread_lock:
            self._commits.check_open()
            try:
                self._spool(id, states, transitions, split, metadata)
            except TrajectoryError as error:
                raise TrajectoryError(f"trajectory {id!r}: {error}") from None
            if self._commits.pending >= self.trajectories_per_shard or self.pending_bytes >= SHARD_BYTES:
                self._commits.commit()

    def commit(self) -> None:
        """Publish what is pending, with ``manifest["generation_progress"]``. A failure can be retried."""
        with self._thread_lock:
            self._commits.check_open()
            self._commits.commit()

    def close(self) -> None:
        """Commit, and release the folder. On a full disk it commits what fits, and can be called again."""
        with self._thread_lock:
            self._commits.close()

    def abort(self) -> None:
        """Discard what is pending, and release the folder."""
        with self._thread_lock:
            self._commits.abort()

    def check_open(self) -> None:
        """Raise RuntimeError if the writer is closed, or belongs to another process."""
        self._commits.check_open()

    def __contains__(self, id: str) -> bool:
        """Whether a trajectory is committed or pending."""
        return id in self._commits

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _spool(
        self, id: str, states: object, transitions: object, split: str | None, metadata: object
    ) -> None:
        if not isinstance(id, str) or not id or id.encode(errors="replace").decode() != id:
            raise TrajectoryError("an ID must be a nonempty string of valid text.")
        if id in self._commits:
            raise TrajectoryError("duplicate ID; the store has it already.")
        if split is not None and split not in SPLITS:
            raise TrajectoryError(f"split must be one of {some(SPLITS)}; got {split!r}.")
        given, length = columns.as_columns(states, transitions)
        fields = self._commits.fields or {name: column.field for name, column in given.items()}
        columns.check_alike(given, fields)
        entry = {
            "id": str(id),
            "length": length,
            "split": str(split or trajectory_split(id, self._split_seed)),
            "metadata": jsontext.plain_mapping(metadata, f"trajectory {id!r}: metadata"),
        }
        self._commits.spool(entry, fields, columns.finite_blocks(given, fields))


def _create(root: Path, settings: Json) -> tuple[Json, Journal]:
    if (root / MANIFEST).exists():
        raise FileExistsError(f"{root} holds a store already. Pass resume=True, or choose another folder.")
    if shards := sorted(path.name for path in root.glob("shard-*.h5")):
        raise FileExistsError(
            f"{root} has shards ({some(shards, 3)}) but no {MANIFEST}. Restore the manifest, or choose "
            "another folder."
        )
    manifest = {"schema_version": SCHEMA_VERSION, **settings, "fields": None, "shards": []}
    (root / JOURNAL).unlink(missing_ok=True)
    (journal := Journal(root)).publish(Spelling.of(manifest))
    return manifest, journal


def _resume(root: Path, settings: Json) -> tuple[Json, Journal]:
    contents = read_contents(root)
    check_present(root, manifest := contents.manifest())
    verify_shards(root, manifest)
    saved, given = manifest["metadata"], settings["metadata"]
    differences = [
        f"metadata[{key!r}] is {_shown(saved, key)} in the store and {_shown(given, key)} here"
        for key in sorted(saved.keys() | given.keys())
        if key not in saved or key not in given or saved[key] != given[key]
    ]
    if manifest["split_seed"] != settings["split_seed"]:
        differences.append(f"split_seed is {manifest['split_seed']} there and {settings['split_seed']} here")
    if differences:
        raise ValueError(f"{root} cannot be resumed with other settings: {some(differences, 4)}.")
    return manifest, Journal(root, is_sealed=contents.is_sealed, has_commits=contents.has_commits)


def _shown(metadata: Json, key: str) -> str:
    return shorten(repr(metadata[key]), 60) if key in metadata else "absent"
