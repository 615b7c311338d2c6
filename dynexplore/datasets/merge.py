"""Joining stores without rewriting their shards."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from dynexplore._base.jsontext import Json
from dynexplore._base.wording import shorten, some
from dynexplore.data.reader import Piece
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.datasets.opening import DatasetLike, open_dataset
from dynexplore.errors import DatasetError
from dynexplore.io import files
from dynexplore.store import ledger
from dynexplore.store.journal import Journal
from dynexplore.store.manifest import (
    MANIFEST,
    ORIGIN,
    PROGRESS,
    SCHEMA_VERSION,
    Spelling,
    shard_name,
    stored_fields,
    verify_shards,
)
from dynexplore.store.reader import UNCHECKED, StoreReader
from dynexplore.store.staging import staged
from dynexplore.store.sums import sums_path

# The metadata that says what the values mean. Any other may differ between the sources.
MEANING = (
    "dt",
    "fps",
    "units",
    "kinds",
    "roles",
    "channel_names",
    "language",
    "schema",
    "macros_image_convention",
)


def merge(
    sources: Iterable[DatasetLike], destination: files.PathLike, *, prefix_ids: bool | Sequence[str] = False
) -> TrajectorySet:
    """Join stores, with their ledgers, into a new one. It appears whole or not at all, and they stay as they are.

    Shards are hard-linked where the file system allows, and copied elsewhere. Trajectories keep their splits.
    Metadata on which the sources differ is kept for each under ``merged_from``.

    Args:
        prefix_ids: Put each source's folder name and a slash before its IDs; or give one prefix per source.

    Raises:
        ValueError: The fields or what they mean differ, an ID is in two sources, or a checksum fails.
    """
    if isinstance(sources, str | os.PathLike) or not (roots := [_root(source) for source in sources]):
        raise ValueError("sources must be a nonempty list of stores.")
    destination = files.absolute(destination)
    for root in roots:
        if not (root / MANIFEST).is_file():
            raise FileNotFoundError(f"{root} is not a store: it has no {MANIFEST}. Convert it first.")
        if not files.is_remote(root) and destination.resolve().is_relative_to(root.resolve()):
            raise ValueError(f"{destination} is inside the source {root}, which must stay as it is.")
    stores, prefixes = [StoreReader(root) for root in roots], _prefixes(roots, prefix_ids)
    _refuse_differences(stores)
    _refuse_duplicates(stores, prefixes)
    manifest = _empty_manifest(stores)
    with staged(destination) as draft:
        for store, prefix in zip(stores, prefixes, strict=True):
            _refuse_links(store)
            for shard in store.manifest["shards"]:
                name = shard_name(len(manifest["shards"]))
                _link(store.root / shard["file"], draft / name)
                renamed = [{**entry, "id": prefix + entry["id"]} for entry in shard["trajectories"]]
                manifest["shards"].append({**shard, "file": name, "trajectories": renamed})
            linked = manifest["shards"][len(manifest["shards"]) - len(store.shards) :]
            try:
                verify_shards(draft, {"shards": linked})
            except DatasetError as error:
                raise DatasetError(
                    f"{store.root} has a checksum mismatch. Run `dynexplore verify` on it."
                ) from error
            ledger.copy_evidence(
                store.root, draft, {entry["id"]: prefix + entry["id"] for entry in _rejections(store)}
            )
        if any(store.manifest.get(PROGRESS) for store in stores):
            manifest[PROGRESS] = _joined_ledger(stores, prefixes)
        Journal(draft).publish(Spelling.of(manifest))
    return open_dataset(destination)


def _root(source: DatasetLike) -> Path:
    if not isinstance(source, TrajectorySet):
        return files.locate(source)
    if source.path is None or not source.is_whole:
        raise ValueError(
            f"Shards are merged whole, and {source!r} is a selection or a new split. Convert it first."
        )
    return source.path


def _prefixes(roots: list[Path], prefix_ids: bool | Sequence[str]) -> list[str]:
    if prefix_ids is False:
        return [""] * len(roots)
    if prefix_ids is True:
        names = [root.name for root in roots]
        if len(set(names)) < len(names):
            names = [f"{number}-{name}" for number, name in enumerate(names)]
        return [f"{name}/" for name in names]
    if isinstance(prefix_ids, str) or len(prefix_ids) != len(roots):
        raise ValueError(f"prefix_ids must be True, False or {len(roots)} prefixes; got {prefix_ids!r}.")
    return list(prefix_ids)


def _refuse_differences(stores: list[StoreReader]) -> None:
    """The stores must have the same fields, unless one is still empty, and mean the same by them."""

    def settings(store: StoreReader) -> Json:
        return {
            f"metadata[{key!r}]": value for key, value in store.catalog.metadata.items() if key in MEANING
        }

    def fields(store: StoreReader) -> Json:
        return {
            f"field {name}": f"{field.dtype.str} {field.shape}"
            for name, field in stored_fields(store.manifest).items()
        }

    filled = [store for store in stores if store.manifest["fields"]]
    for describe, group in ((settings, stores), (fields, filled)):
        for store in group[1:]:
            first, other = describe(group[0]), describe(store)
            for key in sorted(first.keys() | other.keys()):
                if key not in first or key not in other or first[key] != other[key]:
                    ours, theirs = (
                        shorten(repr(side[key]), 60) if key in side else "absent" for side in (first, other)
                    )
                    raise ValueError(
                        f"Cannot merge: {key} is {ours} in {group[0].root} and {theirs} in {store.root}."
                    )


def _empty_manifest(stores: list[StoreReader]) -> Json:
    """The merged store's manifest, before any shard is added."""
    return {
        "schema_version": SCHEMA_VERSION,
        "metadata": _merged_metadata(stores),
        "split_seed": stores[0].manifest["split_seed"],
        "fields": next((store.manifest["fields"] for store in stores if store.manifest["fields"]), None),
        "shards": [],
    }


