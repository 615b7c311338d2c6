"""Reading the features of one RLDS episode, which is one record of a TFRecord file."""

import functools
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore.data.catalog import Field
from dynexplore.errors import DatasetChangedError, DatasetError
from dynexplore.formats._shared.locations import decode_image
from dynexplore.formats.rlds.schema import Feature
from dynexplore.io import files, tfrecord
from dynexplore.io.tfrecord import ByteRange, Values


class Record:
    """Record ``number`` of a file, with ``steps`` steps. Its checksum is checked when it is first read."""

    def __init__(self, file: files.WatchedFile, number: int, span: ByteRange, steps: int) -> None:
        self.file, self.number, self.span, self.steps = file, number, span, steps
        self._features: dict[str, Values] | None = None
        self._blobs: dict[str, NDArray[np.int64]] = {}

    @property
    def identity(self) -> object:
        return self.file.identity, self.number

    @contextmanager
    def damage_named(self) -> Iterator[None]:
        try:
            yield
        except DatasetChangedError:
            raise
        except DatasetError as error:
            place = f"record {self.number:,} of {self.file.path}, at byte {self.span.start - tfrecord.HEAD_BYTES:,},"
            raise DatasetError(f"{place} is damaged: {str(error).removesuffix('.')}.") from None

    def values(self, read: tfrecord.Read, name: str) -> Values:
        if self._features is None:
            tfrecord.check(read, self.span)
            self._features = tfrecord.features(read, self.span)
        if name not in self._features:
            raise DatasetError(f"it has no {name}")
        return self._features[name]

    def blobs(self, read: tfrecord.Read, name: str) -> NDArray[np.int64]:
        """``[steps, 2]``: where the bytes of each step start and stop."""
        if name not in self._blobs:
            spans = tfrecord.blobs(read, self.values(read, name))
            if len(spans) != self.steps:
                raise DatasetError(f"{name} has {len(spans):,} values for {self.steps:,} steps")
            self._blobs[name] = np.array(spans, np.int64)
        return self._blobs[name]


@dataclass(frozen=True, slots=True)
class RecordLocation:
    record: Record
    name: str
    feature: Feature

    @property
    def file(self) -> files.WatchedFile:
        return self.record.file

    def read(self, handle: files.Stream, start: int, stop: int, field: Field) -> NDArray[Any]:
        read, record = functools.partial(files.read_at, handle), self.record
        with record.damage_named():
            if self.feature.encoding != "none":
                spans = record.blobs(read, self.name)[start:stop].tolist()
                return np.stack([_decoded(read(last - first, first), self.feature) for first, last in spans])
            values = tfrecord.numbers(read, record.values(read, self.name))
            if len(values) != record.steps * field.channels:
                raise DatasetError(
                    f"{self.name} has {len(values):,} values, not {record.steps:,} steps of {field.shape}"
                )
            return values.reshape(record.steps, *field.shape)[start:stop].astype(field.dtype)


def _decoded(blob: bytes, feature: Feature) -> NDArray[Any]:
    """One value that is stored as bytes. TFDS keeps a float picture as the four bytes of each pixel, in a PNG."""
    assert feature.form
    form = feature.form
    if feature.encoding == "image":
        picture = decode_image(blob)
        if form.dtype.kind != "f":
            if picture.shape[:2] != form.shape[:2] or picture.size != form.channels:
                raise DatasetError(f"a picture is {picture.shape}, not {form.shape}")
            return picture.reshape(form.shape).astype(form.dtype, copy=False)
        blob = picture.tobytes()
    elif feature.encoding == "zlib":
        try:
            blob = zlib.decompressobj().decompress(blob, form.row_bytes + 1)
        except zlib.error as error:
            raise DatasetError(f"a value cannot be decompressed: {error}") from None
    if len(blob) != form.row_bytes:
        raise DatasetError(f"a value does not have the {form.row_bytes:,} bytes of {form.dtype} {form.shape}")
    return np.frombuffer(blob, form.dtype).reshape(form.shape)
