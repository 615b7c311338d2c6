"""Transitions.

There are a million steps in memory, with observations 17 and actions 6 wide. A batch is 256 transitions from
`presets.transitions`, through its loader. The plain code is `torch.randint` and five gathers, by indexing or by
`index_select`, whichever is faster. The jobs take turns in one process, and each result is the median of many means.
"""

import itertools
from collections import deque
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

import dynexplore as dx
from benchmarks.measure import Row, faster, medians

STEPS, LENGTH, BATCH, AT_ONCE = 1_000_000, 1000, 256, 1000


def compared(device: str) -> Row:
    random = np.random.default_rng(0)
    shapes = {"obs": (STEPS, 17), "action": (STEPS, 6), "reward": (STEPS,), "next_obs": (STEPS, 17)}
    arrays = {name: random.random(shape, "f4") for name, shape in shapes.items()}
    arrays["terminated"] = np.arange(STEPS) % LENGTH == LENGTH - 1
    data = dx.from_episodes(
        [{name: own[n : n + LENGTH] for name, own in arrays.items()} for n in range(0, STEPS, LENGTH)]
    )
    transitions = dx.presets.transitions(data, cache=dx.Cache(device))
    tensors = {name: torch.from_numpy(own).to(device) for name, own in arrays.items()}
    batch, indices = next(iter(transitions.loader(BATCH))), next(iter(transitions.order(BATCH)))
    assert all(batch[name].equal(own[indices]) for name, own in tensors.items())

    def drawn() -> Iterator[torch.Tensor]:
        return (torch.randint(STEPS, (BATCH,), device=device) for _ in itertools.count())

    streams = (
        itertools.chain.from_iterable(itertools.repeat(transitions.loader(BATCH))),
        ([own[rows] for own in tensors.values()] for rows in drawn()),
        ([own.index_select(0, rows) for own in tensors.values()] for rows in drawn()),
    )

    def job(stream: Iterator[object]) -> None:
        deque(itertools.islice(stream, AT_ONCE), maxlen=0)
        if device == "cuda":
            torch.cuda.synchronize()

    ours, *plain = (
        taken / AT_ONCE for taken in medians(*(lambda own=own: job(own) for own in streams), calls=4)
    )
    return faster(
        f"256 transitions on the {'GPU' if device == 'cuda' else 'CPU'}", ours, "plain code", min(plain), 1
    )


def run(folder: Path) -> Iterator[Row]:
    yield compared("cpu")
