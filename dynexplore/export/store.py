"""Copying a dataset into a store, in which its decisions become the data."""

import errno
import functools
import shutil
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tqdm.auto import tqdm

from dynexplore._base.jsontext import Json
from dynexplore.data.catalog import Field, Problem, bare_name, extra_rows, with_meaning
from dynexplore.data.decisions.scores import unscored
from dynexplore.data.step_columns import column_name
from dynexplore.data.texts import StepTexts
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.errors import DatasetChangedError, DatasetError, TrajectoryError
from dynexplore.export.pieces import blocks_of
from dynexplore.sampling.fetch.resized_field import delivered_form
from dynexplore.sampling.plan.flags import BREAKS
from dynexplore.sampling.stretches import Stretch, metadata_within, stretches_of
from dynexplore.store import ledger
from dynexplore.store.columns import Column
from dynexplore.store.manifest import KINDS, ORIGIN, PROGRESS
from dynexplore.store.reader import StoreReader
from dynexplore.store.staging import staged
from dynexplore.store.writer import DynamicsShardWriter

ADVICE = "To keep the rest and enter this in the ledger, pass reject_invalid=True (--reject-invalid)."
TASK_FIELD = "transitions/task_index"


class StoreCopy:
    """The plan of a copy, which ``write`` carries out. Each stretch between excluded steps is a trajectory.

    Attributes:
        fields: The source's fields that are written: those chosen, and those that say where samples stop.
        written: The stretches that ``write`` has copied.
        changes: What differs from what was asked for.
    """

    def __init__(self, data: TrajectorySet, fields: list[str], size: tuple[int, int] | None) -> None:
        if len(data) and all(extra_rows(name) for name in fields):
            raise ValueError(
                f"A store needs a field with a row per step, and {fields} has none. Add a transition."
            )
        self._data, self._size = data, size
        self._stretches, self.written = stretches_of(data, fields, breaks=()), list[Stretch]()
        self._starts = np.cumsum(data.lengths) - data.lengths
        needed = [name for name in self._breaks(fields) if name not in fields]
        self.fields = [*fields, *needed]
        self.changes = [Problem(name, "it is kept too, since samples stop where it says") for name in needed]
        self._tasks = StepTexts(data)
        self._texts = self._rewritten_texts()

    def write(
        self,
        destination: Path,
        losses: list[Problem],
        compression: str | None,
        *,
        reject_invalid: bool,
        progress: bool,
    ) -> None:
        data, stretches = self._data, self._stretches
        steps = sum(stretch.length for stretch in stretches)
        size = sum(
            (steps + len(stretches) * extra_rows(name)) * self._form(name).row_bytes for name in self.fields
        )
        if compression is None:
            _check_room(destination, size)
        label = f"Converting {tqdm.format_sizeof(size, 'B')}{' before compression' if compression else ''}"
        origin = reader.contents.head if isinstance(reader := unscored(data.reader), StoreReader) else {}
        seed = origin.get("split_seed", 0) if data.split_seed is None else data.split_seed
        rejected: dict[str, str] = {}
        parts = Counter(stretch.id for stretch in stretches)
        with staged(destination) as draft:
            writer = DynamicsShardWriter(draft, self._metadata(), split_seed=seed, compression=compression)
            try:
                for stretch in tqdm(stretches, label, unit=" trajectories", disable=not progress, delay=0.5):
                    id = stretch.id
                    try:
                        self._copy(stretch, id if parts[id] == 1 else f"{id}/{stretch.start}", writer)
                        self.written.append(stretch)
                    except DatasetChangedError:
                        raise
                    except (TrajectoryError, DatasetError) as error:
                        if not reject_invalid:
                            raise type(error)(f"{error} Nothing was converted. {ADVICE}") from None
                        rejected[id] = str(error).removeprefix(f"trajectory {id!r}: ")
                writer.manifest[PROGRESS] = _ledger(data, rejected, losses, draft)
                writer.close()
            finally:
                writer.abort()
        self.changes += [Problem(id, reason) for id, reason in rejected.items()]

    def _breaks(self, fields: list[str]) -> Iterator[str]:
        """The fields that make steps invalid or break time. Timestamps do so only where they jump."""
        for key in BREAKS:
            name = column_name(self._data, key)
            if name and (key != "timestamp" or stretches_of(self._data, fields, [key]) != self._stretches):
                yield name

    def _rewritten_texts(self) -> dict[str, tuple[NDArray[np.int64], dict[int, str]]]:
        """The fields of texts that are written afresh, with every step's number and each number's text.

        They are those that a label changes, and the tasks if a trajectory's metadata cannot say them.
        """
        data, found = self._data, {}
        for name in self.fields:
            if data.fields[name].kind == "text" and (texts := StepTexts(data, _table_of(name))).is_labelled:
                found[name] = texts.numbered()
        if not any(_table_of(name) == "task" and data.fields[name].kind == "text" for name in self.fields):
            numbers, table = self._tasks.numbered()
            if any(np.ptp(self._part(numbers, stretch)) for stretch in self._stretches):
                if taken := [name for name in self.fields if bare_name(name) == bare_name(TASK_FIELD)]:
                    raise ValueError(
                        f"Tasks that change within a trajectory are stored in {TASK_FIELD}, and {taken[0]} holds "
                        "something else. Leave it out with fields=."
                    )
                found[TASK_FIELD] = numbers, table
        return found

    def _part(self, numbers: NDArray[Any], stretch: Stretch) -> NDArray[Any]:
        """A stretch's part of a column that has every step of the dataset."""
        return numbers[self._starts[self._data.index(stretch.id)] :][stretch.start : stretch.stop]

    def _form(self, name: str) -> Field:
        field = self._data.fields[name]
        return delivered_form(field, self._size) if field.is_image else field

    def _column(self, stretch: Stretch, name: str) -> Column:
        rows = stretch.length + extra_rows(name)
        if name in self._texts:
            numbers = np.pad(self._part(self._texts[name][0], stretch), (0, extra_rows(name)), "edge")
            return Column(Field((), numbers.dtype), rows, lambda: [numbers])
        read = functools.partial(blocks_of, self._data, stretch, name, self._size, with_final_row=True)
        return Column(Field(self._form(name).shape, self._form(name).dtype), rows, read)

    def _copy(self, stretch: Stretch, new_id: str, writer: DynamicsShardWriter) -> None:
        data, (id, start, _) = self._data, stretch
        columns: dict[str, dict[str, Column]] = {kind: {} for kind in KINDS}
        for name in dict.fromkeys([*self.fields, *self._texts]):
            columns[name.partition("/")[0]][bare_name(name)] = self._column(stretch, name)
        in_fields = [_table_of(name) for name in self.fields if data.fields[name].kind == "text"]
        metadata = metadata_within(data, stretch, without=in_fields)
        if task := self._tasks.at(np.array([data.index(id)]), np.array([start]))[0]:
            metadata["task"] = task
        if stretch.length < data.length_of(id):
            metadata |= {"origin_id": id, "origin_start": start}
        writer.add_trajectory(new_id, *columns.values(), split=data.split_of(id), metadata=metadata)

    def _metadata(self) -> Json:
        data, metadata = self._data, self._data.metadata
        for name, (_, table) in self._texts.items():
            metadata.setdefault("language", {})[_table_of(name)] = {str(n): text for n, text in table.items()}
        if data.decisions.dt:
            metadata["dt"] = data.decisions.dt
        if isinstance(unscored(data.reader), StoreReader):
            return metadata
        fields = {name: data.fields[name] for name in self.fields}
        guessed = with_meaning({name: Field(f.shape, f.dtype) for name, f in fields.items()}, metadata)
        # A kind or a role is stored only if opening the store would guess another.
        declared = {
            "channel_names": {name: f.names for name, f in fields.items() if f.names},
            "units": {name: f.unit for name, f in fields.items() if f.unit},
            "kinds": {name: f.kind for name, f in fields.items() if f.kind != guessed[name].kind},
            "roles": {name: f.role for name, f in fields.items() if f.role not in (None, guessed[name].role)},
        }
        metadata |= {key: values for key, values in declared.items() if values}
        problems = [str(problem) for problem in data.problems]
        return metadata | {ORIGIN: {"format": data.format, "name": data.name, "problems": problems}}


