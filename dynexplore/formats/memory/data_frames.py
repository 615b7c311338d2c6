"""Episodes from a DataFrame with a row per step."""

import itertools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from dynexplore._base.wording import some
from dynexplore.formats.listing import Listing
from dynexplore.formats.memory.back_to_back import END_FLAGS, ends_of_flags
from dynexplore.formats.memory.episodes import episodes_of, one_text

if TYPE_CHECKING:
    import pandas as pd


def list_frame(
    frame: "pd.DataFrame",
    episode: str,
    time: str | None,
    dt: float | None,
    fields: Mapping[str, Sequence[str]],
) -> Listing:
    import pandas as pd

    if not hasattr(frame, "columns"):
        raise TypeError(
            f"frame must be a DataFrame; got {type(frame).__name__}. Read a file with pandas.read_csv."
        )
    grouped = [column for columns in fields.values() for column in columns]
    if absent := [
        name for name in (episode, *([time] if time else []), *grouped) if name not in frame.columns
    ]:
        raise KeyError(f"There is no column {absent[0]!r}. The columns are {some(list(frame.columns), 20)}.")
    for name in (episode, *([time] if time else [])):
        if (gaps := frame[name].isna()).any():
            raise ValueError(
                f"Column {name!r} has no value in row {gaps.idxmax()!r}, so that row has no place."
            )
    if time and frame[time].dtype.kind not in "iufMm":
        raise TypeError(
            f"Column {time!r} must hold numbers or times; it is {frame[time].dtype}. See pd.to_datetime."
        )
    is_flag = episode in END_FLAGS and bool(frame[episode].isin([0, 1]).all())
    if not is_flag and frame[episode].dtype.kind == "b":
        raise ValueError(
            f"Column {episode!r} holds flags, not IDs. If each ends an episode, rename it to 'done'."
        )
    numbers, ids = pd.factorize(_numbered_by_flags(frame, time) if is_flag else frame[episode])
    order = np.asarray(frame[time].array.argsort(kind="stable")) if time else np.arange(len(frame))
    frame, lengths = frame.take(order[numbers[order].argsort(kind="stable")]), np.bincount(numbers)
    bounds = list(itertools.pairwise([0, *np.cumsum(lengths).tolist()]))
    taken = (time, *grouped) if is_flag else (episode, time, *grouped)
    parts = {str(name): _parts(frame[name], bounds) for name in frame.columns if name not in taken}
    for name, columns in fields.items():
        channels = [_parts(frame[column], bounds) for column in columns]
        parts[name] = [np.column_stack([channel[n] for channel in channels]) for n in range(len(ids))]
    if time:
        times = frame[time]
        if times.dtype.kind in "Mm":
            times = (
                times - times.array.take((np.cumsum(lengths) - lengths).repeat(lengths))
            ).dt.total_seconds()
        parts["timestamp"] = _parts(times, bounds)
    episodes = {id: {name: own[n] for name, own in parts.items()} for n, id in enumerate(ids)}
    listing = Listing("memory", None, episodes_of(episodes.items()), {} if dt is None else {"dt": dt}, [])
    listing.channel_names = {name: list(map(str, columns)) for name, columns in fields.items()}
    return listing


def _numbered_by_flags(frame: "pd.DataFrame", time: str | None) -> NDArray[np.int64]:
    """Each row's episode. Flags mean something only if the rows are in order."""
    flags = [frame[name].fillna(0).to_numpy() for name in END_FLAGS if name in frame.columns]
    numbers = ends_of_flags(flags, len(frame)).searchsorted(np.arange(len(frame)), side="right")
    if time and not frame[time].groupby(numbers).is_monotonic_increasing.all():
        raise ValueError(
            f"Column {time!r} goes back within an episode. Sort the rows, so that the flags end each."
        )
    return numbers


def _parts(column: "pd.Series[Any]", bounds: Sequence[tuple[int, int]]) -> list[Any]:
    """Each episode's values."""
    if column.dtype.kind in "biuf" and (isinstance(column.dtype, np.dtype) or not column.hasnans):
        numbers = column.to_numpy()
        return [numbers[start:stop] for start, stop in bounds]
    return [_values(column.iloc[start:stop]) for start, stop in bounds]


def _values(column: "pd.Series[Any]") -> Any:
    """Numbers, with NaN for a gap; the arrays in its cells; or the one text that all its rows have."""
    if column.dtype.kind in "biuf":
        return column.to_numpy(float, na_value=np.nan) if column.hasnans else column.to_numpy()
    cells = column.tolist()
    if (text := one_text(cells)) is not None:
        return text
    return cells if all(np.ndim(cell) for cell in cells) else np.array(cells, object)
