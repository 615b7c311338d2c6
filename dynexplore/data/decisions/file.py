"""Writing a set's selection, splits and decisions as a JSON file, with a line per trajectory."""

import dataclasses
import hashlib
import json
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from dynexplore._base.jsontext import Json
from dynexplore._base.wording import some
from dynexplore.data.attached import AttachedReader
from dynexplore.data.catalog import Catalog, bare_name
from dynexplore.data.decisions import scores
from dynexplore.data.decisions.checks import UNREAD, checks_of, completed, for_fields
from dynexplore.data.decisions.layers import undecided
from dynexplore.data.decisions.record import Saved
from dynexplore.data.reader import Reader
from dynexplore.data.selection import Selection
from dynexplore.io import files

MARKER, VERSION = "dynexplore_curation", 2
# The only URLs that a file may name. The user's own settings choose their server, so a file from someone else
# cannot make us contact a host of its choice.
SAVED_URLS = ("hf://", "s3://", "gs://")


class SeenFile(NamedTuple):
    """A file of decisions as it was when a set was opened from it, or saved to it."""

    path: Path
    digest: str

    @classmethod
    def of(cls, path: Path, content: bytes) -> "SeenFile":
        return cls(path.resolve(), hashlib.sha256(content).hexdigest())


def holds_decisions(path: Path) -> bool:
    """Whether this is a file of saved decisions, in any encoding, even one that is damaged."""
    is_json = path.suffix.lower() == ".json" and path.is_file()
    return is_json and MARKER in path.read_bytes().decode("latin-1").replace("\0", "")


def may_replace(path: Path, seen: Collection[SeenFile]) -> bool:
    return not path.exists() or (path.is_file() and SeenFile.of(path, path.read_bytes()) in seen)


def save(data: Selection, path: Path, seen: Collection[SeenFile], overwrite: bool) -> SeenFile:
    if data.path is None or isinstance(undecided(data.reader), AttachedReader):
        raise ValueError(
            "Arrays in memory cannot be saved with the decisions. Save all of it with dx.convert."
        )
    if path.suffix.lower() != ".json":
        raise ValueError(f"The decisions are JSON, so their file's name must end in .json; got {path.name}.")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {path.parent} to save {path.name} in.")
    if path.exists() and not holds_decisions(path):
        raise FileExistsError(f"{path} exists, and holds no saved decisions. Choose another name.")
    content = _text(data, _path_from(path, data.path)).encode("utf-8", "backslashreplace")
    written = SeenFile.of(path, content)
    with files.locked(written.path.parent):  # So that no other save comes between the look and the write.
        if not (overwrite or may_replace(path, [*seen, written])):
            is_known = any(file.path == written.path for file in seen)
            cause = "has changed since this set was opened or saved" if is_known else "holds other decisions"
            raise FileExistsError(
                f"{path} {cause}, which would be lost. Open it and decide there, choose another name, or pass "
                "overwrite=True."
            )
        with files.replacing(written.path) as draft:
            draft.write_bytes(content)
    return written


def fields_named(catalog: Catalog, given: str) -> list[str]:
    """The full names that a full or bare name stands for. A field that was lost at opening has no other."""
    names = [name for name in catalog.fields if given in (name, bare_name(name))]
    return names or ([given] if any(problem.concerns(given) for problem in catalog.problems) else [])


def _text(data: Selection, dataset: str) -> str:
    reader, decisions = undecided(data.reader), data.decisions
    fields = [name for name in data.full_names(None) if not data.fields[name].is_image]
    new = set(decisions.new)
    entries: dict[str, Json] = {id: _entry(data, id, is_new=id in new) for id in reader.catalog.ids}
    checks = _checks(
        reader, decisions.saved, {id for id in entries if entries[id] not in ({}, {"new": True})}, fields
    )
    for id, check in checks.items():
        entries[id]["check"] = check
    for id, entry in decisions.saved.missing.items():
        entries[id] = entry | ({"excluded": decisions.dropped[id]} if id in decisions.dropped else {})
        if "check" in entry:
            entries[id]["check"] = for_fields(entry["check"], decisions.saved.fields, fields)
    optional = {
        "options": reader.catalog.options,
        "split_rule": decisions.split_rule and dataclasses.asdict(decisions.split_rule),
        "order": None if list(data.rows) == sorted(data.rows) else data.ids,
        "excluded_fields": {
            name: why for name, why in decisions.dropped_fields.items() if fields_named(reader.catalog, name)
        },
        "shifts": decisions.common_shifts,
        "dt": decisions.dt,
    }
    head = {MARKER: VERSION, "dataset": dataset, "fields": fields, "split_seed": data.split_seed}
    parts = {key: _as_json(value) for key, value in (head | _without_empty(optional)).items()}
    parts["trajectories"] = _in_lines({id: _as_json(entry) for id, entry in entries.items()}, 1)
    if decisions.scores:  # They come last and apart, so that the lines above stay short enough to edit.
        texts = {
            name: _in_lines({id: f'"{scores.as_text(own[id])}"' for id in entries if id in own}, 2)
            for name, own in decisions.scores.items()
        }
        parts["scores"] = _in_lines(texts, 1)
    return _in_lines(parts, 0) + "\n"


def _checks(reader: Reader, saved: Saved, ids: Collection[str], fields: Sequence[str]) -> dict[str, str]:
    """Only what the opened file did not have a check of is read."""
    known = {id: for_fields(saved.checks[id], saved.fields, fields) for id in ids if id in saved.checks}
    rows = {
        row: id for row, id in enumerate(reader.catalog.ids) if id in ids and UNREAD in known.get(id, UNREAD)
    }
    found = {rows[row]: check for row, check in checks_of(reader, list(rows), fields).items()}
    return known | {id: completed(check, known.get(id, check)) for id, check in found.items()}


def _entry(data: Selection, id: str, *, is_new: bool) -> Json:
    decisions = data.decisions
    decided: Json = {
        "former_split": None if id in data else decisions.known_splits.get(id),
        "excluded_steps": decisions.chosen_cuts.get(id),
        "labels": decisions.labels.get(id),
        "spans": decisions.spans.get(id),
        "shifts": {name: shift.steps for name, shift in decisions.shifts.get(id, {}).items()},
    }
    decided = _without_empty(decided)
    if id in data:
        return {"split": data.split_of(id)} | decided
    if id in decisions.dropped:
        return {"excluded": decisions.dropped[id]} | decided
    if is_new:
        return {"new": True} | decided
    return decided and {"selected": False} | decided


def _without_empty(values: Json) -> Json:
    return {key: value for key, value in values.items() if value}


def _path_from(file: Path, dataset: Path) -> str:
    """The dataset's path relative to the file's folder, or its URL."""
    if not files.is_remote(dataset):
        return os.path.relpath(dataset.parent.resolve() / dataset.name, file.parent.resolve())
    if not str(dataset).startswith(SAVED_URLS):
        raise ValueError(
            f"Decisions can point only to {some(SAVED_URLS)}. Save a local copy with dx.convert."
        )
    return str(dataset)


def _in_lines(texts: Mapping[str, str], depth: int) -> str:
    """A JSON object with a line for each value, which is JSON already."""
    indent = "  " * depth
    lines = ",\n".join(f"{indent}  {_as_json(key)}: {value}" for key, value in texts.items())
    return f"{{\n{lines}\n{indent}}}"


def _as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
