"""Opening a file of decisions, of version 1 or 2, as people may have edited it."""

import functools
import itertools
import os
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dynexplore._base import jsontext
from dynexplore._base.jsontext import Json
from dynexplore._base.wording import count, some
from dynexplore.data.catalog import Catalog, Problem
from dynexplore.data.decisions import checks, record, scores, version_1
from dynexplore.data.decisions.file import MARKER, SAVED_URLS, VERSION, SeenFile, fields_named
from dynexplore.data.decisions.pairing import with_shifts
from dynexplore.data.decisions.record import Cut, Decisions, Saved, Scores, Span
from dynexplore.data.reader import Reader
from dynexplore.data.splits import SPLITS, SplitRule, rule_behind
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.errors import DatasetChangedError, DatasetError
from dynexplore.io import files

# The keys of each part of the file, with the type of their values.
HEAD: Json = {MARKER: int, "dataset": str, "fields": list, "split_seed": int | None, "trajectories": dict}
OPTIONAL: Json = {
    "options": dict,
    "split_rule": dict,
    "order": list,
    "excluded_fields": dict,
    "shifts": dict,
    "dt": int | float,
    "scores": dict,
}
RULE: Json = {
    "seed": int,
    "validation": int | float,
    "test": int | float,
    "group_by": str | None,
    "exact": bool,
}
ENTRY: Json = {
    "split": str,
    "excluded": str,
    "new": bool,
    "selected": bool,
    "former_split": str,
    "excluded_steps": list,
    "labels": dict,
    "spans": list,
    "shifts": dict,
    "check": str,
}


def load_decisions(
    path: Path,
    open_readers: Callable[[Path, Json], Iterator[Reader]],
    storage_options: Mapping[str, Any] | None,
) -> TrajectorySet:
    """The set that was saved. ``open_readers`` takes the dataset's path and the options that it was opened with."""
    content = jsontext.read_bytes(path)
    saved = jsontext.parse(content, path, object_pairs_hook=_without_repeats)
    if not isinstance(saved, dict) or MARKER not in saved:
        raise DatasetError(
            f"{path} is JSON, but no dataset's own file, and has no {MARKER!r} as saved decisions do."
        )
    try:
        if saved[MARKER] not in range(1, VERSION + 1):
            raise ValueError(f"its version is {saved[MARKER]!r}; this release reads 1 to {VERSION}.")
        _check_keys(saved, HEAD | OPTIONAL, "the top level", required=HEAD)
        for id, entry in saved["trajectories"].items():
            _check_keys(entry, ENTRY, f"trajectory {id!r}")
        if not (dataset := _followed(saved["dataset"], path, storage_options)).exists():
            raise ValueError(f'its dataset is not at {dataset}. Move both together, or correct "dataset".')
        data = _first_fit(functools.partial(open_readers, dataset), saved, dataset)
    except (TypeError, ValueError) as error:
        raise DatasetError(f"{path}: {error}") from error
    for problem in data.decisions.problems:
        warnings.warn(f"{path.name}: {problem.reason}.", stacklevel=4)
    data.seen_files = frozenset([SeenFile.of(path, content)])
    return data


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


def _first_fit(open_readers: Callable[[Json], Iterator[Reader]], saved: Json, dataset: Path) -> TrajectorySet:
    """The decisions on the first reading of their dataset that they fit, such as a quick opening or a scan."""
    is_version_1, misfits = saved[MARKER] == 1, list[ValueError]()
    for options in [saved.get("options", {}), *(version_1.options_to_try(dataset) if is_version_1 else ())]:
        with _collecting(misfits):
            for reader in open_readers(options):
                renamed = version_1.with_todays_ids(saved, reader.catalog) if is_version_1 else ()
                for candidate in itertools.chain([saved], renamed):
                    with _collecting(misfits):
                        return _applied(reader, candidate)
    raise misfits[0]


@contextmanager
def _collecting(misfits: list[ValueError]) -> Iterator[None]:
    try:
        yield
    except DatasetChangedError:
        raise
    except ValueError as error:
        misfits.append(error)


