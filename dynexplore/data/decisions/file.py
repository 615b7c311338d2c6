"""A set's selection, splits and decisions as a JSON file, with a line per trajectory."""

from __future__ import annotations

import dataclasses
import itertools
import json
import os
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import xxhash

from dynexplore._base import jsontext
from dynexplore._base.jsontext import Json
from dynexplore._base.wording import count, some
from dynexplore.data.attached import AttachedReader
from dynexplore.data.catalog import Catalog, Problem, bare_name
from dynexplore.data.decisions import scores
from dynexplore.data.decisions.record import Decisions, Scores, checked_stretch, rate_to_add
from dynexplore.data.pieces import whole_pieces
from dynexplore.data.reader import Piece, Reader
from dynexplore.data.splits import SPLITS
from dynexplore.errors import DatasetChangedError, DatasetError
from dynexplore.io import files

if TYPE_CHECKING:
    from dynexplore.data.trajectories import TrajectorySet

MARKER, VERSION = "dynexplore_curation", 2
# With these, the user's own settings choose the server, and no file does.
SAVED_URLS = ("hf://", "s3://", "gs://")
HEAD: Json = {MARKER: int, "dataset": str, "fields": list, "split_seed": int | None, "trajectories": dict}
OPTIONAL: Json = {"excluded_fields": dict, "dt": int | float, "scores": dict}
ENTRY: Json = {"split": str, "excluded": str, "excluded_steps": list, "labels": dict, "check": str}


def holds_decisions(path: Path) -> bool:
    """Whether this is a file of saved decisions, in any encoding, even one that is damaged."""
    is_json = path.suffix.lower() == ".json" and path.is_file()
    return is_json and MARKER in path.read_bytes().decode("latin-1").replace("\0", "")


def save(data: TrajectorySet, path: Path) -> None:
    if data.path is None or isinstance(scores.unscored(data.reader), AttachedReader):
        raise ValueError(
            "Arrays in memory cannot be saved with the decisions. Save all of it with dx.convert."
        )
    if path.suffix.lower() != ".json":
        raise ValueError(f"The decisions are JSON, so their file's name must end in .json; got {path.name}.")
    if path.exists() and not holds_decisions(path):
        raise FileExistsError(f"{path} exists, and holds no saved decisions. Choose another name.")
    fields = [name for name in data.full_names(None) if not data.fields[name].is_image]
    decisions = data.decisions
    indices = {id: trajectory for trajectory, id in enumerate(data.reader.catalog.ids)}
    entries: dict[str, Json] = {id: {"split": split} for id, split in zip(data.ids, data.splits, strict=True)}
    for id in indices:
        entry = entries.setdefault(id, {"excluded": decisions.dropped[id]} if id in decisions.dropped else {})
        if entry:
            decided = {"excluded_steps": decisions.cuts.get(id), "labels": decisions.labels.get(id)}
            entry |= {key: value for key, value in decided.items() if value}
    checked = {id: indices[id] for id, entry in entries.items() if entry}
    for id, check in _checks(data.reader, checked, fields).items():
        entries[id]["check"] = check
    # Excluding a trajectory changes its own line only, unless the selection has an order of its own.
    order = indices if list(data.rows) == sorted(data.rows) else entries
    dataset = _way_to(data.path, path)
    head = {MARKER: VERSION, "dataset": dataset, "fields": fields, "split_seed": data.split_seed}
    dropped_fields = {
        name: why for name, why in decisions.dropped_fields.items() if _fields_named(data.reader, name)
    }
    optional = {"excluded_fields": dropped_fields, "dt": decisions.dt}
    head |= {key: value for key, value in optional.items() if value}
    parts = {key: _spelled(value) for key, value in head.items()}
    parts["trajectories"] = _in_lines({id: _spelled(entries[id]) for id in order}, 1)
    if decisions.scores:  # They come last and apart, so that the lines above stay short enough to edit.
        texts = {
            name: _in_lines({id: f'"{scores.as_text(own[id])}"' for id in checked if id in own}, 2)
            for name, own in decisions.scores.items()
        }
        parts["scores"] = _in_lines(texts, 1)
    with files.replacing(path.resolve()) as draft:
        draft.write_text(_in_lines(parts, 0) + "\n", "utf-8", "backslashreplace")


