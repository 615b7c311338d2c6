"""TrajectorySet: the one read-only view that every dataset offers."""

from __future__ import annotations

import copy
import dataclasses
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from dynexplore._base import arguments
from dynexplore.data import fingerprints, texts
from dynexplore.data.attached import AttachedReader, attach
from dynexplore.data.catalog import bare_name
from dynexplore.data.decisions import file, scores, splitting
from dynexplore.data.decisions.layers import decided, undecided
from dynexplore.data.decisions.pairing import with_shifts
from dynexplore.data.decisions.record import Decisions, Span, Stretches, checked_stretch
from dynexplore.data.layered import stored_reader
from dynexplore.data.reader import Reader
from dynexplore.data.selection import Selection
from dynexplore.data.splits import SPLITS
from dynexplore.io import files

if TYPE_CHECKING:
    import pandas as pd


class TrajectorySet(Selection):
    """Trajectories with the same fields, read lazily. Get one from ``open_dataset``.

    It never changes, holds no file open and can be pickled. Each decision returns a new set.

    Attributes:
        ids: The trajectories' names.
        lengths: int64 ``[N]``, the steps T of each.
        splits: ``"train"``, ``"validation"`` or ``"test"`` for each.
        split_seed: The seed that assigned ``splits``, or None if they are the dataset's own.
        decisions: What ``exclude``, ``trim``, ``label``, ``shift`` and ``with_scores`` have recorded.
        reader: The format behind the set.
        rows: int64 ``[N]``, each trajectory's place in the whole dataset.
    """

    seen_files: frozenset[file.SeenFile] = frozenset()  # Those that this set came from, and may replace.

    @property
    def new(self) -> tuple[str, ...]:
        """The IDs that the dataset has gained since the decisions were saved. ``with_new`` takes them in."""
        return self.decisions.new

    @cached_property
    def is_whole(self) -> bool:
        """Whether this is the set that ``open_dataset(self.path)`` returns."""
        is_changed = self.decisions.changes_content or isinstance(undecided(self.reader), AttachedReader)
        return not is_changed and fingerprints.is_as_stored(self)

    @property
    def fingerprint(self) -> str:
        """SHA-256 that identifies these trajectories, their splits and excluded steps, wherever the files lie.

        A store's checksums are used. Any other format is read once, except for its cameras. Scores do not count.
        """
        return fingerprints.with_excluded_fields(self, self.fingerprint_of(self.full_names(None)))

    def fingerprint_of(self, fields: Iterable[str]) -> str:
        """Like ``fingerprint``, but outside a store only ``fields`` are read, and only they count."""
        names = tuple(sorted(self.full_names(fields)))
        if names not in self._fingerprints:
            self._fingerprints[names] = fingerprints.fingerprint(self, names)
        return self._fingerprints[names]

    def spans(self, id: str) -> tuple[Span, ...]:
        """A trajectory's ``(start, stop, name, value)``: its stored texts per step, with the labels on top."""
        return texts.spans_of(self, id)

    def select(self, ids: Iterable[str] | None = None, split: str | None = None) -> TrajectorySet:
        """The trajectories named in ``ids``, in that order, that belong to ``split``."""
        positions: Sequence[int] = range(len(self))
        if ids is not None:
            positions = [self.index(id) for id in arguments.names("ids", ids)]
            unique, times = np.unique(positions, return_counts=True)
            if len(unique) < len(positions):
                raise ValueError(f"ids names {self.ids[unique[times.argmax()]]!r} more than once.")
        if split is not None:
            arguments.one_of("split", split, SPLITS)
            splitting.check_holds_out(self, split)
            positions = [position for position in positions if self.splits[position] == split]
        rows, splits = self.rows[list(positions)].tolist(), [self.splits[position] for position in positions]
        return self._of(rows, splits, self.split_seed)

    def resplit(
        self,
        seed: int = 0,
        group_by: str | None = None,
        *,
        validation: float | Iterable[str] | None = None,
        test: float | Iterable[str] | None = None,
        exact: bool = False,
    ) -> TrajectorySet:
        """The same trajectories in new splits.

        Args:
            seed: Another seed gives other splits.
            group_by: A metadata key. Trajectories that share its value share a split.
            validation, test: A share, or the IDs. A share is each trajectory's chance, so adding data moves
                none, and it gets at least one where there are enough. Naming only one leaves the other
                empty. With neither, the chances are 80, 10 and 10 percent.
            exact: Hold out the share itself. Splitting again after data was added then moves some trajectories,
                which ``with_new`` never does.
        """
        rule, splits, is_drawn = splitting.resplit(self, seed, group_by, validation, test, exact)
        if (validation is not None or test is not None) and not exact and (off := rule.far_off(splits)):
            warnings.warn(
                f"{off}, since each is drawn by chance. exact=True gives the share itself.", stacklevel=2
            )
        if self.decisions.split_rule and "test" in self.splits and test is None and validation is not None:
            said = (
                f"This trains on the {self.splits.count('test'):,} trajectories that were held out for test."
            )
            warnings.warn(f"{said} To keep them, pass test=data.select(split='test').ids.", stacklevel=2)
        known = dict(zip(self.ids, splits, strict=True))
        ruled = self._with(decisions=dataclasses.replace(self.decisions, split_rule=rule, known_splits=known))
        return ruled._of(self.rows.tolist(), splits, rule.seed if is_drawn else None)

    def with_new(self) -> TrajectorySet:
        """A set that also has the ``new`` trajectories, in splits by the rule that split the others."""
        return self.include(self.new)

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
        ids = arguments.names("ids", ids)
        leaving = self.select(id for id in ids if id in self or not self._was_left_out(id))
        names = [self._excludable(name) for name in arguments.names("fields", fields)]
        decided = self._with(decisions=self.decisions.excluding(ids, self._stretches(steps), names, reason))
        if not len(leaving):
            return decided
        decided = decided._knowing(dict(zip(leaving.ids, leaving.splits, strict=True)))
        return decided.select(id for id in self.ids if id not in leaving)

    def include(
        self,
        ids: Iterable[str] = (),
        *,
        steps: Mapping[str, Iterable[tuple[int, int]]] | None = None,
        fields: Iterable[str] = (),
    ) -> TrajectorySet:
        """The opposite of ``exclude``, also for what was saved. A trajectory returns to the split that it had.

        ``ids`` may also name trajectories that are new, or were not selected.
        """
        data = self
        if joining := splitting.joining(self, arguments.names("ids", ids)):
            rows, splits = splitting.joined(self, joining)
            data = self._knowing(joining)._of(rows, splits, self.split_seed)
            data = data._with(decisions=data.decisions.including(joining, {}, ()))
        names = [data._excludable(name) for name in arguments.names("fields", fields)]
        return data._with(decisions=data.decisions.including((), data._stretches(steps), names))

    def trim(self, kept: Mapping[str, tuple[int, int | None]], reason: str = "") -> TrajectorySet:
        """A set that keeps only steps ``start:stop`` of each trajectory named. A stop of None is its end."""
        steps = {}
        for id, stretch in kept.items():
            start, stop = checked_stretch(id, length := self._length(id), stretch)
            steps[id] = [(low, high) for low, high in ((0, start), (stop, length)) if low < high]
        return self.exclude(steps=steps, reason=reason)

    def label(
        self, id: str, /, *, steps: tuple[int, int | None] | None = None, **labels: Any
    ) -> TrajectorySet:
        """A set in which one trajectory, or its ``steps`` ``(start, stop)``, has these labels.

        A sample's ``task`` is that of its anchor: its span's, or else its trajectory's.
        """
        if steps is None:
            return self.with_metadata({name: {id: value} for name, value in labels.items()})
        if not labels:
            raise TypeError(
                "steps says where a label holds, and there is none. Add one, such as task='reach'."
            )
        stretch = checked_stretch(id, self._length(id), steps)
        return self._with(decisions=self.decisions.labelling_steps(id, *stretch, labels))

    def unlabel(self, id: str, /, *names: str, steps: tuple[int, int | None] | None = None) -> TrajectorySet:
        """The opposite of ``label``, for the labels of these names, or else for all. What is stored stays."""
        stretch = checked_stretch(id, self._length(id), (0, None) if steps is None else steps)
        if steps is None:
            return self._with(decisions=self.decisions.unlabelling(id, names))
        return self._with(decisions=self.decisions.unlabelling_steps(id, *stretch, names))

    def shift(self, fields: Mapping[str, int], ids: Iterable[str] | None = None) -> TrajectorySet:
        """A set in which each of the ``fields`` is moved by so many steps, in ``ids``, or else in all, later ones too.

        As in pandas, ``{"camera": -8}`` gives step t the stored row t + 8, which mends a camera that is 8 steps
        late. Steps that are left without a usable row are excluded. A shift replaces an earlier one, and 0 takes
        it back.
        """
        steps = {self.full_name(name): by for name, by in fields.items()}
        if scored := [name for name in steps if name in self.score_fields]:
            raise ValueError(
                f"{scored[0]} is a score, which belongs to its steps. Shift, and then score again."
            )
        decisions = self.decisions
        if ids is None:
            common = {name: int(by) for name, by in {**decisions.common_shifts, **steps}.items() if by}
            ids, decisions = self.reader.catalog.ids, dataclasses.replace(decisions, common_shifts=common)
        else:
            ids = [id for id in arguments.names("ids", ids) if self._length(id)]
        return self._with(decisions=with_shifts(self.reader, decisions, dict.fromkeys(ids, steps)))

    def with_metadata(self, columns: Mapping[str, Mapping[str, Any]]) -> TrajectorySet:
        """``label`` for many at once, from ``{name: {id: value}}``. A DataFrame indexed by ID is such a mapping."""
        labels = [(id, name, value) for name, values in columns.items() for id, value in values.items()]
        for id, *_ in labels:
            self._length(id)
        return self._with(decisions=self.decisions.labelling(labels))

    def with_fields(
        self, fields: Mapping[str, Mapping[str, Any] | Callable[[str], Any]], *, start: int = 0
    ) -> TrajectorySet:
        """A set with further fields in memory. Each is ``{id: array}``, or a function from an ID to its array.

        An array's first row is that of step ``start``, and the rows before it are NaN. Pass 1 for next states.
        """
        start = arguments.integer("start", start, 0)
        return self._with(reader=attach(undecided(self.reader), self, fields, start))

    def without_attached(self) -> TrajectorySet:
        """The set without the fields of ``with_fields``, and without the decisions about them."""
        stored = stored_reader(self.reader)
        attached = [
            name for name in undecided(self.reader).catalog.fields if name not in stored.catalog.fields
        ]
        data = self.include(fields=attached).shift(dict.fromkeys(attached, 0)) if attached else self
        return data._with(reader=stored)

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

    def save(self, path: files.PathLike, *, overwrite: bool = False) -> None:
        """Write the selection, splits and decisions to a JSON file, from which ``open_dataset`` gives this set back.

        Raises:
            FileExistsError: The file has decisions that this set did not come from, and ``overwrite`` is False.
        """
        self.seen_files |= {file.save(self, files.absolute(path), self.seen_files, overwrite)}

    def may_replace(self, path: files.PathLike) -> bool:
        """Whether there is no such file, or this set came from it and it has not changed since."""
        return file.may_replace(files.absolute(path), self.seen_files)

    def with_decisions(self, decisions: Decisions) -> TrajectorySet:
        """The same trajectories under another record of decisions."""
        return self._with(decisions=decisions)

    @cached_property
    def _fingerprints(self) -> dict[tuple[str, ...], str]:
        return {}

    @cached_property
    def _left_out(self) -> dict[str, int]:
        """The lengths of the trajectories that are excluded or new. Decisions about them hold once they join."""
        catalog, ids = self.reader.catalog, {*self.decisions.dropped, *self.new}
        return {
            id: length for id, length in zip(catalog.ids, catalog.lengths.tolist(), strict=True) if id in ids
        }

    def _was_left_out(self, id: str) -> bool:
        return id in self._left_out or id in self.decisions.saved.missing

    def _length(self, id: str) -> int:
        return self._left_out[id] if id not in self and id in self._left_out else self.length_of(id)

    def _stretches(self, steps: Mapping[str, Stretches] | None) -> dict[str, Stretches]:
        return {
            id: [checked_stretch(id, self._length(id), pair) for pair in pairs]
            for id, pairs in (steps or {}).items()
        }

    def _excludable(self, field: str) -> str:
        """A field's full name. One that was lost at opening has only the name that the source gave it."""
        if not self.has_field(field) and any(problem.concerns(field) for problem in self.losses):
            return field
        dropped = (name for name in self.decisions.dropped_fields if field in (name, bare_name(name)))
        return next(dropped, None) or self.full_name(field)

    def _with(self, *, reader: Reader | None = None, decisions: Decisions | None = None) -> TrajectorySet:
        """A copy that shares the IDs and their index, so that a decision takes no time per trajectory."""
        changed = copy.copy(self)
        changed.decisions = decisions or self.decisions
        changed.reader = decided(reader or self.reader, changed.decisions)
        for cached in ("is_whole", "_fingerprints", "_left_out"):
            vars(changed).pop(cached, None)
        return changed

    def _of(self, rows: Sequence[int], splits: Sequence[str], seed: int | None) -> TrajectorySet:
        other = TrajectorySet(self.reader, rows, splits, seed, self.decisions)
        other.seen_files = self.seen_files
        return other

    def _knowing(self, splits: Mapping[str, str]) -> TrajectorySet:
        known = {**self.decisions.known_splits, **splits}
        return self._with(decisions=dataclasses.replace(self.decisions, known_splits=known))
