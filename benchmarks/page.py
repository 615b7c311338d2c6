"""Writing the results into the manual. A group's docstring is its title and its method."""

import os
import platform
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import psutil
import torch

from benchmarks.measure import Row

README = Path(__file__).parent.parent / "README.md"
PAGE = README.parent / "docs/performance.md"
INTRODUCTION = """# Performance

`make bench` writes this page. Each of our results is measured in the same run as what it is compared with, at that
peer's best settings. The machine is shared, so trust the ratios more than the times. A ratio is never below 1, and its
words say whether ours is faster or takes longer.

Times of sampling are per batch, with a warm page cache, after the values have been checked against the peer's or
against the arrays that were written. Memory is that of a fresh process, above its imports. The libraries are those
that the Makefile installs: Python 3.11 and PyTorch 2.13, or 3.12 and 2.14 beside LeRobot.
"""
MEASURED = re.compile(r"\n(?:Unless a section says otherwise, it was m|M)easured on (.*)\.\n")
# The README's words for a row and for its peer, and how its line on the page begins.
HEADLINES = [
    (
        "LeRobot video at 224 × 224, in the first epoch",
        "LeRobot's loader, at full size",
        "First epoch, with all defaults",
    ),
    ("The same in later epochs, from the cache", "The same", "Later epochs |"),
    ("The same without a cache, shuffled in blocks", "The same", "In blocks, without a cache"),
    ("The same without a cache, fully shuffled", "The same", "A full shuffle, without a cache"),
    ("Video with few key frames, as in DROID, in blocks", "The same", "Long groups in blocks"),
    ("A robomimic file with cameras", "robomimic's loader, with pictures on disk", "A robomimic file |"),
    ("The same", "robomimic's loader, with every sample in memory", "The same file |"),
    ("Windows for a dynamics model, on disk", "TorchRL", "Windows from disk, through"),
]


def machine() -> str:
    [processor, *_] = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or [
        platform.machine()
    ]
    gpu = f", {torch.cuda.get_device_name()}" if torch.cuda.is_available() else ""
    return f"{os.cpu_count()} cores ({processor.strip()}){gpu} and {psutil.virtual_memory().total / 2**30:.0f} GiB"


def publish(docstring: str, rows: Sequence[Row]) -> None:
    """Replace this group's section, or add it, and the README's table. The other sections stay as they are."""
    title, _, method = docstring.partition("\n")
    width = 4 if any(row.peer for row in rows) else 2
    lines = [("Measure", "Result", "Compared with", "Ratio"), ["---"] * 4, *rows]
    table = "".join(f"| {' | '.join(line[:width])} |\n" for line in lines)
    sections, headlines = (
        _sections() | {title.removesuffix("."): (table + method, machine())},
        headline_table(),
    )
    [(usual, _)] = Counter(where for _, where in sections.values()).most_common(1)
    parts = [
        f"## {name}\n\n{text}" + ("" if where == usual else f"\nMeasured on {where}.\n")
        for name, (text, where) in sections.items()
    ]
    PAGE.write_text(
        "\n".join([INTRODUCTION, f"Unless a section says otherwise, it was measured on {usual}.\n", *parts])
    )
    README.write_text(README.read_text().replace(headlines, headline_table()))


def headline_table() -> str:
    """The README's table of speeds, from the page."""
    rows = [(line, where) for text, where in _sections().values() for line in text.splitlines()]
    table = "| Batches of | Compared with | Ours is | Cores |\n|---|---|---|---|\n"
    for words, peer, start in HEADLINES:
        [(line, where)] = [row for row in rows if row[0].startswith(f"| {start}")]
        table += f"| {words} | {peer} | {line.split('|')[4].strip()} | {where.split()[0]} |\n"
    return table


def _sections() -> dict[str, tuple[str, str]]:
    """Each section's text and machine, by its title."""
    introduction, *sections = PAGE.read_text().split("\n## ")
    usual = MEASURED.findall(introduction)
    return {
        title: (MEASURED.sub("", text), [*MEASURED.findall(text), *usual][0])
        for title, _, text in (section.partition("\n\n") for section in sections)
    }
