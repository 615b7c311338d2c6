"""The steps of an export to LeRobot, and the report of what it changed."""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path

from tqdm.auto import tqdm

from dynexplore._base.wording import count, rounded, some
from dynexplore.data.catalog import Problem, bare_name, extra_rows
from dynexplore.data.step_columns import off_rate, read_ticks
from dynexplore.export.lerobot.layouts import Version2Writer, Version3Writer
from dynexplore.export.lerobot.tables import episode_tables
from dynexplore.export.lerobot.videos import CameraVideos, CameraWriter
from dynexplore.io import files
from dynexplore.sampling.as_lerobot.dataset import AsLeRobot
from dynexplore.sampling.as_lerobot.keys import ENVIRONMENT, NEEDED
from dynexplore.sampling.as_lerobot.statistics import measure
from dynexplore.store.manifest import ORIGIN

# Of a dataset's metadata, what the export holds in another form, or what was true only of the source's files.
_RESTATED = {"dt", "language", "modality", "videos", "channel_names", "units", "kinds", "roles", ORIGIN}
_RESTATED |= {"total_videos", "total_chunks", "data_files_size_in_mb", "video_files_size_in_mb"}


def write_lerobot(
    view: AsLeRobot, root: Path, codec: str | None, *, is_v2: bool, progress: bool
) -> list[Problem]:
    """Fill the empty folder ``root``, and return what differs from the source."""
    writer = (Version2Writer if is_v2 else Version3Writer)(view, root)
    with closing(episode_tables(view, writer.features)) as tables:
        writer.write_rows(
            tqdm(tables, "Exporting", len(view.episodes), unit=" episodes", disable=not progress, delay=0.5)
        )
    videos = {
        key: CameraWriter(view, key, codec, is_v2=is_v2).write(
            root, partial(writer.video_path, key), progress=progress
        )
        for key, kind in view.cameras.items()
        if kind == "video"
    }
    # The few frames for the statistics are decoded while the disk catches up.
    with ThreadPoolExecutor(1) as pool:
        flushing = pool.submit(_flush, [*root.rglob("*")])
        writer.write_meta(videos, measure(view, progress=progress))
        flushing.result()
    _flush([root / "meta", *root.glob("meta/**/*")])
    return [*_changed_fields(view, videos), *_other_changes(view)]


def _flush(paths: list[Path]) -> None:
    """Flush these to the disk, each folder after what is in it."""
    for path in sorted(paths, reverse=True):
        files.sync(path)


def _changed_fields(view: AsLeRobot, videos: Mapping[str, CameraVideos]) -> Iterator[Problem]:
    for key, parts in view.keys.items():
        for name in parts:
            if key != bare_name(name):
                yield Problem(name, f"it is {'part of' if len(parts) > 1 else 'called'} {key}")
            if extra_rows(name):
                yield Problem(name, "each episode's final row is left out")
            if view.data.fields[name].is_image and key not in view.cameras:
                yield Problem(
                    name, "it is written as numbers, since a camera needs three colours from 0 to 255"
                )
        if key not in view.cameras and len(view.form(key).shape) > 1:
            yield Problem(
                parts[0], "its rows have several axes, on which LeRobot's delete and split tools fail"
            )
        # A camera with a unit is depth, whose encoding loses nothing.
        if key in videos and (why := videos[key].why_encoded) and not view.form(key).unit:
            codec = videos[key].info["video.codec"]
            yield Problem(parts[0], f"it is encoded as {codec}, which is lossy, since {why}")
        if key in videos and (unused := videos[key].unused_frames):
            reason = (
                f"its copied video keeps {count(unused, 'frame')} of no exported step, so that the others can be "
                "decoded"
            )
            advice = "" if view.form(key).unit else ". To drop them, pass another codec as cameras="
            yield Problem(parts[0], reason + advice)


def _other_changes(view: AsLeRobot) -> Iterator[Problem]:
    data = view.data
    if (ticks := read_ticks(data)) is not None:
        positions, rate = off_rate(ticks, data.lengths, 1 / view.fps)
        if len(positions):
            trajectories = count(len(positions), "trajectory")
            reason = f"it runs at {rate} in {trajectories}, and is written at {rounded(view.fps)} Hz"
            yield Problem("timestamp", reason)
    if lost := sorted(data.reader.catalog.metadata.keys() - view.info().keys() - _RESTATED):
        yield Problem("metadata", f"info.json has no place for {some(lost, 10)}")
    if "train" in (splits := view.info()["splits"]) and len(splits) > 1:
        reason = (
            'LeRobot, openpi and GR00T train on all of them. For those, export data.select(split="train")'
        )
        yield Problem("splits", reason)
    for key in NEEDED:
        if key not in view.keys:
            yield Problem(key, "there is none, and most of LeRobot's policies need it")
    if not view.cameras and ENVIRONMENT not in view.keys:
        yield Problem(
            ENVIRONMENT, "without a camera, ACT and Diffusion Policy need it. Name it with environment_state="
        )
