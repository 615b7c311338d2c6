"""What the HDF5 layouts share: listing an episode's arrays, and reading them again later."""

import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from dynexplore._base import jsontext
from dynexplore._base.jsontext import Json
from dynexplore.data.catalog import BLOCK_BYTES, Field, Problem
from dynexplore.errors import DatasetChangedError, DatasetError
from dynexplore.formats._shared.locations import Encoded, Lost, PlainBytes, decode_image
from dynexplore.formats.assembly import left_out_if_damaged, natural_key, parsed
from dynexplore.formats.listing import Array, Episode
from dynexplore.io.hdf5 import LIBRARY_ERRORS, Hdf5File, Node, Tree, plain_offset

MAX_DEPTH = 16
MAX_OBJECTS = 10_000  # In one episode.
MAX_METADATA_BYTES = 64 << 20  # Of one array that is taken as metadata.


@dataclass(frozen=True, slots=True)
class Hdf5Location:
    """An array of ``file``. ``offset`` is where it starts there, if it is stored just as NumPy would hold it."""

    file: Hdf5File
    name: str
    dtype: np.dtype[Any]
    chunk_rows: int = 1
    offset: int | None = None

    def plain_bytes(self, field: Field) -> PlainBytes | None:
        is_plain = self.offset is not None and self.dtype == field.dtype
        return PlainBytes(self.file.file, self.offset or 0) if is_plain else None

    def read(self, handle: Tree, start: int, stop: int, field: Field) -> NDArray[Any]:
        node = handle.get(self.name)
        assert node is not None  # The file is as it was when it was listed, or it would not have opened.
        return handle.read(node, (start,), (stop - start, *field.shape), field.dtype)


def list_episodes(
    file: Hdf5File, tree: Tree, groups: Mapping[str, str], problems: list[Problem]
) -> list[Episode]:
    """An episode for each ID in ``groups``, from its group. A damaged one is left out and reported."""
    episodes = []
    for id in sorted(groups, key=natural_key):
        with left_out_if_damaged(id, problems, LIBRARY_ERRORS, episodes=1):
            if (node := tree.get(groups[id])) and not node.is_group:
                problems.append(Problem(id, "left out: it is not a group"))
                continue
            arrays, metadata = list_arrays(file, tree, groups[id])
            decoded = {name: _decoded(tree, array) for name, array in arrays.items()}
            episodes.append(Episode(id, _length(arrays), decoded, metadata))
    return episodes


def numbered_groups(tree: Tree, prefix: str, problems: list[Problem]) -> dict[str, str]:
    """The root's ``<prefix><number>`` members. If there are any, the others are reported."""
    names = tree.root.children()
    groups = {name: name for name in names if re.fullmatch(rf"{prefix}\d+", name)}
    problems += [
        Problem(name, "left out: it is outside the episodes")
        for name in names
        if groups and name not in groups
    ]
    return groups


def _length(arrays: Mapping[str, Array]) -> int:
    """The number of actions or, where there are none, of steps."""
    arrays = {name: array for name, array in arrays.items() if not isinstance(array.where, Lost)}
    for wanted in ("actions", "action", "rewards"):
        for name, array in arrays.items():
            if name.split("/")[0] == wanted:
                return array.shape[0]
    rows = Counter(array.shape[0] for name, array in arrays.items() if not name.startswith("initial_state"))
    return rows.most_common(1)[0][0] if rows else 0


def _decoded(tree: Tree, array: Array) -> Array:
    """The array as pictures, if each of its rows is an encoded one."""
    stored = array.form
    is_padded = array.dtype == np.uint8 and len(array.shape) == 2 and array.shape[1] >= 64
    is_ragged = len(array.shape) == 1 and (
        array.dtype.kind == "S" or h5py.check_vlen_dtype(array.dtype) == np.uint8
    )
    if (is_padded or is_ragged) and array.shape[0] and stored.row_bytes <= BLOCK_BYTES:
        with suppress(DatasetError):
            picture = decode_image(array.where.read(tree, 0, 1, stored)[0])
            return Array((array.shape[0], *picture.shape), picture.dtype, Encoded(array.where, stored))
    return array


def list_arrays(file: Hdf5File, tree: Tree, group: str) -> tuple[dict[str, Array], Json]:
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
            location = _locate(file, tree, node, f"{group}/{name}") if node.is_array else None
        except DatasetChangedError:
            raise
        except (DatasetError, *LIBRARY_ERRORS) as error:
            arrays[name] = Array((0,), np.dtype(object), Lost(f"{error}".removesuffix(".") + "."))
            continue
        metadata.update({f"{name}.{key}".replace("/", "."): v for key, v in attributes(node).items()})
        if node.is_group:
            waiting += [(node, child, f"{name}/{child}") for child in node.children()]
        elif node.is_array and node.id.shape:
            arrays[name] = Array(node.id.shape, node.id.dtype, location)
        elif node.is_array:
            metadata[name.replace("/", ".")] = values(tree, node)
    return arrays, metadata


def _locate(file: Hdf5File, tree: Tree, node: Node, name: str) -> Hdf5Location:
    if tree.borrows(node) or not node.id.shape:
        return Hdf5Location(file, name, node.id.dtype)
    if node.file == file.file.path and (offset := plain_offset(node.id, file.file.size)) is not None:
        return Hdf5Location(file, name, node.id.dtype, offset=offset)
    creation = node.id.get_create_plist()
    return Hdf5Location(file, name, node.id.dtype, creation.get_chunk()[0] if creation.get_nfilters() else 1)


def attributes(node: Node) -> Json:
    """A node's attributes. Those that hold a JSON object as text are parsed."""
    return parsed(node.attributes())


def values(tree: Tree, node: Node) -> Any:
    """A small array, such as a list of names, as JSON."""
    array = h5py.Dataset(node.id)
    if tree.borrows(node) or (array.size or 0) * array.dtype.itemsize > MAX_METADATA_BYTES:
        raise DatasetError(f"{node.name} is too large for metadata, or is stored in another file")
    return None if array.shape is None else jsontext.plain(array[()], node.name, accepting="anything")
