"""``open_dataset``: recognising a dataset by its content."""

import os
from pathlib import Path

from dynexplore._base.wording import count, some
from dynexplore.data.reader import Reader
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.errors import DatasetError
from dynexplore.formats import (
    aloha,
    d4rl,
    lerobot,
    lerobot_meta,
    maniskill,
    minari,
    nerd,
    protomotions,
    replay_buffer,
    robomimic,
)
from dynexplore.io import files
from dynexplore.io.hdf5 import Hdf5File
from dynexplore.store.manifest import MANIFEST
from dynexplore.store.reader import StoreReader

DatasetLike = files.PathLike | TrajectorySet

HDF5_LAYOUTS = (nerd.read, robomimic.read, maniskill.read, minari.read, aloha.read, d4rl.read)
SUFFIXES = (".h5", ".hdf5", ".pt", ".motion", ".zip")
_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"


def open_dataset(path: DatasetLike) -> TrajectorySet:
    """Open a store or another tool's dataset in place, from its file or its folder.

    Only the index is read. Nothing is copied, changed or left locked. A TrajectorySet is returned as it is.

    Raises:
        FileNotFoundError: Nothing is at ``path``.
        DatasetError: It is damaged or of no known layout. The message says what was found.
    """
    if isinstance(path, TrajectorySet):
        return path
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"A dataset is a path or a TrajectorySet; got {type(path).__name__}.")
    path = files.absolute(path)
    if not path.exists():
        raise FileNotFoundError(f"There is no file or folder at {path}.")
    return TrajectorySet(_open_folder(path) if path.is_dir() else _open_file(path))


def _open_folder(folder: Path) -> Reader:
    if (folder / lerobot_meta.INFO).exists():
        return lerobot.read(folder)
    if (folder / MANIFEST).exists():
        return StoreReader(folder)
    if _is_zarr(folder):
        return replay_buffer.read(folder)
    if data := minari.data_folder(folder):
        return (
            _open_file(data / minari.HDF5_FILE)
            if (data / minari.HDF5_FILE).exists()
            else minari.read_tables(data)
        )
    entries = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    if any(path.match("shard-*.h5") for path in entries):
        raise DatasetError(f"{folder} has a store's shards but no {MANIFEST}, which says what they hold.")
    candidates = [
        path
        for path in entries
        if path.suffix in SUFFIXES or _is_zarr(path) or (path.is_file() and _is_hdf5(path))
    ]
    episodes = [path for path in candidates if path.match("episode_[0-9]*.h*5")]
    if episodes and len(candidates) > 1:
        return aloha.read_folder(folder, episodes, [path for path in candidates if path not in episodes])
    if len(candidates) == 1:
        return _open_folder(candidates[0]) if candidates[0].is_dir() else _open_file(candidates[0])
    if {path.suffix for path in candidates} in ({".pt"}, {".motion"}):
        return protomotions.read(folder, candidates)
    if candidates:
        names = [path.name for path in candidates]
        raise DatasetError(
            f"{folder} holds {count(len(names), 'dataset')} ({some(names)}). Open one of them."
        )
    raise DatasetError(
        f"{folder} holds no dataset of a known layout. Found: {some([p.name for p in entries])}."
    )


def _open_file(path: Path) -> Reader:
    if path.name == MANIFEST:
        return StoreReader(path.parent)
    if path.match(lerobot_meta.INFO) or path.match(f"data/{minari.METADATA}"):
        return _open_folder(path.parent.parent)
    if path.suffix == ".json" and path.with_suffix(".h5").exists():
        return _open_file(path.with_suffix(".h5"))
    watched = files.open_whole(path)
    if _is_hdf5(path):
        return _open_hdf5(Hdf5File(watched, path.parent))
    with watched.open() as stream:
        head = stream.read(512)
    if head.startswith(b"PK\x03\x04"):  # A zip. torch.save writes its pickle first.
        is_torch = b"/data.pkl" in head or path.suffix in (".pt", ".motion")
        return protomotions.read(path, [path]) if is_torch else replay_buffer.read(path)
    hint = " If it is part of a LeRobot dataset, open the folder that holds meta." * head.startswith(b"PAR1")
    raise DatasetError(f"{path} is of no known format. It starts with {head[:16]!r}.{hint}")


def _open_hdf5(file: Hdf5File) -> Reader:
    path = file.file.path
    with file.open() as tree:
        for layout in HDF5_LAYOUTS:
            if reader := layout(file, tree):
                return reader
        found = some(tree.root.children())
    hint = " If it is a shard of a store, open its folder." if path.match("shard-*.h5") else ""
    raise DatasetError(f"{path} is an HDF5 file of no known layout. At its root: {found}.{hint}")


def _is_zarr(path: Path) -> bool:
    return any((path / marker).is_file() for marker in replay_buffer.MARKERS)


def _is_hdf5(path: Path) -> bool:
    """HDF5's signature stands at byte 0, or after a user block of 512, 1024, ... bytes."""
    with path.open("rb") as stream:
        starts = [0, *(512 << n for n in range(16))]
        return any(os.pread(stream.fileno(), 8, start) == _HDF5_SIGNATURE for start in starts)
