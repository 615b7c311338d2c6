"""``manifest.json``, which says what a store holds: its checks and its spelling."""

import hashlib
import math
import operator
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from dynexplore._base import jsontext
from dynexplore._base.jsontext import Json
from dynexplore._base.wording import shorten, some
from dynexplore.data.catalog import Field
from dynexplore.data.splits import SPLITS
from dynexplore.errors import DatasetError
from dynexplore.io import files

MANIFEST = "manifest.json"
SCHEMA_VERSION = 1
KINDS = ("states", "transitions")
PROGRESS = "generation_progress"
ORIGIN = "converted_from"  # A key of the metadata.
MAX_STEPS = 2**40
MAX_AXES = 31  # HDF5 allows 32, and time takes one.
ENTRY_KEYS = ("id", "group", "length", "split", "metadata")

_VALUES = operator.itemgetter(*ENTRY_KEYS)
_DTYPE = re.compile(r"\|[biu]1|[<>][iuf][248]")
_NOT_IN_A_NAME = re.compile("[/\0\ud800-\udfff]")
_CHECKSUM = re.compile(r"[0-9a-f]{64}")


def dataset_fingerprint(manifest: Mapping[str, Any]) -> str:
    """SHA-256 of all that a manifest says of its data. The generation progress does not count."""
    return jsontext.digest({key: value for key, value in manifest.items() if key != PROGRESS})


def is_intact(root: Path, shard: Json) -> bool:
    with (root / shard["file"]).open("rb") as stream:
        return bool(files.sha256(stream) == shard["sha256"])


def verify_shards(root: Path, manifest: Json) -> None:
    if altered := [shard["file"] for shard in manifest["shards"] if not is_intact(root, shard)]:
        raise DatasetError(
            f"{root}: checksum mismatch in {some(altered)}. The bytes are not those that were committed; "
            "restore them from a copy."
        )


def stored_fields(manifest: Json) -> dict[str, Field]:
    """The fields by full name, states first, each kind sorted. Dtypes keep their stored byte order."""
    return {
        f"{kind}/{name}": Field(tuple(form["shape"]), np.dtype(form["dtype"]))
        for kind in (KINDS if manifest["fields"] else ())
        for name, form in sorted(manifest["fields"][kind].items())
    }


def describe_fields(fields: Mapping[str, Field]) -> Json:
    """The inverse of ``stored_fields``."""
    described: Json = {kind: {} for kind in KINDS}
    for full_name, field in fields.items():
        kind, _, name = full_name.partition("/")
        described[kind][name] = {"shape": list(field.shape), "dtype": field.dtype.str}
    return described


def shard_name(number: int) -> str:
    return f"shard-{number:06d}.h5"


def is_plain_name(name: object) -> bool:
    """Whether ``name`` can stand for one file in a folder, or one array in a group."""
    return isinstance(name, str) and name not in ("", ".") and not _NOT_IN_A_NAME.search(name)


class Spelling:
    """A manifest's canonical text, in ``parts``. ``shards`` has each entry's text, so that none is encoded twice."""

    def __init__(self, head: Json, shards: Sequence[bytes]) -> None:
        self._head, self._count, self._shards = head, len(shards), b",".join(shards)
        self.parts = self._parts(head)
        if sum(map(len, self.parts)) > jsontext.MAX_FILE_BYTES:
            raise ValueError(f"The manifest would pass its limit of {jsontext.MAX_FILE_BYTES:,} bytes.")

    @classmethod
    def of(cls, manifest: Json) -> "Spelling":
        return cls(manifest, [jsontext.canonical(shard).encode() for shard in manifest["shards"]])

    def seal(self) -> Json:
        """What tells this manifest from an edited one, and lets it be read shard by shard."""
        checksum, fingerprint = xxhash.xxh3_128(), hashlib.sha256()
        of_data = self._parts({key: value for key, value in self._head.items() if key != PROGRESS})
        for part, part_of_data in zip(self.parts, of_data, strict=True):
            checksum.update(part)
            fingerprint.update(part_of_data)
        return {
            "checksum": checksum.hexdigest(),
            "bytes": sum(map(len, self.parts)),
            "fingerprint": fingerprint.hexdigest(),
            "progress": jsontext.digest(self._head.get(PROGRESS)),
            "shards": self._count,
            "shards_at": len(self.parts[0]),
        }

    def _parts(self, head: Json) -> list[bytes]:
        before = jsontext.canonical({key: value for key, value in head.items() if key < "shards"})
        after = jsontext.canonical({key: value for key, value in head.items() if key > "shards"})
        return [f'{before[:-1]},"shards":['.encode(), self._shards, f"],{after[1:]}".encode()]


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a finite number")
    return number


