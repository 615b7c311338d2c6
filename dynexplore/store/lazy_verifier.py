"""Checking a store's data when it is first read, and remembering that it was."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore.data.catalog import Field, extra_rows
from dynexplore.data.reader import Piece
from dynexplore.data.slots import Indices, Slots
from dynexplore.errors import DatasetError
from dynexplore.io import files
from dynexplore.store.contents import ManifestColumns
from dynexplore.store.sums import Sums, block_rows, read_sums

# An array of numbers up to this size is checked whole, so that later batches pay nothing.
WHOLE_BYTES = 64 << 20
ADVICE = "Restore it from a copy, or save the rest with dx.convert(..., reject_invalid=True)."


class LazyVerifier:
    """A shard with current sums is checked block by block, and any other as a whole against its SHA-256.

    Attributes:
        is_sound: bool ``[field, N]``, the arrays that have been checked in full.
        has_sums: bool for each shard, whether current sums have been found for it.
    """

    def __init__(
        self, contents: ManifestColumns, shards: Sequence[files.WatchedFile], fields: Mapping[str, Field]
    ) -> None:
        self._contents, self._shards, self._fields = contents, shards, fields
        self._layouts = {  # Each field's column, its rows per block, and its rows beyond the steps.
            name: (column, block_rows(field), extra_rows(name))
            for column, (name, field) in enumerate(fields.items())
        }
        self._known: dict[int, Sums | bool] = {}  # A shard's sums, or whether it is intact.
        self.is_sound = np.zeros((len(fields), len(contents.ids)), bool)
        self.has_sums = np.zeros(len(shards), bool)

    def may_be_sound(self, shard: int) -> bool:
        """False if the shard is missing, or has no sums and fails its SHA-256."""
        if (known := self._known.get(shard)) is None:
            file, sha256 = self._shards[shard], self._contents.shards[shard]["sha256"]
            if isinstance(file, files.MissingFile):
                return False
            known = read_sums(file.path, sha256, self._fields, self._contents.entries(shard))
            if known is None:
                with file.open() as stream:
                    known = files.sha256(stream) == sha256
            known = self._known.setdefault(shard, known)
            self.has_sums[shard] = isinstance(known, Sums)
        return bool(known)

    def widened(self, shard: int, piece: Piece) -> Piece | None:
        """The piece widened to whole blocks, to be read for ``check``. None if it needs no check."""
        trajectory, name, start, stop = piece
        column, size, extra = self._layouts[name]
        if start == stop or self.is_sound[column, trajectory]:
            return None
        if not self.may_be_sound(shard):
            with self._shards[
                shard
            ].open():  # If the file is missing or was changed, this raises a better error.
                raise DatasetError(f"{self._shards[shard].path} has a checksum mismatch. {ADVICE}")
        if not isinstance(sums := self._known[shard], Sums):
            self.is_sound[column, trajectory] = True
            return None
        first, end, rows = start // size, -(-stop // size), self._contents.lengths[trajectory] + extra
        if rows > size and sums.has_seen(self._array(shard, trajectory, column), first, end):
            return None
        return Piece(trajectory, name, first * size, min(end * size, rows))

    def check(self, shard: int, piece: Piece, rows: NDArray[Any]) -> None:
        """Raise unless ``rows``, read for a ``widened`` piece, match their checksums."""
        sums, (column, size, extra) = self._known[shard], self._layouts[piece.field]
        assert isinstance(sums, Sums)
        array = self._array(shard, piece.trajectory, column)
        length = self._contents.lengths[piece.trajectory] + extra
        if (block := sums.first_mismatch(array, piece.start // size, rows, size)) is not None:
            with self._shards[shard].open():  # If the file was changed meanwhile, this raises a better error.
                place = f"rows {block * size:,} to {min((block + 1) * size, length) - 1:,}"
                raise DatasetError(f"{self._shards[shard].path} has a checksum mismatch in {place}. {ADVICE}")
        if len(rows) == length or sums.has_seen(array, 0, None):
            self.is_sound[column, piece.trajectory] = True

    def unseen(self, name: str, trajectories: Indices, shards: Indices, slots: Slots) -> list[Piece]:
        """What has to be read before these samples' slots can be copied unchecked."""
        field, (_, size, extra), pieces = self._fields[name], self._layouts[name], list[Piece]()
        for sample, (trajectory, shard) in enumerate(
            zip(trajectories.tolist(), shards.tolist(), strict=True)
        ):
            length = self._contents.lengths[trajectory] + extra
            if length <= size or (length * field.row_bytes <= WHOLE_BYTES and not field.is_image):
                spans = [(0, length)]
            else:
                spans = [
                    (block * size, block * size + 1) for block in set((slots.steps[sample] // size).tolist())
                ]
            pieces += filter(None, (self.widened(shard, Piece(trajectory, name, *span)) for span in spans))
        return pieces

    def _array(self, shard: int, trajectory: int, column: int) -> int:
        """The number of an array within its shard."""
        return (trajectory - self._contents.firsts[shard]) * len(self._fields) + column
