"""Diffusion Policy's replay buffer: a Zarr folder or zip with ``data/*`` and ``meta/episode_ends``."""

import posixpath
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from dynexplore._base import jsontext
from dynexplore._base.wording import count, some
from dynexplore.data.catalog import Problem
from dynexplore.errors import DatasetError
from dynexplore.formats._shared.locations import Lost
from dynexplore.formats._shared.videos import FrameTimes, VideoLocation
from dynexplore.formats.assembly import (
    check_episode_count,
    cut_episodes,
    is_numeric,
    left_out_if_damaged,
    natural_key,
)
from dynexplore.formats.listing import Array, Episode, Listing
from dynexplore.formats.zarr.arrays import ARRAY_MARKERS, ZarrFiles, locate_array
from dynexplore.io.video import Decoders, VideoFile

MARKERS = (".zgroup", "zarr.json")
ENDS = "meta/episode_ends"
RECORDING = "replay_buffer.zarr"  # A real robot's, with videos/<episode>/<camera>.mp4 beside it.
MAX_METADATA_VALUES = 256  # Of an episode's row in an array outside ``data``.


def read(path: Path) -> Listing:
    zarr_files, suffixes = ZarrFiles(path), tuple(f"{ENDS}/{marker}" for marker in ARRAY_MARKERS)
    marker = min((name for name in zarr_files.stamps if name.endswith(suffixes)), key=len, default=None)
    if marker is None:
        raise DatasetError(f"{path} has no {ENDS}, as a Diffusion Policy replay buffer would.")
    zarr_files.descend(marker.rpartition(ENDS)[0])
    problems: list[Problem] = []
    with zarr_files.open() as member:
        metadata = jsontext.plain(dict(member("").attrs), "attrs", accepting="anything")
        arrays, stretches = _list_arrays(zarr_files, member, problems)
        if ENDS not in arrays or len(arrays[ENDS].shape) != 1 or not is_numeric(arrays[ENDS].dtype):
            raise DatasetError(f"{path}: {ENDS} cannot be read. {' '.join(map(str, problems))}")
        check_episode_count(total := arrays[ENDS].shape[0])
        ends = arrays.pop(ENDS).read(member).astype(np.int64)
        extra = {name: arrays.pop(name) for name in list(arrays) if not name.startswith("data/")}
        per_episode = _per_episode(member, extra, total, problems)
    lengths = Counter(array.shape[0] for array in arrays.values() if array.shape)
    rows = ends[-1] if total and ends[-1] in lengths else max(lengths, key=lengths.__getitem__, default=0)
    if (np.diff(ends, prepend=0) < 0).any():
        raise DatasetError(f"{path}: {ENDS} must not decrease.")
    if ends.max(initial=0) != rows:
        reason = (
            f"it ends at {ends.max(initial=0):,}, but there are {rows:,} rows; only whole episodes are kept"
        )
        problems.append(Problem(ENDS, reason, int((ends > rows).sum()), is_damage=True))
    ends = ends[ends <= rows]
    starts = np.append(0, ends)[:-1]
    steps = {name.removeprefix("data/"): array for name, array in arrays.items()}
    episodes = cut_episodes(steps, starts, ends, int(rows), problems, per_step=steps)
    for name, array in arrays.items():
        for stretch, chunk in array.where.lost.items():
            touched = (starts < (stretch + 1) * stretches[name]) & (ends > stretch * stretches[name])
            for number in np.flatnonzero(touched).tolist():
                episodes[number].lose(name.removeprefix("data/"), f"the chunk {chunk} is missing.")
    for number, episode in enumerate(episodes):
        episode.metadata |= {name: values[number] for name, values in per_episode.items()}
    listing = Listing("zarr", path, episodes, metadata, problems, roles={"action": "action"})
    if path.name == RECORDING and (path.parent / "videos").is_dir():
        _attach_videos(path.parent / "videos", listing)
    return listing


