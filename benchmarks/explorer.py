"""The explorer.

It runs in JupyterLab in headless Chromium, on the same cores as its kernel. A time runs from the key press to the
first display frame with the new content, and is a median. The next trajectory of the list is drawn ahead, while you
look at this one. The videos are AV1 at 30 frames a second.
"""

import json
import statistics
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import dynexplore as dx
from benchmarks.measure import Row, at_least, within
from benchmarks.workloads import camera_frames
from tests.support.lab import open_tab, running_lab, settled, visible
from tests.support.lerobot import write_video

# Milliseconds from a key press to the display frame after `selector` has changed and any new picture is decoded.
PRESS = """async (plot, [key, selector]) => {
    const part = () => plot.closest(".dx-main").querySelector(selector), before = part().outerHTML;
    const picture = plot.querySelector("img"), source = picture.src, start = performance.now();
    plot.dispatchEvent(new KeyboardEvent("keydown", {key}));
    while (part().outerHTML === before) await new Promise((done) => setTimeout(done));
    if (picture.src !== source) await picture.decode();
    await new Promise(requestAnimationFrame);
    return performance.now() - start;
}"""
# The different frames that are shown in each second of playback.
PLAY = """async (button) => {
    const caption = document.querySelector(".dx-caption [data-step]"), times = [];
    new MutationObserver(() => times.push(performance.now())).observe(caption, {attributeFilter: ["data-step"]});
    button.click();
    while (button.textContent !== "Play") await new Promise((done) => setTimeout(done, 200));
    return (times.length - 1) / (times.at(-1) - times[0]) * 1000;
}"""


def write(root: Path, trajectories: int, steps: int, per_shard: int = 64) -> Path:
    random = np.random.default_rng(0)
    walks = [random.normal(size=(steps + 1, 7)).cumsum(axis=0).astype("f4") for _ in range(5)]
    with dx.DynamicsShardWriter(root, {"dt": 0.02}, per_shard) as writer:
        for number in range(trajectories):
            q, qd, action = (walks[(number + shift) % 5] for shift in range(3))
            writer.add_trajectory(
                f"run_{number}",
                {"q": q, "qd": qd},
                {"action": action[1:]},
                split="train",
                metadata={"seed": number},
            )
    return root


def write_films(root: Path) -> Path:
    """Ten seconds of two 480 x 640 cameras as LeRobot video, in its writer's default codec and key frames."""
    cameras, steps = ("top", "wrist"), np.arange(300)
    features = {name: {"dtype": "video", "shape": [480, 640, 3]} for name in cameras}
    features |= {
        "action": {"dtype": "float32", "shape": [1]},
        "episode_index": {"dtype": "int64", "shape": [1]},
    }
    paths = {
        "data_path": "data/{episode_index}.parquet",
        "video_path": "videos/{video_key}/{episode_index}.mp4",
    }
    for folder in ("meta", "data"):
        (root / folder).mkdir(parents=True)
    (root / "meta/info.json").write_text(json.dumps({"fps": 30, "features": features, **paths}))
    (root / "meta/episodes.jsonl").write_text(json.dumps({"episode_index": 0, "length": len(steps)}))
    pq.write_table(
        pa.table({"action": np.sin(steps / 20, dtype="f4"), "episode_index": 0 * steps}),
        root / "data/0.parquet",
    )
    for seed, name in enumerate(cameras):
        frames = camera_frames(seed, len(steps), 480, 640)
        write_video(
            root / f"videos/{name}/0.mp4", frames, "libsvtav1", {"g": "2", "crf": "30", "preset": "12"}, 30
        )
    return root


def median_seconds(page: Any, keys: list[str], selector: str) -> float:
    settled(page)
    page.wait_for_timeout(3000)
    times = []
    for key in keys:
        times.append(visible(page, ".dx-plot").evaluate(PRESS, [key, selector]))
        page.wait_for_timeout(300)
    return statistics.median(times) / 1000


def run(folder: Path) -> Iterator[Row]:
    many, films = write(folder / "many", 100_000, 20, per_shard=1000), write_films(folder / "films")
    usual, long = write(folder / "usual", 20, 500), write(folder / "long", 9, 10**6)
    steps, down, up = ["ArrowRight"] * 40, ["ArrowDown"] * 15, ["ArrowUp"] * 15
    opening = (
        "import dynexplore as dx; explorer = dx.explore({!r}); explorer.open_tab('Trajectories'); explorer"
    )
    with running_lab(folder) as lab:
        with lab.notebook(opening.format(str(usual))) as page:
            yield within(
                "Moving the cursor, with its values", median_seconds(page, steps, ".dx-cursor"), 0.016
            )
            yield within("Going to the next trajectory", median_seconds(page, down, ".dx-picture"), 0.08)
            # Only the last few pictures are kept, so most of these are drawn when they are asked for.
            yield within("Going to any other trajectory", median_seconds(page, up, ".dx-picture"), 0.08)
            open_tab(page, "Masks")
            visible(page, ".dx-masks table").wait_for()
            yield within(
                "Showing the masks of another sample", median_seconds(page, steps, ".dx-masks"), 0.03
            )
        with lab.notebook(opening.format(str(long))) as page:
            yield within(
                "Going to a trajectory of a million steps",
                median_seconds(page, down[:8], ".dx-picture"),
                1,
            )
        with lab.notebook(opening.format(str(films))) as page:
            settled(page)
            page.wait_for_timeout(5000)
            yield at_least(
                "Playing two 480 × 640 videos, in frames a second",
                page.locator(".dx-play").evaluate(PLAY),
                29.5,
            )
        with lab.notebook(
            "from dynexplore import explore, OverviewTab; print('imported')", f"explore({str(many)!r})"
        ) as page:
            page.get_by_text("imported", exact=True).wait_for()
            start = time.perf_counter()
            page.keyboard.press("Shift+Enter")
            page.locator(".dx-band-plot img[src]").wait_for()
            yield within("Opening the overview of 100,000 trajectories", time.perf_counter() - start, 2)
