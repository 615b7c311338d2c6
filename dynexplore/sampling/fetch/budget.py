"""How many more bytes a cache may take. A decoding process gets a copy, which watches the same files."""

import os
import uuid
import weakref
from contextlib import suppress
from pathlib import Path

from dynexplore._base import machine

SUFFIX = ".rows"
KEPT_FREE = 1 / 10  # Of the machine's memory. A cache in memory stops growing when less is available.


class Budget:
    """Counts the cache's files in a ``folder``. Without one, it counts the arrays and files that are in use."""

    def __init__(self, max_bytes: int, folder: Path | None = None, *, is_in_memory: bool) -> None:
        self.max_bytes, self.folder, self._is_in_memory = max_bytes, folder, is_in_memory
        self._arrays: dict[str, int] = {}
        self._files: dict[str, tuple[str, str]] = {}

    def add_array(self, owner: object, size: int) -> None:
        self._arrays[token := uuid.uuid4().hex] = size
        weakref.finalize(owner, self._arrays.pop, token).atexit = False

    def add_file(self, owner: object, name: str, path: str) -> None:
        """Several owners may have the file of one ``name``, which counts once."""
        self._files[token := uuid.uuid4().hex] = name, path
        weakref.finalize(owner, self._files.pop, token).atexit = False

    def room(self) -> int:
        """The bytes that are left. It reads copies of its tables, since the garbage collector may change them."""
        path_by_name = dict(self._files.copy().values())
        paths = self.folder.glob(f"*{SUFFIX}") if self.folder else path_by_name.values()
        room = self.max_bytes - sum(self._arrays.copy().values())
        for path in paths:
            with suppress(OSError):  # It has just been deleted.
                room -= os.stat(path).st_blocks * 512  # noqa: PTH116 (a path may be text)
        if self._is_in_memory:
            return min(room, machine.available_memory() - int(KEPT_FREE * machine.memory()))
        return room
