"""Reading one committed snapshot of a store."""

import dataclasses
import itertools
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, get_args

import numpy as np
from h5py import h5d
from numpy.typing import NDArray

from dynexplore._base.jsontext import Json
from dynexplore._base.wording import some
from dynexplore.data.catalog import Catalog, Field, Problem, bare_name, extra_rows, with_meaning
from dynexplore.data.mapping import MappedFiles
from dynexplore.data.meaning import Kind, Role
from dynexplore.data.reader import PAGE_STEPS, Piece, Reader, Request, take_by_reading
from dynexplore.data.slots import Indices
from dynexplore.errors import DatasetChangedError, DatasetError
from dynexplore.io import files, hdf5
from dynexplore.store import offsets
from dynexplore.store.contents import ManifestColumns, read_contents
from dynexplore.store.lazy_verifier import LazyVerifier
from dynexplore.store.manifest import MANIFEST, is_intact, stored_fields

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
        self.contents, self.shards = _snapshot(root)
        contents = self.contents
        self._stored = stored_fields(contents.head)
        self._table_tried = np.zeros(len(self.shards), bool)
        self._mapping: MappedFiles | None = None
        self.columns = {name: column for column, name in enumerate(self._stored)}
        self.shard_of = np.repeat(np.arange(len(self.shards)), np.diff(contents.firsts))
        self.offsets = np.full((len(contents.ids), len(self._stored)), UNCHECKED, np.int64)
        files_of_shards = [shard.file for shard in self.shards]
        self._verifier = LazyVerifier(contents, files_of_shards, with_meaning(self._stored, {}))
        fields, problems = _labelled(self._stored, contents.head["metadata"])
        problems += [
            self._shard_loss(shard, "it is missing")
            for shard, hdf5_file in enumerate(self.shards)
            if isinstance(hdf5_file.file, files.MissingFile)
        ]
        self.catalog = Catalog(
            format="store",
            path=root,
            ids=contents.ids,
            lengths=np.array(contents.lengths, np.int64),
            splits=contents.splits,
            fields=fields,
            metadata=contents.head["metadata"],
            trajectory_metadata=contents.metadata,
            problems=problems,
            checksum=contents.fingerprint,
        )

    @cached_property
    def manifest(self) -> Json:
        return self.contents.manifest()

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_mapping": None}  # A mapping belongs to its process.

    def locate(self, shard: int) -> None:
        """Learn all of a shard's offsets from its table, if it has a current one."""
        # Checking the table's seal reads between all arrays, which would fetch much of a remote shard.
        if self._table_tried[shard] or files.is_remote(self.root):
            return
        trajectories = slice(*self.contents.firsts[shard : shard + 2])
        with self.shards[shard].open() as tree:
            node = tree.get(offsets.TABLE)
            position = node.id.get_offset() if node and node.is_array else None
        if position is not None:
            with self.shards[shard].file.open() as stream:
                table = offsets.read_table(stream, position, self._stored, self.contents.entries(shard))
            if table is not None:
                native = [field.dtype.isnative for field in self._stored.values()]
                self.offsets[trajectories] = np.where(native, table, THROUGH_HDF5)
        self._table_tried[shard] = True

    def read(self, pieces: Sequence[Piece]) -> Iterator[NDArray[Any]]:
        """Each block is checked the first time that it is read."""
        for shard, group in itertools.groupby(pieces, lambda piece: int(self.shard_of[piece.trajectory])):
            stretch = list(group)
            piece = stretch[0]  # The one that an error names.
            try:
                widened = [self._verifier.widened(shard, asked) for asked in stretch]
                blocks = self._read_unchecked(
                    shard, [wide or asked for asked, wide in zip(stretch, widened, strict=True)]
                )
                for piece, wide in zip(stretch, widened, strict=True):
                    rows = next(blocks)
                    if wide:
                        self._verifier.check(shard, wide, rows)
                        if wide != piece:
                            rows = rows[piece.start - wide.start : piece.stop - wide.start].copy()
                    yield rows
                next(blocks, None)  # Lets the generator end, and so close its file.
            except DatasetError as error:
                raise type(error)(
                    f"trajectory {self.catalog.ids[piece.trajectory]!r}, {piece.field}: {error}"
                ) from error

    def _read_unchecked(self, shard: int, stretch: Sequence[Piece]) -> Iterator[NDArray[Any]]:
        self.locate(shard)
        starts = [int(self.offsets[piece.trajectory, self.columns[piece.field]]) for piece in stretch]
        if min(starts) < 0:
            with self.shards[shard].open() as tree:
                yield from (self._read_hdf5(tree, shard, piece) for piece in stretch)
            return
        with self.shards[shard].file.open() as stream:
            for piece, start in zip(stretch, starts, strict=True):
                field = self.catalog.fields[piece.field]
                shape = piece.stop - piece.start, *field.shape
                yield files.read_rows(stream, start + piece.start * field.row_bytes, shape, field.dtype)

    def take(self, requests: Sequence[Request], page_steps: int = PAGE_STEPS) -> None:
        """Arrays that are plain bytes are copied straight from the mapped shards. The others are read."""
        if files.is_remote(self.root):
            take_by_reading(self, requests, page_steps)
            return
        self._check_mapped(requests)
        if (mapping := self._mapping) is None:
            try:
                mapping = self._mapping = MappedFiles(self.root, [shard.file for shard in self.shards])
            except OSError:
                take_by_reading(self, requests, page_steps)
                return
        mapping.take(requests, self._places, lambda rest: take_by_reading(self, rest, page_steps))

    def find_losses(self, trajectories: Sequence[int]) -> Iterator[Problem]:
        for shard in np.unique(self.shard_of[list(trajectories)]).tolist():
            if not isinstance(file := self.shards[shard].file, files.MissingFile):
                with file.open():  # This raises if the file has changed since opening, which is no damage.
                    if not is_intact(self.root, self.contents.shards[shard]):
                        yield self._shard_loss(shard, "checksum mismatch", self._damaged(shard))

    def _damaged(self, shard: int) -> dict[str, list[str]]:
        """The fields that cannot be read, by trajectory."""
        damaged: dict[str, list[str]] = {}
        for trajectory, name in itertools.product(
            range(*self.contents.firsts[shard : shard + 2]), self.columns
        ):
            blocks = self.catalog.fields[name].blocks(self.contents.lengths[trajectory] + extra_rows(name))
            try:
                deque(self.read([Piece(trajectory, name, *block) for block in blocks]), maxlen=0)
            except DatasetError:
                damaged.setdefault(self.contents.ids[trajectory], []).append(name)
        return damaged

    def _shard_loss(self, shard: int, reason: str, damaged: dict[str, list[str]] | None = None) -> Problem:
        ids = tuple(damaged or self.contents.ids[slice(*self.contents.firsts[shard : shard + 2])])
        if damaged:
            said = f"Unreadable: {some([f'{id} ({some(names, 3)})' for id, names in damaged.items()], 64)}"
        else:
            said = f"It holds {some(ids, 3)}" + ("" if damaged is None else ", whose values are still right")
        return Problem(self.contents.shards[shard]["file"], f"{reason}. {said}", is_damage=True, ids=ids)

    def is_mapped(self, trajectory: int, field: str) -> bool:
        if files.is_remote(self.root):
            return False
        with suppress(DatasetError):  # Damage is reported by the read that needs the data.
            list(self.read([Piece(trajectory, field, 0, 0)]))  # An empty read finds the array's offset.
        return bool(self.offsets[trajectory, self.columns[field]] >= 0)

    def is_known_finite(self, trajectories: Indices, field: str) -> bool:
        """Only our writer makes sums, and it refuses a NaN."""
        has_sums = self._verifier.has_sums
        return bool(has_sums.all() or has_sums.take(self.shard_of.take(trajectories)).all())

    def release(self) -> None:
        self._mapping = None

    def _check_mapped(self, requests: Sequence[Request]) -> None:
        """Read whatever would be copied unchecked. Once an array has been checked, this is one lookup."""
        pieces = []
        for name, trajectories, slots, _ in requests:
            if not (is_sound := self._verifier.is_sound[self.columns[name]].take(trajectories)).all():
                unsure = np.flatnonzero(~is_sound)
                for shard in np.unique(self.shard_of[trajectories[unsure]]).tolist():
                    if self._verifier.may_be_sound(shard):
                        self.locate(shard)
                    else:  # So that it goes to `read`, which names the place.
                        self.offsets[slice(*self.contents.firsts[shard : shard + 2])] = UNCHECKED
                unsure = unsure[self.offsets[trajectories[unsure], self.columns[name]] >= 0]
                pieces += self._verifier.unseen(
                    name, trajectories[unsure], self.shard_of[trajectories[unsure]], slots[unsure]
                )
        deque(self.read(sorted(set(pieces))), maxlen=0)

    def _places(self, trajectories: Indices, fields: Sequence[str]) -> tuple[Indices, Indices]:
        """Each trajectory's shard, and the offsets ``[field, trajectory]`` of its arrays there."""
        columns = [self.columns[field] for field in fields]
        return self.shard_of[trajectories], self.offsets.take(trajectories, axis=0).T[columns]

    def _read_hdf5(self, tree: hdf5.Tree, shard: int, piece: Piece) -> NDArray[Any]:
        entry, field = self.contents.entry(piece.trajectory), self.catalog.fields[piece.field]
        name, place = f"/{entry['group']}/{piece.field}", (piece.trajectory, self.columns[piece.field])
        block = (piece.start,), (piece.stop - piece.start, *field.shape), field.dtype
        if self.offsets[place] != UNCHECKED:
            return hdf5.read_rows(h5d.open(tree.root.id, name.encode()), *block)
        node, file = tree.get(name), self.shards[shard].file
        shape = (entry["length"] + extra_rows(piece.field), *field.shape)
        dtype = self._stored[piece.field].dtype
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


def _snapshot(root: Path) -> tuple[ManifestColumns, list[hdf5.Hdf5File]]:
    """The last commit, and its shards as they were while it was current."""
    before = files.stamp((root / MANIFEST).stat())
    listed = (contents := read_contents(root)).shards
    shards = [hdf5.Hdf5File(files.watch_if_present(root / s["file"], s["sha256"]), root) for s in listed]
    republished = files.stamp((root / MANIFEST).stat()) != before
    # A writer that only appended is fine.
    if republished and read_contents(root).shards[: len(listed)] != listed:
        raise DatasetChangedError(f"{root} was replaced while it was being opened. Open it again.")
    return contents, shards


def _labelled(stored: dict[str, Field], metadata: Json) -> tuple[dict[str, Field], list[Problem]]:
    """The fields as readers see them: in native byte order, with the metadata's names, units, kinds and roles."""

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
            kind=kind if (kind := label("kinds", name)) in get_args(Kind) else None,
            role=role if (role := label("roles", name)) in get_args(Role) else None,
        )
    return fields, problems
