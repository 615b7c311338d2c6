"""``quality``: a row of measurements per trajectory."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from dynexplore._base.progress import ticking
from dynexplore.analysis.audits.dataset import audit
from dynexplore.analysis.audits.recording.faults import recording_faults
from dynexplore.analysis.audits.report import AuditReport, Finding
from dynexplore.analysis.examination.columns import allowing_nan
from dynexplore.analysis.examination.examine import Examination, ExaminedTrajectory
from dynexplore.analysis.examination.motion import Motion
from dynexplore.analysis.quality import among_peers as peers
from dynexplore.analysis.quality.measures import Measures
from dynexplore.analysis.quality.suspicion import suspicion_columns
from dynexplore.analysis.reading import usable_steps
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.datasets.opening import DatasetLike, open_dataset

COUNTS = ("idle_start", "idle_end", "pause", "lag", "jumps", "frozen_frames", "blank_frames")


def quality(
    data: DatasetLike,
    *,
    action: str | Iterable[str] | None = None,
    state: str | Iterable[str] | None = None,
    all_frames: bool = False,
    progress: bool | Callable[[float], object] = True,
) -> pd.DataFrame:
    """Measurements to sort by, indexed by trajectory ID. One that cannot be made is missing.

    ``suspicion``, from 0 to 1, sums them all up against the other trajectories of the same task. From 0.5 on, ``why``
    gives the reasons and ``stands_out`` their columns. ``faults`` has the codes of its faults of recording.
    Steps that are excluded or not valid do not count.

    Args:
        action, state: The fields, where their names are not the format's usual ones.
        all_frames: Look at every picture. By default up to 300,000 are, from all over the dataset.
        progress: Show a progress bar, or call this with the share that is done.
    """
    data = open_dataset(data)
    action = data.fields_of("action") if action is None else data.full_names(action)
    state = data.fields_of("state") if state is None else data.full_names(state)
    if not action and not state and not data.fields_of("picture"):
        raise ValueError(
            f"No field of {data.name} has a usual name. Pass action= or state=, from {list(data.fields)}."
        )
    with ticking(progress, "Measuring", len(data)) as tick, allowing_nan():
        motion = Motion(data, action, state)
        exam = Examination(motion, tick, all_frames=all_frames, measure=Measures(motion))
    return _table(exam, recording_faults(exam, []))


def audit_and_quality(
    data: TrajectorySet, *, every_finding: bool = True, progress: bool | Callable[[float], object] = False
) -> tuple[AuditReport, pd.DataFrame]:
    """The audit's report and the table of quality, from one decoding of the cameras.

    Args:
        every_finding: Count every finding of the audit towards ``suspicion``. Otherwise only the faults of
            recording count, and the table is the one that ``quality`` gives.
    """
    report, exam = audit(data, None, progress, all_frames=False, measures=Measures)
    if every_finding:
        return report, _table(exam, report.findings)
    if len(exam.data) < len(data):  # The audit skips unreadable trajectories, but quality has a row for each.
        return report, quality(data, progress=progress)
    return report, _table(exam, recording_faults(exam, []))


def _table(exam: Examination, findings: Sequence[Finding]) -> pd.DataFrame:
    with allowing_nan():
        table = _measured(exam, findings)
        summed_up = suspicion_columns(exam, table)
    return pd.concat([summed_up[["suspicion", "why"]], table, summed_up["stands_out"]], axis=1)


def moving_steps(data: TrajectorySet, id: str, idle_start: int, idle_end: int) -> tuple[int, int] | None:
    """The steps ``start:stop`` between the idle ends, which count usable steps only. None if nothing moves."""
    steps = np.flatnonzero(usable_steps(data, id))
    moving = steps[idle_start : max(0, len(steps) - idle_end)]
    return (int(moving[0]), int(moving[-1]) + 1) if len(moving) else None


def _measured(exam: Examination, findings: Sequence[Finding]) -> pd.DataFrame:
    each = [
        {**examined.measures, **_dead_frames(examined, len(exam.cameras))} for examined in exam.trajectories
    ]
    ids = pd.Index(exam.data.ids, name="id")
    alone = pd.DataFrame(each, ids, [*COUNTS, "smoothness", "steps"]).astype(float)
    unknown = np.full(len(exam.motion.places), np.nan)
    roughness = np.reshape(
        [measures.get("roughness", unknown) for measures in each], (len(each), len(unknown))
    )
    brightness, sharpness = peers.of_cameras(exam)
    compared = {
        "tracking_error": partial(peers.relative, peers.tracking_errors(exam)),
        "jitter": partial(peers.relative, roughness),
        "duration": partial(peers.relative, alone[["steps"]].to_numpy()),
        "end_state": partial(peers.end_state, exam),
        "unusual_actions": partial(peers.unusual_actions, exam),
        "outlier": partial(peers.outlier, exam),
        "brightness": partial(peers.farthest, brightness),
        "sharpness": partial(peers.farthest, sharpness),
    }
    columns: dict[str, Any] = {
        "faults": _faults(exam, findings),
        **{name: alone[name].astype("Int64") for name in COUNTS},
        "stuck_channels": peers.stuck_channels(exam),
        "smoothness": alone["smoothness"],
        **{name: peers.within_tasks(exam, measure) for name, measure in compared.items()},
        "camera_misfit": peers.camera_misfit(exam),
        "other_task": peers.other_task(exam),
    }
    return pd.DataFrame(columns, alone.index)


def _faults(exam: Examination, findings: Sequence[Finding]) -> list[tuple[str, ...]]:
    codes = {
        id: ["unreadable"] * bool(examined.damage) + ["nonfinite"] * examined.has_nonfinite
        for id, examined in zip(exam.data.ids, exam.trajectories, strict=True)
    }
    for finding in findings:
        for id in filter(codes.__contains__, finding.affected or finding.offenders):
            codes[id].append(finding.code)
    return [tuple(dict.fromkeys(each)) for each in codes.values()]


def _dead_frames(examined: ExaminedTrajectory, cameras: int) -> dict[str, int]:
    """The steps at which any camera is frozen, or blank."""
    if not (summaries := examined.cameras.values()) or len(summaries) < cameras:
        return {}
    frozen, blank = np.any([(summary.frozen, summary.blank) for summary in summaries], axis=0).sum(axis=1)
    return {"frozen_frames": int(frozen), "blank_frames": int(blank)}
