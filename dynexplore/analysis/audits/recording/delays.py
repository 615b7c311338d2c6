"""Cameras that run behind or ahead of the joints.

One trajectory's best delay is often wrong, so trajectories are pooled, and the pooled fit must have a sharp peak.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dynexplore._base.wording import count, some
from dynexplore.analysis.audits.charts import Chart, Series
from dynexplore.analysis.audits.recording.groups import Positions, group_finding
from dynexplore.analysis.audits.report import Finding
from dynexplore.analysis.examination.columns import Mask, Rows, evenly, median, quantile
from dynexplore.analysis.examination.examine import Examination
from dynexplore.analysis.examination.timing import DELAYS, MAX_DELAY
from dynexplore.data.catalog import bare_name

MIN_WINDOWS = 3
MIN_FIT = 0.45  # Over a third of the pictures' change is explained.
MIN_CONFIDENCE = 0.9
USUAL_LATENCY = 0.11  # Seconds. A sound USB camera can be this late, on the robot as in the data.
FAR = 3  # Steps between delays that count as different.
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
        films = exam.films(camera)
        windows = {position: film.delays for position, film in films.items() if len(film.delays)}
        positions = np.array(list(windows), np.int64)
        fits = np.reshape([own.mean(axis=0) for own in windows.values()], (-1, len(DELAYS)))

        def pooled(members: Mask) -> Delay:
            return _pooled(np.concatenate([windows[position] for position in positions[members].tolist()]))  # noqa: B023

        if sum(map(len, windows.values())) < MIN_WINDOWS:
            undecided += [bare_name(camera)] * (not all(film.blank.all() for film in films.values()))
            continue
        groups = list(_stray_groups(fits))
        is_common = ~np.logical_or.reduce([np.zeros(len(fits), bool), *groups])
        common, elsewhere = pooled(is_common), positions[~is_common]
        if common.confidence < MIN_CONFIDENCE and not _is_on_time(common):
            undecided.append(bare_name(camera))
            continue
        # Those that were not measured are taken to be like most.
        for members, affected in [
            (is_common, np.setdiff1d(np.arange(len(exam.data)), elsewhere)),
            *((group, positions[group]) for group in groups),
        ]:
            delay = pooled(members)
            if delay.confidence < MIN_CONFIDENCE or abs(delay.steps) < 2 or _is_on_time(delay):
                continue
            if abs(delay.steps) * (exam.data.dt or 0.05) > USUAL_LATENCY:
                example = positions[members][fits[members, delay.steps + MAX_DELAY].argmax()]
                others = fits[~members].mean(axis=0) if not members.all() else None
                yield _finding(exam, camera, delay, affected, int(example), others)
            elif members is is_common:
                notes.append(f"{_said(exam, camera, delay)}. So much is usual for a real camera.")
    if undecided:
        notes.append(
            f"The joints explain too little of {some(undecided, 4)}, so a delay could not be decided."
        )


def _pooled(windows: Rows) -> Delay:
    """The confidence is the share of resamplings of the windows whose peak is sharp and in the same place."""
    fit = windows.mean(axis=0)
    peak = int(fit.argmax())
    windows = windows[evenly(len(windows), MAX_RESAMPLED)]
    counts = np.random.default_rng(0).multinomial(
        len(windows), np.full(len(windows), 1 / len(windows)), RESAMPLES
    )
    resampled, steps = counts @ windows / len(windows), int(DELAYS[peak])
    is_near = np.abs(DELAYS - steps) <= max(1, round(abs(steps) / 3))
    # No delay at all is the rival that matters most.
    is_rival = (np.abs(DELAYS - steps) >= 2 * FAR) | ((DELAYS == 0) & ~is_near)
    best = resampled[:, is_near].max(axis=1)
    is_sharp = (
        (best > MIN_FIT) & (best > 1.05 * resampled[:, is_rival].max(axis=1)) & (abs(steps) < MAX_DELAY)
    )
    return Delay(steps, float((is_sharp & (best >= resampled.max(axis=1))).mean()), fit)


def _is_on_time(delay: Delay) -> bool:
    """Whether no delay fits clearly better than none."""
    return bool(delay.fit[MAX_DELAY] > max(MIN_FIT, 0.93 * delay.fit.max()))


def misfits(fits: Rows) -> Rows:
    """For each row of fits, how much better its own best delay is than the one that most rows fit."""
    common = _most_common(fits)
    return np.asarray(fits.max(axis=1) - fits[:, max(0, common - 1) : common + 2].max(axis=1))


def _most_common(fits: Rows) -> int:
    """Each row votes for the delays near its own peak. Their plain mean would peak between two groups."""
    return int(
        (np.exp(4 * (fits - fits.max(axis=1, keepdims=True))) * np.ptp(fits, axis=1)[:, None])
        .sum(axis=0)
        .argmax()
    )


def _stray_groups(fits: Rows) -> Iterator[Mask]:
    """Groups of trajectories that fit another delay well, and the most common one badly."""
    fits = fits - quantile(fits.T, 0.3)[:, None]  # Many joints explain some of the pictures at any delay.
    common, gains, peaks, best = _most_common(fits), misfits(fits), fits.max(axis=1), fits.argmax(axis=1)
    is_left = (np.abs(best - common) >= FAR) & (gains > 0.2) & (gains > 0.25 * peaks)
    is_stray = is_left & (gains > 0.3) & (gains > 0.4 * peaks) & (peaks > median(peaks) / 2)
    alone = 0.6 + 0.2 * np.log(len(fits))  # Among more trajectories, chance reaches higher.
    # Where the rest often miss the common delay by a little, some miss it by much, so only a large group counts.
    is_precise = (np.abs(best - common)[~is_stray] <= 1).mean() >= 0.8
    while is_stray.any():
        fits_well = fits > 0.8 * peaks[:, None]
        delay = int((fits_well * fits)[is_stray].sum(axis=0).argmax())
        agrees = is_stray & fits_well[:, delay]
        # Strays that disagree show how often one errs by chance.
        least = max(3, len(fits) / 100) if is_precise else max(4, len(fits) / 7)
        is_crowd = agrees.sum() >= max(least, (is_stray & ~agrees).sum() / 2)
        if is_crowd or (
            is_precise and len(fits) >= 10 and gains[agrees].mean() * np.sqrt(agrees.sum()) > alone
        ):
            yield is_left & fits_well[:, delay]
        is_stray, is_left = is_stray & ~agrees, is_left & ~fits_well[:, delay]


def _said(exam: Examination, camera: str, delay: Delay) -> str:
    seconds = f" ({abs(delay.steps) * exam.data.dt:.2g} s)" if exam.data.dt else ""
    way = "behind" if delay.steps > 0 else "ahead of"
    return f"{bare_name(camera)} runs {count(abs(delay.steps), 'step')}{seconds} {way} the joints"


def _finding(
    exam: Examination, camera: str, delay: Delay, affected: Positions, example: int, others: Rows | None
) -> Finding:
    data = exam.data
    shift = data.decisions.shift_of(data.ids[example], camera) - delay.steps
    fits = [Series("affected", DELAYS, -np.expm1(-delay.fit), is_faulty=True)]
    fits += [] if others is None else [Series("the others", DELAYS, -np.expm1(-others))]
    ids = "" if len(affected) == len(data) else ", ids=finding.affected"
    return group_finding(
        data,
        "camera_delay",
        affected,
        _said(exam, camera, delay),
        example=example,
        field=camera,
        size=delay.steps,
        confidence=delay.confidence,
        shift=shift,
        advice=f"data.shift({{{bare_name(camera)!r}: {shift}}}{ids}) lines them up.",
        charts=(
            Chart(
                "How well the joints explain the picture's change",
                "steps by which the picture is later",
                "share explained",
                tuple(fits),
                0,
            ),
            _course(exam, example, camera, delay.steps),
        ),
    )


def _course(exam: Examination, position: int, camera: str, delay: int) -> Chart:
    """The picture's change in one trajectory, and what the joints would make of it if there were no delay."""
    film, posture = exam.each[position].films[camera], exam.motion.posture(exam.motion.rows(position))
    steps = np.array(film.steps[:-1])
    speeds = np.c_[np.nan_to_num(np.abs(np.diff(posture, axis=0)))[steps], np.ones(len(steps))]
    paired = np.arange(max(0, -delay), len(steps) - max(0, delay))
    expected = speeds @ np.linalg.lstsq(speeds[paired], film.change[paired + delay], rcond=1e-3)[0]
    lines = (
        Series("from the joints", steps[:SHOWN_STEPS], expected[:SHOWN_STEPS]),
        Series("in the video", steps[:SHOWN_STEPS], film.change[:SHOWN_STEPS], is_faulty=True),
    )
    return Chart(f"The picture's change in {exam.data.ids[position]!r}", "step", "levels a step", lines)