def _list_arrays(
    zarr_files: ZarrFiles, member: Any, problems: list[Problem]
) -> tuple[dict[str, Array], dict[str, int]]:
    """The arrays, and for each the rows in a stretch of its chunks."""
    arrays, stretches = {}, {}
    described = {
        posixpath.dirname(name) for name in zarr_files.stamps if posixpath.basename(name) in ARRAY_MARKERS
    }
    for name in sorted(described):
        with left_out_if_damaged(name.removeprefix("data/"), problems):
            if hasattr(array := member(name), "dtype"):
                location, stretches[name], unstored = locate_array(zarr_files, name, array)
                arrays[name] = Array(array.shape, array.dtype, location)
                if unstored:
                    fill = array.fill_value
                    reason = f"{unstored:,} of its chunks are not stored, and read as {fill} like other rows"
                    problems.append(Problem(name, reason))
    folders = {
        "/".join(name.split("/")[:2])
        for name in zarr_files.stamps
        if name.startswith("data/") and name.count("/") > 1
    }
    for name in sorted(folders - described):
        has_arrays = any(array.startswith(f"{name}/") for array in described)
        if not has_arrays and f"{name}/.zgroup" not in zarr_files.stamps:
            reason = "left out: it has chunks, but no metadata"
            problems.append(Problem(name.removeprefix("data/"), reason, is_damage=True))
    return arrays, stretches


def _per_episode(
    member: Any, arrays: dict[str, Array], total: int, problems: list[Problem]
) -> dict[str, Any]:
    values = {}
    for name, array in arrays.items():
        if (
            array.shape[:1] == (total,)
            and is_numeric(array.dtype)
            and array.form.channels <= MAX_METADATA_VALUES
        ):
            with left_out_if_damaged(name, problems):
                rows = array.read(member)
                values[name.removeprefix("meta/")] = jsontext.plain(rows, name, accepting="anything")
        else:
            problems.append(Problem(name, "left out: it is outside data, and has no small row per episode"))
    return values


def _attach_videos(folder: Path, listing: Listing) -> None:
    """``camera_<n>``, as Diffusion Policy names it. Its videos start with their episodes, at a rate of their own."""
    episodes, decoders = listing.episodes, Decoders()
    listing.keeps, period = (decoders,), _period(episodes)
    cameras = sorted({path.stem for path in folder.glob("*/*.mp4")}, key=natural_key)
    listing.kinds = {f"camera_{camera}": "picture" for camera in cameras}
    for camera in cameras:
        name = f"camera_{camera}"
        for episode in episodes:
            path = folder / episode.id / f"{camera}.mp4"
            try:
                video = VideoFile(path)
                codec, _ = video.header()
            except FileNotFoundError:
                episode.lose(name, f"its video {path} is missing.")
            except (DatasetError, PermissionError) as error:
                episode.lose(name, str(error))
            else:
                timing = (
                    FrameTimes(np.arange(episode.length, dtype=float) * period, period) if period else None
                )
                location = VideoLocation(video, decoders, timing)
                shape = episode.length, codec.height, codec.width, 3
                episode.arrays[name] = Array(shape, np.dtype(np.uint8), location)
    ids = {episode.id for episode in episodes}
    if extra := sorted({path.parent.name for path in folder.glob("*/*.mp4")} - ids, key=natural_key):
        reason = f"it has {count(len(extra), 'episode')} that the buffer lacks: {some(extra)}"
        listing.problems.append(Problem("videos", reason))


def _period(episodes: list[Episode]) -> float | None:
    """The seconds between steps, from the first episode that has timestamps to tell."""
    for episode in episodes:
        array = episode.arrays.get("timestamp")
        if array and episode.length > 1 and not isinstance(array.where, Lost):
            with array.where.file.open() as handle:
                times = array.read(handle)
            if (period := float(np.median(np.diff(times.reshape(-1))))) > 0:
                return period
    return None