def _applied(reader: Reader, saved: Json) -> TrajectorySet:
    catalog, rows = reader.catalog, {id: row for row, id in enumerate(reader.catalog.ids)}
    missing = _missing(saved, rows)
    entries = {id: saved["trajectories"].get(id, {"new": True}) for id in rows}
    found, recorded_again = _verified(
        reader, saved, {rows[id]: entry["check"] for id, entry in entries.items() if "check" in entry}
    )
    splits = {id: _split(id, entry.get("split")) for id, entry in entries.items() if _is_selected(entry)}
    lengths = dict(zip(rows, catalog.lengths.tolist(), strict=True))
    absent = [name for name in saved["fields"] if name not in catalog.fields]

    def each(key: str, read: Callable[[str, int, Any], Any]) -> Json:
        return {id: read(id, lengths[id], entry[key]) for id, entry in entries.items() if entry.get(key)}

    decisions = Decisions(
        dropped={id: entry["excluded"] for id, entry in entries.items() if "excluded" in entry},
        chosen_cuts=each("excluded_steps", _cuts),
        labels=each("labels", lambda id, _, labels: jsontext.plain(labels, f"labels of {id!r}")),
        spans=each("spans", _spans),
        common_shifts=_shifts(saved.get("shifts", {}), catalog),
        dropped_fields=_dropped_fields(catalog, saved.get("excluded_fields", {})),
        dt=record.rate_to_add(catalog.metadata, saved.get("dt")),
        split_rule=_rule(saved, splits, dict(zip(rows, catalog.splits, strict=True))),
        known_splits={
            id: _split(id, split)
            for id, entry in entries.items()
            if (split := entry.get("split", entry.get("former_split")))
        },
        new=tuple(
            id
            for id, entry in entries.items()
            if entry.get("new") and id not in splits and "excluded" not in entry
        ),
        notes=tuple(Problem("the decisions", note) for note in _notes(absent, recorded_again)),
        saved=Saved(saved["fields"], found, missing),
        scores=_scores(saved.get("scores", {}), catalog, saved["trajectories"]),
    )
    shifts = {id: _shifts(entry["shifts"], catalog) for id, entry in entries.items() if "shifts" in entry}
    if common := decisions.common_shifts:
        shifts |= {id: dict(common) for id in rows if id not in saved["trajectories"]}
    decisions, ids = with_shifts(reader, decisions, shifts), _in_order(saved, splits)
    return TrajectorySet(
        reader, [rows[id] for id in ids], [splits[id] for id in ids], saved["split_seed"], decisions
    )


def _notes(absent_fields: list[str], recorded_again: list[str]) -> Iterator[str]:
    if absent_fields:
        yield f"the dataset no longer has the fields {some(absent_fields)}"
    if recorded_again:
        yield (
            f"these have changed since they were excluded, and stay excluded: {some(recorded_again)}. If they were "
            "recorded again, data.include(ids) takes them back"
        )


def _missing(saved: Json, rows: Mapping[str, int]) -> Json:
    """The lines of the trajectories that the dataset lacks. One without a check is refused, as it may be a typo."""
    lines = saved["trajectories"]
    missing = {
        id: entry for id, entry in lines.items() if id not in rows and entry not in ({}, {"new": True})
    }
    is_other_dataset = not any(id in rows for id in lines)
    if unknown := [id for id, entry in missing.items() if is_other_dataset or "check" not in entry]:
        raise ValueError(
            f"its dataset has no trajectory {unknown[0]!r}. The IDs are {some(list(map(repr, rows)))}."
        )
    if saved[MARKER] == 1:  # Its checks cannot be written as version 2's, so every field counts as unread.
        return {
            id: entry | {"check": checks.UNREAD * (1 + len(saved["fields"]))} for id, entry in missing.items()
        }
    return missing


def _is_selected(entry: Json) -> bool:
    """Giving a new trajectory a split by hand takes it in."""
    if "excluded" in entry or entry.get("selected") is False:
        return False
    return "split" in entry or (bool(entry) and not entry.get("new"))


