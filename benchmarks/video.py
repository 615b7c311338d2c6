"""LeRobot video.

The dataset is from LeRobot 0.7.1's own writer and defaults: 24 episodes of 415 steps, with two 480 × 640 AV1 cameras
that pan over a synthetic scene with noise. Three episodes are encoded, and repeated by LeRobot's merge. The one with
long groups has 24 episodes of 722 steps in 360 × 640 H.264, with a key frame every 250, as in DROID. A sample is 2
frames of each camera at 224 × 224, 2 states and 16 actions, and a batch is 64. Results are in samples a second.

LeRobot runs with torchcodec, uint8 and the better of two numbers of workers. It resizes nothing, and its start is not
timed. Ours is, in a whole epoch. The limit is plain PyAV, decoding and resizing each frame once and in order, in one
process per core. All run in LeRobot's environment, one after the other.
"""

import os
import resource
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import simplejpeg

import dynexplore as dx
from benchmarks.measure import Row, outpaces, per_batch, share_of, within
from benchmarks.video_data import (
    BATCH,
    CAMERAS,
    lerobot_loaders,
    long_groups,
    on_every_core,
    ours,
    plain_decoding,
    short_groups,
    write_episodes,
)


def lerobot_at_its_best(root: Path, batches: int, cameras: tuple[str, ...] = CAMERAS) -> float:
    """It is timed over whole turns of its workers, after the batches that they had ready."""
    return max(
        BATCH / per_batch(loader, batches * max(1, loader.num_workers), skipped=2 * loader.num_workers)
        for loader in lerobot_loaders(root, cameras)
    )


def epoch(loader: Iterable[dict], most_seconds: float = 60) -> tuple[float, float]:
    """The samples a second, and the seconds to the first batch."""
    began, first, samples = time.perf_counter(), 0, 0
    for batch in loader:
        first, samples = first or time.perf_counter() - began, samples + len(batch["step"])
        if time.perf_counter() - began > most_seconds:
            break
    return samples / (time.perf_counter() - began), first


def cpu_seconds() -> list[float]:
    """Of this process, and of its children that have ended."""
    return [sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]


def plain_jpeg(core: int, pictures: list[bytes]) -> int:
    return sum(simplejpeg.decode_jpeg(picture).ndim == 3 for _ in range(60) for picture in pictures)


def with_a_cache(root: Path, folder: Path, theirs: float, limit: float) -> Iterator[Row]:
    loader, before = ours(root).loader(BATCH), cpu_seconds()
    first, latency = epoch(loader)
    own, decoders = (after - earlier for after, earlier in zip(cpu_seconds(), before, strict=True))
    yield outpaces("First epoch, with all defaults", first, "LeRobot", theirs, 3)
    yield share_of("The same", first, "the limit", limit, 0.8)
    yield within("Its first batch", latency, 2)
    yield within(
        "The training process's share of its CPU time", own / (own + decoders), 0.15, "{:.0%}".format
    )
    later = max(epoch(loader)[0] for _ in range(3))
    yield outpaces("Later epochs", later, "LeRobot", theirs, 50)
    frames = next(iter(loader))[CAMERAS[0]].flatten(0, 1).numpy()

    epoch(ours(root, cache=dx.Cache(folder / "plain")).loader(BATCH))
    os.sync()
    loader = ours(root, cache=dx.Cache(folder / "plain")).loader(BATCH)
    yield share_of(
        "Later epochs from a folder", max(epoch(loader)[0] for _ in range(3)), "memory", later, 0.5
    )

    loader = ours(root, cache=dx.Cache(folder / "jpeg", jpeg_quality=90)).loader(BATCH)
    epoch(loader)
    pictures = [simplejpeg.encode_jpeg(frame, 90, colorsubsampling="420") for frame in frames]
    decoding = on_every_core(plain_jpeg, pictures) / 4
    yield share_of("From a folder of JPEG", epoch(loader)[0], "decoding them on all cores", decoding, 0.8)


def in_blocks(name: str, root: Path, theirs: float, limit: float, target: float) -> Iterator[Row]:
    loader = ours(root, cache=None).loader(BATCH, shuffle="blocks")
    speed, _ = epoch(loader)
    yield outpaces(f"{name}, without a cache", speed, "LeRobot", theirs, target)
    yield share_of("The same", speed, "the limit", limit, 0.75)
    per_step = 2 * loader.profile()["decoded_per_frame"].item()  # A sample has 2 frames of each camera.
    yield within("Its frames decoded per step and camera", per_step, 1.25, "{:.2f}".format)


def run(folder: Path) -> Iterator[Row]:
    root = short_groups(folder)
    theirs, limit = lerobot_at_its_best(root, 6), on_every_core(plain_decoding, root) / len(CAMERAS)
    yield from with_a_cache(root, folder, theirs, limit)
    shuffled, _ = epoch(ours(root, cache=None).loader(BATCH), 14)
    yield outpaces("A full shuffle, without a cache", shuffled, "LeRobot", theirs, 1.3)
    yield from in_blocks("In blocks", root, theirs, limit, 2)

    root = long_groups(folder)
    theirs, limit = lerobot_at_its_best(root, 1), on_every_core(plain_decoding, root) / len(CAMERAS)
    yield outpaces(
        "Long groups: the first epoch, with all defaults",
        epoch(ours(root).loader(BATCH))[0],
        "LeRobot",
        theirs,
        20,
    )
    yield from in_blocks("Long groups in blocks", root, theirs, limit, 20)

    root = write_episodes(folder / "numbers", (), 24, 415, (0, 0))
    loader = ours(root, cameras=()).loader(BATCH)
    yield outpaces(
        "States and actions only",
        BATCH / per_batch(loader, 5000),
        "LeRobot",
        lerobot_at_its_best(root, 30, ()),
        40,
    )