def load(
    path: Path, open_readers: Callable[[Path], Iterator[Reader]], storage_options: Mapping[str, Any] | None
) -> tuple[Reader, list[int], list[str], int | None, Decisions]:
    """The arguments of the TrajectorySet that was saved, on the first of its dataset's readers that it fits."""
    saved = jsontext.load(path, object_pairs_hook=_without_repeats)
    if not isinstance(saved, dict) or MARKER not in saved:
        raise DatasetError(
            f"{path} is JSON, but no dataset's own file, and has no {MARKER!r} as saved decisions do."
        )
    try:
        if saved[MARKER] not in range(1, VERSION + 1):
            raise ValueError(f"its version is {saved[MARKER]!r}; this release reads 1 to {VERSION}.")
        _check_keys(saved, HEAD | OPTIONAL, "the top level", required=HEAD)
        if not (dataset := _followed(saved["dataset"], path, storage_options)).exists():
            raise ValueError(f'its dataset is not at {dataset}. Move both together, or correct "dataset".')
        reader, (indices, splits, decisions) = _first_fit(open_readers(dataset), saved, path.name)
        decisions = dataclasses.replace(
            decisions,
            dropped_fields=_dropped_fields(reader, saved.get("excluded_fields", {})),
            dt=rate_to_add(reader.catalog.metadata, saved.get("dt")),
            scores=_saved_scores(saved.get("scores", {}), reader.catalog, saved["trajectories"]),
        )
    except (TypeError, ValueError) as error:
        raise DatasetError(f"{path}: {error}") from error
    for problem in decisions.problems:
        warnings.warn(f"{problem}.", stacklevel=3)
    return reader, indices, splits, saved["split_seed"], decisions


def _way_to(dataset: Path, file: Path) -> str:
    if not files.is_remote(dataset):
        return os.path.relpath(dataset.parent.resolve() / dataset.name, file.parent.resolve())
    if not str(dataset).startswith(SAVED_URLS):
        raise ValueError(
            f"Decisions can point only to {some(SAVED_URLS)}. Save a local copy with dx.convert."
        )
    return str(dataset)


def _followed(written: str, file: Path, storage_options: Mapping[str, Any] | None) -> Path:
    """The dataset of a file of decisions. One that was itself fetched may not lead out of its folder."""
    if files.is_remote(file):
        return files.inside(file.parent, written)
    if not files.is_url(written):
        return Path(os.path.normpath(file.resolve().parent / written))
    if not written.startswith(SAVED_URLS):
        raise ValueError(
            f"its dataset is at a URL that is not one of {some(SAVED_URLS)}, so it is not opened."
        )
    return files.locate(written, storage_options)


def _first_fit(
    readers: Iterator[Reader], saved: Json, name: str
) -> tuple[Reader, tuple[list[int], list[str], Decisions]]:
    """The decisions may have been made on a scan, which finds other lengths or types than a quick opening does."""
    for reader in readers:
        try:
            return reader, _applied(reader, saved["trajectories"], saved["fields"], name)
        except DatasetChangedError:
            raise
        except ValueError as error:
            misfit = error
    raise misfit


def _applied(
    reader: Reader, entries: Json, fields: list[str], name: str
) -> tuple[list[int], list[str], Decisions]:
    catalog = reader.catalog
    places, indices, splits = (
        {id: trajectory for trajectory, id in enumerate(catalog.ids)},
        list[int](),
        list[str](),
    )
    if absent := [field for field in fields if field not in catalog.fields]:
        raise ValueError(f"its dataset no longer has the fields {some(absent)}.")
    dropped: Json = {}
    cuts: Json = {}
    labels: Json = {}
    decisions, changed = Decisions(dropped, cuts, labels), []
    for id, entry in entries.items():
        _check_keys(entry, ENTRY, f"trajectory {id!r}")
    checked = {id: place for id, place in places.items() if "check" in entries.get(id, ())}
    checks = _checks(reader, checked, fields)
    for id, entry in entries.items():
        if not entry or (id not in places and "excluded" in entry and "check" in entry):
            continue  # It was not selected, or has been deleted as it deserved.
        if id not in places:
            raise ValueError(f"its dataset has no trajectory {id!r}.")
        if entry.get("check") != checks.get(id):
            changed.append(repr(id))
            continue
        if "excluded" in entry:
            dropped[id] = entry["excluded"]
        elif entry.get("split") in SPLITS:
            indices.append(places[id])
            splits.append(entry["split"])
        else:
            raise ValueError(
                f"trajectory {id!r} needs a split of {some(SPLITS)}; got {entry.get('split')!r}."
            )
        for cut in entry.get("excluded_steps", ()):
            if not isinstance(cut, list) or [type(part) for part in cut[2:]] not in ([], [str]):
                raise ValueError(
                    f"trajectory {id!r}: each of excluded_steps is [start, stop, reason]; got {cut!r}."
                )
            stretch = checked_stretch(id, int(catalog.lengths[places[id]]), cut[:2])
            cuts[id] = decisions.cuts_with(id, [stretch], "".join(cut[2:]))
        if entry.get("labels"):
            labels[id] = jsontext.plain(entry["labels"], f"labels of {id!r}")
    if changed:
        raise ValueError(
            f"{count(len(changed), 'trajectory')} changed since it was saved: {some(changed)}. If the decisions "
            'still hold for one, delete its "check".'
        )
    if new := [id for id in catalog.ids if id not in entries]:
        said = f"it does not know {count(len(new), 'trajectory')} of its dataset, which are left out: {some(new)}"
        return indices, splits, Decisions(dropped, cuts, labels, problems=(Problem(name, said),))
    return indices, splits, decisions


