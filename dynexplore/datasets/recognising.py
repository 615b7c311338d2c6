"""Which format a file or a folder has, going by its content."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from dynexplore._base import extras
from dynexplore._base.jsontext import Json
from dynexplore._base.wording import count, some
from dynexplore.data.catalog import Problem
from dynexplore.data.decisions import file as decisions_file
from dynexplore.data.reader import Reader
from dynexplore.errors import DatasetError
from dynexplore.formats import minari, npz, protomotions
from dynexplore.formats.bags import finding as bags
from dynexplore.formats.bags.options import checked_options
from dynexplore.formats.fields import assemble
from dynexplore.formats.hdf5 import layouts as hdf5_files
from dynexplore.formats.lerobot import meta as lerobot_meta
from dynexplore.formats.lerobot import reading as lerobot
from dynexplore.formats.listing import Listing
from dynexplore.formats.rlds import reading as rlds
from dynexplore.formats.zarr import replay_buffer
from dynexplore.io import files
from dynexplore.store.manifest import MANIFEST
from dynexplore.store.reader import StoreReader

HDF5_SUFFIXES = (".h5", ".hdf5")
SUFFIXES = (*HDF5_SUFFIXES, ".pt", ".motion", ".zip", ".npz")
WAYS_IN = "Arrays open with dx.from_episodes(list_of_dicts), and a table with dx.from_dataframe(frame, episode=column)."
MAX_SEARCHED = 200_000
# The arguments of open_dataset that only one format has, by Catalog.format.
OPTIONS = {
    "npz": ("ends", "starts", "episode", "sticky"),
    "bag": ("topics", "clock", "on_change", "steps_from"),
}
_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"


def readers_of(path: Path, scan: bool, options: Json) -> Iterator[Reader]:
    """The dataset at ``path``. A LeRobot dataset then comes again as a scan finds it, which may differ.

    Saved decisions take the first of these that fits them.
    """
    if path.match(lerobot_meta.INFO) and path.is_file():
        path = path.parent.parent
    if path.is_dir() and (path / lerobot_meta.INFO).exists():
        if not (scan or options.get("scan")):
            yield assemble(lerobot.read(path))
        yield assemble(lerobot.read(path, scan=True))
    else:
        yield assemble(found) if isinstance(found := _open(path, options), Listing) else found


def belongs_to_a_dataset(path: Path) -> bool:
    """Whether a JSON file is part of a dataset, and so is no file of decisions."""
    if (
        path.name in (MANIFEST, *rlds.MARKERS)
        or path.match(lerobot_meta.INFO)
        or path.match(f"data/{minari.METADATA}")
    ):
        return True
    with path.open("rb") as stream:
        return path.with_suffix(".h5").exists() and decisions_file.MARKER.encode() not in stream.read(4096)


def _open(path: Path, options: Json) -> Listing | Reader:
    return _open_folder(path, options) if path.is_dir() else _open_file(path, options)


def _options_of(format: str, options: Json) -> Json:
    return {name: options[name] for name in OPTIONS[format] if name in options}


def _open_bags(path: Path, found: Sequence[bags.Found], options: Json) -> Reader:
    checked = checked_options(options.get("dt"), **_options_of("bag", options))
    for module in ("mcap", "rosbags"):
        extras.require(module, "bags")
    from dynexplore.formats.bags import reading  # It imports the extra's libraries.

    return reading.read(path, found, checked)


def _open_folder(folder: Path, options: Json) -> Listing | Reader:
    if (folder / MANIFEST).exists():
        return StoreReader(folder)
    if rlds.is_rlds(folder):
        return rlds.read(folder)
    if _is_zarr(folder):
        return replay_buffer.read(folder)
    if data := minari.data_folder(folder):
        if (data / minari.HDF5_FILE).exists():
            return _open_file(data / minari.HDF5_FILE, options)
        return minari.read_tables(data)
    entries = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    if any(path.match("shard-*.h5") for path in entries):
        raise DatasetError(f"{folder} has a store's shards but no {MANIFEST}, which says what they hold.")
    if any(folder.glob("data/chunk-*/*.parquet")):
        raise DatasetError(
            f"{folder} has LeRobot's data but no {lerobot_meta.INFO}, which says what it holds."
        )
    nested = _search(folder)
    recordings = bags.recordings(folder, [*(path for path in entries if not path.is_dir()), *nested])
    if recordings and _options_of("bag", options):  # Otherwise any other dataset in the folder comes first.
        return _open_bags(folder, recordings, options)
    if (found := _open_loose_files(folder, entries, nested, options)) is not None:
        if isinstance(found, Listing):
            archives = [] if found.format == "npz" else [p for p in {*entries, *nested} if p.suffix == ".npz"]
            found.problems += [Problem(folder.name, reason) for reason in _passed_over(recordings, archives)]
        return found
    if recordings:
        return _open_bags(folder, recordings, options)
    raise DatasetError(
        f"{folder} holds no dataset of a known layout. Found: {some([p.name for p in entries])}. {WAYS_IN}"
    )


def _passed_over(recordings: Sequence[bags.Found], archives: Sequence[Path]) -> Iterator[str]:
    if recordings:
        yield f"left out: {count(len(recordings), 'recording')} (MCAP or ROS bags). Pass topics= to open those"
    if archives:
        yield f"left out: {some(sorted(path.name for path in archives), 3)}, which open as a dataset of their own"


def _open_loose_files(
    folder: Path, entries: Sequence[Path], nested: Sequence[Path], options: Json
) -> Listing | Reader | None:
    """The dataset that a folder's ``entries`` and the files in its subfolders make, or None if they make none."""
    top = [p for p in entries if p.suffix in SUFFIXES or _is_zarr(p) or (p.is_file() and _is_hdf5(p))]
    nested_hdf5 = [path for path in nested if path.suffix in HDF5_SUFFIXES]
    archives = [path for path in [*top, *nested] if path.suffix == ".npz"]
    top = [path for path in top if path.suffix != ".npz"]
    if archives and not top and not nested_hdf5:
        return npz.read(folder, archives, **_options_of("npz", options))
    clips = [path for path in [*top, *nested] if path.suffix == ".motion"]
    if clips and all(path.suffix == ".motion" for path in top):
        return protomotions.read(folder, clips)
    top_hdf5 = [path for path in top if path.is_file() and (path.suffix in HDF5_SUFFIXES or _is_hdf5(path))]
    if len(hdf5 := top_hdf5 + nested_hdf5) == 1 and not _is_hdf5(hdf5[0]):
        return _open_file(hdf5[0], options)  # Its error says what the file is instead.
    if top_hdf5 or (nested_hdf5 and not top):
        return _open_hdf5_files(folder, hdf5, top)
    if {path.suffix for path in top} == {".pt"}:
        return protomotions.read(folder, top)
    if top:
        return _open(_only(folder, top, "dataset"), options)
    if homes := sorted({path.parent for path in nested if ".tfrecord" in path.name}):
        return rlds.read(_only(folder, homes, "RLDS dataset"))
    return None


