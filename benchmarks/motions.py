"""Motion libraries.

The library has 2 GB, in four shards of 5,000 motions.
"""

from collections.abc import Iterator
from pathlib import Path

import torch

from benchmarks.measure import Row, in_fresh_process, megabytes, within


def run(folder: Path) -> Iterator[Row]:
    poses = torch.rand(1_750_000, 24, 3)
    for shard in range(4):
        torch.save(
            {"gts": poses, "motion_files": [f"{shard}/{n}.npy" for n in range(5000)]},
            folder / f"lib_{shard}.pt",
        )
    assert sum(path.stat().st_size for path in folder.iterdir()) > 2e9
    source = (str(folder / "lib_slurmrank.pt"), None, "elsewhere.pt", [])
    job = f"assert MotionIndex.from_sources([{source!r}]).num_motions == 20_000"
    yield within(
        "Peak memory of indexing it",
        in_fresh_process("from dynexplore import MotionIndex", job)["peak"],
        100e6,
        megabytes,
    )
