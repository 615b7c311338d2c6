"""What listing needs of each record of a shard. It takes a scan, so it is kept in the cache folder."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from dynexplore._base import jsontext
from dynexplore._base.jsontext import Json
from dynexplore.errors import DatasetChangedError, DatasetError
from dynexplore.formats._shared.texts import instructions_among
from dynexplore.formats.assembly import check_episode_count
from dynexplore.formats.rlds.schema import STEPS, Feature
from dynexplore.io import files, tfrecord
from dynexplore.io.remote import cache_folder
from dynexplore.io.tfrecord import ByteRange

INDEX_VERSION = 2
MAX_METADATA_BYTES = 4096  # Of one of an episode's own features.
MAX_TEXT_BYTES = 16 << 20  # Of one text feature, over all steps.


def is_indexed(file: files.WatchedFile, schema: Mapping[str, Feature]) -> bool:
    return cache_folder.path_of(_key(file, schema), ".json").exists()


def _key(file: files.WatchedFile, schema: Mapping[str, Feature]) -> object:
    return [INDEX_VERSION, file.identity, repr(schema)]


def index_of(file: files.WatchedFile, schema: Mapping[str, Feature]) -> tuple[list[Json], str]:
    """An entry for each record, and what ended the file early, if anything did."""
    key = _key(file, schema)
    if (kept := cache_folder.load(key)) is not None:
        return kept[0], kept[1]
    entries, fault = [], ""
    files.fetch_whole(file.path)  # Only a record says where the next one starts, and how many steps it has.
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


def _entry(read: tfrecord.Read, span: ByteRange, schema: Mapping[str, Feature]) -> Json:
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
        lambda size, start: whole[start : start + size], values._replace(span=ByteRange(0, len(whole)))
    )
    return (whole[start:stop].decode(errors="replace") for start, stop in spans)


def _step_texts(read: tfrecord.Read, name: str, values: tfrecord.Values, feature: Feature) -> Iterable[str]:
    """Each step's text, or nothing for numbers. Language Table stores an instruction as bytes, padded with zeros."""
    if (form := feature.form) is None:
        return _texts(read, values)
    is_coded = form.dtype.kind in "iu" and form.channels > 1 and feature.encoding == "none"
    if not (is_coded and instructions_among([name])):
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
