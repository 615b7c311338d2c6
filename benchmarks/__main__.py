"""Run every benchmark, or those named, and print a Markdown table."""

import importlib
import os
import platform
import sys
import tempfile
from pathlib import Path

import torch

GROUPS = ("windows", "contexts", "recording", "formats", "audits", "motions", "explorer")


def main(names: list[str]) -> None:
    if unknown := set(names) - set(GROUPS):
        sys.exit(f"Unknown: {', '.join(sorted(unknown))}. Choose from {', '.join(GROUPS)}.")
    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    print(f"{os.cpu_count()} cores, {gpu}, Python {platform.python_version()}, PyTorch {torch.__version__}\n")
    print("| Measure | Result | Compared with | Ratio | Target | Met |\n|---|---|---|---|---|---|")
    for name in names or GROUPS:
        with tempfile.TemporaryDirectory(prefix="dynexplore-bench-") as folder:
            for row in importlib.import_module(f"benchmarks.{name}").run(Path(folder)):
                print(row, flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
