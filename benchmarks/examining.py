"""Auditing cameras, and finding like moments.

Each episode has 100 steps, and two H.264 cameras of 240 × 320. Every picture is decoded. Memory is that of the main
process. The search is through 1,000 trajectories of 1,000 steps, once they are indexed.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

import dynexplore as dx
from benchmarks.measure import Row, costs, in_fresh_process, medians, megabytes, within
from data_samples.make_troubled import TOP, WRIST, demonstration
from tests.support.lerobot import edit_info, write_video
from tests.support.many_episodes import write_many

STEPS, HEIGHT, WIDTH = 100, 240, 320


def audited(root: Path, episodes: int) -> dict[str, float]:
    write_many(root, [STEPS] * episodes, 2, (TOP, WRIST))
    edit_info(
        root, lambda info: [info["features"][name].update(shape=[HEIGHT, WIDTH, 3]) for name in (TOP, WRIST)]
    )
    for name in (TOP, WRIST):
        frames = np.resize(demonstration(0)[name], (STEPS, 72, 96, 3))
        write_video(
            video := root / f"{name}.mp4",
            (np.asarray(Image.fromarray(f).resize((WIDTH, HEIGHT))) for f in frames),
        )
        for path in root.glob(f"videos/*/{name}/*.mp4"):
            path.unlink()
            path.hardlink_to(video)
    job = f"assert not any('were examined' in note for note in audit_dataset({str(root)!r}, progress=False).notes)"
    return in_fresh_process("from dynexplore import audit_dataset", job)


def searched(name: str, rows: np.ndarray) -> float:
    data = dx.from_episodes([{name: own} for own in rows])
    dx.similar(data, "0", 0, by=name, progress=False)
    return medians(lambda: dx.similar(data, "500", 500, by=name), rounds=1, calls=3)[0]


def run(folder: Path) -> Iterator[Row]:
    small, large = audited(folder / "small", 100), audited(folder / "large", 1000)
    yield within("Auditing 1,000 episodes with two cameras", large["seconds"], 300)
    yield costs("The same", large["seconds"], "100 episodes", small["seconds"], 12)
    yield costs("Peak memory of that", large["peak"], "100 episodes", small["peak"], 10, megabytes)
    random = np.random.default_rng(0)
    states, pictures = (
        random.random((1000, 1000, 14), np.float32),
        random.integers(256, size=(1000, 1000, 8, 8, 3), dtype=np.uint8),
    )
    yield within("`similar` in a million steps, by the state", searched("state", states), 1)
    yield within("`similar` in a million steps, by a camera", searched("image", pictures), 1)