def _verified(
    reader: Reader, saved: Json, saved_checks: Mapping[int, str]
) -> tuple[dict[str, str], list[str]]:
    """The checks to carry on, by ID, and the excluded trajectories that have changed. Any other change is refused."""
    fields, rows, ids = saved["fields"], list(saved_checks), reader.catalog.ids
    if saved[MARKER] == 1:
        found, changes = {}, version_1.changes(reader, saved_checks, fields)
    else:
        found = checks.checks_of(reader, rows, fields)
        changes = {row: checks.what_changed(saved_checks[row], found[row], fields) for row in rows}
    changed = {ids[row]: what for row, what in changes.items() if what}
    # Labels and steps would not fit another recording, so only a line without any may have changed.
    lines = (saved["trajectories"][id] for id in changed)
    are_excluded = all(
        "excluded" in line and line.keys() <= {"excluded", "former_split", "check"} for line in lines
    )
    # If one is also gone, the episodes were probably renumbered.
    if changed and not (are_excluded and saved["trajectories"].keys() <= set(ids)):
        places = [f"{id!r} in its {what}" for id, what in changed.items()]
        raise ValueError(
            f"{count(len(changed), 'trajectory')} changed since it was saved: {some(places)}. If episodes were "
            "deleted or renumbered, these IDs now mean others, and the decisions fit only the dataset as it was. "
            'If a trajectory was only corrected, delete its "check".'
        )
    carried = {ids[row]: checks.completed(check, saved_checks[row]) for row, check in found.items()}
    return carried, list(changed)


def _in_order(saved: Json, selected: Collection[str]) -> list[str]:
    """The dataset's order, unless the file gives another. Version 1 gives that of its lines."""
    is_as_written = next(iter(saved)) == MARKER  # A formatter that sorts the keys moves it.
    order = saved["trajectories"] if saved[MARKER] == 1 and is_as_written else saved.get("order", ())
    return list(dict.fromkeys(id for id in [*order, *selected] if id in selected))


def _rule(saved: Json, splits: Mapping[str, str], stored: Mapping[str, str]) -> SplitRule | None:
    """Version 1 has only the seed, so its shares are worked out from the splits."""
    if "split_rule" in saved:
        _check_keys(saved["split_rule"], RULE, "split_rule")
        return SplitRule(**saved["split_rule"])
    if saved["split_seed"] is not None:
        return rule_behind(splits, saved["split_seed"])
    were_named = saved[MARKER] == 1 and any(stored[id] != split for id, split in splits.items())
    return SplitRule(validation=0, test=0) if were_named else None


def _split(id: str, split: Any) -> str:
    if split not in SPLITS:
        raise ValueError(f"trajectory {id!r} needs a split of {some(SPLITS)}; got {split!r}.")
    return str(split)


def _cuts(id: str, length: int, listed: list[Any]) -> tuple[Cut, ...]:
    for cut in listed:
        if not isinstance(cut, list) or [type(part) for part in cut[2:]] not in ([], [str]):
            raise ValueError(
                f"trajectory {id!r}: each of excluded_steps is [start, stop, reason]; got {cut!r}."
            )
    cuts = (Cut(*record.checked_stretch(id, length, cut[:2]), "".join(cut[2:])) for cut in listed)
    return record.with_cuts((), cuts)


def _spans(id: str, length: int, listed: list[Any]) -> tuple[Span, ...]:
    for span in listed:
        if not isinstance(span, list) or len(span) != len(Span._fields) or not isinstance(span[2], str):
            raise ValueError(f"trajectory {id!r}: each of spans is [start, stop, name, value]; got {span!r}.")
    spans = (Span(*record.checked_stretch(id, length, span[:2]), *span[2:]) for span in listed)
    return record.with_spans((), (record.checked_span(id, span) for span in spans))


def _shifts(given: Json, catalog: Catalog) -> dict[str, int]:
    _check_keys(given, dict.fromkeys(given, int), "shifts")
    return {name: steps for field, steps in given.items() for name in _fields(catalog, field, "shift")}


def _dropped_fields(catalog: Catalog, reasons: Json) -> dict[str, str]:
    _check_keys(reasons, dict.fromkeys(reasons, str), "excluded_fields")
    return {name: reason for given, reason in reasons.items() for name in _fields(catalog, given, "exclude")}


def _fields(catalog: Catalog, given: str, verb: str) -> list[str]:
    if not (names := fields_named(catalog, given)):
        raise ValueError(f"its dataset has no field {given!r} to {verb}.")
    return names


def _scores(saved: Json, catalog: Catalog, entries: Json) -> dict[str, Scores]:
    lengths, found = dict(zip(catalog.ids, catalog.lengths.tolist(), strict=True)), dict[str, Scores]()
    _check_keys(saved, dict.fromkeys(saved, dict), "the scores")
    for name, texts in saved.items():
        scores.check_name(name, catalog)
        if unknown := [id for id in texts if id not in lengths and id not in entries]:
            raise ValueError(f"it has a {name} for the trajectory {unknown[0]!r}, which its dataset lacks.")
        found[name] = {id: scores.from_text(text, name, id, lengths.get(id)) for id, text in texts.items()}
    return found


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
