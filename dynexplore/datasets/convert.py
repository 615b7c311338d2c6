"""Copying any dataset into a store."""

import errno
import functools
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from tqdm.auto import tqdm

from dynexplore._base.jsontext import Json
from dynexplore._base.wording import count, sentences
from dynexplore.data.catalog import Field, Problem, extra_rows
from dynexplore.data.reader import Piece
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.datasets.opening import DatasetLike, open_dataset
from dynexplore.errors import DatasetChangedError, DatasetError, TrajectoryError
from dynexplore.io import files
from dynexplore.store import ledger
from dynexplore.store.columns import Column
from dynexplore.store.manifest import KINDS, PROGRESS
from dynexplore.store.reader import StoreReader
from dynexplore.store.staging import staged
from dynexplore.store.writer import DynamicsShardWriter

ORIGIN = "converted_from"
ADVICE = "To keep the rest and enter this in the ledger, pass reject_invalid=True (--reject-invalid)."


@dataclass(frozen=True, repr=False)
class Conversion:
    """What ``convert`` wrote and what it left out. It can be used as the new store's path."""

    path: Path
    trajectories: int
    steps: int
    left_out: tuple[Problem, ...]

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        head = f"Wrote {count(self.trajectories, 'trajectory')} ({count(self.steps, 'step')}) to {self.path}."
        lines = [f"  {problem}" for problem in self.left_out]
        return "\n".join([head, "Left out or inconsistent:", *lines] if lines else [head])


def convert(
    source: DatasetLike,
    destination: files.PathLike,
    *,
    fields: Iterable[str] | None = None,
    split_seed: int | None = None,
    compression: str | None = None,
    reject_invalid: bool = False,
    progress: bool = True,
) -> Conversion:
    """Copy a dataset into a new store, block by block. The store appears whole or not at all.

    Args:
        source: A path or a TrajectorySet. A selection or a new split is saved as it is.
        destination: A folder that does not exist or is empty.
        fields: The fields to keep; all by default.
        split_seed: Assign new splits with this seed, in place of the source's.
        compression: None, ``"lzf"`` or ``"gzip"``.
        reject_invalid: Enter a trajectory that a store cannot hold, such as a damaged one or one with a NaN, in the
            rejection ledger, and likewise whatever the source has lost. By default it stops the conversion.
        progress: Show a progress bar.
    """
    data, destination = open_dataset(source), files.absolute(destination)
    if split_seed is not None:
        data = data.resplit(split_seed)
    kept = data.full_names(fields)
    if len(data) and all(extra_rows(name) for name in kept):
        raise ValueError(f"A store needs a field with a row per step, and {kept} has none. Add a transition.")
    losses = [loss for loss in data.losses if fields is None or not _is_of_another_field(loss, data, kept)]
    if losses and not reject_invalid:
        raise DatasetError(
            f"{data.name} has lost data: {sentences(losses, 3)} Nothing was converted. {ADVICE}"
        )
    size = sum(int((data.lengths + extra_rows(name)).sum()) * data.fields[name].row_bytes for name in kept)
    if compression is None:
        _check_room(destination, size)
    label = f"Converting {tqdm.format_sizeof(size, 'B')}{' before compression' if compression else ''}"
    left_out = [*data.problems, *(Problem(name, "not chosen") for name in data.fields if name not in kept)]
    origin = data.reader.contents.head if isinstance(data.reader, StoreReader) else {}
    seed = origin.get("split_seed", 0) if data.split_seed is None else data.split_seed
    rejected: dict[str, str] = {}
    with staged(destination) as draft:
        writer = DynamicsShardWriter(draft, _metadata(data, kept), split_seed=seed, compression=compression)
        try:
            for id in tqdm(data.ids, label, unit=" trajectories", disable=not progress, delay=0.5):
                try:
                    _copy(data, id, kept, writer)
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
    left_out += [Problem(id, reason) for id, reason in rejected.items()]
    steps = int(data.lengths.sum()) - sum(map(data.length_of, rejected))
    return Conversion(destination, len(data) - len(rejected), steps, tuple(left_out))


def _check_room(destination: Path, size: int) -> None:
    existing = next(folder for folder in (destination, *destination.parents) if folder.exists())
    if size > (free := shutil.disk_usage(existing).free):
        needed, left = (tqdm.format_sizeof(own, "B") for own in (size, free))
        raise OSError(
            errno.ENOSPC,
            f"The store would take {needed}, and {existing} has {left} free. Nothing was converted. Choose fewer "
            "fields=, select fewer trajectories, or pass compression=. Training needs no store: Samples reads "
            "in place, and dx.Cache(folder, jpeg_quality=90) keeps resized pictures small.",
        )


def _copy(data: TrajectorySet, id: str, fields: list[str], writer: DynamicsShardWriter) -> None:
    columns: dict[str, dict[str, Column]] = {kind: {} for kind in KINDS}
    for full_name in fields:
        kind, _, name = full_name.partition("/")
        field, rows = data.fields[full_name], data.length_of(id) + extra_rows(full_name)
        pieces = [Piece(int(data.rows[data.index(id)]), full_name, *block) for block in field.blocks(rows)]
        read = functools.partial(data.read_pieces, pieces)
        columns[kind][name] = Column(Field(field.shape, field.dtype), rows, read)
    split = data.split_of(id)
    writer.add_trajectory(id, *columns.values(), split=split, metadata=data.metadata_of(id))


def _metadata(data: TrajectorySet, kept: list[str]) -> Json:
    metadata = data.metadata
    if isinstance(data.reader, StoreReader):
        return metadata
    if names := {name: data.fields[name].names for name in kept if data.fields[name].names}:
        metadata["channel_names"] = names
    if units := {name: data.fields[name].unit for name in kept if data.fields[name].unit}:
        metadata["units"] = units
    problems = [str(problem) for problem in data.problems]
    metadata[ORIGIN] = {"format": data.format, "name": data.name, "problems": problems}
    return metadata


def _is_of_another_field(loss: Problem, data: TrajectorySet, kept: list[str]) -> bool:
    """Whether a loss is of a field that was not chosen, or of something else that is no trajectory."""
    if any(map(loss.concerns, kept)) or loss.is_about_absent_steps:
        return False
    return not loss.ids or any(map(loss.concerns, data.fields))


def _ledger(data: TrajectorySet, rejected: dict[str, str], losses: list[Problem], draft: Path) -> Json | None:
    """A whole store keeps its ledger and evidence. Otherwise there is one only if something was lost or rejected."""
    reader = data.reader
    if isinstance(reader, StoreReader) and len(data) == len(reader.catalog.ids) and not rejected:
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
