"""``manifest.json``, which alone says what a store holds."""

import math
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from dynexplore._base import jsontext
from dynexplore._base.jsontext import Json
from dynexplore._base.wording import count, shorten, some
from dynexplore.data.catalog import Field
from dynexplore.data.splits import SPLITS
from dynexplore.errors import DatasetError
from dynexplore.io import files

MANIFEST = "manifest.json"
SCHEMA_VERSION = 1
KINDS = ("states", "transitions")
PROGRESS = "generation_progress"
MAX_STEPS = 2**40
MAX_AXES = 31  # HDF5 allows 32, and time takes one.

_DTYPE = re.compile(r"\|[biu]1|[<>][iuf][248]")
_CHECKSUM = re.compile(r"[0-9a-f]{64}")


def dataset_fingerprint(manifest: Mapping[str, Any]) -> str:
    """SHA-256 of all that a manifest says of its data. The generation progress does not count."""
    return jsontext.digest({key: value for key, value in manifest.items() if key != PROGRESS})


def load_manifest(root: files.PathLike, *, verify: bool = False) -> Json:
    """The manifest of the store at ``root``, checked. ``verify`` also checks each shard's SHA-256.

    Raises:
        FileNotFoundError: There is no manifest.
        DatasetError: It is malformed or of another version, or a shard is missing or altered.
    """
    manifest = read_manifest(root := files.absolute(root))
    if missing := [shard["file"] for shard in manifest["shards"] if not (root / shard["file"]).is_file()]:
        raise DatasetError(f"{root} is missing {count(len(missing), 'listed shard')}: {some(missing)}.")
    if verify:
        verify_shards(root, manifest)
    return manifest


def read_manifest(root: Path) -> Json:
    """The manifest alone, checked. Its shards need not be there."""
    path = root / MANIFEST
    if not path.is_file():
        raise FileNotFoundError(f"{root} is not a store: it has no {MANIFEST}.")
    manifest: Json = jsontext.load(path, parse_constant=_finite, parse_float=_finite)
    try:
        _check_manifest(manifest)
    except DatasetError as error:
        raise DatasetError(f"{path}: {error}") from None
    return manifest


def is_intact(root: Path, shard: Json) -> bool:
    with (root / shard["file"]).open("rb") as stream:
        return bool(files.sha256(stream) == shard["sha256"])


def verify_shards(root: Path, manifest: Json) -> None:
    altered = []
    for shard in manifest["shards"]:
        if not is_intact(root, shard):
            altered.append(shard["file"])
    if altered:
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
    return isinstance(name, str) and name not in ("", ".") and not re.search("[/\0\ud800-\udfff]", name)


def write_manifest(root: Path, manifest: Json, shards: Iterable[bytes]) -> None:
    """Publish ``manifest`` with ``shards`` already spelled, so that no commit spells old ones again."""
    before = {key: value for key, value in manifest.items() if key < "shards"}
    after = {key: value for key, value in manifest.items() if key > "shards"}
    head, tail = jsontext.canonical(before)[:-1] + ',"shards":[', "]," + jsontext.canonical(after)[1:]
    parts = head.encode(), b",".join(shards), tail.encode()
    if sum(map(len, parts)) > jsontext.MAX_FILE_BYTES:
        raise ValueError(f"{root}: the manifest would pass its limit of {jsontext.MAX_FILE_BYTES:,} bytes.")
    with files.replacing(root / MANIFEST) as draft, draft.open("xb", buffering=0) as stream:
        end = 0
        for part in parts:
            end = files.write_at(stream, memoryview(part), end)


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a finite number")
    return number


def _malformed(place: str, wanted: str, found: object) -> DatasetError:
    return DatasetError(f"malformed manifest: {place} must be {wanted}; it is {shorten(repr(found), 60)}.")


def _member(parent: Any, place: str, key: str, kind: type) -> Any:
    if not isinstance(parent, dict):
        raise _malformed(place, "an object", parent)
    if type(parent.get(key)) is not kind:
        wanted = {dict: "an object", list: "a list", str: "a string", int: "an integer"}[kind]
        raise _malformed(f"{key} of {place}", wanted, parent.get(key))
    return parent[key]


def _check_manifest(manifest: Any) -> None:
    if (version := _member(manifest, "the top level", "schema_version", int)) != SCHEMA_VERSION:
        raise DatasetError(f"schema version {version} is unknown; this release reads {SCHEMA_VERSION}.")
    _member(manifest, "the top level", "metadata", dict)
    _member(manifest, "the top level", "split_seed", int)
    shards = _member(manifest, "the top level", "shards", list)
    if shards or manifest.setdefault("fields", None) is not None:
        _check_fields(_member(manifest, "the top level", "fields", dict))
    names: set[str] = set()
    ids: set[str] = set()
    for number, shard in enumerate(shards):
        name = _member(shard, f"shard {number}", "file", str)
        if not is_plain_name(name) or name == ".." or "\\" in name or name in names:
            raise _malformed(f"the name of shard {number}", "a plain file name, listed once", name)
        names.add(name)
        if not _CHECKSUM.fullmatch(_member(shard, name, "sha256", str)):
            raise _malformed(f"sha256 of {name}", "64 hex digits", shard["sha256"])
        _check_trajectories(_member(shard, name, "trajectories", list), name, ids)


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
