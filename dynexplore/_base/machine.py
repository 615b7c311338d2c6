"""This process's share of the machine, counting its container's limits and the other ranks on it."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

CGROUPS = Path("/sys/fs/cgroup")


@cache
def cores() -> int:
    found = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = (int(words[0]) // int(words[1]) for words in _limits("cpu.max"))
    return max(1, min([found, *quotas]) // _local_ranks())


def memory() -> int:
    found = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limits = [
        int(words[0]) for name in ("memory.max", "memory/memory.limit_in_bytes") for words in _limits(name)
    ]
    return min([found, *limits]) // _local_ranks()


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


def _local_ranks() -> int:
    return max(1, int(os.environ.get("LOCAL_WORLD_SIZE", 1)))


def _limits(name: str) -> Iterator[list[str]]:
    """The words of a control group's setting, for this process's group and each above it that sets one."""
    ours = Path()
    with suppress(OSError):
        ours = Path(Path("/proc/self/cgroup").read_text().rpartition(":")[2].strip().lstrip("/"))
    for group in (ours, *ours.parents):
        with suppress(OSError):
            if (words := (CGROUPS / group / name).read_text().split())[0] != "max":
                yield words
