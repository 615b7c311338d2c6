"""The explorer.

It runs in JupyterLab in headless Chromium, which decodes in software on the same cores as its kernel. A time runs from
the key press to the first display frame with the new content, and is a median. "Any other trajectory" is one
that was not sent ahead. The videos are AV1 at 30 frames a second. Memory is the resident size of the kernel, and the
proportional size of all the browser's processes once it has collected its garbage.
"""

import json
import statistics
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

import dynexplore as dx
from benchmarks.measure import Row, at_least, megabytes, within
from benchmarks.workloads import camera_frames
from tests.support.lab import Desk, open_tab, running_lab, settled
from tests.support.lerobot import write_video

CAMERAS = ("top", "left", "right")
TRAJECTORIES = "explorer.open_tab('Trajectories')"
SENT = "explorer.state.measuring.wait(); explorer.window.sender.wait()"
# What is on show, as a text that changes once it is new and complete. It is null until then.
SHOWN = {
    "cursor": "root.querySelector('.dx-plot').dataset.step",
    "plot": "root.querySelector('.dx-absent') ? null : root.querySelector('.dx-title > b').textContent",
    "masks": "root.querySelector('.dx-masks').innerHTML",
    "pictures": "root.querySelector('.dx-late, .dx-absent') ? null : root.querySelector('.dx-title > b').textContent",
    "playing": """[...root.querySelectorAll('.dx-camera')].every((own) => own.querySelector('video')?.paused === false)
        && !root.querySelector('.dx-late') ? root.querySelector('.dx-title > b').textContent : null""",
}
# Milliseconds from a key to the display frame after what is on show has changed. In place of a key, an ID and a step
# stand for a click on a link to that place, as the Overview and the Gallery have.
PRESS = """async (root, key) => {
    const shown = () => %s, before = shown(), start = performance.now();
    if (Array.isArray(key)) {
        const link = root.appendChild(document.createElement("a"));
        link.dataset.open = JSON.stringify(key);
        link.click();
        link.remove();
    } else {
        root.dispatchEvent(new KeyboardEvent("keydown", {key, bubbles: true}));
    }
    await null;
    while ([null, before].includes(shown())) await new Promise((done) => setTimeout(done));
    await new Promise(requestAnimationFrame);
    return performance.now() - start;
}"""
# Plays to the end. Gives the frames a second of the camera that showed the fewest, and the seconds that it all took.
PLAY = """async (root) => {
    const times = [...root.querySelectorAll("video")].map((video) => {
        const own = [];
        function watch(now, {presentedFrames}) {
            own.push([now, presentedFrames]);
            video.requestVideoFrameCallback(watch);
        }
        video.requestVideoFrameCallback(watch);
        return own;
    });
    const button = root.querySelector(".dx-play"), start = performance.now();
    button.click();
    await null;
    while (button.textContent !== "Play" || root.querySelector(".dx-late")) {
        await new Promise((done) => setTimeout(done, 20));
    }
    const rates = times.map((own) => (1000 * (own.at(-1)[1] - own[0][1])) / (own.at(-1)[0] - own[0][0]));
    return [Math.min(...rates), (performance.now() - start) / 1000];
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


def write_videos(root: Path, episodes: int, length: int) -> Path:
    """Three 480 x 640 cameras as LeRobot video, in its writer's default codec. All episodes share their bytes."""
    steps = np.arange(length)
    features = {name: {"dtype": "video", "shape": [480, 640, 3]} for name in CAMERAS}
    features |= {
        "action": {"dtype": "float32", "shape": [1]},
        "episode_index": {"dtype": "int64", "shape": [1]},
    }
    paths = {
        "data_path": "data/{episode_index}.parquet",
        "video_path": "videos/{video_key}/{episode_index}.mp4",
    }
    for folder in ("meta", "data", *(f"videos/{name}" for name in CAMERAS)):
        (root / folder).mkdir(parents=True)
    (root / "meta/info.json").write_text(json.dumps({"fps": 30, "features": features, **paths}))
    lines = (json.dumps({"episode_index": number, "length": length}) for number in range(episodes))
    (root / "meta/episodes.jsonl").write_text("\n".join(lines))
    options = {"g": "2", "crf": "30", "preset": "12"}
    write_video(video := root / "video.mp4", camera_frames(0, length, 480, 640), "libsvtav1", options, 30)
    for number in range(episodes):
        table = pa.table(
            {"action": np.sin(steps / 20 + number, dtype="f4"), "episode_index": 0 * steps + number}
        )
        pq.write_table(table, root / f"data/{number}.parquet")
        for name in CAMERAS:
            (root / f"videos/{name}/{number}.mp4").hardlink_to(video)
    return root


