"""The numbers of many messages as a table, whose columns go by a joint's name or a member's path."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dynexplore.data.slots import Indices
from dynexplore.errors import DatasetError
from dynexplore.formats.bags.decoders.columns import MemberColumn, MemberPath, Members, spelled

MAX_KEPT = 512  # Numbers of one list that are kept in memory. A longer list is read when it is asked for.
MAX_NAME_BYTES = 256
STAMPS: tuple[MemberPath, ...] = (("header", "stamp"), ("timestamp",), ("stamp",))
NAMES: tuple[MemberPath, ...] = (("name",), ("joint_names",))
TRANSFORMS: MemberPath = ("transforms",)
_UNITS_OF_TIME = {
    "sec": 10**9,
    "secs": 10**9,
    "seconds": 10**9,
    "nanosec": 1,
    "nsec": 1,
    "nsecs": 1,
    "nanos": 1,
}
_BOOKKEEPING = ("header", "timestamp", "stamp", "layout", "time_from_start")


class MessageTable(NamedTuple):
    """``values`` is ``[messages, labels]``, and ``present`` says which of those a message really had."""

    labels: tuple[str, ...]
    values: NDArray[Any]
    present: NDArray[np.bool_]


def stamps_of(members: Members, size: int) -> Indices:
    """Each message's own time in nanoseconds, or 0."""
    for stamp in STAMPS:
        parts = [(members.get((*stamp, name)), unit) for name, unit in _UNITS_OF_TIME.items()]
        if found := [(part.firsts(), unit) for part, unit in parts if part and part.kind == "number"]:
            # A part that does not fit in 32 bits is no ROS time, and could overflow.
            whole = (
                np.where(np.abs(values) < 2**32, values, 0).astype(np.int64) * unit for values, unit in found
            )
            return sum(whole, np.zeros(size, np.int64))
    return np.zeros(size, np.int64)


def leaves(members: Members, path: MemberPath) -> Members:
    """The numbers at or under a path. Stamps and covariances count only where the path leads to them."""
    return {
        leaf: column
        for leaf, column in members.items()
        if leaf[: len(path)] == path
        and column.kind != "text"
        and not any(part in _BOOKKEEPING or str(part).endswith("covariance") for part in leaf[len(path) :])
    }


def name_columns(members: Members) -> list[MemberColumn]:
    """A column for each position in the messages' lists of joint names."""
    return [column for path, column in members.items() if path[:-1] in NAMES and column.kind == "text"]


def _matches_names(column: MemberColumn, names: list[MemberColumn]) -> NDArray[np.bool_]:
    """Which messages have as many numbers in this list as they have names."""
    return np.asarray(column.counts == sum(name.counts > 0 for name in names))


def has_a_name_each(members: Members, path: MemberPath) -> bool:
    """Whether the member is a list that the message's list of joint names goes with."""
    if (column := members.get(path)) is None or column.kind != "list" or not (names := name_columns(members)):
        return False
    return bool((_matches_names(column, names) & (column.counts > 0)).any())


def by_path(members: Members, path: MemberPath, size: int) -> MessageTable:
    """All numbers at or under a path, labelled by the rest of their paths. ``size`` is the number of messages."""
    labels, values, present = list[str](), [np.zeros((size, 0), bool)], [np.zeros((size, 0), bool)]
    for leaf, column in leaves(members, path).items():
        if width := min(int(column.counts.max()), MAX_KEPT + 1):
            name = spelled(leaf[len(path) :])
            labels += [f"{name}[{n}]" for n in range(width)] if column.kind == "list" else [name]
            values.append(column.padded(width))
            present.append(np.arange(width) < column.counts[:, None])
    return MessageTable(tuple(labels), np.hstack(values), np.hstack(present))


