"""Many episodes.

Both datasets are laid out as LeRobot writes them, with a state and an action of 14 channels. The v2 one has a file of
50 steps for each episode. The v3 one has 20,000 episodes and 5 million rows, with a row group for each episode. Its
results are CPU time, each in a set that was just opened and has read nothing yet.
"""

import time
from collections.abc import Callable, Iterator
from pathlib import Path

import dynexplore as dx
from benchmarks.measure import Row, costs, seconds, within
from tests.support.many_episodes import write_many

TAKES = {
    "state": dx.Take("observation.state", 0, normalize="mean_std"),
    "action": dx.Take("action", range(16), normalize="mean_std"),
}


def cpu_seconds(job: Callable[..., object], *arguments: object) -> float:
    start = time.process_time()
    job(*arguments)
    return time.process_time() - start


def many_files(folder: Path) -> Iterator[Row]:
    few, many = (write_many(folder / f"v2-{episodes}", [50] * episodes, 2) for episodes in (5000, 50_000))
    opening = seconds(lambda: dx.open_dataset(few))
    yield within("Opening LeRobot v2, 5,000 episodes", opening, 1)
    yield costs("Opening 50,000 episodes", seconds(lambda: dx.open_dataset(many)), "5,000", opening, 12)


def many_rows(folder: Path) -> Iterator[Row]:
    root, saved = write_many(folder / "v3", [250] * 20_000, 3), folder / "decisions.json"
    yield within(
        "Normalised `Samples` of LeRobot v3", cpu_seconds(dx.Samples, dx.open_dataset(root), TAKES), 3
    )
    yield within("Saving its decisions", cpu_seconds(dx.open_dataset(root).resplit().save, saved), 3)
    yield within("Reopening them", cpu_seconds(dx.open_dataset, saved), 3)


def run(folder: Path) -> Iterator[Row]:
    yield from many_files(folder)
    yield from many_rows(folder)
