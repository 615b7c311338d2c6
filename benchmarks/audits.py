"""The audit.

The store is that of the windows above, with one planted copy, which must be the only finding.
"""

from collections.abc import Iterator
from pathlib import Path

import dynexplore as dx
from benchmarks.measure import Row, costs, in_fresh_process, megabytes, within
from benchmarks.workloads import window_arrays


def audited(root: Path, times: int) -> dict[str, float]:
    """One planted copy must be the only finding."""
    w = window_arrays()
    with dx.DynamicsShardWriter(root, {}) as writer:
        for number in range(4000 * times + 1):
            lap, row = divmod(number % (4000 * times), 4000)
            writer.add_trajectory(
                str(number), *({name: a[row] + lap for name, a in kind.items()} for kind in w.values())
            )
    job = (
        f"assert [f.other_steps for f in audit_dataset({str(root)!r}, progress=False).findings] == [(0, 99)]"
    )
    return in_fresh_process("from dynexplore import audit_dataset", job)


def run(folder: Path) -> Iterator[Row]:
    small, large = audited(folder / "w", 1), audited(folder / "w10", 10)
    yield within("Auditing 4,000 trajectories", small["seconds"], 10)
    yield costs("Auditing 40,000", large["seconds"], "4,000", small["seconds"], 12)
    yield within("Peak memory of that", large["peak"], 1e9, megabytes)
