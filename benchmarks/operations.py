"""Operations.

A batch has 64 samples, each with a state and a chunk of 50 actions, 14 wide and normalised by quantiles. It comes
through the loader, from the cache. The pictures are two cameras of 224 × 224. Relative actions keep two grippers
absolute, and relative poses are one hand's, with 6D rotations. The jobs take turns in one process, and each result is
the median of many means.
"""

import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import dynexplore as dx
from benchmarks.measure import Row, costs, medians

BATCH, CHUNK, LENGTH = 64, 50, 400
RELATIVE = [dx.ops.Relative("state", keep=[6, 13])]
POSES = [
    dx.ops.RelativePose("state", position=range(3), rotation=range(3, 6), form="rotvec"),
    dx.ops.Rotation(range(3, 6), "rotvec", "6d"),
]


def seconds_of(episodes: int, cameras: tuple[str, ...], together: int) -> list[float]:
    """Those of a batch with absolute actions, relative actions and relative poses."""
    random = np.random.default_rng(0)
    pictures = {name: random.integers(256, size=(LENGTH, 224, 224, 3), dtype="u1") for name in cameras}
    data = dx.from_episodes(
        [
            {name: random.random((LENGTH, 14), "f4") for name in ("state", "action")} | pictures
            for _ in range(episodes)
        ]
    )
    seen = {"state": dx.Take("state", 0, normalize="quantile"), **dict.fromkeys(cameras, 0)}
    samples = [
        dx.Samples(data, seen | {"action": dx.Take("action", range(CHUNK), ops=ops, normalize="quantile")})
        for ops in ([], RELATIVE, POSES)
    ]
    streams = [itertools.chain.from_iterable(itertools.repeat(own.loader(BATCH))) for own in samples]
    return medians(*(stream.__next__ for stream in streams), calls=3, together=together)


def run(folder: Path) -> Iterator[Row]:
    for kind, arguments in {
        "with pictures": (4, ("top", "wrist"), 25),
        "of numbers alone": (100, (), 625),
    }.items():
        absolute, relative, poses = seconds_of(*arguments)
        yield costs(f"A batch {kind}, with relative actions", relative, "absolute", absolute, 1.2)
        yield costs("The same with relative poses", poses, "absolute", absolute, 1.2)
