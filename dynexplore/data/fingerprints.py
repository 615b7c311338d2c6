"""The fingerprint of a set, by which a checkpoint knows that it meets the same data again."""

import hashlib
from collections.abc import Sequence

from dynexplore._base import jsontext
from dynexplore.data.meaning import is_surely_camera
from dynexplore.data.selection import Selection


def fingerprint(data: Selection, names: Sequence[str]) -> str:
    """SHA-256 of the trajectories, their splits, their excluded steps and the fields of these full names."""
    cuts = [
        [id, data.decisions.kept(id, data.length_of(id))] for id in sorted(data.decisions.cuts) if id in data
    ]
    content = _of_content(data, [name for name in names if name not in data.score_fields])
    if scores := [[name, data.reader.identity(name)] for name in names if name in data.score_fields]:
        content = jsontext.digest([content, scores])
    shifted = sorted(id for id in data.decisions.shifts if id in data)
    if shifts := [
        [id, name, by] for id in shifted for name in names if (by := data.decisions.shift_of(id, name))
    ]:
        content = jsontext.digest([content, shifts])
    return jsontext.digest([content, cuts]) if cuts else content


def with_excluded_fields(data: Selection, fingerprint: str) -> str:
    """A store's checksum covers all its fields, so it cannot tell which of them are excluded."""
    excluded = sorted(data.decisions.dropped_fields) if data.reader.catalog.checksum else []
    return jsontext.digest([fingerprint, excluded]) if excluded else fingerprint


def is_as_stored(data: Selection) -> bool:
    """Whether the set has all of its dataset's trajectories, in their own order and splits."""
    catalog = data.reader.catalog
    return data.ids == tuple(catalog.ids) and data.splits == tuple(catalog.splits)


def _of_content(data: Selection, names: Sequence[str]) -> str:
    if checksum := data.reader.catalog.checksum:
        return checksum if is_as_stored(data) else jsontext.digest([checksum, data.ids, data.splits])
    fields = {name: data.fields[name] for name in names}
    forms = {name: [field.shape, field.dtype.str] for name, field in fields.items()}
    hasher = hashlib.sha256(
        jsontext.canonical([data.ids, data.splits, data.lengths.tolist(), forms]).encode()
    )
    read = [name for name, field in fields.items() if not is_surely_camera(name, field.shape, field.dtype)]
    for _, block in data.stream(read):
        hasher.update(block.tobytes())
    return hasher.hexdigest()
