"""Telling recordings from other files, and which files make one. This needs none of the extra's libraries."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from dynexplore.formats.assembly import natural_key

MCAP_MAGIC, ROS1_MAGIC, SQLITE_MAGIC = b"\x89MCAP0\r\n", b"#ROSBAG V", b"SQLite format 3\0"
METADATA = "metadata.yaml"  # Of a ROS 2 folder.
SUFFIXES = (".mcap", ".db3", ".bag", ".bag.active", ".mcap.zstd", ".db3.zstd")


class Found(NamedTuple):
    """A recording: one file, or a ROS 2 folder with its ``metadata`` and the files that lie in it."""

    id: str
    files: list[Path]
    metadata: Path | None = None


def is_named_like_one(path: Path) -> bool:
    """Whether the file has the suffix of a recording."""
    return path.name.endswith(SUFFIXES)


def starts_like_one(head: bytes) -> bool:
    """Whether a file's first bytes are those of a recording."""
    return head.startswith((MCAP_MAGIC, ROS1_MAGIC, SQLITE_MAGIC))


def is_metadata(path: Path) -> bool:
    if path.name != METADATA or not path.is_file():
        return False
    with path.open("rb") as stream:
        return b"rosbag2_bagfile_information" in stream.read(4096)


def one_file(path: Path) -> list[Found]:
    return [Found(_stem(path), [path])]


def recordings(root: Path, paths: Iterable[Path]) -> list[Found]:
    """The recordings among the files under ``root``. Each is named by its path from there."""
    by_folder: dict[Path, list[Path]] = defaultdict(list)
    for path in paths:
        if is_named_like_one(path) or path.name == METADATA:
            by_folder[path.parent].append(path)
    found = []
    for folder, members in by_folder.items():
        data_files = sorted(filter(is_named_like_one, members), key=lambda path: natural_key(path.name))
        name = folder.name if folder == root else str(folder.relative_to(root))
        if len(data_files) < len(members) and is_metadata(folder / METADATA):
            found.append(Found(name, data_files, folder / METADATA))
        elif len(data_files) == 1 and _stem(data_files[0]) in (folder.name, f"{folder.name}_0"):
            found.append(Found(name, data_files))  # ROS 2 writes the metadata last, so a crash leaves none.
        else:
            found += [
                Found(_stem(path) if folder == root else f"{name}/{_stem(path)}", [path])
                for path in data_files
            ]
    return sorted(found, key=lambda recording: natural_key(recording.id))


def _stem(path: Path) -> str:
    return next((path.name.removesuffix(end) for end in SUFFIXES if path.name.endswith(end)), path.stem)
