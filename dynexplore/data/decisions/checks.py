"""A check of each trajectory, by which saved decisions notice that its numbers have changed.

It depends on that trajectory alone. Others can change a field's type, or whether it is a field at all, so the
values count as float64 and each field has a digest of its own. Pictures do not count: decoding takes too long.
"""

import base64
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from dynexplore.data.reader import Piece, Reader, whole_pieces
from dynexplore.errors import DatasetError

UNREAD = "...."  # In place of the digest of a field that could not be read.


def checks_of(reader: Reader, trajectories: Sequence[int], fields: Sequence[str]) -> dict[int, str]:
    """Four characters for each trajectory's length, and four for each of the fields."""
    present = [field for field in fields if field in reader.catalog.fields]
    digests: dict[tuple[int, str], str] = {}
    all_blocks = readable_blocks(reader, trajectories, present)
    for array, blocks in itertools.groupby(all_blocks, lambda pair: pair[0][:2]):
        hasher, is_read = xxhash.xxh3_64(), True
        for _, block in blocks:
            if is_read := is_read and block is not None:
                hasher.update(np.ascontiguousarray(block, "<f8").data)
        digests[array] = _short(hasher.digest()) if is_read else UNREAD
    return {
        trajectory: _short(xxhash.xxh3_64_digest(b"%d" % reader.catalog.lengths[trajectory]))
        + "".join(digests.get((trajectory, field), UNREAD) for field in fields)
        for trajectory in trajectories
    }


def for_fields(check: str, fields: Sequence[str], other_fields: Sequence[str]) -> str:
    """A check of ``fields``, rearranged into one of ``other_fields``. Those that it lacks count as unread."""
    if fields == other_fields:
        return check
    length, *digests = _parts(check)
    known = dict(zip(fields, digests, strict=False))
    return length + "".join(known.get(field, UNREAD) for field in other_fields)


def completed(check: str, other: str) -> str:
    """``check``, with the other's digest for each field that it lacks."""
    if UNREAD not in check:
        return check
    return "".join(
        its if own == UNREAD else own for own, its in zip(_parts(check), _parts(other), strict=True)
    )


def what_changed(saved: str, found: str, fields: Sequence[str]) -> str | None:
    """The length or the first field that differs. One that cannot be read is reported as a loss, and not here."""
    if len(saved) != len(found):
        return "check"
    pairs = zip(["length", *fields], _parts(saved), _parts(found), strict=True) if saved != found else ()
    return next((name for name, *digests in pairs if len({*digests} - {UNREAD}) > 1), None)


def readable_blocks(
    reader: Reader, trajectories: Sequence[int], fields: Sequence[str]
) -> Iterator[tuple[Piece, NDArray[Any] | None]]:
    """Every row of the fields, block by block. An array that cannot be read ends with a block of None."""
    for pieces in whole_pieces(reader.catalog, sorted(trajectories), fields):
        yield from _read(reader, pieces)


def _parts(check: str) -> list[str]:
    return [check[start : start + len(UNREAD)] for start in range(0, len(check), len(UNREAD))]


def _short(digest: bytes) -> str:
    return base64.urlsafe_b64encode(digest[:3]).decode()


def _read(reader: Reader, pieces: list[Piece]) -> Iterator[tuple[Piece, NDArray[Any] | None]]:
    """Each piece's rows, or None. After an error, the rest is read array by array, to tell which are lost."""
    done = 0
    try:
        for piece, block in zip(pieces, reader.read(pieces), strict=True):
            yield piece, block
            done += 1
    except (DatasetError, FileNotFoundError):
        # This includes a file that the collector has added to since it was opened.
        if pieces[0][:2] == pieces[-1][:2]:
            yield pieces[0], None
            return
        for _, of_one_array in itertools.groupby(pieces[done:], lambda piece: piece[:2]):
            yield from _read(reader, list(of_one_array))
