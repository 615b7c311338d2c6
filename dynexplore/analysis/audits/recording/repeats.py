"""States and pictures that are written several times each, so that the true rate is below the declared one."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from dynexplore._base.wording import some
from dynexplore.analysis.audits.charts import Chart, Series
from dynexplore.analysis.audits.recording.groups import Positions, group_finding
from dynexplore.analysis.audits.report import Finding
from dynexplore.analysis.examination.budget import liveliest
from dynexplore.analysis.examination.columns import Rows, median
from dynexplore.analysis.examination.examine import Examination
from dynexplore.data.catalog import bare_name

MIN_REPEATS = 1.42  # Two clocks of one rate beat against each other, which repeats up to a frame in four.
SHOWN_STEPS = 60
ADVICE = (
    "A model learns that actions often do nothing. Record at the true rate, or space a Take's offsets by it."
)


def repeated_steps(exam: Examination) -> Iterator[Finding]:
    """Actions are not judged: a policy or an operator may well hold one for several steps."""
    states = list(dict.fromkeys(name for name, _ in exam.motion.places[exam.motion.actions :]))
    repeats = {states[0]: np.array([own.repeats for own in exam.each])} if states else {}
    for camera in exam.cameras:
        repeats[camera] = np.array(
            [own.films[camera].repeats if camera in own.films else np.nan for own in exam.each]
        )
    groups: dict[tuple[int, ...], list[str]] = defaultdict(list)
    for name, times in repeats.items():
        is_repeated, is_known = times >= MIN_REPEATS, np.isfinite(times)
        if is_repeated.any():
            is_everywhere = is_repeated.sum() >= max(3, 0.9 * is_known.sum())
            positions = np.flatnonzero(is_repeated | is_everywhere & ~is_known).tolist()
            same = next((group for group in groups if set(positions) <= set(group)), tuple(positions))
            groups[same].append(name)
    for group, names in groups.items():
        yield _finding(exam, np.array(group), names, repeats[names[0]])


def _finding(exam: Examination, positions: Positions, names: list[str], repeats: Rows) -> Finding:
    times, example = float(median(repeats[positions])), int(np.nan_to_num(repeats).argmax())
    if film := exam.each[example].films.get(names[0]):
        first, changes = film.steps.start, film.change.astype(float)
    else:
        first, changes = (
            0,
            np.linalg.norm(np.diff(exam.motion.posture(exam.motion.rows(example)), axis=0), axis=1),
        )
    shown = np.array(liveliest(np.nancumsum(changes)[:, None], min(SHOWN_STEPS, len(changes))))
    bars = np.array([0 * changes[shown], changes[shown], changes[shown]])
    rate = (
        f", so its true rate is {1 / exam.data.dt / times:.3g} Hz and not {1 / exam.data.dt:.3g}"
        if exam.data.dt
        else ""
    )
    return group_finding(
        exam.data,
        "repeated_steps",
        positions,
        f"Each new value of {some([bare_name(name) for name in names], 3)} is written {times:.2g} times{rate}",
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
