"""``suspicion`` and ``why``: all of a trajectory's measures, summed up against those of its task."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dynexplore._base.wording import rounded
from dynexplore.analysis.examination.columns import Rows, median, quantile, robust_deviation
from dynexplore.analysis.examination.examine import Examination
from dynexplore.analysis.quality.among_peers import within_tasks
from dynexplore.data.slots import Indices

FLAGGED = 0.5  # The suspicion from which a trajectory stands out.
DEVIATIONS = 4.0  # A trajectory has that suspicion if its worst measure is so far from its task's median.
CERTAIN = 19 * DEVIATIONS  # A fault that the audit names has a suspicion of 0.95.
SHOWN_REASONS = 3


class ColumnRule(NamedTuple):
    """How a column of ``quality`` counts towards ``suspicion``.

    Attributes:
        high, low: The words for a value that stands out on that side, or "" if that side is no fault.
        transform: Maps the values to a scale on which equal differences matter equally, as a logarithm does for ratios.
        least_spread: On that scale. It keeps a tiny difference from standing out where all the others agree.
    """

    high: str
    low: str = ""
    transform: Callable[[Rows], Rows] = np.log
    least_spread: float = 0.12

    def words(self, value: float, deviations: float) -> str:
        return (self.high if deviations > 0 else self.low).format(value=value, rounded=rounded(value, 2))


def _of_steps(steps: Rows) -> Rows:
    return np.log(steps + 5)


def _of_deviations(deviations: Rows) -> Rows:
    """Anything within one deviation is ordinary, however close the others keep."""
    return np.log1p(np.maximum(deviations, 1))


RULES = {
    "idle_start": ColumnRule("idle for {value:.0f} steps at the start", "", _of_steps, 0.25),
    "idle_end": ColumnRule("idle for {value:.0f} steps at the end", "", _of_steps, 0.3),
    "pause": ColumnRule("pauses for {value:.0f} steps", "", _of_steps, 0.25),
    "lag": ColumnRule(
        "the state lags by {value:.0f} steps", "the state lags by only {value:.0f} steps", np.asarray, 0.7
    ),
    "jumps": ColumnRule("jumps", "", np.log1p),
    "tracking_error": ColumnRule("the state strays from its command"),
    "jitter": ColumnRule("jittery"),
    "smoothness": ColumnRule("", "not smooth"),
    "duration": ColumnRule("{rounded} times the usual length", "{rounded} times the usual length"),
    "end_state": ColumnRule("ends in an unusual state", "", _of_deviations, 0.2),
    "unusual_actions": ColumnRule("acts unlike the others"),
    "outlier": ColumnRule("unusual values", "", _of_deviations),
    "other_task": ColumnRule("looks like another task", "", np.asarray, 0.18),
    "camera_misfit": ColumnRule("a camera may be out of step", "", np.asarray, 0.15),
    "brightness": ColumnRule("too bright", "too dark", np.log, 0.08),
    "sharpness": ColumnRule("noisy pictures", "blurred pictures", np.log, 0.08),
}
# Measures in which any amount is a fault: the words for it, and the share of the dataset above which it is
# taken for normal. Some tasks leave a joint still, for example.
ABSOLUTE = {
    "stuck_channels": ("a channel is stuck", 0.1),
    "frozen_frames": ("frozen camera", 0.5),
    "blank_frames": ("blank camera", 0.5),
}


def suspicion_columns(exam: Examination, table: pd.DataFrame) -> pd.DataFrame:
    """``suspicion``, ``why`` and ``stands_out``, for a table that has the columns of the rules and ``faults``."""
    values = {name: table[name].to_numpy(float, na_value=np.nan) for name in RULES}
    signed = {
        name: within_tasks(exam, partial(_deviations, RULES[name].transform(values[name]), RULES[name]))
        for name in RULES
    }
    # A fault that most of the dataset has makes no trajectory stand out. The audit reports it.
    codes = pd.Series([code for own in table["faults"] for code in own], dtype=object).value_counts()
    faults = [[code for code in own if 2 * codes[code] <= max(2, len(table))] for own in table["faults"]]
    scores = {"faults": CERTAIN * np.array([bool(own) for own in faults], float)}
    for name, (_, most) in ABSOLUTE.items():
        has = np.array([value is not pd.NA and bool(value) for value in table[name]], bool)
        scores[name] = DEVIATIONS * has * (2 if has.sum() <= max(1, most * len(table)) else 0.5)
    for name, rule in RULES.items():
        scores[name] = np.nan_to_num(np.fmax(signed[name] * bool(rule.high), -signed[name] * bool(rule.low)))
    names = list(scores)
    matrix = np.minimum(np.column_stack(list(scores.values())), CERTAIN)
    columns: dict[str, Any] = {"why": [""] * len(table), "stands_out": [()] * len(table)}
    worst = matrix.max(axis=1)
    for row in np.flatnonzero(worst >= DEVIATIONS).tolist():
        found = [names[c] for c in np.argsort(-matrix[row], kind="stable") if matrix[row, c] >= DEVIATIONS]
        # A fault that has a name needs no list of its symptoms.
        words = [code.replace("_", " ") for code in faults[row]] or [
            ABSOLUTE[name][0] if name in ABSOLUTE else RULES[name].words(values[name][row], signed[name][row])
            for name in found
        ]
        columns["why"][row] = "; ".join(words[:SHOWN_REASONS])
        columns["stands_out"][row] = tuple(found)
    return pd.DataFrame({"suspicion": worst / (worst + DEVIATIONS), **columns}, table.index)


def _deviations(transformed: Rows, rule: ColumnRule, group: Indices) -> Rows:
    """Each value's signed distance from the group's median, in robust deviations.

    If only one side is bad, the good side has a say in the spread, since no fault widens that side.
    """
    values = transformed[group].clip(-1e6, 1e6)
    middle, spread = median(values), robust_deviation(values)
    if not (rule.high and rule.low):
        good_side = abs(quantile(values, 0.16 if rule.high else 0.84) - middle)
        spread = (spread + good_side) / 2
    return np.asarray((values - middle) / max(spread, rule.least_spread))
