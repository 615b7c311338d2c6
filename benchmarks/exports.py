"""Exports.

The source is LeRobot v3: 60 episodes of 400 steps, with two cameras of 640 × 480 in LeRobot's AV1. An export decodes
one frame of each episode for its statistics. The plain copy is of the source's files, and is flushed to the disk as an
export is. The time to decode every frame is scaled up from a twentieth of them, on every core. The pictures are 1,200
such frames in memory, and the single encoder has LeRobot's settings and threads.
"""

import itertools
import shutil
import statistics
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

import dynexplore as dx
from benchmarks.measure import Row, costs, faster, megabytes, seconds
from benchmarks.workloads import camera_frames
from dynexplore.data.parallel import map_pictures
from dynexplore.data.reader import Piece
from dynexplore.io import files
from tests.support.lerobot import FPS, edit_info, write_video
from tests.support.many_episodes import write_many

CAMERAS = ("observation.images.top", "observation.images.wrist")
EPISODES, STEPS, SIZE = 60, 400, (480, 640)
AV1 = "libsvtav1", {"g": "2", "crf": "30", "preset": "12"}


def write_source(folder: Path) -> Path:
    """Every episode has the same video, so that only one is encoded."""
    root = write_many(folder / "v2", [STEPS] * EPISODES, 2, CAMERAS)
    write_video(folder / "one.mp4", camera_frames(0, STEPS, *SIZE), *AV1)
    for path in list(root.rglob("*.mp4")):
        path.unlink()
        path.hardlink_to(folder / "one.mp4")
    edit_info(root, lambda info: [info["features"][name].update(shape=[*SIZE, 3]) for name in CAMERAS])
    return dx.convert(root, folder / "v3", format="lerobot", progress=False).path


def copy(source: Path, target: Path) -> None:
    shutil.copytree(source, target)
    for path in target.rglob("*"):
        files.sync(path)


def in_turns(source: Path, target: Path, *jobs: Callable[[], object]) -> list[float]:
    """The median seconds of each job, which writes ``target``. None finds the index of a video in the cache."""
    times: list[list[float]] = [[] for _ in jobs]
    for _, (job, own) in itertools.product(range(3), zip(jobs, times, strict=True)):
        for path in source.rglob("*.mp4"):
            path.touch()
        own.append(seconds(job))
        shutil.rmtree(target)
    return [statistics.median(own) for own in times]


def copied(folder: Path) -> Iterator[Row]:
    source, out = write_source(folder), folder / "out"

    def export(
        clean: Callable[[dx.TrajectorySet], dx.TrajectorySet], format: str = "lerobot"
    ) -> Callable[[], object]:
        return lambda: dx.convert(clean(dx.open_dataset(source)), out, format=format, progress=False)

    plain, whole, cleaned, v2 = in_turns(
        source,
        out,
        lambda: copy(source, out),
        export(lambda data: data),
        export(lambda data: data.resplit(validation=data.ids[::10]).trim(dict.fromkeys(data.ids, (5, 395)))),
        export(lambda data: data, "lerobot-v2"),
    )
    size = megabytes(sum(path.stat().st_size for path in source.rglob("*.mp4")))
    yield costs(f"Exporting {size} of video as it is", whole, "a plain copy", plain, 3)
    yield costs("With every episode trimmed, and new splits", cleaned, "a plain copy", plain, 3)
    yield costs("As v2.1, with a video for each episode", v2, "a plain copy", plain, 3)
    data = dx.open_dataset(source)
    tenth = [[Piece(row, data.full_name(CAMERAS[0]), 0, STEPS)] for row in range(0, EPISODES, 10)]
    decoding = (
        10 * len(CAMERAS) * seconds(lambda: [list(own) for own in map_pictures(data.reader, tenth, len)])
    )
    yield faster("The trimmed export", cleaned, "decoding its frames", decoding, 20)


def encoded(folder: Path) -> Iterator[Row]:
    frames = np.stack(list(camera_frames(0, STEPS, *SIZE)))
    data = dx.from_episodes([{"image": frames, "action": np.ones((STEPS, 2))}] * 3, dt=1 / FPS)
    alone = seconds(lambda: write_video(folder / "alone.mp4", [*frames] * 3, *AV1))
    for codec, name in (("av1", "AV1"), ("h264", "H.264")):
        ours = seconds(
            partial(dx.convert, data, folder / codec, format="lerobot", cameras=codec, progress=False)
        )
        yield faster(f"Exporting pictures as {name}", ours, "one AV1 encoder", alone, 1)


def run(folder: Path) -> Iterator[Row]:
    yield from copied(folder)
    yield from encoded(folder)
