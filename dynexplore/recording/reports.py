"""Checking what callers tell an EpisodeContext: which rows they mean, and their verdicts."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore._base import jsontext
from dynexplore._base.arrays import as_array, is_on_a_device
from dynexplore._base.jsontext import Json

Rows = NDArray[np.int64]

DEFAULT_REASON = "rejected"


def selected_rows(env_ids: Any, count: int) -> Rows:
    """None, a slice, or distinct integers in range, as an owned array. Anything else is a ValueError."""
    if env_ids is None or isinstance(env_ids, slice):
        try:
            return np.arange(count)[env_ids or slice(None)]
        except TypeError:
            raise ValueError(f"env_ids must be a slice of integers; got {env_ids}.") from None
    if type(env_ids) is list and len(env_ids) == 1 and type(env_ids[0]) is int and 0 <= env_ids[0] < count:
        return np.array(env_ids, np.int64)  # The commonest case, so it skips the checks below.
    rows = as_array(env_ids)
    is_list = isinstance(env_ids, list | tuple | range)
    if is_list and not len(env_ids):
        return np.empty(0, np.int64)
    has_flag = is_list and not {bool, np.bool_}.isdisjoint(map(type, env_ids))
    if rows.ndim != 1 or rows.dtype.kind not in "iu" or has_flag:
        advice = " For a mask, pass torch.where(mask)[0]." if has_flag or rows.dtype == bool else ""
        raise ValueError(f"env_ids must be integers along one axis; got {rows.dtype} {rows.shape}.{advice}")
    if (outside := (rows < 0) | (rows >= count)).any():
        raise ValueError(f"env_ids holds {rows[outside][0]}, but the rows are 0 to {count - 1}.")
    rows = rows.astype(np.int64)
    if len(rows) and (times := np.bincount(rows)).max() > 1:
        raise ValueError(f"env_ids holds {times.argmax()} more than once.")
    return rows


@dataclass(frozen=True)
class Report:
    """A verdict on some rows. Each array follows their order; rows may share one metadata object.

    ``accepted`` is a bool array, or a copy of a mask that is still on its GPU.
    """

    accepted: Any
    metadata: NDArray[np.object_]
    reasons: NDArray[np.object_]

    @classmethod
    def of(cls, rows: Rows, accepted: Any, metadata: Any, reasons: Any) -> "Report":
        mask = accepted.detach().clone() if is_on_a_device(accepted) else as_array(accepted).copy()
        if not str(mask.dtype).endswith("bool") and 0 not in mask.shape:
            raise TypeError(f"accepted must be a bool or a bool mask; got {mask.dtype}.")
        if mask.shape not in ((), rows.shape):
            raise ValueError(
                f"accepted has the shape {tuple(mask.shape)}, but {len(rows)} rows are being checked."
            )
        by_row = isinstance(metadata, Mapping) and not all(isinstance(key, str) for key in metadata)
        shared = {} if by_row or metadata is None else _metadata(metadata)
        reason = DEFAULT_REASON if reasons is None or isinstance(reasons, Mapping) else _reason(reasons)
        return cls(
            mask,
            _for_each_row("metadata", rows, shared, metadata if by_row else {}, _metadata),
            _for_each_row("reasons", rows, reason, reasons if isinstance(reasons, Mapping) else {}, _reason),
        )


def _for_each_row(
    name: str, rows: Rows, default: Any, by_row: Mapping[Any, Any], check: Callable[[Any], Any]
) -> NDArray[Any]:
    """An object for each of ``rows``: its checked entry in ``by_row``, or else ``default``."""
    values = np.empty(len(rows), object)
    values.fill(default)
    places = {row: place for place, row in enumerate(rows.tolist())} if by_row else {}
    for row, value in by_row.items():
        if not isinstance(row, int | np.integer) or isinstance(row, bool):
            raise TypeError(f"{name} by row must have only row IDs as keys; got {row!r}.")
        if row not in places:
            raise ValueError(f"{name} names row {row}, which is not being checked.")
        values[places[row]] = check(value)
    return values


def _metadata(value: object) -> Json:
    if not isinstance(value, Mapping):
        raise TypeError(f"metadata must be a mapping; got {type(value).__name__}.")
    return dict(jsontext.plain(value, "metadata", accepting="scalars"))


def _reason(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"A reason must be a string; got {type(value).__name__}.")
    if not value.strip():
        raise ValueError("A reason must not be empty.")
    return value
