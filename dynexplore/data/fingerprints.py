"""The fingerprint of a set, by which a checkpoint knows that it meets the same data again."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

from dynexplore._base import jsontext
from dynexplore.data.meaning import is_surely_camera

if TYPE_CHECKING:
    from dynexplore.data.trajectories import TrajectorySet


def fingerprint(data: TrajectorySet, names: Sequence[str]) -> str:
    """SHA-256 of the trajectories, their splits, their excluded steps and the fields of these full names."""
    cuts = [
        [id, data.decisions.kept(id, data.length_of(id))] for id in sorted(data.decisions.cuts) if id in data
    ]
    content = _of_content(data, [name for name in names if name not in data.score_fields])
    if scores := [[name, data.reader.identity(name)] for name in names if name in data.score_fields]:
        content = jsontext.digest([content, scores])
    return jsontext.digest([content, cuts]) if cuts else content


def is_as_stored(data: TrajectorySet) -> bool:
    """Whether the set has all of its dataset's trajectories, in their own order and splits."""
    catalog = data.reader.catalog
    return data.ids == tuple(catalog.ids) and data.splits == tuple(catalog.splits)


def _of_content(data: TrajectorySet, names: Sequence[str]) -> str:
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
