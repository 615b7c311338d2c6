"""Finding LeRobot's episodes in the data itself, by ``episode_index``."""

import glob
import itertools
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore._base.wording import some
from dynexplore.data.catalog import Problem
from dynexplore.errors import DatasetError
from dynexplore.formats._shared.tables import Segment, TableFile
from dynexplore.formats.assembly import first_damage, left_out_if_damaged, natural_key
from dynexplore.io import files

# What a scan reads of each data file.
SCANNED_COLUMNS = ("episode_index", "frame_index", "timestamp", "task_index")


@dataclass(frozen=True)
class Rows:
    """Where an episode's rows are, in order, with what opening knows of its index columns.

    Attributes:
        read_timestamps: For an episode whose file has not been read yet, the function that reads its timestamps.
    """

    segments: list[Segment]
    columns: dict[str, NDArray[Any]]
    read_timestamps: Callable[[], NDArray[Any] | None] | None = None

    @property
    def length(self) -> int:
        return sum(stop - start for _, start, stop in self.segments)

    def times(self, fps: float) -> NDArray[np.float64]:
        """Each step's seconds from the start of the episode."""
        stored = self.read_timestamps() if self.read_timestamps else self.columns.get("timestamp")
        return np.arange(self.length) / fps if stored is None else stored.astype(np.float64)

    def last_time(self, fps: float) -> float:
        """The latest step's time. For rows that have not been read, it goes by the rate."""
        return (self.length - 1) / fps if self.read_timestamps else float(self.times(fps).max())


def data_files(root: Path) -> list[str]:
    """The paths of the data files, from ``root``."""
    pattern = "data/**/*.parquet"
    if files.is_remote(root):
        return [str(path.relative_to(root)) for path in root.glob(pattern) if not path.name.startswith(".")]
    return glob.glob(pattern, root_dir=root, recursive=True)  # noqa: PTH207 (Path.glob skips links)


def find_episodes(root: Path, names: list[str], problems: list[Problem]) -> dict[int, Rows]:
    """Scan the data files of these names."""
    paths = [root / name for name in sorted(names, key=natural_key)]
    parts: dict[int, list[Rows]] = defaultdict(list)
    like = None
    for path in paths:
        with left_out_if_damaged(str(path.relative_to(root)), problems, episodes=0):
            table = TableFile(files.open_whole(path), like, SCANNED_COLUMNS)
            like = table.columns
            for number, rows in parts_of(table):
                parts[number].append(rows)
    if problems and not parts:
        raise first_damage(problems)
    found = {}
    for number, pieces in sorted(parts.items()):
        if len(pieces) == 1:
            found[number] = pieces[0]
            continue
        pieces.sort(key=lambda rows: rows.columns.get("frame_index", [0])[0])
        shared = [name for name in SCANNED_COLUMNS if all(name in rows.columns for rows in pieces)]
        columns = {name: np.concatenate([rows.columns[name] for rows in pieces]) for name in shared}
        segments = [rows.segments[0] for rows in pieces]
        if "frame_index" in columns and not (np.diff(columns["frame_index"].astype(float)) > 0).all():
            where = dict.fromkeys(str(segment.table.file.path.relative_to(root)) for segment in segments)
            reason = f"left out: its frame_index repeats in {some(where)}, as if two episodes had this episode_index"
            problems.append(Problem(str(number), reason, 1, is_damage=True))
        else:
            found[number] = Rows(segments, columns)
    return found


def parts_of(
    table: TableFile, columns: dict[str, NDArray[Any]] | None = None, rows: range | None = None
) -> list[tuple[int, Rows]]:
    """The episodes in a file, or in some ``rows`` that have these index ``columns``.

    A part ends where the episode changes, or where its frames step back.
    """
    if columns is None or rows is None:
        columns, rows, table.index = table.index, range(table.rows), {}
    numbers = columns.get("episode_index", np.full(len(rows), np.nan))
    if not (numbers == np.floor(numbers)).all() or not np.isfinite(numbers).all():
        raise DatasetError(f"{table.file.path} has no episode_index of whole numbers.")
    frames = columns.get("frame_index", numbers)
    opens = np.ones(len(rows), bool)
    opens[1:] = (numbers[1:] != numbers[:-1]) | (frames[1:] < frames[:-1])
    parts = []
    for start, stop in itertools.pairwise([*np.flatnonzero(opens).tolist(), len(rows)]):
        segment = Segment(table, rows.start + start, rows.start + stop)
        values = {name: column[start:stop] for name, column in columns.items()}
        parts.append((int(numbers[start]), Rows([segment], values)))
    return parts
