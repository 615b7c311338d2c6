"""The half of a TrajectorySet that reads: its trajectories, fields, rows and metadata."""

from __future__ import annotations

import copy
import difflib
import operator
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, get_args

import numpy as np
from numpy.typing import NDArray

from dynexplore._base import arguments, jsontext
from dynexplore._base.jsontext import Json
from dynexplore._base.wording import count, some
from dynexplore.data.catalog import MAX_READ_BYTES, Field, Problem, bare_name, extra_rows, step_seconds
from dynexplore.data.decisions import scores
from dynexplore.data.decisions.layers import decided
from dynexplore.data.decisions.record import Decisions
from dynexplore.data.meaning import Kind, Role
from dynexplore.data.metadata_table import CLASH, flatten, metadata_table
from dynexplore.data.reader import Piece, Reader, whole_pieces
from dynexplore.data.splits import SPLITS

if TYPE_CHECKING:
    import pandas as pd


class Selection:
    """Some of a dataset's trajectories, read as the decisions say. ``TrajectorySet`` has the attributes."""

    def __init__(
        self,
        reader: Reader,
        rows: Sequence[int] | None = None,
        splits: Sequence[str] | None = None,
        split_seed: int | None = None,
        decisions: Decisions | None = None,
    ) -> None:
        self.decisions = decisions or Decisions()
        catalog = reader.catalog
        self.reader = decided(reader, self.decisions)
        self.rows = np.arange(len(catalog.ids)) if rows is None else np.array(rows, np.int64)
        self.ids = tuple(catalog.ids if rows is None else (catalog.ids[trajectory] for trajectory in rows))
        self.lengths = catalog.lengths[self.rows]
        self.rows.flags.writeable = self.lengths.flags.writeable = False
        self.splits = tuple(catalog.splits if splits is None else splits)
        self.split_seed = split_seed

    def __len__(self) -> int:
        return len(self.ids)

    def __contains__(self, id: object) -> bool:
        return id in self._positions

    def __repr__(self) -> str:
        problems = f", {count(len(self.problems), 'problem')}" if self.problems else ""
        return (
            f"<{type(self).__name__} {self.name!r} ({self.format}): "
            f"{count(len(self), 'trajectory')} ({self.split_counts()}), "
            f"{count(int(self.lengths.sum()), 'step')}, {count(len(self.fields), 'field')}{problems}>"
        )

    @property
    def path(self) -> Path | None:
        """Where the dataset is, or None for one in memory."""
        return self.reader.catalog.path

    @property
    def name(self) -> str:
        """What messages and titles call it."""
        if self.path is None:
            return "in memory"
        is_version = re.fullmatch(r"\d+\.\d+\.\d+", self.path.name)  # RLDS keeps each version in a folder.
        return self.path.parent.name if is_version else self.path.name

    @property
    def format(self) -> str:
        """Such as ``"lerobot"`` or ``"store"``."""
        return self.reader.catalog.format

    @property
    def fields(self) -> Mapping[str, Field]:
        """``"states/<name>"`` (T+1 rows) and ``"transitions/<name>"`` (T rows), each with its row's form."""
        fields, dropped = self.reader.catalog.fields, self.decisions.dropped_fields
        return MappingProxyType(
            {name: fields[name] for name in fields if name not in dropped} if dropped else fields
        )

    @property
    def score_fields(self) -> tuple[str, ...]:
        """The ``fields`` that are scores. Whatever takes all fields by default leaves these out."""
        return self.reader.own_fields if isinstance(self.reader, scores.ScoredReader) else ()

    @property
    def metadata(self) -> Json:
        """A copy of the JSON about the dataset."""
        return copy.deepcopy(self.reader.catalog.metadata)

    @property
    def dt(self) -> float | None:
        """Seconds per step, or None where the dataset does not say."""
        return self.decisions.dt or step_seconds(self.reader.catalog.metadata)

    @property
    def problems(self) -> tuple[Problem, ...]:
        """Everything that was left out or found inconsistent when the dataset was opened."""
        return (*self.reader.catalog.problems, *self.decisions.problems)

    @property
    def losses(self) -> tuple[Problem, ...]:
        """The problems that cost this set data. A selection answers for its own trajectories and fields only."""
        has_all = len(self) == len(self.reader.catalog.ids)
        return tuple(
            problem
            for problem in self.problems
            if problem.is_damage
            and not self.decisions.excludes_field_of(problem)
            and (
                any(id in self for id in problem.ids)
                if problem.ids
                else has_all or not problem.is_about_absent_steps
            )
        )

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {id: position for position, id in enumerate(self.ids)}

    def index(self, id: str) -> int:
        """The position of a trajectory in ``ids``. KeyError if the set does not have it."""
        if id not in self._positions:
            if id in self.decisions.new:
                raise KeyError(
                    f"The trajectory {id!r} is new, and not in the set yet. Call with_new() first."
                )
            raise KeyError(f"There is no trajectory {id!r}. The IDs are {some([repr(i) for i in self.ids])}.")
        return self._positions[id]

    def length_of(self, id: str) -> int:
        """The trajectory's steps T, with any that are excluded."""
        return int(self.lengths[self.index(id)])

    def split_of(self, id: str) -> str:
        """``"train"``, ``"validation"`` or ``"test"``."""
        return self.splits[self.index(id)]

    def split_counts(self) -> str:
        """Such as ``"48 train, 6 validation, 6 test"``."""
        return ", ".join(f"{self.splits.count(split):,} {split}" for split in SPLITS)

    def metadata_of(self, id: str) -> Json:
        """A copy of the JSON about one trajectory, with its labels."""
        catalog, trajectory = self.reader.catalog, int(self.rows[self.index(id)])
        later = catalog.later_metadata[id]() if id in catalog.later_metadata else {}
        return copy.deepcopy(
            catalog.trajectory_metadata[trajectory] | later | self.decisions.labels.get(id, {})
        )

    def has_field(self, field: str) -> bool:
        """Whether a field has this full or bare name."""
        return any(field in (name, bare_name(name)) for name in self.fields)

    def fields_of(self, meaning: Kind | Role) -> list[str]:
        """The full names of the fields of this kind or role, such as ``"picture"`` or ``"action"``, less scores."""
        arguments.one_of("meaning", meaning, (*get_args(Kind), *get_args(Role)))
        fields = self.fields
        return [name for name in self.full_names(None) if meaning in (fields[name].kind, fields[name].role)]

    def full_name(self, field: str) -> str:
        """``"states/q"`` for ``"q"``. KeyError if no field, or more than one, has that name."""
        if field in self.fields:
            return field
        matches = [name for name in self.fields if bare_name(name) == field]
        if len(matches) > 1:
            raise KeyError(f"{field!r} is ambiguous: say {' or '.join(map(repr, matches))}.")
        if not matches:
            near = difflib.get_close_matches(str(field), [bare_name(name) for name in self.fields], 1)
            hint = f" Did you mean {near[0]!r}?" if near else ""
            if problem := next((p for p in self.problems if p.concerns(str(field))), None):
                hint = f" It was {problem.reason.removesuffix('.')}."
            if any(field in (name, bare_name(name)) for name in self.decisions.dropped_fields):
                hint = " It was excluded."
            raise KeyError(f"There is no field {field!r}.{hint} The fields are {some(self.fields, 20)}.")
        return matches[0]

    def full_names(self, fields: str | Iterable[str] | None) -> list[str]:
        """The full names of ``fields``, each once. None stands for all but the scores."""
        if fields is None:
            return [name for name in self.fields if name not in self.score_fields]
        wanted = [fields] if isinstance(fields, str) else fields
        return list(dict.fromkeys(map(self.full_name, wanted)))

    def read(self, id: str, field: str, start: int = 0, stop: int | None = None) -> NDArray[Any]:
        """Rows ``start:stop`` of a field, as an array that the caller owns. The bounds act as in a slice."""
        position, field = self.index(id), self.full_name(field)
        rows = range(int(self.lengths[position]) + extra_rows(field))[operator.index(start) : stop]
        piece = Piece(int(self.rows[position]), field, rows.start, max(rows.start, rows.stop))
        [array] = self.read_pieces([piece])
        return array

    def read_pieces(self, pieces: Sequence[Piece]) -> Iterator[NDArray[Any]]:
        """Many reads at once, so that a format can open each file only once."""
        row_bytes = {name: field.row_bytes for name, field in self.fields.items()}
        for trajectory, field, start, stop in pieces:
            if (size := (stop - start) * row_bytes[field]) > MAX_READ_BYTES:
                raise ValueError(
                    f"trajectory {self.reader.catalog.ids[trajectory]!r}: rows {start} to {stop} of {field} take "
                    f"{size:,} bytes; the limit for one read is {MAX_READ_BYTES:,}. Read fewer rows at once."
                )
        return self.reader.read(pieces)

    def stream(self, fields: Sequence[str]) -> Iterator[tuple[Piece, NDArray[Any]]]:
        """Every row of the named fields, trajectory by trajectory, in blocks of bounded size."""
        for pieces in whole_pieces(self.reader.catalog, self.rows.tolist(), self.full_names(fields)):
            yield from zip(pieces, self.read_pieces(pieces), strict=True)

    def column(self, field: str) -> NDArray[Any]:
        """A field's row at every step, with the trajectories back to back. A single channel gets no axis."""
        form, lengths = self.fields[self.full_name(field)], self.reader.catalog.lengths
        blocks = [block[: lengths[piece.trajectory] - piece.start] for piece, block in self.stream([field])]
        values = np.concatenate([np.empty((0, *form.shape), form.dtype), *blocks])
        return values.reshape(-1) if form.channels == 1 else values

    def groups(self, key: str) -> list[str]:
        """Each trajectory's metadata value under ``key``, as text. Dots in ``key`` lead into mappings."""
        groups, key = [], key.removesuffix(CLASH)
        for id, metadata in zip(self.ids, self._flat_metadata(), strict=True):
            if key not in metadata:
                raise KeyError(f"trajectory {id!r} has no metadata {key!r}; it has {some(metadata)}.")
            value = metadata[key]
            if isinstance(value, float) and value.is_integer():  # 3.0 and 3 are one group.
                value = int(value)
            groups.append(value if isinstance(value, str) else jsontext.canonical(value))
        return groups

    def table(self) -> pd.DataFrame:
        """One row per trajectory: ``id``, ``length``, ``split``, each score's mean and maximum, and short metadata."""
        leading = {"id": self.ids, "length": self.lengths, "split": self.splits}
        return metadata_table(leading | scores.summaries(self.ids, self.decisions), self._flat_metadata())

    def _flat_metadata(self) -> Iterator[Json]:
        stored, labels = self.reader.catalog.trajectory_metadata, self.decisions.labels
        return (
            flatten(stored[row] | labels.get(id, {}))
            for id, row in zip(self.ids, self.rows.tolist(), strict=True)
        )
