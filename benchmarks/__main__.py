"""Run every benchmark, or those named, print each result beside its target, and publish them."""

import importlib.util
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.page import machine, publish

GROUPS = (
    "video",
    "blocks",
    "cameras",
    "operations",
    "opening",
    "windows",
    "contexts",
    "transitions",
    "store",
    "recording",
    "formats",
    "exports",
    "bags",
    "audits",
    "diagnosis",
    "examining",
    "motions",
    "explorer",
    "lerobot_train",
    "gpu",
    "training",
)
WITH_LEROBOT = ("video", "bags", "lerobot_train", "training")
PEERS = ".venv-peers/bin/python"


def main(names: list[str]) -> None:
    if unknown := set(names) - set(GROUPS):
        sys.exit(f"Unknown: {', '.join(sorted(unknown))}. Choose from {', '.join(GROUPS)}.")
    print(machine())
    for name in names or GROUPS:
        if name in WITH_LEROBOT and not importlib.util.find_spec("lerobot"):
            if not Path(PEERS).exists():
                sys.exit(f"The group {name} needs LeRobot. Install it, or run `make .venv-peers/ready`.")
            command = [PEERS, "-c", f"from benchmarks.__main__ import measure; measure({name!r})"]
            subprocess.run(command, check=True, env=os.environ | {"HF_HUB_OFFLINE": "1", "SVT_LOG": "1"})
        else:
            measure(name)


def measure(name: str) -> None:
    group, rows = importlib.import_module(f"benchmarks.{name}"), []
    with tempfile.TemporaryDirectory(prefix="dynexplore-bench-") as folder:
        for row in group.run(Path(folder)):
            verdict = "met" if row.is_met else "MISSED"
            print(" | ".join([*filter(None, row[:4]), f"target {row.target}", verdict]), flush=True)
            rows.append(row)
    if rows:
        publish(group.__doc__, rows)


if __name__ == "__main__":
    main(sys.argv[1:])
