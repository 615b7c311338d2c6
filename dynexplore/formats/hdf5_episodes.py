"""What the HDF5 layouts share: listing an episode's arrays, and reading them again later."""

import itertools
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from dynexplore import jsontext
from dynexplore.catalog import Catalog, Piece, Problem
from dynexplore.errors import DatasetError
from dynexplore.formats.assembly import Array
from dynexplore.hdf5 import Hdf5File, Node, Tree
from dynexplore.jsontext import Json

MAX_DEPTH = 16
MAX_OBJECTS = 10_000  # In one episode.


@dataclass(frozen=True, slots=True)
class Place:
    """An array of ``file``. If there is a ``head``, that one-row array comes first."""

    file: Hdf5File
    name: str
    head: str | None = None

    def read(self, tree: Tree, start: int, stop: int, dtype: np.dtype[Any]) -> NDArray[Any]:
        def rows(name: str, first: int, last: int) -> NDArray[Any]:
            node = tree.get(name)
            assert node is not None  # The file is as it was when it was listed, or `tree` would not be open.
            return tree.read(node, first, last, dtype)

        if self.head is None:
            return rows(self.name, start, stop)
        body = rows(self.name, max(start - 1, 0), max(stop - 1, 0))
        return np.concatenate([rows(self.head, 0, 1), body]) if start == 0 < stop else body


@dataclass(frozen=True)
class Hdf5Reader:
    catalog: Catalog
    places: dict[str, list[Place]]

    def read(self, pieces: Sequence[Piece]) -> Iterator[NDArray[Any]]:
        for file, run in itertools.groupby(pieces, lambda piece: self.places[piece.field][piece.row].file):
            with file.open() as tree:
                for row, field, start, stop in run:
                    yield self.places[field][row].read(tree, start, stop, self.catalog.fields[field].dtype)


def list_arrays(
    file: Hdf5File, tree: Tree, group: str, problems: list[Problem]
) -> tuple[dict[str, Array], Json]:
    """The arrays under ``group`` by relative path, and its attributes and single values as metadata."""
    top = tree.get(group)
    if top is None or not top.is_group:
        raise DatasetError("it is not a group")
    arrays: dict[str, Array] = {}
    metadata = attributes(top)
    waiting = [(top, name, name) for name in top.children()]
    for seen, (parent, child, name) in enumerate(waiting):  # The list grows as groups are found.
        if seen >= MAX_OBJECTS or name.count("/") >= MAX_DEPTH:
            raise DatasetError(
                f"it has over {MAX_OBJECTS:,} objects or {MAX_DEPTH} levels, or contains itself"
            )
        try:
            node = tree.get(child, parent)
            if node is None:
                raise DatasetError("it is a link to nothing")
            if node.is_array:
                tree.borrows(node)
        except DatasetError as error:
            problems.append(Problem(f"{group}/{name}".lstrip("/"), f"left out: {error}"))
            continue
        metadata.update({f"{name}.{key}".replace("/", "."): v for key, v in attributes(node).items()})
        if node.is_group:
            waiting += [(node, child, f"{name}/{child}") for child in node.children()]
        elif node.is_array and node.id.shape:
            arrays[name] = Array(node.id.shape, node.id.dtype, Place(file, f"{group}/{name}"))
        elif node.is_array:
            metadata[name.replace("/", ".")] = values(tree, node)
    return arrays, metadata


def attributes(node: Node) -> Json:
    """A node's attributes. Those that hold a JSON object as text are parsed."""
    found = node.attributes()
    for key, value in found.items():
        if isinstance(value, str) and value.lstrip().startswith("{"):
            try:
                found[key] = jsontext.plain(json.loads(value), key, accepting="anything")
            except (ValueError, RecursionError):
                continue  # It is text after all.
    return found


def values(tree: Tree, node: Node) -> Any:
    """A small array, such as a list of names, as JSON."""
    array = h5py.Dataset(node.id)
    if tree.borrows(node) or (array.size or 0) * array.dtype.itemsize > 64 << 20:
        raise DatasetError(f"{node.name} is too large for metadata, or is stored in another file")
    return None if array.shape is None else jsontext.plain(array[()], node.name, accepting="anything")


def dig(metadata: Any, *keys: str) -> Any:
    """``metadata[a][b]...``, or None where the path ends early."""
    for key in keys:
        metadata = metadata.get(key) if isinstance(metadata, dict) else None
    return metadata


def positive(value: Any) -> float | None:
    return float(value) if isinstance(value, int | float) and value > 0 else None
