"""Cameras that run behind or ahead of the joints.

One trajectory's best delay is often wrong, so trajectories are pooled, and the pooled fit must have a sharp peak.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from dynexplore._base.wording import count, rounded, some
from dynexplore.analysis.audits.charts import Chart, Series
from dynexplore.analysis.audits.recording.groups import group_finding
from dynexplore.analysis.audits.report import Finding
from dynexplore.analysis.examination.columns import Mask, Rows, evenly_spaced, median, quantile
from dynexplore.analysis.examination.examine import Examination
from dynexplore.analysis.examination.timing import DELAYS, MAX_DELAY
from dynexplore.data.catalog import bare_name
from dynexplore.data.slots import Indices

MIN_WINDOWS = 3
MIN_FIT = 0.45  # This fit explains a little over a third of the pictures' change.
MIN_CONFIDENCE = 0.9
USUAL_LATENCY = 0.11  # Seconds. A sound USB camera can be this late, on the robot as in the data.
ASSUMED_DT = 0.05  # Seconds a step, for a dataset that does not say.
FAR = 3  # Two delays that are so many steps apart count as different.
RESAMPLES, MAX_RESAMPLED = 200, 400
SHOWN_STEPS = 200


class Delay(NamedTuple):
    """``steps`` is positive for a late camera. ``fit`` is the pooled one, at each of ``DELAYS``."""

    steps: int
    confidence: float
    fit: Rows


def camera_delays(exam: Examination, notes: list[str]) -> Iterator[Finding]:
    undecided = []
    for camera in exam.cameras:
        summaries = exam.camera_summaries(camera)
        windows = {position: summary.delays for position, summary in summaries.items() if len(summary.delays)}
        if sum(map(len, windows.values())) < MIN_WINDOWS:
            if not all(summary.blank.all() for summary in summaries.values()):
                undecided.append(bare_name(camera))
            continue
        positions = np.array(list(windows), np.int64)
        fits = np.array([own.mean(axis=0) for own in windows.values()])
        groups = list(_stray_groups(fits))
        is_common = ~np.logical_or.reduce([np.zeros(len(fits), bool), *groups])
        common = _pooled(windows, positions[is_common])
        if common.confidence < MIN_CONFIDENCE and not _is_on_time(common):
            undecided.append(bare_name(camera))
            continue
        # A trajectory that could not be measured is taken to have the common delay.
        like_most = np.setdiff1d(np.arange(len(exam.data)), positions[~is_common])
        candidates = [(is_common, like_most, common)]
        candidates += [(group, positions[group], _pooled(windows, positions[group])) for group in groups]
        for members, affected, delay in candidates:
            if delay.confidence < MIN_CONFIDENCE or abs(delay.steps) < 2 or _is_on_time(delay):
                continue
            if abs(delay.steps) * (exam.data.dt or ASSUMED_DT) > USUAL_LATENCY:
                example = positions[members][fits[members, delay.steps + MAX_DELAY].argmax()]
                others = fits[~members].mean(axis=0) if not members.all() else None
                yield _finding(exam, camera, delay, affected, int(example), others)
            elif members is is_common:
                notes.append(f"{_describe(exam, camera, delay)}. So much is usual for a real camera.")
    if undecided:
        notes.append(
            f"The joints explain too little of {some(undecided, 4)}, so a delay could not be decided."
        )


def _pooled(by_position: Mapping[int, Rows], positions: Indices) -> Delay:
    """The delay that all windows of these trajectories fit best.

    The confidence is the share of resamplings of the windows whose peak is sharp and in the same place.
    """
    windows = np.concatenate([by_position[position] for position in positions.tolist()])
    fit = windows.mean(axis=0)
    peak = int(fit.argmax())
    windows = windows[evenly_spaced(len(windows), MAX_RESAMPLED)]
    counts = np.random.default_rng(0).multinomial(
        len(windows), np.full(len(windows), 1 / len(windows)), RESAMPLES
    )
    resampled, steps = counts @ windows / len(windows), int(DELAYS[peak])
    is_near = np.abs(DELAYS - steps) <= max(1, round(abs(steps) / 3))
    # The peak must beat the distant delays, and above all a delay of 0.
    is_rival = (np.abs(DELAYS - steps) >= 2 * FAR) | ((DELAYS == 0) & ~is_near)
    best = resampled[:, is_near].max(axis=1)
    is_sharp = (
        (best > MIN_FIT) & (best > 1.05 * resampled[:, is_rival].max(axis=1)) & (abs(steps) < MAX_DELAY)
    )
    return Delay(steps, float((is_sharp & (best >= resampled.max(axis=1))).mean()), fit)


def _is_on_time(delay: Delay) -> bool:
    """Whether a delay of 0 fits well, and nearly as well as the best."""
    return bool(delay.fit[MAX_DELAY] > max(MIN_FIT, 0.93 * delay.fit.max()))


def misfits(fits: Rows) -> Rows:
    """For each row of fits, how much better its own best delay is than the one that most rows fit."""
    common = _most_common(fits)
    return np.asarray(fits.max(axis=1) - fits[:, max(0, common - 1) : common + 2].max(axis=1))


def _most_common(fits: Rows) -> int:
    """The index of the delay that most rows fit.

    Each row votes for the delays near its own peak, since the plain mean of two groups would peak between them.
    """
    votes = np.exp(4 * (fits - fits.max(axis=1, keepdims=True))) * np.ptp(fits, axis=1)[:, None]
    return int(votes.sum(axis=0).argmax())


def _stray_groups(fits: Rows) -> Iterator[Mask]:
    """Groups of trajectories that fit another delay well, and the most common one badly."""
    fits = fits - quantile(fits.T, 0.3)[:, None]  # Many joints explain some of the pictures at any delay.
    common, gains = _most_common(fits), misfits(fits)
    peaks, best = fits.max(axis=1), fits.argmax(axis=1)
    # Only clear strays can found a group. Doubtful ones may then join it.
    is_doubtful = (np.abs(best - common) >= FAR) & (gains > 0.2) & (gains > 0.25 * peaks)
    is_stray = is_doubtful & (gains > 0.3) & (gains > 0.4 * peaks) & (peaks > median(peaks) / 2)
    beyond_chance = 0.6 + 0.2 * np.log(len(fits))  # Among more trajectories, one gains more by chance.
    # Where the rest often miss the common delay by a little, some miss it by much, so only a large group counts.
    is_precise = (np.abs(best - common)[~is_stray] <= 1).mean() >= 0.8
    while is_stray.any():
        fits_well = fits > 0.8 * peaks[:, None]
        delay = int((fits_well * fits)[is_stray].sum(axis=0).argmax())
        agrees = is_stray & fits_well[:, delay]
        # The strays that fit yet other delays show how many to expect by chance.
        least = max(3, len(fits) / 100) if is_precise else max(4, len(fits) / 7)
        is_crowd = agrees.sum() >= max(least, (is_stray & ~agrees).sum() / 2)
        is_strong = len(fits) >= 10 and gains[agrees].mean() * np.sqrt(agrees.sum()) > beyond_chance
        if is_crowd or (is_precise and is_strong):
            yield is_doubtful & fits_well[:, delay]
        is_stray = is_stray & ~agrees
        is_doubtful = is_doubtful & ~fits_well[:, delay]


def _describe(exam: Examination, camera: str, delay: Delay) -> str:
    seconds = f" ({rounded(abs(delay.steps) * exam.data.dt, 2)} s)" if exam.data.dt else ""
    way = "behind" if delay.steps > 0 else "ahead of"
    return f"{bare_name(camera)} runs {count(abs(delay.steps), 'step')}{seconds} {way} the joints"


def _finding(
    exam: Examination, camera: str, delay: Delay, affected: Indices, example: int, others: Rows | None
) -> Finding:
    data = exam.data
    # The delay was measured with any earlier shift in place, so the two add up.
    shifts = tuple(data.decisions.shift_of(data.ids[position], camera) - delay.steps for position in affected)
    fits = [Series("affected", DELAYS, -np.expm1(-delay.fit), is_faulty=True)]
    fits += [] if others is None else [Series("the others", DELAYS, -np.expm1(-others))]
    ids = "" if len(affected) == len(data) else ", ids=finding.affected"
    call = (
        f"data.shift({{{bare_name(camera)!r}: {shifts[0]}}}{ids})"
        if len(set(shifts)) == 1
        else "finding.mend(data)"
    )
    return group_finding(
        data,
        "camera_delay",
        affected,
        _describe(exam, camera, delay),
        example=example,
        field=camera,
        size=delay.steps,
        confidence=delay.confidence,
        shifts=shifts,
        advice=f"{call} lines them up.",
        charts=(
            Chart(
                "How well the joints explain the picture's change",
                "steps by which the picture is later",
                "share explained",
                tuple(fits),
                mark=0,
            ),
            _chart_over_time(exam, example, camera, delay.steps),
        ),
    )


def _chart_over_time(exam: Examination, position: int, camera: str, delay: int) -> Chart:
    """The picture's change in one trajectory, and the change that the joints predict if there is no delay."""
    summary = exam.trajectories[position].cameras[camera]
    posture = exam.motion.posture(exam.motion.rows(position))
    steps = np.array(summary.steps[:-1])
    speeds = np.c_[np.nan_to_num(np.abs(np.diff(posture, axis=0)))[steps], np.ones(len(steps))]
    paired = np.arange(max(0, -delay), len(steps) - max(0, delay))
    expected = speeds @ np.linalg.lstsq(speeds[paired], summary.change[paired + delay], rcond=1e-3)[0]
    lines = (
        Series("from the joints", steps[:SHOWN_STEPS], expected[:SHOWN_STEPS]),
        Series("in the video", steps[:SHOWN_STEPS], summary.change[:SHOWN_STEPS], is_faulty=True),
    )
    return Chart(f"The picture's change in {exam.data.ids[position]!r}", "step", "levels a step", lines)
