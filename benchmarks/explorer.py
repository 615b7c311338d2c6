"""The explorer: its first picture, and from a key to the page in a real JupyterLab."""

import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import dynexplore as dx
from benchmarks.measure import in_fresh_process, within
from tests.support.lab import open_tab, running_lab, settled, visible

# Milliseconds from a key press to the frame after `selector` has changed and any new picture is decoded.
PRESS = """async (layer, [key, selector]) => {
    const canvas = layer.parentElement, look = () => canvas.querySelector(selector).outerHTML;
    const before = look(), start = performance.now();
    layer.dispatchEvent(new KeyboardEvent("keydown", {key}));
    while (look() === before) await new Promise((done) => setTimeout(done));
    await canvas.querySelector("img").decode();
    await new Promise(requestAnimationFrame);
    return performance.now() - start;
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


def median_seconds(page: Any, keys: list[str], selector: str) -> float:
    settled(page)
    times = []
    for key in keys:
        times.append(visible(page, ".dx-timeline .dx-pointer").evaluate(PRESS, [key, selector]))
        page.wait_for_timeout(100)
    return statistics.median(times) / 1000


def run(folder: Path) -> Iterator[str]:
    many = write(folder / "many", 100_000, 20, per_shard=1000)
    job = f"explorer = explore({str(many)!r}); assert explorer.tab.canvas.image.value and not explorer.errors"
    first = in_fresh_process("from dynexplore import explore, TrajectoriesTab", job)
    yield within("Explorer: first picture, 100,000 trajectories", first["seconds"], 2)

    usual, long = write(folder / "usual", 20, 500), write(folder / "long", 3, 10**6)
    turns = ["ArrowDown", "ArrowDown", "ArrowUp", "ArrowUp"] * 3
    with running_lab(folder) as lab:
        with lab.notebook(f"import dynexplore as dx; dx.explore({str(usual)!r})") as page:
            yield within("Explorer: another trajectory", median_seconds(page, turns, "img"), 0.3)
            for title, what in (("Trajectories", "cursor"), ("Windows", "window"), ("Masks", "anchor")):
                open_tab(page, title)
                page.wait_for_timeout(3000)
                yield within(
                    f"Explorer: key to picture, {what}",
                    median_seconds(page, ["ArrowRight"] * 40, ".dx-cursor"),
                    0.05,
                )
        with lab.notebook(f"import dynexplore as dx; dx.explore({str(long)!r})") as page:
            yield within(
                "Explorer: another trajectory of a million steps", median_seconds(page, turns, "img"), 1
            )