STRICT_NUMBERS: Json = {"parse_constant": _finite, "parse_float": _finite}


def _malformed(place: str, wanted: str, found: object) -> DatasetError:
    return DatasetError(f"malformed manifest: {place} must be {wanted}; it is {shorten(repr(found), 60)}.")


def _member(parent: Any, place: str, key: str, kind: type) -> Any:
    if not isinstance(parent, dict):
        raise _malformed(place, "an object", parent)
    if type(parent.get(key)) is not kind:
        wanted = {dict: "an object", list: "a list", str: "a string", int: "an integer"}[kind]
        raise _malformed(f"{key} of {place}", wanted, parent.get(key))
    return parent[key]


def check_head(manifest: Any) -> None:
    """Check all but the entries of ``shards``."""
    if (version := _member(manifest, "the top level", "schema_version", int)) != SCHEMA_VERSION:
        raise DatasetError(f"schema version {version} is unknown; this release reads {SCHEMA_VERSION}.")
    _member(manifest, "the top level", "metadata", dict)
    _member(manifest, "the top level", "split_seed", int)
    shards = _member(manifest, "the top level", "shards", list)
    if shards or manifest.setdefault("fields", None) is not None:
        _check_fields(_member(manifest, "the top level", "fields", dict))


def check_shard(shard: Any, number: int, names: set[str], ids: set[str]) -> list[tuple[Any, ...]]:
    """Check a shard's entry, and return its trajectories as a column for each of ``ENTRY_KEYS``.

    Its name is added to ``names`` and its IDs to ``ids``, which hold those of the shards before it.
    """
    name = _member(shard, f"shard {number}", "file", str)
    if not is_plain_name(name) or name == ".." or "\\" in name or name in names:
        raise _malformed(f"the name of shard {number}", "a plain file name, listed once", name)
    names.add(name)
    if not _CHECKSUM.fullmatch(_member(shard, name, "sha256", str)):
        raise _malformed(f"sha256 of {name}", "64 hex digits", shard["sha256"])
    entries = _member(shard, name, "trajectories", list)
    with suppress(KeyError, TypeError, ValueError):  # Whole columns are checked ten times as fast as entries.
        new_ids, groups, lengths, splits, metadata = columns = list(zip(*map(_VALUES, entries), strict=True))
        if (
            [set(map(type, column)) for column in (new_ids, lengths, metadata)] == [{str}, {int}, {dict}]
            and groups == _usual_groups(len(entries))
            and 1 <= min(lengths) <= max(lengths) <= MAX_STEPS
            and set(splits) <= set(SPLITS)
            and len(set(new_ids) - {""}) == len(new_ids)
            and ids.isdisjoint(new_ids)
        ):
            ids.update(new_ids)
            return columns
    _check_trajectories(entries, name, ids)
    return list(zip(*map(_VALUES, entries), strict=True)) or [()] * len(ENTRY_KEYS)


@lru_cache(8)
def _usual_groups(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(count)))


def _check_fields(fields: Json) -> None:
    for kind in KINDS:
        for name, form in _member(fields, "fields", kind, dict).items():
            place = f"{kind}/{name}"
            if not is_plain_name(name):
                raise _malformed("a field's name", "nonempty, not '.' and without '/'", name)
            if not _DTYPE.fullmatch(_member(form, place, "dtype", str)):
                raise _malformed(f"dtype of {place}", "a bool, integer or float such as '<f4'", form["dtype"])
            shape = _member(form, place, "shape", list)
            if len(shape) > MAX_AXES or not all(type(size) is int and 0 <= size < 2**31 for size in shape):
                raise _malformed(f"shape of {place}", "a list of sizes", shape)


def _check_trajectories(trajectories: list[Any], shard: str, ids: set[str]) -> None:
    groups: set[str] = set()
    within = f"a trajectory in {shard}"
    for entry in trajectories:
        id = _member(entry, within, "id", str)
        if not id or id in ids:
            raise _malformed(f"the ID of {within}", "nonempty and listed once", id)
        ids.add(id)
        group = _member(entry, id, "group", str)
        if not (group.isascii() and group.isdecimal()) or group in groups:
            raise _malformed(f"group of {id!r}", "a decimal number, used once in its shard", group)
        groups.add(group)
        if not 1 <= _member(entry, id, "length", int) <= MAX_STEPS:
            raise _malformed(f"length of {id!r}", f"from 1 to {MAX_STEPS:,}", entry["length"])
        if entry.get("split") not in SPLITS:
            raise _malformed(f"split of {id!r}", f"one of {some(SPLITS)}", entry.get("split"))
        _member(entry, id, "metadata", dict)