def _merged_metadata(stores: list[StoreReader]) -> Json:
    """What all of the stores say, with the rest of each under ``merged_from``, and all of their origins."""
    each = [
        {key: value for key, value in store.catalog.metadata.items() if key != ORIGIN} for store in stores
    ]
    metadata = {
        key: value for key, value in each[0].items() if all((key, value) in given.items() for given in each)
    }
    if any(given != metadata for given in each):
        metadata["merged_from"] = [
            {"store": store.root.name, "metadata": {key: given[key] for key in given if key not in metadata}}
            for store, given in zip(stores, each, strict=True)
        ]
    for store in stores:
        if ORIGIN in store.manifest["metadata"]:
            origin = store.manifest["metadata"][ORIGIN]  # It is a list in a store that was merged itself.
            metadata.setdefault(ORIGIN, []).extend(origin if isinstance(origin, list) else [origin])
    return metadata


def _rejections(store: StoreReader) -> list[Json]:
    entries = store.manifest[PROGRESS]["rejections"] if ledger.has_ledger(store.manifest) else []
    return [{**entry, "id": str(entry.get("id"))} for entry in entries if isinstance(entry, dict)]


def _refuse_duplicates(stores: list[StoreReader], prefixes: list[str]) -> None:
    owners: dict[str, Path] = {}
    for store, prefix in zip(stores, prefixes, strict=True):
        ids = [prefix + id for id in (*store.catalog.ids, *(entry["id"] for entry in _rejections(store)))]
        if twice := [id for id in ids if id in owners]:
            raise ValueError(
                f"Cannot merge: duplicate IDs {some([repr(id) for id in twice], 3)} are in {owners[twice[0]]} and "
                f"{store.root}. If they are different episodes, pass prefix_ids=True (--prefix-ids)."
            )
        owners.update(dict.fromkeys(ids, store.root))


def _refuse_links(store: StoreReader) -> None:
    """A shard that refers to another file would lose it, or find the wrong one, under its new name."""
    for shard in range(len(store.shards)):
        store.locate(shard)
    names = list(store.columns)
    unsure = [
        Piece(trajectory, names[column], 0, 0)
        for trajectory, column in zip(*(store.offsets == UNCHECKED).nonzero(), strict=True)
    ]
    for piece, _ in zip(unsure, store.read(unsure), strict=True):
        if store.offsets[piece.trajectory, store.columns[piece.field]] == UNCHECKED:
            raise ValueError(
                f"Cannot merge: {piece.field} in {store.root} is a link or lies in another file. Convert it first."
            )


def _link(source: Path, target: Path) -> None:
    try:
        (files.copy if files.is_remote(source) else os.link)(source.resolve(), target)
    except OSError:  # Another file system, or one without links.
        files.copy(source, target)
    files.sync(target)
    if sums_path(source).is_file():
        files.copy(sums_path(source), sums_path(target))


def _joined_ledger(stores: list[StoreReader], prefixes: list[str]) -> Json:
    """Candidates are numbered on from source to source. Other progress is kept under ``sources``."""
    joined: Json = ledger.new_ledger() | {"sources": []}
    for store, prefix in zip(stores, prefixes, strict=True):
        progress, entries, first = store.manifest.get(PROGRESS), _rejections(store), joined["next_candidate"]
        progress = progress if isinstance(progress, dict) else {}
        for entry in entries:
            candidate = first + entry["candidate"] if type(entry.get("candidate")) is int else None
            joined["rejections"].append({**entry, "id": prefix + entry["id"], "candidate": candidate})
        joined["accepted"] += len(store.catalog.ids)
        joined["rejected"] += progress["rejected"] if type(progress.get("rejected")) is int else len(entries)
        joined["next_candidate"] = joined["accepted"] + joined["rejected"]
        joined["sources"].append({key: value for key, value in progress.items() if key != "rejections"})
    return joined
