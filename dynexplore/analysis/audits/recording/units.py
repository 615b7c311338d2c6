"""Whole fields that are in another unit in some trajectories."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from dynexplore._base.wording import rounded
from dynexplore.analysis.audits.charts import Chart
from dynexplore.analysis.audits.recording.groups import (
    DATASET_ORDER,
    affected_and_others,
    group_finding,
    is_one_stretch,
    outlying_group,
)
from dynexplore.analysis.audits.report import Finding
from dynexplore.analysis.examination.columns import median, quantile
from dynexplore.analysis.examination.examine import Examination
from dynexplore.data.catalog import bare_name
from dynexplore.data.slots import Indices

UNIT_FACTOR = 20  # No difference in task explains a factor this large.
ADVICE = (
    "A model gets two meanings for one number. Convert the group to the others' convention, or exclude it."
)


def other_units(exam: Examination, positions: Indices) -> Iterator[Finding]:
    """Whole fields that are many times as large in a group, as degrees are beside radians."""
    summary = exam.summary
    field_names = np.array([name for name, _ in exam.motion.places], object)
    sizes = np.log(np.hypot(summary.mean, summary.std))[positions]
    sizes[~np.isfinite(sizes)] = np.nan
    roughness = np.log(summary.change / summary.range)[positions]
    moves = quantile(summary.range[positions], 0.5) > 0
    groups, channels = defaultdict(list), Counter[tuple[int, ...]]()
    for name in exam.motion.channels:
        if not (columns := (field_names == name) & moves).any():
            continue
        own = sizes[:, columns]
        # One logarithm for each trajectory: how large the field's channels are, beside their small end.
        size = median((own - quantile(own, 0.2)).T)
        if (side := outlying_group(size, 0.1, 0.35)) is None:
            continue
        factors, shapes = (median(v[side]) - median(v[~side]) for v in (own, roughness[:, columns]))
        factor = median(factors)
        # An idle robot is not a small copy of a busy one, and two arms that take turns change in opposite ways.
        if (
            abs(factor) > np.log(UNIT_FACTOR)
            and abs(median(shapes)) < 0.7
            and not (factors / factor < -0.5).any()
        ):
            channels[tuple(positions[side].tolist())] += columns.sum()
            groups[tuple(positions[side].tolist())].append((name, float(np.exp(factor)), size))
    for group, found in groups.items():
        others = summary.range[:, ~np.isin(field_names, [name for name, *_ in found])]
        activity = median(others[list(group)]) / median(others[np.setdiff1d(positions, group)])
        if abs(np.log(median(activity))) > np.log(4):  # The robot really does that much less in one group.
            continue
        # A few channels of a few trajectories may be small by chance.
        if channels[group] < 5 and (len(group) < 5 or not is_one_stretch(positions.searchsorted(group))):
            continue
        name, factor, size = found[0]
        shown = np.full(len(exam.data), np.nan)
        shown[positions] = size / np.log(10)
        chart = Chart(
            f"The size of {bare_name(name)}",
            DATASET_ORDER,
            "powers of ten",
            affected_and_others(shown, np.array(group)),
        )
        message = "; ".join(
            f"{bare_name(name)} is about {rounded(factor, 2)} times as large" for name, factor, _ in found
        )
        yield group_finding(
            exam.data,
            "convention_change",
            np.array(group),
            message,
            field=name,
            size=factor,
            advice=ADVICE,
            charts=(chart,),
        )
