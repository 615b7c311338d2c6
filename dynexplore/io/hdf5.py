"""Reading HDF5 without locking it, and without following it out of the dataset's folder.

Files are opened through a Python stream. HDF5 then takes no lock and does not know the file by name,
so the user's own ``h5py.File``, in this process or another, works in any mode. The low-level API is
used throughout because it costs a third as much per array.
"""

import importlib.util
import math
import os
import re
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from h5py import h5d, h5g, h5l, h5o, h5p, h5s, h5t
from numpy.typing import NDArray

from dynexplore._base import jsontext
from dynexplore.errors import DatasetError
from dynexplore.io import files

MAX_LINK_HOPS = 16
LIBRARY_ERRORS = (OSError, RuntimeError, KeyError, ValueError, TypeError, OverflowError)  # h5py's, on damage.

Corner = tuple[int, ...]  # Where a block starts along the leading axes.


@dataclass(frozen=True, slots=True)
class Node:
    """An open group or array: its low-level ``id``, the ``file`` that holds it and its ``name`` there."""

    id: Any
    file: Path
    name: str

    @property
    def is_group(self) -> bool:
        return isinstance(self.id, h5g.GroupID)

    @property
    def is_array(self) -> bool:
        return isinstance(self.id, h5d.DatasetID)

    def children(self) -> list[str]:
        names: list[bytes] = []
        self.id.links.iterate(names.append)
        return [os.fsdecode(name) for name in names]

    def attributes(self) -> jsontext.Json:
        attributes = h5py.HLObject(self.id).attrs
        return {name: jsontext.plain(attributes[name], name, accepting="anything") for name in attributes}


class Hdf5File:
    """An HDF5 file of the dataset in ``folder``. It can be pickled, and is open only inside ``open``."""

    def __init__(self, file: files.WatchedFile, folder: Path) -> None:
        self.file = file
        self._folder = folder
        self._watched = {file.path: file}

    @property
    def identity(self) -> object:
        return [file.identity for file in self._watched.values()]

    @contextmanager
    def open(self) -> Iterator["Tree"]:
        has_plugins = _register_filters()
        with ExitStack() as stack:
            try:
                yield Tree(self.file.path, self._folder, self._watched, stack)
            except LIBRARY_ERRORS as error:
                # An error with a file name is the system's own refusal, such as a permission.
                if isinstance(error, DatasetError) or getattr(error, "filename", None):
                    raise
                if not has_plugins and re.search("plugin|not registered", str(error)):
                    raise DatasetError(
                        f"{self.file.path} is compressed with a filter that needs hdf5plugin, from the 'formats' extra."
                    ) from error
                cause = "is truncated" if "truncated" in str(error) else "is damaged, or still being written"
                raise DatasetError(f"{self.file.path} {cause}. HDF5 says: {error}") from error


