"""RLDS, as Open X-Embodiment, DROID and Bridge ship it: a TFDS folder with an episode in each record."""

import functools
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from dynexplore._base import jsontext
from dynexplore._base.jsontext import Json
from dynexplore._base.wording import count
from dynexplore.data.catalog import Problem
from dynexplore.errors import DatasetChangedError, DatasetError
from dynexplore.formats.assembly import check_episode_count, left_out_if_damaged
from dynexplore.formats.listing import Array, Episode, Listing
from dynexplore.formats.rlds.records import Record, RecordPlace, Stretches
from dynexplore.formats.rlds.schema import STEPS, Feature, read_schema
from dynexplore.io import files, tfrecord
from dynexplore.io.remote import cache_folder
from dynexplore.io.tfrecord import Span

INFO, FEATURES = MARKERS = "dataset_info.json", "features.json"
TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
INDEX_VERSION = 2
MAX_METADATA_BYTES = 4096  # Of one of an episode's own features.
MAX_TEXT_BYTES = 16 << 20  # Of one text feature, over all steps.
_INSTRUCTION = re.compile(r"(.*/)?((natural_)?language_)?instruction(_\d+)?")


def is_rlds(folder: Path) -> bool:
    return all((folder / name).is_file() for name in MARKERS)


def read(folder: Path) -> Listing:
    if not is_rlds(folder):
        raise DatasetError(
            f"{folder} has TFRecord files, but not both {INFO} and {FEATURES}, which say what they hold."
        )
    problems: list[Problem] = []
    info, schema = jsontext.load(folder / INFO), read_schema(folder / FEATURES, problems)
    shards, episodes, tasks = _shards(folder, info), list[Episode](), dict[str, int]()
    for split, first, declared, path in tqdm(shards, "Indexing", unit=" files", delay=1, leave=False):
        if not declared and path.is_file() and not path.stat().st_size:
            continue
        with left_out_if_damaged(path.name, problems, episodes=declared):
            file = files.open_whole(path)
            entries, fault = _index(file, schema)
            for number, entry in enumerate(entries):
                id = f"{split}/{first + number}"
                if number >= declared:  # Its number belongs to the next file.
                    id = f"{split}/{first}+{number}"
                if "fault" in entry:
                    said = f"left out: record {number:,} of {path.name} is damaged: {entry['fault']}"
                    problems.append(Problem(id, said, 1, is_damage=True))
                else:
                    record = Record(file, number, Span(*entry["span"]), entry["steps"])
                    episodes.append(_episode(id, _our_split(split), record, entry, schema, tasks))
            if fault or len(entries) != declared:
                lost = max(0, declared - len(entries))
                said = f"{INFO} lists {count(declared, 'record')}, and {len(entries):,} can be found"
                said += f". Record {len(entries):,} is damaged: {fault}" if fault else ""
                problems.append(Problem(path.name, said, lost, is_damage=bool(lost or fault)))
    metadata = {key: info[key] for key in ("name", "version", "description", "citation") if key in info}
    numbered = [
        e
        for e in episodes
        if "task_index" in e.arrays and isinstance(e.arrays["task_index"].where, Stretches)
    ]
    if any(len(episode.arrays["task_index"].where.numbers) > 1 for episode in numbered):
        metadata["language"] = {"task": {str(number): text for text, number in tasks.items()}}
    else:  # Each has one instruction, which its metadata gives.
        for episode in numbered:
            del episode.arrays["task_index"]
    return Listing("rlds", folder, episodes, metadata, problems)


def _shards(folder: Path, info: Any) -> list[tuple[str, int, int, Path]]:
    """Each file's split, the number of its first episode there, how many it should have, and its path."""
    try:
        if (kind := info.get("fileFormat", "tfrecord")) != "tfrecord":
            raise DatasetError(f"{folder} is stored as {kind!r}. Only tfrecord can be read.")
        shards = []
        for split in info["splits"]:
            lengths = [int(length) for length in split.get("shardLengths", ())]
            for number, (length, first) in enumerate(
                zip(lengths, itertools.accumulate([0, *lengths]), strict=False)
            ):
                index, total = f"{number:05d}", f"{len(lengths):05d}"
                parts = {
                    "DATASET": info["name"],
                    "SPLIT": split["name"],
                    "FILEFORMAT": kind,
                    "SHARD_INDEX": index,
                }
                parts |= {"NUM_SHARDS": total, "SHARD_X_OF_Y": f"{index}-of-{total}"}
                name = split.get("filepathTemplate") or TEMPLATE
                for key, text in parts.items():
                    name = name.replace(f"{{{key}}}", text)
                shards.append((split["name"], first, length, files.inside(folder, name)))
    except DatasetError:
        raise
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise DatasetError(
            f"{folder / INFO} does not list its name and splits as TFDS does: {error!r}."
        ) from None
    check_episode_count(sum(length for _, _, length, _ in shards))
    return shards


def _our_split(name: str) -> str:
    if name.startswith(("val", "eval", "dev")):
        return "validation"
    return "test" if name.startswith("test") else "train"