def by_name(members: Members, path: MemberPath, size: int) -> MessageTable:
    """A list's numbers, labelled by their joints.

    A message whose list is not as long as its names gives no value, since there is no telling whose each one is.
    """
    if (column := members.get(path)) is None or not (names := name_columns(members)):
        return MessageTable((), np.zeros((size, 0), bool), np.zeros((size, 0), bool))
    is_matched, stored = _matches_names(column, names), column.padded(len(names))
    # For each position in the list: the messages that fill it, the joints that they name there, and which each names.
    positions, first_seen = [], []
    for position, named in enumerate(names):
        width = int(np.clip(named.counts.max(), 1, MAX_NAME_BYTES))
        rows = np.flatnonzero(is_matched & (named.counts > 0))
        letters = named.padded(width) if len(rows) == size else named.padded(width)[rows]
        texts = letters.view(f"S{width}")[:, 0]
        if (letters == letters[:1]).all():  # This is nearly always so, and sorting texts is slow.
            unique, firsts, codes = texts[:1], np.zeros(len(texts[:1]), int), np.zeros(len(rows), int)
        else:
            unique, firsts, codes = np.unique(texts, return_index=True, return_inverse=True)
        positions.append((rows, unique.tolist(), codes))
        first_seen += [(rows[n], position, joint) for n, joint in zip(firsts, unique.tolist(), strict=True)]
    in_order = dict.fromkeys(joint for *_, joint in sorted(first_seen))
    places = {joint: place for place, joint in enumerate(in_order)}
    _check_count(len(places))
    values, present = np.zeros((size, len(places)), stored.dtype), np.zeros((size, len(places)), bool)
    for position, (rows, joints, codes) in enumerate(positions):
        at: Any = rows, np.array([places[joint] for joint in joints], int)[codes]
        if len(rows) == size and len(joints) == 1:  # A slice is faster.
            at = np.s_[:, places[joints[0]]]
        values[at], present[at] = stored[at[0], position], True
    return MessageTable(tuple(joint.decode(errors="replace") for joint in places), values, present)


def frame_columns(members: Members) -> dict[MemberPath, MemberColumn]:
    """The name of the frame that each of a message's transforms places, by that transform's path."""
    return {
        path[:2]: column
        for path, column in members.items()
        if path[:1] == TRANSFORMS and path[2:] == ("child_frame_id",) and column.kind == "text"
    }


def by_frame(members: Members, path: MemberPath, size: int) -> MessageTable:
    """The transform of the frame whose name ends ``path``, wherever in its list a message has it."""
    parts = []
    for place, names in frame_columns(members).items():
        rows = np.flatnonzero([names.text(n).lstrip("/") == path[-1] for n in range(size)])
        if len(rows):
            labels, values, present = by_path(members, place, size)
            labels = tuple(label.removeprefix("transform.") for label in labels)
            parts.append((rows, MessageTable(labels, values[rows], present[rows])))
    return joined(parts, size)


def texts(members: Members, path: MemberPath, size: int) -> MessageTable:
    column = members.get(path)
    values = np.array([[column.text(n) if column else ""] for n in range(size)], object)
    return MessageTable(("",), values, np.full((size, 1), column is not None))


def joined(parts: Sequence[tuple[Indices, MessageTable]], size: int) -> MessageTable:
    """One table of ``size`` messages. Each part is a table with the rows at which it belongs."""
    labels = tuple(dict.fromkeys(label for _, table in parts for label in table.labels))
    if len(labels) > max((len(table.labels) for _, table in parts), default=0):
        _check_count(len(labels))
    dtype = np.result_type(bool, *(table.values.dtype for _, table in parts))
    values, present = np.zeros((size, len(labels)), dtype), np.zeros((size, len(labels)), bool)
    for rows, table in parts:
        at = rows if table.labels == labels else (rows[:, None], list(map(labels.index, table.labels)))
        values[at], present[at] = table.values, table.present
    return MessageTable(labels, values, present)


def _check_count(names: int) -> None:
    if names > MAX_KEPT:
        raise DatasetError(f"its messages name {names:,} joints or members; the limit is {MAX_KEPT}.")
