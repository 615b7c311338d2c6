"""What a dataset has lost: what opening met, what checksums and video indexes show, and pictures that do not decode."""

from collections import defaultdict
from collections.abc import Collection, Iterator

import numpy as np

from dynexplore._base.wording import count, some
from dynexplore.analysis.audits.report import Finding
from dynexplore.data.catalog import Problem, extra_rows
from dynexplore.data.parallel import map_pictures
from dynexplore.data.reader import Piece
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.errors import DatasetChangedError, DatasetError

PICTURE_BYTES = 1 << 30  # Decoded by default. A larger dataset has stretches from all over it decoded.
STRETCH_FRAMES = 8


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


def undecodable(
    data: TrajectorySet, cameras: Collection[str], notes: list[str], *, all_frames: bool
) -> Iterator[Finding]:
    """Read the pictures of ``cameras``: all of them, or evenly spread stretches within the budget."""
    total = sum(
        int((data.lengths + extra_rows(name)).sum()) * data.fields[name].row_bytes for name in cameras
    )
    share, seen = 1.0 if all_frames else min(1.0, PICTURE_BYTES / max(total, 1)), 0
    for name in cameras:
        size = (
            data.fields[name].block_rows if share == 1 else min(STRETCH_FRAMES, data.fields[name].block_rows)
        )
        rows = data.lengths + extra_rows(name)
        firsts = np.cumsum(np.append(0, -(-rows // size)))
        chosen = np.unique(
            np.linspace(0, firsts[-1] - 1, int(np.ceil(firsts[-1] * share))).round().astype(int)
        )
        positions = firsts.searchsorted(chosen, side="right") - 1
        items: dict[int, list[Piece]] = defaultdict(list)
        for position, start in zip(
            positions.tolist(), ((chosen - firsts[positions]) * size).tolist(), strict=True
        ):
            items[position].append(
                Piece(int(data.rows[position]), name, start, min(start + size, int(rows[position])))
            )
        for position, lengths in zip(
            items, map_pictures(data.reader, list(items.values()), len), strict=True
        ):
            try:
                seen += sum(lengths) * data.fields[name].row_bytes
            except DatasetChangedError:
                raise
            except DatasetError as error:
                id = data.ids[position]
                yield Finding("unreadable", f"{id!r} cannot be read: {error}", field=name, offenders=(id,))
    if share < 1:
        notes.append(
            f"{seen / total:.1%} of the pictures of {count(len(cameras), 'camera')} ({some(cameras, 4)}) were "
            "decoded, from all over the dataset. all_frames=True (--all-frames) decodes the rest."
        )
