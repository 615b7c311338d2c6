"""Lost data: damage found at opening, damage that checksums and video indexes show, and pictures that do not decode."""

from collections.abc import Collection, Iterator

from dynexplore.analysis.audits.report import Finding
from dynexplore.analysis.examination.examine import Examination
from dynexplore.data.catalog import Problem
from dynexplore.data.trajectories import TrajectorySet


def lost_data(data: TrajectorySet) -> list[Finding]:
    """A finding for each loss that needs no decoding, and for each other problem that is a fault."""
    known = {(problem.place, id) for problem in data.losses for id in problem.ids}
    deeper = [
        p
        for p in data.reader.find_losses(data.rows.tolist())
        if not known >= {(p.place, id) for id in p.ids} and not data.decisions.excludes_field_of(p)
    ]
    faults = [p for p in data.problems if p.finding and (not p.ids or any(id in data for id in p.ids))]
    return [_finding(data, problem) for problem in (*data.losses, *deeper, *faults)]


def _finding(data: TrajectorySet, problem: Problem) -> Finding:
    return Finding(
        problem.finding or "unreadable",
        f"{str(problem).removesuffix('.')}.",
        field=next(filter(problem.concerns, data.fields), None),
        offenders=tuple(id for id in problem.ids if id in data),
    )


def undecodable(exam: Examination, known: Collection[str]) -> Iterator[Finding]:
    """A finding for each camera of a trajectory that did not decode, unless its loss is ``known``."""
    for id, examined in zip(exam.data.ids, exam.trajectories, strict=True):
        for name, error in examined.damage.items() if id not in known else ():
            yield Finding("unreadable", f"{id!r} cannot be read: {error}", field=name, offenders=(id,))
