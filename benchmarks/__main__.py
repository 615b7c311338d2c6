"""Run every benchmark, or those named, and print a Markdown table."""

import importlib.util
import os
import platform
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

GROUPS = (
    "video",
    "cameras",
    "windows",
    "contexts",
    "store",
    "recording",
    "formats",
    "audits",
    "motions",
    "explorer",
    "gpu",
)
PEERS = ".venv-peers/bin/python"


def main(names: list[str]) -> None:
    if unknown := set(names) - set(GROUPS):
        sys.exit(f"Unknown: {', '.join(sorted(unknown))}. Choose from {', '.join(GROUPS)}.")
    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    print(f"{os.cpu_count()} cores, {gpu}, Python {platform.python_version()}, PyTorch {torch.__version__}\n")
    print("| Measure | Result | Compared with | Ratio | Target | Met |\n|---|---|---|---|---|---|")
    for name in names or GROUPS:
        if name == "video" and not importlib.util.find_spec("lerobot"):
            command = [PEERS, "-c", "from benchmarks.__main__ import measure; measure('video')"]
            subprocess.run(command, check=True, env=os.environ | {"HF_HUB_OFFLINE": "1", "SVT_LOG": "1"})
        else:
            measure(name)


def measure(name: str) -> None:
    with tempfile.TemporaryDirectory(prefix="dynexplore-bench-") as folder:
        for row in importlib.import_module(f"benchmarks.{name}").run(Path(folder)):
            print(row, flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
