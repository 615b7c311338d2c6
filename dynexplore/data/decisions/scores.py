"""Scores: a number for some steps, such as a policy's loss, which acts as a field and is saved with the decisions."""

from __future__ import annotations

import base64
import dataclasses
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore._base.wording import count, some
from dynexplore.data.catalog import Catalog, Field, bare_name
from dynexplore.data.decisions.record import Decisions, Scores
from dynexplore.data.layered import LayeredReader
from dynexplore.data.meaning import TERMINATED, TRUNCATED
from dynexplore.data.reader import Piece, Reader

FORM = Field((), np.dtype("<f4"), kind="numbers")
# A field of one of these names says which steps count, so a score would change every sampler.
MEANINGFUL = ("valid", "continuity_id", "timestamp", "is_last", *TERMINATED, *TRUNCATED)


class ScoredReader(LayeredReader):
    """``base`` with a field for each score. Its checksum stays that of ``base``."""

    def __init__(self, base: Reader, scores: Mapping[str, Scores]) -> None:
        self.base, self.scores = base, scores
        self.own_fields = tuple(f"transitions/{name}" for name in scores)
        fields = {**base.catalog.fields, **dict.fromkeys(self.own_fields, FORM)}
        self.catalog = dataclasses.replace(base.catalog, fields=fields)

    def own_identity(self, field: str) -> str:
        hasher = hashlib.sha256()
        for id, values in sorted(self.scores[bare_name(field)].items()):
            hasher.update(id.encode(errors="backslashreplace") + values.tobytes())
        return hasher.hexdigest()

    def read_own(self, pieces: Sequence[Piece]) -> Iterator[NDArray[Any]]:
        for trajectory, field, start, stop in pieces:
            values = self.scores[bare_name(field)].get(self.catalog.ids[trajectory])
            yield np.full(stop - start, np.nan, FORM.dtype) if values is None else values[start:stop].copy()


def unscored(reader: Reader) -> Reader:
    return reader.base if isinstance(reader, ScoredReader) else reader


def check_name(name: str, catalog: Catalog) -> None:
    if not name or "/" in name or name in MEANINGFUL or name in map(bare_name, catalog.fields):
        raise ValueError(
            f"A score needs a name without '/' that no field or flag has; got {name!r}. Choose one such as 'loss'."
        )


def from_series(name: str, series: Any, catalog: Catalog) -> Scores:
    """The scores in a Series that is indexed by trajectory and step."""
    import pandas as pd

    check_name(name, catalog)
    if not isinstance(series, pd.Series) or series.index.nlevels != 2:
        found = type(series).__name__
        if isinstance(series, pd.Series):
            found = f"one with {count(series.index.nlevels, 'level')}"
        raise TypeError(
            f"{name} must be a Series indexed by trajectory and step, as samples.score gives; got {found}. "
            "For a number per trajectory use with_metadata, and for arrays with_fields."
        )
    if not len(series):
        return {}
    codes, ids = pd.factorize(series.index.get_level_values(0), use_na_sentinel=False)
    steps, trajectories = series.index.get_level_values(1).to_numpy(), pd.Index(catalog.ids).get_indexer(ids)
    if unknown := [repr(id) for id in ids[trajectories < 0].tolist()]:
        raise KeyError(
            f"{name} has scores for {some(unknown, 3)}, which the dataset does not "
            f"have. The first level of its index must hold IDs, such as {some([repr(id) for id in catalog.ids[:2]])}."
        )
    if steps.dtype.kind not in "iu" or series.dtype.kind not in "biuf":
        raise TypeError(
            f"{name} needs whole steps in the second level of its index, and numbers as its values; they are "
            f"{steps.dtype} and {series.dtype}."
        )
    steps, lengths = steps.astype(np.int64), catalog.lengths[trajectories]
    if len(outside := np.flatnonzero((steps < 0) | (steps >= lengths[codes]))):
        code, step = codes[outside[0]], steps[outside[0]]
        raise ValueError(
            f"trajectory {ids[code]!r} has {count(int(lengths[code]), 'step')}, so {name} cannot be at step {step:,}. "
            "Score the dataset that you attach the scores to."
        )
    ends = np.cumsum(lengths)
    places = (ends - lengths)[codes] + steps
    if (times := np.bincount(places)).max() > 1:
        first = np.flatnonzero(times[places] > 1)[0]
        raise ValueError(
            f"trajectory {ids[codes[first]]!r} has more than one {name} at step {steps[first]:,}. Keep one, as with "
            "series.groupby(level=[0, 1]).mean()."
        )
    values = np.full(ends[-1], np.nan, FORM.dtype)
    with np.errstate(over="ignore"):
        values[places] = series.to_numpy(np.float64, na_value=np.nan)
    return dict(zip(ids.tolist(), np.split(values, ends[:-1]), strict=True))


def summaries(ids: Sequence[str], decisions: Decisions) -> dict[str, NDArray[np.float64]]:
    """``<name>_mean`` and ``<name>_max`` of each trajectory, over its scored steps that are not excluded."""
    columns: dict[str, NDArray[np.float64]] = {}
    for name, scores in decisions.scores.items():
        means, maxima = np.full((2, len(ids)), np.nan)
        for position, id in enumerate(ids):
            if id in scores and len(values := scores[id][_counted(scores[id], id, decisions)]):
                with np.errstate(invalid="ignore"):  # Infinities of both signs have no mean.
                    means[position] = values.sum(dtype=np.float64) / len(values)
                maxima[position] = values.max()
        columns |= {f"{name}_mean": means, f"{name}_max": maxima}
    return columns


def peak_step(id: str, decisions: Decisions, column: str) -> int | None:
    """Where a trajectory's score is highest. It is the score that the table's ``column`` sums up, or else the last."""
    if not decisions.scores:
        return None
    scores = decisions.scores.get(column.rpartition("_")[0], list(decisions.scores.values())[-1])
    if id not in scores or not len(steps := np.flatnonzero(_counted(scores[id], id, decisions))):
        return None
    return int(steps[scores[id][steps].argmax()])


def _counted(values: NDArray[np.float32], id: str, decisions: Decisions) -> NDArray[np.bool_]:
    counts = ~np.isnan(values)
    for cut in decisions.cuts.get(id, ()):
        counts[cut.start : cut.stop] = False
    return counts


def as_text(values: NDArray[np.float32]) -> str:
    return base64.b64encode(values.tobytes()).decode()


def from_text(text: object, name: str, id: str, length: int | None) -> NDArray[np.float32]:
    """``length`` is None for a trajectory that the dataset lacks for now."""
    try:
        content = base64.b64decode(text, validate=True) if isinstance(text, str) else None
    except ValueError:
        content = None
    length = len(content or "") // FORM.row_bytes if length is None else length
    if content is None or len(content) != length * FORM.row_bytes:
        found = "something else" if content is None else f"{len(content):,} bytes"
        raise ValueError(
            f"trajectory {id!r}: its {name} must be base64 of {length:,} float32, one a step; it is {found}. "
            'Delete its line under "scores", or score again.'
        )
    return np.frombuffer(content, FORM.dtype)
