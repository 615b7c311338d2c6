"""Reading one committed snapshot of a store."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from h5py import h5d
from numpy.typing import NDArray

from dynexplore._base.jsontext import Json
from dynexplore._base.wording import some
from dynexplore.data.catalog import Catalog, Field, Problem, bare_name, extra_rows
from dynexplore.data.mapping import MappedFiles
from dynexplore.data.reader import PAGE_STEPS, Piece, Reader, Request, take_by_reading
from dynexplore.data.slots import Indices
from dynexplore.errors import DatasetChangedError, DatasetError
from dynexplore.io import files, hdf5
from dynexplore.store import offsets
from dynexplore.store.manifest import MANIFEST, dataset_fingerprint, is_intact, read_manifest, stored_fields

# An entry of `StoreReader.offsets` is a byte offset in the shard, or one of these.
UNCHECKED = -1
THROUGH_HDF5 = -2  # It agrees with the manifest and is in the shard itself, but is not plain bytes.


class StoreReader(Reader):
    """The store at ``root`` as of now. Later commits are not seen, and changed shards are errors.

    Attributes:
        shard_of: int64 ``[N]``, the shard of each trajectory.
        offsets: int64 ``[N, field]``, where each array starts in its shard, as far as is known yet.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self.manifest, self.shards = _snapshot(root)
        listed = [shard["trajectories"] for shard in self.manifest["shards"]]
        self._entries = list(itertools.chain.from_iterable(listed))
        self._first_rows = np.cumsum([0, *map(len, listed)]).tolist()
        self._stored = stored_fields(self.manifest)
        self._table_tried = np.zeros(len(listed), bool)
        self._mapping: MappedFiles | None = None
        self.columns = {name: column for column, name in enumerate(self._stored)}
        self.shard_of = np.repeat(np.arange(len(listed)), [len(entries) for entries in listed])
        self.offsets = np.full((len(self._entries), len(self._stored)), UNCHECKED, np.int64)
        fields, problems = _labelled(self._stored, self.manifest["metadata"])
        problems += [
            self._shard_loss(shard, "it is missing")
            for shard, own in enumerate(self.shards)
            if isinstance(own.file, files.MissingFile)
        ]
        self.catalog = Catalog(
            format="store",
            path=root,
            ids=[entry["id"] for entry in self._entries],
            lengths=np.array([entry["length"] for entry in self._entries], np.int64),
            splits=[entry["split"] for entry in self._entries],
            fields=fields,
            metadata=self.manifest["metadata"],
            trajectory_metadata=[entry["metadata"] for entry in self._entries],
            problems=problems,
            checksum=dataset_fingerprint(self.manifest),
        )

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_mapping": None}  # A mapping belongs to its process.

    def locate(self, shard: int) -> None:
        """Learn all of a shard's offsets from its table, if it has a current one."""
        if self._table_tried[shard]:
            return
        rows = slice(self._first_rows[shard], self._first_rows[shard + 1])
        with self.shards[shard].open() as tree:
            node = tree.get(offsets.TABLE)
            position = node.id.get_offset() if node and node.is_array else None
        if position is not None:
            with self.shards[shard].file.open() as stream:
                table = offsets.read_table(stream, position, self._stored, self._entries[rows])
            if table is not None:
                native = [field.dtype.isnative for field in self._stored.values()]
                self.offsets[rows] = np.where(native, table, THROUGH_HDF5)
        self._table_tried[shard] = True

    def read(self, pieces: Sequence[Piece]) -> Iterator[NDArray[Any]]:
        for shard, group in itertools.groupby(pieces, lambda piece: int(self.shard_of[piece.row])):
            self.locate(shard)
            run = list(group)
            starts = [int(self.offsets[piece.row, self.columns[piece.field]]) for piece in run]
            if min(starts) < 0:
                with self.shards[shard].open() as tree:
                    yield from (self._read_hdf5(tree, shard, piece) for piece in run)
                continue
            with self.shards[shard].file.open() as stream:
                for piece, start in zip(run, starts, strict=True):
                    field = self.catalog.fields[piece.field]
                    shape = piece.stop - piece.start, *field.shape
                    yield files.read_rows(stream, start + piece.start * field.row_bytes, shape, field.dtype)

    def take(self, requests: Sequence[Request], page_steps: int = PAGE_STEPS) -> None:
        """Arrays that are plain bytes are copied straight from the mapped shards. The others are read."""
        if (mapping := self._mapping) is None:
            try:
                mapping = self._mapping = MappedFiles(self.root, [shard.file for shard in self.shards])
            except OSError:
                take_by_reading(self, requests, page_steps)
                return
        mapping.take(requests, self._places, lambda rest: take_by_reading(self, rest, page_steps))

    def find_losses(self, rows: Sequence[int]) -> Iterator[Problem]:
        for shard in np.unique(self.shard_of[list(rows)]).tolist():
            if not isinstance(file := self.shards[shard].file, files.MissingFile):
                with file.open():  # To tell a change since opening from damage.
                    if not is_intact(self.root, self.manifest["shards"][shard]):
                        yield self._shard_loss(shard, "its bytes fail their checksum")

    def _shard_loss(self, shard: int, reason: str) -> Problem:
        listed = self.manifest["shards"][shard]
        ids = tuple(entry["id"] for entry in listed["trajectories"])
        return Problem(listed["file"], f"{reason}. It holds {some(ids, 3)}", is_damage=True, ids=ids)

    def is_mapped(self, row: int, field: str) -> bool:
        with suppress(DatasetError):  # Damage is reported by the read that needs the data.
            list(self.read([Piece(row, field, 0, 0)]))
        return bool(self.offsets[row, self.columns[field]] >= 0)

    def release(self) -> None:
        self._mapping = None

    def _places(self, rows: Indices, fields: Sequence[str]) -> tuple[Indices, Indices]:
        shards = self.shard_of[rows]
        if not (tried := self._table_tried[shards]).all():
            for shard in np.unique(shards[~tried]).tolist():
                self.locate(shard)
        return shards, self.offsets.take(rows, axis=0).T[[self.columns[f] for f in fields]]

    def _read_hdf5(self, tree: hdf5.Tree, shard: int, piece: Piece) -> NDArray[Any]:
        entry, field = self._entries[piece.row], self.catalog.fields[piece.field]
        name, place = f"/{entry['group']}/{piece.field}", (piece.row, self.columns[piece.field])
        block = (piece.start,), (piece.stop - piece.start, *field.shape), field.dtype
        if self.offsets[place] != UNCHECKED:
            return hdf5.read_rows(h5d.open(tree.root.id, name.encode()), *block)
        node, file = tree.get(name), self.shards[shard].file
        shape, dtype = (
            (entry["length"] + extra_rows(piece.field), *field.shape),
            self._stored[piece.field].dtype,
        )
        if node is None or not node.is_array or (node.id.shape, node.id.dtype) != (shape, dtype):
            found = f"{node.id.dtype} {node.id.shape}" if node and node.is_array else "no such array"
            raise DatasetError(
                f"{file.path}: the manifest lists {piece.field} of trajectory {entry['id']!r} as "
                f"{dtype} {shape}, but the shard has {found}. Run `dynexplore verify`."
            )
        if (node.file, node.name) == (file.path, name) and not tree.borrows(node):
            offset = hdf5.plain_offset(node.id, file.size)
            self.offsets[place] = THROUGH_HDF5 if offset is None else offset
        return tree.read(node, *block)


