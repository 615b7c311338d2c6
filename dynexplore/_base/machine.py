"""The machine's cores and memory, within the limits of this process's container."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

CGROUPS = Path("/sys/fs/cgroup")
# For each version of control groups: the file of the limit, that of the usage, and the page cache's entries.
MEMORY_FILES = {
    "memory.max": ("memory.current", ("active_file", "inactive_file")),
    "memory/memory.limit_in_bytes": ("memory.usage_in_bytes", ("total_active_file", "total_inactive_file")),
}


@cache
def cores() -> int:
    found = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = (int(words[0]) // int(words[1]) for words, _ in _limits("cpu.max"))
    return max(1, min([found, *quotas]))


@cache
def memory() -> int:
    found = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([found, *(int(words[0]) for name in MEMORY_FILES for words, _ in _limits(name))])


def available_memory() -> int:
    """What can still be taken without swapping or being killed. The page cache counts as free."""
    found = [memory()]
    with suppress(OSError):
        found.append(1024 * _number_after("MemAvailable:", Path("/proc/meminfo")))
    for name, (usage, reclaimable) in MEMORY_FILES.items():
        for words, group in _limits(name):
            with suppress(OSError):
                cached = sum(_number_after(key, group / "memory.stat") for key in reclaimable)
                found.append(int(words[0]) - int((group / usage).read_text()) + cached)
    return min(found)


def declared_ranks() -> int | None:
    """How many ranks are on this machine, if their launcher says."""
    return int(os.environ.get("LOCAL_WORLD_SIZE") or 0) or None


@contextmanager
def keeping_priority() -> Iterator[None]:
    """After the block, this thread and those that it started have the priority that this one had before."""
    if sys.platform != "linux":
        yield
        return
    policy, priority = os.sched_getscheduler(0), os.sched_getparam(0)
    others = _threads() - {threading.get_native_id()}
    try:
        yield
    finally:
        for thread in _threads() - others:
            with suppress(OSError):  # It has ended.
                os.sched_setscheduler(thread, policy, priority)


def _threads() -> set[int]:
    return {int(path.name) for path in Path("/proc/self/task").iterdir()}


def _number_after(word: str, path: Path) -> int:
    words = path.read_text().split()
    return int(words[words.index(word) + 1]) if word in words else 0


def _limits(name: str) -> Iterator[tuple[list[str], Path]]:
    """The words and the folder of a control group's setting, for this process's group and each above it."""
    ours = Path()
    with suppress(OSError):
        ours = Path(Path("/proc/self/cgroup").read_text().rpartition(":")[2].strip().lstrip("/"))
    for group in (ours, *ours.parents):
        with suppress(OSError):
            if (words := (path := CGROUPS / group / name).read_text().split())[0] != "max":
                yield words, path.parent
