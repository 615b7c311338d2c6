"""Copying any dataset into a store, or into LeRobot."""

import errno
import functools
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from tqdm.auto import tqdm

from dynexplore._base import arguments
from dynexplore._base.jsontext import Json
from dynexplore._base.wording import count, sentences
from dynexplore.data.catalog import Field, Problem, bare_name, extra_rows
from dynexplore.data.decisions.scores import unscored
from dynexplore.data.step_columns import off_rate, read_ticks
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.datasets.opening import DatasetLike, open_dataset
from dynexplore.errors import DatasetChangedError, DatasetError, TrajectoryError
from dynexplore.export.pieces import Outgoing, Stretch
from dynexplore.io import files
from dynexplore.store import ledger
from dynexplore.store.columns import Column
from dynexplore.store.manifest import KINDS, ORIGIN, PROGRESS
from dynexplore.store.reader import StoreReader
from dynexplore.store.staging import staged
from dynexplore.store.writer import DynamicsShardWriter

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
        return "\n".join([head, "Left out, changed or inconsistent:", *lines] if lines else [head])


def convert(
    source: DatasetLike,
    destination: files.PathLike,
    *,
    format: str = "store",
    size: tuple[int, int] | None = None,
    dt: float | None = None,
    fields: Iterable[str] | None = None,
    split_seed: int | None = None,
    compression: str | None = None,
    reject_invalid: bool = False,
    progress: bool = True,
) -> Conversion:
    """Copy a dataset into a new store, or into LeRobot v3. The copy streams, and appears whole or not at all.

    Excluded steps are left out. Each stretch that remains is a trajectory, which records its origin.

    Args:
        source: A path or a TrajectorySet. A selection or a new split is saved as it is.
        destination: A folder that does not exist or is empty.
        format: ``"store"`` or ``"lerobot"``.
        size: Resize every camera to ``(height, width)``.
        dt: The seconds per step, for a source that does not say. LeRobot needs them.
        fields: The fields to keep; by default all but the scores.
        split_seed: Assign new splits with this seed, in place of the source's.
        compression: None, ``"lzf"`` or ``"gzip"``.
        reject_invalid: Enter a trajectory that a store cannot hold, such as a damaged one or one with a NaN, in the
            rejection ledger, and likewise whatever the source has lost. By default it stops the conversion.
        progress: Show a progress bar.
    """
    data, destination = open_dataset(source, dt=dt), files.absolute(destination)
    arguments.one_of("format", format, ("store", "lerobot"))
    if format == "lerobot" and (compression or reject_invalid):
        raise ValueError(
            "compression and reject_invalid are for a store. For LeRobot, exclude what is damaged."
        )
    if size is not None:
        size = arguments.picture_size(size)
    if split_seed is not None:
        data = data.resplit(split_seed)
    kept = data.full_names(fields)
    if format == "store" and len(data) and all(extra_rows(name) for name in kept):
        raise ValueError(f"A store needs a field with a row per step, and {kept} has none. Add a transition.")
    losses = [loss for loss in data.losses if fields is None or not _is_of_another_field(loss, data, kept)]
    if losses and not reject_invalid:
        raise DatasetError(
            f"{data.name} has lost data: {sentences(losses, 3)} Nothing was converted. "
            + (
                ADVICE
                if format == "store"
                else "Leave it out with data.exclude(ids) or data.exclude(fields=names)."
            )
        )
    source_rows = Outgoing(data, size)
    if format == "lerobot":
        return _to_lerobot(source_rows, kept, destination, progress)
    return _to_store(source_rows, kept, destination, losses, compression, reject_invalid, progress)


