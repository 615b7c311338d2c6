"""Finding poor demonstrations.

[Quality](quality.md#how-well-it-works) has the method of both experiments. No threshold was set on these seeds.
The rows on public data need `DYNEXPLORE_TEST_DATA`.
"""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import dynexplore as dx
from benchmarks import cloning, planting
from benchmarks.measure import Row

PLANTINGS, CLONINGS = range(100, 110), range(10, 15)


def percent(share: float) -> str:
    return f"{share:.0%}"


def sound_sets() -> Iterator[tuple[str, list[planting.Episode]]]:
    yield "a simulated table with a camera and two tasks", planting.table_top(100)
    yield "the MuJoCo expert", [cloning.demonstration(100_000 + number) for number in range(200)]
    if "DYNEXPLORE_TEST_DATA" in os.environ:
        folder = Path(os.environ["DYNEXPLORE_TEST_DATA"])
        yield "Push-T's last 103 demonstrations", planting.push_t(folder)[103:]
        yield "D4RL's maze", planting.public(folder / "real/d4rl/maze2d-umaze", "observations", "actions")
        groot = (
            folder / "demonstrations/groot-sim",
            "observation.state",
            "action",
            "observation.images.ego_view",
        )
        yield "GR00T's demonstrations, in pieces", planting.public(*groot, piece=60)


def detection(name: str, sound: list[planting.Episode]) -> Row:
    found = []
    for seed in PLANTINGS:
        data, planted = planting.plant(sound, seed)
        table = dx.quality(data, progress=False).assign(length=np.abs(data.lengths - np.median(data.lengths)))
        shuffled = table.sample(frac=1, random_state=seed)  # So that ties favour none.
        tops = {
            by: shuffled[by].nlargest(round(0.15 * len(data))).index
            for by in ("suspicion", "outlier", "length")
        }
        found += [{by: id in top for by, top in tops.items()} for id in planted]
    shares = pd.DataFrame(found).mean()
    measure = f"Faults in the top 15%: {name} ({len(found)} planted)"
    peers = f"by `outlier`: {percent(shares['outlier'])}; by length: {percent(shares['length'])}"
    return Row(measure, percent(shares["suspicion"]), peers, "", "90%", shares["suspicion"] >= 0.9)


def cleaning() -> Iterator[Row]:
    torch.set_num_threads(1)
    results = pd.DataFrame([cloning.experiment(seed) for seed in CLONINGS])
    means = results.mean()
    for way, words in {
        "sound": "from sound demonstrations",
        "spoiled": "with a quarter of them spoiled",
        "cleaned": "without those that are flagged",
        "thinned": "without as many, chosen at random",
    }.items():
        spread = f"seeds: {percent(results[way].min())} to {percent(results[way].max())}"
        yield Row(f"A clone's success, {words}", percent(means[way]), spread, "", "none", True)
    won = (means["cleaned"] - means["spoiled"]) / (means["sound"] - means["spoiled"])
    flagged = f"flagged: {means['caught']:.1f} of 30 spoiled, {means['lost']:.1f} of 90 sound"
    yield Row("Of the lost success, cleaning wins back", percent(won), flagged, "", "80%", won >= 0.8)


def run(_: Path) -> Iterator[Row]:
    yield from (detection(name, sound) for name, sound in sound_sets())
    yield from cleaning()
