"""An episode's rows as ``meta`` has them. They are checked against the data file when they are first read."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dynexplore._base.wording import count, some
from dynexplore.data.catalog import Field
from dynexplore.errors import DatasetChangedError, DatasetError
from dynexplore.formats._shared.arrow_columns import Column, Columns
from dynexplore.formats._shared.tables import Segment, TableFile, TableLocation, Tables
from dynexplore.formats.lerobot.declared import DeclaredColumns
from dynexplore.formats.lerobot.rows import SCANNED_COLUMNS, Rows, parts_of
from dynexplore.io import files

WAY_OUT = "Exclude the episode, or open the dataset with scan=True, which goes by the files and not by meta."


class ListedEpisode(NamedTuple):
    """What ``meta`` says of an episode.

    Attributes:
        path: Its data file, from the dataset's folder.
        task: The ``task_index`` of its first ``task_steps`` steps, or None if ``meta`` does not tell.
    """

    number: int
    length: int
    path: str
    task: int | None
    task_steps: int


class DataFile:
    """A file that is taken to have the dataset's usual ``columns``, and these episodes back to back."""

    def __init__(
        self, file: files.WatchedFile, columns: Columns, tables: Tables, entries: Sequence[ListedEpisode]
    ) -> None:
        self.file, self.columns, self._tables = file, columns, tables
        self.rows, self._is_shared = sum(entry.length for entry in entries), len(entries) > 1
        self._table: TableFile | None = None

    def parts(self, start: int, stop: int) -> tuple[TableFile, list[tuple[int, Rows]]]:
        """The file, and the episodes that its rows ``start:stop`` really hold. No other episode's rows are read."""
        like = None if isinstance(self.columns, DeclaredColumns) else self.columns
        if not self._is_shared:
            table = TableFile(self.file, like, SCANNED_COLUMNS)
            return table, parts_of(table)
        table = self._table = self._table or TableFile(self.file, like)
        if table.rows != self.rows:
            raise DatasetError(
                f"meta/episodes puts {count(self.rows, 'row')} in {self.file.path}, which has {table.rows:,}."
            )
        columns, segments = {}, (Segment(table, start, stop),)
        for name in SCANNED_COLUMNS:
            if (form := table.columns.forms.get((name,))) and form.channels == 1:
                location = TableLocation(self._tables, (name,), segments)
                columns[name] = location.read(set(), 0, stop - start, form).reshape(-1)
        return table, parts_of(table, columns, range(start, stop))


class UnreadRows:
    """Stands in for the TableFile that holds one episode from its row ``start`` on, until that file is read."""

    def __init__(self, data_file: DataFile, entry: ListedEpisode, start: int) -> None:
        self.file, self.columns, self.rows = data_file.file, data_file.columns, data_file.rows
        self._data_file, self.entry, self.start = data_file, entry, start
        self._found: tuple[TableFile, NDArray[Any] | None] | None = None

    @property
    def identity(self) -> object:
        return self.file.identity

    def checked(self, column: Column) -> TableFile:
        """The real file, once its rows and this column are found to be as expected."""
        table, _ = self._read()
        if table.columns is self.columns:
            return table
        found, usual = table.columns.describe(column), self.columns.describe(column)
        if isinstance(self.columns, DeclaredColumns):
            is_right, where = self.columns.allow(table.columns, column), "meta/info.json"
        else:
            is_right, where = found == usual, "the other files"
        if not is_right:
            raise DatasetError(
                f"{'/'.join(column)} is {usual} in {where}, and {found} in {self.file.path}. {WAY_OUT}"
            )
        return table

    def timestamps(self) -> NDArray[Any] | None:
        return self._read()[1]

    def is_usual(self) -> bool:
        """Whether its file has the usual columns and no others, each alike in all of its rows."""
        found = self._read()[0].columns
        return not found.uneven and all(
            found.describe(column) == self.columns.describe(column)
            for column in found.types | self.columns.types
        )

    def _read(self) -> tuple[TableFile, NDArray[Any] | None]:
        if self._found is None:
            try:
                table, parts = self._data_file.parts(self.start, self.start + self.entry.length)
            except DatasetChangedError:
                raise
            except DatasetError as error:
                raise DatasetError(f"{str(error).removesuffix('.')}. {WAY_OUT}") from error
            self._compare(parts)
            self._found = table, parts[0][1].columns.get("timestamp")
        return self._found

    def _compare(self, parts: list[tuple[int, Rows]]) -> None:
        number, length, _, task, task_steps = self.entry
        if (found := [(its_number, rows.length) for its_number, rows in parts]) != [(number, length)]:
            has = some([f"{count(rows, 'row')} of episode {its_number}" for its_number, rows in found], 3)
            raise DatasetError(
                f"meta/episodes gives episode {number} {count(length, 'row')}, but {self.file.path} has "
                f"{has if found else 'none'}{' there' if length < self.rows else ''}. {WAY_OUT}"
            )
        tasks = parts[0][1].columns.get("task_index", np.empty(0))[:task_steps]
        if task is not None and (others := tasks[tasks != task]).size:
            raise DatasetError(
                f"meta/episodes gives episode {number} the task_index {task}, but {self.file.path} has "
                f"{others[0]}. {WAY_OUT}"
            )


class PictureBytes(TableLocation):
    """A declared column of pictures. LeRobot keeps each in a struct with its name, and other writers alone."""

    def read(self, handle: set[TableFile], start: int, stop: int, field: Field) -> NDArray[Any]:
        in_struct = (*self.column, "bytes")
        stored = self.segments[0].table.checked(self.column).columns.types
        location = TableLocation(self.file, in_struct if in_struct in stored else self.column, self.segments)
        return location.read(handle, start, stop, field)
