"""Trajectories that are another one with noise added.

Two demonstrations of one motion drift apart and together again. A copy differs from its original by noise alone,
which is not correlated from one step to the next.
"""

from collections.abc import Iterator

import numpy as np

from dynexplore.analysis.audits.charts import Chart, Series
from dynexplore.analysis.audits.report import Finding
from dynexplore.analysis.examination.columns import Rows, complete_rows, median
from dynexplore.analysis.examination.examine import PROFILE_BINS, Examination
from dynexplore.analysis.examination.neighbours import neighbours
from dynexplore.data.splits import SPLITS

MIN_STEPS = 16
MIN_OVERLAP = 0.8  # Of the shorter one.
MAX_NOISE = 0.35  # Of a moving channel's deviation.
NEIGHBOURS = 5
SAME_SCENE = 0.03  # Of the brightness, in the cell of the mean pictures that differs most.


def noisy_copies(exam: Examination) -> Iterator[Finding]:
    """An exact copy is found too, with a size of 0."""
    data = exam.data
    positions = np.flatnonzero((data.lengths >= MIN_STEPS) & (exam.summary.range > 0).any(axis=1))
    if len(positions) < 2:
        return
    # Idle joints are left out, since any added noise is far larger than their drift.
    profiles = exam.profiles[positions] * np.tile(~exam.motion.is_negligible, PROFILE_BINS)
    nearest, distances = neighbours(profiles, min(NEIGHBOURS, len(positions) - 1))
    # Only a pair that is far closer than neighbours usually are is read again.
    is_close = distances[:, 0] < (median(distances[:, -1]) / 2 if len(positions) > 2 else np.inf)
    copies = set[int]()
    for pair in np.unique(np.sort(np.c_[positions, positions[nearest[:, 0]]][is_close]), axis=0).tolist():
        original, copy = sorted(pair, key=lambda position: (SPLITS.index(data.splits[position]), position))
        if copy in copies:
            original, copy = copy, original
        if (
            copy not in copies
            and _is_same_scene(exam, original, copy)
            and (found := _compared(exam, original, copy))
        ):
            copies.add(copy)
            yield found


def _is_same_scene(exam: Examination, original: int, copy: int) -> bool:
    summaries = exam.trajectories[original].cameras
    others = exam.trajectories[copy].cameras
    looks = [
        (summaries[camera].mean_picture, others[camera].mean_picture)
        for camera in summaries.keys() & others.keys()
    ]
    return all(np.abs(look - other).max() <= SAME_SCENE * np.abs(look).mean() for look, other in looks)


def _compared(exam: Examination, original: int, copy: int) -> Finding | None:
    first, second = exam.motion.rows(original), exam.motion.rows(copy)
    if min(len(complete_rows(first)), len(complete_rows(second))) < MIN_STEPS:
        return None
    spread = complete_rows(first).std(axis=0)
    moves = (spread > 0) & (spread > 2 * exam.summary.noise[original] if exam.motion.is_live.any() else True)
    moves &= ~exam.motion.is_negligible
    if not moves.any():
        return None
    centre = complete_rows(first).mean(axis=0)
    start = _alignment(*((rows - centre)[:, moves] / spread[moves] for rows in (first, second)))
    steps = np.arange(max(0, -start), min(len(second), len(first) - start))
    if len(differences := complete_rows(second[steps] - first[steps + start])) < MIN_STEPS:
        return None
    energy = np.square(differences).mean(axis=0)
    autocorrelation = (differences[1:] * differences[:-1]).mean(axis=0) / energy
    noise = float(median(np.sqrt(energy[moves]) / spread[moves]))
    is_rounding = np.sqrt(energy) <= 1e-6 * np.abs(complete_rows(first)).max(axis=0)
    if (
        noise > MAX_NOISE
        or (autocorrelation[~is_rounding] > min(0.8, 0.2 + 3.5 / np.sqrt(len(differences)))).any()
    ):
        return None
    data, column = exam.data, int(moves.argmax())
    id, other = data.ids[copy], data.ids[original]
    lines = (
        Series(other, steps, first[steps + start, column]),
        Series(id, steps, second[steps, column], "dots", is_faulty=True),
    )
    is_leak = data.splits[copy] != data.splits[original]
    return Finding(
        "near_duplicate",
        f"{id!r} ({data.splits[copy]}) is {other!r} ({data.splits[original]}) with noise of {noise:.1%} of its motion.",
        id,
        (int(steps[0]), int(steps[-1])),
        other=other,
        other_steps=(int(steps[0]) + start, int(steps[-1]) + start),
        offenders=(id,),
        affected=(id,),
        size=noise,
        advice=f"Exclude it, since it {'flatters the held-out loss' if is_leak else 'counts twice in training'}.",
        charts=(Chart(f"{exam.motion.labels[column]} in both", "step", "value", lines),),
    )


def _alignment(first: Rows, second: Rows) -> int:
    """The step of ``first`` at which ``second`` begins, where they differ least. One may have been trimmed."""
    size = len(first) + len(second)

    def overlaid(one: Rows, other: Rows) -> Rows:
        """For each start, the sum of the products of the rows that meet."""
        spectra = np.fft.rfft(one, size, axis=0) * np.fft.rfft(other, size, axis=0).conj()
        return np.fft.irfft(spectra.sum(axis=1), size)

    known, other_known = (1.0 * ~np.isnan(rows) for rows in (first, second))
    first, second = np.nan_to_num(first), np.nan_to_num(second)
    squares = overlaid(first**2, other_known) + overlaid(known, second**2) - 2 * overlaid(first, second)
    overlap = overlaid(known, other_known)
    start = int(np.where(overlap >= MIN_OVERLAP * overlap.max(), squares / overlap, np.inf).argmin())
    return start if start < len(first) else start - size
