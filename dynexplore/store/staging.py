"""Building a dataset out of sight, so that it appears whole or not at all."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dynexplore.io import files
from dynexplore.store.journal import JOURNAL
from dynexplore.store.ledger import FOLDER
from dynexplore.store.lock import LOCK, FolderLock
from dynexplore.store.manifest import MANIFEST

INNER_STAGE = ".partial"
LAST = (MANIFEST, "meta")  # These move last, since without them a folder is no dataset.
# With the shards, all else that a store or a LeRobot dataset has.
MOVED = (JOURNAL, FOLDER, "data", "videos")
MOVING = "moving"  # A marker in the stage, which says that its files may have begun to move out.


@contextmanager
def staged(destination: Path) -> Iterator[Path]:
    """Yield an empty folder whose files become ``destination`` if the block ends well, and are removed if not.

    An empty folder is filled in place, with the manifest last. What a killed attempt left is cleared by the next.
    """
    _check_free(destination)
    destination = destination.resolve()
    in_place = destination.exists()
    stage = destination / INNER_STAGE if in_place else destination.with_name(f".{destination.name}.partial")
    files.make_folder(stage)
    lock, draft = FolderLock(stage), stage / "store"
    try:
        _remove_half_moved(destination)
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        yield draft
        (draft / LOCK).unlink(missing_ok=True)
        files.sync(draft)
        _check_free(destination)
        if in_place:
            _move_in(draft, destination)
        else:
            draft.rename(destination)
            files.sync(destination.parent)
    finally:
        try:
            _remove_half_moved(destination)
            shutil.rmtree(stage, ignore_errors=True)
        finally:
            lock.close()


def _move_in(draft: Path, destination: Path) -> None:
    (draft.parent / MOVING).touch()
    files.sync(draft.parent)
    for is_last in (False, True):
        for path in [path for path in draft.iterdir() if (path.name in LAST) == is_last]:
            path.rename(destination / path.name)
        files.sync(destination)


def _half_moved(destination: Path) -> list[Path]:
    """What an attempt had moved into ``destination`` when it stopped short of the end."""
    if not (destination / INNER_STAGE / MOVING).exists() or any(
        (destination / name).exists() for name in LAST
    ):
        return []
    return [path for path in destination.iterdir() if path.match("shard-*.h5*") or path.name in MOVED]


def _remove_half_moved(destination: Path) -> None:
    for path in _half_moved(destination):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
    (destination / INNER_STAGE / MOVING).unlink(missing_ok=True)


def _check_free(destination: Path) -> None:
    """Raise unless ``destination`` is absent or empty. Our leftovers and a new disk's ``lost+found`` do not count."""
    ours = {destination / INNER_STAGE, destination / "lost+found", *_half_moved(destination)}
    if destination.exists() and not (destination.is_dir() and ours.issuperset(destination.iterdir())):
        raise FileExistsError(f"{destination} exists and is not an empty folder. Choose another destination.")
