"""``audit_dataset``: lost data, leaks, gaps in time, and the faults of recording."""

from collections import defaultdict
from collections.abc import Callable, Iterator

import numpy as np

from dynexplore._base.progress import ticking
from dynexplore._base.wording import some
from dynexplore.analysis.audits.clocks import dropouts, time_gaps
from dynexplore.analysis.audits.damage import lost_data, undecodable
from dynexplore.analysis.audits.recording.faults import recording_faults
from dynexplore.analysis.audits.recording.notes import recording_notes
from dynexplore.analysis.audits.report import AuditReport, Finding
from dynexplore.analysis.audits.scan import Scan, audited_fields
from dynexplore.analysis.examination.columns import allowing_nan
from dynexplore.analysis.examination.examine import Examination, Measure
from dynexplore.analysis.examination.motion import Motion
from dynexplore.data.splits import SPLITS
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.datasets.opening import DatasetLike, open_dataset
from dynexplore.errors import DatasetChangedError, DatasetError

NOTED_PROBLEMS = 8
CODEC_ERROR = 3  # The mean difference in levels that encoding a picture again can make.


def audit_dataset(
    data: DatasetLike,
    *,
    group_by: str | None = None,
    progress: bool | Callable[[float], object] = True,
    all_frames: bool = False,
) -> AuditReport:
    """Stream through a dataset and report its faults.

    It looks for lost data, copies, leaks, gaps in time, NaNs and dead cameras, and for the faults of recording:
    a changed convention, a late camera, flipping rotations, repeated steps, opposed actions and missing tasks.
    Steps that are excluded, stale or not ``valid`` are passed over.

    Args:
        group_by: A metadata key, such as a scene or an operator, whose values must not span two splits.
        progress: Show a progress bar, or call this with the share that is done.
        all_frames: Decode every picture. By default up to 300,000 are, and every video's index is checked.
    """
    return audit(open_dataset(data), group_by, progress, all_frames=all_frames)[0]


def audit(
    whole: TrajectorySet,
    group_by: str | None,
    progress: bool | Callable[[float], object],
    *,
    all_frames: bool,
    measures: Callable[[Motion], Measure] | None = None,
) -> tuple[AuditReport, Examination]:
    """The report, and the examination of the readable trajectories.

    Args:
        measures: Makes a function that is called with each trajectory's rows, for a caller that measures more.
    """
    grouped = list(_group_leaks(whole, group_by)) if group_by else []
    lost, fields = lost_data(whole), audited_fields(whole)
    # What is known to be unreadable is not reported again. A lost camera leaves the signals to be audited.
    unreadable = {id for f in lost if f.code == "unreadable" and f.field in fields for id in f.offenders}
    data = whole.select(id for id in whole.ids if id not in unreadable) if unreadable else whole
    with ticking(progress, "Auditing", 2 * len(data)) as tick:
        scan = Scan(data, tick)
        readable = scan.readable
        with allowing_nan():
            motion = Motion(readable, data.fields_of("action"), data.fields_of("state"))
            measure = measures(motion) if measures else None
            exam = Examination(motion, tick, all_frames=all_frames, measure=measure)
        for _ in range(len(data) - len(readable)):
            tick()
    notes = list(scan.notes())
    blamed = {id for finding in lost if finding.code == "unreadable" for id in finding.offenders}
    copies = scan.copies()
    findings = [
        *lost,
        *_confirmed_by_cameras(data, copies, notes),
        *grouped,
        *time_gaps(readable, notes),
        *dropouts(readable),
        *(fault for fault in scan.faults if fault.code != "unreadable" or fault.offenders[0] not in blamed),
        *undecodable(exam, blamed),
        *scan.constant_channels(notes),
        *_without_exact_copies(recording_faults(exam, notes), copies),
    ]
    notes += recording_notes(exam)
    if "train" not in whole.splits:
        findings.append(Finding("empty_split", "No trajectory is in train."))
    if absent := [split for split in SPLITS[1:] if split not in whole.splits]:
        shares = "validation=0.1" if len(absent) == 2 else "validation=0.1, test=0.1"
        notes.append(f"No trajectory is in {' or '.join(absent)}. data.resplit({shares}) holds some out.")
    return AuditReport(
        whole.name, tuple(findings), (*notes, *_notes_from_opening(whole)), _accounting(whole)
    ), exam


def _without_exact_copies(faults: list[Finding], copies: list[Finding]) -> list[Finding]:
    """Leave exact copies to the scan, which also compares the fields that are neither actions nor states."""
    reported = {id for copy in copies for id in (copy.trajectory, copy.other)}
    return [
        f
        for f in faults
        if f.code != "near_duplicate" or (f.size and not {f.trajectory, f.other} <= reported)
    ]


def _notes_from_opening(data: TrajectorySet) -> list[str]:
    notes = []
    if data.split_seed is not None:
        notes.append(
            f"The splits were assigned here with seed {data.split_seed}; they are not stored in the dataset."
        )
    harmless = [problem for problem in data.problems if not problem.is_damage and not problem.finding]
    notes += [f"{str(problem).removesuffix('.')}." for problem in harmless[:NOTED_PROBLEMS]]
    if len(harmless) > NOTED_PROBLEMS:
        notes.append(f"data.problems has {len(harmless) - NOTED_PROBLEMS:,} more in which nothing is lost.")
    return notes


def _accounting(data: TrajectorySet) -> dict[str, int]:
    found = len(data.reader.catalog.ids) + sum(problem.episodes for problem in data.problems)
    return {"found": found, "left_out": found - len(data), **{s: data.splits.count(s) for s in SPLITS}}


def _confirmed_by_cameras(data: TrajectorySet, findings: list[Finding], notes: list[str]) -> list[Finding]:
    """The copies whose pictures match too. The same motion in another scene is a different episode."""
    unread = [name for name in data.fields_of("picture") if name not in audited_fields(data)]
    confirmed, restaged, unseen = [], [], []
    for finding in findings:
        assert finding.trajectory and finding.other and finding.steps and finding.other_steps
        places = (finding.trajectory, sum(finding.steps) // 2), (finding.other, sum(finding.other_steps) // 2)
        pair, differences = f"{finding.trajectory} and {finding.other}", []
        for name in unread:
            try:
                picture, other = (data.read(id, name, step, step + 1).astype(float) for id, step in places)
                differences.append(np.abs(picture - other).mean())
            except DatasetChangedError:
                raise
            except DatasetError:
                unseen.append(f"{name} of {pair}")
        if max(differences, default=0) <= CODEC_ERROR:
            confirmed.append(finding)
        else:
            restaged.append(pair)
    if restaged:
        notes.append(
            f"These have the same signals but other pictures, and are not counted as copies: {some(restaged, 4)}."
        )
    if unseen:
        notes.append(f"These pictures cannot be read, and were not compared: {some(unseen, 4)}.")
    return confirmed


def _group_leaks(data: TrajectorySet, key: str) -> Iterator[Finding]:
    groups: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for id, split, value in zip(data.ids, data.splits, data.groups(key), strict=True):
        groups[value][split].append(id)
    for value, members in groups.items():
        first, *others = [split for split in SPLITS if split in members]
        if offenders := tuple(id for split in others for id in members[split]):
            where = " and ".join(f"{split} ({some(members[split], 3)})" for split in (first, *others))
            yield Finding(
                "split_leak",
                f"{key} = {value} is in {where}.",
                offenders[0],
                other=members[first][0],
                offenders=offenders,
            )