def _table_of(field: str) -> str:
    """The name of the texts for which a field's numbers stand."""
    return bare_name(field).removesuffix("_index")


def _check_room(destination: Path, size: int) -> None:
    existing = next(folder for folder in (destination, *destination.parents) if folder.exists())
    if size > (free := shutil.disk_usage(existing).free):
        needed, left = (tqdm.format_sizeof(amount, "B") for amount in (size, free))
        raise OSError(
            errno.ENOSPC,
            f"The store would take {needed}, and {existing} has {left} free. Nothing was converted. Choose fewer "
            "fields=, select fewer trajectories, or pass compression=. Training needs no store: Samples reads "
            "in place, and dx.Cache(folder, jpeg_quality=90) keeps resized pictures small.",
        )


def _ledger(data: TrajectorySet, rejected: dict[str, str], losses: list[Problem], draft: Path) -> Json | None:
    """The new store's ledger.

    A store that is copied whole keeps its own, with the evidence. Any other copy has one only if something was lost
    or rejected.
    """
    reader = unscored(data.reader)
    if (
        isinstance(reader, StoreReader)
        and len(data) == len(reader.catalog.ids)
        and not (rejected or data.decisions.cuts)
    ):
        if ledger.has_ledger(reader.contents.head):
            ids = [entry.get("id") for entry in reader.contents.head[PROGRESS]["rejections"]]
            ledger.copy_evidence(reader.root, draft, {id: id for id in ids})
        return reader.contents.head.get(PROGRESS)
    entries = [ledger.ledger_entry(id, data.index(id), "convert", why, {}) for id, why in rejected.items()]
    others = [loss for loss in losses if not loss.ids or not rejected.keys() >= set(loss.ids)]
    entries += [
        ledger.ledger_entry(f"lost: {loss.place}", number, "convert", loss.reason, {})
        for number, loss in enumerate(others, len(data))
    ]
    totals = {
        "next_candidate": len(data) + len(others),
        "accepted": len(data) - len(rejected),
        "rejected": len(entries),
    }
    return {**totals, "rejections": entries} if entries else None
