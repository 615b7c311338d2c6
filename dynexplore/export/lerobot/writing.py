"""The steps of an export to LeRobot, and the report of what it changed."""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path

from tqdm.auto import tqdm

from dynexplore._base.wording import count, some
from dynexplore.data.catalog import Problem, bare_name, extra_rows
from dynexplore.data.step_columns import off_rate, read_ticks
from dynexplore.export.lerobot.layouts import Version2, Version3
from dynexplore.export.lerobot.tables import episode_tables
from dynexplore.export.lerobot.videos import CameraWriter, Written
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
    layout = (Version2 if is_v2 else Version3)(view, root)
    with closing(episode_tables(view, layout.features)) as tables:
        layout.write_rows(
            tqdm(tables, "Exporting", len(view.episodes), unit=" episodes", disable=not progress, delay=0.5)
        )
    videos = {
        key: CameraWriter(view, key, codec, is_v2=is_v2).write(
            root, partial(layout.video_path, key), progress=progress
        )
        for key, kind in view.cameras.items()
        if kind == "video"
    }
    with ThreadPoolExecutor(
        1
    ) as pool:  # The few frames for the statistics are decoded while the disk catches up.
        flushing = pool.submit(_flush, [*root.rglob("*")])
        layout.write_meta(videos, measure(view, progress=progress))
        flushing.result()
    _flush([root / "meta", *root.glob("meta/**/*")])
    return [*_changed_fields(view, videos), *_other_changes(view)]


def _flush(paths: list[Path]) -> None:
    """Each folder after what is in it."""
    for path in sorted(paths, reverse=True):
        files.sync(path)


def _changed_fields(view: AsLeRobot, videos: Mapping[str, Written]) -> Iterator[Problem]:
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
        if (
            key in videos and (why := videos[key].why_encoded) and not view.form(key).unit
        ):  # Depth loses nothing.
            yield Problem(
                parts[0], f"it is encoded as {videos[key].info['video.codec']}, which is lossy, since {why}"
            )


def _other_changes(view: AsLeRobot) -> Iterator[Problem]:
    data = view.data
    if (ticks := read_ticks(data)) is not None:
        positions, rate = off_rate(ticks, data.lengths, 1 / view.fps)
        if len(positions):
            said = f"it runs at {rate} in {count(len(positions), 'trajectory')}, and is written at {view.fps:.3g} Hz"
            yield Problem("timestamp", said)
    if lost := sorted(data.reader.catalog.metadata.keys() - view.info().keys() - _RESTATED):
        yield Problem("metadata", f"info.json has no place for {some(lost, 10)}")
    for key in NEEDED:
        if key not in view.keys:
            yield Problem(key, "there is none, and most of LeRobot's policies need it")
    if not view.cameras and ENVIRONMENT not in view.keys:
        yield Problem(
            ENVIRONMENT, "without a camera, ACT and Diffusion Policy need it. Name it with environment_state="
        )
