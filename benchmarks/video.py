"""LeRobot video.

The dataset is from LeRobot 0.7.1's own writer and defaults: 12 episodes of 200 steps, with two 480 × 640 cameras that
pan over a synthetic scene with noise. A sample is 2 frames of each camera, 2 states and 16 actions, and a batch is
32. LeRobot runs with torchcodec, uint8 and the best of three numbers of workers, at full size. Both run in its
environment, one after the other, and each result is a mean. Without a cache, decoding takes nearly all of the time.
"""

import itertools
import os
from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np
import torch
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from torch.utils.data import DataLoader

import dynexplore as dx
from benchmarks.measure import Row, costs, faster, per_batch, seconds
from benchmarks.workloads import camera_frames
from tests.support.lerobot import on_a_thread

CAMERAS = ("observation.images.top", "observation.images.wrist")
EPISODES, STEPS, FPS, BATCH, SIZE = 12, 200, 30, 32, (224, 224)
NUMBERS = {"observation.state": [-1, 0], "action": list(range(16))}
OFFSETS = NUMBERS | {camera: [-1, 0] for camera in CAMERAS}
WORKERS = {"persistent_workers": True, "multiprocessing_context": "spawn"}  # A fork would share its decoders.


def write_with_lerobot(root: Path, cameras: tuple[str, ...]) -> Path:
    """By LeRobot's own writer and defaults."""
    features = {name: {"dtype": "float32", "shape": (14,), "names": None} for name in NUMBERS} | {
        name: {"dtype": "video", "shape": (480, 640, 3), "names": ["height", "width", "channels"]}
        for name in cameras
    }
    dataset, random = (
        LeRobotDataset.create(
            "local/v", FPS, features, root=root, streaming_encoding=True, encoder_queue_maxsize=STEPS
        ),
        np.random.default_rng(0),
    )
    for episode in range(EPISODES):
        films = {name: camera_frames(2 * episode + n, STEPS, 480, 640) for n, name in enumerate(cameras)}
        for _ in range(STEPS):
            numbers = {name: random.random(14, "f4") for name in NUMBERS}
            dataset.add_frame(
                {**numbers, **{name: next(film) for name, film in films.items()}, "task": "fold"}
            )
        dataset.save_episode()
    dataset.finalize()
    return root


def ours(
    root: Path, offsets: dict[str, list[int]], size: tuple[int, int] | None = None, **options: object
) -> dx.Samples:
    takes = {
        name: dx.Take(name, own, size=size if name in CAMERAS else None) for name, own in offsets.items()
    }
    return dx.Samples(root, takes, **options)


def lerobot_at_its_best(root: Path, offsets: dict[str, list[int]], batches: int) -> float:
    """Seconds per batch with the best number of workers, once its values have been seen to equal ours."""
    times = {name: [offset / FPS for offset in own] for name, own in offsets.items()}
    theirs = LeRobotDataset(
        "local/v", root, delta_timestamps=times, video_backend="torchcodec", return_uint8=True
    )
    samples = ours(root, offsets, cache=None)
    for index, name in itertools.product((0, 777, 1201), offsets):
        expected = theirs[index][name]
        assert torch.equal(samples[index][name], expected.movedim(1, 3) if name in CAMERAS else expected)
    cores = os.cpu_count() or 1
    settings = [{}, *({"num_workers": n, **WORKERS} for n in (cores, cores + 1))]
    loaders = (DataLoader(theirs, BATCH, shuffle=True, **own) for own in settings)
    return min(per_batch(loader, batches, skipped=2 * loader.num_workers + 1) for loader in loaders)


def few_key_frames(root: Path) -> Iterator[Row]:
    """One episode of 722 frames in H.264 with 3 key frames, as in DROID."""
    feature = {"dtype": "video", "shape": (360, 640, 3), "names": ["height", "width", "channels"]}
    dataset = LeRobotDataset.create("local/d", 15, {CAMERAS[0]: feature | {"shape": (64, 64, 3)}}, root=root)
    for _ in range(722):
        dataset.add_frame({CAMERAS[0]: np.zeros((64, 64, 3), np.uint8), "task": "look"})
    on_a_thread(dataset.save_episode)
    dataset.finalize()
    with av.open(path := next(root.rglob("*.mp4")), "w") as video:
        stream = video.add_stream(
            "libx264",
            15,
            {"g": "250", "sc_threshold": "0", "preset": "veryfast", "crf": "16"},
            width=640,
            height=360,
        )
        for frame in [*map(av.VideoFrame.from_ndarray, camera_frames(0, 722, 360, 640)), None]:
            video.mux(stream.encode(frame))

    def one_pass() -> None:
        with av.open(path) as video:
            for frame in video.decode(video=0):
                frame.to_ndarray(format="rgb24")

    epoch = seconds(lambda: sum(1 for _ in dx.Samples(root, {CAMERAS[0]: [-1, 0]}).loader(BATCH)))
    yield costs(
        "The whole first epoch of an H.264 video with 3 key frames in 722",
        epoch,
        "decoding it once",
        seconds(one_pass),
        2,
    )


def run(folder: Path) -> Iterator[Row]:
    root, epoch = on_a_thread(write_with_lerobot, folder / "v", CAMERAS), EPISODES * STEPS // BATCH
    theirs = lerobot_at_its_best(root, OFFSETS, 16)
    yield faster(
        "Full size, without a cache",
        per_batch(ours(root, OFFSETS, cache=None).loader(BATCH), 40),
        "LeRobot",
        theirs,
        2.2,
    )
    loader = ours(root, OFFSETS, SIZE).loader(BATCH)
    yield faster(
        "Resized to 224 × 224, first epoch", per_batch(loader, epoch, skipped=0), "LeRobot", theirs, 3.5
    )
    yield faster("Resized to 224 × 224, later epochs", per_batch(loader, 10 * epoch), "LeRobot", theirs, 150)
    loader = ours(root, OFFSETS, SIZE, cache=dx.Cache(folder / "cache", jpeg_quality=90)).loader(BATCH)
    yield faster(
        "The same from a JPEG cache in a folder",
        per_batch(loader, 2 * epoch, skipped=epoch),
        "LeRobot",
        theirs,
        15,
    )
    root = write_with_lerobot(folder / "numbers", ())
    theirs = lerobot_at_its_best(root, NUMBERS, 60)
    yield faster(
        "States and actions only",
        per_batch(ours(root, NUMBERS).loader(BATCH), 40 * epoch),
        "LeRobot",
        theirs,
        40,
    )
    yield from few_key_frames(folder / "droid")
