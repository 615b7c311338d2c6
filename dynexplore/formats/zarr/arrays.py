"""Zarr arrays, read so that a chunk that is lost never passes for one of zeros."""

import itertools
import math
import os
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from dynexplore._base import extras, jsontext
from dynexplore.data.catalog import MAX_READ_BYTES, Field
from dynexplore.errors import DatasetChangedError, DatasetError
from dynexplore.formats.zarr.members import RemoteMembers, ZipMembers, damage_named
from dynexplore.io import files
from dynexplore.io.remote.path import RemotePath

ARRAY_MARKERS = (".zarray", "zarr.json")
SPARSENESS_BYTES = 256 << 20  # Of an array's chunks, read to see whether it has rows of the fill value.
MAX_CHUNKS = 1 << 24


class ZarrFiles:
    """A Zarr folder or zip, as it was when it was opened.

    Attributes:
        stamps: Each file under ``root``, with a number that changes when the file does.
    """

    def __init__(self, path: Path) -> None:
        self.path, self.root = path, ""
        self._packed: ZipMembers | RemoteMembers | None = None  # Zarr reads a local folder by itself.
        if not path.is_dir():
            self._packed = ZipMembers(path)
        elif files.is_remote(path):
            self._packed = RemoteMembers(cast(RemotePath, path))
        self.stamps = (
            dict[str, int | None].fromkeys(self._packed, 0) if self._packed is not None else self._list()
        )
        self._members: dict[str, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_members": {}}

    @cached_property
    def identity(self) -> object:
        return jsontext.digest([self.root, self.stamps if self._packed is None else self._packed.identity])

    def descend(self, root: str) -> None:
        """Take the names below ``root`` from now on."""
        self.root = root
        self.stamps = {
            name.removeprefix(root): stamp for name, stamp in self.stamps.items() if name.startswith(root)
        }

    @contextmanager
    def open(self) -> Iterator[Any]:
        """A function from a name to its Zarr array or group."""
        with nullcontext() if self._packed is None else self._packed.open():
            yield self._member

    def check_unchanged(self, names: list[str]) -> None:
        """Raise if one of these files of a local folder has changed. A zip or a URL is checked as it is read."""
        for name in names if self._packed is None else ():
            path = f"{self.path}/{self.root}{name}"
            if (now := _stamp(path)) != self.stamps.get(name):
                how = "deleted or moved" if now is None else "changed or replaced"
                raise DatasetChangedError(
                    f"{path} was {how} after the dataset was opened. Open the dataset again."
                )

    def check_blosc(self, names: list[str]) -> None:
        """Blosc trusts the size in a chunk's header, and makes up values for a chunk that is cut short."""
        for name in (self.root + name for name in names if name in self.stamps):
            if self._packed is None:
                with (self.path / name).open("rb", buffering=0) as stream:
                    head, size = stream.read(16), os.fstat(stream.fileno()).st_size
            else:
                head, size = self._packed.read(name, 16), self._packed.size_of(name)
            if not 16 <= (declared := int.from_bytes(head[12:], "little")) <= size:
                raise DatasetError(f"the chunk {name} has {size:,} bytes of {declared:,}")

    def _member(self, name: str) -> Any:
        markers = (posixpath.join(name, marker) for marker in (*ARRAY_MARKERS, ".zgroup"))
        self.check_unchanged([marker for marker in markers if marker in self.stamps])
        if name not in self._members:
            zarr = extras.require("zarr", "formats")
            _register_image_codecs()
            store = (
                zarr.storage.LocalStore(self.path, read_only=True)
                if self._packed is None
                else zarr.storage.MemoryStore(self._packed, read_only=True)
            )
            with damage_named(f"{self.path}: {name or 'its root'}"):
                member = zarr.open(store, mode="r", path=self.root + name)
            self._members[name] = _checked(member) if hasattr(member, "dtype") else member
        return self._members[name]

    def _list(self) -> dict[str, int | None]:
        paths = (
            f"{folder}/{name}" for folder, _, names in os.walk(self.path, followlinks=True) for name in names
        )
        return {path[len(str(self.path)) + 1 :]: _stamp(path) for path in paths}


@dataclass(frozen=True, slots=True)
class ZarrLocation:
    """An array of ``file``. A stretch is the rows that one of its files covers.

    Attributes:
        lost: For the number of each stretch that lacks a chunk, the name of such a chunk.
    """

    file: ZarrFiles
    name: str
    lost: dict[int, str]
    chunk_rows: int

    def read(self, handle: Any, start: int, stop: int, field: Field) -> NDArray[Any]:
        array = handle(self.name)
        names = self._files(array, start, stop)
        try:
            with damage_named(f"{self.file.path}: {self.name}"):
                if _ends_in_blosc(array):
                    self.file.check_blosc(names)
                return np.asarray(array[start:stop])
        finally:
            self.file.check_unchanged(names)

    def check_unchanged(self, handle: Any, start: int, stop: int) -> None:
        self.file.check_unchanged(self._files(handle(self.name), start, stop))

    def _files(self, array: Any, start: int, stop: int) -> list[str]:
        """The names of the chunks that hold these rows."""
        rows = _file_shape(array)[0]
        stretches = range(start // rows, -(-stop // rows))
        if missing := next(filter(None, map(self.lost.get, stretches)), None):
            raise DatasetError(f"{self.file.path}: the chunk {missing} is missing.")
        return [name for name, _ in _chunks(array, self.name, stretches)]


def locate_array(zarr_files: ZarrFiles, name: str, array: Any) -> tuple[ZarrLocation, int, int]:
    """An array's location, the rows in a stretch of chunks, and how many chunks rightly read as the fill value.

    Zarr does not store a chunk that holds only the fill value, so a lost chunk looks the same. An absent chunk
    counts as rightly unstored if the array also has stored rows of the fill value, as a sparse reward does.
    """
    if not array.shape:
        return ZarrLocation(zarr_files, name, {}, 1), 1, 0
    rows = _file_shape(array)[0]
    if math.prod(_grid(array)) > MAX_CHUNKS:
        raise DatasetError(f"it has over {MAX_CHUNKS:,} chunks")
    chunks = dict(_chunks(array, name, range(_grid(array)[0])))
    absent = {key: position for key, position in chunks.items() if key not in zarr_files.stamps}
    stored = [position for key, position in chunks.items() if key not in absent]
    if not absent or _has_rows_of_fill(array, stored):
        return ZarrLocation(zarr_files, name, {}, array.chunks[0]), rows, len(absent)
    lost = {position[0]: key for key, position in absent.items()}
    return ZarrLocation(zarr_files, name, lost, array.chunks[0]), rows, 0


def _checked(array: Any) -> Any:
    """The array, if it is safe to read. Zarr runs whatever codec the metadata names, and one of them unpickles."""
    described = array.metadata.to_dict()
    if "pickle" in str([described.get(key) for key in ("filters", "compressor", "codecs")]).lower():
        raise DatasetError("it is pickled, and nothing in a dataset is unpickled")
    if (size := math.prod(array.chunks) * array.dtype.itemsize) > MAX_READ_BYTES:
        raise DatasetError(f"one chunk takes {size:,} bytes; the limit is {MAX_READ_BYTES:,}")
    return array


def _ends_in_blosc(array: Any) -> bool:
    """Whether each of the array's files is one chunk, just as Blosc gave it."""
    return not array.shards and any(
        "blosc" in type(codec).__name__.lower() for codec in array.compressors[-1:]
    )


def _file_shape(array: Any) -> tuple[int, ...]:
    return tuple(array.shards or array.chunks)


def _grid(array: Any) -> list[int]:
    return [-(-size // max(1, chunk)) for size, chunk in zip(array.shape, _file_shape(array), strict=True)]


def _chunks(array: Any, name: str, stretches: range) -> Iterator[tuple[str, tuple[int, ...]]]:
    """The file name and the position in the grid of every chunk in these stretches of rows."""
    for position in itertools.product(stretches, *map(range, _grid(array)[1:])):
        yield f"{name}/{array.metadata.encode_chunk_key(position)}", position


def _has_rows_of_fill(array: Any, stored: list[tuple[int, ...]]) -> bool:
    shape, fill = _file_shape(array), array.fill_value
    if fill is None:
        return False
    for position in stored[: max(1, SPARSENESS_BYTES // (math.prod(shape) * array.dtype.itemsize))]:
        with suppress(DatasetError), damage_named(""):  # Reading it will say so.
            block = array[
                tuple(slice(n * size, (n + 1) * size) for n, size in zip(position, shape, strict=True))
            ]
            is_fill = block != block if fill != fill else block == fill  # The fill value may be NaN.
            if is_fill.reshape(len(block), -1).all(axis=1).any():
                return True
    return False


def _stamp(path: str) -> int | None:
    try:
        return hash(files.stamp(os.stat(path))[:3])  # noqa: PTH116 (a Path takes longer to make than the call)
    except FileNotFoundError:
        return None


@cache
def _register_image_codecs() -> None:
    """UMI's buffers hold JPEG XL, under names that Zarr knows only once they are registered."""
    with suppress(ImportError):
        extras.require("imagecodecs.numcodecs", "formats").register_codecs(verbose=False)
