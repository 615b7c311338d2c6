"""Taking a large LeRobot dataset's episodes from ``meta``, and checking each data file when it is first read."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dynexplore._base.jsontext import Json
from dynexplore._base.wording import count, some
from dynexplore.errors import DatasetChangedError, DatasetError
from dynexplore.formats._shared.arrow_columns import Column, Columns
from dynexplore.formats._shared.tables import Segment, TableFile
from dynexplore.formats.lerobot import meta
from dynexplore.formats.lerobot.rows import INDEX_COLUMNS, Rows, parts_of
from dynexplore.io import files

ALWAYS_SCANNED = 256  # Up to this many files take no time to speak of.
PROBED = 32
WAY_OUT = "Exclude the episode, or open the dataset with scan=True, which goes by the files and not by meta."


class _Entry(NamedTuple):
    """What ``meta`` says of an episode. ``task`` is its ``task_index``."""

    number: int
    length: int
    task: int


class ListedFile:
    """An episode's data file, which is taken to have the dataset's usual ``columns`` and to match its entry."""

    def __init__(self, file: files.WatchedFile, columns: Columns, entry: _Entry) -> None:
        self.file, self.columns, self.rows, self._entry = file, columns, entry.length, entry
        self._found: tuple[TableFile, NDArray[Any] | None] | None = None

    @property
    def identity(self) -> object:
        return self.file.identity

    def checked(self, column: Column) -> TableFile:
        table, _ = self._read()
        if table.columns is not self.columns and (
            (found := table.columns.describe(column)) != (usual := self.columns.describe(column))
        ):
            raise DatasetError(
                f"{'/'.join(column)} is {usual} in the other files, and {found} in {self.file.path}. {WAY_OUT}"
            )
        return table

    def timestamps(self) -> NDArray[Any] | None:
        return self._read()[1]

    def is_usual(self) -> bool:
        """Whether it has the usual columns and no others, each alike in all of its rows."""
        own = self._read()[0].columns
        return not own.uneven and all(
            own.describe(column) == self.columns.describe(column) for column in own.types | self.columns.types
        )

    def _read(self) -> tuple[TableFile, NDArray[Any] | None]:
        if self._found is None:
            try:
                table = TableFile(self.file, self.columns, INDEX_COLUMNS)
                parts = parts_of(table)
            except DatasetChangedError:
                raise
            except DatasetError as error:
                raise DatasetError(f"{str(error).removesuffix('.')}. {WAY_OUT}") from error
            self._compare(parts)
            self._found = table, parts[0][1].columns.get("timestamp")
        return self._found

    def _compare(self, parts: list[tuple[int, Rows]]) -> None:
        number, length, task = self._entry
        if (found := [(its_number, rows.length) for its_number, rows in parts]) != [(number, length)]:
            has = some([f"{count(rows, 'row')} of episode {its_number}" for its_number, rows in found], 3)
            raise DatasetError(
                f"meta/episodes gives episode {number} {count(length, 'row')}, but {self.file.path} has "
                f"{has if found else 'none'}. {WAY_OUT}"
            )
        tasks = parts[0][1].columns.get("task_index")
        if tasks is not None and (others := tasks[tasks != task]).size:
            raise DatasetError(
                f"meta/episodes gives episode {number} the task_index {task}, but {self.file.path} has "
                f"{others[0]}. {WAY_OUT}"
            )


def listed_episodes(
    root: Path,
    names: list[str],
    info: Json,
    listed: Mapping[int, Json],
    texts: Mapping[str, str],
    *,
    is_groot: bool,
) -> dict[int, Rows] | None:
    """The episodes as ``meta`` lists them, or None if the data files of these ``names`` have to be scanned.

    ``meta`` is believed if it agrees with itself, with the names, and with some files from all over the dataset.
    """
    template = info.get("data_path")
    if len(names) <= ALWAYS_SCANNED or not isinstance(template, str):
        return None
    if (entries := _entries(info, listed, texts, is_groot)) is None:
        return None
    expected = [meta.episode_file(info, template, "", entry.number) for entry in entries]
    if sorted(expected) != sorted(names):
        return None
    try:
        watched = [files.open_whole(root / name) for name in expected]
        columns = TableFile(watched[0]).columns
        tables = [ListedFile(file, columns, entry) for file, entry in zip(watched, entries, strict=True)]
        probed = [tables[n] for n in np.linspace(0, len(tables) - 1, PROBED, dtype=int)]
        if not all(table.is_usual() for table in probed):
            return None
    except (DatasetError, FileNotFoundError, PermissionError):
        return None  # The scan reports it.
    if any(column[0] in meta.LANGUAGE_COLUMNS for column in columns.types):
        return None  # Opening reads them from every file.
    has_tasks = ("task_index",) in columns.types
    return {
        entry.number: Rows(
            [Segment(table, 0, entry.length)],
            {"task_index": np.array([entry.task])} if has_tasks else {},
            read_timestamps=table.timestamps,
        )
        for table, entry in zip(tables, entries, strict=True)
    }


def _entries(
    info: Json, listed: Mapping[int, Json], texts: Mapping[str, str], is_groot: bool
) -> list[_Entry] | None:
    """None unless each episode has a length and one known task, and they add up to the declared totals."""
    uses = Counter(texts.values())
    task_numbers = {text: int(number) for number, text in texts.items() if uses[text] == 1}
    entries = []
    for number, record in sorted(listed.items()):
        length, tasks = record.get("length"), record.get("tasks")
        if type(length) is not int or length < 1 or not isinstance(tasks, list):
            return None
        # LeRobot lists several tasks in no order. GR00T puts the task first, and its annotations after it.
        task, *others = tasks or [None]
        if not isinstance(task, str) or task not in task_numbers or (others and not is_groot):
            return None
        entries.append(_Entry(number, length, task_numbers[task]))
    totals = len(entries), sum(entry.length for entry in entries)
    return entries if totals == (info.get("total_episodes"), info.get("total_frames")) else None