def _open_hdf5_files(folder: Path, paths: Sequence[Path], top: Sequence[Path]) -> Listing:
    """The files as one dataset. If they are not one, a single dataset at the ``top`` of the folder opens alone."""
    try:
        listing, opened = hdf5_files.read_folder(folder, paths), set(paths)
    except hdf5_files.MixedFolderError:
        if len(top) != 1:
            raise
        listing, opened = hdf5_files.read_folder(folder, top), set(top)
    others = (str(path.relative_to(folder)) for path in [*top, *paths] if path not in opened)
    listing.problems += [Problem(name, "left out: it is another dataset") for name in others]
    return listing


def _only(folder: Path, paths: Sequence[Path], noun: str) -> Path:
    if len(paths) > 1:
        names = [str(path.relative_to(folder)) for path in paths]
        raise DatasetError(f"{folder} holds {count(len(names), noun)} ({some(names)}). Open one of them.")
    return paths[0]


def _search(folder: Path) -> list[Path]:
    """The files in the subfolders, at any depth, except in those that are datasets of their own."""
    found: list[Path] = []
    seen, visited = 0, set()
    for here, folders, names in files.walk(folder):
        status = here.stat()
        if (seen := seen + len(names) + len(folders)) > MAX_SEARCHED:
            raise DatasetError(f"{folder} has over {MAX_SEARCHED:,} entries. Open the dataset's own folder.")
        is_another_dataset = here != folder and (
            MANIFEST in names
            or minari.HDF5_FILE in names
            or _is_zarr(here)
            or (here / lerobot_meta.INFO).exists()
        )
        if is_another_dataset or (status.st_dev, status.st_ino) in visited:  # A link may lead in a circle.
            folders.clear()
            continue
        visited.add((status.st_dev, status.st_ino))
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        found += [
            here / name
            for name in names
            if not name.startswith(".") and (here != folder or ".tfrecord" in name)
        ]
    return found


def _open_file(path: Path, options: Json) -> Listing | Reader:
    if path.name == MANIFEST:
        return StoreReader(path.parent)
    if path.match(f"data/{minari.METADATA}"):
        return _open_folder(path.parent.parent, options)
    if path.suffix == ".json" and path.with_suffix(".h5").exists():
        return _open_file(path.with_suffix(".h5"), options)
    if path.name in rlds.MARKERS or ".tfrecord" in path.name:
        return rlds.read(path if ".tfrecord" in path.name else path.parent)
    if bags.is_metadata(path):
        return _open_folder(path.parent, options)
    watched = files.open_whole(path)
    if _is_hdf5(path):
        return hdf5_files.read_file(path, path.parent)
    if path.suffix == ".npz":
        return npz.read(path, [path], **_options_of("npz", options))
    with watched.open() as stream:
        head = stream.read(512)
    if head.startswith(b"PK\x03\x04"):  # A zip. torch.save writes its pickle first.
        is_torch = b"/data.pkl" in head or path.suffix in (".pt", ".motion")
        return protomotions.read(path, [path]) if is_torch else replay_buffer.read(path)
    if bags.starts_like_one(head) or bags.is_named_like_one(path):
        return _open_bags(path, bags.one_file(path), options)
    if head.startswith(b"PAR1"):
        hint = "If it is part of a LeRobot dataset, open the folder that holds meta."
    elif path.suffix in (".csv", ".tsv"):
        hint = f"{WAYS_IN} Read this one with pandas.read_csv."
    else:
        hint = WAYS_IN
    raise DatasetError(f"{path} is of no known format. It starts with {head[:16]!r}. {hint}")


def _is_zarr(path: Path) -> bool:
    return any((path / marker).is_file() for marker in replay_buffer.MARKERS)


def _is_hdf5(path: Path) -> bool:
    """HDF5's signature stands at byte 0, or after a user block of 512, 1024, ... bytes."""
    if path.suffix in (".npz", ".pt", ".motion", ".zip") or bags.is_named_like_one(path):
        return False  # At a URL, each place that is tried costs a request.
    with path.open("rb", buffering=0) as stream:
        starts = [0, *(512 << n for n in range(16))]
        return any(files.read_at(stream, 8, start) == _HDF5_SIGNATURE for start in starts)
