"""``shard-*.sums``: a checksum for each block of each array, so that a read checks only what it touches.

The file ends with a checksum of itself, of its shard's SHA-256 and of the shapes that the manifest promises. It
is only a shortcut: without a current one, the whole shard is checked against its SHA-256.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from dynexplore._base import jsontext
from dynexplore._base.jsontext import Json
from dynexplore.data.catalog import Field, extra_rows
from dynexplore.io import files
from dynexplore.store.offsets import listed_arrays
from dynexplore.store.spool_reader import SpoolReader

SUFFIX = ".sums"
BLOCK_BYTES = 256 << 10
DTYPE = np.dtype("<u8")


def block_rows(field: Field) -> int:
    return max(1, BLOCK_BYTES // field.row_bytes) if field.row_bytes else 2**62


def sums_path(shard: Path) -> Path:
    return shard.with_name(shard.name + SUFFIX)


class Sums:
    """One shard's checksums, and which of its blocks have been seen to match. Array n is the nth in stored order."""

    def __init__(self, sums: NDArray[np.uint64], firsts: list[int]) -> None:
        self._sums, self._firsts, self._seen = sums, firsts, np.zeros(len(sums), bool)

    def has_seen(self, array: int, first: int, stop: int | None) -> bool:
        """Whether blocks ``first:stop`` of the array have matched."""
        return bool(self._seen[self._firsts[array] : self._firsts[array + 1]][first:stop].all())

    def first_mismatch(self, array: int, first: int, rows: NDArray[Any], size: int) -> int | None:
        """The first block of ``size`` rows that fails, where ``rows`` start at block ``first``."""
        for block, start in enumerate(range(0, len(rows), size), first):
            if _checksum(rows[start : start + size]) != self._sums[self._firsts[array] + block]:
                return block
            self._seen[self._firsts[array] + block] = True
        return None


def read_sums(shard: Path, sha256: str, fields: Mapping[str, Field], entries: Sequence[Json]) -> Sums | None:
    """None unless the shard has checksums that are current."""
    sizes = [(extra_rows(name), block_rows(field)) for name, field in fields.items()]
    firsts = np.cumsum(
        [0, *(-(-(entry["length"] + extra) // size) for entry in entries for extra, size in sizes)]
    )
    with suppress(OSError), sums_path(shard).open("rb") as stream:
        if sums_path(shard).stat().st_size == DTYPE.itemsize * (firsts[-1] + 1):
            table = np.frombuffer(stream.read(), DTYPE)
            if table[-1] == _seal(table[:-1], sha256, fields, entries):
                return Sums(table[:-1], firsts.tolist())
    return None


def write_sums(
    shard: Path,
    sha256: str,
    fields: Mapping[str, Field],
    entries: Sequence[Json],
    spool: SpoolReader,
) -> None:
    """Write the checksums of the rows in ``spool``. The file needs no fsync, since its loss costs only time."""
    sums, forms = [], [(field, extra_rows(name), block_rows(field)) for name, field in fields.items()]
    for entry in entries:
        for field, extra, size in forms:
            rows = entry["length"] + extra
            for start in range(0, rows, size):
                block = spool.rows(min(size, rows - start), field)
                sums.append(_checksum(block if block.dtype.isnative else block.byteswap()))
    table = np.array([*sums, _seal(np.array(sums, DTYPE), sha256, fields, entries)], DTYPE)
    sums_path(shard).unlink(missing_ok=True)
    with sums_path(shard).open("xb", buffering=0) as stream:
        files.write_at(stream, files.bytes_of(table), 0)


def _checksum(rows: NDArray[Any]) -> int:
    return xxhash.xxh3_64_intdigest(files.bytes_of(rows))


def _seal(sums: NDArray[np.uint64], sha256: str, fields: Mapping[str, Field], entries: Sequence[Json]) -> int:
    return xxhash.xxh3_64_intdigest(
        sums.tobytes() + jsontext.canonical([sha256, listed_arrays(fields, entries)]).encode()
    )