def _to_lerobot(source: Outgoing, kept: list[str], destination: Path, progress: bool) -> Conversion:
    from dynexplore.export.lerobot import LeRobotExport  # It needs PyTorch, which a store does not.

    if (dt := source.data.dt) is None:
        raise ValueError(
            f"{source.data.name} does not store its rate, which LeRobot needs. Pass dt (--dt), in seconds."
        )
    export = LeRobotExport(source, kept, dt)
    with staged(destination) as draft:
        export.write(draft, progress=progress)
    renamed = [
        Problem(name, f"it is called {key}") for name, key in export.keys.items() if key != bare_name(name)
    ]
    finals = [
        Problem(name, "each episode's final row is left out") for name in export.keys if extra_rows(name)
    ]
    as_numbers = [
        Problem(
            name, "it is written as numbers, since only pictures of three colours from 0 to 255 become PNG"
        )
        for name in export.cameras_as_numbers()
    ]
    steps = sum(stretch.stop - stretch.start for stretch in export.stretches)
    return Conversion(
        destination,
        len(export.stretches),
        steps,
        (*_left_out(source.data, kept), *renamed, *finals, *as_numbers, *_retimed(source.data, dt)),
    )


def _retimed(data: TrajectorySet, dt: float) -> list[Problem]:
    """LeRobot's timestamps are made afresh from the rate, which would hide that the recorder did not keep it."""
    if (ticks := read_ticks(data)) is None:
        return []
    positions, rate = off_rate(ticks, data.lengths, dt)
    said = f"it runs at {rate} in {count(len(positions), 'trajectory')}, and is written at {1 / dt:.3g} Hz"
    return [Problem("timestamp", said)] if len(positions) else []


def _left_out(data: TrajectorySet, kept: list[str]) -> list[Problem]:
    others = [name for name in data.reader.catalog.fields if name not in kept]
    return [
        *data.problems,
        *(Problem(name, "not chosen" if name in data.fields else "excluded") for name in others),
    ]


def _to_store(
    source: Outgoing,
    kept: list[str],
    destination: Path,
    losses: list[Problem],
    compression: str | None,
    reject_invalid: bool,
    progress: bool,
) -> Conversion:
    data = source.data
    stretches = [
        Stretch(id, *span) for id in data.ids for span in data.decisions.kept(id, data.length_of(id))
    ]
    steps = sum(stretch.stop - stretch.start for stretch in stretches)
    size = sum((steps + len(stretches) * extra_rows(name)) * source.form(name).row_bytes for name in kept)
    if compression is None:
        _check_room(destination, size)
    label = f"Converting {tqdm.format_sizeof(size, 'B')}{' before compression' if compression else ''}"
    left_out, written = _left_out(data, kept), list[Stretch]()
    origin = reader.contents.head if isinstance(reader := unscored(data.reader), StoreReader) else {}
    seed = origin.get("split_seed", 0) if data.split_seed is None else data.split_seed
    rejected: dict[str, str] = {}
    with staged(destination) as draft:
        writer = DynamicsShardWriter(
            draft,
            _metadata(data, kept) | ({"dt": data.decisions.dt} if data.decisions.dt else {}),
            split_seed=seed,
            compression=compression,
        )
        try:
            for stretch in tqdm(stretches, label, unit=" trajectories", disable=not progress, delay=0.5):
                id = stretch.id
                try:
                    _copy(source, stretch, kept, writer)
                    written.append(stretch)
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
    return Conversion(
        destination, len(written), sum(stretch.stop - stretch.start for stretch in written), tuple(left_out)
    )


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


def _copy(source: Outgoing, stretch: Stretch, fields: list[str], writer: DynamicsShardWriter) -> None:
    data, (id, start, stop) = source.data, stretch
    columns: dict[str, dict[str, Column]] = {kind: {} for kind in KINDS}
    for full_name in fields:
        (kind, _, name), form, extra = full_name.partition("/"), source.form(full_name), extra_rows(full_name)
        read = functools.partial(source.blocks, stretch, full_name, extra)
        columns[kind][name] = Column(Field(form.shape, form.dtype), stop - start + extra, read)
    metadata = data.metadata_of(id) | (
        {"origin_id": id, "origin_start": start} if id in data.decisions.cuts else {}
    )
    own_id = id if len(data.decisions.kept(id, data.length_of(id))) == 1 else f"{id}/{start}"
    writer.add_trajectory(own_id, *columns.values(), split=data.split_of(id), metadata=metadata)


def _metadata(data: TrajectorySet, kept: list[str]) -> Json:
    metadata = data.metadata
    if isinstance(unscored(data.reader), StoreReader):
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