def _snapshot(root: Path) -> tuple[Json, list[hdf5.Hdf5File]]:
    """The manifest, and its shards as they were while it was current."""
    before = files.stamp((root / MANIFEST).stat())
    manifest = read_manifest(root)
    listed = manifest["shards"]
    shards = [hdf5.Hdf5File(files.watch_if_present(root / s["file"], s["sha256"]), root) for s in listed]
    republished = files.stamp((root / MANIFEST).stat()) != before
    if republished and read_manifest(root)["shards"][: len(listed)] != listed:  # More than an append.
        raise DatasetChangedError(f"{root} was replaced while it was being opened. Open it again.")
    return manifest, shards


def _labelled(stored: dict[str, Field], metadata: Json) -> tuple[dict[str, Field], list[Problem]]:
    """The fields as readers see them: in native byte order, with the metadata's names and units."""

    def label(key: str, name: str) -> Any:
        labels = metadata.get(key)
        return labels.get(name, labels.get(bare_name(name))) if isinstance(labels, dict) else None

    fields, problems = {}, []
    for name, field in stored.items():
        names, unit = label("channel_names", name), label("units", name)
        if names is not None and not (isinstance(names, list) and len(names) == field.channels):
            problems.append(
                Problem(name, f"channel_names is not a list of {field.channels}, so it is unused")
            )
            names = None
        fields[name] = dataclasses.replace(
            field,
            dtype=field.dtype.newbyteorder("="),
            names=tuple(map(str, names)) if names else None,
            unit=unit if isinstance(unit, str) else None,
        )
    return fields, problems
