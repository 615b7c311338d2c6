"""ROS 1 and CDR messages. The schema is walked once for a whole batch, with a position in each of its messages."""

from collections.abc import Collection
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from rosbags.interfaces import Nodetype
from rosbags.typesys import Stores, TypesysError, get_types_from_idl, get_types_from_msg, get_typestore
from rosbags.typesys.msg import normalize_msgtype

from dynexplore.data.slots import Indices
from dynexplore.errors import DatasetError
from dynexplore.formats.bags.decoders.columns import (
    MAX_DEPTH,
    DecodedBatch,
    MemberColumn,
    MemberPath,
    WantedPaths,
    check_members,
)
from dynexplore.formats.bags.files.index import MessageBatch, Schema, numbers_at

MAX_DEFINITION_BYTES = 1 << 20
CDR_HEADER = 4  # Bytes. The second says whether numbers are little-endian.
_FILLER = "structure_needs_at_least_one_member"  # What CDR writes for a type without members.
_HEADER = "std_msgs/msg/Header"
_TIME = "builtin_interfaces/msg/Time"
_DURATION = "builtin_interfaces/msg/Duration"


class _ListType(NamedTuple):
    """Its ``length`` is None where each message gives its own."""

    item: Any
    length: int | None


# The type of a member: a number, a text, a list, or members by their names.
Node = np.dtype[Any] | type[str] | _ListType | dict[str, Any]


class RosDecoder:
    def __init__(self, schema: Schema) -> None:
        self._is_cdr = schema.encoding == "cdr"
        self._types, self._nodes = _types_of(schema), dict[str, Any]()
        self._root = self._struct(normalize_msgtype(schema.type), 0)

    def decode(
        self, batch: MessageBatch, wanted: Collection[MemberPath], *, is_cut: bool = False
    ) -> DecodedBatch:
        walk = _Walk(batch, WantedPaths(wanted), self._is_cdr, is_cut)
        members = list(self._root.items())
        # The walk can stop at the last member that is wanted.
        while members and not walk.wanted.touches((members[-1][0],)):
            members.pop()
        walk.over(dict(members), (), np.arange(len(batch.rows)), walk.origins)
        return DecodedBatch(walk.found, walk.is_broken)

    def _struct(self, name: str, depth: int) -> dict[str, Any]:
        if depth > MAX_DEPTH:
            raise DatasetError(f"its schema nests deeper than the limit of {MAX_DEPTH}.")
        if name not in self._types:
            raise DatasetError(f"its schema uses {name}, and does not define it.")
        if name not in self._nodes:
            self._nodes[name] = {
                member: self._node(kind, detail, depth)
                for member, (kind, detail) in self._types[name][1]
                if self._is_cdr or member != _FILLER
            }
        return dict(self._nodes[name])

    def _node(self, kind: Nodetype, detail: Any, depth: int) -> Node:
        if kind == Nodetype.NAME:
            return self._struct(detail, depth + 1)
        if kind != Nodetype.BASE:
            (item_kind, item), length = detail
            return _ListType(self._node(item_kind, item, depth), length if kind == Nodetype.ARRAY else None)
        if (base := detail[0]) in ("wstring", "wchar", "float128"):
            raise DatasetError(f"its schema has a {base}, which is not read.")
        bytes_are = {"char": "u1", "octet": "u1", "byte": "u1" if self._is_cdr else "i1"}
        return str if base == "string" else np.dtype(bytes_are.get(base, base))


