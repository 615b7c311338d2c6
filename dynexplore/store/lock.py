"""One writer per folder."""

import fcntl
import os
import weakref
from pathlib import Path

from dynexplore.errors import DatasetChangedError, StoreLockedError

LOCK = ".writer.lock"

_held: "weakref.WeakSet[FolderLock]" = weakref.WeakSet()


class FolderLock:
    """An exclusive lock that the system ends with its process, so its file never needs deleting."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / LOCK
        descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        self._file = os.fdopen(descriptor, "r+b", buffering=0)
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not self.is_ours():  # Its last holder removed the file while we were opening it.
                raise BlockingIOError
        except BlockingIOError:
            self._file.close()
            raise StoreLockedError(
                f"{folder} is locked: another writer has it open. If a cell was run again, call close() on "
                "the earlier writer first, or use it in a `with` block."
            ) from None
        _held.add(self)

    def check(self) -> None:
        """Raise if the folder was deleted or replaced, in which case it may be another writer's by now."""
        if not self.is_ours():
            raise DatasetChangedError(
                f"{self._path.parent} was deleted or replaced under this writer; nothing was written."
            )

    def close(self) -> None:
        if not self._file.closed:
            with self._file:
                fcntl.flock(self._file, fcntl.LOCK_UN)

    def is_ours(self) -> bool:
        return self._path.exists() and os.path.samestat(self._path.stat(), os.fstat(self._file.fileno()))


def _drop_inherited() -> None:
    """A forked child must not keep its parent's locks alive. Closing its copies unlocks nothing."""
    for lock in _held:
        lock._file.close()


os.register_at_fork(after_in_child=_drop_inherited)
