"""States and pictures that are written several times each, so that the true rate is below the declared one."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from dynexplore._base.wording import rounded, some
from dynexplore.analysis.audits.charts import Chart, Series
from dynexplore.analysis.audits.recording.groups import group_finding
from dynexplore.analysis.audits.report import Finding
from dynexplore.analysis.examination.budget import liveliest_stretch
from dynexplore.analysis.examination.columns import Rows, median
from dynexplore.analysis.examination.examine import Examination
from dynexplore.data.catalog import bare_name
from dynexplore.data.slots import Indices

# A camera and a recorder of the same rate drift against each other, which alone repeats up to one frame in four.
MIN_REPEATS = 1.42
SHOWN_STEPS = 60
ADVICE = (
    "A model learns that actions often do nothing. Record at the true rate, or space a Take's offsets by it."
)


def repeated_steps(exam: Examination) -> Iterator[Finding]:
    """Actions are not judged: a policy or an operator may well hold one for several steps."""
    states = list(dict.fromkeys(name for name, _ in exam.motion.places[exam.motion.action_columns :]))
    repeats = {states[0]: np.array([own.repeats for own in exam.trajectories])} if states else {}
    for camera in exam.cameras:
        repeats[camera] = np.array(
            [own.cameras[camera].repeats if camera in own.cameras else np.nan for own in exam.trajectories]
        )
    groups: dict[tuple[int, ...], list[str]] = defaultdict(list)
    for name, times in repeats.items():
        is_repeated, is_known = times >= MIN_REPEATS, np.isfinite(times)
        if is_repeated.any():
            # If nearly all that could be measured repeat, those that could not are taken to repeat too.
            is_everywhere = is_repeated.sum() >= max(3, 0.9 * is_known.sum())
            positions = np.flatnonzero(is_repeated | (is_everywhere & ~is_known)).tolist()
            # Fields that repeat in the same trajectories share a finding.
            same = next((group for group in groups if set(positions) <= set(group)), tuple(positions))
            groups[same].append(name)
    for group, names in groups.items():
        yield _finding(exam, np.array(group), names, repeats[names[0]])


def _finding(exam: Examination, positions: Indices, names: list[str], repeats: Rows) -> Finding:
    times = float(median(repeats[positions]))
    example = int(np.nan_to_num(repeats).argmax())
    if summary := exam.trajectories[example].cameras.get(names[0]):
        first, changes = summary.steps.start, summary.change.astype(float)
    else:
        posture = exam.motion.posture(exam.motion.rows(example))
        first, changes = 0, np.linalg.norm(np.diff(posture, axis=0), axis=1)
    shown = np.array(liveliest_stretch(np.nancumsum(changes)[:, None], min(SHOWN_STEPS, len(changes))))
    bars = np.array([0 * changes[shown], changes[shown], changes[shown]])
    rate = ""
    if dt := exam.data.dt:
        rate = f", so its true rate is {rounded(1 / dt / times)} Hz and not {rounded(1 / dt)}"
    return group_finding(
        exam.data,
        "repeated_steps",
        positions,
        f"Each new value of {some([bare_name(name) for name in names], 3)} is written {rounded(times, 2)} times{rate}",
        example=example,
        steps=(first + int(shown[0]), first + int(shown[-1])),
        field=names[0],
        size=times,
        advice=ADVICE,
        charts=(
            Chart(
                f"{bare_name(names[0])} in {exam.data.ids[example]!r}, while the robot moves",
                "step",
                "change to the next",
                (Series("0 is a repeat", first + shown, bars, "ranges", is_faulty=True),),
            ),
        ),
    )
