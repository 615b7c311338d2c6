"""``audit_dataset`` on workload W, and on ten times as many distinct trajectories."""

from collections.abc import Iterator
from pathlib import Path

import dynexplore as dx
from benchmarks.measure import costs, in_fresh_process, megabytes, within
from benchmarks.workloads import workload_w


def audited(root: Path, times: int) -> dict[str, float]:
    """One planted copy must be the only finding."""
    w = workload_w()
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


def run(folder: Path) -> Iterator[str]:
    small, large = audited(folder / "w", 1), audited(folder / "w10", 10)
    yield within("`audit_dataset` on W", small["seconds"], 10)
    yield costs("`audit_dataset` on W × 10", large["seconds"], "W", small["seconds"], 12)
    yield within("`audit_dataset` on W × 10, peak memory", large["peak"], 1e9, megabytes)
