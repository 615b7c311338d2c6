"""Taking a LeRobot dataset's episodes from ``meta``, where looking into every data file would take too long."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from dynexplore._base.jsontext import Json
from dynexplore.errors import DatasetError
from dynexplore.formats._shared.arrow_columns import Columns
from dynexplore.formats._shared.tables import Segment, TableFile, Tables
from dynexplore.formats.lerobot import meta
from dynexplore.formats.lerobot.declared import DeclaredColumns
from dynexplore.formats.lerobot.rows import Rows
from dynexplore.formats.lerobot.unread import DataFile, ListedEpisode, UnreadRows
from dynexplore.io import files

ALWAYS_SCANNED = 256  # Up to this many local files take no time to speak of.
PROBED = 32  # Of more files, so many are compared with meta at opening.


def entries_of(
    info: Json, listed: Mapping[int, Json], texts: Mapping[str, str], is_groot: bool
) -> list[ListedEpisode] | None:
    """The listed episodes, or None unless each has a length and a file, and they add up to the declared totals."""
    if not isinstance(template := info.get("data_path"), str):
        return None
    uses = Counter(texts.values())
    task_numbers = {text: int(number) for number, text in texts.items() if uses[text] == 1}
    entries = []
    for number, record in sorted(listed.items()):
        length, tasks = record.get("length"), record.get("tasks")
        chunk, file = record.get("data/chunk_index"), record.get("data/file_index")
        if type(length) is not int or length < 1:
            return None
        if "episode_index" in template:
            path = meta.episode_file(info, template, "", number)
        elif type(chunk) is int and type(file) is int:
            path = meta.fill_template(template, "", chunk, file, number)
        else:
            return None
        # LeRobot lists several tasks in no order. GR00T puts the task first, and its annotations after it.
        first, *others = tasks if isinstance(tasks, list) and tasks else [None]
        task = task_numbers.get(first) if isinstance(first, str) and (is_groot or not others) else None
        entries.append(ListedEpisode(number, length, path, task, 1 if others else length))
    totals = len(entries), sum(entry.length for entry in entries)
    return entries if entries and totals == (info.get("total_episodes"), info.get("total_frames")) else None


def remote_episodes(
    root: Path, info: Json, entries: Sequence[ListedEpisode], tables: Tables
) -> dict[int, Rows] | None:
    """The episodes as ``meta`` alone gives them, or None if it does not give every feature's form."""
    try:
        columns = DeclaredColumns(info["features"])
    except DatasetError:
        return None
    return _as_rows(_unread(entries, lambda path: files.LateFile(root / path), columns, tables))


def local_episodes(
    root: Path, names: list[str], entries: Sequence[ListedEpisode], tables: Tables
) -> dict[int, Rows] | None:
    """The episodes of a dataset with a file for each, or None if the files of these ``names`` have to be scanned.

    ``meta`` is believed if it agrees with the names, and with some files from all over the dataset.
    """
    if len(names) <= ALWAYS_SCANNED or any(entry.task is None for entry in entries):
        return None
    if sorted(entry.path for entry in entries) != sorted(names):
        return None
    try:
        columns = TableFile(files.open_whole(root / entries[0].path)).columns
        unread = _unread(entries, lambda path: files.open_whole(root / path), columns, tables)
        if not all(unread[n].is_usual() for n in np.linspace(0, len(unread) - 1, PROBED, dtype=int)):
            return None
    except (DatasetError, FileNotFoundError, PermissionError):
        return None  # The scan reports it.
    return _as_rows(unread)


def _unread(
    entries: Sequence[ListedEpisode],
    watch: Callable[[str], files.WatchedFile],
    columns: Columns,
    tables: Tables,
) -> list[UnreadRows]:
    by_file = defaultdict(list)
    for entry in entries:
        by_file[entry.path].append(entry)
    unread = []
    for path, of_file in by_file.items():
        data_file, start = DataFile(watch(path), columns, tables, of_file), 0
        for entry in of_file:
            unread.append(UnreadRows(data_file, entry, start))
            start += entry.length
    return sorted(unread, key=lambda rows: rows.entry.number)


def _as_rows(unread: Sequence[UnreadRows]) -> dict[int, Rows]:
    has_tasks = ("task_index",) in unread[0].columns.types
    return {
        rows.entry.number: Rows(
            [Segment(rows, rows.start, rows.start + rows.entry.length)],
            {"task_index": np.array([rows.entry.task])} if has_tasks and rows.entry.task is not None else {},
            read_timestamps=rows.timestamps,
        )
        for rows in unread
    }
