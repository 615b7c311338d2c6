"""Timing, memory, and the rows of the table."""

import itertools
import json
import statistics
import subprocess
import sys
import textwrap
import time
from collections import deque
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple


def seconds(job: Callable[[], object]) -> float:
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def medians(*jobs: Callable[[], object], rounds: int = 6, calls: int = 50, together: int = 1) -> list[float]:
    """The median seconds of each job. They take turns, so that a change in the machine's load hits all.

    Args:
        together: Take the mean of so many calls first, for a loader that reads many batches at once.
    """
    times: list[list[float]] = [[] for _ in jobs]
    for turn in range(rounds + 1):
        for job, own in zip(jobs, times, strict=True):
            taken = [sum(seconds(job) for _ in range(together)) / together for _ in range(calls)]
            own += taken if turn else []  # The first round warms up.
    return [statistics.median(own) for own in times]


def per_batch(loader: Iterable[object], batches: int, skipped: int = 5) -> float:
    """The mean seconds per batch, over as many epochs as it takes, after ``skipped`` batches."""
    stream = itertools.chain.from_iterable(itertools.repeat(loader))
    deque(itertools.islice(stream, skipped), maxlen=0)
    return seconds(lambda: deque(itertools.islice(stream, batches), maxlen=0)) / batches


def in_fresh_process(imports: str, job: str) -> dict[str, float]:
    """The ``seconds`` of ``job``, and its ``private`` and ``peak`` bytes above the imports (Linux)."""
    source = f"""
import json, pathlib, re, time
{textwrap.dedent(imports)}
def memory(name):
    return 1024 * int(re.search(name + r":\\s+(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
before, start = (memory("RssAnon"), memory("VmRSS")), time.perf_counter()
{textwrap.dedent(job)}
print(json.dumps(dict(
    seconds=time.perf_counter() - start,
    private=memory("RssAnon") - before[0],
    peak=memory("VmHWM") - before[1],
)))"""
    root = Path(__file__).parent.parent
    output = subprocess.run(
        [sys.executable, "-c", source], stdout=subprocess.PIPE, check=True, cwd=root
    ).stdout
    return json.loads(output.splitlines()[-1])


def duration(value: float) -> str:
    return f"{value * 1000:.3g} ms" if value < 0.9995 else f"{value:.3g} s"


def megabytes(value: float) -> str:
    return f"{value / 1e6:.0f} MB"


class Row(NamedTuple):
    """A line of the published table. Its ``target`` is for maintainers, and is only printed."""

    measure: str
    result: str
    peer: str
    ratio: str
    target: str
    is_met: bool


def times(ratio: float) -> str:
    return f"{ratio:,.0f}×" if ratio >= 10 else f"{ratio:.1f}×"


def speed(ours: float, theirs: float) -> str:
    """Two durations compared. The number is never below 1, and the words say which way it goes."""
    return f"{times(theirs / ours)} as fast" if ours <= theirs else f"{times(ours / theirs)} as long"


def amount(ours: float, theirs: float) -> str:
    """Likewise for what is no duration."""
    return f"{times(ours / theirs)} as much" if ours >= theirs else f"{1 - ours / theirs:.0%} less"


def faster(measure: str, ours: float, peer: str, theirs: float, target: float) -> Row:
    compared = f"{peer}: {duration(theirs)}"
    return Row(
        measure, duration(ours), compared, speed(ours, theirs), f"{target:g}×", theirs / ours >= target
    )


def costs(
    measure: str,
    ours: float,
    peer: str,
    theirs: float,
    target: float,
    spell: Callable[[float], str] = duration,
) -> Row:
    ratio, compared = (speed if spell is duration else amount)(ours, theirs), f"{peer}: {spell(theirs)}"
    return Row(measure, spell(ours), compared, ratio, f"at most {target:g}×", ours / theirs <= target)


def within(measure: str, value: float, limit: float, spell: Callable[[float], str] = duration) -> Row:
    return Row(measure, spell(value), "", "", f"at most {spell(limit)}", value <= limit)


def at_least(measure: str, value: float, limit: float) -> Row:
    return Row(measure, f"{value:.1f}", "", "", f"at least {limit:g}", value >= limit)


def outpaces(measure: str, ours: float, peer: str, theirs: float, target: float) -> Row:
    """``faster``, for numbers of samples a second."""
    return faster(measure, 1 / ours, peer, 1 / theirs, target)._replace(
        result=f"{ours:,.0f}", peer=f"{peer}: {theirs:,.0f}"
    )


def share_of(measure: str, ours: float, limit: str, most: float, target: float) -> Row:
    """A number of samples a second, as a share of the ``most`` that something allows."""
    return Row(
        measure,
        f"{ours:,.0f}",
        f"{limit}: {most:,.0f}",
        f"{ours / most:.0%}",
        f"{target:.0%}",
        ours / most >= target,
    )