def median_seconds(page: Any, keys: list[Any], shown: str, pause_ms: int = 300) -> float:
    settled(page)
    times = []
    for key in keys:
        page.wait_for_timeout(pause_ms)
        times.append(page.locator(".dx").evaluate(PRESS % SHOWN[shown], key))
    return statistics.median(times) / 1000


def open_review(desk: Desk, data: Path) -> Any:
    """Once the background's measuring is over, as it is for most of a long review."""
    page = desk.explore(repr(str(data)), "if 'explorer' in globals(): explorer.close()", TRAJECTORIES)
    page.set_viewport_size({"width": 1366, "height": 768})
    desk.ask("None", SENT)
    page.locator(".dx").evaluate("(root) => root.scrollIntoView()")
    page.locator(".dx-facts > b").click()
    return page


def signals(desk: Desk, folder: Path) -> Iterator[Row]:
    page = open_review(desk, write(folder / "usual", 800, 500))
    steps, far = ["ArrowRight"] * 30, [[f"run_{50 * number}", 0] for number in range(2, 15)]
    yield within("Moving the cursor, with its values", median_seconds(page, steps, "cursor", 100), 0.017)
    yield within("Going to the next trajectory", median_seconds(page, ["ArrowDown"] * 15, "plot"), 0.08)
    yield within("Going to any other trajectory", median_seconds(page, far, "plot", 600), 0.08)
    open_tab(page, "Masks")
    yield within("Showing the masks of another sample", median_seconds(page, steps, "masks", 100), 0.03)
    page = open_review(desk, write(folder / "long", 9, 10**6))
    desk.ask("None", "explorer.tab.budget = 0; explorer.step = 1; explorer.step = 0")
    yield within(
        "Going to a trajectory of a million steps", median_seconds(page, ["ArrowDown"] * 8, "plot"), 1
    )


def playback(desk: Desk, folder: Path) -> Iterator[Row]:
    page = open_review(desk, write_videos(folder / "videos", 2, 300))
    with desk.busy(folder):
        page.locator(".dx").evaluate("(root) => root.scrollIntoView()")
        rate, _ = page.locator(".dx").evaluate(PLAY)
        yield at_least("Playing three 480 × 640 videos while a cell runs, in frames a second", rate, 29.5)
        page.locator(".dx-speed").select_option("4")
        page.keyboard.press("Home")
        page.wait_for_timeout(500)
        yield within(
            "Playing ten seconds of them at 4×, to the last picture",
            page.locator(".dx").evaluate(PLAY)[1],
            2.75,
        )
        page.locator(".dx-speed").select_option("1")


def review(desk: Desk, folder: Path) -> Iterator[Row]:
    page = open_review(desk, write_videos(folder / "review", 1000, 60))
    kernel = psutil.Process(desk.ask("os.getpid()", "import os"))

    def memory() -> np.ndarray:
        page.context.new_cdp_session(page).send("HeapProfiler.collectGarbage")
        page.wait_for_timeout(1000)
        browser = [own for own in psutil.Process().children(recursive=True) if "chrom" in own.name()]
        return np.array([kernel.memory_info().rss, sum(own.memory_full_info().pss for own in browser)])

    yield within(
        "From a label key to the next three videos playing",
        median_seconds(page, ["1"] * 20, "playing", 1000),
        0.1,
    )
    median_seconds(page, ["1"] * 180, "playing", 0)
    before = memory()
    median_seconds(page, ["1"] * 300, "playing", 0)
    for name, growth in zip(("kernel", "browser"), (memory() - before).tolist(), strict=True):
        yield within(
            f"Growth of the {name}'s memory from the 200th reviewed episode to the 500th",
            growth,
            100e6,
            megabytes,
        )
    far = [[str(550 + 50 * number), 0] for number in range(9)]
    yield within(
        "Going to any other trajectory, up to its three pictures",
        median_seconds(page, far, "pictures", 2000),
        0.3,
    )


def run(folder: Path) -> Iterator[Row]:
    with running_lab(folder) as lab, lab.notebook(*Desk.CELLS, run=0) as page:
        desk = Desk(lab, page)
        for part in (signals, playback, review):
            yield from part(desk, folder)
        many = write(folder / "many", 100_000, 20, per_shard=1000)
        desk.ask("explorer.close()")
        start = time.perf_counter()
        desk.run(f"display(dx.explore({str(many)!r}))", 0)
        page.locator(".dx-band-plot img[src]").wait_for()
        yield within("Opening the overview of 100,000 trajectories", time.perf_counter() - start, 2)
