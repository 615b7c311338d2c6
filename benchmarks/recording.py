"""Recording.

The episodes that are finished have 20 steps. The live engine holds the data of the contexts above.
"""

import itertools
from collections.abc import Iterator
from pathlib import Path

import torch

import dynexplore as dx
from benchmarks.contexts import SCHEMA, checked, resident
from benchmarks.measure import Row, costs, medians, seconds, within
from benchmarks.workloads import context_episodes

ROWS = 4096


def episodes() -> Iterator[object]:
    return itertools.cycle(context_episodes())


def finishing(root: Path, rows: int = 2048, steps: int = 20) -> float:
    context = dx.EpisodeContext(rows)
    with dx.EpisodeRecorder(context, dx.DynamicsShardWriter(root, {})) as recorder:
        with context.reset():
            recorder.start({"q": torch.rand(rows, 12)})
        for _ in range(steps):
            recorder.step({"action": torch.rand(rows, 6)}, {"q": torch.rand(rows, 12)})
        taken = seconds(recorder.finish)
    assert len(dx.open_dataset(root)) == rows
    return taken


def run(folder: Path) -> Iterator[Row]:
    yield within("Finishing 2,048 episodes at once", finishing(folder / "store"), 0.15)
    context, accepted = dx.EpisodeContext(ROWS), torch.arange(ROWS) % 10 != 0
    with context.reset():
        pass

    def check() -> None:
        with context.check("reach", torch.arange(ROWS)) as finish:
            finish(accepted=accepted, metadata={"limit": 0.5, "joints": [1, 2, 3]}, reasons="too far")

    [taken] = medians(check)
    assert torch.equal(context.filter_recordable(), accepted.nonzero()[:, 0])
    yield within("One `check` over 4,096 rows", taken, 0.002)

    data = context_episodes()
    cfg = dx.OnlineDataEngineCfg(*data.shape, refill_policy="manual")
    with dx.OnlineDataEngine(episodes, cfg) as engine:
        live = checked(dx.OnlineDataSource(engine, schema=SCHEMA), data)
        ours, plain = medians(live, checked(resident(data), data), calls=100)
    yield costs("Contexts from a live engine", ours, "from memory", plain, 1.5)
