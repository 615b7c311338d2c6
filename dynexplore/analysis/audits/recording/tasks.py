"""Trajectories whose task is no instruction."""

import re
from collections import Counter
from collections.abc import Iterator

import numpy as np

from dynexplore._base.wording import shorten, some
from dynexplore.analysis.audits.charts import Chart
from dynexplore.analysis.audits.recording.groups import DATASET_ORDER, affected_and_others, group_finding
from dynexplore.analysis.audits.report import Finding
from dynexplore.analysis.examination.examine import Examination

# It is matched against the text in lower case, with single spaces in place of all but its letters and digits.
PLACEHOLDER = re.compile(
    r"|none|null|nan|n ?a|todo|tbd|x{3,}|test|b|"
    r"((a|the|my|your|some|no|not|default|dummy|unknown|empty|missing|placeholder|language|single) ?)*"
    r"((tasks?|instructions?|descriptions?|prompts?|name|text) ?)*(here|provided|given|specified|available)?|"
    r"do (something|the task)"
)


def _is_placeholder(text: str) -> bool:
    """A text with a number may tell one task from another, as "task 3" does, so it is not one."""
    words = " ".join(re.findall(r"[^\W_]+", text.lower()))
    return bool(PLACEHOLDER.fullmatch(words))


def missing_tasks(exam: Examination) -> Iterator[Finding]:
    if (tasks := exam.tasks) is None:
        return
    missing = {text: times for text, times in Counter(tasks).most_common() if _is_placeholder(text)}
    if not missing:
        return
    data = exam.data
    positions = np.flatnonzero([text in missing for text in tasks])
    is_empty = not any(text.strip() for text in missing)
    message = (
        "empty" if is_empty else f"a placeholder ({some([repr(shorten(text, 30)) for text in missing], 3)})"
    )
    words = np.array([0 if text in missing else len(text.split()) for text in tasks])
    shown = [p for p in positions.tolist() if exam.trajectories[p].cameras][:3]
    yield group_finding(
        data,
        "missing_task",
        positions,
        f"The task is {message}",
        size=len(positions),
        advice="A policy that reads its task learns to ignore it. Give each its text with data.label(id, task=...).",
        charts=(
            Chart(
                "The length of each task's text",
                DATASET_ORDER,
                "words",
                affected_and_others(words, positions),
            ),
        ),
        frames=tuple(
            (data.ids[p], next(iter(exam.trajectories[p].cameras)), int(data.lengths[p]) - 1) for p in shown
        ),
    )
