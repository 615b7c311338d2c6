"""A buffer from a DataFrame with a row per step."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from dynexplore._base.arrays import as_array
from dynexplore._base.wording import some
from dynexplore.data.catalog import Problem
from dynexplore.data.meaning import END_MARKERS
from dynexplore.formats.listing import Array, Episode, Listing
from dynexplore.formats.memory.buffers import cut_buffers
from dynexplore.formats.memory.markers import Markers

if TYPE_CHECKING:
    import pandas as pd

CLOCK = "timestamp"


def list_frame(
    frame: "pd.DataFrame", markers: Markers, dt: float | None, fields: Mapping[str, Sequence[str]]
) -> Listing:
    if not hasattr(frame, "columns"):
        raise TypeError(
            f"frame must be a DataFrame; got {type(frame).__name__}. Read a file with pandas.read_csv."
        )
    frame = frame.reset_index([name for name in frame.index.names if name and name not in frame.columns])
    time, grouped = markers.clock, [column for columns in fields.values() for column in columns]
    named = [*markers.names, *([time] if time else []), *grouped]
    if absent := [name for name in named if name not in frame.columns]:
        raise KeyError(f"There is no column {absent[0]!r}. The columns are {some(list(frame.columns), 20)}.")
    kept = (name for name in frame.columns if name in markers.names or name not in (time, *grouped))
    columns = {str(name): _values(frame[name]) for name in kept}
    columns |= {name: _joined(frame, name, channels) for name, channels in fields.items()}
    listing = Listing("memory", None, [], {} if dt is None else {"dt": dt}, [])
    listing.channel_names = {name: list(map(str, channels)) for name, channels in fields.items()}
    if time:
        if time != CLOCK and CLOCK in columns:
            columns[f"{CLOCK}_column"] = columns[CLOCK]
            listing.problems.append(
                Problem(CLOCK, f"it has the times of {time}, so its column is {CLOCK}_column")
            )
        columns[CLOCK], listing.roles = _times(frame[time]), {CLOCK: "clock"}
        markers = dataclasses.replace(markers, clock=CLOCK)
    # episode="done" names a flag and no IDs, so the usual end flags cut the table.
    if (name := next(iter(markers.ids), None)) in END_MARKERS and frame[name].isin([0, 1]).all():
        flags = tuple(flag for flag in END_MARKERS if flag in columns)
        markers = dataclasses.replace(markers, ids=(), ends=markers.ends or flags)
    if len(frame):
        listing.episodes = [Episode("", 0, {name: Array.of(values) for name, values in columns.items()})]
    cut_buffers(listing, markers, is_alone=True)
    # Dates and durations become seconds from each episode's start.
    if time and frame[time].dtype.kind in "Mm":
        for episode in listing.episodes:
            times = episode.arrays[CLOCK].where.array
            episode.arrays[CLOCK] = Array.of((times - times[0]) / np.timedelta64(1, "s"))
    return listing


def _values(column: "pd.Series[Any]") -> NDArray[Any]:
    """Numbers, with NaN for a gap, or else the cells, with None for a gap."""
    if column.dtype == object:  # A column of flags is of this type if one of its cells is empty.
        column = column.convert_dtypes()
    if column.dtype.kind in "biuf" and (isinstance(column.dtype, np.dtype) or not column.hasnans):
        return column.to_numpy()
    if column.dtype.kind in "bf" or (column.dtype.kind in "iu" and not (column.abs() > 2**53).any()):
        return column.to_numpy(float, na_value=np.nan)
    cells = column.astype(object).to_numpy(copy=True)
    cells[column.isna().to_numpy()] = None
    return cells


def _joined(frame: "pd.DataFrame", name: str, channels: Sequence[str]) -> NDArray[Any]:
    parts = (_values(frame[channel]) for channel in channels)
    try:
        return np.column_stack([as_array(part.tolist()) if part.dtype == object else part for part in parts])
    except ValueError:
        raise ValueError(f"The columns of {name!r} must each hold numbers, or arrays of one shape.") from None


def _times(column: "pd.Series[Any]") -> NDArray[Any]:
    if column.dtype.kind not in "iufMm":
        raise TypeError(
            f"Column {column.name!r} must hold numbers or times; it is {column.dtype}. See pd.to_datetime."
        )
    if (gaps := column.isna()).any():
        raise ValueError(
            f"Column {column.name!r} has no value in row {gaps.idxmax()!r}, so that row has no place."
        )
    return (column - column.min() if column.dtype.kind == "M" else column).to_numpy()