def _saved_scores(saved: Json, catalog: Catalog, entries: Json) -> dict[str, Scores]:
    """Those of a trajectory that was excluded, and has been deleted since, are dropped."""
    lengths, found = dict(zip(catalog.ids, catalog.lengths.tolist(), strict=True)), dict[str, Scores]()
    _check_keys(saved, dict.fromkeys(saved, dict), "the scores")
    for name, texts in saved.items():
        scores.check_name(name, catalog)
        if unknown := [id for id in texts if id not in lengths and id not in entries]:
            raise ValueError(f"it has a {name} for the trajectory {unknown[0]!r}, which its dataset lacks.")
        found[name] = {
            id: scores.from_text(texts[id], name, id, lengths[id]) for id in texts if id in lengths
        }
    return found


def _dropped_fields(reader: Reader, reasons: Json) -> dict[str, str]:
    if unknown := [given for given in reasons if not _fields_named(reader, given)]:
        raise ValueError(f"its dataset has no field {unknown[0]!r} to exclude.")
    return {name: str(reason) for given, reason in reasons.items() for name in _fields_named(reader, given)}


def _fields_named(reader: Reader, given: str) -> list[str]:
    """The full names that a full or bare name stands for. A field that was lost at opening has no other."""
    names = [name for name in reader.catalog.fields if given in (name, bare_name(name))]
    return names or ([given] if any(problem.concerns(given) for problem in reader.catalog.problems) else [])


def _checks(reader: Reader, trajectories: Mapping[str, int], fields: Sequence[str]) -> dict[str, str]:
    """A digest of each trajectory's length and numbers, by its ID. Decoding the cameras would take too long."""
    lengths = reader.catalog.lengths.tolist()
    hashers = {index: xxhash.xxh3_64(str(lengths[index]).encode()) for index in sorted(trajectories.values())}
    for pieces in whole_pieces(reader.catalog, list(hashers), fields):
        for trajectory, content in _contents(reader, pieces):
            hashers[trajectory].update(content)
    return {id: hashers[index].hexdigest() for id, index in trajectories.items()}


def _contents(reader: Reader, pieces: list[Piece]) -> Iterator[tuple[int, bytes]]:
    """Each piece's trajectory and bytes. After an error, the rest is read array by array, to tell which are lost."""
    done = 0
    try:
        for piece, block in zip(pieces, reader.read(pieces), strict=True):
            yield piece.trajectory, block.tobytes()
            done += 1
    except DatasetChangedError:
        raise
    except DatasetError:
        if pieces[0][:2] == pieces[-1][:2]:
            yield pieces[0].trajectory, b"unreadable"
            return
        for _, of_one_array in itertools.groupby(pieces[done:], lambda piece: piece[:2]):
            yield from _contents(reader, list(of_one_array))


def _check_keys(given: Any, kinds: Json, place: str, *, required: Collection[str] = ()) -> None:
    if not isinstance(given, dict):
        raise ValueError(f"{place} must be an object; it is {given!r}.")
    if unknown := given.keys() - kinds.keys():
        raise ValueError(f"{place} has the unknown key {min(unknown)!r}. It may have {some(kinds)}.")
    for key, kind in kinds.items():
        if key not in given and key in required:
            raise ValueError(f"{place} lacks {key!r}.")
        if key in given and not isinstance(given[key], kind):
            raise ValueError(
                f"{key} of {place} must be {getattr(kind, '__name__', kind)}; it is {given[key]!r}."
            )


def _without_repeats(pairs: list[tuple[str, Any]]) -> Json:
    if len(unique := dict(pairs)) < len(pairs):
        raise ValueError(f"the key {Counter(key for key, _ in pairs).most_common(1)[0][0]!r} stands twice")
    return unique


def _in_lines(spelled: Mapping[str, str], depth: int) -> str:
    """A JSON object with a line for each value, which is JSON already."""
    indent = "  " * depth
    lines = ",\n".join(f"{indent}  {_spelled(key)}: {value}" for key, value in spelled.items())
    return f"{{\n{lines}\n{indent}}}"


def _spelled(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
