"""One writer per folder."""

import os
from pathlib import Path

import filelock

from dynexplore.errors import DatasetChangedError, StoreLockedError

LOCK = ".writer.lock"


class FolderLock:
    """An exclusive lock that the system ends with its process, so its file never needs deleting."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / LOCK
        self._lock = filelock.FileLock(self._path, thread_local=False)
        try:
            self._lock.acquire(blocking=False)
        except filelock.Timeout:
            raise StoreLockedError(
                f"{folder} is locked: another writer has it open. If a cell was run again, call close() on "
                "the earlier writer first, or use it in a `with` block."
            ) from None
        # While this is open, no other file can take the inode that `check` compares.
        self._held_open = self._path.open("rb")

    def check(self) -> None:
        """Raise if the folder was deleted or replaced, in which case it may be another writer's by now."""
        if not self.is_ours():
            raise DatasetChangedError(
                f"{self._path.parent} was deleted or replaced under this writer; nothing was written."
            )

    def close(self) -> None:
        self._held_open.close()
        self._lock.release()

    def is_ours(self) -> bool:
        return self._path.exists() and os.path.samestat(self._path.stat(), os.fstat(self._held_open.fileno()))