def _index(file: files.WatchedFile, schema: Mapping[str, Feature]) -> tuple[list[Json], str]:
    """What listing needs of each record, and what ended the file early, if anything did. It is kept for next time."""
    key = [INDEX_VERSION, file.identity, repr(schema)]
    if (kept := cache_folder.load(key)) is not None:
        return kept[0], kept[1]
    entries, fault = [], ""
    with file.open() as stream:
        read = functools.partial(files.read_at, stream)
        try:
            for span in tfrecord.records(read, file.size):
                entries.append(_entry(read, span, schema))
                check_episode_count(len(entries))
        except DatasetChangedError:
            raise
        except DatasetError as error:
            fault = str(error)
    cache_folder.save(key, [entries, fault])
    return entries, fault


def _entry(read: tfrecord.Read, span: Span, schema: Mapping[str, Feature]) -> Json:
    """A record's steps, its metadata, and each text as stretches of equal values."""
    try:
        found = {name: values for name, values in tfrecord.features(read, span).items() if name in schema}
        of_steps = {name: values for name, values in found.items() if name.startswith(f"{STEPS}/")}
        counted = [name for name in of_steps if (form := schema[name].form) is None or form.channels]
        if not counted:
            raise DatasetError("it has none of the steps' features")
        smallest = min(counted, key=lambda name: of_steps[name].span.size)
        texts = {
            name.removeprefix(f"{STEPS}/"): [
                [text, len(list(repeats))]
                for text, repeats in itertools.groupby(_step_texts(read, name, values, schema[name]))
            ]
            for name, values in of_steps.items()
            if values.span.size <= MAX_TEXT_BYTES
        }
        metadata = {
            name.removeprefix("episode_metadata/").replace("/", "."): _plain(read, values, schema[name])
            for name, values in found.items()
            if name not in of_steps
            and values.span.size <= MAX_METADATA_BYTES
            and schema[name].encoding == "none"
        }
        return {
            "span": span,
            "steps": _steps(read, found[smallest], schema[smallest]),
            "texts": texts,
            "metadata": metadata,
        }
    except DatasetChangedError:
        raise
    except DatasetError as error:
        return {"fault": str(error)}


def _steps(read: tfrecord.Read, values: tfrecord.Values, feature: Feature) -> int:
    if feature.form is None or feature.encoding != "none":
        return len(tfrecord.blobs(read, values))
    return len(tfrecord.numbers(read, values)) // feature.form.channels


def _texts(read: tfrecord.Read, values: tfrecord.Values) -> Iterator[str]:
    whole = read(values.span.size, values.span.start)
    spans = tfrecord.blobs(
        lambda size, start: whole[start : start + size], values._replace(span=Span(0, len(whole)))
    )
    return (whole[start:stop].decode(errors="replace") for start, stop in spans)


def _step_texts(read: tfrecord.Read, name: str, values: tfrecord.Values, feature: Feature) -> Iterable[str]:
    """Empty for numbers. Language Table stores an instruction as its bytes, padded with zeros."""
    if (form := feature.form) is None:
        return _texts(read, values)
    is_coded = form.dtype.kind in "iu" and form.channels > 1 and feature.encoding == "none"
    if not (is_coded and _INSTRUCTION.fullmatch(name)):
        return ()
    codes = tfrecord.numbers(read, values)
    if len(codes) % form.channels or ((codes != 0) & ((codes < ord(" ")) | (codes > 255))).any():
        return ()  # These are a tokenizer's numbers.
    rows = codes.astype(np.uint8).reshape(-1, form.channels)
    return (row.tobytes().rstrip(b"\0").decode(errors="replace") for row in rows)


def _plain(read: tfrecord.Read, values: tfrecord.Values, feature: Feature) -> Any:
    if feature.form is None:
        return next(_texts(read, values), "")
    numbers = tfrecord.numbers(read, values)
    listed = (numbers != 0 if feature.form.dtype == bool else numbers).tolist()
    return jsontext.plain(listed[0] if len(listed) == 1 else listed, "metadata", accepting="anything")


def _episode(
    id: str, split: str, record: Record, entry: Json, schema: Mapping[str, Feature], tasks: dict[str, int]
) -> Episode:
    """``tasks`` numbers the instructions of the whole dataset."""
    arrays = {
        name.removeprefix(f"{STEPS}/"): Array(
            (record.steps, *feature.form.shape), feature.form.dtype, RecordPlace(record, name, feature)
        )
        for name, feature in schema.items()
        if feature.form and name.startswith(f"{STEPS}/")
    }
    texts = {name: stretches for name, stretches in sorted(entry["texts"].items()) if stretches}
    metadata = entry["metadata"] | {
        name.replace("/", "."): stretches[0][0] for name, stretches in texts.items() if name not in arrays
    }
    instructions = [stretches for name, stretches in texts.items() if _INSTRUCTION.fullmatch(name)]
    if instructions:
        stretches = next(
            (candidate for candidate in instructions if any(text for text, _ in candidate)), instructions[0]
        )
        metadata["task"] = next((text for text, _ in stretches if text), "")
        numbers = tuple(tasks.setdefault(text, len(tasks)) for text, _ in stretches)
        lengths = tuple(length for _, length in stretches)
        arrays.setdefault(
            "task_index", Array((sum(lengths),), np.dtype(np.int64), Stretches(record.file, numbers, lengths))
        )
    return Episode(id, record.steps, arrays, metadata, split)