class _Walk:
    """One pass through the members of a batch's messages.

    In its methods, ``rows`` are the messages that have the member, and ``at`` is the byte at which it lies in each.
    """

    def __init__(self, batch: MessageBatch, wanted: WantedPaths, is_cdr: bool, is_cut: bool) -> None:
        self.wanted, self.found = wanted, dict[MemberPath, MemberColumn]()
        self._buffer, self._is_cdr, self._is_cut, self._visited = batch.buffer, is_cdr, is_cut, 0
        self.origins, self._ends = batch.starts + CDR_HEADER * is_cdr, batch.starts + batch.sizes
        self.is_broken, self._order = np.zeros(len(batch.rows), bool), "<"
        if is_cdr:
            # The header is 0 for big-endian and 1 for little-endian. Most messages decide, and the rest are broken.
            kinds = numbers_at(batch.buffer, batch.starts, ">u2")
            self._order = ">" if 2 * np.count_nonzero(kinds == 0) > len(kinds) else "<"
            self.is_broken = kinds != (self._order == "<")

    def over(self, node: Node, path: MemberPath, rows: Indices, at: Indices) -> Indices:
        """Notes what is wanted of a member, and gives the places after it."""
        self._visited += 1
        check_members(self._visited, len(self._ends))
        if isinstance(node, dict):
            for name, member in node.items():
                at = self.over(member, (*path, name), rows, at)
            return at
        if isinstance(node, np.dtype):
            return self._values("number", node, path, rows, self._aligned(rows, at, node.itemsize), 1)
        if isinstance(node, _ListType) and node.length is not None:
            counts = np.full(len(rows), node.length)
        else:
            counts, at = self._counts(rows, at)
        if not isinstance(node, _ListType):  # CDR counts the zero that ends a text.
            self._values("text", np.dtype("u1"), path, rows, at, np.maximum(counts - self._is_cdr, 0))
            return np.asarray(at + counts)
        if isinstance(item := node.item, np.dtype):
            at = np.where(counts > 0, self._aligned(rows, at, item.itemsize), at)
            return self._values("list", item, path, rows, at, counts)
        # A list with more items than there are bytes left is damaged, and must not be walked.
        counts[counts > self._ends[rows] - at] = -1
        self.is_broken[rows[counts < 0]] = True
        at, fewest = at.copy(), counts.min()
        for number in range(counts.max()):
            having = slice(None) if number < fewest else counts > number
            at[having] = self.over(item, (*path, number), rows[having], at[having])
        return at

    def _aligned(self, rows: Indices, at: Indices, size: int) -> Indices:
        return at + ((self.origins[rows] - at) & (size - 1)) if self._is_cdr and size > 1 else at

    def _counts(self, rows: Indices, at: Indices) -> tuple[Indices, Indices]:
        at = self._aligned(rows, at, 4)
        counts = numbers_at(self._buffer, at, f"{self._order}u4").astype(np.int64)
        if (is_past := (at := at + 4) > self._ends[rows]).any():
            self.is_broken[rows[is_past]] |= not self._is_cut
            counts[is_past] = 0
        return counts, at

    def _values(
        self, kind: str, dtype: np.dtype[Any], path: MemberPath, rows: Indices, at: Indices, counts: Any
    ) -> Indices:
        after: Indices = at + counts * dtype.itemsize
        if path[-1] == _FILLER or not self.wanted.includes(path):
            return after
        if (is_past := after > self._ends[rows]).any():
            self.is_broken[rows[is_past]] |= not self._is_cut
            counts = np.minimum(counts, np.maximum(self._ends[rows] - at, 0) // dtype.itemsize)
        starts, all_counts = np.zeros((2, len(self._ends)), np.int64)
        starts[rows], all_counts[rows] = at, counts
        self.found[path] = MemberColumn(
            kind, np.dtype(self._order + dtype.str[1:]), self._buffer, starts, all_counts
        )
        return after


def _types_of(schema: Schema) -> dict[str, Any]:
    """The types by their names, as rosbags parses them. Only a file without definitions falls back on ROS's own."""
    if not schema.definition.strip() and not schema.type.endswith("/Empty"):
        if schema.encoding != "cdr" or normalize_msgtype(schema.type) not in _standard_types():
            raise DatasetError(
                f"the file has no schema for its type {schema.type or 'unnamed'}. Where that type is installed, "
                "`ros2 bag convert` to MCAP writes the schemas in."
            )
        return _standard_types()
    if len(schema.definition) > MAX_DEFINITION_BYTES:
        raise DatasetError(f"its schema is over the limit of {MAX_DEFINITION_BYTES:,} bytes.")
    text = schema.definition.decode(errors="replace").replace("\r\n", "\n")
    try:
        if schema.language == "ros2idl":
            parts = [part.partition("\n")[2] for part in text.split("=" * 80 + "\nIDL: ")[1:]] or [text]
            types = {name: type for part in parts for name, type in get_types_from_idl(part).items()}
        elif schema.language in ("ros1msg", "ros2msg"):
            types = get_types_from_msg(text, schema.type)
        else:
            raise DatasetError(f"its schema is in {schema.language!r}, which is not read.")
    except (TypesysError, RecursionError) as error:
        raise DatasetError(f"its schema of {schema.type} cannot be parsed as {schema.language}.") from error
    # ROS 1 has times built in, and its oldest bags keep the header in another package.
    seconds, nanoseconds = ("uint32", "int32") if schema.encoding == "ros1" else ("int32", "uint32")
    implied = {
        **get_types_from_msg(f"{seconds} sec\nuint32 nanosec", _TIME),
        **get_types_from_msg(f"int32 sec\n{nanoseconds} nanosec", _DURATION),
    }
    return implied | ({_HEADER: types["roslib/msg/Header"]} if "roslib/msg/Header" in types else {}) | types


@cache
def _standard_types() -> dict[str, Any]:
    """Humble's, since it is the last release that writes SQLite files without definitions."""
    return dict(get_typestore(Stores.ROS2_HUMBLE).fielddefs)
