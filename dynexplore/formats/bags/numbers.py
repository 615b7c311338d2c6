"""The numbers of many messages as a table, whose columns go by a joint's name or a member's path."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dynexplore.data.slots import Indices
from dynexplore.errors import DatasetError
from dynexplore.formats.bags.decoders.columns import MemberColumn, Path, spelled
from dynexplore.formats.bags.examples import Members

MAX_KEPT = 512  # Numbers of one list that are kept in memory. A longer list is read when it is asked for.
MAX_NAME_BYTES = 256
STAMPS: tuple[Path, ...] = (("header", "stamp"), ("timestamp",), ("stamp",))
NAMES: tuple[Path, ...] = (("name",), ("joint_names",))
TRANSFORMS: Path = ("transforms",)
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


class Table(NamedTuple):
    """``values`` and ``present`` are ``[messages, labels]``."""

    labels: tuple[str, ...]
    values: NDArray[Any]
    present: NDArray[np.bool_]


def stamps_of(members: Members, size: int) -> Indices:
    """Each message's own time in nanoseconds, or 0."""
    for stamp in STAMPS:
        parts = [(members.get((*stamp, name)), unit) for name, unit in _UNITS_OF_TIME.items()]
        if found := [(own.firsts(), unit) for own, unit in parts if own and own.kind == "number"]:
            whole = (
                np.where(np.abs(values) < 2**32, values, 0).astype(np.int64) * unit for values, unit in found
            )
            return sum(whole, np.zeros(size, np.int64))
    return np.zeros(size, np.int64)


def leaves(members: Members, path: Path) -> Members:
    """The numbers at or under a path. Stamps and covariances count only where the path leads to them."""
    return {
        own: column
        for own, column in members.items()
        if own[: len(path)] == path
        and column.kind != "text"
        and not any(part in _BOOKKEEPING or str(part).endswith("covariance") for part in own[len(path) :])
    }


def name_columns(members: Members) -> list[MemberColumn]:
    """The first, the second and each further joint's name."""
    return [own for path, own in members.items() if path[:-1] in NAMES and own.kind == "text"]


def has_a_name_each(members: Members, path: Path) -> bool:
    """Whether the member is a list that the message's list of joint names goes with."""
    if (column := members.get(path)) is None or column.kind != "list" or not (names := name_columns(members)):
        return False
    return bool(((column.counts == sum(own.counts > 0 for own in names)) & (column.counts > 0)).any())


def by_path(members: Members, path: Path, size: int) -> Table:
    labels, values, present = list[str](), [np.zeros((size, 0), bool)], [np.zeros((size, 0), bool)]
    for own, column in leaves(members, path).items():
        if width := min(int(column.counts.max()), MAX_KEPT + 1):
            name = spelled(own[len(path) :])
            labels += [f"{name}[{n}]" for n in range(width)] if column.kind == "list" else [name]
            values.append(column.padded(width))
            present.append(np.arange(width) < column.counts[:, None])
    return Table(tuple(labels), np.hstack(values), np.hstack(present))


def by_name(members: Members, path: Path, size: int) -> Table:
    """A message whose list is not as long as its names has none of the values, since whose they are is unknown."""
    if (column := members.get(path)) is None or not (names := name_columns(members)):
        return Table((), np.zeros((size, 0), bool), np.zeros((size, 0), bool))
    is_whole = column.counts == sum(own.counts > 0 for own in names)
    stored, slots, seen = column.padded(len(names)), [], []
    for slot, own in enumerate(names):
        width = int(np.clip(own.counts.max(), 1, MAX_NAME_BYTES))
        rows = np.flatnonzero(is_whole & (own.counts > 0))
        letters = own.padded(width) if len(rows) == size else own.padded(width)[rows]
        texts = letters.view(f"S{width}")[:, 0]
        if (letters == letters[:1]).all():  # As nearly always, and sorting texts is slow.
            unique, firsts, codes = texts[:1], np.zeros(len(texts[:1]), int), np.zeros(len(rows), int)
        else:
            unique, firsts, codes = np.unique(texts, return_index=True, return_inverse=True)
        slots.append((rows, unique.tolist(), codes))
        seen += [(rows[first], slot, name) for first, name in zip(firsts, unique.tolist(), strict=True)]
    places = {name: place for place, name in enumerate(dict.fromkeys(name for *_, name in sorted(seen)))}
    _check_count(len(places))
    values, present = np.zeros((size, len(places)), stored.dtype), np.zeros((size, len(places)), bool)
    for slot, (rows, own_names, codes) in enumerate(slots):
        at: Any = rows, np.array([places[name] for name in own_names], int)[codes]
        if len(rows) == size and len(own_names) == 1:
            at = np.s_[:, places[own_names[0]]]
        values[at], present[at] = stored[at[0], slot], True
    return Table(tuple(name.decode(errors="replace") for name in places), values, present)


def frame_columns(members: Members) -> dict[Path, MemberColumn]:
    """The name of the frame that each of a message's transforms places, by that transform's path."""
    return {
        path[:2]: own
        for path, own in members.items()
        if path[:1] == TRANSFORMS and path[2:] == ("child_frame_id",) and own.kind == "text"
    }


def by_frame(members: Members, path: Path, size: int) -> Table:
    """The transform of the frame whose name ends ``path``, wherever in its list a message has it."""
    parts = []
    for place, names in frame_columns(members).items():
        rows = np.flatnonzero([names.text(n).lstrip("/") == path[-1] for n in range(size)])
        if len(rows):
            labels, values, present = by_path(members, place, size)
            labels = tuple(label.removeprefix("transform.") for label in labels)
            parts.append((rows, Table(labels, values[rows], present[rows])))
    return joined(parts, size)


def texts(members: Members, path: Path, size: int) -> Table:
    column = members.get(path)
    values = np.array([[column.text(n) if column else ""] for n in range(size)], object)
    return Table(("",), values, np.full((size, 1), column is not None))


def joined(parts: Sequence[tuple[Indices, Table]], size: int) -> Table:
    """One table of ``size`` messages, from tables of these rows."""
    labels = tuple(dict.fromkeys(label for _, table in parts for label in table.labels))
    if len(labels) > max((len(table.labels) for _, table in parts), default=0):
        _check_count(len(labels))
    dtype = np.result_type(bool, *(table.values.dtype for _, table in parts))
    values, present = np.zeros((size, len(labels)), dtype), np.zeros((size, len(labels)), bool)
    for rows, table in parts:
        at = rows if table.labels == labels else (rows[:, None], [labels.index(own) for own in table.labels])
        values[at], present[at] = table.values, table.present
    return Table(labels, values, present)


def _check_count(names: int) -> None:
    if names > MAX_KEPT:
        raise DatasetError(f"its messages name {names:,} joints or members; the limit is {MAX_KEPT}.")
