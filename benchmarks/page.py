"""Writing the results into the manual. A group's docstring is its title and its method."""

import os
import platform
import re
from collections.abc import Sequence
from pathlib import Path

import psutil
import torch

from benchmarks.measure import Row

PAGE = Path(__file__).parent.parent / "docs/performance.md"
INTRODUCTION = """# Performance

`make bench` writes this page. Each of our results is measured in the same run as what it is compared with, at that
peer's best settings. The machine is shared, so trust the ratios more than the times.

Times of sampling are per batch, with a warm page cache, after the values have been checked against the peer's or
against the arrays that were written. Memory is that of a fresh process, above its imports.
"""


def machine() -> str:
    [processor, *_] = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or [
        platform.machine()
    ]
    gpu = f", {torch.cuda.get_device_name()}" if torch.cuda.is_available() else ""
    return (
        f"{os.cpu_count()} cores ({processor.strip()}){gpu}, {psutil.virtual_memory().total / 2**30:.0f} GiB, "
        f"Python {platform.python_version()}, PyTorch {torch.__version__.partition('+')[0]}"
    )


def publish(docstring: str, rows: Sequence[Row]) -> None:
    """Replace this group's section, or add it. The others stay as they are."""
    title, _, method = docstring.partition("\n")
    width = 4 if any(row.peer for row in rows) else 2
    lines = [("Measure", "Result", "Compared with", "Ratio"), ["---"] * 4, *rows]
    table = "".join(f"| {' | '.join(line[:width])} |\n" for line in lines)
    sections = dict(re.findall(r"^## (.*?)\n\n(.*?)(?=\n## |\Z)", PAGE.read_text(), re.DOTALL | re.MULTILINE))
    sections[title.removesuffix(".")] = f"{table}{method}\nMeasured on {machine()}.\n"
    PAGE.write_text("\n".join([INTRODUCTION, *(f"## {name}\n\n{text}" for name, text in sections.items())]))
