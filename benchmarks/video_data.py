"""The video datasets, as LeRobot writes them, and the samples that both sides take from them."""

import multiprocessing
import os
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import av
import numpy as np
import torch
from lerobot.datasets.aggregate import aggregate_datasets
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from torch.utils.data import DataLoader

import dynexplore as dx
from benchmarks.workloads import camera_frames
from tests.support.lerobot import on_a_thread

CAMERAS = ("observation.images.top", "observation.images.wrist")
BATCH, SIZE = 64, (224, 224)
NUMBERS = {"observation.state": [-1, 0], "action": list(range(16))}
CORES = len(os.sched_getaffinity(0))


def write_episodes(
    root: Path, cameras: Sequence[str], episodes: int, steps: int, size: tuple[int, int]
) -> Path:
    """By LeRobot's own writer and defaults."""
    features = {name: {"dtype": "float32", "shape": (14,), "names": None} for name in NUMBERS} | {
        name: {"dtype": "video", "shape": (*size, 3), "names": ["height", "width", "channels"]}
        for name in cameras
    }
    dataset = LeRobotDataset.create(
        "local/v", 30, features, root=root, streaming_encoding=True, encoder_queue_maxsize=steps
    )
    random = np.random.default_rng(0)
    for episode in range(episodes):
        films = {name: camera_frames(2 * episode + n, steps, *size) for n, name in enumerate(cameras)}
        for _ in range(steps):
            numbers = {name: random.random(14, "f4") for name in NUMBERS}
            dataset.add_frame(
                {**numbers, **{name: next(film) for name, film in films.items()}, "task": "fold"}
            )
        dataset.save_episode()
    dataset.finalize()
    return root


def repeated(source: Path, root: Path, times: int) -> Path:
    """LeRobot's own merge, which encodes nothing."""
    aggregate_datasets(["local/v"] * times, "local/v", [source] * times, root)
    return root


def short_groups(folder: Path, episodes: int = 24) -> Path:
    """AV1 with a key frame every 2."""
    return repeated(
        on_a_thread(write_episodes, folder / "3", CAMERAS, 3, 415, (480, 640)), folder / "t", episodes // 3
    )


def long_groups(folder: Path, episodes: int = 24) -> Path:
    """H.264 with 3 key frames in 722, as in DROID. Both cameras have one video."""
    source = on_a_thread(write_episodes, folder / "1", CAMERAS, 1, 722, (64, 64))
    first, other = source.rglob("*.mp4")
    with av.open(first, "w") as video:
        options = {"g": "250", "sc_threshold": "0", "preset": "veryfast", "crf": "16"}
        stream = video.add_stream("libx264", 30, options, width=640, height=360)
        for frame in [*map(av.VideoFrame.from_ndarray, camera_frames(0, 722, 360, 640)), None]:
            video.mux(stream.encode(frame))
    other.write_bytes(first.read_bytes())
    return repeated(source, folder / "droid", episodes)


def ours(
    root: Path, size: tuple[int, int] | None = SIZE, cameras: Sequence[str] = CAMERAS, **options: object
) -> dx.Samples:
    return dx.Samples(
        root, NUMBERS | {name: dx.Take(name, [-1, 0], size=size) for name in cameras}, **options
    )


def lerobot_loaders(root: Path, cameras: Sequence[str] = CAMERAS, **options: object) -> Iterator[DataLoader]:
    """One for each setting that may be its best, once its values have been seen to equal ours."""
    offsets = NUMBERS | {name: [-1, 0] for name in cameras}
    times = {name: [offset / 30 for offset in own] for name, own in offsets.items()}
    theirs = LeRobotDataset(
        "local/v", root, delta_timestamps=times, video_backend="torchcodec", return_uint8=True
    )
    samples = ours(root, None, cameras, cache=None)
    for index in (0, 777, 1201):
        found, expected = samples[index], theirs[index]
        assert all(
            found[n].equal(expected[n].movedim(1, 3) if n in cameras else expected[n]) for n in offsets
        )
    if not cameras:
        yield DataLoader(theirs, BATCH, shuffle=True, **options)
    for workers in (CORES, CORES + 1):  # They are spawned, since a fork would share its decoders.
        yield DataLoader(
            theirs,
            BATCH,
            True,
            num_workers=workers,
            multiprocessing_context="spawn",
            persistent_workers=True,
            **options,
        )


def on_every_core(job: Callable[..., int], *arguments: object) -> float:
    """How many things a second ``job(core, *arguments)`` does in one process per core, once all have started."""
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, context.Pool(CORES) as pool:
        start = manager.Barrier(CORES)
        return sum(pool.starmap(_rate, [(start, job, core, *arguments) for core in range(CORES)], 1))


def _rate(start: object, job: Callable[..., int], *arguments: object) -> float:
    torch.set_num_threads(1)
    start.wait()
    began = time.perf_counter()
    return job(*arguments) / (time.perf_counter() - began)


def plain_decoding(core: int, root: Path, frames: int = 2500) -> int:
    """Plain PyAV, decoding and resizing each frame once, in order."""
    paths, scaler = sorted(root.rglob("*.mp4")), av.video.reformatter.VideoReformatter()
    with av.open(paths[core % len(paths)]) as video:
        video.streams.video[0].codec_context.thread_count = 1
        for done, frame in enumerate(video.decode(video=0), 1):
            scaler.reformat(frame, *SIZE, "rgb24").to_ndarray()
            if done == frames:
                break
    return done
