"""Building a store out of sight, so that it appears whole or not at all."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dynexplore.io import files
from dynexplore.store.lock import LOCK, FolderLock


@contextmanager
def staged(destination: Path) -> Iterator[Path]:
    """Yield an empty folder that becomes ``destination`` if the block ends well, and is removed if not.

    What a killed attempt left behind is cleared by the next one.
    """
    _check_free(destination)
    destination = destination.resolve()
    stage = destination.with_name(f".{destination.name}.partial")
    files.make_folder(stage)
    lock = FolderLock(stage)
    try:
        draft = stage / "store"
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        yield draft
        (draft / LOCK).unlink(missing_ok=True)
        files.sync(draft)
        _check_free(destination)
        draft.rename(destination)
        files.sync(destination.parent)
    finally:
        shutil.rmtree(stage, ignore_errors=True)
        lock.release()


def _check_free(destination: Path) -> None:
    if destination.exists() and not (destination.is_dir() and not any(destination.iterdir())):
        raise FileExistsError(f"{destination} exists and is not an empty folder. Choose another destination.")