class Tree:
    """The objects of an open file. Each step of a path is checked before HDF5 may follow it."""

    def __init__(
        self, path: Path, folder: Path, watched: dict[Path, files.WatchedFile], stack: ExitStack
    ) -> None:
        self._folder, self._watched, self._stack = folder, watched, stack
        self._roots: dict[Path, Node] = {}
        self.root = self._root(path)

    def get(self, name: str, parent: Node | None = None, _hops: int = 0) -> Node | None:
        """The object at ``name`` under ``parent`` (the root by default), or None if there is none."""
        node: Node | None = parent or self.root
        for part in name.split("/"):
            if node is not None and part not in ("", "."):
                node = self._child(node, part, _hops)
        return node

    def read(self, node: Node, start: Corner, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
        """A block of an array, converted to ``dtype``."""
        if not self.borrows(node):
            return read_rows(node.id, start, shape, dtype)
        if files.is_remote(node.file):
            raise DatasetError(
                f"{node.file}: {node.name} is virtual or stored externally, which needs local files."
            )
        # HDF5 finds the other files of such an array only when it knows this one by name.
        access = h5p.create(h5p.DATASET_ACCESS)
        access.set_efile_prefix(os.fsencode(node.file.parent))
        with h5py.File(node.file, "r") as file:
            return read_rows(h5d.open(file.id, os.fsencode(node.name), access), start, shape, dtype)

    def borrows(self, node: Node, _hops: int = 0) -> bool:
        """Whether an array is virtual or stored externally. Raises unless its sources are in the folder."""
        creation = node.id.get_create_plist()
        for number in range(creation.get_external_count()):
            self._watch(self._beside(node, creation.get_external(number)[0]))
        if creation.get_layout() != h5d.VIRTUAL:
            return bool(creation.get_external_count())
        for number in range(creation.get_virtual_count()):
            written, name = creation.get_virtual_filename(number), creation.get_virtual_dsetname(number)
            root = self._root(node.file if written == "." else self._beside(node, written))
            source = self.get(name, root, self._hop(node, _hops))
            if source is None or not source.is_array:
                raise DatasetError(f"{node.file}: {node.name} needs {name} of {written}, which is absent.")
            self.borrows(source, _hops + 1)
        return True

    def _child(self, parent: Node, part: str, hops: int) -> Node | None:
        key = os.fsencode(part)
        if not parent.is_group or not parent.id.links.exists(key):
            return None
        kind = parent.id.links.get_info(key).type
        if kind == h5l.TYPE_HARD:
            return Node(h5o.open(parent.id, key), parent.file, f"{parent.name}/{part}")
        target = parent.id.links.get_val(key)
        if kind == h5l.TYPE_SOFT:
            start = self._root(parent.file) if target.startswith(b"/") else parent
        else:
            start, target = self._root(self._beside(parent, target[0])), target[1]
        return self.get(os.fsdecode(target), start, self._hop(parent, hops))

    def _hop(self, node: Node, hops: int) -> int:
        if hops >= MAX_LINK_HOPS:
            raise DatasetError(f"{node.file}: {node.name or '/'} leads through over {MAX_LINK_HOPS} links.")
        return hops + 1

    def _beside(self, node: Node, written: str | bytes) -> Path:
        path = files.inside(self._folder, os.fsdecode(written), start=node.file.parent)
        if not path.is_file():
            raise DatasetError(f"{node.file}: {node.name or '/'} refers to {path}, which is absent.")
        return path

    def _watch(self, path: Path) -> Any:
        if path not in self._watched:
            self._watched[path] = files.WatchedFile(path)
        return self._stack.enter_context(self._watched[path].open())

    def _root(self, path: Path) -> Node:
        if path not in self._roots:
            try:
                file = self._stack.enter_context(h5py.File(self._watch(path), "r"))
            except Exception as error:
                # h5py's frames hold the stream. If they outlive Python, h5py 3.11 crashes the process at its exit.
                traceback.clear_frames(error.__traceback__)
                raise
            self._roots[path] = Node(h5g.open(file.id, b"/"), path, "")
        return self._roots[path]


@cache
def _register_filters() -> bool:
    """Importing hdf5plugin teaches HDF5 Blosc, Zstd, LZ4 and more. Each process that reads must do so."""
    return importlib.util.find_spec("hdf5plugin") is not None and bool(importlib.import_module("hdf5plugin"))


@cache
def file_type(dtype: np.dtype[Any]) -> Any:
    """The HDF5 type that h5py stores ``dtype`` as."""
    return h5t.py_create(dtype, logical=True)


def plain_offset(array: Any, file_size: int) -> int | None:
    """Where an array lies in its file, if the bytes there are exactly what NumPy would hold in memory."""
    dtype, shape = array.dtype, array.shape
    if (size := math.prod(shape) * dtype.itemsize) == 0:
        return 0
    if dtype.kind not in "biuf" or not dtype.isnative or array.get_storage_size() != size:
        return None
    creation, offset = array.get_create_plist(), None
    if creation.get_layout() == h5d.CONTIGUOUS:
        offset = array.get_offset()
    elif creation.get_layout() == h5d.CHUNKED and creation.get_chunk() == shape:
        chunk = array.get_chunk_info(0)  # Noisy floats do not compress, and LZF then stores them as they are.
        offset = chunk.byte_offset if chunk.filter_mask == 2 ** creation.get_nfilters() - 1 else None
    is_plain = offset is not None and offset + size <= file_size and array.get_type() == file_type(dtype)
    return offset if is_plain else None


def row_spaces(array: Any, start: Corner, shape: tuple[int, ...]) -> tuple[Any, Any]:
    """The memory and file spaces that select a block of ``shape`` from ``start``."""
    space = array.get_space()
    space.select_hyperslab(start + (0,) * (len(shape) - len(start)), shape)
    return h5s.create_simple(shape), space


def read_rows(array: Any, start: Corner, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    rows = np.empty(shape, dtype)
    if rows.size:
        array.read(
            *row_spaces(array, start, shape),
            rows,
            file_type(dtype) if dtype.kind in "biuf" and not dtype.metadata else None,
        )
    return rows
