"""TFRecord files and the ``tf.train.Example`` in each record, without TensorFlow.

A protobuf library would copy a whole record to give one value of it. This finds where each value lies, so that
listing skips the pictures and reading takes only those that it needs.
"""

import struct
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import google_crc32c
import numpy as np
from numpy.typing import NDArray

from dynexplore.errors import DatasetError
from dynexplore.io.protobuf import FIXED_BYTES, SIZED, VARINT, varint

Read = Callable[[int, int], bytes]  # It takes a size and an offset, as os.pread does.

HEAD_BYTES, TAIL_BYTES = 12, 4
MAX_RECORD_BYTES = 2**31 - 1  # Protobuf's own limit.
MAX_FEATURES, MAX_NAME_BYTES = 10_000, 1000
BYTES, FLOATS, INTEGERS = 1, 2, 3  # The kinds of list, by their field's number in a Feature.


class ByteRange(NamedTuple):
    start: int
    stop: int

    @property
    def size(self) -> int:
        return self.stop - self.start


class Values(NamedTuple):
    """A feature's list: its ``kind``, which is 0 for an empty one, and where it lies."""

    kind: int
    span: ByteRange


def checksum(data: bytes) -> int:
    return _masked(google_crc32c.value(data))


def records(read: Read, file_size: int) -> Iterator[ByteRange]:
    """Where each record's data lies. A length is checked before it is believed."""
    place = 0
    while place < file_size:
        if len(head := read(HEAD_BYTES, place)) < HEAD_BYTES:
            raise DatasetError(f"it is truncated within the head at byte {place:,}")
        size, crc = struct.unpack("<QI", head)
        if crc != checksum(head[:8]):
            raise DatasetError(f"the length at byte {place:,} fails its checksum")
        if size > MAX_RECORD_BYTES:
            raise DatasetError(f"the length at byte {place:,} is {size:,}; the limit is {MAX_RECORD_BYTES:,}")
        span = ByteRange(place + HEAD_BYTES, place + HEAD_BYTES + size)
        if (place := span.stop + TAIL_BYTES) > file_size:
            raise DatasetError(f"it is truncated: it has {file_size:,} bytes, and a record needs {place:,}")
        yield span


def check(read: Read, record: ByteRange) -> None:
    """Raise unless a record's data has its checksum."""
    crc = 0
    for start in range(record.start, record.stop, 1 << 24):
        crc = google_crc32c.extend(crc, read(min(1 << 24, record.stop - start), start))
    if read(TAIL_BYTES, record.stop) != struct.pack("<I", _masked(crc)):
        raise DatasetError("it fails its checksum")


def features(read: Read, record: ByteRange) -> dict[str, Values]:
    """Each feature of an Example, by its name. No value is read."""
    found = {}
    entries = (entry for group in _sized(read, record, 1) for entry in _sized(read, group, 1))
    for number, entry in enumerate(entries):
        key, feature = (max(_sized(read, entry, field), default=ByteRange(0, 0)) for field in (1, 2))
        if number >= MAX_FEATURES or key.size > MAX_NAME_BYTES:
            raise DatasetError(
                f"it has over {MAX_FEATURES:,} features, or a name of over {MAX_NAME_BYTES:,} bytes"
            )
        values = Values(0, ByteRange(0, 0))
        for kind, wire, span in _fields(read, feature):
            if kind in (BYTES, FLOATS, INTEGERS) and wire == SIZED:
                values = Values(kind, span)
        found[read(key.size, key.start).decode(errors="replace")] = values
    return found


def blobs(read: Read, values: Values) -> list[ByteRange]:
    """Where each member of a list of bytes lies."""
    if values.kind not in (0, BYTES):
        raise DatasetError("it holds numbers where bytes are declared")
    return list(_sized(read, values.span, 1))


def numbers(read: Read, values: Values) -> NDArray[Any]:
    """A list of float32 or of int64."""
    if values.kind == BYTES:
        raise DatasetError("it holds bytes where numbers are declared")
    # A writer may pack the values into one field or give each its own. Their bytes are the same either way.
    data = b"".join(
        read(span.size, span.start) for field, _, span in _fields(read, values.span) if field == 1
    )
    if values.kind != FLOATS:
        return _varints(np.frombuffer(data, np.uint8))
    if len(data) % 4:
        raise DatasetError("its floats are cut short")
    return np.frombuffer(data, "<f4")


def _masked(crc: int) -> int:
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _sized(read: Read, message: ByteRange, wanted: int) -> Iterator[ByteRange]:
    return (span for field, wire, span in _fields(read, message) if (field, wire) == (wanted, SIZED))


def _fields(read: Read, message: ByteRange) -> Iterator[tuple[int, int, ByteRange]]:
    """Each field of a protobuf message: its number, its wire type and where its value lies."""
    place = message.start
    while place < message.stop:
        head = read(min(20, message.stop - place), place)
        tag, used = varint(head, 0)
        if (wire := tag & 7) == SIZED:
            size, used = varint(head, used)
        elif wire == VARINT:
            size = varint(head, used)[1] - used
        elif wire in FIXED_BYTES:
            size = FIXED_BYTES[wire]
        else:
            raise DatasetError(f"byte {place:,} is not the start of a protobuf field")
        if tag < 8 or place + used + size > message.stop:
            raise DatasetError(f"the field at byte {place:,} does not fit in its message")
        yield tag >> 3, wire, ByteRange(place + used, place + used + size)
        place += used + size


def _varints(data: NDArray[np.uint8]) -> NDArray[np.int64]:
    ends = np.flatnonzero(data < 0x80) + 1
    starts = np.append(0, ends[:-1])[: len(ends)]
    sizes = ends - starts
    if sizes.sum() != len(data) or sizes.max(initial=0) > 10:
        raise DatasetError("a number is cut short or too long")
    values = np.zeros(len(ends), np.uint64)
    for count in range(sizes.max(initial=0)):
        is_longer = sizes > count
        digits = (data[starts[is_longer] + count] & 0x7F).astype(np.uint64)
        values[is_longer] |= digits << np.uint64(7 * count)
    return values.view(np.int64)
