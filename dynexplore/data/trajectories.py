"""TrajectorySet: the one read-only view that every dataset offers."""

from __future__ import annotations

import copy
import dataclasses
import difflib
import operator
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, get_args

import numpy as np
from numpy.typing import NDArray

from dynexplore._base import arguments, jsontext
from dynexplore._base.jsontext import Json
from dynexplore._base.wording import count, some
from dynexplore.data import fingerprints
from dynexplore.data.attached import AttachedReader, attach
from dynexplore.data.catalog import (
    MAX_READ_BYTES,
    Field,
    Problem,
    bare_name,
    extra_rows,
    step_seconds,
)
from dynexplore.data.decisions import file as curation_file
from dynexplore.data.decisions import scores
from dynexplore.data.decisions.record import Decisions, checked_stretch
from dynexplore.data.meaning import Kind, Role
from dynexplore.data.metadata_table import CLASH, flatten, metadata_table
from dynexplore.data.pieces import whole_pieces
from dynexplore.data.reader import Piece, Reader
from dynexplore.data.splits import SPLITS, assign_splits, check_holds_out
from dynexplore.io import files

if TYPE_CHECKING:
    import pandas as pd


class TrajectorySet:
    """Trajectories with the same fields, read lazily. Get one from ``open_dataset``.

    It never changes, holds no file open and can be pickled.

    Attributes:
        ids: The trajectories' names.
        lengths: int64 ``[N]``, the steps T of each.
        splits: ``"train"``, ``"validation"`` or ``"test"`` for each.
        split_seed: The seed that assigned ``splits``, or None if they are the dataset's own.
        decisions: What ``exclude``, ``trim``, ``label`` and ``with_scores`` have recorded.
        reader: The format behind the set.
        rows: int64 ``[N]``, each trajectory's place in the whole dataset.
    """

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
        self.reader = scores.scored(reader, self.decisions.scores)
        self.rows = np.arange(len(catalog.ids)) if rows is None else np.array(rows, np.int64)
        self.ids = tuple(catalog.ids if rows is None else (catalog.ids[trajectory] for trajectory in rows))
        self.lengths = catalog.lengths[self.rows]
        self.rows.flags.writeable = self.lengths.flags.writeable = False
        self.splits = tuple(catalog.splits if splits is None else splits)
        self.split_seed = split_seed
        self._fingerprints: dict[tuple[str, ...], str] = {}

    def __len__(self) -> int:
        return len(self.ids)

    def __contains__(self, id: object) -> bool:
        return id in self._positions

    def __repr__(self) -> str:
        problems = f", {count(len(self.problems), 'problem')}" if self.problems else ""
        return (
            f"<TrajectorySet {self.name!r} ({self.format}): {count(len(self), 'trajectory')} ({self.split_counts()}), "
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
    def is_whole(self) -> bool:
        """Whether this is the set that ``open_dataset(self.path)`` returns."""
        is_changed = self.decisions.changes_content or isinstance(self.reader, AttachedReader)
        return not is_changed and fingerprints.is_as_stored(self)

    @property
    def fingerprint(self) -> str:
        """SHA-256 that identifies these trajectories, their splits and excluded steps, wherever the files lie.

        A store's checksums are used. Any other format is read once, except for its cameras. Scores do not count.
        """
        return self.fingerprint_of(self.full_names(None))

    def fingerprint_of(self, fields: Iterable[str]) -> str:
        """Like ``fingerprint``, but outside a store only ``fields`` are read, and only they count."""
        names = tuple(sorted(self.full_names(fields)))
        if names not in self._fingerprints:
            self._fingerprints[names] = fingerprints.fingerprint(self, names)
        return self._fingerprints[names]

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {id: position for position, id in enumerate(self.ids)}

    def index(self, id: str) -> int:
        """The position of a trajectory in ``ids``. KeyError if the set does not have it."""
        if id not in self._positions:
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
        return copy.deepcopy(self._labelled(id, int(self.rows[self.index(id)])))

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

    def select(self, ids: Iterable[str] | None = None, split: str | None = None) -> TrajectorySet:
        """The trajectories named in ``ids``, in that order, that belong to ``split``."""
        positions: Sequence[int] = range(len(self))
        if isinstance(ids, Mapping):
            raise TypeError(
                "ids is a mapping, whose values select would ignore. Pass the IDs to keep, such as "
                "[id for id, keep in ids.items() if keep]."
            )
        if ids is not None:
            positions = [self.index(id) for id in ([ids] if isinstance(ids, str) else ids)]
            unique, times = np.unique(positions, return_counts=True)
            if len(unique) < len(positions):
                raise ValueError(f"ids names {self.ids[unique[times.argmax()]]!r} more than once.")
        if split is not None:
            arguments.one_of("split", split, SPLITS)
            check_holds_out(self, split)
            positions = [position for position in positions if self.splits[position] == split]
        rows, splits = self.rows[list(positions)].tolist(), [self.splits[position] for position in positions]
        return TrajectorySet(self.reader, rows, splits, self.split_seed, self.decisions)

    def resplit(
        self,
        seed: int = 0,
        group_by: str | None = None,
        *,
        validation: float | Iterable[str] | None = None,
        test: float | Iterable[str] | None = None,
    ) -> TrajectorySet:
        """The same trajectories in new splits.

        Args:
            seed: Another seed gives other splits.
            group_by: A metadata key. Trajectories that share its value share a split.
            validation, test: A share, or the IDs. A share is each trajectory's chance, so adding data moves
                none, and it gets at least one where there are enough. Naming only one leaves the other
                empty. With neither, the chances are 80, 10 and 10 percent.
        """
        return self._with_splits(
            *assign_splits(self, seed, group_by, {"validation": validation, "test": test})
        )

    def exclude(
        self,
        ids: Iterable[str] = (),
        *,
        steps: Mapping[str, Iterable[tuple[int, int]]] | None = None,
        fields: Iterable[str] = (),
        reason: str = "",
    ) -> TrajectorySet:
        """A set without these trajectories, ``steps`` as in ``{id: [(start, stop)]}``, and ``fields``.

        Step numbers stay the source's. An excluded step ends a run, so no sample or statistic has it.
        What is excluded already keeps its first reason.
        """
        steps = steps or {}
        stretches = {
            id: [checked_stretch(id, self.length_of(id), pair) for pair in steps[id]]
            for id in self._not_dropped(steps)
        }
        dropped = self.select(ids if isinstance(ids, Mapping) else self._not_dropped(ids))
        names = [self._excludable(name) for name in ([fields] if isinstance(fields, str) else fields)]
        decided = self._with(decisions=self.decisions.excluding(dropped.ids, stretches, names, reason))
        return decided.select(id for id in self.ids if id not in dropped) if len(dropped) else decided

    def trim(self, kept: Mapping[str, tuple[int, int | None]], reason: str = "") -> TrajectorySet:
        """A set that keeps only steps ``start:stop`` of each trajectory named. A stop of None is its end."""
        steps = {}
        for id in self._not_dropped(kept.keys()):
            start, stop = checked_stretch(id, length := self.length_of(id), kept[id])
            steps[id] = [(low, high) for low, high in ((0, start), (stop, length)) if low < high]
        return self.exclude(steps=steps, reason=reason)

    def label(self, id: str, /, **labels: Any) -> TrajectorySet:
        """A set in which one trajectory has this further metadata."""
        return self.with_metadata({name: {id: value} for name, value in labels.items()})

    def with_metadata(self, columns: Mapping[str, Mapping[str, Any]]) -> TrajectorySet:
        """``label`` for many at once, from ``{name: {id: value}}``. A DataFrame indexed by ID is such a mapping."""
        labels = [(id, name, value) for name, values in columns.items() for id, value in values.items()]
        for id, *_ in labels:
            self.index(id)
        return self._with(decisions=self.decisions.labelling(labels))

    def with_fields(
        self, fields: Mapping[str, Mapping[str, Any] | Callable[[str], Any]], *, start: int = 0
    ) -> TrajectorySet:
        """A set with further fields in memory. Each is ``{id: array}``, or a function from an ID to its array.

        An array's first row is that of step ``start``, and the rows before it are NaN. Pass 1 for next states.
        """
        start = arguments.integer("start", start, 0)
        return self._with(reader=attach(scores.unscored(self.reader), self, fields, start))

    def with_scores(self, /, **series: pd.Series) -> TrajectorySet:
        """A set with scores, each from a Series indexed by trajectory and step, as ``samples.score`` gives.

        A score is a float32 field of its name, which is NaN where the Series has none. It replaces an earlier
        score of that name, is summed up in ``table`` and is saved with the decisions.
        """
        catalog = scores.unscored(self.reader).catalog
        added = {name: scores.from_series(name, values, catalog) for name, values in series.items()}
        return self._with(
            decisions=dataclasses.replace(self.decisions, scores={**self.decisions.scores, **added})
        )

    def save(self, path: files.PathLike) -> None:
        """Write the selection, splits and decisions to a JSON file, from which ``open_dataset`` gives this set back."""
        curation_file.save(self, files.absolute(path))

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

    def _not_dropped(self, ids: Iterable[str]) -> list[str]:
        return [id for id in ([ids] if isinstance(ids, str) else ids) if id not in self.decisions.dropped]

    def _excludable(self, field: str) -> str:
        """A field's full name. One that was lost at opening has only the name that the source gave it."""
        dropped = (name for name in self.decisions.dropped_fields if field in (name, bare_name(name)))
        if not self.has_field(field) and any(problem.concerns(field) for problem in self.losses):
            return field
        return next(dropped, None) or self.full_name(field)

    def _flat_metadata(self) -> Iterator[Json]:
        return (
            flatten(self._labelled(id, trajectory))
            for id, trajectory in zip(self.ids, self.rows.tolist(), strict=True)
        )

    def _labelled(self, id: str, trajectory: int) -> Json:
        return self.reader.catalog.trajectory_metadata[trajectory] | self.decisions.labels.get(id, {})

    def _with(self, *, reader: Reader | None = None, decisions: Decisions | None = None) -> TrajectorySet:
        """A copy that shares the IDs and their index, so that a decision takes no time per trajectory."""
        changed = copy.copy(self)
        changed.decisions = decisions or self.decisions
        changed.reader = scores.scored(reader or self.reader, changed.decisions.scores)
        changed._fingerprints = {}
        vars(changed).pop("is_whole", None)
        return changed

    def with_decisions(self, decisions: Decisions) -> TrajectorySet:
        return self._with(decisions=decisions)

    def _with_splits(self, splits: Sequence[str], seed: int | None) -> TrajectorySet:
        return TrajectorySet(self.reader, self.rows.tolist(), splits, seed, self.decisions)
