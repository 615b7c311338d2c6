"""RLDS, as Open X-Embodiment, DROID and Bridge ship it: a TFDS folder with an episode in each record."""

import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tqdm.auto import tqdm

from dynexplore._base import jsontext
from dynexplore._base.jsontext import Json
from dynexplore._base.wording import count
from dynexplore.data.catalog import Problem
from dynexplore.data.meaning import Role
from dynexplore.errors import DatasetError
from dynexplore.formats._shared.texts import TextSpans, first_text, instructions_among, keep_texts
from dynexplore.formats.assembly import check_episode_count, left_out_if_damaged
from dynexplore.formats.listing import Array, Episode, Listing
from dynexplore.formats.rlds.indexing import index_of, is_indexed
from dynexplore.formats.rlds.records import Record, RecordLocation
from dynexplore.formats.rlds.schema import STEPS, Feature, read_schema
from dynexplore.io import files
from dynexplore.io.tfrecord import ByteRange

INFO, FEATURES = MARKERS = "dataset_info.json", "features.json"
TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
LARGE_DOWNLOAD_BYTES = 2e9
ROLES: dict[str, Role] = {
    "action": "action",
    "reward": "reward",
    "is_terminal": "terminated",
    "is_last": "last",
    "is_first": "flag",
}


class Shard(NamedTuple):
    """A file with ``declared`` episodes, of which the first has the number ``first`` in its split."""

    split: str
    first: int
    declared: int
    path: Path


def is_rlds(folder: Path) -> bool:
    return all((folder / name).is_file() for name in MARKERS)


def read(opened: Path) -> Listing:
    """The dataset in a folder, or one of its shards. An episode has the same ID either way."""
    folder = opened if opened.is_dir() else opened.parent
    if not is_rlds(folder):
        raise DatasetError(
            f"{folder} has TFRecord files, but not both {INFO} and {FEATURES}, which say what they hold."
        )
    problems: list[Problem] = []
    info, schema = jsontext.load(folder / INFO), read_schema(folder / FEATURES, problems)
    shards = [shard for shard in _shards(folder, info) if opened in (folder, shard.path)]
    if not shards and opened != folder:
        raise DatasetError(f"{opened} is none of the shards that {INFO} lists. Open its folder.")
    if files.is_on_the_hub(folder):
        _warn_of_a_large_download(folder, shards, schema)
    episodes, texts = [], []
    for split, first, declared, path in tqdm(shards, "Indexing", unit=" files", delay=1, leave=False):
        if not declared and path.is_file() and not path.stat().st_size:
            continue
        with left_out_if_damaged(path.name, problems, episodes=declared):
            file = files.open_whole(path)
            entries, fault = index_of(file, schema)
            for number, entry in enumerate(entries):
                id = f"{split}/{first + number}"
                if number >= declared:  # Its number belongs to the next file.
                    id = f"{split}/{first}+{number}"
                if "fault" in entry:
                    reason = f"left out: record {number:,} of {path.name} is damaged: {entry['fault']}"
                    problems.append(Problem(id, reason, 1, is_damage=True))
                else:
                    record = Record(file, number, ByteRange(*entry["span"]), entry["steps"])
                    episodes.append(_episode(id, _our_split(split), record, entry["metadata"], schema))
                    texts.append(entry["texts"])
            if fault or len(entries) != declared:
                lost = max(0, declared - len(entries))
                reason = f"{INFO} lists {count(declared, 'record')}, and {len(entries):,} can be found"
                reason += f". Record {len(entries):,} is damaged: {fault}" if fault else ""
                problems.append(Problem(path.name, reason, lost, is_damage=bool(lost or fault)))
    metadata = {key: info[key] for key in ("name", "version", "description", "citation") if key in info}
    pictures = (
        name.removeprefix(f"{STEPS}/") for name, feature in schema.items() if feature.encoding == "image"
    )
    listing = Listing("rlds", opened, episodes, metadata, problems, roles=ROLES)
    listing.kinds = dict.fromkeys(pictures, "picture")
    _keep_texts(listing, texts)
    return listing


def _shards(folder: Path, info: Any) -> list[Shard]:
    try:
        if (kind := info.get("fileFormat", "tfrecord")) != "tfrecord":
            raise DatasetError(f"{folder} is stored as {kind!r}. Only tfrecord can be read.")
        shards = []
        for split in info["splits"]:
            lengths = [int(length) for length in split.get("shardLengths", ())]
            first = 0
            for number, length in enumerate(lengths):
                name = _shard_name(info["name"], split, number, len(lengths))
                shards.append(Shard(split["name"], first, length, files.inside(folder, name)))
                first += length
    except DatasetError:
        raise
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise DatasetError(
            f"{folder / INFO} does not list its name and splits as TFDS does: {error!r}."
        ) from None
    check_episode_count(sum(shard.declared for shard in shards))
    return shards


def _shard_name(dataset: str, split: Json, number: int, total: int) -> str:
    parts = {
        "DATASET": dataset,
        "SPLIT": split["name"],
        "FILEFORMAT": "tfrecord",
        "SHARD_INDEX": f"{number:05d}",
        "NUM_SHARDS": f"{total:05d}",
        "SHARD_X_OF_Y": f"{number:05d}-of-{total:05d}",
    }
    name: str = split.get("filepathTemplate") or TEMPLATE
    for key, text in parts.items():
        name = name.replace(f"{{{key}}}", text)
    return name


def _our_split(name: str) -> str:
    if name.startswith(("val", "eval", "dev")):
        return "validation"
    return "test" if name.startswith("test") else "train"


def _warn_of_a_large_download(folder: Path, shards: Sequence[Shard], schema: Mapping[str, Feature]) -> None:
    found = (files.WatchedFile(shard.path) for shard in shards if shard.path.is_file())
    if (size := sum(file.size for file in found if not is_indexed(file, schema))) > LARGE_DOWNLOAD_BYTES:
        warnings.warn(
            f"RLDS keeps its episodes' lengths only in its records, so the first opening of {folder} fetches "
            f"{size / 1e9:,.1f} GB. For a first look, stop and open one shard, such as {shards[0].path}.",
            stacklevel=1,
        )


def _episode(id: str, split: str, record: Record, metadata: Json, schema: Mapping[str, Feature]) -> Episode:
    arrays = {
        name.removeprefix(f"{STEPS}/"): Array(
            (record.steps, *feature.form.shape), feature.form.dtype, RecordLocation(record, name, feature)
        )
        for name, feature in schema.items()
        if feature.form and name.startswith(f"{STEPS}/")
    }
    return Episode(id, record.steps, arrays, metadata, split)


def _keep_texts(listing: Listing, texts: Sequence[Mapping[str, TextSpans]]) -> None:
    """An episode's task is the first of its instructions that is not empty."""
    kept: dict[str, dict[int, TextSpans]] = defaultdict(dict)
    for number, of_episode in enumerate(texts):
        found = {name: spans for name, spans in sorted(of_episode.items()) if spans}
        for name, spans in found.items():
            if name not in listing.episodes[number].arrays:  # Character codes stay the field that they are.
                kept[name][number] = spans
        if instructions := [found[name] for name in instructions_among(found)]:
            kept["task"][number] = next(filter(first_text, instructions), instructions[0])
    for name, by_episode in kept.items():
        if name != "task" and by_episode == kept.get("task"):  # The task's field has these texts already.
            for number, spans in by_episode.items():
                listing.episodes[number].metadata[name.replace("/", ".")] = first_text(spans)
        else:
            keep_texts(listing, name, by_episode)
