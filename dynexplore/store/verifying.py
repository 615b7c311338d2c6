"""Checking a whole store, and accepting an edit of its manifest."""

from contextlib import closing

from dynexplore._base.jsontext import Json
from dynexplore._base.wording import count, some
from dynexplore.errors import DatasetError
from dynexplore.io import files
from dynexplore.store.contents import read_contents
from dynexplore.store.journal import JOURNAL, Journal, read_journal
from dynexplore.store.lock import FolderLock
from dynexplore.store.manifest import Spelling, verify_shards


def load_manifest(root: files.PathLike, *, verify: bool = False) -> Json:
    """The manifest of the store at ``root``, checked, with every commit. ``verify`` also checks each shard's SHA-256.

    Raises:
        FileNotFoundError: There is no manifest.
        DatasetError: It is malformed, edited or of another version, or a shard is missing or altered.
    """
    manifest = read_contents(root := files.locate(root)).manifest()
    check_present(root, manifest)
    if verify:
        verify_shards(root, manifest)
    return manifest


def check_present(root: files.PathLike, manifest: Json) -> None:
    folder = files.locate(root)
    if missing := [shard["file"] for shard in manifest["shards"] if not (folder / shard["file"]).is_file()]:
        raise DatasetError(f"{root} is missing {count(len(missing), 'listed shard')}: {some(missing)}.")


def accept_edits(root: files.PathLike) -> None:
    """Seal the store's manifest as it stands now, with every commit of the journal that can be read."""
    root = files.absolute(root)
    read_contents(root, accept_edits=True)  # First, so that a folder that is no store gets no lock file.
    with closing(FolderLock(root)):
        manifest = read_contents(root, accept_edits=True).manifest()
        try:
            read_journal(root)
        except DatasetError:
            (root / JOURNAL).replace(root / f"{JOURNAL}.damaged")
        Journal(root).publish(Spelling.of(manifest))
